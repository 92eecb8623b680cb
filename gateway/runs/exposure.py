"""`expose: names`: what is left of a run for an end user to see. A held call stays whole for its approver."""

from collections.abc import Iterable
from dataclasses import replace

from gateway.domain.calls import Call, Result, Scope
from gateway.models.types import Reasoning
from gateway.runs import events as ev
from gateway.runs.feed import CallPiece, CallProgress, Item, Recorded
from gateway.runs.state import Conversation, Exchange, Step
from gateway.settings.root import Settings


def conceals(settings: Settings, scope: Scope) -> bool:
    agent = settings.agents.get(scope.agent or "")
    return scope.agent is not None and (agent is None or agent.expose == "names")


def concealed_call(call: Call) -> Call:
    call = replace(call, result=call.result and _bare(call.result), accepted=call.accepted and Result("accepted"))
    return replace(call, arguments=call.arguments if call.waiting else {}, repairs=(), refused_text=None)


def _bare(result: Result) -> Result:
    return Result(
        result.outcome,
        seconds=result.seconds,
        blocked_by=result.blocked_by,
        left_out=result.left_out,
        undoable=result.undoable,
        memory=result.memory,
        # A service's reply stays hidden as a file too. What a script saved or returned is meant for the user.
        files=result.files if result.status is None else (),
    )


def _concealed_report(report: ev.Reported) -> ev.Reported:
    return replace(report, calls=tuple(map(concealed_call, report.calls)))


def _without_reasoning(spoke: ev.ModelResponded) -> ev.ModelResponded:
    # Reasoning quotes arguments and results freely.
    return replace(spoke, reasoning="", withheld="", correction="")


def concealed_exchange(exchange: Exchange) -> Exchange:
    steps = tuple(
        Step(step.spoke and _without_reasoning(step.spoke), tuple(map(concealed_call, step.calls)))
        for step in exchange.steps
    )
    return replace(
        exchange,
        steps=steps,
        withdrew=tuple(map(concealed_call, exchange.withdrew)),
        left_waiting=tuple(map(concealed_call, exchange.left_waiting)),
        reports=tuple(map(_concealed_report, exchange.reports)),
        news=tuple(map(_concealed_report, exchange.news)),
    )


def concealed(conversation: Conversation) -> Conversation:
    return replace(conversation, past=(), latest=conversation.latest and concealed_exchange(conversation.latest))


def concealed_items(items: Iterable[Item]) -> list[Item]:
    return [
        _record(item) if isinstance(item, Recorded) else item
        for item in items
        if not isinstance(item, CallPiece | CallProgress | Reasoning)
    ]


def _record(record: Recorded) -> Recorded:
    conversation, event = record.conversation, record.event
    if isinstance(event, ev.CallEvent) and (call := conversation.call(event.call)):
        # A listener needs only that call. Concealing all of a long plan at each of its events would be quadratic.
        exchange = conversation.exchange
        conversation = replace(
            conversation, latest=Exchange(exchange.asked, exchange.seq, steps=(Step(None, (call,)),))
        )
    conversation = concealed(conversation)
    if isinstance(event, ev.Requested):
        event = ev.Requested(conversation.calls)
    elif isinstance(event, ev.Added | ev.Reported):
        event = replace(event, calls=tuple(map(concealed_call, event.calls)))
    elif isinstance(event, ev.ModelResponded):
        event = _without_reasoning(event)
    return Recorded(event, conversation, record.at)
