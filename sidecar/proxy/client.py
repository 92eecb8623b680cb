"""aiohttp's client, set to send a request once and exactly as given. Tests pin each private name used here."""

import asyncio
from collections.abc import Sequence
from typing import Any

import aiohttp
from aiohttp import http_writer
from multidict import CIMultiDict

CONNECT_SECONDS = 5.0
# Shorter than the time after which common servers close an idle connection: gunicorn's 2 seconds is the least.
KEEP_ALIVE_SECONDS = 1.0
CONTINUE_SECONDS = 1.0
MAX_HEADER_BYTES = 64 * 1024


def open_session(
    timeout: float, *, keep_alive: bool, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()
) -> aiohttp.ClientSession:
    http_writer._serialize_headers = _serialize_any_bytes
    reuse: dict[str, Any] = {"keepalive_timeout": KEEP_ALIVE_SECONDS} if keep_alive else {"force_close": True}
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, **reuse),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=timeout),
        request_class=_ExactRequest,
        auto_decompress=False,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=1024,
        middlewares=middlewares,
    )
    # Otherwise aiohttp silently sends a PUT or DELETE again when its connection drops.
    session._retry_connection = False
    return session


class _ExactRequest(aiohttp.ClientRequest):
    def update_auto_headers(self, skip_auto_headers: object) -> None:
        """Add no Accept, Accept-Encoding, User-Agent or Content-Type."""
        self._skip_auto_headers = CIMultiDict({"Content-Type": None})

    def update_body_from_data(self, body: Any, _stacklevel: int = 3) -> None:
        """Add no `Content-Length: 0`."""
        if body is not None:
            super().update_body_from_data(body, _stacklevel)

    def update_expect_continue(self, expect: bool = False) -> None:
        """Do not wait for ever on a service that never says `100 Continue`."""
        super().update_expect_continue(expect)
        if self._continue is not None:
            self.loop.call_later(CONTINUE_SECONDS, _go_on, self._continue)


def _go_on(permission: asyncio.Future[bool]) -> None:
    if not permission.done():
        permission.set_result(True)


_serialize_utf8 = http_writer._serialize_headers


def _serialize_any_bytes(status_line: str, headers: CIMultiDict[str]) -> bytes:
    """aiohttp silently leaves out bytes that are not UTF-8, such as those of a GBK cookie."""
    checked = _serialize_utf8(status_line, headers)
    if status_line.isascii() and all(map(str.isascii, headers.values())):
        return checked
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode(errors="surrogateescape")
