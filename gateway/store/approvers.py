"""Finding an approver in the stored events of someone else's conversation, and taking their name out. No I/O."""

import re
from collections.abc import Collection, Iterator
from typing import Any

ERASED = "(erased)"
# The gateway and the model may quote a decision in these. Arguments and results belong to the requester.
_PROSE = {"spoke": ("text", "reasoning"), "drafted": ("text",)}


def _decisions(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and {"approved", "by", "via"} <= value.keys() and isinstance(value["by"], str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _decisions(each)


def approvers_in(stored: Any) -> set[str]:
    return {decision["by"] for decision in _decisions(stored)} - {ERASED}


def take_out(stored: Any, user: str) -> None:
    """Replace this approver's name and reasons, in place, in all the events or approvals of one log."""
    theirs = [decision for decision in _decisions(stored) if decision["by"] == user]
    words = sorted({user, *(it["reason"] for it in theirs if it.get("reason"))}, key=len, reverse=True)
    for decision in theirs:
        decision |= {"by": ERASED, "reason": None}
    if theirs:
        # Chinese has no spaces between words, so only Latin letters and digits continue one.
        _reword(stored, re.compile(rf"(?<![A-Za-z0-9])({'|'.join(map(re.escape, words))})(?![A-Za-z0-9])"))


def _reword(value: Any, quoted: re.Pattern[str]) -> None:
    if isinstance(value, list):
        for each in value:
            _reword(each, quoted)
    elif isinstance(value, dict):
        is_refusal = value.get("outcome") in ("denied", "withdrawn")
        prose: Collection[str] = ("error",) if is_refusal else _PROSE.get(str(value.get("type")), ())
        for name, each in value.items():
            if name in prose and isinstance(each, str):
                value[name] = quoted.sub(ERASED, each)
            elif name == "opaque" and prose and quoted.search(str(each)):
                value[name] = None  # It is signed, so it cannot be reworded.
            elif name not in ("arguments", "body", "request"):
                _reword(each, quoted)
