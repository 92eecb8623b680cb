"""The JSON shapes of the gateway's own API."""

import dataclasses
import re
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from discovery import exact_json
from gateway.catalog import policy
from gateway.catalog.entries import Entry
from gateway.domain.calls import Call, NestedCall, Result
from gateway.domain.errors import Problem
from gateway.domain.files import File
from gateway.domain.identity import Caller
from gateway.domain.text import moment
from gateway.models.types import Usage
from gateway.runs.budgets import budget_problem
from gateway.runs.indexes import Approval
from gateway.runs.phrases import phrase
from gateway.runs.reports import PlanReport, branch_notices, plans_in, tool_names
from gateway.runs.state import Conversation, Exchange
from gateway.runs.updates import closing_notices, notices_at_rest, opening_notices, report_notices

Json = dict[str, Any]
Link = Callable[[File, Caller], str]
"""The URL of a file that this user owns."""

_MOST_QUESTIONS = 32
_FAILURE_STATUS = {"model_unavailable": 502, "invalid_answer": 502, "timeout": 504, "interrupted": 500, "internal": 500}


def result(value: Result) -> Json:
    view = {"outcome": value.outcome, "status": value.status, "body": value.body}
    if value.error:
        view["error"] = value.error
    if value.warnings:
        view["warnings"] = value.warnings
    if value.cut:
        view["cut"] = True
    if value.cached:
        view["cached"] = True
    if value.left_out:
        view["leftOut"] = True
    if value.undoable:
        view["undoable"] = True
    if value.headers:
        view["headers"] = value.headers
    if value.polls:
        view["polls"] = value.polls
    if value.receipt is not None:
        view["receipt"] = value.receipt
    if value.files:
        view["files"] = [_file(each) for each in value.files]
    return view


def _file(value: File) -> Json:
    return {"id": value.id, "name": value.name, "type": value.type, "size": value.size}


def files(values: Iterable[File], link: Link, owner: Caller) -> list[Json]:
    return [_file(each) | {"url": link(each, owner)} for each in values]


def files_member(values: Iterable[File], link: Link, owner: Caller) -> Json:
    return {"files": listed} if (listed := files(values, link, owner)) else {}


def markdown_links(exchange: Exchange, link: Link) -> str:
    """For clients that show only text. A name comes from a service, and must not become markup."""
    names = ((re.sub(r"([!-,/:-@\[-`{-~])", r"\\\1", each.name), each) for each in exchange.produced)
    return "\n\n".join(f"[{name}]({link(each, exchange.asked.scope.caller)})" for name, each in names)


def accepted(value: Call) -> Json:
    """The reply that began the job which is being followed."""
    assert value.accepted
    return result(value.accepted)


def call(value: Call) -> Json:
    view: Json = {"id": value.id, "name": value.name, "arguments": value.arguments}
    if value.repairs:
        view["repairs"] = value.repairs
    if value.writes or value.intent:
        view["effect"] = "write"
    if value.plan:
        view |= {"planId": value.plan.id, "step": value.index}
    if value.undoes:
        view["undoes"] = value.undoes
    if value.decision:
        view["approvedBy" if value.decision.approved else "deniedBy"] = value.decision.by
        view |= {"decisionReason": value.decision.reason} if value.decision.reason else {}
    if value.result:
        view |= {**result(value.result), "durationMs": round(value.result.seconds * 1000)}
    if value.accepted:
        view["accepted"] = accepted(value)
    if value.result and value.result.calls:
        view |= {"calls": [nested_call(each) for each in value.result.calls], "callCount": value.result.call_count}
    return view


def nested_call(value: NestedCall) -> Json:
    return dataclasses.asdict(value)


def pending_call(value: Call) -> Json:
    hold = value.hold
    assert hold
    undo = {"name": value.undo.name, "request": hold.undo.request} if value.undo and hold.undo else None
    return call(value) | {
        "planId": hold.plan or value.id,
        "confirm": hold.confirm,
        "request": hold.request,
        "expiresAt": moment(hold.expires_at),
        "approverRoles": hold.roles,
        "secondPerson": hold.second_person,
        "requestedAt": hold.asked_at and moment(hold.asked_at),
        "rule": hold.rule,
        "reasons": hold.reasons,
        "origins": hold.origins,
        "atomic": value.is_atomic,
        "undo": undo,
    }


def pending_for(viewer: Caller, requester: Caller, value: Call) -> Json:
    assert value.hold
    return pending_call(value) | {"mayApprove": policy.why_not_approver(viewer, requester, value.hold) is None}


def approval(value: Approval, viewer: Caller) -> Json:
    return pending_for(viewer, value.scope.caller, value.call) | {
        "updatedAt": value.changed_at and moment(value.changed_at),
        "callId": value.call.id,
        "approval": value.call.approval,
        "requestedBy": value.scope.caller.user,
        "agent": value.scope.agent,
        "conversationId": value.scope.conversation,
    }


def plan(value: PlanReport, message: str = "", shown: Container[str] | None = None) -> Json:
    """`shown` has the ids of the steps that someone other than the requester may see."""
    steps = [
        (pending_call(step) if step.waiting else call(step))
        | {"step": number, "tool": step.name, "callId": step.id, "standing": value.standing(step)}
        | ({"undo": call(undo)} if (undo := value.undos.get(step.id)) else {})
        for number, step in enumerate(value.steps)
        if shown is None or step.id in shown
    ]
    view = {"planId": value.id, "atomic": value.steps[0].is_atomic, "steps": steps}
    if outcome := value.outcome:
        return view | {"state": "ended", "outcome": outcome, "summary": value.sentences(message)}
    return view | {"state": "waiting" if any(step.waiting for step in value.steps) else "running"}


def plan_in_short(value: PlanReport) -> Json:
    """For a reply that lists the calls themselves beside it."""
    return {"planId": value.id, "outcome": value.outcome, "standing": value.numbers}


def plans(exchange: Exchange) -> Json:
    listed = [plan_in_short(it) for step in exchange.steps for it in plans_in(step.calls) if it.is_job]
    return {"plans": listed} if listed else {}


def questions(exchange: Exchange) -> list[str]:
    """What the approver is asked. A long plan is named, not listed."""
    waiting = [each for each in exchange.calls if each.waiting]
    if len(waiting) > _MOST_QUESTIONS:
        return [phrase("plan_held", exchange.asked.text, count=len(waiting), tools=tool_names(waiting))]
    return [each.hold.confirm for each in waiting if each.hold]


def agent_message(conversation: Conversation) -> str:
    exchange = conversation.exchange
    if exchange.asked.branch and conversation.phase != "awaiting_approval":
        return " ".join(branch_notices(conversation.calls, exchange.asked.text))
    if exchange.answer and exchange.asked.answer_schemas:
        return exchange.answer.text
    if exchange.answer:
        paragraphs = [exchange.answer.text]
    else:
        step = exchange.steps[-1] if exchange.steps else None
        said = step.spoke.text if step and step.spoke else ""
        paragraphs = [said, *questions(exchange)]
    return "\n\n".join(filter(None, [*paragraphs, *notices_at_rest(conversation)]))


def reply(conversation: Conversation, link: Link, viewer: Caller) -> Json:
    exchange = conversation.exchange
    pending = [pending_for(viewer, conversation.scope.caller, each) for each in conversation.calls if each.waiting]
    waits_for = "sign_in" if conversation.waits_for_token else "approval" if pending else "cancelled"
    stop = exchange.failure.code if exchange.failure else exchange.answer.stop if exchange.answer else waits_for
    return {
        "conversationId": conversation.scope.conversation,
        "agentMessage": agent_message(conversation),
        **(
            {"answer": exact_json.loads(exchange.answer.text)}
            if exchange.answer and exchange.asked.answer_schemas
            else {}
        ),
        "requiresConfirmation": bool(pending),
        "pendingToolCalls": pending,
        "toolCalls": [call(each) for each in exchange.calls if each.result],
        **plans(exchange),
        "withdrawnToolCalls": [call(each) for each in exchange.withdrew],
        "files": files(exchange.produced, link, conversation.scope.caller),
        "notices": opening_notices(exchange) + notices_at_rest(conversation),
        "stopReason": stop,
        "promptVersion": exchange.prompt_version,
        "fallback": _fallback(exchange),
        "usage": usage(exchange.usage),
        "traceId": conversation.scope.trace.id,
    }


def usage(counted: Usage) -> Json:
    return {
        "inputTokens": counted.input_tokens,
        "cachedInputTokens": counted.cached_input_tokens,
        "outputTokens": counted.output_tokens,
        "estimated": counted.estimated,
    }


def _fallback(exchange: Exchange) -> Json | None:
    answer = exchange.answer
    if answer is None or answer.fallback is None:
        return None
    return {"kind": answer.fallback, "ageSeconds": None if answer.age is None else round(answer.age)}


def failure(conversation: Conversation, members: Json | None = None) -> Problem | None:
    """A run that was cancelled did as it was told, so that is no error."""
    failed = conversation.exchange.failure
    if failed is None or failed.code == "cancelled":
        return None
    if failed.code == "budget_exceeded":
        return budget_problem(failed, members)
    if failed.code == "overloaded":
        return Problem(503, failed.code, failed.detail, members=members, headers={"Retry-After": "2"})
    return Problem(_FAILURE_STATUS[failed.code], failed.code, failed.detail, members=members)


def messages(exchanges: Iterable[Exchange], link: Link) -> Iterator[Json]:
    for exchange in exchanges:
        asked = exchange.asked
        attached = files_member(asked.files, link, asked.scope.caller)
        yield {"role": "user", "content": asked.text, "traceId": asked.scope.trace.id, **attached}
        for step in (it for it in exchange.steps if not it.was_rejected):
            message: Json = {"role": "assistant", "content": step.spoke.text if step.spoke else ""}
            if step.spoke and step.spoke.reasoning:
                message["reasoning"] = step.spoke.reasoning
            yield message | ({"toolCalls": [call(each) for each in step.calls]} if step.calls else {})
        if exchange.answer and exchange.answer.by != "model":
            yield {"role": "assistant", "content": exchange.answer.text}
        if exchange.failure:
            yield {"role": "error", "content": exchange.failure.detail}
        yield from ({"role": "notice", "content": text} for text in closing_notices(exchange))
        for report in exchange.reports:
            text = " ".join(report_notices([report], asked.text))
            yield {"role": "notice", "content": text, "toolCalls": [call(each) for each in report.calls]}


def tool(entry: Entry) -> Json:
    return {
        "name": entry.name,
        "description": entry.tool.description,
        "method": entry.tool.method,
        "path": entry.tool.path,
        "service": entry.service,
        "effect": "write" if entry.writes else "read",
        "inputSchema": entry.tool.compact_schema,
    }


def mcp_tool(entry: Entry) -> Json:
    writes = entry.writes or entry.wraps_a_call
    return {
        "name": entry.name,
        "description": entry.tool.shown_description,
        "inputSchema": entry.tool.compact_schema,
        "annotations": {
            "readOnlyHint": not writes,
            # A POST can cancel or pay as well as add, so no write is promised to be harmless.
            "destructiveHint": writes,
            "idempotentHint": not writes or entry.tool.idempotent,
        },
    }
