import asyncio
import json
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.proxy.command import sidecar
from tests.sidecar.proxy.process import sidecar_process
from tests.sidecar.proxy.wire import OK, raw_service
from tests.support.commands import started
from tests.support.sockets import eventually

NEEDED = ["--upstream", "http://127.0.0.1:1", "--audience", "shop", "--jwks", "http://127.0.0.1:1/keys"]


def invoke(*arguments):
    # The port is taken, so that arguments let through by mistake cannot start a server.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return CliRunner().invoke(sidecar, [*NEEDED, "--port", str(taken.getsockname()[1]), *arguments])


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("upstream", url) for url in ("shop:80", "http://a/api", "http://a?b", "http://a:x", "http://u:secret@a")),
        *[("jwks", "keys.json"), ("mode", "open"), ("public", "health"), ("port", "70000"), ("audience", "")],
        *[("timeout", "0"), ("drain", "nan"), ("root-path", "shop"), ("enforce", "no-such-enforce.json")],
    ],
)
def test_a_bad_argument_is_named_and_exits_2(flag, value):
    result = invoke(f"--{flag}", value)
    assert (result.exit_code, flag in result.output, "secret" in result.output) == (2, True, False)


def test_a_port_in_use_exits_1():
    result = invoke()
    assert (result.exit_code, "Cannot listen" in result.output) == (1, True)


@pytest.mark.real
def test_importing_the_command_loads_no_server():
    code = "import sidecar.proxy.command, sys; print({'aiohttp', 'uvicorn', 'prometheus_client'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.real
async def test_the_command_runs_without_the_gateways_heavy_parts(tmp_path):
    program = (sys.executable, "-X", "importtime", "-m", "gateway.cli", "sidecar")
    async with started(tmp_path, *NEEDED, "--port", 0, program=program) as command:
        await command.printed('"listening"')
        command.process.send_signal(signal.SIGTERM)
        imported = {line.split()[-1] for line in (await command.ended()).err.splitlines()}
    heavy = {"gateway.api", "gateway.catalog", "mcp", "jinja2", "jsonschema_rs", "structlog", "psycopg", "openapi_core"}
    assert ("aiohttp" in imported, heavy & imported) == (True, set())


@pytest.mark.real
async def test_the_process_checks_counts_logs_and_drains(tmp_path, issuer):
    arrived, finish = asyncio.Event(), asyncio.Event()

    async def handle(head, reader, writer):
        if b"/slow" in head:
            arrived.set()
            await finish.wait()
        writer.write(OK)

    async def refuses_connections():
        try:
            await client.get("/_sidecar/healthz")
        except httpx.TransportError:
            return True

    env = {"TOOLWAY_SIDECAR_REQUIRE_APPROVAL": "true", "TOOLWAY_SIDECAR_READS": "POST /find POST /slow"}
    async with (
        raw_service(handle) as upstream,
        sidecar_process(tmp_path, issuer, upstream, env=env) as process,
        httpx.AsyncClient(base_url=process.url, trust_env=False) as client,
    ):
        assert (await client.get("/?key=secret")).status_code == 401
        assert (await client.post("/pay", headers=issuer.headers("POST", "/pay"))).status_code == 403
        assert (await client.post("/find", headers=issuer.headers("POST", "/find"))).text == "ok"
        assert (await client.get("/_sidecar/other")).status_code == 404
        metrics = (await client.get("/_sidecar/metrics")).text
        token = issuer.token("POST", "/slow?key=secret", trace="t1", tool="find", act={"sub": "desk"})
        slow = asyncio.create_task(client.post("/slow?key=secret", headers={"X-Agent-Context": token}))
        await asyncio.wait_for(arrived.wait(), 10)
        process.process.send_signal(signal.SIGTERM)
        await eventually(refuses_connections)
        finish.set()
        assert (await slow).text == "ok"
        ended = await process.ended()

    assert ended.status == 0
    for count in ('verdict="missing_token"', 'verdict="verified"', 'outcome="answered"'):
        assert f"{{{count}}} 1.0" in metrics
    [line] = [line for line in map(json.loads, ended.err.splitlines()) if line.get("path") == "/slow"]
    assert line.items() >= {"trace": "t1", "agent": "desk", "tool": "find", "status": 200}.items()
    assert "secret" not in ended.err and token.split(".")[2] not in ended.err


@pytest.mark.real
async def test_the_process_times_out_a_stalled_client(tmp_path, issuer):
    async with sidecar_process(tmp_path, issuer, "http://127.0.0.1:1", "--client-timeout", 0.3) as command:
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(command.url).port)
        writer.write(b"GET / HTTP/1.1\r\n")
        assert (await asyncio.wait_for(reader.read(), 10)).startswith(b"HTTP/1.1 408")
        writer.close()
