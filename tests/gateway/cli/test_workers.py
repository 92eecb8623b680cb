"""`toolway serve --workers`, as real processes on PostgreSQL."""

import asyncio
import json
import os
import signal
from pathlib import Path

import httpx
import pytest
from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.parser import text_string_to_metric_families

from gateway.cli.workers.supervisor import check_settings
from gateway.cli.workers.totals import MetricFiles
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from tests.support import mcp_client
from tests.support.commands import run_toolway, serving_gateway
from tests.support.sockets import eventually


def total(text, name, **labels):
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return sum(it.value for it in samples if it.name == name and labels.items() <= it.labels.items())


def workers_of(command):
    pid = command.process.pid
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


@pytest.mark.parametrize(
    ("settings", "need"),
    [({}, "PostgreSQL"), ({"store": "postgresql://127.0.0.1/a", "limits": {"per_user": "1/minute"}}, "`redis`")],
)
def test_workers_need_what_they_can_share(settings, need):
    with pytest.raises(SettingsError, match=f"--workers needs {need}"):
        check_settings(Settings.model_validate(settings))


def test_a_replacement_keeps_its_predecessors_counters_and_not_its_gauges(tmp_path):
    for number, is_up in ((0, 1), (1, 0), (0, 1)):
        registry = CollectorRegistry()
        Counter("calls", "", registry=registry).inc(5)
        for name, value in (("active_runs", 3), ("source_up", is_up), ("archive_failing", 1 - is_up)):
            Gauge(f"toolway_{name}", "", registry=registry).set(value)
        (files := MetricFiles(tmp_path, number, registry.collect)).save()
    names = ("calls_total", "toolway_active_runs", "toolway_source_up", "toolway_archive_failing")
    assert [total(files.text().decode(), name) for name in names] == [15, 6, 0, 1]


@pytest.mark.real
async def test_workers_serve_as_one_gateway_through_a_death_and_a_drain(world, postgres):
    (world.folder / "toolway.yaml").write_text(json.dumps(world.settings(store=postgres.new_database())))
    async with (
        serving_gateway(world.folder, "--workers", 2) as command,
        httpx.AsyncClient(base_url=command.url, trust_env=False, timeout=30, headers={"Connection": "close"}) as http,
    ):

        async def on_each(request):
            """Holding one worker still leaves the port to the other. It goes on after a moment, to answer a relay."""
            replies = []
            for pid in workers_of(command):
                os.kill(pid, signal.SIGSTOP)
                await eventually(lambda pid=pid: state_of(pid) == "T")
                await asyncio.wait([asking := asyncio.create_task(request())], timeout=0.5)
                os.kill(pid, signal.SIGCONT)
                replies.append(await asking)
            return replies

        async def key_fetches():
            text = (await http.get("/metrics")).text
            return total(text, "toolway_http_responses_total", route="/.well-known/jwks.json")

        assert len({reply.text for reply in await on_each(lambda: http.get("/.well-known/jwks.json"))}) == 1
        assert await on_each(key_fetches) == [2, 2]
        session = await mcp_client.open_session(http)
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        for reply in await on_each(lambda: http.post("/mcp", json=listing, headers=session)):
            assert reply.json()["result"]["tools"]
        async with mcp_client.connected(
            command, "legacy", elicitation_callback=mcp_client.Person(*[mcp_client.YES] * 2)
        ) as mcp:
            payees = iter("ab")
            paid = await on_each(lambda: mcp_client.call(mcp, "pay", to=next(payees)))
        assert ([each["outcome"] for each in paid], len(world.bank.writes)) == (["done", "done"], 2)

        for pid in (first := workers_of(command)):
            os.kill(pid, signal.SIGKILL)
        await eventually(lambda: len(set(workers_of(command)) - set(first)) == 2)
        assert await key_fetches() == 2
        assert (await http.post("/mcp", json=listing, headers=session)).status_code == 404

        world.model.add([gate := asyncio.Event(), "Done."])
        chat = asyncio.create_task(http.post("/v1/agents/default/chat", json={"userMessage": "Hello"}))
        await eventually(lambda: world.model.requests)
        last = workers_of(command)
        command.process.terminate()
        await eventually(lambda: len(workers_of(command)) == 1)
        gate.set()
        assert "Done." in (await chat).text
        ended = await command.ended()
    assert (ended.status, ended.out.count("listening"), {state_of(pid) for pid in last}) == (0, 1, {"Z"})


@pytest.mark.real
async def test_workers_limit_heads_and_die_with_their_parent(world, postgres):
    (world.folder / "toolway.yaml").write_text(json.dumps(world.settings(store=postgres.new_database())))
    async with serving_gateway(world.folder, "--workers", 2) as command:
        async with httpx.AsyncClient(base_url=command.url, trust_env=False) as http:
            assert (await http.get("/healthz", headers={"Cookie": "a" * 200_000})).status_code == 431
        workers = workers_of(command)
        command.process.kill()
        await eventually(lambda: [state_of(pid) for pid in workers] == ["Z", "Z"])


@pytest.mark.real
@pytest.mark.parametrize(
    ("fault", "status"),
    [({"signing_key": "missing.pem"}, 2), ({"services": {"bank": {"openapi": "missing.json"}}}, 1)],
)
async def test_a_failed_start_ends_the_command_with_one_message(world, postgres, fault, status):
    (world.folder / "toolway.yaml").write_text(json.dumps(world.settings(store=postgres.new_database(), **fault)))
    ended = await run_toolway(world.folder, "serve", "--port", 0, "--workers", 3)
    errors = [line for line in ended.err.splitlines() if line.startswith("error: ")]
    assert (ended.status, len(errors), "Traceback" in ended.err) == (status, 1, False), ended.err
    assert "missing" in errors[0]
