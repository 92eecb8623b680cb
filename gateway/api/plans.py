"""Plans that a program submits, and what can be asked of any plan or call afterwards."""

from collections.abc import Container
from typing import Annotated, Any

from pydantic import Field, StrictBool
from starlette.responses import Response

from discovery import exact_json
from gateway.api import chat, tools, views
from gateway.api.http import Body, Reason, RequestContext, Route, accepted_or_problem, json_response, validated
from gateway.domain.errors import Problem
from gateway.domain.plans import MOST_STEPS
from gateway.domain.text import moment
from gateway.runs.reports import plans_in
from gateway.runs.run import Cursor
from gateway.settings.auth import Identifier


class PlanStep(Body):
    """One call of a plan."""

    tool: str
    arguments: dict[str, Any] = {}


class PlanRequest(Body):
    """Calls to make in order, under one approval."""

    steps: Annotated[list[PlanStep], Field(min_length=1, max_length=MOST_STEPS)]
    atomic: StrictBool = False
    reason: Reason | None = None
    user_id: Identifier | None = None


class ResumeRequest(Body):
    """The steps to go on without."""

    left_out: Annotated[list[str], Field(alias="except", max_length=MOST_STEPS)] = []


async def submit(context: RequestContext) -> Response:
    try:
        # Not by pydantic, which would round a long decimal.
        body = validated(PlanRequest, exact_json.loads(await context.text()))
    except (ValueError, RecursionError) as error:
        raise Problem(422, "invalid_request", f"The body is not JSON: {error}.") from None
    scope, steps = context.scope("rest", user_id=body.user_id), [(step.tool, step.arguments) for step in body.steps]
    chat.check_stream_query(context)
    with tools.as_problem():
        cursor = await context.gateway.plans.submit(scope, steps, body.atomic, body.reason, context.request_key)
    return await answer(context, cursor)


async def answer(context: RequestContext, cursor: Cursor, shown: Container[str] | None = None) -> Response:
    """`shown` has the steps that an approver other than the requester may see."""
    if context.wants_stream and shown is None:
        return await chat.answer(context, cursor)
    conversation = await context.gateway.conversations.rest(cursor)
    [plan] = plans_in(conversation.calls)
    view = views.plan(plan, conversation.exchange.asked.text, shown)
    if plan.outcome:
        return json_response(view)
    held = [step for step in plan.steps if step.waiting and (shown is None or step.id in shown)]
    if not (holds := [step.hold for step in held if step.hold]):
        return json_response(view, 202, {"Location": context.url(f"/v1/plans/{plan.id}")})
    url, expires_at = context.url(f"/v1/approvals/{holds[0].plan}"), min(hold.expires_at for hold in holds)
    waiting = {
        "approvalUrl": url,
        "expiresAt": moment(expires_at),
        "pendingToolCalls": list(map(views.pending_call, held)),
    }
    return json_response(view | waiting, 202, {"Location": url})


async def get_plan(context: RequestContext) -> Response:
    plans, caller = context.gateway.plans, context.caller()
    found = await plans.find(caller, context.path("plan_id"))
    await context.gateway.approvals.carry_on(caller, "api", found.now.key)
    return json_response(views.plan(plans.exposed(found), found.exchange.asked.text))


async def cancel(context: RequestContext) -> Response:
    found = await context.gateway.plans.cancel(context.caller(), context.path("plan_id"))
    return json_response(views.plan(context.gateway.plans.exposed(found), found.exchange.asked.text))


async def resume(context: RequestContext) -> Response:
    body = await context.body(ResumeRequest, may_be_empty=True)
    chat.check_stream_query(context)
    with tools.as_problem():
        cursor = await context.gateway.plans.resume(context.scope("rest"), context.path("plan_id"), body.left_out)
    return await answer(context, cursor)


async def undo(context: RequestContext) -> Response:
    with tools.as_problem():
        cursor = await context.gateway.plans.undo(context.scope("rest"), context.path("id"))
    return await tools.answer(context, cursor)


ROUTES = [
    Route("POST", "/v1/plans", submit, "member", accepted_or_problem),
    Route("GET", "/v1/plans/{plan_id}", get_plan, "chat"),
    Route("POST", "/v1/plans/{plan_id}/cancel", cancel, "chat"),
    Route("POST", "/v1/plans/{plan_id}/resume", resume, "chat", accepted_or_problem),
    Route("POST", "/v1/calls/{id}/undo", undo, "chat", accepted_or_problem),
]
