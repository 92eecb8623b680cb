"""A script's writes. None is sent while it runs: each becomes a step of its plan, and gives back a reference."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pydantic_monty as monty

from gateway.calls import references
from gateway.calls.planning import PlanDraft, StepRejected
from gateway.catalog.entries import Entry
from gateway.domain.calls import Result
from gateway.domain.errors import Problem
from gateway.domain.plans import MOST_STEPS, pointer_to
from gateway.sources.interface import Json

_NOT_KNOWN = "A write's result is not known while the script runs. Pass it, or a part of it, whole to a later write."
_REFUSALS = "\n".join(
    f"    def __{name}__(self, *other): raise TypeError({_NOT_KNOWN!r})"
    for name in ("str", "repr", "format", "eq", "iter", "contains", "len")
)
# The host can hand the sandbox only objects that the sandbox has made, so it makes one for each step beforehand.
_PRELUDE = f"""
class _Reference:
    def __init__(self, step, path):
        self.step, self.path = step, path
    def __getitem__(self, key):
        return _Reference(self.step, self.path + [key])
{_REFUSALS}
_references = [_Reference(step, []) for step in range({MOST_STEPS})]
_references
"""


class _Marker(dict[str, Any]):
    """A reference as JSON. Its class tells it from data that only looks like one."""


def as_marker(value: object) -> Json | None:
    match value:
        case monty.MontyClassProxy(name="_Reference", attributes={"step": int(step), "path": list(path)}):
            return _Marker(references.marker(step, pointer_to(tuple(path))))
    return None


@dataclass
class Writes:
    """The plan of one script."""

    draft: PlanDraft
    tools: Mapping[str, Entry]
    """All that the script may call, reads too."""
    atomic: bool
    read: list[tuple[str, Any]] = field(default_factory=list)
    """What the script has read, kept only if it may write."""
    _references: list[Any] = field(default_factory=list)

    async def set_up(self, session: monty.AsyncMontySession, code: str) -> None:
        if any(name in self.tools and self.tools[name].writes for name in re.findall(r"\w+", code)):
            self._references = await session.feed_run(_PRELUDE)

    def takes(self, name: str) -> bool:
        return bool(self._references) and name in self.tools and self.tools[name].writes

    def note(self, name: str, body: Any) -> None:
        if self._references:
            self.read.append((name, body))

    async def add(self, name: str, arguments: Json) -> Any:
        """Raises StepRejected, which ends the script: a plan with a step missing is not what it meant."""
        call = await self.draft.add_written(name, arguments, lambda value: isinstance(value, _Marker))
        return self._references[call.index]

    async def with_plan(self, result: Result, script_id: str) -> Result:
        if not self.draft.steps:
            return result
        try:
            steps = self.draft.finish(self.atomic, script_id)
            await self.draft.count(paid=0)
        except StepRejected as rejection:
            return refusal(rejection, str(rejection))
        except Problem as problem:
            return Result("refused", error=f"{problem.detail} No write was sent.")
        return replace(result, steps=steps, read=tuple(self.read))


def refusal(rejection: StepRejected, error: str) -> Result:
    return replace(rejection.result, error=f"{error}\nNo write was sent.")
