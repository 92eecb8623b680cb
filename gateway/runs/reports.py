"""What has come of a plan: which steps are done, which are not, and which are in doubt. No I/O."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.domain.calls import Call
from gateway.domain.plans import PLAN_PREFIX
from gateway.runs.phrases import phrase

PlanOutcome = Literal["done", "failed", "undone", "unknown"]
Standing = Literal["done", "undone", "in_doubt", "failed", "not_sent", "open"]


@dataclass(frozen=True)
class PlanReport:
    """One plan as it now stands."""

    id: str
    steps: tuple[Call, ...]
    undos: dict[str, Call]
    """By the id of the step that each compensates."""

    @property
    def calls(self) -> tuple[Call, ...]:
        return (*self.steps, *self.undos.values())

    @property
    def is_job(self) -> bool:
        """Whether it is more than the one write of a turn or a direct call."""
        return self.steps[0].plan is not None or len(self.steps) > 1

    def standing(self, step: Call) -> Standing:
        undo = self.undos.get(step.id)
        if step.outcome in (None, "pending"):
            return "open"
        if {step.outcome, undo and undo.outcome} & {"unknown", "accepted"}:
            return "in_doubt"
        if step.outcome == "done":
            return "undone" if undo and undo.outcome == "done" else "done"
        return "failed" if step.outcome == "failed" else "not_sent"

    @property
    def numbers(self) -> dict[Standing, list[int]]:
        """The positions of the steps, by how they stand."""
        found = collections.defaultdict(list)
        for number, step in enumerate(self.steps):
            found[self.standing(step)].append(number)
        return dict(found)

    @property
    def stopped_at(self) -> Call | None:
        """The first step that should have been done and is not."""
        missed = [it for it in self.steps if it.result and it.outcome != "done" and not it.result.left_out]
        return next((it for it in missed if it.result and not it.result.blocked_by), missed[0] if missed else None)

    @property
    def outcome(self) -> PlanOutcome | None:
        """None until it has ended."""
        if any(call.outcome in (None, "pending") for call in self.calls):
            return None
        standings = self.numbers.keys()
        if "in_doubt" in standings:
            return "unknown"
        if self.stopped_at is None and "done" in standings:
            return "done"
        all_undone = self.undos and all(undo.outcome == "done" for undo in self.undos.values())
        return "undone" if all_undone else "failed"

    def sentences(self, message: str) -> str:
        """For a person, in the language of `message`. It has no argument or result in it."""
        said = [phrase(f"plan_{self.outcome}", message, count=len(self.steps))]
        if self.outcome != "done" and (stop := self.stopped_at):
            number = self.steps.index(stop) + 1
            said.append(phrase("stopped_at", message, number=number, tool=stop.name, outcome=stop.outcome))
        for undo in self.undos.values():
            if undo.result and undo.outcome != "done" and not undo.result.blocked_by:
                said.append(phrase("undo_stopped", message, number=undo.index + 1, outcome=undo.outcome))
        if len(numbers := self.numbers) > 1 or self.outcome != "done":
            said += [phrase(f"steps_{key}", message, steps=ranges(each, 1)) for key, each in numbers.items()]
        return " ".join(said)


def plan_id(calls: Sequence[Call], call: Call) -> str:
    """The calls that a model made by itself in one turn are a plan too, which is named after the first."""
    return call.plan.id if call.plan else PLAN_PREFIX + calls[0].id.removeprefix("call_")


def plans_in(calls: Sequence[Call]) -> list[PlanReport]:
    """Among the calls of one step. A turn's reads are no part of its plan."""
    groups = collections.defaultdict(list)
    for call in calls:
        if call.plan or call.writes or call.hold or call.intent:
            groups[plan_id(calls, call)].append(call)
    return [
        PlanReport(
            name,
            tuple(call for call in group if not call.is_planned_undo),
            {call.undoes: call for call in group if call.plan and call.undoes},
        )
        for name, group in groups.items()
    ]


def ranges(numbers: Iterable[int], first: int = 0) -> str:
    """Such as "1-3, 7", where position 0 is called `first`."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number + first - 1:
            spans[-1][1] += 1
        else:
            spans.append([number + first] * 2)
    return ", ".join(str(start) if start == end else f"{start}-{end}" for start, end in spans)


def tool_names(calls: Iterable[Call]) -> str:
    counted = collections.Counter(call.name for call in calls)
    return ", ".join(name if count == 1 else f"{name} ({count})" for name, count in counted.items())


def branch_notices(calls: Sequence[Call], message: str) -> Iterator[str]:
    """How the calls of a branch ended, and who decided."""
    for plan in plans_in(calls):
        ending = plan.sentences(message) if plan.is_job else _one_call(plan.steps[0], message)
        yield " ".join([*decision_sentences(plan.steps, message), ending])


def decision_sentences(calls: Iterable[Call], message: str) -> Iterator[str]:
    decided = collections.defaultdict(list)
    for call in calls:
        if call.decision:
            decided[call.decision].append(call)
    for decision, covered in decided.items():
        said = phrase(
            "approved_by" if decision.approved else "denied_by", message, by=decision.by, tool=tool_names(covered)
        )
        yield said + (phrase("their_reason", message, reason=decision.reason) if decision.reason else "")


def _one_call(call: Call, message: str) -> str:
    if call.outcome == "done":
        return phrase("undo_done" if call.undoes else "done", message, tool=call.name)
    key = {"unknown": "unknown", "accepted": "unfinished", "expired": "expired", "failed": "write_failed"}
    return phrase(key.get(call.outcome or "", "not_sent"), message, tool=call.name)
