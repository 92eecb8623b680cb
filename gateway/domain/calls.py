"""A tool call and what becomes of it. These are stored in events: fields may be added, with defaults."""

import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.domain.files import File
from gateway.domain.identity import Caller
from gateway.domain.plans import Facts, Origin, PlanLabel, Reason, Reference, Undo
from gateway.domain.secrets import Secrets
from gateway.domain.text import json_text
from gateway.domain.trace import Trace
from gateway.domain.user_memory import MemoryChange

Outcome = Literal[
    "done", "accepted", "failed", "unknown", "invalid", "refused", "denied", "withdrawn", "expired", "pending"
]
"""A call is `pending` only in a conversation that has gone on without it, until its real outcome is reported there."""
SENT_OUTCOMES = ("done", "accepted", "failed", "unknown")
"""Only these can follow a request to the service."""
STANDING_OUTCOMES = ("done", "accepted", "unknown")
"""With these, a write has taken effect or may have."""

CallState = Literal["requested", "held", "approved", "denied", "sending", "accepted", "finished"]


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex}"


def dropped_by(user: str) -> str:
    """How the error of a step that this person dropped from its plan begins. Erasing them finds it by this."""
    return f"Not sent: {user} "


def idempotency_key(call_id: str) -> str:
    return str(uuid.UUID(call_id.removeprefix("call_")))


@dataclass(frozen=True, slots=True)
class Scope:
    """On whose behalf, and from where, a call is made."""

    caller: Caller
    door: str
    trace: Trace
    agent: str | None = None
    conversation: str | None = None
    prompt_version: str | None = None
    """The one that the caller asked for."""
    memory: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """A run's working memory, which has events of its own."""
    user_memory: tuple[str, ...] = field(default=(), repr=False, compare=False)
    """The facts that are kept about the user. Each run reads them afresh."""
    stand_in: str | None = None
    """Names what answers its calls in place of the services. No write of such a scope is ever sent."""
    alone: bool = False
    """Its writes are judged as if the user had no other conversation. That keeps an evaluation's trials apart."""

    @property
    def writer(self) -> tuple[str, ...]:
        """Whose earlier writes a new one is judged with, for totals and repeats."""
        user = self.caller.tenant, self.caller.user
        return (*user, self.conversation or "") if self.alone else user


@dataclass(frozen=True, slots=True)
class Page:
    """Where a reply stands in a list, as its source read it before any shaping. It is not stored."""

    items: tuple[str, ...] | None
    """The keys that lead to the list. None if the reply left an empty one out."""
    count: int
    total: int | None = None
    """Only a first page has it."""
    total_is_sure: bool = False
    """Otherwise it may count something else, and so cannot end the list."""
    more: bool | None = False
    """None if the reply does not tell."""
    arguments: dict[str, Any] | None = None
    link: str | None = None
    """One of these two asks for the next page. With neither, there is no way to.

    A last page has `arguments` too if only the total says that it is the last.
    """
    may_repeat: bool = False
    """The next page is number 1, which is this one again unless the service counts from 0."""
    is_error: bool = False
    """It has no items because the service failed, though its status is good."""

    @property
    def warning(self) -> str | None:
        """For a reader who would take this page for the whole list. It quotes nothing, since it is not masked."""
        if self.more is False:
            return None
        size = f"{self.count} of {self.total}" if self.total else self.count
        return f"This is one page, with {size} items. The list {'goes' if self.more else 'may go'} on."


@dataclass(frozen=True, slots=True)
class NestedCall:
    """A call that a script or a function made, as its user is shown it. The execution log has its result."""

    id: str
    name: str
    arguments: dict[str, Any]
    outcome: Outcome
    status: int | None = None


@dataclass(frozen=True, slots=True)
class Job:
    """Where to ask after work that a service has accepted: with a tool and its arguments, or at a link."""

    at: float
    """When it was accepted. Its timeout counts from here, also after a restart."""
    after: float | None = None
    """Seconds that the service asked to be left alone."""
    tool: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    link: str | None = None


@dataclass(frozen=True, slots=True)
class Result:
    """How a call ended."""

    outcome: Outcome
    status: int | None = None
    """Every reply of a service has one, or its HTTP equivalent. With none, the body and files are the gateway's own."""
    body: Any = None
    error: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    seconds: float = 0
    cut: str | None = None
    """If the body was cut for the model, how to get the rest."""
    cached: bool = False
    blocked_by: str | None = None
    """The tool of the earlier step whose failure kept this one from being sent."""
    left_out: bool = False
    """A person chose to let the plan go on without this step."""
    undoable: bool = False
    """It is done, and its tool has an `undo`."""
    warnings: tuple[str, ...] = ()
    """Sentences on how the body differs from what the service meant to say."""
    partial: bool = False
    """The reply was not read to its end."""
    files: tuple[File, ...] = ()
    """Those that the call produced."""
    calls: tuple[NestedCall, ...] = ()
    call_count: int = 0
    """Of the calls that this one made, `calls` keeps only the first and the writes."""
    page: Page | None = field(default=None, repr=False, compare=False)
    job: Job | None = None
    """Set while an accepted job has yet to be followed."""
    polls: int = 0
    receipt: Any = None
    """Once a job has ended, `body` is its last poll's, and this is the body that accepted it."""
    unshaped: "Result | None" = field(default=None, repr=False, compare=False)
    """A poll's reply before `fields`, masks and hooks, any of which could hide that the job failed."""
    memory: MemoryChange | None = None
    steps: "tuple[Call, ...]" = field(default=(), repr=False, compare=False)
    """The plan that a script has computed. It is stored as an event of its own."""
    read: tuple[tuple[str, Any], ...] = field(default=(), repr=False, compare=False)
    """With `steps`, each tool that the script read and its reply."""
    is_shortage: bool = field(default=False, repr=False, compare=False)
    """It failed because the gateway itself lacked something, such as an open file."""

    @property
    def reason(self) -> str | None:
        """Why it is not simply done."""
        return self.error or ("It was accepted, but has not finished." if self.outcome == "accepted" else None)


@dataclass(frozen=True, slots=True)
class ApprovalRequest:
    """What an approver is shown, and what their approval covers."""

    digest: str
    confirm: str
    request: dict[str, Any]
    """The action's preview: `method`, `url`, `headers` and `body`, and `files` if it sends any."""
    expires_at: float
    roles: tuple[str, ...] = ()
    second_person: bool = False
    edition: int = 1
    """Which way of making the digest was used. Release 0.1.0 stored none."""
    plan: str | None = None
    """The id that decides all the calls that were held together."""
    asked_at: float | None = None
    rule: str | None = None
    """Why it is held, in the terms of the settings."""
    reasons: tuple[Reason, ...] = ()
    origins: tuple[Origin, ...] = ()
    undo: "ApprovalRequest | None" = None
    """In an atomic plan, the undo that this approval covers too."""

    def request_lines(self, left_out: Collection[str] = ()) -> list[str]:
        """The request as plain text, without the headers `left_out`."""
        request = self.request
        headers = [f"{name}: {value}" for name, value in request["headers"].items() if name not in left_out]
        body = [] if request["body"] in (None, "") else [json_text(request["body"])]
        files = [
            "{id} is {name} ({type}, {size} bytes, SHA-256 {sha256})".format(**it) for it in request.get("files", ())
        ]
        undo = ["Undone, if a later step fails, by:", *self.undo.request_lines(left_out)] if self.undo else []
        return [f"{request['method']} {request['url']}", *headers, *body, *files, *undo]


@dataclass(frozen=True, slots=True)
class Decision:
    """A person's answer to an approval request, and the door that it came through."""

    approved: bool
    by: str
    via: str
    reason: str | None = None
    roles: tuple[str, ...] = ()
    """The approver's. A value that becomes known later may call for one of them."""


@dataclass(frozen=True, slots=True)
class Intent:
    """Recorded before a write is sent. Without a result after it, the write's outcome is in doubt."""

    digest: str
    at: float
    idempotent: bool = False
    """Whether the service was known to honour the key at the time."""


@dataclass(frozen=True, slots=True)
class Call:
    """One use of a tool. The fields from `facts` on are filled in as events happen to it."""

    id: str
    name: str
    arguments: dict[str, Any]
    index: int = 0
    repairs: tuple[str, ...] = ()
    via: str | None = None
    """The tool that the model wrapped this call in."""
    refused_text: str | None = None
    """The start of argument text that did not parse."""
    files: tuple[File, ...] = ()
    """The stored files that its arguments name."""
    writes: bool = False
    """Whether it passed validation as a write. Release 0.1.0 did not store this, so nothing is sent on its word."""
    plan: PlanLabel | None = None
    """None for a direct call, and for one that the model made by itself."""
    references: tuple[Reference, ...] = ()
    """The places in its arguments that wait for an earlier step's result."""
    undoes: str | None = None
    """The id of the call that this one compensates."""
    reads_only: bool = False
    """Its turn did not end whole, so if it is a script, its writes are dropped."""
    undo: Undo | None = None
    """In an atomic plan, what compensates it."""
    replaces: str | None = None
    """The tool that its own was replacing, in a rollout."""
    secrets: Secrets | None = field(default=None, repr=False, compare=False)
    """What the placeholders in its arguments stand for. They are stored apart, encrypted, and only until it ends."""
    facts: Facts | None = None
    hold: ApprovalRequest | None = None
    decision: Decision | None = None
    intent: Intent | None = None
    result: Result | None = None
    accepted: Result | None = None
    """The reply that began the job which is being followed."""

    @property
    def state(self) -> CallState:
        if self.result:
            return "finished"
        if self.accepted:
            return "accepted"
        if self.intent:
            return "sending"
        if self.decision:
            return "approved" if self.decision.approved else "denied"
        return "held" if self.hold else "requested"

    @property
    def common_name(self) -> str:
        """The same for both tools of a rollout, so that a write by one is known as a repeat of the other's."""
        return self.replaces or self.name

    @property
    def waiting(self) -> bool:
        return self.state == "held"

    @property
    def outcome(self) -> Outcome | None:
        return self.result.outcome if self.result else None

    @property
    def approval(self) -> str:
        """For a held call: `pending`, `approved`, `denied`, or how it ended undecided."""
        assert self.hold
        if self.decision:
            return "approved" if self.decision.approved else "denied"
        if self.result:
            return self.result.outcome
        return "expired" if time.time() > self.hold.expires_at else "pending"

    @property
    def script(self) -> str | None:
        """The id of the script that planned it."""
        return self.plan.script if self.plan else None

    @property
    def is_atomic(self) -> bool:
        return self.plan is not None and self.plan.atomic

    @property
    def is_planned_undo(self) -> bool:
        """Whether an atomic plan added it to undo a step. An undo that a person asks for belongs to no plan."""
        return self.plan is not None and self.undoes is not None

    @property
    def was_sent(self) -> bool:
        """Whether this is a write that left for its service, or may have."""
        return self.intent is not None and self.outcome in (None, *SENT_OUTCOMES)


class CallRejected(Exception):
    """A call that is not sent. `status` is what a caller over HTTP gets."""

    def __init__(self, status: int, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.result = Result("invalid" if status in (404, 422) else "refused", body=details, error=message)

    def detached(self) -> "CallRejected":
        """A copy to keep or to raise again. One with a traceback would hold its frames, and their tools, in a cycle."""
        return CallRejected(self.status, str(self), self.result.body)
