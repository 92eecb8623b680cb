"""Plans that a program submits."""

import asyncio

import pytest
from starlette.responses import JSONResponse

from gateway import Hooks, Refused
from tests.support.harness import sse_events
from tests.support.plans import NEVER, approve, pay, ref, sent, standings, submit
from tests.support.sockets import eventually


async def test_one_decision_runs_the_steps_in_order_and_each_request_says_who_approved(world, staff, store_settings):
    clerk, *_ = await staff(**store_settings)
    names = [f"payee {number}" for number in range(30)]
    held = await submit(clerk, *map(pay, names), status=202)
    assert {call["planId"] for call in held["pendingToolCalls"]} == {held["planId"]} and not world.bank.requests

    answers = await asyncio.gather(*(clerk.decide(held["planId"]) for _ in range(4)))

    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]
    assert sent(world.bank) == names
    assert [write.claims["approved_by"]["sub"] for write in world.bank.writes] == ["clerk"] * 30
    assert len({write.headers["idempotency-key"] for write in world.bank.writes}) == 30
    assert (await clerk.get(f"/v1/plans/{held['planId']}")).json()["outcome"] == "done"


@pytest.mark.parametrize(
    ("step", "status", "cause"),
    [
        (pay("b", amount="much"), 422, "/amount"),
        ({"tool": "nothing_like_it"}, 404, "nothing_like_it"),
        ({"tool": "run_code", "arguments": {"code": "1"}}, 404, "run_code"),
        (pay(ref(1)), 422, "earlier step"),
        (pay(ref(-1)), 422, "earlier step"),
        (pay(ref(True)), 422, "earlier step"),
        (pay(ref(0, "id")), 422, "is written"),
        (pay(ref(0), amount="much"), 422, "/amount"),
        (pay("b", amout=ref(0)), 422, "unknown argument"),
        ({"tool": "pay", "arguments": {"amount": ref(0)}}, 422, "required"),
        ({"tool": "edit_account", "arguments": {"account_id": "..", "note": ref(0)}}, 422, "/account_id"),
    ],
)
async def test_a_bad_step_refuses_the_whole_plan(world, step, status, cause):
    refusal = await submit(await world.start(service=NEVER), pay("a"), step, status=status)
    assert refusal["step"] == 1 and cause in refusal["detail"] and not world.bank.requests


async def test_a_thousand_steps_are_the_most(world):
    client = await world.start()
    assert "1000" in (await submit(client, *[pay("a")] * 1001, status=422))["detail"]
    assert len((await submit(client, *[pay("a")] * 1000, status=202))["pendingToolCalls"]) == 1000


async def test_a_step_uses_an_earlier_result(world, numbered):
    client = await world.start()
    numbered(201)
    edit = {"tool": "edit_account", "arguments": {"account_id": ref(0), "note": ref(0, "/amount")}}
    held = await submit(client, pay("a"), edit)
    shown = held["pendingToolCalls"][1]["request"]
    assert shown["url"].endswith("/accounts/{{ step 1.id }}") and shown["body"] == {"note": "{{ step 1.amount }}"}
    assert (await approve(client, held))["steps"][1]["arguments"] == {"account_id": "p1", "note": "500"}
    assert (world.bank.writes[1].target, world.bank.writes[1].json) == ("/accounts/p1", {"note": "500"})


@pytest.mark.parametrize("body", [{"n": "many"}, {"n": None}, {}, [], None])
async def test_a_step_is_validated_again_once_its_value_is_known(world, body):
    world.bank.replies.append(JSONResponse(body))
    plan = await submit(await world.start(service=NEVER), pay("a"), pay("b", amount=ref(0, "/n")), pay("c"))
    assert (plan["outcome"], standings(plan)) == ("failed", ["done", "not_sent", "not_sent"])
    assert plan["steps"][1]["outcome"] == "invalid" and sent(world.bank) == ["a"]


async def test_the_first_reads_run_before_the_approval_so_that_it_shows_real_values(world, numbered):
    numbered(200)
    held = await submit(await world.start(), {"tool": "list_payments"}, pay(ref(0)), status=202)
    assert held["pendingToolCalls"][0]["request"]["body"] == {"to": "p1"} and not world.bank.writes


@pytest.mark.parametrize("when", ["amount > 1000", "amount is defined and amount > 1000", "arguments | length > 9"])
async def test_a_condition_on_a_value_that_is_not_known_yet_applies(world, when):
    client = await world.start(service={"tools": {"pay": {"approval": {"when": when}}}})
    held = await submit(client, pay("a", amount=1), pay("b", amount=ref(0, "/amount")), status=202)
    assert [call["step"] for call in held["pendingToolCalls"]] == [1] and not world.bank.requests
    assert "not known yet" in held["pendingToolCalls"][0]["rule"]


async def test_a_condition_on_a_known_value_is_judged_beside_an_unknown_one(world, numbered):
    numbered(201)
    client = await world.start(service={"tools": {"pay": {"approval": {"when": "arguments['amount'] > 9"}}}})
    assert (await submit(client, pay("a", amount=1), pay(ref(0), amount=1)))["outcome"] == "done"


async def test_a_value_that_turns_out_to_need_another_approver_is_not_sent(world, staff, numbered):
    rules = [{"when": "amount < 100", "roles": "manager"}, {"roles": "director"}]
    clerk, manager, director = await staff(service={"tools": {"pay": {"approval": rules}}})
    numbered(201)
    held = await submit(clerk, pay("a", amount=1), pay("b", amount=ref(0, "/amount")))
    assert standings(await approve(manager, held)) == ["done", "not_sent"] and sent(world.bank) == ["a"]
    rest = (await clerk.post(f"/v1/plans/{held['planId']}/resume")).json()
    assert rest["pendingToolCalls"][0]["approverRoles"] == ["director"]
    assert (await approve(director, rest))["outcome"] == "done" and world.bank.writes[1].json["amount"] == 500


async def test_steps_can_be_left_out_and_take_those_that_need_them(world):
    client = await world.start(service={"approval": {"when": "to != 'free'"}})
    held = await submit(client, pay("a"), pay("b"), pay(ref(1)), pay("free"), pay("d"))
    ids = [step["callId"] for step in held["steps"]]
    await approve(client, held, 422, **{"except": ["call_other"]})
    plan = await approve(client, held, **{"except": [ids[1], ids[3]]})
    assert [step["outcome"] for step in plan["steps"]] == ["done", "denied", "withdrawn", "withdrawn", "done"]
    assert plan["outcome"] == "done" and sent(world.bank) == ["a", "d"]


async def test_denying_a_plan_drops_its_steps_that_needed_no_approval_too(world):
    client = await world.start(service={"approval": {"when": "to != 'free'"}})
    plan = await approve(client, await submit(client, pay("free"), pay("a"), pay("free")), approved=False)
    assert (plan["outcome"], standings(plan)) == ("failed", ["not_sent"] * 3) and not world.bank.requests


async def test_each_step_keeps_its_own_rule_and_a_decision_covers_only_what_was_shown(world, staff):
    rules = [{"when": "amount > 100", "roles": "manager"}, {}]
    clerk, manager, director = await staff(service={"approval": rules})
    held = await submit(clerk, pay("a", amount=1), pay("b", amount=500), pay("private", amount=1))
    ids = [step["callId"] for step in held["steps"]]
    assert (await approve(clerk, held, 403))["callId"] == ids[1]
    await approve(director, held, 404)
    await approve(manager, held, 422, **{"except": [ids[0]]})
    shown = (await manager.get(held["approvalUrl"])).json()["approvals"]
    assert [call["id"] for call in shown] == [ids[1]] and not world.bank.requests

    await approve(clerk, held, 202, only=[ids[0]])
    answer = await approve(manager, held, 202)

    assert "private" not in str(answer) and sent(world.bank) == ["a", "b"]
    assert (await approve(clerk, held))["outcome"] == "done"
    assert [write.claims["approved_by"]["sub"] for write in world.bank.writes] == ["clerk", "manager", "clerk"]


async def test_a_requester_cannot_be_their_own_second_person(world, staff):
    clerk, manager, _ = await staff(service={"approval": {"second_person": True}})
    held = await submit(clerk, pay("a"), pay("b"))
    await approve(clerk, held, 403)
    assert (await approve(manager, held))["outcome"] == "done"


async def test_deciding_call_by_call_still_works(world):
    client = await world.start()
    a, b, c = (step["callId"] for step in (await submit(client, *map(pay, "abc")))["steps"])
    assert [(await client.decide(*each)).status_code for each in ((c,), (a,), (b, False))] == [202, 202, 200]
    assert sent(world.bank) == ["a", "c"]


async def test_each_step_counts_against_the_rate_limit(world):
    client = await world.start(service=NEVER, limits={"per_user": "5/minute"})
    assert "smaller plan" in (await submit(client, *map(pay, "abcdefg"), status=429))["detail"]
    await submit(client, *map(pay, "abc"), status=200)
    await submit(client, *map(pay, "de"), status=429)
    assert sent(world.bank) == ["a", "b", "c"]


class Picky(Hooks):
    def before_call(self, context, call):
        if call.arguments["to"] in ("thief", "p2"):
            raise Refused("Not to them")
        return {"to": "changed"} if call.arguments["to"] == "p1" else None


async def test_hooks_see_every_step_and_cannot_change_an_approved_one(world, numbered):
    client = await world.start(hooks=f"{__name__}:Picky")
    assert "Not to them" in (await submit(client, pay("a"), pay("thief"), status=403))["detail"]
    numbered(201, 201)
    for cause in ("needs an approval", "Not to them"):
        plan = await approve(client, await submit(client, pay(cause), pay(ref(0))))
        assert cause in plan["steps"][1]["error"]
    assert len(world.bank.writes) == 2


async def test_it_stops_at_a_failure_and_the_rest_is_taken_up_once(world, numbered, store_settings):
    client = await world.start(service=NEVER, **store_settings)
    numbered(201, 409, 201)
    plan = await submit(client, pay("a"), pay("b"), pay(ref(0)), pay(ref(1)))
    assert (plan["outcome"], standings(plan)) == ("failed", ["done", "failed", "not_sent", "not_sent"])
    assert "Steps done: 1. Steps that failed: 2. Steps not sent: 3-4." in plan["summary"]

    answers = await asyncio.gather(*(client.post(f"/v1/plans/{plan['planId']}/resume") for _ in range(4)))

    assert len({answer.json()["planId"] for answer in answers}) == 1 and answers[0].json()["outcome"] == "done"
    assert sent(world.bank) == ["a", "b", "b", "p1", "p3"]


async def test_a_step_in_doubt_is_never_taken_up(world, numbered):
    client = await world.start(service=NEVER)
    numbered(201, "drop")
    plan = await submit(client, pay("a"), pay("b"), pay(ref(1)), pay("d"))
    assert (plan["outcome"], standings(plan)) == ("unknown", ["done", "in_doubt", "not_sent", "not_sent"])
    resume = f"/v1/plans/{plan['planId']}/resume"
    refusal = (await client.post(resume)).json()
    assert (refusal["code"], refusal["callId"]) == ("in_doubt", plan["steps"][1]["callId"])
    assert (await client.post(resume, json={"except": [refusal["callId"]]})).json()["outcome"] == "done"
    assert sent(world.bank) == ["a", "b", "d"]


async def test_a_step_that_turns_out_to_repeat_a_write_in_doubt_is_not_sent(world, numbered):
    client = await world.start(service=NEVER)
    numbered("drop", 201)
    await client.tool("pay", to="p1")
    assert standings(await submit(client, pay("a"), pay(ref(0)))) == ["done", "not_sent"]


async def test_a_repeated_request_gets_the_first_ones_answer(world):
    client, key = await world.start(service=NEVER), {"Idempotency-Key": "k"}
    first, second = await asyncio.gather(*(submit(client, pay("a"), pay("b"), headers=key) for _ in range(2)))
    assert first == second and sent(world.bank) == ["a", "b"]
    assert (await submit(client, pay("a"), headers=key, status=422))["code"] == "key_reused"


async def test_progress_is_streamed_and_cancelling_waits_for_the_step_under_way(world, numbered):
    client, gate = await world.start(service=NEVER), asyncio.Event()
    numbered(201, gate)
    body, headers = {"steps": [*map(pay, "abc")]}, {"Accept": "text/event-stream"}
    async with client.stream("POST", "/v1/plans", json=body, headers=headers) as response:
        events = sse_events(response)
        first = await anext(event async for event in events if event.name == "tool_result")
        url = f"/v1/plans/{first.data['planId']}"
        await eventually(lambda: len(world.bank.writes) == 2)
        assert standings((await client.get(url)).json()) == ["done", "open", "open"]
        cancelling = asyncio.create_task(client.post(f"{url}/cancel"))
        await eventually(lambda: all(run.cancelled for run in client.gateway.runner._live.values()))
        gate.set()
        assert standings((await cancelling).json()) == ["done", "done", "not_sent"]
    assert sent(world.bank) == ["a", "b"] and not world.bank.hang_ups


async def test_a_plan_that_began_in_time_outlasts_its_approval_and_its_runs_budget(world, numbered):
    client, gate = await world.start(approval_expiry=1, agent={"timeout": 0.5}), asyncio.Event()
    numbered(gate)
    asyncio.get_running_loop().call_later(1.2, gate.set)
    assert (await approve(client, await submit(client, pay("a"), pay("b"))))["outcome"] == "done"


@pytest.mark.parametrize(("idempotent", "outcome"), [(False, "unknown"), (True, "done")])
async def test_a_plan_survives_a_crash(world, numbered, store_settings, idempotent, outcome):
    settings = {"service": {"idempotent": idempotent}, **store_settings}
    numbered(201, asyncio.Event())
    async with world.running(**settings) as client:
        held = await submit(client, pay("a"), pay(ref(0)), pay("c"))
        deciding = asyncio.create_task(client.decide(held["planId"]))
        await eventually(lambda: len(world.bank.writes) == 2)
        await client.gateway.runner.drain(0)
        assert (await deciding).json()["code"] == "outcome_unknown"
    client = await world.start(**settings)

    async def ended():
        return (await client.get(f"/v1/plans/{held['planId']}")).json().get("outcome")

    assert await eventually(ended, 20) == outcome
    assert sent(world.bank) == (["a", "p1", "p1", "c"] if idempotent else ["a", "p1"])
    assert len({write.headers["idempotency-key"] for write in world.bank.writes}) == 2 + idempotent


async def test_denying_each_held_step_by_its_own_id_sends_none_of_the_others(world):
    client = await world.start(service={"approval": {"when": "amount is defined"}})
    steps = pay("a"), pay("b", amount=1), pay("c"), pay("d", amount=1), pay("e")
    for held in (await submit(client, *steps))["pendingToolCalls"]:
        answer = await client.decide(held["id"], False)
    assert answer.json()["outcome"] == "failed" and not world.bank.writes

    held = await submit(client, *steps)
    await approve(client, held, **{"except": [each["id"] for each in held["pendingToolCalls"]]})
    assert sent(world.bank) == ["a", "c", "e"]


async def test_a_plan_that_began_in_time_outlasts_its_approval_across_a_crash(world, numbered):
    settings = {"service": {"idempotent": True}, "approval_expiry": 1}
    numbered(asyncio.Event())
    async with world.running(**settings) as client:
        held = await submit(client, pay("a"), pay("b"))
        deciding = asyncio.create_task(client.decide(held["planId"]))
        await eventually(lambda: world.bank.writes)
        await client.gateway.runner.drain(0)
        await deciding
    await asyncio.sleep(1)
    client = await world.start(**settings)

    async def ended():
        return (await client.get(f"/v1/plans/{held['planId']}")).json().get("outcome")

    assert await eventually(ended, 20) == "done"


async def test_a_whole_form_can_come_from_an_earlier_step(world, numbered):
    forms = [{"type": "object", "properties": {name: {"type": "string"}}, "required": [name]} for name in ("id", "key")]
    body = {"required": True, "content": {"application/x-www-form-urlencoded": {"schema": {"anyOf": forms}}}}
    world.bank.document["paths"]["/forms"] = {"post": {"operationId": "send", "requestBody": body, "responses": {}}}
    client = await world.start(service=NEVER)
    numbered(JSONResponse({"form": {"id": "7"}}))
    await submit(client, pay("a"), {"tool": "send", "arguments": {"body": ref(0, "/form")}})
    assert world.bank.writes[1].body == b"id=7"
