"""uvicorn's HTTP protocol, with limits on what a client can make it hold or wait for.

The proxy and the gateway both serve with it. uvicorn itself takes a head of any size, at quadratic cost, and waits for
a client for ever.
"""

import asyncio
import json
from http import HTTPStatus

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sidecar.refusal import problem_document

MAX_HEAD_BYTES = 128 * 1024
MAX_TARGET_BYTES = 65_535  # The most that httptools can parse.
MAX_HEADERS = 256
CLIENT_SECONDS = 30.0
_LINGER_SECONDS = 2.0


class BoundedHttp(HttpToolsProtocol):
    """Give it to uvicorn as `http`. A subclass may set `client_timeout`."""

    client_timeout = CLIENT_SECONDS
    """Seconds for a whole head, for a silence in a body, and for a reply that the client does not read."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.url, self.headers = b"", []
        self._room = MAX_HEAD_BYTES
        """What the parser may still take before it gives something: this also bounds trailers."""
        self._in_head = self._in_body = self._body_withheld = self._ignoring = False
        self._heard_at = self._read_at = self.loop.time()
        self._unsent = 0
        self._timer = self.loop.call_later(self.client_timeout / 4, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        while data and not self._ignoring:
            piece, data = data[: self._room], data[self._room :]
            self._room -= len(piece)
            try:
                data = self._feed(piece) + data
            except httptools.HttpParserError:
                if not self._refuse_large_head():
                    self.send_400_response("Invalid HTTP request received.")
                return
            if self._in_head or not self._room:
                self._refuse_large_head()

    def _feed(self, data: bytes) -> bytes:
        """Parse `data`, and return what must be parsed again.

        That is a request without an `Upgrade` that we do not offer, since httptools skips its body. Java's HTTP client,
        for one, offers `h2c` by default.
        """
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            if self._should_upgrade():
                self._ignoring = True
                self.handle_websocket_upgrade()
                return b""
            if (method := self.parser.get_method()) == b"CONNECT":
                raise httptools.HttpParserError from None
            start = b"%b %b HTTP/%b" % (method, self.url, self.parser.get_http_version().encode())
            fields = [b"%b: %b" % pair for pair in self.headers if pair[0] != b"upgrade"]
            self.parser = httptools.HttpRequestParser(self)
            return b"\r\n".join([start, *fields, b"", data[upgrade.args[0] :]])
        return b""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._in_head, self._heard_at = True, self.loop.time()

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._in_head:  # uvicorn would add trailers to the headers, where they pass for part of the head.
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._room = MAX_HEAD_BYTES
        if len(self.url) > MAX_TARGET_BYTES or len(self.headers) > MAX_HEADERS:
            raise httptools.HttpParserError
        self._in_head, self._heard_at = False, self.loop.time()
        if not self.parser.should_upgrade() or self._should_upgrade():
            self._in_body, self._body_withheld = True, self.expect_100_continue
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._room, self._body_withheld = MAX_HEAD_BYTES, False
        if self.cycle and not self.cycle.response_complete:  # The rest of a refused body earns no more time.
            self._heard_at = self.loop.time()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._room, self._in_body, self._body_withheld = MAX_HEAD_BYTES, False, False
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        if self._body_withheld and not self.pipeline:
            self._linger()  # The client's next request would be read as the body that it never sent.
        super().on_response_complete()

    def resume_writing(self) -> None:
        self._read_at = self.loop.time()
        super().resume_writing()

    def _refuse_large_head(self) -> bool:
        if len(self.url) > MAX_TARGET_BYTES:
            self._refuse(414, "url_too_long", f"A path with its query may have {MAX_TARGET_BYTES} bytes.")
        elif len(self.headers) > MAX_HEADERS or not self._room:
            self._refuse(
                431, "head_too_large", f"A request's head may have {MAX_HEAD_BYTES} bytes and {MAX_HEADERS} headers."
            )
        return self._ignoring

    def _watch(self) -> None:
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        if not unsent and self.transport.is_closing():
            return  # After an upgrade, `connection_lost` goes to the WebSocket's protocol.
        if not unsent or unsent != self._unsent:
            self._read_at, self._unsent = now, unsent
        if not self._waits_for_client():
            self._heard_at = now
        if now - self._read_at >= self.client_timeout:
            self.transport.abort()
            return
        if (left := self._heard_at + self.client_timeout - now) <= 0:
            left = self.client_timeout
            if self._in_head or (self.cycle and not self.cycle.response_complete):
                self._refuse(408, "request_timeout", f"The request stalled for {self.client_timeout:g} seconds.")
            else:
                self.transport.close()
        # Thousands of idle streams can be open, and looking at each so often would cost as much as their keep-alives.
        is_idle_stream = not unsent and not self._in_body and self.cycle and self.cycle.response_started
        pause = self.client_timeout if is_idle_stream else self.client_timeout / 4
        self._timer = self.loop.call_later(min(left + 0.01, pause), self._watch)

    def _waits_for_client(self) -> bool:
        if self._ignoring or self.flow.read_paused or self.timeout_keep_alive_task:
            return False
        if self.cycle is None or self.cycle.response_complete:
            return True
        awaits_us = self.pipeline or (self._body_withheld and self.cycle.waiting_for_100_continue)
        return self._in_body and not awaits_us

    def _refuse(self, status: int, code: str, detail: str) -> None:
        self._ignoring = True
        if self._in_body and (not self.cycle or self.cycle.response_started or self.pipeline):
            self.transport.close()
        elif not self._in_body and self.cycle and not self.cycle.response_complete:
            self.cycle.keep_alive = False  # An earlier request is still to be answered, and the connection ends there.
        else:
            self.transport.write(_problem(HTTPStatus(status), code, detail))
            if self._in_body:
                self.transport.close()  # At once, so that the application learns of it and writes no reply of its own.
            else:
                self._linger()

    def _linger(self) -> None:
        """Closing with unread input would reset the connection, and the client might never see the reply."""
        self._ignoring = True
        if not self.transport.is_closing():
            if self.transport.can_write_eof():
                self.transport.write_eof()
            self.loop.call_later(_LINGER_SECONDS, self.transport.close)


def _problem(status: HTTPStatus, code: str, detail: str) -> bytes:
    # The gateway's problems have a `code`, and the sidecar's a `reason`.
    body = json.dumps(problem_document(status, detail, code) | {"code": code})
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/problem+json\r\nconnection: close\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()
