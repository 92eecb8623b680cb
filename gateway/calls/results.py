"""Shaping a result: choosing fields, masking, taking stack traces out of errors, and cutting to a budget. No I/O."""

import html
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from discovery import exact_json
from gateway.calls.masks import Masker
from gateway.domain.calls import Page, Result
from gateway.domain.selection import keep_fields, unmatched_fields
from gateway.domain.text import json_text
from gateway.models.types import estimate_tokens

_MOST_CHARACTERS_IN_A_TOKEN = 5
_DEEPEST = 32
_ERROR_TOKENS = 500
_LONGEST_TEXT_READ = 100_000
_TRACE_KEYS = re.compile(r"(stack_?)?trace(_?string)?|stack|traceback|backtrace|frames|stack_entries", re.IGNORECASE)
_FRAME = re.compile(
    r"""\s+at\s(?:\S.*(?::\d+\)?|:line\ \d+|\((?:<anonymous>|native)\))$|[^\s(]+\()    # Java, JavaScript, .NET
    | \s*\.\.\.\ \d+\ (?:more|common)
    | \s*File\ "[^"]*",\ line\ \d+            # Python
    | \s*Traceback\ \(most\ recent
    | \s*\#\d+\ (?:/|\{main\})                # PHP
    | \s*(?:from\ )?\S+\.(?:go|rb):\d+        # Go, Ruby
    | goroutine\ \d+\ \[ | \S+\(0x[0-9a-f]+ | Stack\ trace:
    """,
    re.VERBOSE,
)
_MARKUP = re.compile(r"<(script|style|pre)\b[^<]*(?:<(?!/?\1)[^<]*){0,200}</\1>|<[^<>]*>", re.IGNORECASE)


def shape(result: Result, fields: Sequence[str], masker: Masker | None) -> Result:
    succeeded = result.outcome in ("done", "accepted")
    if succeeded and fields:
        warnings = (*result.warnings, *_about_fields(result.body, fields))
        result = replace(result, body=keep_fields(result.body, fields), warnings=warnings)
    # Mask before cutting: half of a card number would match no pattern.
    if masker:
        error = result.error and masker.text(result.error)
        result = replace(result, body=masker.value(result.body), headers=masker.value(result.headers), error=error)
    return result if succeeded else replace(result, body=short_error(result.body))


def _about_fields(body: Any, fields: Sequence[str]) -> list[str]:
    """It does not name the fields that the reply has, since the operator may have meant to hide those."""
    missing = unmatched_fields(body, fields)
    if len(missing) < len(fields):
        return [f"Of the `fields` set for this tool, these match nothing: {', '.join(missing)}."] if missing else []
    return [
        f"The `fields` set for this tool ({', '.join(fields)}) match nothing in the reply, so its data was left out. "
        "This does not mean that there is none."
    ]


class Packed(str):
    """A large body as its JSON text, which takes a seventh of the memory while the result waits its turn in a run."""


def packed(result: Result) -> Result:
    is_plain = result.outcome == "done" and not result.job and isinstance(result.body, list | dict)
    return replace(result, body=Packed(json_text(result.body))) if is_plain else result


def unpacked(body: Any) -> Any:
    return exact_json.loads(body) if isinstance(body, Packed) else body


def with_page(result: Result, page: Page | None) -> Result:
    return replace(result, page=page, warnings=(*result.warnings, *filter(None, [page.warning]))) if page else result


def short_error(body: Any) -> Any:
    """An error's body without its stack traces, cut to a few lines."""
    if isinstance(body, list | dict):
        body = fit(body, 50 * _ERROR_TOKENS)[0]  # A first cut bounds the search for traces.
    return fit(_without_traces(body), _ERROR_TOKENS)[0]


def _without_traces(value: Any) -> Any:
    if isinstance(value, str):
        return _plain(value[:_LONGEST_TEXT_READ])
    if isinstance(value, list):
        return [_without_traces(item) for item in value]
    if isinstance(value, dict):
        return {key: _without_traces(item) for key, item in value.items() if not _is_trace(key, item)}
    return value


def _is_trace(key: str, value: Any) -> bool:
    # A one-word `trace` is an id, which the service's owner will ask for.
    return bool(_TRACE_KEYS.fullmatch(key)) and (isinstance(value, list) or (isinstance(value, str) and " " in value))


def _plain(text: str) -> str:
    if re.match(r"\s*<(!doctype html|html)", text, re.IGNORECASE):
        # Several frameworks put the message in the first line of a `pre`, and the trace after it.
        text = re.sub(r"<pre\b[^<>]{0,200}>([^<\n]*)", r"\n\1<pre>", text, count=1, flags=re.IGNORECASE)
        text = html.unescape(_MARKUP.sub("\n", text))
        text = "\n".join(line.rstrip() for line in text.splitlines() if line.strip())
    kept, in_trace = [], False
    for line in text.split("\n"):
        # Python follows a frame with its source line, indented.
        in_trace = bool(_FRAME.match(line.rstrip()[:1000])) or (in_trace and line[:1].isspace())
        if not in_trace:
            kept.append(line)
    return "\n".join(kept)


class _OverBudget(Exception):
    pass


class _Cutter:
    """One `generosity` sets the items, characters, keys and levels kept. It visits only what it keeps."""

    def __init__(self, generosity: int, characters: int) -> None:
        self._items, self._text, self._keys = generosity, 40 * generosity, 8 * generosity
        self._depth = min(1 + generosity, _DEEPEST)
        self._room = characters

    def cut(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, str) and len(value) > self._text + 30:
            value = f"{value[: self._text]}… ({len(value) - self._text} more characters)"
        elif isinstance(value, list | dict) and value and depth >= self._depth:
            value = f"… ({len(value)} {'items' if isinstance(value, list) else 'fields'} left out)"
        self._spend(len(value) if isinstance(value, str) else 1)
        if isinstance(value, list):
            kept = [self.cut(item, depth + 1) for item in value[: self._items]]
            left = len(value) - len(kept)
            return [*kept, f"… ({left} more items, {len(value)} in all)"] if left else kept
        if isinstance(value, dict):
            fields = {key: self.cut(item, depth + 1) for key, item in itertools.islice(value.items(), self._keys)}
            self._spend(sum(map(len, fields)))
            left = len(value) - len(fields)
            return {**fields, "…": f"{left} more fields"} if left else fields
        return value

    def _spend(self, characters: int) -> None:
        self._room -= characters + 1
        if self._room < 0:
            raise _OverBudget


def _attempt(value: Any, generosity: int, tokens: int) -> tuple[Any] | None:
    """The cut value, or None if it does not fit. It comes in a tuple, since the value itself may be None."""
    try:
        cut = _Cutter(generosity, tokens * _MOST_CHARACTERS_IN_A_TOKEN).cut(value)
    except _OverBudget:
        return None
    return (cut,) if estimate_tokens(json_text(cut)) <= tokens else None


def fit(value: Any, tokens: int) -> tuple[Any, bool]:
    """The value within about `tokens`, and whether anything was left out."""
    low, high = 0, tokens * _MOST_CHARACTERS_IN_A_TOKEN
    if (whole := _attempt(value, high, tokens)) is not None:
        return whole[0], whole[0] != value
    best = "… (too large to show)"
    while high - low > 1:
        middle = (low + high) // 2
        if (found := _attempt(value, middle, tokens)) is None:
            high = middle
        else:
            low, best = middle, found[0]
    return best, True
