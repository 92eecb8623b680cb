"""Server-sent events."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Mapping

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from gateway.api.http import RequestContext
from gateway.domain.errors import Problem
from gateway.domain.text import json_bytes
from gateway.runs.feed import Item
from gateway.runs.updates import Narrator, Update
from gateway.store.database import StoreUnavailable

KEEP_ALIVE_SECONDS = 15.0
# Keep-alives are half of what an idle stream costs, and most proxies allow a minute of silence.
LIVE_KEEP_ALIVE_SECONDS = 50.0
RESTING = b""
"""Comes when a followed conversation rests, and when a branch of it may have moved. It is not sent."""
_alarms: dict[tuple[asyncio.AbstractEventLoop, float], list[asyncio.Future[None]]] = {}


def event(data: object, name: str | None = None) -> bytes:
    return (f"event: {name}\n".encode() if name else b"") + b"data: " + json_bytes(data) + b"\n\n"


async def retell(
    context: RequestContext,
    batches: AsyncIterator[list[Item]],
    narrator: Narrator,
    word: Callable[[Iterable[Update]], Iterable[bytes]],
    word_problem: Callable[[Problem], bytes],
) -> AsyncGenerator[bytes]:
    """A run in a door's own words. `word` gets the updates of one item at a time."""
    try:
        async for batch in batches:
            pieces: list[bytes] = []
            for item in batch:
                pieces += word(list(narrator.tell(item)))
            if pieces or not batch:
                yield b"".join(pieces) if batch else RESTING
    except (Problem, StoreUnavailable) as error:
        yield word_problem(context.problem(error))


def _alarm(seconds: float) -> asyncio.Future[None]:
    """A future that is done in `seconds`, or up to a fifteenth sooner. Streams share timers, which are costly."""
    loop, now = asyncio.get_running_loop(), time.monotonic()
    due = (now + seconds) // (step := seconds / 15 or 0.001) * step
    if (key := (loop, due)) not in _alarms:
        _alarms[key] = []
        loop.call_later(due - now, lambda: _ring(*_alarms.pop(key)))
    _alarms[key].append(alarm := loop.create_future())
    return alarm


def _ring(*alarms: asyncio.Future[None]) -> None:
    for alarm in alarms:
        if not alarm.done():
            alarm.set_result(None)


class EventStream(Response):
    """Pulls the next chunk only when the last is sent, and stops when the client leaves."""

    media_type = "text/event-stream"

    def __init__(
        self,
        chunks: AsyncGenerator[bytes],
        headers: Mapping[str, str] | None = None,
        may_go_on: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        """A stream that stays open has `may_go_on`, which can end it at any keep-alive. It sends fewer keep-alives."""
        self._chunks, self._may_go_on = chunks, may_go_on
        self.init_headers({"Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        sending = asyncio.Lock()

        async def write(data: bytes) -> None:
            async with sending:
                await send({"type": "http.response.body", "body": data, "more_body": True})

        async def relay() -> None:
            async with contextlib.aclosing(self._chunks):
                async for chunk in self._chunks:
                    if chunk:
                        await write(chunk)

        async def until_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        relaying, client_gone = asyncio.create_task(relay()), asyncio.create_task(until_disconnect())
        pause = LIVE_KEEP_ALIVE_SECONDS if self._may_go_on else KEEP_ALIVE_SECONDS
        alarm = _alarm(pause)
        for task in (relaying, client_gone):
            task.add_done_callback(lambda _: _ring(alarm))
        try:
            while True:
                await alarm
                if relaying.done() or client_gone.done():
                    break
                alarm = _alarm(pause)
                if self._may_go_on and not await self._may_go_on():
                    relaying.cancel()
                    break
                await write(b": keep-alive\n\n")
            if relaying.done():
                relaying.result()
            if relaying.done() or not client_gone.done():
                await send({"type": "http.response.body", "body": b""})
        finally:
            relaying.cancel()
            client_gone.cancel()
