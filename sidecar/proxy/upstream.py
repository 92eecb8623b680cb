"""The ASGI application behind the middleware: it passes each admitted request to the service."""

from collections.abc import Callable

from starlette.types import Receive, Scope, Send
from yarl import URL

from sidecar.context import current_context
from sidecar.proxy.client import Connections
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.headers import request_headers, text
from sidecar.proxy.outcomes import Outcome
from sidecar.proxy.websocket import open_session, relay_websocket


class Upstream:
    def __init__(self, url: str, timeout: float, on_outcome: Callable[[Outcome], None]) -> None:
        self._origin = _origin(url)
        self._host = self._origin.raw_authority.encode()
        self._timeout = timeout
        self._on_outcome = on_outcome
        self._connections: Connections | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        headers = request_headers(scope, current_context(), self._host)
        path, query = scope["raw_path"].removeprefix(scope.get("root_path", "").encode()), scope["query_string"]
        if scope["type"] == "websocket":
            async with open_session(self._timeout) as session:
                outcome = await relay_websocket(session, self._url(path, query), headers, scope, receive, send)
        else:
            self._connections = self._connections or Connections(self._origin, self._timeout)
            target = b"%b?%b" % (path, query) if query else path
            outcome = await Exchange(scope, receive, send, self._connections).run(target, headers)
        self._on_outcome(outcome)

    async def aclose(self) -> None:
        if self._connections:
            self._connections.close()

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.aclose()
        await send({"type": "lifespan.shutdown.complete"})

    def _url(self, path: bytes, query: bytes) -> URL:
        # Built from parts, so that no path can be read as another host, and nothing is decoded or tidied.
        return URL.build(
            scheme=self._origin.scheme,
            authority=self._origin.raw_authority,
            path=text(path),
            query_string=text(query),
            encoded=True,
        )


def _origin(url: str) -> URL:
    rule = "upstream must be like http://127.0.0.1:3000: http or https, with no path, query or credentials"
    try:
        origin = URL(url)
    except ValueError:
        raise ValueError(rule) from None
    if origin.scheme not in ("http", "https") or not origin.host or origin.path_qs != "/" or "@" in url:
        raise ValueError(rule)
    return origin
