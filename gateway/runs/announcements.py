"""The webhooks that a run's events give rise to. They hold ids, names and links, and no argument or result. No I/O."""

import collections
import uuid
from collections.abc import Iterator, Sequence
from typing import Any

from gateway.domain.calls import Call, Scope
from gateway.domain.text import digest, json_text, moment
from gateway.runs import events as ev
from gateway.runs.feed import Recorded
from gateway.runs.reports import PlanReport, plan_id, plans_in
from gateway.runs.state import Conversation
from gateway.settings.root import Settings
from gateway.settings.webhooks import EventType, Webhook
from gateway.store.outbox import Message

Json = dict[str, Any]


def receiver_of(webhook: Webhook) -> str:
    return digest("webhook", webhook.url.get_secret_value())


def messages(settings: Settings, records: Sequence[Recorded]) -> list[Message]:
    """For the events of one commit."""
    found = []
    for kind, record, data in _announcements(records, settings.public_url or "") if settings.webhooks else ():
        body = json_text({"type": kind, "timestamp": moment(record.at), "data": _who(record.conversation.scope) | data})
        name = f"msg_{uuid.uuid4().hex}"
        found += [Message(name, receiver_of(each), body) for each in settings.webhooks if kind in each.events]
    return found


def _announcements(records: Sequence[Recorded], address: str) -> Iterator[tuple[EventType, Recorded, Json]]:
    """Calls that are held or decided together make one webhook, so that a long plan does not flood its approver."""
    approvals: dict[tuple[EventType, str], list[tuple[Recorded, Call]]] = collections.defaultdict(list)
    others: list[tuple[EventType, Recorded, Json]] = []
    for record in records:
        event, state = record.event, record.conversation
        call = state.call(event.call) if isinstance(event, ev.CallEvent) else None
        if call and call.hold and (kind := _approval_event(event, call)):
            approvals[kind, call.hold.plan or call.id].append((record, call))
        if isinstance(event, ev.Finished) and call and call.outcome == "unknown":
            others.append(("call.unknown", record, {"callId": call.id, "tool": call.name}))
        elif isinstance(event, ev.Answered) and not state.exchange.is_direct:
            others.append(("conversation.answered", record, {}))
    for (kind, name), calls in approvals.items():
        yield kind, calls[-1][0], _approval(name, [call for _, call in calls], address)
    for record, plan in ended_plans(records):
        data: Json = {"planId": plan.id, "outcome": plan.outcome, "standing": plan.numbers}
        yield "plan.finished", record, data | {"planUrl": f"{address}/v1/plans/{plan.id}"}
    yield from others


def ended_plans(records: Sequence[Recorded]) -> Iterator[tuple[Recorded, PlanReport]]:
    """It takes a whole commit, since the undos of a step that failed are added after that step's end."""
    plans: dict[str, tuple[Recorded, str]] = {}
    for record in records:
        event, state = record.event, record.conversation
        if isinstance(event, ev.Finished) and (call := state.call(event.call)) and (call.plan or call.writes):
            plans[plan_id(state.calls, call)] = record, call.id
        elif isinstance(event, ev.Added):
            plans.pop(plan_id(state.calls, event.calls[0]), None)
    for name, (record, call_id) in plans.items():
        if plan := _ended_plan(record.conversation, name, call_id):
            yield record, plan


def _approval_event(event: ev.Event, call: Call) -> EventType | None:
    if isinstance(event, ev.Held | ev.Decided):
        return "approval.requested" if isinstance(event, ev.Held) else "approval.decided"
    if isinstance(event, ev.Finished) and not call.decision:
        return "approval.expired" if call.outcome == "expired" else "approval.decided"
    return None


def _approval(name: str, calls: Sequence[Call], address: str) -> Json:
    holds = [call.hold for call in calls if call.hold]
    return {
        "planId": name,
        "callId": calls[0].id,
        "calls": [
            {
                "id": call.id,
                "tool": call.name,
                "approval": call.approval,
                "decidedBy": call.decision and call.decision.by,
            }
            for call in calls
        ],
        "approverRoles": sorted({role for hold in holds for role in hold.roles}),
        "secondPerson": any(hold.second_person for hold in holds),
        "expiresAt": moment(min(hold.expires_at for hold in holds)),
        "approvalUrl": f"{address}/v1/approvals/{name if len(calls) > 1 else calls[0].id}",
        "consoleUrl": f"{address}/#/approvals",
    }


def _ended_plan(state: Conversation, name: str, call_id: str) -> PlanReport | None:
    place = (state.place(call_id) or 0) + 1
    # Looking at the next step first keeps a long plan from being read whole at each of its steps.
    if any(
        it.result is None and it.writes and plan_id(state.calls, it) == name for it in state.calls[place : place + 1]
    ):
        return None
    return next((plan for plan in plans_in(state.calls) if plan.id == name and plan.is_job and plan.outcome), None)


def _who(scope: Scope) -> Json:
    caller = scope.caller
    names = {"tenant": caller.tenant, "requestedBy": caller.user, "agent": scope.agent}
    return names | {"conversationId": scope.conversation, "traceId": scope.trace.id}
