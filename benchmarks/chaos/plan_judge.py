"""Holds what was said of a plan against what the service counted. `seen` is by ref. No I/O."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from benchmarks.chaos import judge
from benchmarks.chaos.records import Plan, PlanReport, Seen, Write

# Whether the service has the step, and its undo.
_HELD = {"done": (True, False), "undone": (True, True), "failed": (False, False), "not_sent": (False, False)}


def faults(plan: Plan, seen: Mapping[str, Seen], told_model: Mapping[str, float], exactly_once: bool) -> Iterator[str]:
    """`told_model` has the time at which the model first heard each outcome of the plan."""
    over_at = min([plan.over_at, *(at for outcome, at in told_model.items() if outcome != "pending")])
    for write in [*plan.steps, *plan.undos]:
        yield from _write_faults(replace(write, over_at=min(write.over_at, over_at)), seen)
    for write in plan.single_undos:
        yield from _write_faults(write, seen)
    steps, undos = [_own(step, seen) for step in plan.steps], [_own(undo, seen) for undo in plan.undos]
    yield from _order_faults(plan, steps, undos)
    yield from _outcome_faults(plan, exactly_once)
    if len(plan.reports) != 1:
        yield f"inconsistent: the plan was reported as {sorted(plan.reports)}"
    for report in plan.reports:
        yield from _report_faults(plan, report, steps, undos)
        if told_model.keys() - {report.outcome, "pending"}:
            yield f"untold: the user heard {report.outcome}, the model {sorted(told_model)}"


def _own(write: Write, seen: Mapping[str, Seen]) -> Seen:
    return seen[write.ref].between(write.since, write.until)


def _write_faults(write: Write, seen: Mapping[str, Seen]) -> Iterator[str]:
    """A step or an undo owes all that a lone write does."""
    own, earlier = _own(write, seen), seen[write.ref].between(0, write.since)
    found = [*judge.effect_faults(write, own, [earlier]), *judge.late_faults(write, own)]
    if write.calls or own.sent:
        found += judge.report_faults(write, own, halted=False)
    if own.cited - {write.cites}:
        found.append(f"miscited: should carry the receipt of {write.cites}, and had {sorted(map(str, own.cited))}")
    yield from (f"{fault}, in {write.ref}" for fault in found)


def _order_faults(plan: Plan, steps: Sequence[Seen], undos: Sequence[Seen]) -> Iterator[str]:
    for number, (before, after) in enumerate(itertools.pairwise(steps), 1):
        if not _follows(after, before):
            yield f"out of order: step {number} was sent before the one ahead of it had taken effect"
    for number, undo in enumerate(undos):
        if undo.sent and not plan.atomic:
            yield f"unasked: step {number} was undone, and its plan is not atomic"
        later = [undos[place] for place in range(number + 1, len(steps)) if steps[place].effects]
        if not all(_follows(undo, each) for each in [steps[number], *later]):
            yield f"out of order: the undo of step {number} was sent before that step, or the undo of a later one"


def _follows(later: Seen, earlier: Seen) -> bool:
    return not later.sent or min(earlier.effects, default=math.inf) < later.sent[0]


def _report_faults(plan: Plan, report: PlanReport, steps: Sequence[Seen], undos: Sequence[Seen]) -> Iterator[str]:
    if len(report.standings) != len(steps):
        yield f"miscounted: {len(steps)} steps were reported as {len(report.standings)}"
    for number, (standing, step, undo) in enumerate(zip(report.standings, steps, undos, strict=False)):
        is_wrong = standing != "in_doubt" and _HELD.get(standing) != (bool(step.effects), bool(undo.effects))
        if is_wrong or (standing == "not_sent" and step.arrivals):
            counts = f"{len(step.arrivals)} arrivals, {len(step.effects)} effects and {len(undo.effects)} undos"
            yield f"misreported: step {number} was said to be {standing}, and had {counts}"
    if report.outcome != _outcome_of(set(report.standings)):
        yield f"misreported: the plan was said to be {report.outcome}, with steps {list(report.standings)}"
    undo_failed = any("failed" in undo.outcomes for undo in plan.undos)
    if plan.atomic and report.outcome == "failed" and "done" in report.standings and not undo_failed:
        yield "half done: an atomic plan left steps standing, with no doubt and no undo that failed"


def _outcome_of(standings: set[str]) -> str:
    if "in_doubt" in standings:
        return "unknown"
    if "done" in standings:
        return "done" if len(standings) == 1 else "failed"
    return "undone" if "undone" in standings else "failed"


def _outcome_faults(plan: Plan, exactly_once: bool) -> Iterator[str]:
    """Each write must end as it should, unless one ahead of it did not succeed."""
    made_undos = [undo for undo in reversed(plan.undos) if undo.calls]
    for writes in plan.steps, made_undos, plan.single_undos:
        # A denial withdraws the steps that were not held, wherever they stand.
        halted = not all(write.allowed for write in writes)
        for write in writes:
            yield from (f"{fault}, in {write.ref}" for fault in judge.outcome_faults(write, halted, exactly_once))
            halted |= write.outcomes != {"done"}
