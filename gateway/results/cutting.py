"""Cutting a JSON value down to a budget. What remains is valid JSON that says what was left out."""

import itertools
from typing import Any

from gateway.models.tokens import estimate_tokens
from gateway.text import json_text

_MOST_CHARACTERS_IN_A_TOKEN = 5
_DEEPEST = 32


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
