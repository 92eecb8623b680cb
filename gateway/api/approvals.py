"""Held calls, whichever door they came through."""

from typing import Annotated, Literal

from pydantic import Field, StrictBool
from starlette.responses import Response

from gateway.agent.rules import outcome_sentence
from gateway.api import chat, live, plans, tools, views
from gateway.api.approval_lists import approvals_page
from gateway.api.http import Body, Reason, RequestContext, Route, accepted_or_problem, json_response
from gateway.catalog import policy
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.domain.plans import MOST_STEPS, PLAN_PREFIX
from gateway.runs.approvals import Verdict
from gateway.runs.reports import plans_in
from gateway.runs.run import Cursor
from gateway.settings.auth import Identifier


class DecisionRequest(Body):
    """An approver's yes or no to a held call, or to all those of a plan."""

    approved: StrictBool
    reason: Reason | None = None
    left_out: Annotated[list[str], Field(alias="except", max_length=MOST_STEPS)] = []
    only: Annotated[list[str], Field(min_length=1, max_length=MOST_STEPS)] | None = None
    user_id: Identifier | None = None


class ApprovalQuery(Body):
    """Which page of approvals to list."""

    live: bool = False
    status: Literal["pending", "decided"] = "pending"
    limit: Annotated[int, Field(ge=1, le=MOST_STEPS)] = MOST_STEPS
    after: Annotated[str, Field(pattern=r"^[0-9]{1,12}(\.[0-9]{1,20})?_[A-Za-z0-9_]{1,128}$")] | None = None


async def list_approvals(context: RequestContext) -> Response:
    # This route has always let other parameters pass, such as those that defeat a cache.
    query = context.query(ApprovalQuery, only_known=True)
    at, _, call_id = (query.after or "").partition("_")
    after = (float(at), call_id) if query.after else None
    if query.live:
        return live.stream(context, live.approvals(context, context.caller()))
    page = await approvals_page(context, context.caller(), query.status == "pending", after, query.limit)
    return json_response(page.view)


async def get_approval(context: RequestContext) -> Response:
    approvals, caller, name = context.gateway.approvals, context.caller(), context.path("call_id")
    if name.startswith(PLAN_PREFIX):
        key, held = await approvals.of_plan(caller, name)
        view: views.Json = {"planId": name, "approvals": [views.approval(approval, caller) for approval in held]}
    else:
        key, approval = await approvals.find(caller, name)
        view = views.approval(approval, caller)
    await approvals.carry_on(caller, "api", key)
    return json_response(view)


async def decide(context: RequestContext) -> Response:
    body, name, approvals = await context.body(DecisionRequest), context.path("call_id"), context.gateway.approvals
    caller, verdict = context.caller(body.user_id), Verdict(body.approved, body.reason)
    chat.check_stream_query(context)
    if name.startswith(PLAN_PREFIX):
        cursor, decided = await approvals.decide_plan(caller, "api", name, verdict, body.left_out, body.only)
    elif body.left_out or body.only:
        raise Problem(422, "invalid_request", "`except` and `only` go with a plan's id, and this is a call's.")
    else:
        cursor, decided = await approvals.decide(caller, "api", {name: verdict}), [name]
    return await _answer(context, caller, cursor, set(decided))


async def _answer(context: RequestContext, caller: Caller, cursor: Cursor, decided: set[str]) -> Response:
    """Answer a decision as the request that was held would have been answered."""
    scope, calls = cursor.conversation.scope, cursor.conversation.calls
    is_requester = policy.is_requester(caller, scope.caller)
    if scope.agent is None or scope.door == "rest":
        if calls[-1].plan is None:
            return await tools.answer(context, cursor)
        theirs = {call.id for call in calls if call.hold and policy.may_see(caller, scope.caller, call.hold)}
        return await plans.answer(context, cursor, None if is_requester else theirs)
    if is_requester:
        return await chat.answer(context, cursor)
    return await _answer_another_approver(context, cursor, decided)


async def _answer_another_approver(context: RequestContext, cursor: Cursor, decided: set[str]) -> Response:
    """An approver who did not ask learns what became of the decided calls, and nothing more of the conversation."""
    scope = cursor.conversation.scope
    exchange = (await context.gateway.conversations.rest(cursor)).exchange
    ended = [call for call in exchange.calls if (call.undoes or call.id) in decided and call.result]
    found = (plan for step in exchange.steps for plan in plans_in(step.calls))
    plan = next((it for it in found if it.is_job and it.outcome and any(step.id in decided for step in it.steps)), None)
    if plan and len(ended) > 1:
        said = plan.sentences(exchange.asked.text)
    else:
        said = " ".join(outcome_sentence(call, exchange.asked.text) for call in ended)
    return json_response(
        {
            "conversationId": scope.conversation,
            "agentMessage": said,
            "requiresConfirmation": False,
            "pendingToolCalls": [],
            "toolCalls": [views.call(call) for call in ended],
            **({"plans": [views.plan_in_short(plan)]} if plan else {}),
            "traceId": scope.trace.id,
        }
    )


ROUTES = [
    Route("GET", "/v1/approvals", list_approvals, "chat"),
    Route("GET", "/v1/approvals/{call_id}", get_approval, "chat"),
    Route("POST", "/v1/approvals/{call_id}", decide, "chat", accepted_or_problem),
]
