"""One model turn, across as many attempts and models as it takes."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Sequence
from typing import Self

import structlog

from gateway.models.adapter import Reason
from gateway.models.attempt import ModelRequest
from gateway.models.continuation import Splice, continued
from gateway.models.endpoint import Endpoint
from gateway.models.failure import CallWithheld, Failure, Filtered, Lacking, Unanswered
from gateway.models.metering import Charge, Meter, Outcome
from gateway.models.retries import Refit, Retries
from gateway.models.tags import withheld_call
from gateway.models.transport import EventSource, Transport
from gateway.models.types import (
    BadCall,
    CallStart,
    Chunk,
    Finish,
    ModelError,
    Prompt,
    Restart,
    Shortage,
    Text,
    Usage,
    joined,
)
from sidecar.capacity.shortage import shortage_on_connecting

log = structlog.get_logger()

_SIGNATURE_SECONDS = 5
_SHORTEST_PIECE = 4  # A piece costs memory however short it is, so it counts as a usual token at least.


class _Endless(Exception):
    """The model has written all that one turn may hold."""


class Stream:
    """The chunks of one turn. Retries and failover happen inside it."""

    finish: Finish
    """Final once the chunks have run out or the block has been left."""

    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        prompt: Prompt,
        transport: Callable[[], Transport],
        refit: Refit | None,
        meter: Meter | None = None,
    ) -> None:
        self.finish = Finish("stopped", Usage(), endpoints[0].name)
        self.failed_attempts: list[str] = []
        """The model's name for each attempt that failed."""
        self._endpoints = endpoints
        self._prompt = prompt
        self._transport = transport
        self._refit, self._meter = refit, meter
        self._unread: Iterator[bytes] = iter(())
        self._shown: list[str] = []
        self._attempt: ModelRequest | None = None
        self._reply: EventSource | None = None
        self._left = False
        self._chunks = self._run()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, error_type: object, *_: object) -> None:
        self._left = True
        try:
            if self._attempt and self._reply and self._reply.writing:
                self._attempt.endpoint.breaker.succeeded()
                if error_type is None:
                    await self._read_on_for_signature(self._attempt, self._reply)
        finally:
            self._settle("stopped" if error_type is None else "cancelled")
            # A generator that another task is inside cannot be closed; `_receive` ends it when it wakes.
            with contextlib.suppress(RuntimeError):
                await self._chunks.aclose()

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return self._chunks

    async def _run(self) -> AsyncGenerator[Chunk, None]:
        problems: list[str] = []
        restart = False  # Whether the reader has had chunks of an attempt, and must be told if another begins.
        for endpoint in self._endpoints:
            if not endpoint.breaker.allow():
                problems.append(f"{endpoint.name}: it keeps failing and is being left alone for a moment")
                continue
            retries = Retries(endpoint, self._prompt, self._refit)
            while not self._left:
                if restart:
                    restart = False
                    yield Restart()
                if self._meter:
                    await self._meter.admit()
                chunks = self._receive(retries.endpoint, retries.prompt)
                try:
                    async for chunk in chunks:
                        if not restart:
                            restart = True
                            retries.answered()
                        yield chunk
                except (CallWithheld, Filtered, _Endless) as verdict:
                    if bad_call := self._end_with(verdict, endpoint):
                        yield bad_call
                    return
                except Lacking as lack:
                    self._settle("failed")
                    if (wait := retries.wait_after(lack)) is None:
                        raise Shortage(str(lack)) from None
                except Failure as failure:
                    self._settle("failed")
                    if self._left:
                        return
                    self.failed_attempts.append(endpoint.name)
                    problem = endpoint.describe(failure)
                    wait = retries.wait_after(failure)
                    log.warning("model call failed", model=endpoint.name, error=problem, retry_in=wait)
                    if wait is None:
                        if not failure.about_request:
                            endpoint.breaker.failed()
                        problems.append(f"{endpoint.name}: {problem}")
                        break
                else:
                    endpoint.breaker.succeeded()
                    return
                finally:
                    await chunks.aclose()
                await asyncio.sleep(wait)
        if not self._left:
            raise ModelError(f"No model could answer ({'; '.join(problems)})")

    async def _receive(self, endpoint: Endpoint, prompt: Prompt) -> AsyncGenerator[Chunk, None]:
        # Nobody has seen a JSON answer yet, and joining two tries could change a value.
        shown = "".join(self._shown) if prompt.answer_schema is None else ""
        splice = Splice(shown) if shown.strip() else None
        self._attempt = attempt = ModelRequest(endpoint, continued(prompt, shown) if splice else prompt)
        request, decoder = attempt.request, attempt.decoder
        try:
            self._reply = reply = await self._transport().post(
                endpoint.url(request),
                endpoint.headers(request, prompt.traceparent),
                attempt.body,
                endpoint.settings,
            )
        except (Failure, RuntimeError, MemoryError) as failure:
            attempt.refused = not isinstance(failure, Unanswered)
            is_an_answer = isinstance(failure, Failure) and not failure.__context__
            if attempt.refused and not is_an_answer and (lack := shortage_on_connecting(failure)):
                raise Lacking(f"The gateway {lack}, so it could not ask the model. Try again.") from None
            raise
        try:
            while not decoder.ended and not self._left:
                try:
                    events = await reply.events()
                except Failure:
                    if decoder.reason is None:
                        raise
                    break  # The turn is whole; only its usage is lost.
                if events is None:
                    break
                self._unread = iter(events)
                chunks = self._decode_unread(attempt, reply, splice)
                # What came together goes on together, so a gateway that falls behind spends less on each piece.
                for chunk in joined(chunks) if len(events) > 1 else chunks:
                    yield chunk
                reply.may_pause = attempt.may_pause()
            if decoder.reason is None:
                raise Failure("its answer ended without a finish reason")
            for chunk in decoder.close():
                if passed := self._pass(attempt, chunk, splice):
                    yield passed
            if splice and (held := splice.flush()):
                yield Text(held)
            await reply.drain()
        finally:
            reply.close()
        attempt.warn_if_truncated()
        self._conclude(decoder.reason)

    def _decode_unread(self, attempt: ModelRequest, reply: EventSource, splice: Splice | None) -> Iterator[Chunk]:
        for event in self._unread:
            if chunks := attempt.decode(event):
                reply.writing = True
                reply.other_bytes -= len(event)
            for chunk in chunks:
                if passed := self._pass(attempt, chunk, splice):
                    yield passed

    def _end_with(self, verdict: CallWithheld | Filtered | _Endless, endpoint: Endpoint) -> BadCall | None:
        """The server is well, and has judged what was written. Asking again would not change that."""
        endpoint.breaker.succeeded()
        if isinstance(verdict, CallWithheld):
            self._settle("stopped")
            return withheld_call(verdict.written, endpoint.describe(verdict))
        if isinstance(verdict, Filtered):
            log.warning("the provider's filter refused the turn", model=endpoint.name, error=endpoint.describe(verdict))
            self._conclude("refused")
        else:
            log.warning("the model's turn was cut off at max_turn_length", model=endpoint.name)
            self._conclude("cut_off")
        return None

    async def _read_on_for_signature(self, attempt: ModelRequest, reply: EventSource) -> None:
        """A turn that is stopped at a bad call goes back to be corrected, and is refused without its signature."""
        decoder = attempt.decoder
        # A RuntimeError says that another task is still reading.
        with contextlib.suppress(Failure, TimeoutError, RuntimeError):
            async with asyncio.timeout(_SIGNATURE_SECONDS):
                while decoder.awaits_signature() and not decoder.ended:
                    if (event := next(self._unread, None)) is not None:
                        attempt.decode(event)
                    elif (events := await reply.events()) is not None:
                        self._unread = iter(events)
                    else:
                        break

    def _pass(self, attempt: ModelRequest, chunk: Chunk, splice: Splice | None) -> Chunk | None:
        """Note a chunk for the usage and for a later retry, and take out what the user has seen."""
        if not isinstance(chunk, Restart):
            attempt.written.append(piece := chunk.name if isinstance(chunk, CallStart) else chunk.text)
            attempt.room -= max(len(piece), _SHORTEST_PIECE)
            if attempt.room < 0:
                raise _Endless
        if isinstance(chunk, Text):
            if splice:
                chunk = Text(splice.feed(chunk.text))
            if not chunk.text:
                return None
            self._shown.append(chunk.text)
        return chunk

    def _conclude(self, reason: Reason) -> None:
        """End the attempt in hand, and the turn with it."""
        self._settle(reason)
        self.finish = dataclasses.replace(self.finish, reason=reason)

    def _settle(self, outcome: Outcome) -> None:
        """End the attempt in hand, and add it to `finish`."""
        if self._reply:
            self._reply.close()
        if attempt := self._attempt:
            endpoint, decoder, usage = attempt.endpoint, attempt.decoder, attempt.usage()
            opaque = None if outcome == "failed" else decoder.opaque()
            self.finish = Finish("stopped", self.finish.usage + usage, endpoint.name, opaque)
            if self._meter:
                price, stored = endpoint.settings.price, decoder.cache_write_tokens or 0
                self._meter.charge(Charge(endpoint.name, outcome, usage, price, stored))
        self._attempt = self._reply = None
