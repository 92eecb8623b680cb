"""The chaos script's judge has to object to each kind of promise that a plan can break."""

import collections
import math
import random
from dataclasses import replace

import pytest

from benchmarks.chaos import judge, plan_judge
from benchmarks.chaos.plan_hearing import Hearing
from benchmarks.chaos.plan_wishes import rest_of, undo_of
from benchmarks.chaos.records import Plan, PlanReport, Refusal, Seen, Stored, Write, stored_writes

OUTCOMES = {"done": "done", "undone": "done", "failed": "failed", "in_doubt": "unknown", "not_sent": "withdrawn"}
DONE, STOPPED = "done: done done done", "failed: done failed not_sent"
UNDONE, IN_DOUBT = "undone: undone undone failed", "unknown: done in_doubt not_sent"


def told(write, outcome):
    write.calls, write.outcomes = {f"call {write.ref}"}, {outcome}
    return write


def reported(said, atomic=False):
    """A plan of the steps a, b and c, whose user heard this at time 20."""
    outcome, standings = said.split(":")[0], tuple(said.split()[1:])
    steps = [Write(ref, 1, False, True, False, False) for ref in "abc"]
    plan = Plan("plan", "submitted", atomic, steps, list(map(undo_of, steps)), over_at=20)
    plan.reports.add(PlanReport(outcome, standings))
    for step, undo, standing in zip(plan.steps, plan.undos, standings, strict=False):
        told(step, OUTCOMES[standing])
        if standing == "undone":
            told(undo, "done")
    return plan


def judged(plan, effects, told_model=None, exactly_once=False, **other):
    """The refs in `effects` took effect in that order, from time 1 on."""
    seen = collections.defaultdict(Seen)
    for at, ref in enumerate(effects.split(), 1):
        seen[ref] = Seen(*[[*seen[ref].effects, at]] * 3)
    faults = plan_judge.faults(plan, seen | other, told_model or {}, exactly_once)
    return {fault.split(":")[0] for fault in faults}


@pytest.mark.parametrize(
    ("said", "atomic", "effects", "expected"),
    [
        (DONE, False, "a b c", set()),
        (STOPPED, False, "a", set()),
        (UNDONE, True, "a b b-undo a-undo", set()),
        (IN_DOUBT, True, "a", set()),
        (IN_DOUBT, True, "a b", set()),
        (DONE, False, "a b b c", {"doubled"}),
        (IN_DOUBT, False, "a b b", {"doubled"}),
        (UNDONE, True, "a b b-undo a-undo a-undo", {"doubled"}),
        (DONE, False, "a c b", {"out of order"}),
        (UNDONE, True, "a b a-undo b-undo", {"out of order"}),
        (UNDONE, True, "a b-undo b a-undo", {"out of order"}),
        ("unknown: undone in_doubt not_sent", True, "a b a-undo", {"out of order"}),
        (UNDONE, False, "a b b-undo a-undo", {"unasked"}),
        (STOPPED, True, "a", {"half done"}),
        (DONE, False, "a b", {"misreported", "untrue"}),
        (STOPPED, False, "a b", {"misreported", "untrue"}),
        (UNDONE, True, "a b b-undo", {"misreported", "untrue"}),
        ("done: done failed not_sent", False, "a", {"misreported"}),
        ("failed: done in_doubt not_sent", False, "a", {"misreported"}),
        ("done: done done", False, "a b", {"miscounted"}),
    ],
)
def test_a_report_is_held_against_the_service(said, atomic, effects, expected):
    assert judged(reported(said, atomic), effects) == expected


def test_a_standing_can_be_wrong_while_each_call_was_reported_truly():
    plan = reported(UNDONE, atomic=True)
    plan.reports = {PlanReport("unknown", ("done", "in_doubt", "failed"))}
    assert judged(plan, "a b b-undo a-undo") == {"misreported"}


def test_a_step_that_the_service_refused_was_sent():
    refused = Seen([2], [2])
    assert judged(reported(STOPPED), "a", b=refused) == set()
    assert judged(reported("failed: done not_sent not_sent"), "a", b=refused) == {"misreported", "lost"}


def test_an_undo_that_failed_excuses_steps_that_stand():
    plan = reported("failed: done done failed", atomic=True)
    told(plan.undos[1], "failed")
    told(plan.undos[0], "withdrawn")
    assert judged(plan, "a b") == set()
    assert judged(plan, "a b", exactly_once=True) == {"lost"}


@pytest.mark.parametrize(
    ("sent", "told_model", "expected"),
    [(19, {}, set()), (21, {}, {"late"}), (19, {"unknown": 18}, {"late"}), (19, {"pending": 18}, set())],
)
def test_nothing_is_sent_after_anyone_heard_that_the_plan_had_ended(sent, told_model, expected):
    assert judged(reported(IN_DOUBT), "a", told_model, b=Seen([sent], [sent], [sent])) == expected


def test_nor_is_an_undo():
    late = {"a-undo": Seen([21], [21], [21])}
    assert judged(reported(UNDONE, atomic=True), "a b b-undo", **late) == {"late"}


def test_a_plan_has_one_ending_for_its_user_and_the_model():
    plan = reported(IN_DOUBT)
    assert judged(plan, "a b", {"done": 19}) == {"untold"}
    plan.reports.add(PlanReport("failed", ("done", "failed", "not_sent")))
    assert judged(plan, "a") == {"inconsistent"}
    plan.reports.clear()
    assert judged(plan, "a") == {"inconsistent"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"cites": "a"}, set()),
        ({"cites": "c"}, {"miscited"}),
        ({"cites": "a", "needs_approval": True, "approved_at": 3}, {"unapproved"}),
        ({"cites": "a", "refusals": [Refusal("try again")]}, {"despite refusal"}),
    ],
)
def test_a_step_carries_its_reference_and_waits_for_its_user(changes, expected):
    plan = reported(DONE)
    plan.steps[1] = replace(plan.steps[1], **changes)
    assert judged(plan, "a b c", b=Seen([2], [2], [2], cited={"a"})) == expected


@pytest.mark.parametrize(("effects", "expected"), [("x a b c", set()), ("a a b c", {"doubled"})])
def test_a_resumed_step_is_the_same_payment(effects, expected):
    plan = reported(DONE)
    plan.steps[0].since = 2
    assert judged(plan, effects) == expected


@pytest.mark.parametrize(
    ("effects", "calls", "expected"),
    [
        ("a b c a-undo", {"one"}, set()),
        ("a b c a-undo a-undo", {"one"}, {"doubled"}),
        ("a b c a-undo", {"one", "two"}, {"miscounted"}),
        ("a b c", {"one"}, {"untrue"}),
    ],
)
def test_a_single_undo(effects, calls, expected):
    plan = reported(DONE)
    plan.undos[0].until = 4
    plan.single_undos.append(replace(undo_of(plan.steps[0]), since=4, calls=calls, outcomes={"done"}))
    assert judged(plan, effects) == expected


@pytest.mark.parametrize(("times", "faults"), [(0, 1), (1, 0), (2, 1)])
def test_a_branch_is_reported_to_its_conversation_once(times, faults):
    messages = [{"role": role, "toolCalls": [{"id": "call"}]} for role in ["assistant", *["notice"] * times]]
    assert len(list(judge.branch_faults({"call"}, messages))) == faults


def test_the_rest_of_a_plan_lacks_what_is_done_left_out_or_needs_that():
    plan = reported(IN_DOUBT)
    assert [step.ref for step in rest_of(plan, ["b"], random.Random(1)).steps] == ["c"]
    plan.steps[2].cites = "b"
    assert rest_of(plan, ["b"], random.Random(1)) is None


async def test_a_plan_is_heard_whole_and_in_short():
    steps = [Write(ref, 1, False, True, False, False) for ref in "ab"]
    plan, hearing = Plan("plan", "script", True, steps, list(map(undo_of, steps))), Hearing()
    hearing.expect(plan, plan.writes)
    undo = {"id": "u", "undoes": "a", "step": 0, "arguments": {"ref": "{{ ref }}-undo"}, "outcome": "withdrawn"}
    views = [{"id": ref, "planId": "p", "arguments": {"ref": ref}, "standing": "done"} for ref in "ab"]

    await hearing.hear({"planId": "p", "state": "running", "steps": [views[0] | {"undo": undo}, views[1]]})
    assert (plan.reports, plan.over_at, plan.undos[0].outcomes) == (set(), math.inf, {"withdrawn"})

    await hearing.hear({"planId": "p", "state": "ended", "outcome": "done", "steps": views})
    await hearing.hear({"plans": [{"planId": "p", "outcome": "failed", "standing": {"failed": [1], "done": [0]}}]})
    assert plan.reports == {("done", ("done", "done")), ("failed", ("done", "failed"))} and plan.over_at < math.inf


def test_a_call_is_stored_once_whichever_of_its_two_logs_is_read_first():
    requested = {"type": "requested", "calls": [{"id": "a", "arguments": {"ref": "a"}}]}
    script = {"type": "requested", "calls": [{"id": "script", "arguments": {"code": ""}}]}
    branch = [("branch", 1, requested), ("branch", 2, {"type": "sending", "call": "a"})]
    chat = [("chat", 0, script), ("chat", 0, requested | {"type": "added"})]
    assert stored_writes(branch + chat) == stored_writes(chat + branch) == {"a": Stored(2)}
