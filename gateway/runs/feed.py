"""What a run tells its listeners while it is under way."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from gateway.domain.calls import NestedCall
from gateway.models.types import Reasoning, Text, joined
from gateway.runs.events import Event
from gateway.runs.state import Conversation


@dataclass(frozen=True, slots=True)
class Recorded:
    """An event that is safely stored, and the state that it led to."""

    event: Event
    conversation: Conversation
    at: float


@dataclass(frozen=True, slots=True)
class CallBegun:
    """The model has named a tool, and is writing its arguments."""

    id: str
    name: str


@dataclass(frozen=True, slots=True)
class CallPiece:
    """More of a call's arguments."""

    id: str
    text: str


@dataclass(frozen=True, slots=True)
class CallDropped:
    """The model's stream broke off after this call had begun."""

    id: str


@dataclass(frozen=True, slots=True)
class CallProgress:
    """A call that is under way has made another, as a script does, or has polled its job."""

    id: str
    latest: NestedCall
    count: int
    job_state: str | None = None
    """For a poll: the service's word for where the job stands."""


Signal = Text | Reasoning | CallBegun | CallPiece | CallDropped | CallProgress
"""Streamed as it happens, and not stored."""

Item = Recorded | Signal


class Feed:
    """One list that all listeners read at their own pace, so a slow one costs no memory of its own."""

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._closed = False
        self._loop = asyncio.get_running_loop()
        self._waiting: list[asyncio.Future[None]] = []

    def publish(self, item: Item) -> None:
        self._items.append(item)
        self._wake()

    def close(self) -> None:
        self._closed = True
        self._wake()

    async def read(self) -> AsyncIterator[list[Item]]:
        """From the start, in batches of whatever has come since the last, with adjoining text as one piece."""
        position = 0
        while position < len(self._items) or not self._closed:
            if batch := self._items[position : position + 256]:
                position += len(batch)
                yield list(joined(batch)) if len(batch) > 1 else batch
            else:
                # A bare future, as this happens for every chunk and an Event costs several times as much.
                self._waiting.append(grown := self._loop.create_future())
                await grown

    def _wake(self) -> None:
        for grown in self._waiting:
            if not grown.done():
                grown.set_result(None)
        self._waiting.clear()
