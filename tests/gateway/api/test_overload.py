"""A gateway that has too much to do, lacks open files, or is stopping. The model is scripted."""

import asyncio
import json
import resource
import sys

import pytest

import gateway
from benchmarks.measuring import Program
from gateway.api.app import ROUTES
from gateway.api.shedding import SPARED, TOLD_BY_BODY
from gateway.store.database import select
from tests.support.commands import serving_gateway
from tests.support.doors import DOORS, ask_to_pay
from tests.support.harness import Client
from tests.support.mcp_client import modern_call
from tests.support.scripted_model import fail
from tests.support.shortages import no_more_files, shed_all
from tests.support.sockets import eventually, serving

CHAT = "/v1/agents/default/chat"
TENANTS = {"api_keys": [{"key": f"key-of-{name}-0123456789", "user": "u", "tenant": name} for name in "ab"]}


def test_the_lists_of_routes_name_real_ones():
    assert {(route.method, route.path) for route in ROUTES} >= SPARED
    assert {route.path for route in ROUTES} >= TOLD_BY_BODY


async def test_every_door_sheds_in_its_own_words_and_stores_nothing(world, monkeypatch):
    client = await world.start()
    shed_all(monkeypatch, client.gateway.gate)
    for door in DOORS:
        response = await ask_to_pay(client, door, "bob")
        body = response.json()
        said = body["result"]["structuredContent"] if door == "mcp" else body.get("error", body)
        assert (response.status_code, said["code"]) == (200 if door == "mcp" else 503, "overloaded"), door
        assert 1 <= int(response.headers["Retry-After"]) <= 3
    read = await client.post("/mcp", **modern_call("get_account", {"account_id": "1"}))
    assert read.json()["result"]["isError"]
    assert await select(client.gateway.database, "SELECT 1 FROM conversations") == []
    assert (world.model.requests, world.bank.requests) == ([], [])
    assert f"toolway_shed_requests_total {len(DOORS) + 1}.0" in (await client.get("/metrics")).text


async def test_probes_decisions_cancels_and_repeats_are_not_shed(world, monkeypatch):
    client, go_on = await world.start(limits={"active_runs": 2}), asyncio.Event()
    held = await client.tool("pay", to="bob")
    world.model.add([go_on, "Here."], [asyncio.Event()])
    keyed = {"json": {"userMessage": "Hi", "conversationId": "c"}, "headers": {"Idempotency-Key": "k"}}
    first = asyncio.create_task(client.post(CHAT, **keyed))
    await eventually(lambda: world.model.requests)
    doomed = asyncio.create_task(client.chat("Hi", "d"))
    await eventually(lambda: len(world.model.requests) == 2)
    parties = shed_all(monkeypatch, client.gateway.gate)
    for path in ("/healthz", "/readyz", "/metrics", "/.well-known/jwks.json", "/v1/approvals", "/v1/conversations/c"):
        assert (await client.get(path)).status_code == 200, path
    assert (await client.decide(held)).json()["outcome"] == "done"
    assert (await client.post("/v1/conversations/d/cancel")).status_code == 200
    again = asyncio.create_task(client.post(CHAT, **keyed))
    await eventually(lambda: parties)
    go_on.set()
    assert [(await each).json()["agentMessage"] for each in (first, again)] == ["Here."] * 2
    await doomed


async def test_a_tenant_that_holds_every_run_leaves_room_for_another(world):
    client, go_on = await world.start(auth=TENANTS, limits={"active_runs": 4}), asyncio.Event()
    flood, quiet = [await world.client(client, each["key"]) for each in TENANTS["api_keys"]]
    world.model.add(*[[go_on, "Late."]] * 4, "Soon.")
    chats = asyncio.gather(*(flood.chat("Hi", str(number)) for number in range(4)))
    await eventually(lambda: len(world.model.requests) == 4)
    assert (await flood.post(CHAT, json={"userMessage": "Hi"})).status_code == 503
    assert (await quiet.chat("Hi"))["agentMessage"] == "Soon."
    go_on.set()
    await chats


async def test_a_backlog_holds_back_resuming_and_drops_shadows(world, monkeypatch):
    client = await world.start()
    parts, gate = client.gateway, client.gateway.gate
    monkeypatch.setattr(gate, "_is_backed_up", lambda: True)
    queue = asyncio.gather(*(gate.wait("a") for _ in range(100)))
    await eventually(lambda: parts.experiments.obstacle() == "busy")
    queue.cancel()
    claimed = []

    async def lapsed(limit):
        return [("key", 0)]

    async def claim(lease, some):
        claimed.extend(some)
        return []

    with monkeypatch.context() as full:
        shed_all(full, gate)
        full.setattr(parts.runner.store, "lapsed", lapsed)
        full.setattr(parts.runner.store, "claim", claim)
        await parts.runner.take_over()
        assert claimed == []
        full.setattr(gate, "enter", lambda: True)
        await parts.runner.take_over()
        assert ("key", 0) in claimed


async def test_requests_that_outlast_the_server_get_a_worded_answer(world):
    app, never = gateway.create_app(world.settings(service={"tools": {"pay": {"approval": "never"}}})), asyncio.Event()
    world.bank.replies.extend([never, never])
    async with Client("") as client:
        async with serving(app) as url:
            client.base_url = url
            read = asyncio.create_task(client.tool("get_account", account_id="1"))
            write = asyncio.create_task(client.tool("pay", to="bob"))
            await eventually(lambda: len(world.bank.requests) == 2)
            read.add_done_callback(lambda _: never.set())
        read, write = await read, await write
    assert (read.status_code, read.json()["code"], "Retry-After" in read.headers) == (503, "overloaded", True)
    assert (write.status_code, write.json()["code"], "statusUrl" in write.json()) == (202, "outcome_unknown", True)


@pytest.mark.real
async def test_running_out_of_open_files_is_held_against_nobody(world, tmp_path):
    service = {"retries": 0, "tools": {"pay": {"approval": "never"}}}
    (tmp_path / "toolway.yaml").write_text(json.dumps(world.settings(service=service)))
    program = ("sh", "-c", 'ulimit -S -n 256; exec "$@"', "sh", sys.executable, "-m", "gateway.cli")
    async with serving_gateway(tmp_path, program=program) as command, Client(command.url) as client:
        process = Program(command.process.pid, command.url, 0)
        assert resource.prlimit(process.pid, resource.RLIMIT_NOFILE)[0] > 256
        # Whatever is imported on first use must be there, and no connection to the model or the bank be kept.
        world.model.add(fail(400, {"Connection": "close"}))
        await client.post(CHAT, json={"userMessage": "Hi"})
        await client.tool("pay", to="warm")
        with no_more_files(process.pid):
            async with Client(command.url) as newcomer:
                waiting = asyncio.create_task(newcomer.get("/healthz"))
                before = process.cpu_seconds()
                await asyncio.sleep(1)
                assert (process.cpu_seconds() - before < 0.3, waiting.done()) == (True, False)
                waiting.cancel()
            for number in range(7):
                keyed = {"json": {"userMessage": "Hi"}, "headers": {"Idempotency-Key": str(number)}}
                for response in (await client.post(CHAT, **keyed), await client.tool("get_account", account_id="1")):
                    assert (response.status_code, "open files" in response.json()["detail"]) == (503, True), command.err
                write = (await client.tool("pay", to=str(number))).json()
                assert (write["outcome"], "open files" in write["error"]) == ("failed", True)
        world.model.add("Back.")
        async with Client(command.url) as newcomer:
            assert (await newcomer.post(CHAT, **keyed)).json()["agentMessage"] == "Back."
            assert (await newcomer.tool("pay", to="bob")).json()["outcome"] == "done"
            assert 'toolway_model_failed_attempts_total{model="default"} 1.0' in (await newcomer.get("/metrics")).text
