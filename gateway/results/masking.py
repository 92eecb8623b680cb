"""Replacing personal data with placeholders. It is one way: nothing can put the data back."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from gateway.settings.root import Masking

_PLACEHOLDER = re.compile(r"(?:\[|%5B)\s*masked\s*(?::|%3A)", re.IGNORECASE)
# Not `\b`, which sees no boundary between a Chinese word and a digit.
_START, _END = r"(?<![0-9A-Za-z_])(?<!\d[.-])", r"(?![0-9A-Za-z_]|[.-]\d)"
# A JSON number is far more often an id or an amount, so it is masked only under a key like these.
_TELLING_KEY = re.compile(r"phone|mobile|tel|card|pan$|id_?n(o|um)|电话|手机|卡号|证", re.IGNORECASE)


def _passes_luhn(text: str) -> bool:
    digits = [int(character) for character in reversed(text) if character.isdecimal()]
    total = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return 13 <= len(digits) <= 19 and 2 <= digits[-1] <= 6 and total % 10 == 0


def _is_chinese_id(text: str) -> bool:
    """ISO 7064 MOD 11-2, and a month and a day that can be."""
    values = [10 if character in "xX" else int(character) for character in text]
    total = sum(value * 2 ** (17 - place) for place, value in enumerate(values))
    return total % 11 == 1 and 1 <= int(text[10:12]) <= 12 and 1 <= int(text[12:14]) <= 31


def _always(_text: str) -> bool:
    return True


# In this order, so that a longer number is not taken apart by a shorter kind.
_KINDS: dict[str, tuple[str, Callable[[str], bool]]] = {
    "email": (
        r"(?<![A-Za-z0-9._+'-])[A-Za-z0-9._+'-]{1,64}(?:@|%40)(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}",
        _always,
    ),
    "chinese_id": (_START + r"\d{17}[\dXx]" + _END, _is_chinese_id),
    "card": (
        _START + r"(?:\d{13,19}|\d{4}([ -])\d{6}\1\d{4,5}|\d{4}(?:[ -]\d{4}){3}(?:[ -]\d{3}(?![\d/]))?)" + _END,
        lambda text: _passes_luhn(text) or _passes_luhn(text[:19]),
    ),
    "phone": (
        _START
        + r"(?:\+\d(?:[ ().-]{0,2}\d){7,14}"  # International.
        + r"|(?:86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}|0\d{2,3}-\d{7,8}"  # Chinese.
        + r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"  # North American.
        + r"|0\d{2,4} \d{3,4} ?\d{3,4})"  # With a trunk zero, as in Britain.
        + _END,
        _always,
    ),
}


def has_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text) is not None


class Masker:
    def __init__(self, settings: Masking) -> None:
        kinds = [(name, *_KINDS[name]) for name in _KINDS if name in settings.kinds]
        own = [(name, pattern, _always) for name, pattern in settings.patterns.items()]
        self._rules = [(re.compile(pattern), partial(_replace, name, check)) for name, pattern, check in own + kinds]

    def text(self, text: str) -> str:
        for pattern, replace in self._rules:
            text = pattern.sub(replace, text)
        return text

    def value(self, value: Any, key: str = "") -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.value(item, key) for item in value]
        if isinstance(value, dict):
            masked: dict[str, Any] = {}
            for name, item in value.items():
                shown = self.text(name)
                masked[f"{shown} {len(masked)}" if shown in masked else shown] = self.value(item, name)
            return masked
        if type(value) is int and _TELLING_KEY.search(key) and (shown := self.text(str(value))) != str(value):
            return shown
        return value


def _replace(name: str, check: Callable[[str], bool], match: re.Match[str]) -> str:
    return f"[masked:{name}]" if match[0] and check(match[0]) else match[0]
