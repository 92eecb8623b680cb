"""Listing tools, and calling one without a model."""

import asyncio

from pydantic import PositiveInt
from starlette.responses import Response

from gateway.agent.runner import Cursor
from gateway.api import views
from gateway.api.http import Body, Route, Visit, json_response
from gateway.calls.listing import tool_view
from gateway.calls.values import Call, Refusal
from gateway.errors import Problem


class ToolQuery(Body):
    q: str = ""
    limit: PositiveInt | None = None


async def list_tools(visit: Visit) -> Response:
    query, desk = visit.query(ToolQuery), visit.gateway.desk
    await desk.registry.settle()
    scope = visit.scope("rest")
    if query.q.strip():
        best = await visit.gateway.finder.search(scope, query.q, query.limit or 20)
    else:
        best = list(desk.path.offered(scope).values())[: query.limit]
    # Thousands of schemas take a while to make.
    listed = await asyncio.to_thread(lambda: [tool_view(entry) for entry in best])
    return json_response({"tools": listed})


async def call_tool(visit: Visit) -> Response:
    try:
        started = await visit.gateway.desk.call(
            visit.scope("rest"), visit.path("name"), await visit.text(), request_key=visit.request_key
        )
    except Refusal as refusal:
        code = {404: "not_found", 422: "invalid_call"}.get(refusal.status, "forbidden")
        raise Problem(refusal.status, code, str(refusal), members=refusal.result.body) from None
    return await answer(visit, started)


async def answer(visit: Visit, started: Call | Cursor) -> Response:
    call = started if isinstance(started, Call) else (await visit.gateway.desk.rest(started)).calls[0]
    if call.result:
        repairs = {"repairs": call.repairs} if call.repairs else {}
        return json_response({**views.result(call.result), "callId": call.id, **repairs})
    if call.hold is None:
        # Only a resumed run gets here: it waits for its requester's token.
        return json_response({"callId": call.id}, 202, {"Location": visit.url(f"/v1/conversations/{call.id}")})
    url = visit.url(f"/v1/approvals/{call.id}")
    held = {"callId": call.id, "approvalUrl": url, "expiresAt": views.moment(call.hold.expires_at)}
    return json_response({**held, "confirm": call.hold.confirm, "request": call.hold.request}, 202, {"Location": url})


ROUTES = [Route("GET", "/v1/tools", list_tools), Route("POST", "/v1/tools/{name}", call_tool)]
