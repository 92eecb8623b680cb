"""Approvers who are not the requester, with a scripted model."""

import asyncio
import re
from datetime import datetime

import pytest

from tests.support.doors import ask_to_pay, told
from tests.support.harness import sse_events
from tests.support.plans import approve, pay, sent, submit
from tests.support.scripted_model import call
from tests.support.sockets import eventually

MANAGERS = {"approval": {"when": "amount > 20", "roles": "manager", "expires": "2w"}}
PAY = call("pay", {"to": "x", "amount": 57})


async def talk_on(world, clerk):
    world.model.add(PAY, "You are welcome")
    [held] = (await clerk.chat("Pay x"))["pendingToolCalls"]
    reply = await clerk.chat("thanks!")
    assert not reply["withdrawnToolCalls"] and "still waits" in reply["notices"][0]
    assert world.told_model()[0]["outcome"] == "pending"
    return held


async def conversation(client):
    return (await client.get("/v1/conversations/c")).json()


async def test_a_call_outlives_further_messages_and_its_outcome_comes_to_the_conversation(world, staff, store_settings):
    clerk, manager, _ = await staff(service=MANAGERS, **store_settings)
    held = await talk_on(world, clerk)
    before = await conversation(clerk)
    assert [each["id"] for each in before["pendingToolCalls"]] == [held["id"]]
    assert len((await clerk.get("/v1/conversations")).json()["conversations"]) == 1

    headers = {"Last-Event-ID": before["lastEventId"]}
    async with clerk.stream("GET", "/v1/conversations/c/events?live=true", headers=headers) as response:
        answers = await asyncio.gather(*(manager.decide(held["id"]) for _ in range(3)))
        event = await anext(each async for each in sse_events(response) if each.name not in ("live", "branch"))

    assert sorted(answer.status_code for answer in answers) == [200, 409, 409]
    assert (event.name, event.data["notice"]) == ("report", "manager approved pay. pay is done.")
    [write] = world.bank.writes
    assert [write.claims[key] for key in ("sub", "conversation", "act")] == ["clerk", "c", {"sub": "default"}]
    after = await conversation(clerk)
    assert after["messages"][1]["toolCalls"][0]["outcome"] == "done" and not after["pendingToolCalls"]
    assert after["messages"][-1]["content"] == event.data["notice"]
    world.model.add("Yes", "Fine")
    assert (await clerk.chat("And?"))["notices"] == [event.data["notice"]] and world.told_model()[0]["status"] == 200
    assert (await clerk.chat("Good"))["notices"] == []


async def test_a_decision_waits_for_no_answer_and_is_reported_after_it(world, staff):
    clerk, manager, _ = await staff(service=MANAGERS)
    held, gate = await talk_on(world, clerk), asyncio.Event()
    world.model.add([gate, "Slow"])
    chat = asyncio.create_task(clerk.chat("Another thing"))
    await eventually(lambda: len(world.model.requests) == 3)
    assert (await manager.decide(held["id"])).json()["toolCalls"][0]["outcome"] == "done"
    gate.set()
    await chat

    async def reported():
        return "approved" in (await conversation(clerk))["messages"][-1]["content"]

    await eventually(reported)


async def test_it_waits_across_a_restart_and_past_the_retention(world, staff, store_settings):
    settings = {"service": MANAGERS, "retention": "1ms", **store_settings}
    keys = [{"key": "clerk", "user": "clerk"}]
    async with world.running(auth={"api_keys": keys}, **settings) as gateway:
        held = await talk_on(world, await world.client(gateway, "clerk"))
    clerk, manager, _ = await staff(**settings)
    await clerk.gateway.delete_old()
    await approve(manager, held)
    assert (await conversation(clerk))["messages"][-1]["content"] == "manager approved pay. pay is done."


async def test_the_same_write_is_not_asked_for_twice(world, staff):
    clerk, manager, _ = await staff(service=MANAGERS)
    await talk_on(world, clerk)
    world.model.add(PAY, "It waits")
    await clerk.chat("Is it paid?")
    assert "already waits" in world.told_model()[-1]["error"]
    assert len((await manager.get("/v1/approvals")).json()["approvals"]) == 1


@pytest.mark.parametrize("way", ["deny", "plan", "cancel", "delete"])
async def test_the_requester_can_withdraw_it(world, staff, way):
    clerk, manager, _ = await staff(service=MANAGERS)
    held = await talk_on(world, clerk)
    method, path = {
        "deny": ("POST", f"approvals/{held['id']}"),
        "plan": ("POST", f"plans/{held['planId']}/cancel"),
        "cancel": ("POST", "conversations/c/cancel"),
        "delete": ("DELETE", "conversations/c"),
    }[way]
    assert (await clerk.request(method, f"/v1/{path}", json={"approved": False})).is_success
    assert (await manager.decide(held["id"])).status_code == (404 if way == "delete" else 409)
    assert not world.bank.writes
    assert way == "delete" or "pay was not sent" in (await conversation(clerk))["messages"][-1]["content"]


async def test_stopping_a_later_answer_leaves_it_waiting(world, staff):
    clerk, *_ = await staff(service=MANAGERS)
    await talk_on(world, clerk)
    world.model.add(asyncio.Event())
    chat = asyncio.create_task(clerk.chat("Another thing"))
    await eventually(lambda: len(world.model.requests) == 3)
    await clerk.post("/v1/conversations/c/cancel")
    await chat
    assert len((await conversation(clerk))["pendingToolCalls"]) == 1


async def test_a_call_that_its_requester_could_approve_is_still_withdrawn_by_their_next_message(world, staff):
    _, manager, _ = await staff(service=MANAGERS)
    world.model.add(PAY, "Fine")
    await manager.chat("Pay")
    assert len((await manager.chat("No, wait"))["withdrawnToolCalls"]) == 1


async def test_its_expiry_is_reported(world, staff):
    clerk, *_ = await staff(service={"approval": {"roles": "manager", "expires": "1s"}})
    await talk_on(world, clerk)

    async def reported():
        return "expired" in (await conversation(clerk))["messages"][-1]["content"]

    await eventually(reported)


async def test_the_approver_sees_who_when_why_and_where_the_values_came_from(world, staff, numbered):
    clerk, manager, _ = await staff(service=MANAGERS)
    numbered(200)
    arguments = {"to": "p1", "amount": 57, "owner": "made up"}
    world.model.add(call("get_account", {"account_id": "7"}), ["Charged twice.", call("pay", arguments)], "I see")
    await clerk.chat("Refund 57.00 to the private holder of 7", reason="A loyal customer")
    [shown] = (await manager.get("/v1/approvals")).json()["approvals"]
    waits = datetime.fromisoformat(shown["expiresAt"]) - datetime.fromisoformat(shown["requestedAt"])
    assert (shown["requestedBy"], shown["rule"], round(waits.total_seconds())) == ("clerk", "amount > 20", 14 * 86400)
    assert shown["reasons"] == [
        {"by": "requester", "text": "A loyal customer"},
        {"by": "agent", "text": "Charged twice."},
    ]
    assert [tuple(origin.values()) for origin in shown["origins"]] == [
        ("/to", "result", "get_account"),
        ("/amount", "user", None),
        ("/owner", "agent", None),
    ]
    assert "private" not in str(shown)
    await manager.decide(shown["id"], False, reason="Too much")
    assert world.told_model()[-1]["error"] == "The approver manager denied this call: Too much"


async def test_a_rules_reply_names_who_denied(staff):
    rule = {"pattern": "pay", "tool": "pay", "arguments": {"to": "x"}}
    clerk, manager, _ = await staff(service=MANAGERS, agent={"rules": [rule]})
    await manager.decide(await clerk.chat("pay"), False, reason="No")
    assert (await conversation(clerk))["messages"][-1]["content"].startswith("manager denied pay. They said: No")


@pytest.mark.parametrize("door", ["ai-sdk", "ag-ui"])
async def test_a_frontend_talks_on_and_finds_the_outcome_in_its_history(world, staff, door):
    clerk, manager, _ = await staff(service=MANAGERS)
    world.model.add(PAY, "Welcome", "Yes")
    await ask_to_pay(clerk, door, "x", "c")
    assert "still waits" in told(await ask_to_pay(clerk, door, "thanks", "c"))
    await approve(manager, (await manager.get("/v1/approvals")).json()["approvals"][0])
    for ask in (None, "more"):
        assert ask is None or "manager approved pay" in told(await ask_to_pay(clerk, door, ask, "c"))
        assert (await clerk.get(f"/v1/agents/default/{door}/c")).text.count("manager approved pay") == 1


@pytest.mark.parametrize("later", [False, True])
async def test_an_ag_ui_client_talks_on_by_cancelling_the_interrupt_and_withdraws_by_denying(world, staff, later):
    clerk, manager, _ = await staff(service=MANAGERS)
    world.model.add(PAY, "Welcome")
    await ask_to_pay(clerk, "ag-ui", "x", "c")
    [held] = (await manager.get("/v1/approvals")).json()["approvals"]
    thanks = [{"id": "m", "role": "user", "content": "thanks"}]

    async def still_waits(messages, **answer):
        body = {"threadId": "c", "runId": "r", "messages": messages, "resume": [{"interruptId": held["id"], **answer}]}
        assert (await clerk.post("/v1/agents/default/ag-ui", json=body)).is_success
        return bool((await manager.get("/v1/approvals")).json()["approvals"])

    assert not later or await still_waits(thanks, status="cancelled")
    assert not await still_waits([] if later else thanks, status="resolved", payload={"approved": False})


async def test_editing_the_message_withdraws_its_call(world, staff):
    clerk, manager, _ = await staff(service=MANAGERS)
    world.model.add(PAY, "Fine")
    for text in ("Pay 57", "Pay nothing"):
        said = {"id": "m", "role": "user", "parts": [{"type": "text", "text": text}]}
        await clerk.post("/v1/agents/default/ai-sdk", json={"id": "c", "messages": [said]})
    assert (await manager.get("/v1/approvals")).json()["approvals"] == []


@pytest.mark.parametrize("ending", ["approved", "withdrawn"])
async def test_an_openai_client_talks_on(world, staff, ending):
    clerk, manager, _ = await staff(service=MANAGERS)
    messages = []

    async def say(text):
        messages.append({"role": "user", "content": text})
        reply = await clerk.post("/v1/chat/completions", json={"model": "default", "messages": messages})
        messages.append(reply.json()["choices"][0]["message"])
        return messages[-1]["content"]

    world.model.add(PAY, "Welcome", "Yes")
    code = re.search(r"`withdraw (\w+)`", await say("Pay x"))[1]
    assert "still waits" in await say("thanks") and "still waits" in await say(f"approve {code}")
    if ending == "withdrawn":
        assert await say(f"withdraw {code}") == "pay was not sent."
    else:
        await approve(manager, (await manager.get("/v1/approvals")).json()["approvals"][0])
        assert "manager approved pay" in await say("And?")
    assert sent(world.bank) == ["x"] * (ending == "approved")
    assert (await manager.get("/v1/approvals")).json()["approvals"] == []


async def test_a_browser_token_approves_only_if_it_was_made_to_by_a_key_that_can(world):
    backend = {"roles": ["manager"], "act_for_users": True}
    keys = [{"key": "strong", "user": "s", "approve": True, **backend}, {"key": "weak", "user": "w", **backend}]
    gateway = await world.start(auth={"api_keys": keys}, service=MANAGERS)
    strong, weak = await world.client(gateway, "strong"), await world.client(gateway, "weak")
    held = await submit(weak, pay("x", amount=57), userId="ann")

    async def browser(**asked):
        return await world.client(
            gateway, (await strong.post("/v1/tokens", json={"userId": "m", **asked})).json()["token"]
        )

    assert (await weak.post("/v1/tokens", json={"userId": "m", "approve": True})).status_code == 403
    for unfit in (await browser(roles=["manager"]), await browser(approve=True)):
        assert (await unfit.get("/v1/approvals")).json()["approvals"] == []
        await approve(unfit, held, 404)
    manager = await browser(roles=["manager"], approve=True)
    assert len((await manager.get("/v1/approvals")).json()["approvals"]) == 1
    await approve(manager, held)
    assert world.bank.writes[0].claims["approved_by"]["sub"] == "m"


async def test_approvals_are_paged_and_decided_ones_can_be_listed(staff, store_settings):
    rules = [{"when": "amount > 20", "roles": "manager"}, {"roles": "director"}]
    clerk, manager, _ = await staff(service={"approval": rules}, **store_settings)
    held = await submit(clerk, *(pay(str(number), amount=1 if number % 50 else 57) for number in range(250)))

    async def listed(**query):
        page = (await manager.get("/v1/approvals", params={"limit": 2, **query})).json()
        rest = await listed(**query | {"after": page["next"]}) if "next" in page else []
        return [[each["step"] for each in page["approvals"]], *rest]

    assert await listed() == [[0, 50], [100, 150], [200]] and await listed(status="decided") == [[]]
    await approve(manager, held, 202)
    # Only the first step could be sent, which is the latest change.
    assert await listed() == [[]] and await listed(status="decided") == [[0, 200], [150, 100], [50]]
    assert (await manager.get("/v1/approvals?after=x")).status_code == 422


async def test_a_repeated_request_follows_its_call_after_the_user_has_talked_on(world, staff):
    clerk, manager, _ = await staff(service=MANAGERS)
    world.model.add(PAY, "You are welcome")

    async def ask(**headers):
        body, headers = {"userMessage": "Pay x", "conversationId": "c"}, {"Idempotency-Key": "k", **headers}
        return await clerk.post("/v1/agents/default/chat", json=body, headers=headers)

    held = (await ask()).json()
    await clerk.chat("thanks!")
    again = (await ask()).json()
    assert (again["stopReason"], again["pendingToolCalls"]) == ("approval", held["pendingToolCalls"])
    await manager.decide(held)
    ended = (await ask()).json()
    assert (ended["stopReason"], ended["agentMessage"]) == ("complete", "manager approved pay. pay is done.")
    assert ended["agentMessage"] in (await ask(Accept="text/event-stream")).text and sent(world.bank) == ["x"]
