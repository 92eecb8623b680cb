"""Holds what users did and heard against what the service counted. No I/O."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from benchmarks.chaos.records import Seen, Stored, Strike, Write

# A write's token lives for up to 4 s, and a sidecar allows 5 s more.
_TOKEN_SECONDS = 4 + 5
# What a busy machine may add to a call, or to a request's way through the sidecar.
_SLACK_SECONDS = 2
_GATEWAY_FREEZES = ("short freeze", "long freeze")


def effect_faults(write: Write, seen: Seen, earlier_tries: Sequence[Seen] = ()) -> Iterator[str]:
    """These hold even for a write whose user has left."""
    count = len(seen.effects) + sum(len(each.effects) for each in earlier_tries)
    if seen.effects and count > 1:
        yield f"doubled: took effect {count} times"
    if seen.effects and write.needs_approval and (write.approved_at is None or seen.effects[0] < write.approved_at):
        yield "unapproved: took effect without its approval"


def report_faults(write: Write, seen: Seen, halted: bool) -> Iterator[str]:
    """Whether the user and the model were told one true thing. `halted` is as `halts` gives it."""
    if write.cancelled and not (write.calls or seen.sent):
        return  # The cancel came before the model had asked for it.
    if len(write.calls) != 1:
        yield f"miscounted: became {len(write.calls)} calls"
    if len(write.outcomes) != 1:
        yield f"inconsistent: was reported as {sorted(write.outcomes)}"
    for outcome in write.outcomes - {"unknown"}:
        if (outcome == "done") != bool(seen.effects):
            yield f"untrue: was reported {outcome}, and took effect {len(seen.effects)} times"
    if not write.in_chat:
        return
    if set(seen.told_model) != write.outcomes and (seen.told_model or not write.cancelled):
        yield f"untold: the user heard {sorted(write.outcomes)}, the model {sorted(seen.told_model)}"
    if "unknown" in write.outcomes and not write.noticed:
        yield "untold: its doubt has no notice"
    if halted and "withdrawn" in write.outcomes and not (write.other_notice or write.cancelled):
        yield "untold: its withdrawal has no notice"


def outcome_faults(write: Write, halted: bool, exactly_once: bool) -> Iterator[str]:
    """Whether the write ended as it should have."""
    right = {"withdrawn"} if halted else set()
    if not write.allowed:
        right.add("denied")
    elif not halted:
        right.add("failed" if write.declined else "done")
        right |= set() if exactly_once else {"unknown", "failed"}
        right |= {"unknown"} if write.cancelled else set()
    right |= {"withdrawn"} if write.cancelled else set()
    if write.outcomes - right:
        yield f"lost: should be {' or '.join(sorted(right))}, and was reported {sorted(write.outcomes)}"


def halts(earlier: Iterable[Stored]) -> bool:
    """Whether these earlier writes of a turn forbid the next."""
    return any(write.outcome not in ("done", "denied") for write in earlier)


def order_faults(seen: Seen, halted: bool) -> Iterator[str]:
    if halted and seen.sent:
        yield "unhalted: was sent although an earlier write of its turn did not succeed"


def late_faults(write: Write, seen: Seen) -> Iterator[str]:
    """Nothing may reach the service after a refusal, or after anyone has heard that the write is over.

    One late arrival is excused: that of bytes which left the gateway in time, and were then held by the relay, a
    backlog or the sidecar. No gateway can call those back. They are refused once their token has expired.
    """
    for refusal in write.refusals:
        if any(arrival < refusal.until for arrival in seen.arrivals):
            yield f"despite refusal: arrived although its request was answered {refusal.word}"
            break
    over_at = _over_at(write, seen)
    for arrival in (arrival for arrival in seen.arrivals if arrival > over_at):
        sent = _sent_at(seen, arrival)
        if sent > over_at:
            yield f"late: was sent {sent - over_at:.2f} s after it was said to be over, as {sorted(write.outcomes)}"
        elif write.outcomes - {"unknown"}:
            yield f"late: was still on its way when it was reported {sorted(write.outcomes)}"
        elif arrival - sent > _TOKEN_SECONDS + _SLACK_SECONDS:
            yield f"stale: was accepted {arrival - sent:.1f} s after it was sent, and after it was over"


def sent_late(write: Write, seen: Seen) -> bool:
    """Whether it left after it was said to be over, even if it was then refused."""
    return any(sent > _over_at(write, seen) for sent in seen.sent)


def held_on_the_way(write: Write, seen: Seen) -> bool:
    """Whether it was sent before it was said to be over, and arrived after."""
    return any(_sent_at(seen, arrival) <= _over_at(write, seen) < arrival for arrival in seen.arrivals)


def doubt_faults(write: Write, stored: Stored, strikes: Iterable[Strike], timeout: float) -> Iterator[str]:
    """For a gateway that is alone on its store: a freeze that leaves a call its time is no reason for doubt."""
    if stored.outcome != "unknown" or write.cancelled:
        return
    strikes = list(strikes)
    met_other = any(strike.kind not in _GATEWAY_FREEZES for strike in _during(stored, strikes))
    if not met_other and not frozen_too_long(stored, strikes, timeout):
        yield "needless doubt: ended unknown with no kill, cut, stall or cancel, and with time to spare"


def frozen_too_long(stored: Stored, strikes: Iterable[Strike], timeout: float) -> bool:
    """Whether the call's time was up, or nearly, when its gateway woke."""
    wakings = [strike.end for strike in _during(stored, strikes) if strike.kind in _GATEWAY_FREEZES]
    return any(waking - (stored.intent_at or 0) + _SLACK_SECONDS >= timeout for waking in wakings)


def kept_waiting(stored: Stored, strikes: Iterable[Strike], timeout: float) -> bool:
    """Whether faults, one after another, used up the time in which the call could begin."""
    met_fault = any(strike.start <= stored.ended_at and strike.end >= stored.due_at for strike in strikes)
    return met_fault and stored.ended_at - stored.due_at + _SLACK_SECONDS >= timeout


def message_faults(
    acknowledged: Sequence[str], messages: Sequence[Mapping[str, Any]], cancelled: bool = False
) -> Iterator[str]:
    stored = [message["content"] for message in messages if message["role"] == "user"]
    if stored != list(acknowledged):
        yield f"messages: {list(acknowledged)} were acknowledged, and {stored} are stored"
    errors = [message["content"] for message in messages if message["role"] == "error"]
    yield from (f"gave up: {error}" for error in errors if not (cancelled and "cancelled" in error))


def branch_faults(call_ids: Container[str], messages: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """For a call that ended in a branch of this conversation."""
    reported = [call for message in messages if message["role"] == "notice" for call in message.get("toolCalls", ())]
    if (times := sum(call["id"] in call_ids for call in reported)) != 1:
        yield f"untold: its conversation has {times} reports of its branch"


def _over_at(write: Write, seen: Seen) -> float:
    return min([write.over_at, *seen.told_model.values()])


def _sent_at(seen: Seen, arrival: float) -> float:
    """An arrival that the relay did not see coming has no excuse."""
    return max((sent for sent in seen.sent if sent <= arrival), default=arrival)


def _during(stored: Stored, strikes: Iterable[Strike]) -> list[Strike]:
    if stored.intent_at is None:
        return []
    return [strike for strike in strikes if strike.start <= stored.ended_at and strike.end >= stored.intent_at]
