"""Cuts a run's updates into steps and blocks of text, which both protocols open and close explicitly."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing
from typing import Literal

from gateway.api.frontends.submissions import Playback
from gateway.api.http import RequestContext
from gateway.api.sse import event, retell
from gateway.api.views import Json, Link, accepted
from gateway.domain.calls import Call
from gateway.domain.errors import Problem
from gateway.models.types import Reasoning, Text
from gateway.runs.feed import CallBegun, CallDropped, CallPiece, CallProgress
from gateway.runs.state import Conversation, Exchange
from gateway.runs.updates import (
    CallAccepted,
    CallEnded,
    CallReady,
    CallsAdded,
    Heard,
    Narrator,
    Notice,
    Rested,
    Rewound,
    StepEnded,
    Update,
)

Kind = Literal["text", "reasoning"]
Events = Iterator[Json]


class Writer(ABC):
    """A door fills in its own words. `step` is the index that the current step has, or will have, in the exchange."""

    def __init__(self, playback: Playback, link: Link) -> None:
        self.playback, self.link = playback, link
        self.step = -1
        self.answers_in_json = False
        """Notices then go as data, so that the text is the answer alone."""
        self.noticed: set[str] = set()
        self._block: Kind | None = None
        self._text_is_over = self._calls_are_over = True
        self._begun = False
        self._ended: set[str] = set()
        self._jobs: dict[str, Json] = {}

    async def chunks(self, context: RequestContext) -> AsyncGenerator[bytes]:
        playback = self.playback
        if playback.so_far:
            yield _encoded(self._begin(playback.so_far))
        if playback.cursor is None:
            yield _encoded(self.rest(playback.conversation))
            return
        batches, narrator = (
            context.gateway.conversations.follow(playback.cursor),
            Narrator(playback.cursor.conversation.seq),
        )
        told = retell(context, batches, narrator, self._word, self._word_problem)
        async with aclosing(told):
            async for chunk in told:
                yield chunk

    def _word(self, updates: Iterable[Update]) -> Iterator[bytes]:
        requested = False
        for update in updates:
            if isinstance(update, CallReady | CallEnded) and update.call.id in self._ended:
                continue
            requested |= isinstance(update, CallReady)
            yield from map(event, self._events(update))
        if requested:
            self._text_is_over = self._calls_are_over = True

    def _word_problem(self, problem: Problem) -> bytes:
        return _encoded(self._close()) + _encoded(self.error(problem))

    def _events(self, update: Update) -> Events:
        match update:
            case Text(text) | Reasoning(text):
                yield from self._write("text" if isinstance(update, Text) else "reasoning", text)
            case CallPiece(call_id, text) if text:
                yield from self.call_piece(call_id, text)
            case Heard(exchange):
                yield from self._begin(exchange)
            case CallBegun(call_id, name) if call_id not in self._ended:
                yield from self._close()
                if self._calls_are_over:
                    yield from self._next_step()
                yield from self.call_begun(call_id, name)
            case CallsAdded():
                self._calls_are_over = False
            case CallDropped(call_id):
                yield from self.call_dropped(call_id)
            case CallReady(call):
                yield from self.call_ready(call)
            case CallAccepted(call):
                yield from self._accept(call)
            case CallProgress(call_id, _, count, str(state)) if call_id in self._jobs:
                yield self.job_progress(call_id, self._jobs[call_id] | {"jobState": state, "polls": count})
            case CallEnded(call) if self._begun:  # Before that, it is a withdrawn call of the previous answer.
                yield from self.call_ended(call)
            case StepEnded():
                yield from self._close()
                if self._text_is_over:
                    yield from self._next_step()
                self._text_is_over = True
            case Notice(text) if text not in self.noticed:
                self.noticed.add(text)
                yield from self._close()
                yield from self.notice(text)
            case Rewound():
                yield from self._close()
            case Rested(conversation):
                yield from self._close()
                yield from self.rest(conversation)

    def _begin(self, exchange: Exchange) -> Events:
        self._begun, self.step = True, len(exchange.steps) - 1
        self.answers_in_json = bool(exchange.asked.answer_schemas)
        self._ended = {call.id for call in exchange.calls if call.result}
        yield from self.begin(exchange)
        for call in exchange.calls:
            yield from self._accept(call) if call.accepted else ()

    def _accept(self, call: Call) -> Events:
        self._jobs[call.id] = accepted(call)
        yield self.job_progress(call.id, self._jobs[call.id])

    def _next_step(self) -> Events:
        self.step += 1
        self._text_is_over = self._calls_are_over = False
        yield from self.begin_step()

    def _write(self, kind: Kind, text: str) -> Events:
        if not text:
            return
        if self._block != kind:
            yield from self._close()
            if self._text_is_over:
                yield from self._next_step()
            self._block = kind
            yield from self.open_block(kind)
        yield self.delta(kind, text)

    def _close(self) -> Events:
        if self._block:
            yield from self.close_block(self._block)
            self._block = None

    @abstractmethod
    def begin(self, exchange: Exchange) -> Events:
        """Bring the client up to date with what the exchange already holds."""

    def begin_step(self) -> Events:
        yield from ()

    @abstractmethod
    def open_block(self, kind: Kind) -> Events: ...

    @abstractmethod
    def delta(self, kind: Kind, text: str) -> Json: ...

    @abstractmethod
    def close_block(self, kind: Kind) -> Events: ...

    @abstractmethod
    def call_begun(self, call_id: str, name: str) -> Events: ...

    @abstractmethod
    def call_piece(self, call_id: str, text: str) -> Events: ...

    @abstractmethod
    def call_dropped(self, call_id: str) -> Events: ...

    @abstractmethod
    def call_ready(self, call: Call) -> Events: ...

    @abstractmethod
    def job_progress(self, call_id: str, view: Json) -> Json: ...

    @abstractmethod
    def call_ended(self, call: Call) -> Events: ...

    @abstractmethod
    def notice(self, text: str) -> Events: ...

    @abstractmethod
    def rest(self, conversation: Conversation) -> Events: ...

    @abstractmethod
    def error(self, problem: Problem) -> Events: ...


def _encoded(events: Iterable[Json]) -> bytes:
    return b"".join(map(event, events))
