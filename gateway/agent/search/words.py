"""Text as search terms: stems for spaced scripts, pairs of characters for Chinese and Japanese."""

import re
import unicodedata
from operator import add

import Stemmer  # type: ignore[import-not-found]

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]{{2,}}")
_NUMBER = re.compile(r"[0-9]{1,12}")
_PIECE = re.compile(rf"[{_UNSPACED}]+|\d+|[^\W\d_{_UNSPACED}]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_WIDE = re.compile("[\\uff01-\\uffef]+")
_LONGEST_WORD = 64
_FILLER_WORDS = """
a about also am an and any are as at be been being but by can could did do does for from had has have he her here him
his how if in into is it its just kindly let like ll may me might mine must my need of on onto or our please re shall
she should so some such than thank thanks that the their them then there these they this those to us ve very want was
we were what when where which who whom why will with would you your
"""
_FILLER = frozenset(_FILLER_WORDS.split())


def normal(text: str) -> str:
    """Full-width letters and punctuation as their plain forms."""
    return _WIDE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)


class Tokenizer:
    """Remembers the words that it has seen, so make one for each job. Not for two threads at once."""

    def __init__(self) -> None:
        self._stemmer = Stemmer.Stemmer("english", 0)
        self._known: dict[str, list[str]] = {}

    def terms(self, text: str) -> list[str]:
        """In order within each script, with repeats."""
        plain = text.isascii()
        text = text if plain else normal(text)
        found: list[str] = []
        known = self._known
        for word in _WORD.findall(text):
            if (stems := known.get(word)) is None:
                stems = known[word] = self._stems(word)
            found += stems
        for run in () if plain else _RUN.findall(text):
            found += map(add, run, run[1:])
        return found

    def _stems(self, word: str) -> list[str]:
        if word.islower():
            return [] if word in _FILLER or len(word) > _LONGEST_WORD else [self._stemmer.stemWord(word)]
        parts = _HUMP.sub(" ", word[:_LONGEST_WORD]).lower().split()
        return [self._stemmer.stemWord(part) for part in parts if len(part) > 1 and part not in _FILLER]


def pieces(text: str) -> list[str]:
    """Words as they are written, in lower case. A number is one, and so is a run of Chinese or Japanese."""
    return _PIECE.findall(_HUMP.sub(" ", normal(text)).lower())


def numbers(text: str) -> list[str]:
    """They tell `v2` from `v1` in a name or a path. In prose they are only noise."""
    return _NUMBER.findall(text)


def characters(text: str) -> str:
    """Only the Chinese and Japanese characters, each of which may be a word by itself."""
    return "" if text.isascii() else "".join(_RUN.findall(text))
