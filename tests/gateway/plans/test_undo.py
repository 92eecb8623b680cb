"""Compensation: of an atomic plan, and of a single call."""

import asyncio

import pytest
from starlette.responses import JSONResponse

from gateway.app.settings_file import check_settings
from gateway.settings.base import SettingsError
from tests.support.executions import find_executions
from tests.support.jobs import accepted, job, waiting
from tests.support.plans import NEVER, UNDO, UNDOABLE, approve, pay, ref, sent, standings, submit
from tests.support.scripted_model import call
from tests.support.sockets import eventually

EDIT = {"tool": "edit_account", "arguments": {"account_id": "1", "note": "n"}}


async def test_a_failure_undoes_the_steps_before_it_in_reverse_under_the_same_approval(world, numbered, store_settings):
    client = await world.start(service=UNDOABLE, **store_settings)
    numbered(201, 201, 409)
    held = await submit(client, pay("a"), pay(ref(0)), pay("c"), EDIT, atomic=True)
    undo = held["pendingToolCalls"][0]["undo"]
    assert (undo["name"], undo["request"]["url"]) == ("close_account", world.bank_url + "/accounts/{{ result.id }}")

    plan = await approve(client, held)

    assert (plan["outcome"], standings(plan)) == ("undone", ["undone", "undone", "failed", "not_sent"])
    assert sent(world.bank) == ["a", "p1", "c", "DELETE p2", "DELETE p1"]
    assert [write.claims["approved_by"]["sub"] for write in world.bank.writes] == ["local"] * 5
    logged = await find_executions(client.gateway.database, {"tool": "close_account"}, 0, 9)
    assert {row.call for row in logged} == {step["undo"]["id"] for step in plan["steps"][:2]}
    assert (await client.post(f"/v1/calls/{plan['steps'][0]['callId']}/undo")).status_code == 409
    assert (await client.post(f"/v1/plans/{plan['planId']}/resume")).json()["code"] == "undone"


async def test_only_the_last_write_may_lack_an_undo(world):
    client = await world.start(service=NEVER | UNDOABLE)
    refusal = await submit(client, pay("a"), EDIT, pay("b"), atomic=True, status=422)
    assert refusal["step"] == 1 and "no `undo`" in refusal["detail"] and not world.bank.requests
    assert (await submit(client, pay("a"), EDIT, {"tool": "list_payments"}, atomic=True))["outcome"] == "done"


async def test_a_last_write_that_cannot_be_undone_is_not_reported_as_undone(world, numbered):
    numbered(201, 200, 404)
    steps = pay("a"), EDIT, {"tool": "list_payments"}
    plan = await submit(await world.start(service=NEVER | UNDOABLE), *steps, atomic=True)
    assert (plan["outcome"], standings(plan)) == ("failed", ["done", "done", "failed"])
    assert sent(world.bank) == ["a", "PATCH 1"]


async def test_nothing_is_undone_after_a_step_in_doubt(world, numbered):
    numbered(201, "drop")
    plan = await submit(await world.start(service=NEVER | UNDOABLE), *map(pay, "abc"), atomic=True)
    assert (plan["outcome"], standings(plan)) == ("unknown", ["done", "in_doubt", "not_sent"])
    assert "A person must check" in plan["summary"] and sent(world.bank) == ["a", "b"]


@pytest.mark.parametrize(("reply", "outcome", "second"), [(500, "failed", "done"), ("drop", "unknown", "in_doubt")])
async def test_an_undo_that_does_not_succeed_stops_the_undoing(world, numbered, reply, outcome, second):
    numbered(201, 201, 409, reply)
    plan = await submit(await world.start(service=NEVER | UNDOABLE), *map(pay, "abc"), atomic=True)
    assert (plan["outcome"], standings(plan)) == (outcome, ["done", second, "failed"])
    assert "The undo of step 2" in plan["summary"] and sent(world.bank) == ["a", "b", "c", "DELETE p2"]


async def test_an_undo_whose_value_is_missing_is_not_sent(world, numbered):
    numbered(JSONResponse({}), 409)
    plan = await submit(await world.start(service=NEVER | UNDOABLE), *map(pay, "ab"), atomic=True)
    assert plan["outcome"] == "failed" and "has no value" in plan["steps"][0]["undo"]["error"]
    assert sent(world.bank) == ["a", "b"]


async def test_an_atomic_plan_is_no_way_around_the_undos_own_rule(world, staff, numbered):
    tools = {"pay": UNDO | NEVER, "close_account": {"approval": {"roles": "manager"}}}
    clerk, manager, _ = await staff(service={"tools": tools})
    numbered(201, 409)
    held = await submit(clerk, pay("a"), pay("b"), atomic=True, status=202)
    assert "its undo, close_account" in held["pendingToolCalls"][0]["rule"]
    await approve(clerk, held, 403)
    assert (await approve(manager, held))["outcome"] == "undone"
    assert world.bank.writes[-1].claims["approved_by"]["sub"] == "manager"


async def test_the_approver_must_meet_the_rules_of_the_step_and_of_its_undo(staff):
    tools = {"pay": UNDO | {"approval": {"roles": "manager"}}, "close_account": {"approval": {"roles": "director"}}}
    clerk, manager, _ = await staff(service={"tools": tools})
    held = await submit(clerk, pay("a"), pay("b"), atomic=True)
    assert "director" in (await approve(manager, held, 403))["detail"]


async def test_an_undo_that_the_caller_may_not_use_refuses_the_plan(world, staff):
    clerk, *_ = await staff(service={"tools": {"pay": UNDO, "close_account": {"roles": "manager"}}})
    assert "cannot be undone" in (await submit(clerk, pay("a"), pay("b"), atomic=True, status=403))["detail"]


async def test_an_atomic_plan_is_approved_whole_or_not_at_all(world):
    client = await world.start(service=UNDOABLE)
    held = await submit(client, *map(pay, "abc"), atomic=True)
    a, b, _ = (step["callId"] for step in held["steps"])
    await approve(client, held, 422, **{"except": [b]})
    assert (await client.decide(a)).status_code == 202
    assert standings((await client.decide(b, False)).json()) == ["not_sent"] * 3 and not world.bank.requests


async def test_cancelling_an_atomic_plan_undoes_it(world, numbered, store_settings):
    client, gate = await world.start(service=UNDOABLE, **store_settings), asyncio.Event()
    world.bank.replies.extend([JSONResponse({"id": "p1"}), (gate, JSONResponse({"id": "p2"}))])
    held = await submit(client, *map(pay, "abc"), atomic=True)
    deciding = asyncio.create_task(approve(client, held))
    await eventually(lambda: len(world.bank.writes) == 2)
    cancelling = asyncio.create_task(client.post(f"/v1/plans/{held['planId']}/cancel"))
    await eventually(lambda: all(run.cancelled for run in client.gateway.runner._live.values()))
    gate.set()
    assert (await cancelling).json() == await deciding and standings(await deciding) == ["undone", "undone", "not_sent"]
    assert sent(world.bank) == ["a", "b", "DELETE p2", "DELETE p1"]


@pytest.mark.parametrize(("idempotent", "outcome"), [(False, "unknown"), (True, "undone")])
async def test_undoing_survives_a_crash(world, numbered, store_settings, idempotent, outcome):
    settings = {"service": {"idempotent": idempotent, **UNDOABLE}, **store_settings}
    numbered(201, 201, 409, asyncio.Event())
    async with world.running(**settings) as client:
        held = await submit(client, *map(pay, "abc"), atomic=True)
        deciding = asyncio.create_task(client.decide(held["planId"]))
        await eventually(lambda: len(world.bank.writes) == 4)
        await client.gateway.runner.drain(0)
        await deciding
    client = await world.start(**settings)

    async def ended():
        return (await client.get(f"/v1/plans/{held['planId']}")).json().get("outcome")

    assert await eventually(ended, 20) == outcome
    assert sent(world.bank)[3:] == (["DELETE p2", "DELETE p2", "DELETE p1"] if idempotent else ["DELETE p2"])
    assert len({write.headers["idempotency-key"] for write in world.bank.writes[3:5]}) == 1


async def test_a_single_call_is_undone_once_and_by_the_undos_own_rule(world, numbered, store_settings):
    client = await world.start(service={"tools": {"pay": UNDO | NEVER}}, **store_settings)
    numbered(201)
    made = (await client.tool("pay", to="a")).json()
    assert made["undoable"]
    url = f"/v1/calls/{made['callId']}/undo"
    await client.decide(await client.post(url), False)
    asked = await asyncio.gather(*(client.post(url) for _ in range(4)))
    [undo_id] = {answer.json()["callId"] for answer in asked}
    assert (await client.decide(undo_id)).json()["outcome"] == "done"
    assert (await client.post(url)).json()["callId"] == undo_id
    await client.delete(f"/v1/conversations/{undo_id}")
    assert (await client.post(url)).status_code == 409 and sent(world.bank) == ["a", "DELETE p1"]


async def test_what_cannot_be_undone_says_why(world, numbered):
    client = await world.start(service=NEVER | UNDOABLE)
    numbered(409, "drop")
    calls = [
        await client.tool("pay", to="a"),
        await client.tool("pay", to="b"),
        await client.tool(EDIT["tool"], **EDIT["arguments"]),
    ]
    ids = [*(made.json()["callId"] for made in calls), "call_none"]
    codes = [(await client.post(f"/v1/calls/{each}/undo")).json()["code"] for each in ids]
    assert codes == ["not_done", "not_done", "no_undo", "not_found"]


async def test_a_browser_user_undoes_a_call_of_their_chat_and_the_model_is_told(world):
    client = await world.start(service=NEVER | UNDOABLE)
    user = await world.client(client, (await client.post("/v1/tokens", json={"userId": "ann"})).json()["token"])
    world.bank.replies.append(JSONResponse({"noise": ["word " * 50] * 2000, "id": "p1"}))
    world.model.add(call("pay", {"to": "a"}), "Paid", "Yes")
    [made] = (await user.chat("Pay"))["toolCalls"]
    assert made["cut"]
    assert (await user.post(f"/v1/calls/{made['id']}/undo")).json()["outcome"] == "done"
    assert sent(world.bank) == ["a", "DELETE p1"] and world.bank.writes[1].claims["conversation"] == "c"
    assert (await user.chat("Is it undone?"))["notices"] == ["An earlier call was undone by close_account."]
    assert "undone by close_account" in world.model.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("undo", "fault"),
    [
        ({"tool": "void"}, "no tool 'void'"),
        ({"tool": "list_payments"}, "is a read"),
        ({"tool": "close_account"}, "needs the argument 'account_id'"),
        ({"tool": "close_account", "arguments": {"account_id": "{{ reslt.id }}"}}, "no argument 'reslt'"),
        ({"tool": "close_account", "arguments": {"account_id": "{{ result.id"}}, "template"),
    ],
)
async def test_an_undo_that_could_never_work_is_a_fault_of_the_settings(world, undo, fault):
    client = await world.start()
    with pytest.raises(SettingsError, match=fault):
        await client.gateway.apply(check_settings(world.settings({"tools": {"pay": {"undo": undo}}}), world.folder))


async def test_an_undo_is_not_doubled_by_taking_it_up_as_a_plan(world, numbered):
    client = await world.start(service={"tools": {"pay": UNDO | NEVER}})
    numbered(201, 409)
    undo = f"/v1/calls/{(await client.tool('pay', to='a')).json()['callId']}/undo"
    held = await client.post(undo)
    assert (await client.decide(held)).json()["outcome"] == "failed"
    assert (await client.post(f"/v1/plans/{held.json()['planId']}/resume")).status_code == 409


async def test_the_rest_of_a_plan_does_not_build_on_a_step_that_was_undone(world, numbered):
    client = await world.start(service=NEVER | UNDOABLE)
    numbered(201, 409)
    plan = await submit(client, pay("a"), pay("b"), pay(ref(0)))
    first = plan["steps"][0]["callId"]
    await client.post(f"/v1/calls/{first}/undo")
    resume = f"/v1/plans/{plan['planId']}/resume"
    refused = (await client.post(resume)).json()
    assert (refused["code"], refused["callId"]) == ("undone", first)
    assert (await client.post(resume, json={"except": [first]})).json()["outcome"] == "done"
    assert sent(world.bank) == ["a", "b", "DELETE p1", "b"]


async def test_cancelling_an_atomic_plan_waits_for_its_job_and_undoes_that_too(world):
    service, gate = waiting(), asyncio.Event()
    service["tools"]["pay"]["undo"] = {"tool": "close_account", "arguments": {"account_id": "{{ receipt.task }}"}}
    client = await world.start(service=service)
    world.bank.replies.extend([accepted(), (gate, job("ended"))])
    submitting = asyncio.create_task(submit(client, pay("a"), pay("b"), atomic=True))
    await eventually(lambda: len(world.bank.requests) == 2)
    asyncio.get_running_loop().call_later(0.3, gate.set)
    await client.post(f"/v1/plans/{world.bank.writes[0].claims['conversation']}/cancel")
    assert (await submitting)["outcome"] == "undone" and sent(world.bank) == ["a", "DELETE 7"]


@pytest.mark.parametrize("atomic", [False, True])
async def test_an_undo_knows_the_bound_arguments_of_its_call(world, numbered, atomic):
    undo = {"tool": "close_account", "arguments": {"account_id": "{{ owner }}-{{ result.id }}"}}
    client = await world.start(service={**NEVER, "bind": {"owner": "user"}, "tools": {"pay": {"undo": undo}}})
    numbered(201, 409)
    plan = await submit(client, pay("a"), pay("b"), atomic=atomic)
    await client.post(f"/v1/calls/{plan['steps'][0]['callId']}/undo")
    assert sent(world.bank) == ["a", "b", "DELETE local-p1"]
