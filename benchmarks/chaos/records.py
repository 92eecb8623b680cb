"""What is known of each write: from its user, from the service's side, and from the store. Times are monotonic."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

Way = Literal["submitted", "script", "turn", "resumed"]


@dataclass
class Refusal:
    """An answer that the request did nothing and will do nothing. It holds until the user asks again."""

    word: str
    until: float = math.inf


@dataclass
class Write:
    """What a user did and heard."""

    ref: str
    amount: int
    needs_approval: bool
    will_approve: bool
    declined: bool
    """The service refuses it."""
    in_chat: bool
    after: tuple[str, ...] = ()
    """The refs of the earlier writes of its turn."""
    retry_of: tuple[str, ...] = ()
    """With no key, each try has a ref of its own, so that the service can tell which one it got."""
    followed: bool = True
    """False if the user left it: it had no key, and its request was refused or its connection lost."""
    cancelled: bool = False
    """The user asked to cancel it, whatever came of that."""
    approved_at: float | None = None
    """When the first approval left the user."""
    calls: set[str] = field(default_factory=set)
    outcomes: set[str] = field(default_factory=set)
    """Each that was ever reported to the user."""
    over_at: float = math.inf
    """When the user first heard an outcome, or that the cancel had succeeded."""
    refusals: list[Refusal] = field(default_factory=list)
    noticed: bool = False
    """The conversation says in words that an outcome is unknown."""
    other_notice: bool = False
    """Its exchange has a notice of something else, as a withdrawal needs."""
    cites: str | None = None
    """The ref of the payment whose receipt it carries."""
    since: float = 0
    until: float = math.inf
    """When its ref is its own. A step that is taken up again keeps its ref, and so does an undo."""

    @property
    def allowed(self) -> bool:
        return self.will_approve or not self.needs_approval


class PlanReport(NamedTuple):
    """What was said of a plan that had ended."""

    outcome: str
    standings: tuple[str, ...]


@dataclass
class Plan:
    """What a user asked of a plan, and heard of it."""

    name: str
    way: Way
    atomic: bool
    steps: list[Write]
    undos: list[Write]
    """One for each step, whether or not it comes to be made."""
    conversation: str | None = None
    id: str | None = None
    in_branch: bool = False
    reports: set[PlanReport] = field(default_factory=set)
    over_at: float = math.inf
    """When the user first heard that it had ended."""
    single_undos: list[Write] = field(default_factory=list)
    """Those that the user asked for afterwards."""

    @property
    def writes(self) -> list[Write]:
        return [*self.steps, *self.undos, *self.single_undos]


@dataclass(frozen=True)
class Seen:
    """What the relay, the service and the model saw of a write."""

    sent: Sequence[float] = ()
    arrivals: Sequence[float] = ()
    effects: Sequence[float] = ()
    told_model: Mapping[str, float] = field(default_factory=dict)
    cited: Set[str | None] = frozenset()

    def between(self, since: float, until: float) -> "Seen":
        def within(times: Sequence[float]) -> list[float]:
            return [at for at in times if since <= at < until]

        return replace(self, sent=within(self.sent), arrivals=within(self.arrivals), effects=within(self.effects))


@dataclass
class Stored:
    """What the events say of a write."""

    intent_at: float | None = None
    ended_at: float = math.inf
    outcome: str | None = None
    interrupted: bool = False
    """It had an intent and no result when its run was resumed."""
    due_at: float = math.inf
    """When its turn last came: the time of the last event before its result, other than an intent."""
    ref: str = field(default="", compare=False)


class Strike(NamedTuple):
    """A fault that was caused on purpose."""

    kind: str
    start: float
    end: float


def stored_writes(events: Iterable[tuple[str, float, Mapping[str, Any]]]) -> dict[str, Stored]:
    """By call, from each conversation's events in order. A call that moved to a branch is in two logs."""
    by_call: dict[str, Stored] = {}
    latest_intent: dict[str, Stored] = {}
    latest_step: dict[str, float] = {}
    for conversation, at, event in events:
        if event["type"] in ("requested", "added"):
            for call in event["calls"]:
                by_call.setdefault(call["id"], Stored(ref=str(call["arguments"].get("ref", ""))))
        elif event["type"] == "sending":
            write = latest_intent[conversation] = by_call[event["call"]]
            write.intent_at = write.intent_at or at
        elif event["type"] == "finished":
            write = by_call[event["call"]]
            write.due_at, write.ended_at, write.outcome = latest_step[conversation], at, event["result"]["outcome"]
        elif event["type"] == "resumed" and conversation in latest_intent:
            latest_intent[conversation].interrupted |= latest_intent[conversation].outcome is None
        if event["type"] != "sending":
            latest_step[conversation] = at
    return {call: write for call, write in by_call.items() if write.ref}
