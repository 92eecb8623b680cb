"""The ASGI application behind the middleware: it passes each admitted request to the service."""

from collections.abc import Callable
from typing import Literal

import aiohttp
from starlette.types import Receive, Scope, Send
from yarl import URL

from sidecar.context import current_context
from sidecar.proxy.client import open_session
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.headers import request_headers, text
from sidecar.proxy.outcomes import Outcome
from sidecar.proxy.websocket import keep_refusals, relay_websocket

_Kind = Literal["read", "write", "websocket"]
_READS = frozenset({"GET", "HEAD", "OPTIONS", "QUERY"})


class Upstream:
    def __init__(self, url: str, timeout: float, on_outcome: Callable[[Outcome], None]) -> None:
        self._origin = _origin(url)
        self._timeout = timeout
        self._on_outcome = on_outcome
        self._sessions: dict[_Kind, aiohttp.ClientSession] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        url, headers = self._url(scope), request_headers(scope, current_context())
        session = self._session(_kind(scope))
        if scope["type"] == "websocket":
            self._on_outcome(await relay_websocket(session, url, headers, scope, receive, send))
        else:
            self._on_outcome(await Exchange(scope, receive, send, self._timeout).run(session, url, headers))

    async def aclose(self) -> None:
        while self._sessions:
            await self._sessions.popitem()[1].close()

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})

    def _session(self, kind: _Kind) -> aiohttp.ClientSession:
        if kind not in self._sessions:
            # A write that meets a stale connection has an unknown outcome, so each gets a new one.
            middlewares = [keep_refusals] if kind == "websocket" else []
            self._sessions[kind] = open_session(self._timeout, keep_alive=kind == "read", middlewares=middlewares)
        return self._sessions[kind]

    def _url(self, scope: Scope) -> URL:
        # Built from parts, so that no path can be read as another host, and nothing is decoded or tidied.
        return URL.build(
            scheme=self._origin.scheme,
            authority=self._origin.raw_authority,
            path=text(scope["raw_path"]).removeprefix(scope.get("root_path", "")),
            query_string=text(scope["query_string"]),
            encoded=True,
        )


def _kind(scope: Scope) -> _Kind:
    if scope["type"] == "websocket":
        return "websocket"
    # The gateway sends a key with every write, also with a GET that acts.
    keyed = any(name == b"idempotency-key" for name, _ in scope["headers"])
    return "read" if scope["method"] in _READS and not keyed else "write"


def _origin(url: str) -> URL:
    rule = "upstream must be like http://127.0.0.1:3000: http or https, with no path, query or credentials"
    try:
        origin = URL(url)
    except ValueError:
        raise ValueError(rule) from None
    if origin.scheme not in ("http", "https") or not origin.host or origin.path_qs != "/" or "@" in url:
        raise ValueError(rule)
    return origin
