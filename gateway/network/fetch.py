"""Occasional small requests for JSON, as to an identity provider, a token endpoint or a webhook's receiver."""

import asyncio
import base64
import contextlib
import json
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

from gateway.network.failures import proxy_refusal, tls_failure
from gateway.network.routes import route
from gateway.settings.network import Outbound

if TYPE_CHECKING:
    import httpx

REPLY_HEAD_LIMITS: dict[str, Any] = {"max_line_size": 8190, "max_field_size": 32 * 1024, "max_headers": 128}
"""For aiohttp's sessions. Its own limit on a header is too small for some cookies and security policies."""

_LARGEST_REPLY = 1024**2
_MOST_REDIRECTS = 5
# A proxy's copy of a provider's keys would hide a new key, and keep a withdrawn one in use.
_HEADERS = {"Accept": "application/json", "Cache-Control": "no-cache", "User-Agent": "toolway"}


class FetchError(Exception):
    """No reply came. The message holds no secret."""


@dataclass(frozen=True)
class JsonReply:
    """A reply's status, and its body if that is a JSON object."""

    status: int
    members: dict[str, Any] = field(repr=False)


def basic(username: str, password: str) -> str:
    return base64.b64encode(f"{username}:{password}".encode()).decode()


async def fetch_json(
    section: Outbound,
    url: str,
    seconds: float,
    *,
    form: Mapping[str, str] | None = None,
    content: bytes | None = None,
    headers: Mapping[str, str] | None = None,
) -> JsonReply:
    """GET, or POST a `form` or `content`. A POST carries credentials, so only a GET follows redirects."""
    import httpx  # It is slow to import, and a first run has no use for it.

    headers, method = {**_HEADERS, **(headers or {})}, "GET" if form is None and content is None else "POST"
    try:
        async with asyncio.timeout(seconds):
            for _ in range(_MOST_REDIRECTS + 1):
                request = httpx.Request(method, url, headers=headers, data=form, content=content)
                response, body = await _send(request, *await asyncio.to_thread(_route, section, url))
                if method == "POST" or not response.has_redirect_location:
                    return JsonReply(response.status_code, _members(body))
                target = request.url.join(response.headers["location"])
                if request.url.scheme == "https" and target.scheme == "http":
                    # Anyone on the path could then supply a provider's keys.
                    raise FetchError("it redirects from HTTPS to plain HTTP")
                url = str(target)
    except TimeoutError:
        raise FetchError(f"no answer within {seconds:g} s") from None
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        raise FetchError("its address is not a valid HTTP URL") from None
    except (httpx.HTTPError, OSError) as error:
        raise FetchError(tls_failure(error) or "the connection failed") from None
    raise FetchError(f"it redirects more than {_MOST_REDIRECTS} times")


def _route(section: Outbound, url: str) -> tuple[str | None, ssl.SSLContext]:
    """Slow the first time, as it loads certificates."""
    proxy, trust = route(section, url)
    return proxy, trust or _system_trust()


@cache
def _system_trust() -> ssl.SSLContext:
    """The machine's authorities, as services and models get. httpx's default would ignore a CA installed there."""
    return ssl.create_default_context()


async def _send(request: "httpx.Request", proxy: str | None, trust: ssl.SSLContext) -> "tuple[httpx.Response, bytes]":
    """Uses the bare transport, since httpx's client logs each URL."""
    import httpx

    if request.url.userinfo:
        request.headers.setdefault("Authorization", f"Basic {basic(request.url.username, request.url.password)}")
    via = httpx.Proxy(proxy, ssl_context=trust if httpx.URL(proxy).scheme == "https" else None) if proxy else None
    async with httpx.AsyncHTTPTransport(verify=trust, proxy=via) as transport:
        try:
            response = await transport.handle_async_request(request)
        except httpx.ProxyError as error:
            status = str(error)[:3]
            raise FetchError(proxy_refusal(int(status)) if status.isdigit() else "the proxy refused") from None
        except httpx.ConnectError as error:
            raise FetchError(tls_failure(error) or f"no connection{' through the proxy' if proxy else ''}") from None
        async with contextlib.aclosing(response):
            if response.status_code == 407:
                raise FetchError(proxy_refusal(407))
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _LARGEST_REPLY:
                    raise FetchError("its reply is larger than 1 MB")
    return response, bytes(body)


def _members(body: bytes) -> dict[str, Any]:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
