"""An operation as a tool, and one attempt at its HTTP request."""

import asyncio
import contextlib
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import aiohttp
from jwt.utils import base64url_encode
from multidict import CIMultiDict

import discovery
from discovery import media
from discovery.ordering import sorted_keys
from gateway.domain.calls import Page, Result, idempotency_key
from gateway.domain.errors import Problem
from gateway.domain.files import File
from gateway.domain.text import digest
from gateway.settings.tools import Paging
from gateway.sources import credentials, paging
from gateway.sources.credentials import Placed, without_credentials
from gateway.sources.examples import example_result
from gateway.sources.http_client import FAILURES, Client
from gateway.sources.interface import REPLACED, Action, Attempt, CallContext, Json, Tool
from gateway.sources.oauth import CredentialsError
from gateway.sources.openapi import downloads, redirects
from gateway.sources.openapi.uploads import StreamedBody, Uploads, file_pointers
from gateway.sources.responses import SIDECAR_MARK, Response
from gateway.store.database import StoreUnavailable
from sidecar.binding import READ_METHODS
from sidecar.token import HEADER, request_claims


@dataclass(frozen=True, eq=False, kw_only=True)
class HttpTool(Tool):
    """One operation of an OpenAPI document."""

    signature: discovery.Tool
    schemes: Mapping[str, discovery.SecurityScheme]
    client: Client

    @property
    def reply_schema(self) -> Json | None:
        return self.signature.response.schema if self.signature.response else None

    def example(self) -> Result:
        return example_result(self.signature.response)

    def file_pointers(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        return file_pointers(self.signature, arguments)

    def prepare(
        self, arguments: Mapping[str, Any], bound: Mapping[str, Any], files: Mapping[str, File]
    ) -> "HttpAction":
        uploads = Uploads(files)
        return HttpAction(self, uploads.request(self.signature, arguments, bound), uploads, arguments, bound)

    def page(self, arguments: Mapping[str, Any], result: Result, settings: Paging, by_link: bool) -> Page | None:
        return self._pager.page(paging.Reply(arguments, result.headers, result.body, by_link), settings)

    def follow(self, action: Action, link: str) -> "HttpAction":
        assert isinstance(action, HttpAction)
        try:
            return replace(action, request=redirects.next_page(action.request, link, self.signature))
        except redirects.NotFollowed as why:
            advice = "An operator can have the tool's `paging` name its `page`, `offset` or `cursor`."
            message = f"The link to the next page was not followed because {why}. {advice}"
            raise discovery.InvalidArgument("", message) from None

    def is_unfinished(self, result: Result) -> bool:
        return result.status == 202

    def job_link(self, result: Result) -> str | None:
        return result.headers.get("location")

    def poll(self, action: Action, link: str, open_reads: Iterable[Tool]) -> "HttpAction":
        assert isinstance(action, HttpAction)
        reads = (it.signature for it in open_reads if isinstance(it, HttpTool))
        try:
            request = redirects.job_status(action.request, link, self.signature, reads)
            return replace(action, request=request, uploads=Uploads({}))
        except redirects.NotFollowed as why:
            message = f"Its Location was not polled because {why}. An operator can name a tool to poll in `wait`."
            raise discovery.InvalidArgument("", message) from None

    @cached_property
    def _pager(self) -> paging.Pager:
        return paging.Pager(self.signature)


def http_tool(operation: discovery.Tool, schemes: Mapping[str, discovery.SecurityScheme], client: Client) -> HttpTool:
    alike = ("name", "short_name", "description", "method", "path", "operation_id", "summary", "tags", "deprecated")
    return HttpTool(
        **{name: getattr(operation, name) for name in alike},
        signature=operation,
        effect="read" if operation.method in READ_METHODS else "write",
        idempotent=operation.method in ("PUT", "DELETE"),
        keep_nulls=operation.body_keys if operation.method == "PATCH" else (),
        lacks_address=operation.base_url is None and not client.settings.mock,
        schemes=schemes,
        client=client,
    )


@dataclass
class HttpAction:
    """A request that is ready but for its credentials and its signature."""

    tool: HttpTool
    request: discovery.Request
    uploads: Uploads
    _arguments: Mapping[str, Any]
    _bound: Mapping[str, Any]
    _renewed_token: bool = False

    @cached_property
    def digest(self) -> str:
        """The digest of the request with its keys sorted: a model that repeats a write may order them differently."""
        request = self.request
        # In a path, another order can spell another operation's address, and is then refused.
        with contextlib.suppress(discovery.InvalidArgument):
            request = self.uploads.request(self.tool.signature, sorted_keys(dict(self._arguments)), self._bound)
        return digest(request.method, request.url, request.headers, hashlib.sha256(request.body).hexdigest())

    def preview(self) -> Json:
        headers = dict(self.request.headers)
        body = discovery.decode_reply(headers.get("Content-Type"), self.request.body)
        shown = {"method": self.request.method, "url": self.request.url, "headers": headers, "body": body}
        return shown | self.uploads.preview(self.request) if self.uploads.files else shown

    async def execute(self, context: CallContext) -> Attempt:
        tool, client, user_token = self.tool, self.tool.client, context.scope.caller.token
        if client.settings.mock:
            await context.begin()
            return Attempt(tool.example())
        if tool.lacks_address:
            return Attempt(Result("failed", error=f"The document of {client.name} names no server: set its base_url."))
        if client.is_closed:
            return replace(context.no_reply(REPLACED), again="no")
        try:
            stream = await self.uploads.stream(self.request, context.files.chunks) if self.uploads.files else None
        except StoreUnavailable:
            return context.no_reply("was not called, as the storage for files is unavailable")
        except Problem:
            return replace(
                context.no_reply("was not called, as a file of this call is gone or has changed"), again="no"
            )
        try:
            placed = await client.credentials.for_call(user_token, tool.signature.security, tool.schemes)
            response = await _Exchange(tool, self.request, placed, context, stream).send()
        except CredentialsError as error:
            return without_credentials(context, error)
        except FAILURES as error:
            reason, health = client.failure(error, self.request.url)
            return context.known or context.no_reply(reason, health)
        attempt = response.as_attempt(client.name, context)
        rejected = response.status == 401 and SIDECAR_MARK not in response.headers and not context.in_doubt
        if rejected and not self._renewed_token and client.credentials.forget(placed, user_token):
            self._renewed_token = True
            return replace(attempt, again="wait", after=0)
        return attempt


@dataclass
class _Exchange:
    """One attempt's request and response. A write is recorded and signed only once its connection is open."""

    tool: HttpTool
    request: discovery.Request
    placed: list[Placed]
    context: CallContext
    stream: StreamedBody | None
    """What is sent in place of the request's body, if that holds files."""
    _secrets: list[str] = field(default_factory=list)
    _location: str | None = None
    """Where the latest response redirects to, before its secrets are redacted."""

    @property
    def has_body(self) -> bool:
        return bool(self.stream.length if self.stream else self.request.body)

    async def send(self) -> Response:
        names = (*self.tool.signature.id_headers, *(["Idempotency-Key"] if self.context.writes else []))
        if keys := {name.lower(): (name, idempotency_key(self.context.call.id)) for name in names}:
            self.request = replace(self.request, headers=(*self.request.headers, *keys.values()))
        return await (self._round_trip() if self.context.writes else self._read())

    async def _read(self) -> Response:
        asked, followed = self.request, 0
        first = last = await self._round_trip()
        try:
            while self._location is not None:
                if (followed := followed + 1) > redirects.MOST:
                    raise redirects.NotFollowed(f"{redirects.MOST} others came before it")
                reads = (it.signature for it in self.context.open_reads() if isinstance(it, HttpTool))
                in_query = [it.name for it in self.placed if it.location == "query"]
                self.request = redirects.follow(
                    self.request, last.status, self._location, self.tool.signature, reads, in_query
                )
                last = await self._round_trip()
        except redirects.NotFollowed as why:
            return replace(last, flaw=f"answered {last.status}, a redirect that was not followed because {why}")
        is_page = last.status < 300 and media.essence(last.content_type) == "text/html"
        if is_page and not redirects.same_path(asked.target, self.request.target) and not _accepts_pages(asked):
            return replace(first, flaw="redirected to a web page, as services do when they want a sign-in")
        return last

    async def _round_trip(self) -> Response:
        request, client = self.request, self.tool.client
        url, pairs = credentials.apply(self.placed, request.url, request.headers)
        headers = CIMultiDict(pairs)
        if client.settings.proxy_for(url):
            # A proxy's cache does not know that the signed header names a user, and would share their replies.
            headers.setdefault("Cache-Control", "no-cache, no-store")
        if self.stream:
            # Without a length the body would go in chunks, which many servers cannot read.
            headers["Content-Length"] = str(self.stream.length)
        body = (self.stream.chunks() if self.stream else request.body) if self.has_body else None
        async with await client.send(request.method, url, headers, body, self) as response:
            self._location = response.headers.get("Location") if response.status in redirects.STATUSES else None
            return await self._receive(response)

    async def _receive(self, response: aiohttp.ClientResponse) -> Response:
        context, client, body = self.context, self.tool.client, bytearray()
        head, limit = client.head_of(response), client.settings.max_reply_size
        secrets = [*self._secrets, *credentials.secrets_in(self.placed)]
        if context.writes:
            # The status alone tells what became of a write.
            context.known = head.cut_short(b"", "broken", limit).without(secrets).as_attempt(client.name, context)
        try:
            if context.files.keeps_replies and downloads.announces_file(head):
                return await downloads.receive(head.without(secrets), response, secrets, context, limit)
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > limit:
                    response.close()
                    return head.cut_short(bytes(body), "too_large", limit).without(secrets)
                await context.make_room(len(body))
        except (asyncio.CancelledError, TimeoutError, aiohttp.ClientError) as error:
            # A stream may have said all that it has for now.
            is_late = isinstance(error, asyncio.CancelledError | TimeoutError)
            arrived = head.cut_short(bytes(body), "late" if is_late else "broken", limit)
            context.known = arrived.without(secrets).as_attempt(client.name, context)
            raise
        whole = replace(head, body=bytes(body)).without(secrets)
        if context.files.keeps_replies and downloads.turned_out_binary(whole):
            return await downloads.store(whole, whole.body, context)
        return whole

    def sign(self, headers: CIMultiDict[str]) -> None:
        request = self.request
        # Proxies rewrite Accept, and it cannot change what a request does.
        bound = [(name, value) for name, value in request.headers if name.lower() != "accept"]
        claims = request_claims(request.method, request.target, bound, request.body)
        if self.stream:
            claims["body_sha256"] = base64url_encode(self.stream.sha256).decode()
        headers.update(self.context.sign(claims | credentials.unsigned_claims(self.placed)))
        self._secrets.append(headers[HEADER])


def _accepts_pages(request: discovery.Request) -> bool:
    return any(name.lower() == "accept" and "html" in value for name, value in request.headers)
