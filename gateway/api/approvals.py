"""Held calls, whichever door they came through."""

from typing import Annotated

from pydantic import Field, StrictBool
from starlette.responses import Response

from gateway.agent.approvals import Verdict
from gateway.agent.rules import outcome_sentence
from gateway.api import chat, tools, views
from gateway.api.http import Body, Route, Visit, json_response
from gateway.calls import policy
from gateway.identity import Identifier


class DecisionRequest(Body):
    approved: StrictBool
    reason: Annotated[str, Field(max_length=2000)] | None = None
    user_id: Identifier | None = None


async def list_approvals(visit: Visit) -> Response:
    waiting = await visit.gateway.desk.approvals.waiting(visit.caller())
    return json_response({"approvals": [views.approval(approval) for approval in waiting]})


async def get_approval(visit: Visit) -> Response:
    desk, caller = visit.gateway.desk, visit.caller()
    key, approval = await desk.approvals.find(caller, visit.path("call_id"))
    await desk.approvals.carry_on(caller, "api", key)
    return json_response(views.approval(approval))


async def decide(visit: Visit) -> Response:
    body, desk, call_id = await visit.body(DecisionRequest), visit.gateway.desk, visit.path("call_id")
    caller = visit.caller(body.user_id)
    cursor = await desk.approvals.decide(caller, "api", {call_id: Verdict(body.approved, body.reason)})
    scope = cursor.conversation.scope
    if scope.agent is None:
        return await tools.answer(visit, cursor)
    if policy.is_requester(caller, scope.caller):
        return await chat.answer(visit, cursor)
    # Someone else's approver learns what became of this call, and nothing more of the conversation.
    exchange = (await desk.rest(cursor)).exchange
    ended = [call for call in exchange.calls if call.id == call_id and call.result]
    return json_response(
        {
            "conversationId": scope.conversation,
            "agentMessage": "".join(outcome_sentence(call, exchange.asked.text) for call in ended),
            "requiresConfirmation": False,
            "pendingToolCalls": [],
            "toolCalls": [views.call(call) for call in ended],
            "traceId": scope.trace.id,
        }
    )


ROUTES = [
    Route("GET", "/v1/approvals", list_approvals, "chat"),
    Route("GET", "/v1/approvals/{call_id}", get_approval, "chat"),
    Route("POST", "/v1/approvals/{call_id}", decide, "chat"),
]
