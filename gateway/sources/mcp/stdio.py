"""A child's standard streams: each message is one line."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import NamedTuple

import structlog

from gateway.domain.calls import idempotency_key
from gateway.domain.text import json_bytes, printable, shorten
from gateway.sources.interface import CallContext, Json
from gateway.sources.mcp.child import Child
from gateway.sources.mcp.link import (
    LARGEST_LISTING,
    Answer,
    Sending,
    Unanswered,
    handle_incoming,
    is_request,
    read_message,
    too_large,
)
from gateway.sources.redaction import redacted_text
from sidecar.token import HEADER, request_claims

log = structlog.get_logger()

_TOKEN_KEY = "dev.toolway/agent-context"
_IDEMPOTENCY_KEY = "dev.toolway/idempotency-key"
_EDGE = 4096
_LONGEST_LOG_LINE = 2000


class _Waiter(NamedTuple):
    reply: asyncio.Future[Json | Unanswered]
    limit: int


class StdioLink:
    """A `Link` that lasts as long as its child."""

    can_go_stale = True

    def __init__(self, service: str, child: Child, on_change: Callable[[], None]) -> None:
        process = child.process
        assert process.stdin and process.stdout and process.stderr
        self._service, self._child, self._on_change, self._input = service, child, on_change, process.stdin
        self._waiters: dict[str, _Waiter] = {}
        self._closing, self._last_line = asyncio.Event(), ""
        self._supervisor = asyncio.create_task(self._supervise(process.stdout, process.stderr))

    @property
    def is_open(self) -> bool:
        return not (self._closing.is_set() or self._input.is_closing()) and self._child.process.returncode is None

    async def send(self, message: Json, headers: Mapping[str, str], call: Sending | None = None) -> Answer:
        with contextlib.suppress(ConnectionError):
            await self._input.drain()
        if call:
            await call.context.begin()
        if not self.is_open:
            await self.aclose()
            raise self._ended()
        secrets = self._child.secrets
        if call:
            message, token = _signed(message, call.context)
            secrets += (token,)
        line = json_bytes(message) + b"\n"
        if call:
            call.context.depart()
        self._input.write(line)
        if not is_request(message):
            return Answer({})
        waiter = _Waiter(asyncio.get_running_loop().create_future(), call.limit if call else LARGEST_LISTING)
        self._waiters[message["id"]] = waiter
        try:
            reply = await waiter.reply
        finally:
            del self._waiters[message["id"]]
        if isinstance(reply, Unanswered):
            raise reply
        return Answer(reply, secrets)

    async def listen(self, headers: Mapping[str, str]) -> None:
        await self._closing.wait()

    async def aclose(self) -> None:
        self._closing.set()
        await asyncio.shield(self._supervisor)

    def _ended(self) -> Unanswered:
        return Unanswered(f"has ended (exit status {self._child.process.returncode})", "tool_failed")

    async def _supervise(self, output: asyncio.StreamReader, errors: asyncio.StreamReader) -> None:
        readers = [asyncio.create_task(self._read(output)), asyncio.create_task(self._read_errors(errors))]
        try:
            await self._closing.wait()
            by_itself = readers[0].done()
        finally:
            await self._child.end()
            for reader in readers:
                reader.cancel()
            for waiter in self._waiters.values():
                _settle(waiter, self._ended())
        if by_itself:
            status = self._child.process.returncode
            log.warning("an MCP server ended", service=self._service, status=status, last_line=self._last_line)

    async def _read(self, output: asyncio.StreamReader) -> None:
        try:
            async for line, is_whole in _lines(output, self._longest_line):
                if is_whole:
                    self._take(line)
                    continue
                # A reply's id stands near one of its ends.
                for request_id, waiter in self._waiters.items():
                    if request_id.encode() in line:
                        _settle(waiter, too_large(waiter.limit))
        finally:
            self._closing.set()

    def _longest_line(self) -> int:
        return max([LARGEST_LISTING, *(waiter.limit for waiter in self._waiters.values())])

    def _take(self, line: bytes) -> None:
        if (message := read_message(line)) is None:
            self._log(line)
        elif "method" in message:
            if (reply := handle_incoming(message, self._on_change)) and self.is_open:
                self._input.write(json_bytes(reply) + b"\n")
        elif waiter := self._waiters.get(str(message.get("id"))):
            _settle(waiter, message if len(line) <= waiter.limit else too_large(waiter.limit))

    async def _read_errors(self, errors: asyncio.StreamReader) -> None:
        async for line, is_whole in _lines(errors, lambda: 16 * _EDGE):
            self._log(line if is_whole else line[:_EDGE])

    def _log(self, line: bytes) -> None:
        if text := redacted_text(line.decode(errors="replace").rstrip(), self._child.secrets):
            self._last_line = printable(shorten(text, _LONGEST_LOG_LINE))
            log.info("an MCP server wrote", service=self._service, text=self._last_line)


def _settle(waiter: _Waiter, reply: Json | Unanswered) -> None:
    if not waiter.reply.done():
        waiter.reply.set_result(reply)


def _signed(message: Json, context: CallContext) -> tuple[Json, str]:
    """The token travels inside the message, so it is bound to the tool and its arguments alone."""
    params = message["params"]
    headers = dict(context.sign(request_claims("MCP", params["name"], (), json_bytes(params["arguments"]))))
    meta = {**params.get("_meta", {}), _TOKEN_KEY: headers[HEADER]}
    meta |= {name: headers[name] for name in ("traceparent", "tracestate") if name in headers}
    if context.writes:
        meta[_IDEMPOTENCY_KEY] = idempotency_key(context.call.id)
    return message | {"params": params | {"_meta": meta}}, headers[HEADER]


async def _lines(stream: asyncio.StreamReader, limit: Callable[[], int]) -> AsyncIterator[tuple[bytes, bool]]:
    """Each line, and whether it is whole. Of one past the limit, only the two ends are kept."""
    held, is_whole = bytearray(), True
    while chunk := await stream.read(65536):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield bytes(held + end), is_whole
            held, is_whole = bytearray(), True
        held += rest
        if not is_whole or len(held) > limit():
            del held[_EDGE:-_EDGE]
            is_whole = False
    if held:
        yield bytes(held), is_whole
