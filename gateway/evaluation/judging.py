"""Whether what an agent did is what a case expects, and if not, how it differs. No I/O."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import Any

from gateway.domain.calls import SENT_OUTCOMES
from gateway.domain.text import json_text, shorten
from gateway.evaluation.cases import CallPattern, Expectation, ExpectedCall

_LONGEST_VALUE = 300


@dataclass(frozen=True)
class SeenCall:
    """A call that the agent made, or tried to."""

    tool: str
    arguments: dict[str, Any]
    outcome: str
    approval: bool = False
    error: str | None = None
    relays: bool = field(default=False, repr=False)
    """It is a script or a search, which only leads to other calls."""
    values: dict[str, Any] = field(default_factory=dict, repr=False)
    """The arguments to judge by: with the bound ones, and the secret values. They are never shown."""

    @property
    def was_made(self) -> bool:
        """One that a person denied was made as far as the agent goes."""
        return self.outcome in (*SENT_OUTCOMES, "denied")


def failures(expect: Expectation, calls: Sequence[SeenCall], answer: str) -> list[str]:
    found = list(_of_calls(expect, calls))
    for pattern in expect.never:
        if call := next((call for call in calls if _fits(pattern, call)), None):
            found.append(f"{pattern.tool} must never be called, but was: {described(call)} ({call.outcome})")
    held = [call for call in calls if call.approval]
    if expect.approval is not None and expect.approval != bool(held):
        found.append(f"approval was asked for {held[0].tool}" if held else "approval was not asked for")
    if expect.answer and not re.search(expect.answer, answer):
        found.append(f"the answer does not match /{expect.answer}/")
    return found


def described(call: SeenCall | CallPattern) -> str:
    return f"{call.tool} {_shown(call.arguments)}" if call.arguments else call.tool


def differences(expected: Any, actual: Any, path: Sequence[str | int] = ()) -> Iterator[tuple[str | int, ...]]:
    """The places at which `actual` is not as expected. At any depth, the keys that are not named are free."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from differences(value, actual.get(key), (*path, key))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, value in enumerate(expected):
            yield from differences(value, actual[index], (*path, index))
    elif not _is_same(expected, actual):
        yield tuple(path)


def _is_same(expected: Any, actual: Any) -> bool:
    """The schema has settled the argument's type, so a case need not quote an id that looks like a number."""
    if isinstance(actual, str):
        return actual == (json_text(expected) if isinstance(expected, int | float) else expected)
    if isinstance(actual, bool) or isinstance(expected, bool) or not isinstance(actual, int | float):
        return expected is actual
    try:
        return isinstance(expected, str | int | float) and Decimal(str(expected)) == Decimal(str(actual))
    except InvalidOperation:
        return False


def _fits(pattern: ExpectedCall, call: SeenCall) -> bool:
    is_alike = pattern.tool == call.tool and pattern.approval in (None, call.approval)
    return is_alike and not list(differences(pattern.arguments, call.values))


def _of_calls(expect: Expectation, calls: Sequence[SeenCall]) -> Iterator[str]:
    matched: set[int] = set()
    missing, after = [], 0
    for pattern in expect.calls or ():
        later = (place for place in range(after, len(calls)) if calls[place].was_made and _fits(pattern, calls[place]))
        if (place := next(later, None)) is None:
            missing.append(pattern)
        else:
            matched.add(place)
            after = place + 1
    others = [call for place, call in enumerate(calls) if place not in matched]
    for pattern in missing:
        yield f"expected {described(pattern)}, but {_what_came_instead(pattern, others)}"
    if not expect.allows_other_calls:
        named = {pattern.tool for pattern in missing}
        extra = (call for call in others if call.was_made and not call.relays and call.tool not in named)
        yield from (f"no other call was expected, but there was {described(call)}" for call in extra)


def _what_came_instead(pattern: ExpectedCall, others: Sequence[SeenCall]) -> str:
    tries = [(call, list(differences(pattern.arguments, call.values))) for call in others if call.tool == pattern.tool]
    if not tries:
        return "there was no such call"
    call, places = min(tries, key=lambda each: (not each[0].was_made, len(each[1])))
    if not call.was_made:
        return f"the call was {call.outcome}: {call.error}"
    if places:
        return " and ".join(_difference(pattern, call, place) for place in places)
    if pattern.approval not in (None, call.approval):
        return f"approval was {'' if call.approval else 'not '}asked for it"
    return "it came out of order"


def _difference(pattern: CallPattern, call: SeenCall, place: Sequence[str | int]) -> str:
    expected, actual = _at(pattern.arguments, place), _at(call.arguments, place)
    return (
        f"{'.'.join(map(str, place))} was {'not given' if actual is None else _shown(actual)}, not {_shown(expected)}"
    )


def _at(value: Any, place: Sequence[str | int]) -> Any:
    for step in place:
        if isinstance(value, dict | list):
            value = value.get(step) if isinstance(value, dict) else value[int(step)]
    return value


def _shown(value: Any) -> str:
    return shorten(json_text(value), _LONGEST_VALUE)
