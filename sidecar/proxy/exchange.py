"""One HTTP request and its reply, streamed both ways at the pace of the slower side.

Up to three tasks share the work. The request's own task writes the head and relays the reply. An uploader sends a
large or streamed body meanwhile, since a service may answer before it has read it. Once the body has been read, a
watcher waits for the client to hang up. Both helpers stop the first task by making its timeout, `_cutoff`, expire.
"""

import asyncio
import contextlib

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import RawResponseMessage, StreamWriter
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from sidecar.binding import READ_METHODS
from sidecar.context import current_context
from sidecar.headers import RawHeaders
from sidecar.proxy.connections import Connections, Unreachable
from sidecar.proxy.headers import reply_headers, written_head
from sidecar.proxy.outcomes import UPSTREAM_ERRORS, Outcome, failure_of, failure_reply
from sidecar.verifier import has_expired

CONTINUE_SECONDS = 1.0
_SMALL_BODY_BYTES = 64 * 1024


class Exchange:
    """Sends one request at most once, and reports how it ended."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, connections: Connections) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._connections = connections
        self._loop = asyncio.get_running_loop()
        self._cutoff = asyncio.timeout(None)
        self._watcher: asyncio.Task[None] | None = None
        self._uploader: asyncio.Task[None] | None = None
        self._may_continue: asyncio.Event | None = None
        """Not None while the body waits for the service's `100 Continue`."""
        self._sent_whole = False
        self._client_left = False
        self._replying = False
        self._over = False

    async def run(self, target: bytes, headers: RawHeaders) -> Outcome:
        try:
            async with self._cutoff:
                await self._pass_on(target, headers)
            return "answered"
        except ClientDisconnect:
            return "client_left"
        except UPSTREAM_ERRORS as error:
            failure = failure_of(error)
        finally:
            self._over = True
            for helper in (self._watcher, self._uploader):
                if helper is not None:
                    helper.cancel()
            # A cancelled task leads back here through its traceback. That cycle would keep the whole request alive.
            self._watcher = self._uploader = None
        if self._client_left:
            return "client_left"
        if self._replying:
            # The server closes the connection on an unfinished reply, so the client sees it cut short too.
            return "broke_off"
        await failure_reply(failure)(self._scope, self._receive, self._send)
        return failure

    async def _pass_on(self, target: bytes, headers: RawHeaders) -> None:
        method, received = self._scope["method"], dict(self._scope["headers"])
        chunked = b"transfer-encoding" in received
        # A write that meets a stale connection has an unknown outcome, so each gets a new one. The gateway sends a
        # key with every write, also with a GET that acts.
        shared = method in READ_METHODS and b"idempotency-key" not in received
        head = written_head(method, target, headers, chunked=chunked, closing=not shared)
        first = await self._first_part(chunked or int(received.get(b"content-length", 0)) > 0, b"expect" in received)
        connection = await self._connections.open(method, shared=shared)
        try:
            if (context := current_context()) and has_expired(context):
                raise Unreachable  # Connecting outlasted the token, and a late write must not begin.
            if first is None or chunked or first.get("more_body") or len(first.get("body", b"")) > _SMALL_BODY_BYTES:
                _write(connection, head)
                self._uploader = self._loop.create_task(self._upload(connection, first, chunked))
            else:
                _write(connection, head + first.get("body", b""))
                self._await_reply(connection)
            await self._relay(connection)
        except BaseException:
            connection.abort()
            raise
        if not self._sent_whole:
            connection.abort()
        elif shared:
            self._connections.keep(connection)
        else:
            connection.close()

    async def _first_part(self, has_body: bool, expects_continue: bool) -> Message | None:
        if not has_body:
            self._start_watching()
            return {}
        if expects_continue:
            # Do not read yet: uvicorn would answer `100 Continue`, and that is for the service to decide.
            self._may_continue = asyncio.Event()
            return None
        return await self._read()

    async def _upload(self, connection: ResponseHandler, message: Message | None, chunked: bool) -> None:
        writer = StreamWriter(connection, self._loop)
        if chunked:
            writer.enable_chunking()
        if self._may_continue:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._may_continue.wait(), CONTINUE_SECONDS)
            self._may_continue = None
        # A service that stops reading may have answered already. If it has not, reading its reply fails too.
        with contextlib.suppress(ClientDisconnect, *UPSTREAM_ERRORS):
            more = True
            while more:
                message = message or await self._read()
                more = message.get("more_body", False)
                self._cut_off_in(self._connections.timeout)
                await (writer.write if more else writer.write_eof)(message.get("body", b""))
                self._cut_off_in(None)
                message = None
            self._await_reply(connection)

    def _await_reply(self, connection: ResponseHandler) -> None:
        self._sent_whole = True
        connection.start_timeout()

    async def _read(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._abandon()
            # Raising keeps the last chunk from being written: half an upload must not look whole.
            raise ClientDisconnect
        if not message.get("more_body"):
            self._start_watching()
        return message

    async def _final_reply(self, connection: ResponseHandler) -> tuple[RawResponseMessage, aiohttp.StreamReader]:
        while True:
            reply, body = await connection.read()
            if 200 <= reply.code <= 599:
                return reply, body
            if reply.code == 101 or not 100 <= reply.code <= 199:
                raise aiohttp.ClientPayloadError("the status cannot be passed on")
            if self._may_continue:
                self._may_continue.set()
            if self._sent_whole:
                connection.start_timeout()  # aiohttp stops the read timeout at an interim reply.

    async def _relay(self, connection: ResponseHandler) -> None:
        reply, body = await self._final_reply(connection)
        headers = reply_headers(reply.raw_headers)
        if self._may_continue:
            # The client never sent its body. Close, or its next request would be read as that body.
            headers.append((b"connection", b"close"))
        if reply.headers.get("Content-Type", "").startswith("text/event-stream"):
            connection.read_timeout = None
            connection.start_timeout()
        self._replying = True
        await self._send({"type": "http.response.start", "status": reply.code, "headers": headers})
        more = True
        while more:
            chunk = await body.readany()
            more = not body.at_eof()
            # uvicorn reports a disconnect after the last part. The watcher must not take it for a client that left.
            self._over = not more
            await self._send({"type": "http.response.body", "body": chunk, "more_body": more})

    def _start_watching(self) -> None:
        if not self._over:
            self._watcher = self._loop.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._abandon()

    def _abandon(self) -> None:
        self._cut_off_in(0)
        self._client_left = True

    def _cut_off_in(self, seconds: float | None) -> None:
        if not (self._over or self._client_left or self._cutoff.expired()):
            self._cutoff.reschedule(None if seconds is None else self._loop.time() + seconds)


def _write(connection: ResponseHandler, data: bytes) -> None:
    if connection.transport is None or connection.transport.is_closing():
        raise Unreachable
    connection.transport.write(data)
