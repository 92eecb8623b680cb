"""Holds what users did and heard against what the service counted. No I/O."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Write:
    ref: str
    amount: int
    needs_approval: bool
    will_approve: bool
    declined: bool
    """The service refuses it."""
    in_chat: bool
    approved_at: float | None = None
    """When the first approval left the user."""
    calls: set[str] = field(default_factory=set)
    outcomes: set[str] = field(default_factory=set)
    """Each that was ever reported to the user."""
    noticed: bool = False
    """The conversation says in words that an outcome is unknown."""

    @property
    def allowed(self) -> bool:
        return self.will_approve or not self.needs_approval


def write_faults(write: Write, effects: Sequence[float], told_model: set[str], exactly_once: bool) -> Iterator[str]:
    if len(effects) > 1:
        yield f"doubled: took effect {len(effects)} times"
    if effects and write.needs_approval and (write.approved_at is None or effects[0] < write.approved_at):
        yield "unapproved: took effect without its approval"
    if len(write.calls) != 1:
        yield f"miscounted: became {len(write.calls)} calls"
    if len(write.outcomes) != 1:
        yield f"inconsistent: was reported as {sorted(write.outcomes)}"
    for outcome in write.outcomes - {"unknown"}:
        if (outcome == "done") != bool(effects):
            yield f"untrue: was reported {outcome}, and took effect {len(effects)} times"
    if write.in_chat and told_model != write.outcomes:
        yield f"untold: the user heard {sorted(write.outcomes)}, the model {sorted(told_model)}"
    if write.in_chat and "unknown" in write.outcomes and not write.noticed:
        yield "untold: its doubt has no notice"
    right = "denied" if not write.allowed else "failed" if write.declined else "done"
    # After a doubt, the gateway refuses later calls of that tool in the exchange which nobody was asked about.
    excused = {"unknown", "failed"} | ({"refused"} if write.noticed and not write.needs_approval else set())
    if write.outcomes - {right} - (excused if write.allowed and not exactly_once else set()):
        yield f"lost: should be {right}, and was reported {sorted(write.outcomes)}"


def message_faults(acknowledged: Sequence[str], messages: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    stored = [message["content"] for message in messages if message["role"] == "user"]
    if stored != list(acknowledged):
        yield f"messages: {list(acknowledged)} were acknowledged, and {stored} are stored"
    yield from (f"gave up: {message['content']}" for message in messages if message["role"] == "error")


def interruptions(events: Iterable[tuple[str, Mapping[str, Any]]]) -> tuple[int, set[str]]:
    """From each conversation's events in order: how many resumes, and the calls that one found being sent."""
    resumes, caught = 0, set()
    sending: dict[str, str] = {}
    for conversation, event in events:
        if event["type"] == "sending":
            sending[conversation] = event["call"]
        elif event["type"] == "finished" and sending.get(conversation) == event["call"]:
            del sending[conversation]
        elif event["type"] == "resumed":
            resumes += 1
            if conversation in sending:
                caught.add(sending[conversation])
    return resumes, caught
