"""Listing tools, and calling one without a model."""

import asyncio
import contextlib
from collections.abc import Iterator

from pydantic import PositiveInt
from starlette.responses import Response

from gateway.agent.search.typed import with_word_starts
from gateway.api import views
from gateway.api.http import Body, RequestContext, Route, accepted_or_problem, json_response
from gateway.catalog.entries import Entry
from gateway.domain.calls import Call, CallRejected
from gateway.domain.errors import OutcomeUnknown, Problem, not_found
from gateway.domain.files import HANDLE_PREFIX
from gateway.domain.text import moment
from gateway.runs.run import Cursor


class ToolQuery(Body):
    """A search among the caller's tools."""

    q: str = ""
    limit: PositiveInt | None = None


async def list_tools(context: RequestContext) -> Response:
    query, scope, tools = context.query(ToolQuery), context.scope("rest"), context.gateway.tools
    await tools.settle()
    if query.q.strip():
        limit = query.limit or 20
        ranked = await context.gateway.search.search(scope, query.q, limit)
        best = (await asyncio.to_thread(with_word_starts, query.q, ranked, tools.offered(scope).values()))[:limit]
    else:
        best = list(tools.offered(scope).values())[: query.limit]
    # Thousands of schemas take a while to make.
    listed = await asyncio.to_thread(lambda: [views.tool(entry) for entry in best])
    return json_response({"tools": listed})


async def get_tool(context: RequestContext) -> Response:
    scope, tools = context.scope("rest"), context.gateway.tools
    await tools.settle()
    if (entry := tools.offered(scope).get(context.path("name"))) is None:
        raise not_found("tool")
    return json_response(await asyncio.to_thread(_in_full, entry))


def _in_full(entry: Entry) -> dict[str, object]:
    # A body of text can be a stored file too, which its schema does not say.
    takes_file = bool(entry.tool.file_pointers({"body": HANDLE_PREFIX + "0" * 20}))
    form = {"fullSchema": entry.tool.signature.schema, "bodyTakesFile": takes_file}
    return {**views.tool(entry), **form, "secret": entry.secret.field_names}


async def call_tool(context: RequestContext) -> Response:
    scope, name, reason = context.scope("rest"), context.path("name"), context.http.query_params.get("reason")
    with as_problem():
        started = await context.gateway.conversations.call(
            scope, name, await context.text(), request_key=context.request_key, reason=reason
        )
    return await answer(context, started)


@contextlib.contextmanager
def as_problem() -> Iterator[None]:
    try:
        yield
    except CallRejected as rejection:
        code = {404: "not_found", 422: "invalid_call"}.get(rejection.status, "forbidden")
        raise Problem(rejection.status, code, str(rejection), members=rejection.result.body) from None


async def answer(context: RequestContext, started: Call | Cursor) -> Response:
    try:
        if isinstance(started, Call):
            call, owner = started, context.caller()
        else:
            conversation = await context.gateway.conversations.rest(started)
            call, owner = conversation.calls[0], conversation.scope.caller
    except OutcomeUnknown as error:
        if error.accepted is None:
            raise
        where = context.problem(error).members["statusUrl"]
        return json_response({**views.accepted(error.accepted), "callId": error.accepted.id, "statusUrl": where})
    if call.result:
        repairs = {"repairs": call.repairs} if call.repairs else {}
        files = views.files_member(call.result.files, context.file_link, owner)
        return json_response({**views.result(call.result), **files, "callId": call.id, **repairs})
    if call.hold is None:
        # Only a resumed run gets here: it waits for its requester's token.
        return json_response({"callId": call.id}, 202, {"Location": context.url(f"/v1/conversations/{call.id}")})
    url = context.url(f"/v1/approvals/{call.id}")
    held = {
        "callId": call.id,
        "planId": call.hold.plan or call.id,
        "approvalUrl": url,
        "expiresAt": moment(call.hold.expires_at),
    }
    return json_response({**held, "confirm": call.hold.confirm, "request": call.hold.request}, 202, {"Location": url})


ROUTES = [
    Route("GET", "/v1/tools", list_tools),
    Route("GET", "/v1/tools/{name}", get_tool),
    Route("POST", "/v1/tools/{name}", call_tool, "member", accepted_or_problem),
]
