"""How a script's text and values differ from plain Python's. No I/O.

Every number with a fraction is a `Decimal`, in replies and in the code alike. With floats a sum would lose cents, and
with both kinds `amount > 19.99` would be true of 19.99.
"""

import contextlib
import datetime
import io
import tokenize
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from discovery import exact_json
from gateway.agent.scripts.writes import as_marker
from gateway.domain.text import json_text

PRELUDE = "import asyncio; from decimal import Decimal, Decimal as float"
_DEEPEST = 100


class Unfit(Exception):
    """A script's value that cannot become JSON."""


def with_decimals(code: str) -> str:
    """Writes each literal with a fraction as a Decimal. Every line keeps its number."""
    lines = io.StringIO(code).readlines()
    for token in reversed(list(_tokens(code))):
        text = token.string.lower()
        if token.type == tokenize.NUMBER and ("." in text or "e" in text) and not {"x", "j"} & set(text):
            (row, start), end = token.start, token.end[1]
            lines[row - 1] = f"{lines[row - 1][:start]}Decimal('{text.replace('_', '')}'){lines[row - 1][end:]}"
    return "".join(lines)


def awaited_calls(code: str) -> set[int]:
    """Where, in bytes, a name follows `await` or is given to `gather`. A tool called there runs beside others."""
    lines, found, before = io.StringIO(code).readlines(), set(), ""
    starts = [0]
    for line in lines:
        starts.append(starts[-1] + len(line.encode()))
    gathers = [False]  # For each open bracket, whether `gather` gets what stands directly in it.
    for token in _tokens(code):
        if token.type == tokenize.NAME and (before == "await" or (gathers[-1] and before in ("(", "[", ","))):
            row, column = token.start
            found.add(starts[row - 1] + len(lines[row - 1][:column].encode()))
        elif token.string in ("(", "[", "{"):
            gathers.append(before == "gather" or (gathers[-1] and before == "*"))
        elif token.string in (")", "]", "}") and len(gathers) > 1:
            gathers.pop()
        before = token.string
    return found


def _tokens(code: str) -> Iterator[tokenize.TokenInfo]:
    # The sandbox reports a syntax error better than the tokenizer does.
    with contextlib.suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(code).readline):
            if token.type not in (tokenize.NL, tokenize.COMMENT):
                yield token


def to_script(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: to_script(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_script(item) for item in value]
    return Decimal(repr(value)) if isinstance(value, float) else value


class ToJson:
    """Turns a script's value into JSON data of about `room` bytes at most.

    It counts as it goes, because a small value that holds the same list many times can be endless as JSON.
    """

    def __init__(self, room: int, too_large: str) -> None:
        self._room, self._too_large = room, too_large

    def convert(self, value: Any, depth: int = 0) -> Any:
        self._room -= len(value.encode(errors="replace")) + 3 if isinstance(value, str) else 2
        if self._room < 0 or depth > _DEEPEST:
            raise Unfit(self._too_large if self._room < 0 else f"A value may be nested {_DEEPEST} levels deep.")
        match value:
            case dict():
                return self._fields(value, depth)
            case list() | tuple():
                return [self.convert(item, depth + 1) for item in value]
            case set() | frozenset():
                return sorted((self.convert(item, depth + 1) for item in value), key=json_text)
            case None | bool() | str():
                return value
            case int() | float() | Decimal():
                return self._number(value)
            case datetime.date() | datetime.time():
                return value.isoformat()
            case datetime.timedelta():
                return str(value)
        if marker := as_marker(value):
            return marker
        raise Unfit(f"A value of type {getattr(value, 'name', type(value).__name__)} cannot become JSON.")

    def _fields(self, value: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        keys = (self.convert(key, depth + 1) for key in value)
        names = [key if isinstance(key, str) else json_text(key) for key in keys]
        if len(set(names)) < len(names):
            raise Unfit("Two keys of a dict are the same as text, such as 1 and '1'.")
        return {name: self.convert(item, depth + 1) for name, item in zip(names, value.values(), strict=True)}

    def _number(self, value: float | Decimal) -> Any:
        exact = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
        if not exact.is_finite() or abs(exact.adjusted()) > 300:
            raise Unfit("A number is infinite, not a number, or has over 300 digits.")
        text = format(exact, "f")
        self._room -= len(text)
        return exact_json.loads(text) if isinstance(value, Decimal) else value
