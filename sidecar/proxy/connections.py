"""Connections to the service, and the pool of idle ones that reads share.

aiohttp's protocol parses the replies. Its session is not used, because it drops header bytes that are not UTF-8 and
sends some requests again when a connection breaks.
"""

import asyncio
import collections
import ssl
from collections.abc import Callable
from typing import TypeVar

from aiohttp.client_proto import ResponseHandler
from yarl import URL

P = TypeVar("P", bound=asyncio.Protocol)

CONNECT_SECONDS = 5.0
# Shorter than the time after which common servers close an idle connection: gunicorn's 2 seconds is the least.
KEEP_ALIVE_SECONDS = 1.0
MAX_HEADER_BYTES = 64 * 1024
MAX_HEADERS = 1024


class Unreachable(OSError):
    """No connection was made, so nothing was sent."""


class Connections:
    """Opens connections to one service. `timeout` is the number of seconds for which it may be silent."""

    def __init__(self, origin: URL, timeout: float) -> None:
        self.timeout = timeout
        self._origin = origin
        self._tls = ssl.create_default_context() if origin.scheme == "https" else None
        self._loop = asyncio.get_running_loop()
        self._idle: collections.deque[tuple[float, ResponseHandler]] = collections.deque()
        self._sweeper: asyncio.TimerHandle | None = None

    async def open(self, method: str, *, shared: bool) -> ResponseHandler:
        """A connection for one request: an idle one if it may be `shared`, and otherwise a new one."""
        connection = self._take_idle() if shared else None
        if connection is None:
            connection = await self.connect(lambda: ResponseHandler(self._loop))
        connection.set_response_params(
            skip_payload=method == "HEAD",
            read_until_eof=True,
            auto_decompress=False,
            read_timeout=self.timeout,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            max_headers=MAX_HEADERS,
        )
        return connection

    def keep(self, connection: ResponseHandler) -> None:
        """Put a connection in the pool. Its request and its reply must both be complete."""
        if not _is_usable(connection):
            connection.close()
            return
        self._idle.append((self._loop.time() + KEEP_ALIVE_SECONDS, connection))
        self._sweeper = self._sweeper or self._loop.call_later(KEEP_ALIVE_SECONDS, self._sweep)

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].close()

    def _take_idle(self) -> ResponseHandler | None:
        while self._idle:
            stale_at, connection = self._idle.pop()
            if self._loop.time() < stale_at and _is_usable(connection):
                return connection
            connection.close()
        return None

    def _sweep(self) -> None:
        while self._idle and self._idle[0][0] <= self._loop.time():
            self._idle.popleft()[1].close()
        self._sweeper = self._loop.call_later(KEEP_ALIVE_SECONDS, self._sweep) if self._idle else None

    async def connect(self, protocol: Callable[[], P]) -> P:
        """A new connection that speaks `protocol`. Raises Unreachable."""
        host, port = self._origin.raw_host, self._origin.port
        assert host and port is not None
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                _, connection = await self._loop.create_connection(protocol, host, port, ssl=self._tls)
        except (OSError, RuntimeError, MemoryError) as error:
            raise Unreachable from error
        return connection


def _is_usable(connection: ResponseHandler) -> bool:
    """False too if the service sent bytes after its reply: they would be read as the next request's reply."""
    return connection.is_connected() and not connection.should_close
