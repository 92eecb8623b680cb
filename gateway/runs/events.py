"""The events of a conversation's log. They are stored: add fields, with defaults, and never change one."""

from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter

from discovery import exact_json
from gateway.domain.calls import ApprovalRequest, Call, Decision, Intent, Result, Scope
from gateway.domain.files import File
from gateway.domain.identity import Caller
from gateway.domain.plans import Facts
from gateway.domain.secrets import Secrets
from gateway.models.types import Usage

Stop = Literal["complete", "cut_off", "refused", "max_steps", "max_corrections", "expired", "budget_exceeded"]


@dataclass(frozen=True, slots=True)
class Setup:
    """What the model is shown besides the history."""

    system: str
    version: str | None = None
    tools: tuple[str, ...] | None = None
    """Those listed beside the search. None if all are listed."""


@dataclass(frozen=True, slots=True)
class RuleMatch:
    """The rule that a message matched, as far as its reply needs it."""

    reply: str
    groups: dict[str, Any] = field(default_factory=dict)
    remember: dict[str, str] = field(default_factory=dict)
    as_fallback: bool = False
    names: dict[str, str] = field(default_factory=dict)
    """The id of each named step."""


@dataclass(frozen=True, slots=True)
class ClientMessage:
    """A message from a client's own history. It is context for the model, and proof of nothing."""

    role: Literal["system", "user", "assistant"]
    text: str


@dataclass(frozen=True, slots=True)
class Asked:
    """A user's message, or with no agent in its scope, a direct call."""

    scope: Scope
    text: str
    message_id: str | None = None
    earlier: tuple[ClientMessage, ...] = ()
    deliberate: bool = False
    """A program gave this direct call a new key of its own, and so means it even if a like one is in doubt."""
    files: tuple[File, ...] = ()
    reason: str | None = None
    """The requester's words for an approver."""
    page: str | None = None
    """What the user was looking at, as JSON. The client's page gave it, so it is data and proves nothing."""
    branch: str | None = None
    """Set if this log is a branch of the scope's conversation: it only makes calls, and then reports there."""
    answer_schemas: tuple[dict[str, Any], ...] = ()
    """The answer is one JSON value that fits them all: the request's schema, and the agent's as it then was."""
    type: Literal["asked"] = "asked"


@dataclass(frozen=True, slots=True)
class Regenerated:
    """The latest message is to be answered again. The steps up to its last write stand."""

    scope: Scope
    answer_schemas: tuple[dict[str, Any], ...] = ()
    type: Literal["redone"] = "redone"


@dataclass(frozen=True, slots=True)
class Thinking:
    """The model is to be asked."""

    setup: Setup | None = None
    """Only when it has changed."""
    context: str = ""
    """For the latest message: what hooks supplied, and tools that suit it."""
    type: Literal["thinking"] = "thinking"


@dataclass(frozen=True, slots=True)
class ModelResponded:
    """One turn of the model, without its calls."""

    text: str
    reasoning: str = ""
    opaque: dict[str, Any] | None = None
    usage: Usage = field(default_factory=Usage)
    model: str | None = None
    seconds: float = 0
    withheld: str = ""
    """What it wrote in place of a valid JSON answer: words before calls, or a rejected try. Only the model sees it."""
    correction: str = ""
    """What it is told of a rejected try."""
    type: Literal["spoke"] = "spoke"


@dataclass(frozen=True, slots=True)
class Requested:
    """The calls of a turn or a rule. Its writes are a plan: they run in this order."""

    calls: tuple[Call, ...]
    rule: RuleMatch | None = None
    type: Literal["requested"] = "requested"


@dataclass(frozen=True, slots=True)
class Added:
    """More calls, to come just after this one: the plan that a script computed, or the undos of a plan that failed."""

    after: str
    calls: tuple[Call, ...]
    type: Literal["added"] = "added"


@dataclass(frozen=True, slots=True)
class Judged:
    """The totals and the user's words have been looked up for a call's approval rules."""

    call: str
    facts: Facts
    type: Literal["judged"] = "judged"


@dataclass(frozen=True, slots=True)
class Resolved:
    """A step has its values from earlier steps, and has passed validation again."""

    call: str
    arguments: dict[str, Any]
    digest: str
    """What its approval now covers."""
    files: tuple[File, ...] = ()
    facts: Facts | None = None
    secrets: Secrets | None = field(default=None, repr=False, compare=False)
    type: Literal["resolved"] = "resolved"


@dataclass(frozen=True, slots=True)
class Held:
    """A call waits for approval."""

    call: str
    hold: ApprovalRequest
    type: Literal["held"] = "held"


@dataclass(frozen=True, slots=True)
class Paused:
    """The run stops until a held call is decided."""

    type: Literal["paused"] = "paused"


@dataclass(frozen=True, slots=True)
class Decided:
    """A held call was approved or denied."""

    call: str
    decision: Decision
    type: Literal["decided"] = "decided"


@dataclass(frozen=True, slots=True)
class CallerReturned:
    """The requester is back, with their rights as just verified and a fresh token."""

    caller: Caller
    type: Literal["returned"] = "returned"


@dataclass(frozen=True, slots=True)
class Sending:
    """A write's intent, stored just before its first byte."""

    call: str
    intent: Intent
    type: Literal["sending"] = "sending"


@dataclass(frozen=True, slots=True)
class Accepted:
    """A call has begun a job. It is stored before the first poll, so that whoever resumes the run only polls."""

    call: str
    result: Result
    type: Literal["accepted"] = "accepted"


@dataclass(frozen=True, slots=True)
class Finished:
    """A call has its outcome, whether or not it was sent."""

    call: str
    result: Result
    type: Literal["finished"] = "finished"


@dataclass(frozen=True, slots=True)
class Detached:
    """The open calls wait for someone else. They move to a branch, so that the conversation can go on."""

    branch: str
    type: Literal["detached"] = "detached"


@dataclass(frozen=True, slots=True)
class Reported:
    """A branch has ended, and these are its calls."""

    branch: str
    calls: tuple[Call, ...]
    type: Literal["reported"] = "reported"


@dataclass(frozen=True, slots=True)
class Drafted:
    """The answer, and who wrote it."""

    text: str
    by: Literal["model", "rule", "gateway"]
    stop: Stop = "complete"
    fallback: Literal["rules", "recent_answer", "reply"] | None = None
    age: float | None = None
    """Of a recent answer, in seconds."""
    type: Literal["drafted"] = "drafted"


@dataclass(frozen=True, slots=True)
class Answered:
    """The drafted answer is final, and the exchange is over."""

    type: Literal["answered"] = "answered"


@dataclass(frozen=True, slots=True)
class Failed:
    """The exchange ended without an answer."""

    code: Literal[
        "model_unavailable",
        "timeout",
        "cancelled",
        "interrupted",
        "internal",
        "budget_exceeded",
        "invalid_answer",
        "overloaded",
    ]
    detail: str
    renews_at: float | None = None
    """Of the budget that is spent."""
    type: Literal["failed"] = "failed"


@dataclass(frozen=True, slots=True)
class Resumed:
    """A run that lost its process was taken over."""

    type: Literal["resumed"] = "resumed"


@dataclass(frozen=True, slots=True)
class Remembered:
    """The working memory changed. This holds all of it."""

    memory: dict[str, Any]
    type: Literal["remembered"] = "remembered"


CallEvent = Judged | Resolved | Held | Decided | Sending | Accepted | Finished
Event = (
    Asked
    | Regenerated
    | Thinking
    | ModelResponded
    | Requested
    | Added
    | Detached
    | Reported
    | CallEvent
    | Paused
    | CallerReturned
    | Drafted
    | Answered
    | Failed
    | Resumed
    | Remembered
)


@cache
def _adapter() -> TypeAdapter[Event]:
    return TypeAdapter(Annotated[Event, Field(discriminator="type")])


def read_event(data: str) -> Event:
    return _adapter().validate_python(exact_json.loads(data))
