"""One HTTP request and its reply, streamed both ways at the pace of the slower side."""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send
from yarl import URL

from sidecar.proxy.headers import reply_headers
from sidecar.proxy.outcomes import UPSTREAM_ERRORS, Outcome, failure_of, failure_reply

_SMALL_BODY_BYTES = 64 * 1024
# Most replies come sooner, and so never pay for a task that watches the client.
_WATCH_AFTER_SECONDS = 0.05


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, timeout: float) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._cutoff = asyncio.timeout(None)
        self._watcher: asyncio.TimerHandle | asyncio.Task[None] | None = None
        self._body_withheld = False
        self._client_left = False
        self._replying = False
        self._over = False

    async def run(self, session: aiohttp.ClientSession, url: URL, headers: list[tuple[str, str]]) -> Outcome:
        try:
            async with self._cutoff:
                body = await self._body()
                async with session.request(
                    self._scope["method"], url, headers=headers, data=body, allow_redirects=False
                ) as reply:
                    await self._relay(reply)
            return "answered"
        except ClientDisconnect:
            return "client_left"
        except UPSTREAM_ERRORS as error:
            failure = failure_of(error)
        finally:
            self._over = True
            if self._watcher is not None:
                self._watcher.cancel()
        if self._client_left:
            return "client_left"
        if self._replying:
            # The server closes the connection on an unfinished reply, so the client sees it cut short too.
            return "broke_off"
        await failure_reply(failure)(self._scope, self._receive, self._send)
        return failure

    async def _body(self) -> bytes | AsyncIterator[bytes] | None:
        headers = dict(self._scope["headers"])
        chunked = b"transfer-encoding" in headers
        if not chunked and not int(headers.get(b"content-length", 0)):
            self._watch_soon()
            return None
        if b"expect" in headers:
            # The first read says `100 Continue`, which is for the service to decide.
            self._body_withheld = True
            return self._upload(None)
        first = await self._read()
        whole: bytes = first.get("body", b"")
        if chunked or first.get("more_body") or len(whole) > _SMALL_BODY_BYTES:
            return self._upload(first)
        return whole

    async def _upload(self, message: Message | None) -> AsyncIterator[bytes]:
        self._body_withheld = False
        while True:
            message = message or await self._read()
            if chunk := message.get("body"):
                self._cut_off_in(self._timeout)
                yield chunk
                self._cut_off_in(None)
            if not message.get("more_body"):
                return
            message = None

    async def _read(self) -> Message:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            self._abandon()
            # Raising keeps the last chunk from being written: half an upload must not look whole.
            raise ClientDisconnect
        if not message.get("more_body"):
            self._watch_soon()
        return message

    async def _relay(self, reply: aiohttp.ClientResponse) -> None:
        if not 200 <= reply.status <= 599:
            raise aiohttp.ClientPayloadError("the status cannot be passed on")
        headers = reply_headers(reply.raw_headers)
        if self._body_withheld:
            # Otherwise the client's next request would be read as the body that it never sent.
            headers.append((b"connection", b"close"))
        if reply.headers.get("Content-Type", "").startswith("text/event-stream"):
            _allow_silence(reply)
        self._replying = True
        await self._send({"type": "http.response.start", "status": reply.status, "headers": headers})
        more = True
        while more:
            chunk = await reply.content.readany()
            more = not reply.content.at_eof()
            # After the last part the server reports a disconnect, which is then no reason to stop.
            self._over = not more
            await self._send({"type": "http.response.body", "body": chunk, "more_body": more})

    def _watch_soon(self) -> None:
        def start() -> None:
            self._watcher = self._loop.create_task(self._watch())

        if not self._over:
            self._watcher = self._loop.call_later(_WATCH_AFTER_SECONDS, start)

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


def _allow_silence(reply: aiohttp.ClientResponse) -> None:
    if reply.connection is not None and (protocol := reply.connection.protocol) is not None:
        protocol.read_timeout = None
        protocol.start_timeout()
