"""Streamable HTTP: each message is one signed POST."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field, replace

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from gateway.auth.issuer import Issuer
from gateway.domain.calls import idempotency_key
from gateway.domain.text import json_bytes
from gateway.models.failure import Failure
from gateway.models.transport import EventSplitter
from gateway.sources import credentials
from gateway.sources.http_client import FAILURES, Client
from gateway.sources.interface import REPLACED, CallContext, Json
from gateway.sources.mcp.link import (
    LARGEST_LISTING,
    Answer,
    Refused,
    Sending,
    Unanswered,
    handle_incoming,
    is_request,
    read_message,
    too_large,
)
from gateway.sources.oauth import CredentialsError, TokenRefused
from gateway.sources.responses import SIDECAR_MARK
from sidecar.token import HEADER, request_claims

_SESSION = "Mcp-Session-Id"
_STREAM = "text/event-stream"
# The specification asks for 404, and many servers answer 400.
_SESSION_UNKNOWN = (400, 404)
_CLOSING_SECONDS = 1


@dataclass
class _CallExchange:
    """Signs a call's request when the client is about to send it."""

    context: CallContext
    claims: Json
    secrets: list[str]
    has_body: bool = True

    def sign(self, headers: CIMultiDict[str]) -> None:
        headers.update(self.context.sign(self.claims))
        self.secrets.append(headers[HEADER])


@dataclass
class HttpLink:
    """A `Link` with the gateway's own credentials, or with one user's."""

    client: Client
    issuer: Issuer | None
    user_token: str | None
    on_change: Callable[[], None]
    is_open: bool = True
    _session: dict[str, str] = field(default_factory=dict)

    @property
    def can_go_stale(self) -> bool:
        return bool(self._session)

    async def send(self, message: Json, headers: Mapping[str, str], call: Sending | None = None) -> Answer:
        limit, context = (call.limit, call.context) if call else (LARGEST_LISTING, None)
        async with self._exchange("POST", json_bytes(message), headers, context) as (response, secrets):
            if message.get("method") == "initialize" and _SESSION in response.headers:
                self._session = {_SESSION: response.headers[_SESSION]}
            if not is_request(message):
                return Answer({})
            async for reply in self._replies(response, headers, limit, context):
                # An error has no id if the server could not read the request's.
                if reply.get("id") == message["id"] or ("error" in reply and reply.get("id") is None):
                    return Answer(reply, secrets)
        raise Unanswered("ended its reply without an MCP result", "tool_failed")

    async def listen(self, headers: Mapping[str, str]) -> None:
        async with self._exchange("GET", b"", headers) as (response, _):
            if response.content_type != _STREAM:
                raise Unanswered("offers no stream")
            self.on_change()  # The tools may have changed before the stream was open.
            async for _reply in self._replies(response, headers, LARGEST_LISTING):
                pass

    async def aclose(self) -> None:
        was_open, self.is_open = self.is_open, False
        if was_open and self._session:
            with contextlib.suppress(Unanswered, TimeoutError):
                async with asyncio.timeout(_CLOSING_SECONDS), self._exchange("DELETE", b"", {}):
                    pass

    async def _replies(
        self,
        response: aiohttp.ClientResponse,
        headers: Mapping[str, str],
        limit: int,
        context: CallContext | None = None,
    ) -> AsyncIterator[Json]:
        # A write's outcome is in its reply, so all of that is read before any wait.
        async for data in _payloads(response, limit, None if context and context.writes else context):
            if context:
                await context.make_room(len(data))
            if (message := read_message(data)) is None:
                continue
            if "method" not in message:
                yield message
            elif reply := handle_incoming(message, self.on_change):
                # A call's result may still come, so it is not given up for this.
                with contextlib.suppress(Unanswered):
                    await self.send(reply, headers)

    @contextlib.asynccontextmanager
    async def _exchange(
        self, method: str, body: bytes, headers: Mapping[str, str], context: CallContext | None = None
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, list[str]]]:
        """A successful response, and the secrets that its request held."""
        client = self.client
        if client.is_closed:
            raise Unanswered(REPLACED, final=True)
        try:
            token = self.user_token
            placed = await (client.credentials.for_call(token) if token else client.credentials.for_gateway())
            secrets = credentials.secrets_in(placed)
            async with await self._request(method, body, headers, context, placed, secrets) as response:
                if response.status >= 300:
                    raise await self._refusal(response, placed, secrets)
                yield response, secrets
        except CredentialsError as error:
            raise Unanswered(f"cannot be called: {error}", final=isinstance(error, TokenRefused)) from None
        except FAILURES as error:
            raise Unanswered(*client.failure(error, client.settings.origin)) from None

    async def _request(
        self,
        method: str,
        body: bytes,
        headers: Mapping[str, str],
        context: CallContext | None,
        placed: list[credentials.Placed],
        secrets: list[str],
    ) -> aiohttp.ClientResponse:
        client, address = self.client, URL(self.client.settings.origin).with_fragment(None)
        bound = {**headers, **({"Content-Type": "application/json"} if body else {})}
        if context and context.writes:
            bound["Idempotency-Key"] = idempotency_key(context.call.id)
        claims = request_claims(method, address.raw_path_qs, bound.items(), body) | credentials.unsigned_claims(placed)
        # The session is not bound, so that a write which is repeated in a new one is the same request to a sidecar.
        free = {"Accept": f"application/json, {_STREAM}", "Cache-Control": "no-cache, no-store", **self._session}
        url, pairs = credentials.apply(placed, str(address), [*bound.items(), *free.items()])
        sent, exchange = CIMultiDict(pairs), _CallExchange(context, claims, secrets) if context else None
        if exchange is None:
            sent.update(credentials.sign_own_request(self.issuer, client.name, claims))
        return await client.send(method, url, sent, body or None, exchange)

    async def _refusal(
        self, response: aiohttp.ClientResponse, placed: list[credentials.Placed], secrets: list[str]
    ) -> Refused:
        status, is_stale = response.status, False
        if SIDECAR_MARK not in response.headers:
            if status == 401:
                is_stale = self.client.credentials.forget(placed, self.user_token)
            elif status in _SESSION_UNKNOWN and self._session and response.method == "POST":
                self.is_open, is_stale = False, True
        head = self.client.head_of(response)
        # The status stands, whatever becomes of the body.
        with contextlib.suppress(Unanswered, TimeoutError, aiohttp.ClientError):
            head = replace(head, body=await _whole(response, self.client.settings.max_reply_size))
        return Refused(head.without(secrets), is_stale=is_stale)


async def _payloads(response: aiohttp.ClientResponse, limit: int, paced_by: CallContext | None) -> AsyncIterator[bytes]:
    """The body, or each event of a stream."""
    if response.content_type != _STREAM:
        yield await _whole(response, limit, paced_by)
        return
    splitter = EventSplitter(limit)
    async for chunk in response.content.iter_any():
        try:
            events = splitter.feed(chunk)
        except Failure:
            raise too_large(limit) from None
        for event in events:
            if len(event) > limit:
                raise too_large(limit)
            yield event
        if paced_by:
            await paced_by.make_room(splitter.held)


async def _whole(response: aiohttp.ClientResponse, limit: int, paced_by: CallContext | None = None) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            raise too_large(limit)
        if paced_by:
            await paced_by.make_room(len(body))
    return bytes(body)
