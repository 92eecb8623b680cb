"""Reading requests and writing replies, the same way on every door."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from gateway.api.admission import Access
from gateway.app.gateway import Gateway
from gateway.auth.callers import check_reaches
from gateway.domain.calls import Scope
from gateway.domain.errors import OutcomeUnknown, Problem
from gateway.domain.files import File
from gateway.domain.identity import Caller
from gateway.domain.text import json_bytes, printable, shorten
from gateway.domain.trace import continue_trace
from gateway.settings.auth import Identifier
from gateway.settings.root import Settings
from gateway.store.database import StoreUnavailable
from gateway.store.executions import instant

_ROOM_SECONDS = 20
"""How long a large body waits for its share of the memory that is kept for bodies."""


def store_down(error: StoreUnavailable) -> Problem:
    detail = f"The store takes no writes: {error.refusal}." if error.refusal else "The store is unavailable."
    return Problem(503, "store_unavailable", detail, headers={"Retry-After": "2"})


class Body(BaseModel):
    """A request's JSON body or query, with camelCase names."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", coerce_numbers_to_str=True, defer_build=True)


Reason = Annotated[str, Field(max_length=2000)]
"""A person's words on a call, for whoever asked for it or must approve it."""

Instant = Annotated[float, BeforeValidator(instant)]
"""Unix time, from a date and time or from how long ago."""

M = TypeVar("M", bound=BaseModel)


class _Acting(Body):
    user_id: Identifier | None = None


@dataclass(frozen=True, slots=True)
class RequestContext:
    """One request, with its verified caller."""

    gateway: Gateway
    http: Request
    verified: Caller

    def caller(self, user_id: str | None = None) -> Caller:
        """`userId`, from the body or the query, counts only from a caller that acts for users."""
        if not self.verified.acts_for_users:
            return self.verified
        # The query is checked even if the body names the user, so that it is never refused after a write has begun.
        if self.http.scope["query_string"]:
            in_query = validated(_Acting, {"userId": self.http.query_params.get("userId")}).user_id
            user_id = user_id or in_query
        return replace(self.verified, user=user_id, acts_for_users=False) if user_id else self.verified

    def tenant(self, named: str | None) -> str:
        """The one tenant that an operator's route covers: the one that was named, or the caller's own."""
        tenant = named or self.verified.tenant
        check_reaches(self.verified, tenant)
        return tenant

    def tenants(self, only: str | None = None) -> frozenset[str] | None:
        """The tenants that an operator's route covers: `only` that one, or all the caller's. None stands for all."""
        return self.verified.tenants if only is None else frozenset([self.tenant(only)])

    def scope(
        self, door: str, agent: str | None = None, conversation: str | None = None, user_id: str | None = None
    ) -> Scope:
        headers = self.http.headers
        return Scope(
            self.caller(user_id), door, continue_trace(headers), agent, conversation, headers.get("x-prompt-version")
        )

    def path(self, name: str) -> str:
        return str(self.http.path_params[name])

    def query(self, model: type[M], only_known: bool = False) -> M:
        """A parameter that the model lacks is refused, or with `only_known` ignored. `caller` reads `userId`."""
        given = {key: value for key, value in self.http.query_params.items() if key != "userId"}
        return validated(model, {key: given[key] for key in given if key in model.model_fields or not only_known})

    @property
    def request_key(self) -> str | None:
        return self.http.headers.get("idempotency-key", "").strip('" ') or None

    @property
    def wants_stream(self) -> bool:
        return "text/event-stream" in self.http.headers.get("accept", "")

    def url(self, path: str) -> str:
        return link(self.gateway.settings, self.http, path)

    def file_link(self, file: File, owner: Caller) -> str:
        return self._users_url(f"/v1/files/{file.id}", owner)

    def _users_url(self, path: str, user: Caller) -> str:
        named = self.verified.acts_for_users and not user.acts_for_users
        return self.url(path) + (f"?userId={quote(user.user, safe='')}" if named else "")

    def problem(self, error: Problem | StoreUnavailable) -> Problem:
        """The error as this client is to hear it. One that leaves the outcome open says where to ask."""
        if not isinstance(error, OutcomeUnknown):
            return store_down(error) if isinstance(error, StoreUnavailable) else error
        scope, call_id = error.scope, self.http.path_params.get("call_id")
        path = f"approvals/{call_id}" if call_id else f"conversations/{quote(scope.conversation or '', safe='')}"
        url = self._users_url(f"/v1/{path}", scope.caller)
        members = {**error.members, **({} if scope.agent else {"callId": scope.conversation}), "statusUrl": url}
        headers = {"Location": url, "X-Should-Retry": "false"}
        return Problem(error.status, error.code, f"{error.detail} Ask at {url} .", members=members, headers=headers)

    async def text(self) -> str:
        limit = self.gateway.settings.limits.body_size
        too_large = Problem(413, "too_large", f"A request body may have {limit} bytes.")
        if int(self.http.headers.get("content-length", 0)) > limit:
            raise too_large
        body = bytearray()
        with self.gateway.request_bodies.share() as share:
            async for chunk in self.http.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
                if not (share.take(len(body)) or await share.wait(len(body), _ROOM_SECONDS)):
                    raise Problem(
                        503, "overloaded", "Too many large requests are arriving.", headers={"Retry-After": "2"}
                    )
        try:
            return body.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise Problem(400, "invalid_request", f"The body is not UTF-8 at byte {error.start}.") from None

    async def body(self, model: type[M], may_be_empty: bool = False) -> M:
        try:
            return model.model_validate_json(await self.text() or ("{}" if may_be_empty else ""))
        except ValidationError as error:
            raise _invalid(error) from None


def link(settings: Settings, request: Request, path: str) -> str:
    """Every link that the gateway gives out. Behind a proxy, a request may not show the address that was used."""
    return (settings.public_url or f"{request.url.scheme}://{request.url.netloc}{request.scope['root_path']}") + path


def validated(model: type[M], data: Mapping[str, Any]) -> M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise _invalid(error) from None


def _invalid(error: ValidationError) -> Problem:
    faults = [
        f"{'.'.join(map(str, fault['loc'])) or 'body'}: {fault['msg'].removeprefix('Value error, ')}"
        for fault in error.errors()[:10]
    ]
    return Problem(422, "invalid_request", printable(shorten("; ".join(faults), 1000)))


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json_bytes(value), status, headers, "application/json")


async def download_response(request: Request, chunks: AsyncIterator[bytes], headers: Mapping[str, str]) -> Response:
    """The first chunk is read now, so that a failure can still set the status. A later one breaks the connection."""
    first = await anext(chunks, b"")

    async def content() -> AsyncIterator[bytes]:
        if request.method != "HEAD":
            yield first
            async for chunk in chunks:
                yield chunk

    return StreamingResponse(content(), headers={**headers, "X-Content-Type-Options": "nosniff"})


def problem_document(problem: Problem) -> dict[str, Any]:
    title = HTTPStatus(problem.status).phrase
    head = {"type": "about:blank", "title": title, "status": problem.status, "detail": problem.detail}
    return {**head, "code": problem.code, **problem.members}


def problem_response(problem: Problem) -> Response:
    return Response(json_bytes(problem_document(problem)), problem.status, problem.headers, "application/problem+json")


def accepted_or_problem(problem: Problem) -> Response:
    """An open outcome is 202 on the gateway's own routes, since proxies and client libraries resend after a 5xx."""
    if problem.code != "outcome_unknown":
        return problem_response(problem)
    return json_response({"code": problem.code, "detail": problem.detail, **problem.members}, 202, problem.headers)


@dataclass(frozen=True)
class Route:
    """A handler, who may reach it, and how its protocol words an error."""

    method: str
    path: str
    handler: Callable[[RequestContext], Awaitable[Response]]
    access: Access = "member"
    word_problem: Callable[[Problem], Response] = problem_response
