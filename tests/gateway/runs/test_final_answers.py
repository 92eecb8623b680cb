"""What the gateway says of a write is true and final, on every door. The model is scripted."""

import asyncio
import re
import time

import pytest
from starlette.responses import JSONResponse

from gateway.calls import pipeline
from gateway.runs import steps
from gateway.sources.openapi.tool import HttpTool
from gateway.store.database import StoreUnavailable
from tests.support.doors import CHAT_DOORS, DOORS, ask_to_pay, paying, told
from tests.support.executions import find_executions
from tests.support.mcp_client import modern_call
from tests.support.scripted_model import call
from tests.support.sockets import eventually

NEVER = {"approval": "never"}
KEY = {"Idempotency-Key": "k"}


async def outcomes(client):
    return sorted(row.outcome for row in await find_executions(client.gateway.database, {}, 0, 99))


async def waiting(client):
    return (await client.get("/v1/approvals")).json()["approvals"]


async def test_writes_that_only_wait_for_a_slot_fail_unsent_and_leave_the_breaker_closed(world):
    tools = {"close_account": {"timeout": 30}}
    client = await world.start(service={**NEVER, "max_concurrency": 1, "timeout": 0.5, "tools": tools})
    world.bank.replies.append(gate := asyncio.Event())
    world.model.add(*[paying] * 2 * len(CHAT_DOORS))
    first = asyncio.create_task(client.tool("close_account", account_id="1"))
    await eventually(lambda: world.bank.writes)
    await asyncio.gather(*(ask_to_pay(client, door, door) for door in DOORS))
    gate.set()
    await first
    assert await outcomes(client) == ["done", *["failed"] * len(DOORS)]
    assert (await client.tool("pay", to="x")).json()["outcome"] == "done"
    assert len(world.bank.writes) == 2


async def test_a_write_that_waited_for_its_slot_gets_its_whole_time(world):
    client = await world.start(service={**NEVER, "max_concurrency": 1, "timeout": 60})
    world.bank.replies.append(gate := asyncio.Event())
    calls = [asyncio.create_task(client.tool("pay", to=payee)) for payee in "ab"]
    await eventually(lambda: world.bank.writes and client.gateway.runner.active == 2)
    await asyncio.sleep(1.1)
    opened_at = time.time()
    gate.set()
    await asyncio.gather(*calls)
    assert world.bank.writes[1].claims["deadline"] >= int(opened_at) + 60


async def test_a_write_that_is_cancelled_in_the_queue_is_never_sent(world, store_settings):
    client = await world.start(service={**NEVER, "max_concurrency": 1}, **store_settings)
    world.bank.replies.append(gate := asyncio.Event())
    world.model.add(paying)
    first = asyncio.create_task(client.tool("pay", to="first"))
    await eventually(lambda: world.bank.writes)
    second = asyncio.create_task(ask_to_pay(client, "chat", "second", "c"))
    await eventually(lambda: client.gateway.registry.services["bank"].bulkhead.calls == 2)
    [cancelled] = (await client.post("/v1/conversations/c/cancel")).json()["toolCalls"]
    gate.set()
    await asyncio.gather(first, second)
    assert (cancelled["outcome"], [write.json["to"] for write in world.bank.writes]) == ("withdrawn", ["first"])


@pytest.mark.parametrize(("name", "arguments"), [("pay", {"to": "x"}), ("close_account", {"account_id": "1"})])
async def test_no_byte_leaves_once_the_lease_has_run_out(world, monkeypatch, name, arguments):
    enter = steps._Fence.enter

    async def enter_and_freeze(*args):
        await enter(*args)
        return time.monotonic()

    monkeypatch.setattr(steps._Fence, "enter", enter_and_freeze)
    client = await world.start(service={**NEVER, "timeout": 0.3})
    assert (await client.tool(name, **arguments)).json()["outcome"] == "failed"
    assert not world.bank.requests


async def test_a_writes_token_ends_with_its_lease(world):
    client = await world.start(service=NEVER)
    await client.tool("pay", to="x")
    await client.tool("list_payments")
    write, read = (request.claims for request in world.bank.requests)
    assert write["exp"] + pipeline.CLOCK_SKEW_SECONDS <= write["iat"] + 6 + pipeline.TAKEOVER_SECONDS + 1
    assert read["exp"] == read["iat"] + 60


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("in_doubt", [False, True])
async def test_try_again_is_said_only_if_nothing_was_stored(world, monkeypatch, door, in_doubt):
    client = await world.start(service=NEVER)
    store, begin = client.gateway.runner.store, client.gateway.runner.store.begin
    world.model.add(paying, paying)

    async def begin_with_no_answer(*args):
        if in_doubt:
            await begin(*args)
        raise StoreUnavailable("timed out", in_doubt)

    monkeypatch.setattr(store, "begin", begin_with_no_answer)
    response = await ask_to_pay(client, door, "x")
    await store.release_all()
    if not in_doubt:
        assert "store_unavailable" in response.text and response.status_code == (200 if door == "mcp" else 503)
        assert not await store.lapsed(9) and not world.bank.writes
        return
    assert "outcome_unknown" in response.text and "retry-after" not in response.headers
    address = re.search(r"Ask at (\S+) ", response.text)[1]
    await eventually(lambda: world.bank.writes and not client.gateway.runner.active)
    assert '"outcome":"done"' in (await client.get(address)).text


async def test_an_approval_in_doubt_gives_its_own_address(world, monkeypatch):
    client = await world.start()
    held = await client.tool("pay", to="x")

    async def no_answer(*args):
        raise StoreUnavailable("timed out", in_doubt=True)

    monkeypatch.setattr(client.gateway.runner.store, "begin", no_answer)
    response = await client.decide(held)
    assert (response.status_code, response.json()["code"]) == (202, "outcome_unknown")
    assert response.headers["location"] == response.json()["statusUrl"] == held.json()["approvalUrl"]


@pytest.mark.parametrize("door", CHAT_DOORS)
@pytest.mark.parametrize(("reply", "outcome"), [(JSONResponse({}, 402), "failed"), ("drop", "unknown")])
async def test_a_write_is_not_sent_after_one_that_did_not_succeed(world, door, reply, outcome):
    client = await world.start(service=NEVER)
    world.bank.replies.append(reply)
    world.model.add([call("pay", {"to": "x"}), call("close_account", {"account_id": "1"})], "All done.")
    response = await ask_to_pay(client, door, "x")
    assert [write.method for write in world.bank.writes] == ["POST"]
    assert "close_account was not sent, because it follows pay" in told(response)
    assert [result["outcome"] for result in world.told_model()] == [outcome, "withdrawn"]
    assert f"it follows pay, whose outcome is {outcome}" in world.told_model()[1]["error"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
async def test_an_approved_write_falls_with_the_approved_write_before_it(world, store_settings, order):
    client = await world.start(**store_settings)
    world.bank.replies.append(JSONResponse({}, 402))
    world.model.add([call("pay", {"to": "x"}), call("close_account", {"account_id": "1"})], "好了")
    held = (await client.chat("付款并销户"))["pendingToolCalls"]
    replies = [await client.decide(held[index]["id"]) for index in order]
    last = next(reply.json() for reply in reversed(replies) if reply.status_code == 200)
    assert [each["outcome"] for each in last["toolCalls"]] == ["failed", "withdrawn"]
    assert "close_account" in last["notices"][0] and "未发送" in last["agentMessage"]
    assert len(world.bank.writes) == 1 and not await waiting(client)


@pytest.mark.parametrize("approved", [True, False])
async def test_a_key_repeated_after_the_decision_gives_the_outcome(world, store_settings, approved):
    client = await world.start(**store_settings)
    world.model.add(paying, paying)
    chat = {"json": {"userMessage": "Pay b"}, "headers": {"Idempotency-Key": "chat"}}
    mcp = modern_call("pay", {"to": "c"}, headers={"Idempotency-Key": "mcp"})

    async def send_all():
        return (
            await client.tool("pay", KEY, to="a"),
            await client.post("/v1/agents/default/chat", **chat),
            await client.post("/mcp", **mcp),
        )

    await send_all()
    for held in await waiting(client):
        await client.decide(held["id"], approved)
    outcome = "done" if approved else "denied"
    for _ in range(2):
        tool, chatted, called = await send_all()
        assert (tool.status_code, tool.json()["outcome"]) == (200, outcome)
        assert (chatted.json()["toolCalls"][0]["outcome"], chatted.json()["pendingToolCalls"]) == (outcome, [])
        assert called.json()["result"]["structuredContent"]["outcome"] == outcome
    assert len(world.bank.writes) == 3 * approved


async def test_a_key_repeated_after_a_later_message_gives_its_own_answer(world):
    client = await world.start()
    world.model.add(paying, "Hello")
    chat = {"json": {"userMessage": "Pay b", "conversationId": "c"}, "headers": KEY}
    await client.post("/v1/agents/default/chat", **chat)
    await client.chat("Never mind")
    again = (await client.post("/v1/agents/default/chat", **chat)).json()
    assert (again["stopReason"], [each["outcome"] for each in again["toolCalls"]]) == ("cancelled", ["withdrawn"])


@pytest.mark.parametrize("door", DOORS)
async def test_a_write_in_doubt_needs_approval_when_it_comes_again_by_any_door(world, door):
    client = await world.start(service=NEVER)
    world.bank.replies.append("drop")
    world.model.add(paying, paying, paying)
    await client.chat("Please pay x")
    await ask_to_pay(client, door, "x")
    [held] = await waiting(client)
    assert held["confirm"].startswith("An earlier attempt may already have taken effect.")
    assert len(world.bank.writes) == 1


async def test_a_program_that_gives_a_new_key_means_the_write_again(world):
    client = await world.start(service=NEVER)
    world.bank.replies.append("drop")
    made = [await client.tool("pay", {"Idempotency-Key": key}, to="x") for key in "112"]
    assert [each.json()["outcome"] for each in made] == ["unknown", "unknown", "done"]


@pytest.mark.parametrize(("approval", "times"), [("never", 1), ("writes", 2)])
async def test_a_call_is_prepared_once_and_again_only_after_an_approval(world, monkeypatch, approval, times):
    prepared, prepare = [], HttpTool.prepare
    monkeypatch.setattr(HttpTool, "prepare", lambda *args: prepared.append(args) or prepare(*args))
    client = await world.start(service={"approval": approval})
    world.model.add(paying, paying)
    reply = await client.chat("Pay x")
    if reply["requiresConfirmation"]:
        await client.decide(reply)
    assert (len(prepared), len(world.bank.writes)) == (times, 1)
