"""A service's HTTP connections. A write's intent is recorded, and its request signed, once its connection is open."""

from collections.abc import AsyncIterator
from types import SimpleNamespace
from typing import Any, Protocol

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from gateway.domain.resilience import Health
from gateway.network.failures import proxy_failure, tls_failure
from gateway.network.fetch import REPLY_HEAD_LIMITS
from gateway.network.trust import checked_context
from gateway.settings.services import ServiceSettings
from gateway.sources.credentials import Credentials
from gateway.sources.interface import CallContext, NotSent, begin_while_connected
from gateway.sources.responses import Response

FAILURES = (TimeoutError, aiohttp.ClientError, ValueError)
"""What sending a request and reading its reply can raise. `Client.failure` puts each into words."""

_UNREACHABLE = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)


class Exchange(Protocol):
    """The call that a request belongs to, and how to sign that request."""

    @property
    def context(self) -> CallContext: ...

    @property
    def has_body(self) -> bool: ...

    def sign(self, headers: CIMultiDict[str]) -> None: ...


class Client:
    """One service's connections and credentials."""

    def __init__(self, name: str, settings: ServiceSettings) -> None:
        self.name = name
        self.settings = settings
        self._trust = checked_context(f"services.{name}.tls", settings.network, settings.tls)
        self._reads = self._session(keep_alive=True)
        # aiohttp calls these two once it has a connection: before it writes the headers, and before the body.
        fence = aiohttp.TraceConfig()
        fence.on_request_headers_sent.append(_before_headers)
        fence.on_request_chunk_sent.append(_before_body)
        # A kept connection can die just as a request leaves, and for a write that would mean doubt.
        self._writes = self._session(keep_alive=False, trace_configs=[fence])
        self.credentials = Credentials(settings)

    def _session(self, keep_alive: bool, **options: Any) -> aiohttp.ClientSession:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=not keep_alive, ssl=self._trust or True),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(connect=self.settings.connect_timeout, sock_read=self.settings.read_timeout),
            headers={"User-Agent": "toolway"},
            skip_auto_headers=("Content-Type",),
            **REPLY_HEAD_LIMITS,
            **options,
        )
        # Otherwise aiohttp silently sends a PUT or DELETE again when its connection drops.
        session._retry_connection = False
        return session

    @property
    def is_closed(self) -> bool:
        return self._reads.closed

    async def send(
        self,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: bytes | AsyncIterator[bytes] | None,
        exchange: Exchange | None,
    ) -> aiohttp.ClientResponse:
        """Sends the request once, and follows no redirect. A request that is part of no call has no `exchange`."""
        session = self._reads
        if exchange and exchange.context.writes:
            session = self._writes  # Its hooks take the three steps below.
        elif exchange:
            await exchange.context.begin()
            exchange.sign(headers)
            exchange.context.depart()
        return await session.request(
            method,
            URL(url, encoded=True),
            headers=headers,
            data=body,
            allow_redirects=False,
            proxy=self.settings.proxy_for(url),
            trace_request_ctx={"exchange": exchange},
        )

    def head_of(self, response: aiohttp.ClientResponse) -> Response:
        """The response without its body."""
        relayed = response.url.scheme == "http" and bool(self.settings.proxy_for(str(response.url)))
        return Response(response.status, response.headers, relayed=relayed)

    def failure(self, error: Exception, url: str) -> tuple[str, Health | None]:
        """Why a request got no whole reply, going on from "The service NAME". Raises NotSent if the fence did."""
        if not isinstance(error, TimeoutError | aiohttp.ClientError):
            return "cannot be called: a credential in its settings is not valid in a header", None
        if isinstance(error, _UNREACHABLE):
            cause = proxy_failure(error, self.settings.proxy_for(url)) or _cause(error)
            return f"cannot be reached ({cause})", "unreachable"
        if isinstance(error.__cause__, NotSent):
            raise NotSent from None
        if isinstance(error, aiohttp.ClientResponseError):
            return "sent a reply whose head is too large, or is not HTTP", "tool_failed"
        return "did not answer in time" if isinstance(error, TimeoutError) else "broke the connection", "tool_failed"

    async def aclose(self) -> None:
        for session in (self._reads, self._writes):
            await session.close()


async def _before_headers(_: object, trace: SimpleNamespace, sent: aiohttp.TraceRequestHeadersSentParams) -> None:
    exchange: Exchange = trace.trace_request_ctx["exchange"]
    await begin_while_connected(exchange.context)
    exchange.sign(sent.headers)
    # With a body, aiohttp holds the headers back and writes both together, a turn of the loop later.
    if not exchange.has_body:
        exchange.context.depart()


async def _before_body(_: object, trace: SimpleNamespace, _sent: object) -> None:
    trace.trace_request_ctx["exchange"].context.depart()


def _cause(error: Exception) -> str:
    """Never the exception's own text, which can quote a URL with a key in it."""
    if isinstance(error, aiohttp.ClientSSLError):
        return tls_failure(error) or "its TLS handshake or certificate failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its name does not resolve"
    return "connecting timed out" if isinstance(error, TimeoutError) else "no connection"
