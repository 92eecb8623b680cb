"""`tools/list` and `tools/call`, and a call as an MCP result."""

import contextlib
from dataclasses import replace

from pydantic_core import from_json

from gateway.agent.plan_results import plan_result
from gateway.api import views
from gateway.api.http import RequestContext
from gateway.api.mcp.arguments import client_additions, without, written_arguments
from gateway.api.mcp.contents import file_contents
from gateway.api.mcp.elicitation import Elicitation
from gateway.api.mcp.messages import INVALID_PARAMS, Json, Params, RpcError
from gateway.calls.nested import Progress
from gateway.catalog import policy
from gateway.domain.calls import Call, CallRejected, Scope
from gateway.domain.errors import OutcomeUnknown, Problem
from gateway.domain.text import json_text, moment
from gateway.domain.trace import continue_trace
from gateway.runs.phrases import phrase
from gateway.runs.reports import PlanReport, plans_in, tool_names
from gateway.runs.run import Cursor
from gateway.sources import builtins
from gateway.store.database import StoreUnavailable

PAGE_SIZE = 100
_PLAN_TOKENS = 4000
_AFTER = "after:"
_KEY, _REASON = "toolway/idempotencyKey", "toolway/reason"


async def list_tools(context: RequestContext, cursor: str | None) -> Json:
    """By name, and a cursor names the last tool seen: a reload between pages skips and repeats nothing."""
    if cursor and not cursor.startswith(_AFTER):
        raise RpcError(INVALID_PARAMS, "This cursor did not come from tools/list.")
    tools, scope, after = context.gateway.tools, context.scope("mcp"), (cursor or "").removeprefix(_AFTER)
    await tools.settle()
    settings = tools.settings()
    offered = list(tools.offered(scope).values()) if policy.may_call_directly(settings.auth, scope) else []
    if settings.mcp.search_above is not None and len(offered) > settings.mcp.search_above:
        offered = [tools.builtins[name] for name in (builtins.SEARCH, builtins.DESCRIBE, builtins.CALL)]
    if settings.mcp.code and offered:
        own = tools.builtins
        offered = list({entry.name: entry for entry in (*offered, own[builtins.CODE], own[builtins.DESCRIBE])}.values())
    rest = sorted((entry for entry in offered if entry.name > after), key=lambda entry: entry.name)
    more = {"nextCursor": _AFTER + rest[PAGE_SIZE - 1].name} if len(rest) > PAGE_SIZE else {}
    return {"tools": [views.mcp_tool(entry) for entry in rest[:PAGE_SIZE]], **more}


async def call_tool(
    context: RequestContext, request: str, params: Params, elicitation: Elicitation, progress: Progress | None
) -> Json:
    """`request` is the whole message, as it came."""
    if params.name is None:
        raise RpcError(INVALID_PARAMS, "`name` is required.")
    conversations, meta = context.gateway.conversations, params.meta or {}
    request_key = _request_key(meta) or context.request_key
    texts = {key: value for key, value in meta.items() if isinstance(value, str)}
    scope = Scope(context.caller(), "mcp", continue_trace(texts if "traceparent" in texts else context.http.headers))
    try:
        text = written_arguments(request)
        added = await _added_by_client(context, scope, params.name, params.arguments or {})
        call, prepared = await conversations.check(scope, params.name, without(text, added) if added else text)
        if added:
            notes = [f"/{key}: left out, as the client adds it and the tool does not take it" for key in sorted(added)]
            call = replace(call, repairs=(*notes, *call.repairs))
        is_script, cursor = prepared.entry.builtin and prepared.entry.tool.short_name == builtins.CODE, None
        if params.request_state and (is_script or not prepared.is_plain_read):
            cursor = await _resumed(context, scope, call, params.request_state)
        elif is_script:
            cursor = await conversations.join(call, scope, request_key)
        if cursor is None and prepared.is_plain_read:
            call = await conversations.read(call, prepared, progress)
            if not (call.result and call.result.steps):
                return await _ended(context, call)
        cursor = cursor or await conversations.start_or_join(call, prepared, request_key, texts.get(_REASON))
        return await _see_through(context, scope, cursor, elicitation, progress)
    except CallRejected as rejection:
        if rejection.status == 404:
            raise RpcError(INVALID_PARAMS, str(rejection)) from None
        return _result(views.result(rejection.result))
    except (Problem, StoreUnavailable) as error:
        if isinstance(error, OutcomeUnknown) and error.accepted:
            note = "Its job will be followed later. Repeat this call with the same arguments to collect its result."
            return _result({**views.accepted(error.accepted), "callId": error.accepted.id, "note": note})
        return _trouble(context.problem(error))


async def _added_by_client(context: RequestContext, scope: Scope, name: str, arguments: Json) -> set[str]:
    """A key that the tool declares is always an argument."""
    tools, added = context.gateway.tools, client_additions(arguments)
    if not added:
        return added
    if name not in tools.catalog.entries:
        await tools.settle()
    try:
        signature = tools.find(name, scope).tool.signature
    except CallRejected:
        return set()  # The pipeline refuses this call, and logs it.
    return added - {*signature.schema["properties"], *signature.aliases}


def _request_key(meta: Json) -> str | None:
    """A key that was passed over in silence would let its write be made twice."""
    if (key := meta.get(_KEY)) is None:
        return None
    if type(key) not in (str, int):
        raise RpcError(INVALID_PARAMS, f"{_KEY} must be a string or an integer.")
    return str(key)


async def _resumed(context: RequestContext, scope: Scope, call: Call, call_id: str) -> Cursor:
    now = await context.gateway.conversations.repeats.direct_call(scope, call_id)
    if now is not None:
        stored = now.conversation.calls[0]
        if (stored.name, stored.arguments) == (call.name, call.arguments):
            return now
    raise RpcError(INVALID_PARAMS, "This requestState does not belong to this call.")


async def _see_through(
    context: RequestContext, scope: Scope, cursor: Cursor, elicitation: Elicitation, progress: Progress | None
) -> Json:
    """Wait for a stored call to rest, ask the client's user for any approval that they may give, and word the end."""
    conversations, approvals, caller = context.gateway.conversations, context.gateway.approvals, scope.caller
    is_new = cursor.run is not None
    if not is_new:
        cursor = await approvals.carry_on(caller, "mcp", cursor.key) or cursor
    state = await conversations.rest(cursor, progress)
    earlier = not is_new and not state.open_calls
    theirs = [
        it for it in state.calls if it.waiting and it.hold and not policy.why_not_approver(caller, caller, it.hold)
    ]
    if theirs:
        if question := elicitation.question(theirs, state.calls[0].id):
            return question
        # Someone may decide in the console while this client's user is being asked.
        cursor = Cursor(cursor.key, state)
        if verdict := await elicitation.verdict(theirs):
            try:
                verdicts, ends_plan = {it.id: verdict for it in theirs}, bool(theirs[0].plan) and not verdict.approved
                cursor = await approvals.decide(caller, "mcp", verdicts, ends_plan=ends_plan)
            except Problem as problem:
                if problem.code != "already_decided":
                    raise
        state = await conversations.rest(cursor, progress)
    if open_calls := state.open_calls:
        return _waiting(context, open_calls)
    # A client that has left will send its request again, and must then get this result.
    if not await context.http.is_disconnected():
        await conversations.repeats.hand_over(cursor.key)
    plan = next((plan for plan in plans_in(state.calls) if plan.is_job), None)
    return await _ended(context, state.calls[0], earlier, plan)


async def _ended(context: RequestContext, call: Call, earlier: bool = False, plan: PlanReport | None = None) -> Json:
    assert call.result
    view = {**views.result(call.result), "callId": call.id}
    view |= views.files_member(call.result.files, context.file_link, context.caller())
    if plan:
        view |= {"outcome": plan.outcome, "planId": plan.id, "plan": plan_result(plan, _PLAN_TOKENS)}
    if call.repairs:
        view["repairs"] = call.repairs
    if call.result.outcome == "unknown":
        view["note"] = phrase("unknown", "", tool=call.name) + " Repeating it needs a person's approval."
    elif call.result.outcome == "accepted":
        view["note"] = phrase("unfinished", "", tool=call.name) + " Do not repeat it."
    elif earlier:
        view["note"] = "This is the result of the same call, made earlier. It was not run again."
    value = _result(view)
    value["content"] += [content async for content in file_contents(context, call.result)]
    return value


def _waiting(context: RequestContext, open_calls: list[Call]) -> Json:
    held = [call for call in open_calls if call.waiting]
    call = (held or open_calls)[0]
    if call.hold is None or call.decision:
        note = "Not run yet: it waits for a fresh access token. Sign in again, then repeat this call."
        return _result({"outcome": "pending", "callId": call.id, "note": note})
    url = context.url(f"/v1/approvals/{call.hold.plan if call.plan else call.id}")
    note = (
        f"Not run yet: a person must approve it, in the console at {context.url('/')} or at {url} . "
        "Afterwards, repeat this call with the same arguments to collect its result."
    )
    confirm = phrase("plan_held", "", count=len(held), tools=tool_names(held)) if call.plan else call.hold.confirm
    ids = {"callId": call.id, "planId": call.hold.plan or call.id, "approvalUrl": url}
    return _result(
        {"outcome": "pending", **ids, "expiresAt": moment(call.hold.expires_at), "confirm": confirm, "note": note}
    )


def _trouble(problem: Problem) -> Json:
    """No `outcome`: the gateway may have failed before the call or after it."""
    wait = {"retryAfter": int(problem.headers["Retry-After"])} if "Retry-After" in problem.headers else {}
    return _result({"error": problem.detail, "code": problem.code, **problem.members, **wait})


def _result(view: Json) -> Json:
    text = json_text(view)
    value: Json = {
        "content": [{"type": "text", "text": text}],
        "isError": view.get("outcome") not in ("done", "accepted"),
    }
    # The official client cannot read half a surrogate pair or very deep nesting, other than as text. The brackets
    # stand for the levels that the envelope adds.
    with contextlib.suppress(ValueError):
        from_json(f"[[[{text}]]]")
        value["structuredContent"] = view
    return value
