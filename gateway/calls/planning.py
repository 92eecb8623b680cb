"""Making a plan: each step is checked as any call is, and nothing is sent or stored."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gateway.calls import references
from gateway.calls.pipeline import Pipeline, Preparer
from gateway.calls.prepared import Prepared
from gateway.calls.secrets import revealed
from gateway.catalog import policy
from gateway.catalog.companions import companion_tool
from gateway.catalog.entries import OF_THE_REPLY, Entry
from gateway.domain.calls import Call, CallRejected, Scope, new_call_id
from gateway.domain.plans import MOST_STEPS, Path, PlanLabel, Reference, Undo, new_plan_id
from gateway.domain.text import json_text
from gateway.settings import templates


class StepRejected(CallRejected):
    """A plan is refused whole, because of this call."""

    def __init__(self, call: Call, number: int, cause: CallRejected) -> None:
        details = cause.result.body or {}
        super().__init__(cause.status, f"Step {number} ({call.name}): {cause}", {**details, "step": number})
        self.call = call


@dataclass
class PlanDraft:
    """Takes steps one by one. It raises StepRejected for one that may not be made."""

    pipeline: Pipeline
    scope: Scope
    id: str = field(default_factory=new_plan_id)
    steps: list[Call] = field(default_factory=list)
    prepared: dict[str, Prepared] = field(default_factory=dict)

    async def add(self, name: str, arguments: dict[str, Any], waiting: Sequence[Reference] = ()) -> Call:
        """`waiting` names the arguments that come from earlier steps."""
        await asyncio.sleep(0)  # A thousand checks in a row would hold up other streams.
        call, prepared = await self.pipeline.check(name, json_text(arguments), self.scope, waiting)
        if len(self.steps) >= MOST_STEPS:
            prepared = CallRejected(422, f"A plan may have at most {MOST_STEPS} steps.")
        if isinstance(prepared, CallRejected):
            raise StepRejected(call, len(self.steps), prepared)
        self.steps.append(call := replace(call, index=len(self.steps)))
        self.prepared[call.id] = prepared
        return call

    async def add_written(self, name: str, arguments: dict[str, Any], is_marker: Callable[[object], bool]) -> Call:
        """For arguments that may have `{"$step": 0, "pointer": "/id"}` in them."""
        with self.blaming(name):
            waiting = references.pointing(arguments, self.steps, is_marker)
        return await self.add(name, arguments, waiting)

    @contextlib.contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Lays a rejection on the step that was to come next."""
        try:
            yield
        except CallRejected as rejection:
            raise StepRejected(Call(new_call_id(), name, {}), len(self.steps), rejection) from None

    async def count(self, paid: int) -> None:
        """Each step counts against the caller's rate limits, but for those `paid` already. Raises Problem."""
        await self.pipeline.spend(self.scope, len(self.steps) - paid)

    def finish(self, atomic: bool, script: str | None = None, takes_up_from: float | None = None) -> tuple[Call, ...]:
        label = PlanLabel(self.id, atomic, script, takes_up_from)
        steps = [replace(call, plan=label) for call in self.steps]
        writes = [call for call in steps if call.writes]
        for call in writes if atomic else ():
            entry = self.prepared[call.id].entry
            # Only a later step can fail after a write is done, so the last one needs no undo.
            if call is steps[-1] or (call is writes[-1] and entry.settings.undo is None):
                break
            try:
                undo = undo_of(self.pipeline, self.scope, call, entry)
            except CallRejected as rejection:
                raise StepRejected(call, call.index, rejection) from None
            steps[call.index] = replace(call, undo=undo, secrets=undo.secrets or call.secrets)
        return tuple(steps)


def undo_of(preparer: Preparer, scope: Scope, call: Call, entry: Entry) -> Undo:
    """What would undo the call, checked as far as its values are known. Raises CallRejected."""
    setting = entry.settings.undo
    if setting is None:
        raise CallRejected(422, "It has no `undo`, which each write of an atomic plan needs, except the last.")
    if (tool := companion_tool(setting.tool, entry, preparer.tools.catalog)) is None:
        raise CallRejected(422, f"Its `undo` names {setting.tool}, and there is no such tool.")

    bound = policy.bound_values(entry, scope)

    def defer(path: Path, template: str) -> Reference | None:
        used = templates.variables_in(template)
        waits = (call.references and used) or (call.result is None and not used.isdisjoint(OF_THE_REPLY))
        return Reference(path, template, call.id, template=template, values=bound) if waits else None

    try:
        known = references.undo_values(revealed(call), entry, bound)
        arguments, waiting = references.from_templates(setting.arguments, known, defer)
        checked, _ = preparer.validate(tool.name, json_text(arguments), scope, waiting, call.secrets)
    except CallRejected as rejection:
        raise CallRejected(rejection.status, f"It cannot be undone by {tool.name}: {rejection}") from None
    return Undo(checked.name, checked.arguments, checked.references, checked.secrets)


def undo_call(step: Call) -> Call:
    """The planned undo of a step, under the approval that the step had."""
    assert step.undo
    hold = step.hold and step.hold.undo
    return Call(
        new_call_id(),
        step.undo.name,
        step.undo.arguments,
        step.index,
        writes=True,
        plan=step.plan,
        references=step.undo.references,
        undoes=step.id,
        secrets=step.secrets,
        hold=hold,
        decision=step.decision if hold else None,
    )
