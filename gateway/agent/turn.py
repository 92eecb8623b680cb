"""Reads one turn of the model as it streams: checks each call, starts reads early, and says when to stop."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import parsing
from gateway.agent.answer_text import AnswerWatch
from gateway.calls.envelope import Unwrapper
from gateway.calls.pipeline import Pipeline
from gateway.calls.prepared import Prepared
from gateway.calls.secrets import invalid, may_hold_secrets, repair_notes
from gateway.catalog.entries import Entry
from gateway.domain.calls import Call, CallRejected, Result, Scope, new_call_id
from gateway.domain.errors import Problem
from gateway.domain.plans import MOST_STEPS
from gateway.domain.text import shorten
from gateway.models.adapter import wire_name, without_arguments
from gateway.models.types import BadCall, CallStart, CallText, Chunk, Finish, Reasoning, Restart, Text
from gateway.runs import events as ev
from gateway.runs.feed import CallBegun, CallDropped, CallPiece
from gateway.runs.run import Run

_NOT_RUN = {
    "stopped": "Not run: your turn was stopped at an error in another call. Make it again if it is still needed.",
    "cut_off": "Not run: your turn was cut off at the output limit. Make fewer or shorter calls.",
    "refused": "Not run: the provider ended your turn early.",
}


@dataclass(frozen=True, slots=True)
class TurnReport:
    """How one turn went, over all its attempts. For observers; it is not stored."""

    scope: Scope
    span: str
    outcome: str
    """The finish's reason, or else `failed`, `cancelled` or `budget_exceeded`."""
    finish: Finish
    failed_attempts: tuple[str, ...]
    started: float
    seconds: float
    first_chunk_seconds: float | None


@dataclass
class _Draft:
    """A call that the model is still writing."""

    call: Call
    entry: Entry | None = None
    parser: parsing.Parser | None = None
    pieces: list[str] = field(default_factory=list)
    shows_pieces: bool = False
    """Arguments that may turn out to be secret are shown only when they are whole, with placeholders."""
    unwrapper: Unwrapper | None = None
    prepared: Prepared | None = None
    """Set once the arguments are whole and valid."""
    may_read_early: bool = False
    refusal: Result | None = None
    read: asyncio.Task[Result] | None = None


class TurnReader:
    """Takes a turn's chunks, and ends with its calls as events."""

    def __init__(self, run: Run, pipeline: Pipeline, holds_text: bool, answer: AnswerWatch | None = None) -> None:
        self.answer = answer
        self.first_chunk_at: float | None = None
        """By the monotonic clock."""
        self.has_secrets = False
        """Whether a call had secret arguments, or may have had. Known after `conclude`."""
        self._run, self._pipeline, self._holds_text = run, pipeline, holds_text
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._drafts: dict[int, _Draft] = {}

    @property
    def text(self) -> str:
        return "".join(self._text)

    @property
    def reasoning(self) -> str:
        return "".join(self._reasoning)

    def storable(self, opaque: dict[str, Any] | None) -> dict[str, Any] | None:
        """A provider's own record of the turn, which holds the arguments as they were written. Ask after `conclude`."""
        return without_arguments(opaque) if self.has_secrets else opaque

    def take(self, chunk: Chunk) -> bool:
        """False at the first fatal error: the rest of the stream is not worth paying for."""
        self.first_chunk_at = self.first_chunk_at or time.monotonic()
        match chunk:
            case Text() | Reasoning():
                (self._text if isinstance(chunk, Text) else self._reasoning).append(chunk.text)
                if not (self._holds_text and isinstance(chunk, Text)):
                    self._run.feed.publish(chunk)
                if self.answer and isinstance(chunk, Text) and not self._drafts:
                    return self.answer.feed(chunk.text)
            case Restart():
                self._reasoning.clear()
                self.drop_calls()
                if self.answer:
                    self._text.clear()
                    self.answer.restart()
            case CallStart():
                draft = self._drafts[chunk.index] = _Draft(Call(new_call_id(), "", {}, chunk.index))
                return self._attempt(draft, lambda: self._begin(draft, chunk.name))
            case CallText():
                draft = self._drafts[chunk.index]
                return self._attempt(draft, lambda: self._feed(draft, chunk.text))
            case BadCall():
                index = max(self._drafts, default=-1) + 1
                call = Call(new_call_id(), wire_name(chunk.name or "unreadable_call"), {}, index)
                is_secret = may_hold_secrets(self._pipeline.tools.catalog.entries, call.name, chunk.text or "")
                problem = "it is not valid." if is_secret else chunk.problem
                refusal = Result("invalid", error=f"The model's provider refused this call: {problem}")
                self._drafts[index] = _Draft(call, pieces=[chunk.text] if chunk.text else [], refusal=refusal)
                return False
        return True

    def drop_calls(self) -> None:
        """Forget the calls of a turn that will not be stored. Reads that left are still logged."""
        for draft in self._drafts.values():
            if draft.parser:
                self._run.feed.publish(CallDropped(draft.call.id))
            if draft.read:
                dropped = Result("failed", error="Dropped: the model's turn broke off.")
                stray = replace(draft.call, result=draft.read.result() if draft.read.done() else dropped)
                self._pipeline.record(self._run.scope, stray, self._run.key)
                draft.read.cancel()
        self._drafts.clear()

    async def conclude(self, reason: str) -> list[ev.Event]:
        """The turn's calls as events. Unless it ended whole and valid, only the reads that could start early go on."""
        drafts = list(self._drafts.values())
        if reason == "complete":
            for draft in drafts:
                self._attempt(draft, partial(self._close, draft))
        await self._complete_calls(drafts, ended_whole=reason == "complete")
        if reason == "complete" and any(draft.refusal for draft in drafts):
            reason = "stopped"
        finished = []
        for draft in drafts:
            if draft.read:
                self._run.early_reads[draft.call.id] = asyncio.create_task(_with_caveat(draft.read, draft.refusal))
            elif draft.refusal:
                finished.append(ev.Finished(draft.call.id, draft.refusal))
            elif reason != "complete" and not draft.may_read_early:
                finished.append(ev.Finished(draft.call.id, Result("withdrawn", error=_NOT_RUN[reason])))
            if reason != "complete":
                draft.call = replace(draft.call, reads_only=True)
            self.has_secrets |= draft.call.secrets is not None
            if not draft.call.arguments and not draft.prepared:
                self._keep_refused_text(draft)
        self._drafts.clear()
        return [ev.Requested(tuple(draft.call for draft in drafts)), *finished] if drafts else []

    async def _complete_calls(self, drafts: list[_Draft], ended_whole: bool) -> None:
        """Make the checks that need I/O, such as hooks and rate limits. Each can still refuse a call."""
        all_valid = ended_whole and not any(draft.refusal for draft in drafts)
        for draft in drafts:
            if draft.prepared and not draft.refusal and (all_valid or draft.may_read_early):
                try:
                    draft.call, prepared = await self._pipeline.complete(draft.call, draft.prepared)
                    self._run.prepared[draft.call.id] = prepared
                except CallRejected as refusal:
                    draft.refusal = refusal.result
        if all_valid and not any(draft.refusal for draft in drafts):
            await self._count_writes([draft for draft in drafts if draft.call.writes])

    def _keep_refused_text(self, draft: _Draft) -> None:
        """The model is shown what it wrote, so that it can correct it. Text that may hold a secret is not kept."""
        if self._may_hold_secrets(draft):
            self.has_secrets = True
        elif draft.pieces:
            draft.call = replace(draft.call, refused_text=shorten("".join(draft.pieces), 1000))

    async def _count_writes(self, writes: list[_Draft]) -> None:
        """Charge the writes to the rate limit. The user's message has paid for one of them."""
        try:
            await self._pipeline.spend(self._run.scope, len(writes) - 1)
        except Problem as problem:
            for draft in writes:
                draft.refusal = Result("refused", error=problem.detail)

    def _attempt(self, draft: _Draft, action: Callable[[], None]) -> bool:
        try:
            action()
        except parsing.InvalidCall as error:
            draft.refusal = invalid(error, self._may_hold_secrets(draft)).result
        except CallRejected as refusal:
            draft.refusal = refusal.result
        return draft.refusal is None

    def _may_hold_secrets(self, draft: _Draft) -> bool:
        return may_hold_secrets(self._pipeline.tools.catalog.entries, draft.call.name, "".join(draft.pieces))

    def _begin(self, draft: _Draft, name: str) -> None:
        draft.call = replace(draft.call, name=wire_name(name))
        if len(self._drafts) > MOST_STEPS:
            raise CallRejected(422, f"A turn may hold at most {MOST_STEPS} calls.")
        entry = self._pipeline.tools.find_offered(name, self._run.scope)
        if entry.wraps_a_call and draft.unwrapper is None:
            draft.unwrapper, draft.call = Unwrapper(), replace(draft.call, via=entry.name)
            return
        draft.entry, draft.parser, draft.call = entry, entry.schema.parser(), replace(draft.call, name=entry.name)
        may_be_secret = self._pipeline.tools.may_offer_secrets(self._run.scope) if entry.is_script else entry.secret
        draft.shows_pieces = not may_be_secret
        self._run.feed.publish(CallBegun(draft.call.id, entry.name))

    def _feed(self, draft: _Draft, text: str) -> None:
        if draft.unwrapper:
            text = draft.unwrapper.feed(text)
            if draft.parser is None and draft.unwrapper.name is not None:
                self._begin(draft, draft.unwrapper.name)
        if draft.parser and text:
            draft.pieces.append(text)
            if draft.shows_pieces:
                self._run.feed.publish(CallPiece(draft.call.id, text))
            draft.parser.feed(text)
            if draft.parser.result and not draft.prepared:
                self._accept(draft, draft.parser.result)
                self._start_if_a_read(draft)

    def _close(self, draft: _Draft) -> None:
        if draft.unwrapper:
            draft.unwrapper.close()
        assert draft.parser
        if not any(piece.strip() for piece in draft.pieces):
            draft.parser.feed("{}")
        parsed = draft.parser.close()
        if not draft.prepared:
            self._accept(draft, parsed)

    def _accept(self, draft: _Draft, parsed: parsing.Parsed) -> None:
        assert draft.entry
        call = replace(draft.call, arguments=parsed.value, repairs=repair_notes(parsed, draft.entry))
        draft.call = self._pipeline.hide(call, draft.entry, self._run.scope)
        # The catalog or the settings may have changed while the model was writing.
        draft.prepared = self._pipeline.prepare(draft.call, self._run.scope)
        draft.call = replace(draft.call, writes=draft.prepared.entry.writes, replaces=draft.prepared.entry.old_name)

    def _start_if_a_read(self, draft: _Draft) -> None:
        prepared = draft.prepared
        assert prepared
        so_far = (each for each in self._drafts.values() if each.call.index <= draft.call.index)
        only_reads = not prepared.entry.writes and all(each.entry and not each.entry.writes for each in so_far)
        draft.may_read_early = only_reads and prepared.hold is None and not prepared.lacks_user_token
        # Hooks may change the call, and they see it only when the turn has ended.
        if draft.may_read_early and not prepared.lacks_files and not self._pipeline.hooks.hooks["before_call"]:
            run = self._run
            draft.read = asyncio.create_task(
                self._pipeline.send(prepared, draft.call, run.deadline, None, run.progress, packs=True)
            )


async def _with_caveat(read: asyncio.Task[Result], refusal: Result | None) -> Result:
    result = await read
    if refusal is None:
        return result
    return replace(result, error=f"Only the first JSON value was used, and your turn was stopped: {refusal.error}")
