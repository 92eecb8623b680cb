"""Runs that outlive a connection or a process, with a scripted model."""

import asyncio

import pytest
from starlette.responses import JSONResponse

from gateway.app.settings_file import check_settings
from gateway.auth.callers import LOCAL
from gateway.runs import run
from gateway.settings.base import SettingsError
from gateway.store.opening import open_store
from tests.support.harness import sse_events
from tests.support.plans import NEVER, UNDOABLE, pay, sent, standings, submit
from tests.support.scripted_model import call
from tests.support.sockets import eventually

PAY = call("pay", {"to": "x"})


async def until_state(client, state):
    async def reached():
        return await client.state() == state

    await eventually(reached, 20)
    return (await client.get("/v1/conversations/c")).json()["messages"]


async def interrupt(world, when, **settings):
    """Start a run, and stop its gateway without waiting as soon as `when()` holds."""
    async with world.running(**settings) as client:
        if await client.state() is None:
            async with client.chat_stream("Go"):
                pass
        await eventually(when)
        await client.gateway.runner.drain(0)


async def events_after(client, last_id=None):
    headers = {"Last-Event-ID": last_id} if last_id else {}
    async with client.stream("GET", "/v1/conversations/c/events", headers=headers) as response:
        return [event async for event in sse_events(response)]


def text_of(events):
    return "".join(event.data["text"] for event in events if event.name == "text")


@pytest.mark.parametrize(("idempotent", "outcome", "attempts"), [(False, "unknown", 1), (True, "done", 2)])
async def test_a_write_interrupted_while_sending(world, store_settings, idempotent, outcome, attempts):
    settings = {"service": {**NEVER, "idempotent": idempotent}, **store_settings}
    world.bank.replies.extend([None, asyncio.Event()])
    world.model.add([call("pay", {"to": "first"}), PAY, call("list_payments")], "Done")
    await interrupt(world, lambda: len(world.bank.requests) == 2, **settings)

    messages = await until_state(await world.start(**settings), "idle")

    assert [made["outcome"] for made in messages[1]["toolCalls"]] == ["done", outcome, "done"]
    assert [request.json["to"] for request in world.bank.writes] == ["first"] + ["x"] * attempts
    assert len({request.headers["idempotency-key"] for request in world.bank.writes}) == 2


@pytest.mark.parametrize("change", ["address", "newly idempotent"])
async def test_a_write_in_doubt_stays_unknown_after_a_change(world, change):
    service = {**NEVER, "idempotent": change == "address"}
    later = {"base_url": f"{world.bank_url}/v2"} if change == "address" else {"idempotent": True}
    world.bank.replies.append(asyncio.Event())
    world.model.add(PAY, "Unsure")
    await interrupt(world, lambda: world.bank.requests, service=service)
    messages = await until_state(await world.start(service=service | later), "idle")
    assert (messages[1]["toolCalls"][0]["outcome"], len(world.bank.writes)) == ("unknown", 1)


async def test_a_run_is_resumed_a_bounded_number_of_times(world):
    world.model.add(*[asyncio.Event()] * 3)
    for count in (1, 2, 3):
        await interrupt(world, lambda count=count: len(world.model.requests) == count, max_resumes=2)
    assert "too many times" in (await until_state(await world.start(max_resumes=2), "failed"))[-1]["content"]


async def interrupt_an_atomic_plan(world, **settings):
    """Its first payment is done, and the gateway stops during the read that follows. Returns the plan's address."""
    world.bank.replies.extend([JSONResponse({"id": "p1"}), asyncio.Event()])
    async with world.running(**settings) as client:
        held = await submit(client, pay("a"), {"tool": "list_payments"}, pay("b"), atomic=True)
        deciding = asyncio.create_task(client.decide(held["planId"]))
        await eventually(lambda: len(world.bank.requests) == 2)
        await client.gateway.runner.drain(0)
        await deciding
    return f"/v1/plans/{held['planId']}"


async def ended_plan(client, address):
    async def ended():
        plan = (await client.get(address)).json()
        return plan.get("outcome") and plan

    return await eventually(ended, 20)


async def test_an_atomic_plan_that_is_given_up_is_undone(world):
    settings = {"service": UNDOABLE, "max_resumes": 0}
    address = await interrupt_an_atomic_plan(world, **settings)
    plan = await ended_plan(await world.start(**settings), address)
    assert (plan["outcome"], standings(plan)) == ("undone", ["undone", "not_sent", "not_sent"])
    assert "too many times" in plan["steps"][1]["error"] and sent(world.bank) == ["a", "DELETE p1"]


async def test_undoing_a_plan_that_was_given_up_is_not_resumed_for_ever(world):
    settings = {"service": {"idempotent": True, **UNDOABLE}, "max_resumes": 0}
    address = await interrupt_an_atomic_plan(world, **settings)
    for count in (2, 3):
        world.bank.replies.append(asyncio.Event())
        async with world.running(**settings) as client:
            await eventually(lambda count=count: len(world.bank.writes) == count, 20)
            await client.gateway.runner.drain(0)
    plan = await ended_plan(await world.start(**settings), address)
    assert plan["outcome"] == "unknown" and sent(world.bank) == ["a", "DELETE p1", "DELETE p1"]


@pytest.mark.parametrize("still_running", [True, False])
async def test_a_client_reconnects_with_no_text_lost_or_doubled(world, still_running):
    client, gate = await world.start(), asyncio.Event()
    world.model.add(["One ", "two ", gate, "three"])
    async with client.chat_stream("Count") as events:
        seen = [await anext(events), await anext(events)]
    if not still_running:
        gate.set()
        await until_state(client, "idle")
    asyncio.get_running_loop().call_later(0.1, gate.set)
    rest = await events_after(client, seen[-1].id)
    assert (text_of(seen + rest), rest[-1].name) == ("One two three", "done")
    assert await events_after(client, rest[-1].id) == []
    assert text_of(await events_after(client)) == "One two three"


async def test_cancelling_closes_the_connection_and_withdraws_the_rest(world, monkeypatch):
    monkeypatch.setattr("gateway.runs.plan._PATIENCE_IN_A_TURN_SECONDS", 0.05)
    client = await world.start(service=NEVER)
    world.bank.replies.append(asyncio.Event())
    world.model.add([PAY, call("pay", {"to": "y"})])
    chat = asyncio.create_task(client.chat("Pay"))
    await eventually(lambda: world.bank.requests)
    assert (await client.post("/v1/conversations/c/cancel")).json()["stopReason"] == "cancelled"
    assert [made["outcome"] for made in (await chat)["toolCalls"]] == ["unknown", "withdrawn"]
    await eventually(lambda: world.bank.hang_ups == 1)


async def test_a_repeated_request_gets_the_first_ones_answer(world, store_settings):
    client = await world.start(service=NEVER, **store_settings)
    world.model.add(PAY, "Paid", "Later")

    def chat(message):
        return client.post("/v1/agents/default/chat", json={"userMessage": message}, headers={"Idempotency-Key": "k"})

    replies = [response.json() for response in await asyncio.gather(*(chat("Pay") for _ in range(4)))]
    await client.chat("More", replies[0]["conversationId"])
    assert replies == [(await chat("Pay")).json()] * 4 and replies[0]["agentMessage"] == "Paid"
    assert (await chat("Pay more")).status_code == 422

    direct = await asyncio.gather(*(client.tool("pay", {"Idempotency-Key": '"d"'}, to="y") for _ in range(4)))
    assert len({response.text for response in direct}) == 1
    assert [request.json["to"] for request in world.bank.writes] == ["x", "y"]


async def test_a_repeat_after_a_spent_budget_is_still_held_to_its_answer_schema(world):
    agent = {"answer_schema": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}}
    client = await world.start(agent=agent, budgets={"per_user": {"tokens": 1, "per": "3650d"}})
    world.model.add(call("list_payments"), "None so far.", '{"n": 0}')
    asked = {"json": {"userMessage": "Count"}, "headers": {"Idempotency-Key": "k"}}
    assert (await client.post("/v1/agents/default/chat", **asked)).status_code == 429
    await client.gateway.apply(check_settings(world.settings(agent=agent), world.folder))
    reply = (await client.post("/v1/agents/default/chat", **asked)).json()
    assert (reply["agentMessage"], reply.get("answer")) == ('{"n": 0}', {"n": 0})


async def test_a_repeat_gets_its_answer_even_if_the_tool_has_gone(world):
    async with world.running(service=NEVER) as client:
        first = await client.tool("pay", {"Idempotency-Key": "k"}, to="x")
    client = await world.start(service={"exclude": {"names": "pay"}})
    assert (await client.tool("pay", {"Idempotency-Key": "k"}, to="x")).json() == first.json()


async def test_draining_waits_for_a_direct_read_and_refuses_the_next(world):
    client, gate = await world.start(), asyncio.Event()
    world.bank.replies.append(gate)
    read = asyncio.create_task(client.tool("list_payments"))
    await eventually(lambda: world.bank.requests)
    draining = asyncio.create_task(client.gateway.runner.drain(20))
    assert (await client.tool("list_payments")).status_code == 503 and not draining.done()
    gate.set()
    assert (await read).json()["outcome"] == "done"
    await draining


async def test_a_long_conversation_loads_from_its_snapshot_and_still_shows_whole(world):
    client = await world.start(agent={"rules": [{"pattern": r"(?P<n>\d+)", "reply": "Got {{ n }}"}]})
    for number in range(110):
        await client.chat(str(number))
    loaded = await client.gateway.conversations.find(LOCAL, "c")
    assert loaded.conversation.seq - loaded.snapshot_seq < 64
    assert len((await client.get("/v1/conversations/c")).json()["messages"]) == 220


async def test_deleting_a_conversation_removes_its_content_from_the_disk(world):
    client = await world.start()
    world.model.add(call("get_account", {"account_id": "private"}), call("pay", {"to": "private"}))
    held = await client.chat("private")
    assert (await client.delete("/v1/conversations/c")).status_code == 204
    assert [(await client.decide(held)).status_code, await client.state()] == [404, None]
    assert not any(b"private" in path.read_bytes() for path in world.folder.rglob("toolway.db*"))


async def test_no_write_is_sent_unless_its_intent_is_stored(world, monkeypatch):
    monkeypatch.setattr(run, "_STORE_PATIENCE_SECONDS", 0.2)
    client = await world.start()
    held, database = await client.tool("pay", to="x"), client.gateway.database
    # Malformed JSON is an operational error to SQLite, as a full disk is.
    refuse = "CREATE TRIGGER no BEFORE INSERT ON events WHEN new.data LIKE '%sending%' BEGIN SELECT json('{'); END"
    await database.run(lambda transaction: transaction.change(refuse))
    decision = asyncio.create_task(client.decide(held))
    await eventually(lambda: client.gateway.runner.active)
    await eventually(lambda: not client.gateway.runner.active)
    assert not world.bank.writes

    await database.run(lambda transaction: transaction.change("DROP TRIGGER no"))
    await client.gateway.runner.store.release_all()
    assert ((await decision).json()["outcome"], len(world.bank.writes)) == ("done", 1)


async def test_a_second_gateway_on_one_sqlite_file_is_refused(world):
    client = await world.start()
    with pytest.raises(SettingsError, match="another gateway"):
        async with open_store(client.gateway.settings, serving=True):
            pass


async def test_past_capacity_new_work_gets_503(world):
    client, gate = await world.start(limits={"active_runs": 1}), asyncio.Event()
    world.model.add([gate, "Done"])
    async with client.chat_stream("One"):
        response = await client.post("/v1/agents/default/chat", json={"userMessage": "Two"})
        gate.set()
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")


@pytest.mark.real
async def test_any_replica_serves_any_conversation(world, postgres):
    store, gate = postgres.new_database(), asyncio.Event()
    one, two = await world.start(store=store), await world.start(store=store)
    world.model.add(PAY, ["Pa", gate, "id"], asyncio.Event())
    held = await one.chat("Pay")
    decisions = asyncio.gather(one.decide(held), two.decide(held))
    await eventually(lambda: len(world.model.requests) == 2)
    followers = asyncio.gather(events_after(one), events_after(two))
    gate.set()
    assert sorted(response.status_code for response in await decisions) == [200, 409]
    assert [text_of(events) for events in await followers] == ["Paid", "Paid"] and len(world.bank.writes) == 1

    async with one.chat_stream("Again"):
        await eventually(lambda: len(world.model.requests) == 3)
    assert (await two.post("/v1/conversations/c/cancel")).json()["stopReason"] == "cancelled"


@pytest.mark.real
async def test_while_postgres_is_down_the_answer_is_503_and_nothing_is_sent(world, postgres):
    client = await world.start(store=postgres.new_database())
    held = await client.tool("pay", to="x")
    await asyncio.to_thread(postgres.stop)
    try:
        responses = [await client.decide(held), await client.tool("pay", to="y"), await client.get("/readyz")]
        assert [response.status_code for response in responses] == [503] * 3
        assert (await client.get("/healthz")).status_code == 200 and not world.bank.writes
    finally:
        await asyncio.to_thread(postgres.start)
    assert (await client.decide(held)).json()["outcome"] == "done"


@pytest.mark.real
async def test_replicas_with_limits_need_redis(world, postgres):
    settings = {"store": postgres.new_database(), "limits": {"per_user": "9/minute"}}
    client = await world.start(**settings)
    with pytest.raises(SettingsError, match="`redis`"):
        async with open_store(client.gateway.settings, serving=True):
            pass


async def test_a_script_that_was_interrupted_is_run_again(world, store_settings):
    world.bank.replies.extend([None, asyncio.Event()])
    world.model.add(call("run_code", {"code": "[list_payments(owner=name)['served'] for name in 'ab']"}), "Both")
    async with world.running(**store_settings) as client:
        async with client.chat_stream("Go") as events:
            await anext(it async for it in events if it.name == "tool_call")
        await eventually(lambda: len(world.bank.requests) == 2)
        await client.gateway.runner.drain(0)
    await until_state(await world.start(**store_settings), "idle")
    assert world.told_model()[0]["body"] == ["/payments?owner=a", "/payments?owner=b"]
    assert len(world.bank.requests) == 4
