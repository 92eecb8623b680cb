"""The tools with which a model keeps and drops facts about its user. They are writes, and take the usual pipeline."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import discovery
from discovery.signatures import ObjectSignature
from gateway.domain.calls import Result
from gateway.domain.files import File
from gateway.domain.identity import Caller
from gateway.domain.text import printable
from gateway.domain.user_memory import FORGET, LONGEST_FACT, MOST_FACTS, REMEMBER, MemoryChange, wording
from gateway.settings.services import ServicePolicy
from gateway.settings.tools import ApprovalRule
from gateway.sources.functions import PythonAction, PythonTool
from gateway.sources.interface import CallContext, Json, Tool
from gateway.store.database import StoreUnavailable
from gateway.store.user_memory import MemoryFull, UserMemory

# Doing either twice changes nothing, so a run that was interrupted may simply do it again.
POLICY = ServicePolicy(approval=(ApprovalRule(when="not stated(fact)"),), idempotent=True)

_DESCRIPTIONS = {
    REMEMBER: (
        "Keep one short, lasting fact about the user for their later conversations, such as a preference. "
        "Use the user's exact words where you can. Never keep a password or another secret."
    ),
    FORGET: "Drop a fact that was kept about the user. Give its whole text. To change a fact, forget it first.",
}
_FACT = {"type": "string", "minLength": 1, "maxLength": LONGEST_FACT}
_FULL = f"The user's memory is full, with {MOST_FACTS} facts, so this one was not kept. Ask the user which to forget."


@dataclass(frozen=True, eq=False, kw_only=True)
class _MemoryTool(PythonTool):
    mask: Callable[[str], str] = str

    def prepare(
        self, arguments: Mapping[str, Any], bound: Mapping[str, Any], files: Mapping[str, File]
    ) -> PythonAction:
        fact = " ".join(arguments["fact"].split())
        if not wording(fact) or printable(fact) != fact:
            raise discovery.InvalidArgument("/fact", "a fact must have words, and no control characters")
        if self.mask(fact) != fact:
            raise discovery.InvalidArgument("/fact", "it holds personal data of a kind that may not be kept")
        return PythonAction(self, {"fact": fact})


def memory_tools(memory: UserMemory, mask: Callable[[str], str]) -> list[Tool]:
    async def remember(caller: Caller, text: str) -> Result:
        try:
            fact = await memory.keep(caller, text)
        except MemoryFull:
            return Result("failed", error=_FULL)
        return Result("done", memory=MemoryChange("kept", fact.text))

    async def forget(caller: Caller, text: str) -> Result:
        for fact in await memory.facts(caller):
            if wording(fact.text) == wording(text):
                await memory.drop(caller, fact.id)
                return Result("done", memory=MemoryChange("dropped", fact.text))
        return Result("failed", error="No fact with this text is kept.")

    return [
        _MemoryTool(
            name=name,
            short_name=name,
            path=name,
            description=_DESCRIPTIONS[name],
            signature=ObjectSignature({"type": "object", "properties": {"fact": _FACT}, "required": ["fact"]}),
            effect="write",
            handler=partial(_fenced, change),
            mask=mask if name == REMEMBER else str,
        )
        for name, change in ((REMEMBER, remember), (FORGET, forget))
    ]


async def _fenced(change: Callable[[Caller, str], Awaitable[Result]], arguments: Json, context: CallContext) -> Result:
    await context.begin()
    context.depart()
    try:
        return await change(context.scope.caller, arguments["fact"])
    except StoreUnavailable as error:
        return Result("unknown" if error.in_doubt or context.in_doubt else "failed", error="The store is unavailable.")
