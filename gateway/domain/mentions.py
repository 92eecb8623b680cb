"""Whether some texts contain a value, as a whole word or number."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property

# Chinese and Japanese put no spaces between words, so each of their characters is a word's edge.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_LETTER = rf"[^\W{_UNSPACED}]"
# These signs continue a word when a letter follows, so "bob@a.com" is not in "bob@a.com.evil.org".
_JOINED = rf"(?:[.@+/-]{_LETTER}|,\d{{3}}(?!\d))"
_WORD = re.compile(rf"(?:-(?=\.?\d))?(?:\.(?=\d))?{_LETTER}(?:{_LETTER}|{_JOINED})*")
_NUMBER = re.compile(r"-?(?:(?:0|[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d*)(?:\.\d+)?|\.\d+)")
# An amount may be followed by a sign that multiplies it, as in 5万.
_MULTIPLIERS = "十百千万萬亿億"
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF10, 0xFF5B) if chr(code).isalnum()} | {0xFF0E: ord(".")}


class Mentions:
    """An index of some texts. Asking costs about as much as the value is long, unless the texts have all its words."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._text = _plain("\n\0\n".join(texts))

    @cached_property
    def _index(self) -> tuple[set[str], set[Decimal], bytearray]:
        """The words, the numbers, and for each position whether it lies within a word."""
        words, numbers, inside = set(), set(), bytearray(len(self._text) + 1)
        for match in _WORD.finditer(self._text):
            start, end = match.span()
            words.add(match[0])
            inside[start + 1 : end] = b"\1" * (end - start - 1)
            if _NUMBER.fullmatch(match[0]) and self._text[end : end + 1] not in tuple(_MULTIPLIERS):
                numbers.add(Decimal(match[0].replace(",", "")))
        return words, numbers, inside

    def __contains__(self, value: str | float) -> bool:
        words, numbers, inside = self._index
        if not isinstance(value, str):
            return Decimal(repr(value)) in numbers
        value = _plain(value).strip()
        if _NUMBER.fullmatch(value) and "," not in value:
            return Decimal(value) in numbers
        if not value or not words.issuperset(_WORD.findall(value)):
            return False
        start = -1
        while (start := self._text.find(value, start + 1)) >= 0:
            if not inside[start] and not inside[start + len(value)]:
                return True
        return False


def _plain(text: str) -> str:
    """Chinese keyboards type full-width digits and letters."""
    return unicodedata.normalize("NFC", text).translate(_FULL_WIDTH)
