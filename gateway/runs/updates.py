"""A run retold as the few things that a frontend shows. Each door words these in its own format."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gateway.domain.calls import Call
from gateway.models.types import Reasoning, Text
from gateway.runs import events as ev
from gateway.runs.feed import CallBegun, CallDropped, CallPiece, CallProgress, Item, Recorded
from gateway.runs.phrases import phrase
from gateway.runs.reports import PlanReport, branch_notices, plans_in, tool_names
from gateway.runs.state import Conversation, Exchange


@dataclass(frozen=True, slots=True)
class Heard:
    """An answer begins. If it is one asked for again, the calls that stand are retold next."""

    exchange: Exchange


@dataclass(frozen=True, slots=True)
class CallReady:
    """A call's arguments are whole."""

    call: Call


@dataclass(frozen=True, slots=True)
class CallDecided:
    """A held call no longer waits for a person."""

    call: Call


@dataclass(frozen=True, slots=True)
class CallAccepted:
    """A call has begun a job, which is now followed."""

    call: Call


@dataclass(frozen=True, slots=True)
class CallEnded:
    """A call has its outcome."""

    call: Call


@dataclass(frozen=True, slots=True)
class CallsAdded:
    """The calls that are told next belong to the current step: they are a script's plan, or its undos."""


@dataclass(frozen=True, slots=True)
class BranchEnded:
    """Calls of an earlier exchange have their outcome. It comes only between exchanges."""

    calls: tuple[Call, ...]
    notices: list[str]


@dataclass(frozen=True, slots=True)
class StepEnded:
    """The model's turn is over: text that follows is a new paragraph."""

    spoke: ev.ModelResponded


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the user must hear, whatever the model says."""

    text: str


@dataclass(frozen=True, slots=True)
class Rewound:
    """The process that wrote the current step's text is gone, and the step starts again."""


@dataclass(frozen=True, slots=True)
class Rested:
    """The run has answered, failed or paused."""

    conversation: Conversation


Update = (
    Heard
    | Text
    | Reasoning
    | CallBegun
    | CallPiece
    | CallDropped
    | CallProgress
    | CallReady
    | CallDecided
    | CallAccepted
    | CallEnded
    | CallsAdded
    | BranchEnded
    | StepEnded
    | Notice
    | Rewound
    | Rested
)


def opening_notices(exchange: Exchange) -> list[str]:
    message, notices = exchange.asked.text, report_notices(exchange.news, exchange.asked.text)
    for key, calls in (("withdrawn", exchange.withdrew), ("still_waits", exchange.left_waiting)):
        if calls:
            notices.append(phrase(key, message, tool=tool_names(calls)))
    return notices


def report_notices(reports: Iterable[ev.Reported], message: str) -> list[str]:
    return [
        notice
        for report in reports
        for notice in (*branch_notices(report.calls, message), *_memory_notices(report.calls, message))
    ]


def closing_notices(exchange: Exchange) -> list[str]:
    message, answer = exchange.asked.text, exchange.answer
    notices = [phrase("unknown", message, tool=call.name) for call in exchange.calls if call.outcome == "unknown"]
    notices += [phrase("unfinished", message, tool=call.name) for call in exchange.calls if call.outcome == "accepted"]
    blocked = [(it.name, it.result.blocked_by) for it in exchange.calls if it.result and not it.plan]
    denied = {it.name for it in exchange.calls if it.outcome == "denied"}
    notices += [
        phrase("not_sent" if first in denied else "blocked", message, tool=name, first=first)
        for name, first in dict.fromkeys(blocked)
        if first
    ]
    plans = (plan for step in exchange.steps for plan in plans_in(step.calls))
    notices += [plan.sentences(message) for plan in plans if _needs_telling(plan)]
    notices += _memory_notices(exchange.calls, message)
    if answer and answer.stop == "cut_off":
        notices.append(phrase("cut_off", message))
    if answer and answer.age is not None:
        notices.append(phrase("recent_answer", message, minutes=math.ceil(answer.age / 60)))
    elif answer and answer.fallback:
        notices.append(phrase("fallback", message))
    return notices


def _memory_notices(calls: Iterable[Call], message: str) -> list[str]:
    changes = dict.fromkeys(call.result.memory for call in calls if call.result and call.result.memory)
    return [phrase(f"fact_{change.kind}", message, fact=change.fact) for change in changes]


def _needs_telling(plan: PlanReport) -> bool:
    """The sentences above say all there is of a turn's writes, unless some were done and others never sent."""
    stopped = plan.outcome not in (None, "done")
    return stopped and (plan.steps[0].plan is not None or {"done", "not_sent"} <= plan.numbers.keys())


def notices_at_rest(conversation: Conversation) -> list[str]:
    sign_in = [phrase("sign_in", conversation.exchange.asked.text)] if conversation.waits_for_token else []
    return closing_notices(conversation.exchange) + sign_in


class Narrator:
    """Gives the same text whether it arrives live in pieces, or whole from the store, or partly each way."""

    def __init__(self, seq: int, text_already_shown: int = 0) -> None:
        self.seq = seq
        self.shown = text_already_shown
        """Characters of the current step's text that the listener has."""
        self._heard = 0
        self._reasoned = False
        self._begun: set[str] = set()

    def tell(self, item: Item) -> Iterator[Update]:
        match item:
            case Text():
                text = item.text
                fresh = text[self.shown - self._heard :] if self.shown > self._heard else text
                self._heard += len(text)
                if fresh:
                    self.shown += len(fresh)
                    yield item if fresh is text else Text(fresh)
            case Recorded():
                yield from self._tell_event(item.event, item.conversation)
                self.seq, self.shown, self._heard, self._reasoned = item.conversation.seq, 0, 0, False
            case _:
                if isinstance(item, CallBegun):
                    self._begun.add(item.id)
                self._reasoned |= isinstance(item, Reasoning)
                yield item

    def _tell_event(self, event: ev.Event, conversation: Conversation) -> Iterator[Update]:
        match event:
            case ev.Asked():
                yield Heard(conversation.exchange)
                yield from map(Notice, opening_notices(conversation.exchange))
            case ev.Regenerated():
                yield Heard(conversation.exchange)
                for call in conversation.exchange.calls:
                    yield from (CallBegun(call.id, call.name), CallReady(call), CallEnded(call))
            case ev.ModelResponded():
                if event.reasoning and not self._reasoned and not self.shown:
                    yield Reasoning(event.reasoning)
                if rest := event.text[self.shown :]:
                    yield Text(rest)
                yield StepEnded(event)
            case ev.Requested():
                for call in event.calls:
                    if call.id not in self._begun:
                        yield CallBegun(call.id, call.name)
                    yield CallReady(call)
                self._begun.clear()
            case ev.Added():
                yield CallsAdded()
                for call in event.calls:
                    yield from (CallBegun(call.id, call.name), CallReady(call))
            case ev.Reported():
                yield BranchEnded(event.calls, report_notices([event], conversation.exchange.asked.text))
            case ev.Decided():
                if decided := conversation.call(event.call):
                    yield CallDecided(decided)
            case ev.Accepted():
                if accepted := conversation.call(event.call):
                    yield CallAccepted(accepted)
            case ev.Finished():
                if ended := conversation.call(event.call):
                    yield CallEnded(ended)
            case ev.Drafted() if event.by != "model" and event.text:
                yield Text(event.text)
            case ev.Resumed():
                yield from map(CallDropped, self._begun)
                self._begun.clear()
                if self.shown:
                    yield Rewound()
            case ev.Paused() | ev.Answered() | ev.Failed():
                yield from map(Notice, notices_at_rest(conversation))
                yield Rested(conversation)
