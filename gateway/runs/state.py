"""A conversation's state: a pure fold over its events.

Two tables say which event may come when: `MOVES` for the conversation, and `CALL_MOVES` for each of its calls. An event
is applied before it is stored, so one that a table forbids never reaches the log.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from discovery import exact_json
from gateway.domain.calls import SENT_OUTCOMES, Call, CallState, Result, Scope
from gateway.domain.files import File
from gateway.domain.secrets import Secrets
from gateway.models.types import Usage
from gateway.runs import events as ev

Phase = Literal["idle", "planning", "thinking", "awaiting_approval", "calling", "answering", "failed"]


def _working(phase: Phase, **moves: Phase) -> dict[str, Phase]:
    return {"resumed": phase, "remembered": phase, "failed": "failed", **moves}


_MESSAGE: dict[str, Phase] = {"asked": "planning", "redone": "planning"}
_OF_A_CALL: dict[str, Phase] = dict.fromkeys(
    ("added", "judged", "resolved", "held", "decided", "sending", "accepted", "finished"), "calling"
)
MOVES: dict[Phase, dict[str, Phase]] = {
    "idle": {**_MESSAGE, "reported": "idle"},
    "failed": {**_MESSAGE, "reported": "failed"},
    "planning": _working("planning", thinking="thinking", requested="calling", drafted="answering"),
    "thinking": _working("thinking", spoke="thinking", requested="calling", drafted="answering"),
    "calling": _working("calling", **_OF_A_CALL, paused="awaiting_approval", thinking="thinking", drafted="answering"),
    "awaiting_approval": {
        **_MESSAGE,
        "decided": "calling",
        "returned": "calling",
        "finished": "awaiting_approval",
        "detached": "awaiting_approval",
        "reported": "awaiting_approval",
        "drafted": "answering",
        "failed": "failed",
    },
    "answering": _working("answering", answered="idle"),
}
# A call is `finished` with an outcome that can follow a request to its service, and `dropped` with any other.
_ANSWERED: dict[str, CallState] = {"accepted": "accepted", "finished": "finished", "dropped": "finished"}
CALL_MOVES: dict[CallState, dict[str, CallState]] = {
    "requested": {"judged": "requested", "resolved": "requested", "held": "held", "sending": "sending", **_ANSWERED},
    "held": {"approved": "approved", "denied": "denied", "dropped": "finished"},
    "approved": {"resolved": "approved", "sending": "sending", **_ANSWERED},
    "denied": {"dropped": "finished"},
    "sending": _ANSWERED,
    "accepted": {"finished": "finished"},
    "finished": {},
}
AT_REST = frozenset({"idle", "awaiting_approval", "failed"})

SNAPSHOT_FORMAT = 2
"""Raise it when `Conversation` changes: snapshots of another format are ignored, and the events read."""

# Old exchanges leave in blocks, so that the prompt's start, and with it the provider's cache, rarely changes.
_MOST_EXCHANGES, _EXCHANGES_KEPT = 100, 75

_PENDING = Result("pending", error="Not sent yet: it waits for someone else's approval.")


class IllegalMove(Exception):
    """An event that the state tables do not allow here."""


@dataclass(frozen=True, slots=True)
class Step:
    """One turn of the model, or the calls of a rule."""

    spoke: ev.ModelResponded | None = None
    calls: tuple[Call, ...] = ()
    places: dict[str, int] = field(default_factory=dict, repr=False, compare=False)
    """Each call's position, by its id. It is handed on from state to state, so an event costs the same in any plan."""

    def __post_init__(self) -> None:
        if len(self.places) != len(self.calls):
            object.__setattr__(self, "places", {call.id: place for place, call in enumerate(self.calls)})

    @property
    def was_rejected(self) -> bool:
        """Whether it gave an answer that did not fit its schema."""
        return bool(self.spoke and self.spoke.correction)

    @property
    def own_calls(self) -> list[Call]:
        """Without the steps that its scripts planned, and without undos."""
        return [call for call in self.calls if not call.script and not call.is_planned_undo]


@dataclass(frozen=True, slots=True)
class Exchange:
    """One message and all that came of it."""

    asked: ev.Asked
    seq: int
    withdrew: tuple[Call, ...] = ()
    """The calls that were waiting for approval, and that this message withdrew."""
    steps: tuple[Step, ...] = ()
    rule: ev.RuleMatch | None = None
    answer: ev.Drafted | None = None
    failure: ev.Failed | None = None
    context: str = ""
    prompt_version: str | None = None
    steps_kept: int = 0
    """How many of the steps date from before the answer was last asked for again."""
    reports: tuple[ev.Reported, ...] = ()
    """From the branches that ended after this message and before the next."""
    news: tuple[ev.Reported, ...] = ()
    """The reports of the exchange before, which the user and the model may not have seen."""
    left_waiting: tuple[Call, ...] = ()
    """The calls that this message moved to a branch."""

    @property
    def is_direct(self) -> bool:
        """Whether it only makes the calls that it was given, with no answer in words."""
        return self.asked.scope.agent is None or self.asked.branch is not None

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.steps for call in step.calls]

    @property
    def produced(self) -> list[File]:
        return list(dict.fromkeys(file for call in self.calls if call.result for file in call.result.files))

    @property
    def usage(self) -> Usage:
        return sum((step.spoke.usage for step in self.steps if step.spoke), Usage())


@dataclass(frozen=True, slots=True)
class Conversation:
    """The state after some number of events."""

    phase: Phase = "idle"
    seq: int = 0
    past: tuple[Exchange, ...] = ()
    latest: Exchange | None = None
    setup: ev.Setup | None = None
    doubts: tuple[str, ...] = ()
    """Digests of the writes whose outcome is unknown."""
    memory: dict[str, Any] = field(default_factory=dict)
    has_cut_results: bool = False
    resumes: int = 0
    """Resumes since the last progress."""
    branches: dict[str, tuple[Call, ...]] = field(default_factory=dict)
    """The calls that were detached and have not been reported on, by their branch."""

    @property
    def at_rest(self) -> bool:
        """Whether no run is at work: the exchange has ended, or waits for a person."""
        return self.phase in AT_REST

    @property
    def has_ended(self) -> bool:
        """Whether it is at rest with no call waiting."""
        return self.phase in ("idle", "failed")

    @property
    def exchange(self) -> Exchange:
        assert self.latest, "the conversation has not begun"
        return self.latest

    @property
    def scope(self) -> Scope:
        return self.exchange.asked.scope

    @property
    def calls(self) -> tuple[Call, ...]:
        """Those of the latest step."""
        return self.latest.steps[-1].calls if self.latest and self.latest.steps else ()

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls if call.result is None]

    @property
    def accepted_call(self) -> Call | None:
        """The one whose job is being followed."""
        return next((call for call in self.calls if call.accepted), None)

    @property
    def files(self) -> list[File]:
        """Attached and produced, the oldest first."""
        return [file for each in (*self.past, self.exchange) for file in (*each.asked.files, *each.produced)]

    @property
    def waits_for_token(self) -> bool:
        """The next call needs no decision, only the requester's own access token."""
        return self.phase == "awaiting_approval" and any(not call.waiting for call in self.open_calls[:1])

    def call(self, call_id: str) -> Call | None:
        place = self.place(call_id)
        return None if place is None else self.calls[place]

    def place(self, call_id: str) -> int | None:
        return self.latest.steps[-1].places.get(call_id) if self.latest and self.latest.steps else None


def apply(before: Conversation, event: ev.Event) -> Conversation:
    phase = MOVES[before.phase].get(event.type)
    if phase is None:
        raise IllegalMove(f"{event.type} cannot happen while {before.phase}")
    resumes = before.resumes + 1 if isinstance(event, ev.Resumed) else 0
    return replace(before, phase=phase, seq=before.seq + 1, resumes=resumes, **_changes(before, event))


def with_secrets(conversation: Conversation, secrets: Mapping[str, Secrets | None]) -> Conversation:
    """Gives calls of the latest step their secret values, which no stored event has."""
    calls = tuple(replace(it, secrets=secrets[it.id]) if it.id in secrets else it for it in conversation.calls)
    return replace(conversation, latest=_with_calls(conversation.exchange, calls))


def _changes(before: Conversation, event: ev.Event) -> dict[str, Any]:
    """The fields of the conversation that the event sets, apart from its phase and counters."""
    more: dict[str, Any] = {}
    match event:
        case ev.Asked():
            past = (*before.past, before.latest) if before.latest else ()
            past = past[-_EXCHANGES_KEPT:] if len(past) > _MOST_EXCHANGES else past
            news = before.latest.reports if before.latest else ()
            waiting = tuple(call for call in before.calls if call.outcome == "pending")
            latest = Exchange(event, before.seq + 1, _withdrawn(before), news=news, left_waiting=waiting)
            return {"past": past, "latest": latest}
        case ev.Detached(branch):
            calls = tuple(replace(call, result=call.result or _PENDING) for call in before.calls)
            branches = {**before.branches, branch: tuple(before.open_calls)}
            return {"latest": _with_calls(before.exchange, calls), "branches": branches}
        case ev.Reported(branch, calls):
            doubts = (call.intent.digest for call in calls if call.intent and call.outcome == "unknown")
            return {
                "past": tuple(_settled(each, calls) for each in before.past),
                "latest": replace(before.exchange, reports=(*before.exchange.reports, event)),
                "branches": {name: each for name, each in before.branches.items() if name != branch},
                "doubts": (*before.doubts, *doubts),
            }
        case ev.Thinking(setup, context) if before.phase == "planning":
            setup = setup or before.setup
            latest = replace(before.exchange, context=context, prompt_version=setup.version if setup else None)
            return {"setup": setup, "latest": latest}
        case ev.Remembered(memory):
            return {"memory": memory}
        case ev.Finished(result=result) if result.cut and result.outcome != "unknown":
            more["has_cut_results"] = True
        case ev.Finished(result=result) if result.outcome == "unknown":
            call = before.call(event.call)
            if call and call.intent:
                more["doubts"] = (*before.doubts, call.intent.digest)
    return {"latest": _exchange_after(before, event), **more}


def _settled(exchange: Exchange, calls: tuple[Call, ...]) -> Exchange:
    """With a branch's reported calls in place of its pending ones. Only its last step can have been detached."""
    if not exchange.steps or calls[0].id not in exchange.steps[-1].places:
        return exchange
    # Those that ended before they were detached keep their results, which a report only has in short.
    ended = {call.id: call for call in exchange.steps[-1].calls if call.outcome != "pending"}
    return _with_calls(exchange, tuple(ended.get(call.id, call) for call in calls))


def _withdrawn(conversation: Conversation) -> tuple[Call, ...]:
    if conversation.phase != "awaiting_approval":
        return ()
    return tuple(
        it for it in conversation.calls if it.result and it.outcome == "withdrawn" and not it.result.blocked_by
    )


def _exchange_after(before: Conversation, event: ev.Event) -> Exchange:
    exchange = before.exchange
    match event:
        case ev.ModelResponded():
            return replace(exchange, steps=(*exchange.steps, Step(event)))
        case ev.Requested(calls=calls, rule=rule) if rule or before.phase == "planning":
            return replace(exchange, steps=(*exchange.steps, Step(None, calls)), rule=rule)
        case ev.Requested(calls=calls):
            return _with_calls(exchange, calls)
        case ev.Added(after, calls):
            end = exchange.steps[-1].places[after] + 1
            return _with_calls(exchange, before.calls[:end] + calls + before.calls[end:])
        case ev.Regenerated(scope, schemas):
            wrote = [number for number, step in enumerate(exchange.steps, 1) if any(call.intent for call in step.calls)]
            kept = exchange.steps[: max(wrote, default=0)]
            asked = replace(exchange.asked, scope=scope, answer_schemas=schemas)
            again = Exchange(asked, exchange.seq, steps=kept, steps_kept=len(kept))
            return replace(again, rule=exchange.rule if kept else None, news=exchange.news + exchange.reports)
        case ev.CallerReturned(caller):
            return replace(exchange, asked=replace(exchange.asked, scope=replace(before.scope, caller=caller)))
        case ev.Judged() | ev.Resolved() | ev.Held() | ev.Decided() | ev.Sending() | ev.Accepted() | ev.Finished():
            if (place := before.place(event.call)) is None:
                raise IllegalMove(f"{event.type} cannot happen to a call of another step")
            changed = list(before.calls)
            changed[place] = _call_after(changed[place], event)
            return _with_calls(exchange, tuple(changed))
        case ev.Drafted():
            return replace(exchange, answer=event)
        case ev.Failed():
            return replace(exchange, failure=event)
    return exchange


def _with_calls(exchange: Exchange, calls: tuple[Call, ...]) -> Exchange:
    return replace(exchange, steps=(*exchange.steps[:-1], replace(exchange.steps[-1], calls=calls)))


def _call_after(call: Call, event: ev.CallEvent) -> Call:
    move: str = event.type
    match event:
        case ev.Judged():
            after = replace(call, facts=event.facts)
        case ev.Resolved():
            after = replace(call, arguments=event.arguments, references=(), files=event.files, facts=event.facts)
            after = replace(after, hold=call.hold and replace(call.hold, digest=event.digest), secrets=event.secrets)
        case ev.Held():
            after = replace(call, hold=event.hold)
        case ev.Decided():
            after = replace(call, decision=event.decision)
            move = "approved" if event.decision.approved else "denied"
        case ev.Sending():
            after = replace(call, intent=event.intent)
        case ev.Accepted():
            after = replace(call, accepted=event.result)
        case ev.Finished():
            after = replace(call, result=event.result, accepted=None)
            move = "finished" if event.result.outcome in SENT_OUTCOMES else "dropped"
    if CALL_MOVES[call.state].get(move) != after.state:
        raise IllegalMove(f"{move} cannot happen to a call that is {call.state}")
    return after


def exchanges(events: Iterable[ev.Event]) -> list[Exchange]:
    """Every exchange of a whole log, also those that `Conversation.past` has let go."""
    conversation, found, detached_in = Conversation(), [], {}
    for event in events:
        if isinstance(event, ev.Asked) and conversation.latest:
            found.append(conversation.latest)
        elif isinstance(event, ev.Detached):
            detached_in[event.branch] = len(found)
        elif isinstance(event, ev.Reported) and (place := detached_in.get(event.branch)) is not None:
            found[place] = _settled(found[place], event.calls)
        conversation = apply(conversation, event)
    return [*found, conversation.latest] if conversation.latest else []


@cache
def _adapter() -> TypeAdapter[Conversation]:
    return TypeAdapter(Conversation)


def read_snapshot(data: str) -> Conversation:
    return _adapter().validate_python(exact_json.loads(data))
