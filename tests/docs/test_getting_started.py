"""Follows the page with real processes and curl. Only the ports differ, and the model is scripted."""

import contextlib
import json
import re
import shlex
import sys

import httpx
import pytest

from tests.support.commands import run_toolway, started
from tests.support.harness import Client
from tests.support.manual import blocks, code_spans
from tests.support.programs import find_program
from tests.support.scripted_model import call
from tests.support.sockets import eventually, free_port

pytestmark = pytest.mark.real

PAGE = "docs/tutorial.md"
KEY = "a-long-random-value"


async def test_the_page_leads_from_a_service_to_a_browser_token(world, tmp_path):
    ports = {usual: str(free_port()) for usual in ("8000", "8080", "9000")}
    ports["11434"] = world.model_url.rpartition(":")[2]

    def local(text):
        return re.sub(rf"\b({'|'.join(ports)})\b", lambda match: ports[match[0]], text).replace("$BACKEND_KEY", KEY)

    def arguments(start):
        lines = [line for block in blocks(PAGE, "sh") for line in block.splitlines()] + code_spans(PAGE)
        [line] = [line for line in lines if line.startswith(start)]
        return shlex.split(local(line))[1:]

    async def printed(words, **options):
        ended = await run_toolway(tmp_path, *words, **options)
        assert ended.status == 0, ended.err
        return ended.out

    async def curl(path, call_id=""):
        words = [word.replace("CALL_ID", call_id) for word in arguments(f"curl http://127.0.0.1:8080{path}")]
        return json.loads(await printed(words, program=[find_program("curl"), "--noproxy", "*"]))

    @contextlib.asynccontextmanager
    async def running(words, port, probe, **options):
        async with started(tmp_path, *words, **options) as command, Client(f"http://127.0.0.1:{ports[port]}") as client:

            async def answers():
                assert command.process.returncode is None, command.err
                with contextlib.suppress(httpx.TransportError):
                    return (await client.get(probe)).status_code == 200

            await eventually(answers, 60)
            yield client

    settings, (first, auth) = tmp_path / "toolway.yaml", map(local, blocks(PAGE, "yaml"))
    serve = [*arguments("toolway serve"), "--port", ports["8080"]]
    proxy = [*arguments("toolway sidecar"), "--port", ports["9000"]]
    async with running(arguments("python -m"), "8000", "/openapi.json", program=[sys.executable]) as shop:
        assert "cancel_order" in await printed(arguments("toolway tools"))
        assert "/orders/42" in await printed(arguments("toolway call"))
        settings.write_text(first)
        await printed(arguments("toolway check"))

        async with running(serve, "8080", "/readyz"):
            world.model.add(call("shop_cancel_order", {"order_id": 42}), "It is cancelled.")
            [held] = (await curl("/v1/agents"))["pendingToolCalls"]
            assert held["confirm"] == "Cancel order 42?"
            assert (await shop.get("/activity")).json() == []
            assert (await curl("/v1/approvals", held["id"]))["agentMessage"] == "It is cancelled."
            assert (await shop.get("/orders/42")).json()["status"] == "cancelled"

        settings.write_text(first.replace(f":{ports['8000']}", f":{ports['9000']}") + auth)
        async with (
            running(proxy, "9000", "/_sidecar/healthz"),
            running(serve, "8080", "/readyz", env={"BACKEND_KEY": KEY}) as gateway,
            Client(gateway.url, KEY) as backend,
            Client(gateway.url, (await curl("/v1/tokens"))["token"]) as page,
        ):
            await eventually(backend.tool_names, 30)
            world.model.add(call("shop_get_order", {"order_id": 43}), "Here it is.")
            await page.chat("Look up order 43")
            assert (await shop.get("/activity")).json()[-1]["user"] == "u-17"
