"""How a condition compares JSON values. Where an answer would be a guess, there is none."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from enum import Enum
from fractions import Fraction
from typing import Any

# The lengths are bounded because an exact 1e999999999 would fill the memory.
_DECIMAL = re.compile(r"[+-]?(?:\d{1,400}(?:\.\d{0,400})?|\.\d{1,400})(?:[eE][+-]?\d{1,3})?", re.ASCII)
_DATE, _TIME = re.compile(r"\d{4}-\d\d-\d\d"), re.compile(r"\d\d:\d\d")
_WIDEST_ZONE_GAP = timedelta(hours=26)


class Unjudged(ValueError):
    """A condition has no certain answer for these values. The message quotes none of them."""


class Blank(Enum):
    """What stands where JSON has no value."""

    MISSING = "a missing value"
    NONE = "none"
    """The `none` that a condition spells out. Comparing with it asks whether a value is null."""
    PENDING = "a value that is not known yet"
    """It will come from an earlier step of a plan."""


def kind(value: Any) -> str:
    if isinstance(value, Blank):
        return value.value
    if isinstance(value, str):
        return "numeric text" if is_number(value) else "text"
    named = {type(None): "null", bool: "a boolean", list: "a list", dict: "an object", range: "a range"}
    return named.get(type(value), "a number")


def present(value: Any) -> Any:
    if value is None or isinstance(value, Blank):
        raise Unjudged(f"it needs a value, and found {kind(value)}")
    return value


def is_number(value: Any) -> bool:
    if isinstance(value, str | float):
        return _DECIMAL.fullmatch(str(value)) is not None
    return isinstance(value, int | Fraction) and not isinstance(value, bool)


def number(value: Any) -> Fraction:
    """A float counts as the decimal that it is written as, so that 0.1 + 0.2 is 0.3."""
    if not is_number(value):
        raise Unjudged(f"it needs a number, and found {kind(value)}")
    return Fraction(str(value) if isinstance(value, float) else value)


def text(value: Any) -> str:
    if isinstance(present(value), bool | list | dict | range):
        raise Unjudged(f"it needs text, and found {kind(value)}")
    if isinstance(value, Fraction) and value.denominator > 1:
        return str(float(value))
    return str(value)


def equal(left: Any, right: Any) -> bool:
    if Blank.NONE in (left, right) and Blank.MISSING not in (left, right):
        return left in (None, Blank.NONE) and right in (None, Blank.NONE)
    if isinstance(left, str) and isinstance(right, str):
        return _same_text(left, right)
    if is_number(left) and is_number(right):
        return number(left) == number(right)
    if isinstance(left, bool) and isinstance(right, bool):
        return left == right
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(equal, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(equal(item, right[key]) for key, item in left.items())
    raise Unjudged(f"it compares {kind(left)} with {kind(right)}")


def _same_text(left: str, right: str) -> bool:
    if left == right:
        return True
    if is_number(left) and is_number(right):
        if number(left) != number(right):
            return False
        # "500" and "500.00" are one amount, but "0123" and "123" may be two accounts.
        if left.partition(".")[0] == right.partition(".")[0]:
            return True
        raise Unjudged("it compares two spellings of one number, which may be different ids")
    if (is_number(left) and _may_be_a_number(right)) or (is_number(right) and _may_be_a_number(left)):
        raise Unjudged("it compares numeric text with text that may be a number in another notation")
    return False


def _may_be_a_number(value: str) -> bool:
    return any(map(str.isdigit, value)) and not any(map(str.isalpha, value))


def word_and_number(*pair: Any) -> bool:
    has_word = any(isinstance(it, str) and any(map(str.isalpha, it)) and not is_number(it) for it in pair)
    return has_word and any(map(is_number, pair))


def order(left: Any, right: Any) -> int:
    """Negative if `left` comes first. Only numbers and ISO 8601 moments have an order: as text, "9" follows "10"."""
    first: Any
    second: Any
    if is_number(left) and is_number(right):
        first, second = number(left), number(right)
    elif _both_begin(_DATE, left, right):
        first, second = _moments(left, right)
    elif _both_begin(_TIME, left, right):
        first, second = _read(time.fromisoformat, left), _read(time.fromisoformat, right)
    else:
        raise Unjudged(f"it puts {kind(left)} and {kind(right)} in order")
    return int(first > second) - int(first < second)


def _both_begin(pattern: re.Pattern[str], *values: Any) -> bool:
    return all(isinstance(value, str) and pattern.match(value) for value in values)


def _read(parse: Callable[[str], Any], value: str) -> Any:
    try:
        return parse(value)
    except ValueError:
        raise Unjudged("it needs a date or a time in ISO 8601") from None


def _moments(left: str, right: str) -> tuple[datetime, datetime]:
    first, second = _read(datetime.fromisoformat, left), _read(datetime.fromisoformat, right)
    if (first.tzinfo is None) != (second.tzinfo is None):
        first, second = first.replace(tzinfo=None), second.replace(tzinfo=None)
        if abs(first - second) <= _WIDEST_ZONE_GAP:
            raise Unjudged("the order of two times depends on a time zone that one of them lacks")
    return first, second


def within(value: Any, container: Any) -> bool:
    if isinstance(container, str | dict) and isinstance(value, str):
        return value in container
    if isinstance(container, range) and number(value).denominator == 1:
        return int(number(value)) in container
    if not isinstance(container, list) or value is Blank.MISSING:
        raise Unjudged(f"it looks for {kind(value)} in {kind(container)}")
    doubt = None
    for item in container:
        try:
            if equal(value, item):
                return True
        except Unjudged as unjudged:
            doubt = str(unjudged)  # A later item may still match for certain.
    if doubt:
        raise Unjudged(doubt)
    return False


COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": equal,
    "ne": lambda left, right: not equal(left, right),
    "gt": lambda left, right: order(left, right) > 0,
    "gteq": lambda left, right: order(left, right) >= 0,
    "lt": lambda left, right: order(left, right) < 0,
    "lteq": lambda left, right: order(left, right) <= 0,
    "in": within,
    "notin": lambda value, container: not within(value, container),
}
"""By Jinja's names for the operators."""
