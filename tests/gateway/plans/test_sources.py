"""Plans that come from a turn, a script or a rule, with a scripted model, and through each door."""

import json
import re

import pytest
from mcp_types import ElicitResult
from starlette.responses import JSONResponse, Response

from gateway.app.settings_file import check_settings
from gateway.settings.base import SettingsError
from tests.support import mcp_client
from tests.support.doors import ask_to_pay, told
from tests.support.plans import NEVER, UNDOABLE, approve, sent
from tests.support.scripted_model import call, finish

THREE = "for to in 'abc':\n    pay(to=to)"


def script(code, **more):
    return call("run_code", {"code": code, **more})


async def test_a_turn_of_forty_writes_is_one_plan(world):
    client, names = await world.start(), [str(number) for number in range(40)]
    world.model.add([call("pay", {"to": name}) for name in names], "Paid")
    held = await client.chat("Pay")
    assert held["agentMessage"] == "This plan needs approval for 40 steps: pay (40)."
    pending = held["pendingToolCalls"]
    reply = await approve(client, pending[0], **{"except": [pending[7]["id"]]})
    assert reply["agentMessage"] == "Paid" and reply["plans"][0]["outcome"] == "done"
    assert sent(world.bank) == names[:7] + names[8:]


async def test_a_turns_writes_count_against_the_rate_limit(world):
    client = await world.start(service=NEVER, limits={"per_user": "3/minute"})
    world.model.add([call("pay", {"to": name}) for name in "abcd"], "Too many")
    await client.chat("Pay")
    assert "3/minute" in world.told_model()[0]["error"] and not world.bank.requests


async def test_trying_a_stopped_plan_again_holds_what_it_had_done(world, numbered):
    client = await world.start(service=NEVER)
    numbered(201, 409)
    world.model.add(script(THREE), "Stopped", script(THREE))
    assert "Steps done: 1. Steps that failed: 2. Steps not sent: 3." in (await client.chat("Pay"))["agentMessage"]
    plan = world.told_model()[0]["plan"]
    assert (plan["outcome"], plan["done"], plan["failed"], plan["not_sent"]) == ("failed", "0", "1", "2")
    [again] = (await client.chat("Go on"))["pendingToolCalls"]
    assert again["arguments"] == {"to": "a"} and "already done" in again["confirm"] and sent(world.bank) == ["a", "b"]


async def test_a_scripts_writes_are_a_plan_that_outlives_its_process(world, numbered, store_settings):
    code = "for to in list_payments():\n    made = await pay(to=to)\n    edit_account(account_id=made['id'], note=to)"
    numbered(JSONResponse(["ann", "bob"]), 201, 200, 201)
    world.model.add(script(code), "Paid")
    async with world.running(**store_settings) as client:
        pending = (await client.chat("Pay ann and the others"))["pendingToolCalls"]
    assert [origin["source"] for each in pending for origin in each["origins"]] == [
        *("user", "step", "user"),
        *("result", "step", "result"),
    ]

    assert (await approve(await world.start(**store_settings), pending[0]))["agentMessage"] == "Paid"

    assert sent(world.bank) == ["ann", "PATCH p1", "bob", "PATCH p3"] and len(world.bank.requests) == 5
    [result] = world.told_model()
    assert (result["plan"]["outcome"], result["plan"]["results"][0]["body"]["id"]) == ("done", "p1")


async def test_the_model_is_told_of_a_long_plan_in_few_words(world):
    world.model.add(script("for number in range(300):\n    pay(to=str(number))"), "Paid")
    await (await world.start(service=NEVER)).chat("Pay")
    assert world.told_model()[0]["plan"]["done"] == "0-299" and len(json.dumps(world.told_model())) < 4000


async def test_a_script_that_does_not_end_well_sends_nothing(world):
    client = await world.start(service=NEVER)
    for code, cause in {
        "pay(to='a')\n1 / 0": "ZeroDivisionError",
        "pay(to='a')\ntry:\n    pay(to='b', amount='much')\nexcept Exception:\n    pass": "At line 3",
        "pay(to='a')\npay('b')": "keyword arguments",
        "made = pay(to='a')\npay(to=f\"x{made['id']}\")": "not known while the script runs",
        "if pay(to='a')['ok'] == True: pass": "not known while the script runs",
        "for _ in range(1001): pay(to='a')": "at most 1000",
        "pay(to='a')\npay(to={'$step': 0, 'pointer': '/id'})": "/to",
    }.items():
        world.model.add(script(code), "Sorry")
        [ran] = (await client.chat("Pay"))["toolCalls"]
        assert ran["outcome"] == "invalid" and cause in ran["error"], code
    for ending in (call("pay", {"amount": "much"}), finish("length")):
        world.model.add([script(THREE), ending], "Sorry")
        assert (await client.chat("Pay"))["toolCalls"][0]["outcome"] == "withdrawn"
    assert not world.bank.requests


async def test_scripts_and_writes_of_one_turn_keep_their_order_and_fall_together(world, numbered):
    client = await world.start(service=NEVER)
    turn = [script("pay(to='a')"), call("pay", {"to": "b"}), script("pay(to='c')")]
    world.model.add(turn, "Paid", turn, "Failed")
    await client.chat("Pay", "first")
    numbered(409)
    await client.chat("Pay", "second")
    assert sent(world.bank) == ["a", "b", "c", "a"]


async def test_a_script_can_be_atomic(world, numbered):
    numbered(201, 409)
    world.model.add(script(THREE, atomic=True), "Sorry")
    reply = await (await world.start(service=NEVER | UNDOABLE)).chat("请付款")
    assert world.told_model()[0]["plan"]["outcome"] == "undone" and "均已撤销" in reply["agentMessage"]
    assert sent(world.bank) == ["a", "b", "DELETE p1"]


REORDER = {
    "pattern": r"again (?P<id>\w+)( for (?P<owner>\w+))?",
    "atomic": True,
    "steps": [
        {"name": "old", "tool": "get_account", "arguments": {"account_id": "{{ id }}"}},
        {
            "name": "new",
            "tool": "pay",
            "arguments": {"to": "{{ id }}", "amount": "{{ old.amount * 2 }}", "owner": "{{ owner }}"},
        },
        {"tool": "edit_account", "arguments": {"account_id": "{{ id }}", "note": "{{ new.id }} after {{ old.id }}"}},
    ],
    "reply": "Made {{ new.id }}.",
}


async def test_a_rule_with_steps(world, numbered):
    client = await world.start(service=UNDOABLE, agent={"rules": [REORDER]})
    numbered(200, 201, 200, 200, 201, 409)
    pending = (await client.chat("again x"))["pendingToolCalls"]
    assert pending[0]["request"]["body"] == {"to": "x", "amount": 1000}
    assert (await approve(client, pending[0]))["agentMessage"] == "Made p2."
    assert world.bank.writes[1].json == {"note": "p2 after p1"}
    reply = await approve(client, (await client.chat("again y for bob"))["pendingToolCalls"][0])
    assert "Made" not in reply["agentMessage"] and "was undone" in reply["agentMessage"]
    assert sent(world.bank)[2:] == ["y", "PATCH y", "DELETE p5"]
    world.model.add("I see")
    assert (await client.chat("What happened?"))["agentMessage"] == "I see"
    assert world.told_model()[-1]["plan"]["outcome"] == "undone"


async def test_a_rule_whose_read_fails_writes_nothing(world, numbered):
    numbered(404)
    reply = await (await world.start(service=UNDOABLE, agent={"rules": [REORDER]})).chat("again x")
    assert "get_account did not succeed" in reply["agentMessage"] and not reply["requiresConfirmation"]


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({}, "pay has no `undo`"),
        ({"steps": REORDER["steps"][::-1]}, "new, old"),
        ({"tool": "pay"}, "not both"),
        ({"steps": [{"name": "id", "tool": "pay"}]}, "is taken"),
        ({"steps": [{"tool": "none"}], "reply": "Done"}, "steps.0.tool"),
    ],
)
async def test_a_rule_that_could_never_work_is_a_fault_of_the_settings(world, changes, fault):
    client = await world.start()
    with pytest.raises(SettingsError, match=fault):
        await client.gateway.apply(check_settings(world.settings(agent={"rules": [REORDER | changes]}), world.folder))


@pytest.mark.parametrize("door", ["chat-stream", "ai-sdk", "ag-ui"])
async def test_a_streaming_door_shows_each_step_with_its_plans_id(world, door):
    client = await world.start(agent={"expose": "names"})
    world.model.add(script(THREE), "Paid")
    [plan_id] = set(re.findall(r"plan_[0-9a-f]+", told(await ask_to_pay(client, door, "x"))))
    await approve(client, {"planId": plan_id})
    assert sent(world.bank) == ["a", "b", "c"]


async def test_an_openai_client_approves_a_plan_with_one_code(world):
    client = await world.start()
    world.model.add(script(THREE), "Paid")
    held = (await ask_to_pay(client, "openai", "x")).json()["choices"][0]["message"]
    code = {"role": "user", "content": re.search(r"`(approve all \w+)`", held["content"])[1]}
    body = {"model": "default", "messages": [{"role": "user", "content": "Pay x"}, held, code]}
    for _ in range(2):
        assert "Paid" in (await client.post("/v1/chat/completions", json=body)).text
    assert sent(world.bank) == ["a", "b", "c"]


@pytest.mark.parametrize("era", mcp_client.ERAS)
async def test_an_mcp_clients_user_is_asked_once_for_a_scripts_plan(world, era):
    person = mcp_client.Person(ElicitResult(action="decline"), mcp_client.YES)
    async with mcp_client.connected(await world.start(mcp={"code": True}), era, elicitation_callback=person) as client:
        outcomes = [(await mcp_client.call(client, "run_code", code=THREE))["outcome"] for _ in range(2)]
    assert outcomes == ["failed", "done"] and sent(world.bank) == ["a", "b", "c"]
    assert person.questions[0].count("POST ") == 3


async def test_an_mcp_client_collects_a_plan_without_running_its_script_again(world):
    gateway = await world.start(mcp={"code": True})
    async with mcp_client.connected(gateway, "auto") as client:
        first, second = [await mcp_client.call(client, "run_code", code=f"list_payments()\n{THREE}") for _ in range(2)]
        assert first == second and first["outcome"] == "pending"
        assert (await approve(gateway, first))["outcome"] == "done"
        collected = await mcp_client.call(client, "run_code", code=f"list_payments()\n{THREE}")
    assert collected["plan"]["done"] == "0-2" and len(world.bank.requests) == 4


async def test_taking_up_a_plan_holds_the_steps_that_the_model_has_since_made(world, numbered):
    client = await world.start(service=NEVER)
    numbered(201, 409)
    world.model.add(script(THREE), call("pay", {"to": "b"}), "Paid two")
    stopped = (await client.chat("Pay"))["plans"][0]
    [held] = (await client.post(f"/v1/plans/{stopped['planId']}/resume")).json()["pendingToolCalls"]
    assert held["arguments"] == {"to": "b"} and "already been made" in held["confirm"]
    await approve(client, held, **{"except": [held["id"]]})
    assert sent(world.bank) == ["a", "b", "b", "c"]


@pytest.mark.parametrize(
    ("expression", "amount"),
    [
        ("old.price * 3", "59.7"),
        ("old.price - 0.1", "19.8"),
        ("old.lines | sum(attribute='price')", "0.3"),
        ("old.long + 1", "90071992547410.931"),
        ("old.count * 2 + 1", "36893488147419103233"),
        ("old.price / 2", "9.95"),
    ],
)
async def test_a_template_calculates_money_as_decimals(world, expression, amount):
    steps = [
        {"name": "old", "tool": "get_account", "arguments": {"account_id": "7"}},
        {"tool": "pay", "arguments": {"to": f"{{{{ {expression} }}}}"}},
    ]
    client = await world.start(service=NEVER, agent={"rules": [{"pattern": "refund", "steps": steps}]})
    old = """{"price": 19.90, "lines": [{"price": 0.1}, {"price": 0.2}],
        "long": 90071992547409.931, "count": 18446744073709551616}"""
    world.bank.replies.append(Response(old, media_type="application/json"))
    await client.chat("refund")
    assert sent(world.bank) == [amount]


async def test_a_denial_is_not_told_as_a_failure_or_as_if_nothing_had_been_done(world):
    steps = [{"tool": "pay", "arguments": {"to": to, "amount": 1}} for to in "ab"]
    rules = [{"pattern": "two", "steps": steps}]
    client = await world.start(service={"approval": {"when": "amount is defined"}}, agent={"rules": rules})
    world.model.add([call("pay", {"to": "x", "amount": 1}), call("close_account", {"account_id": "7"})], "Left it")
    [held] = (await client.chat("Pay and close"))["pendingToolCalls"]
    assert (await client.decide(held["planId"], False)).json()["notices"] == ["close_account was not sent."]

    first, _ = (await client.chat("two"))["pendingToolCalls"]
    await client.decide(first["id"])
    said = (await client.decide(first["planId"], False)).json()["agentMessage"]
    assert sent(world.bank) == ["a"] and "Steps done: 1." in said and "nothing was changed" not in said
