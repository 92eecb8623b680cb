"""When two spellings are one name, and which name a misspelling is nearest to."""

import re
from collections.abc import Iterable
from functools import lru_cache

from parsing._results import InvalidCall, show, show_some

# A separator between digits, or at either end, carries meaning: v1_2 is not v12, nor _id id.
_NAME_SEPARATOR = re.compile(r"[-_. ](?:(?<=[^\W\d_].)(?=[^\W_])|(?<=\d.)(?=[^\W\d_]))")
# In a value it may also be a sign or a decimal point (UTC-1), so it must stand between letters.
_VALUE_SEPARATOR = re.compile(r"[-_ ](?<=[^\W\d_].)(?=[^\W\d_])")
_LONGEST_COMPARED = 128
_LEAST_PERCENT_ALIKE = 60


def fold_name(name: str) -> str:
    return _NAME_SEPARATOR.sub("", name.casefold())


def fold_value(value: str) -> str:
    return _VALUE_SEPARATOR.sub("", value.casefold())


def squash(text: str) -> str:
    """Coarser than either fold and free of context, so that it also works on a prefix."""
    return text.casefold().replace("_", "").replace("-", "").replace(" ", "").replace(".", "")


@lru_cache(maxsize=16)
def _squashed(names: tuple[str, ...]) -> list[str]:
    return [squash(name) for name in names]


def nearest(name: str, candidates: Iterable[str]) -> str | None:
    # Not difflib, which would hold up a server's event loop for 10 ms with a thousand tools.
    from rapidfuzz import fuzz, process

    names, wanted = tuple(candidates), squash(name[:_LONGEST_COMPARED])
    best = process.extractOne(wanted, _squashed(names), scorer=fuzz.ratio, score_cutoff=_LEAST_PERCENT_ALIKE)
    return names[best[2]] if best else None


def suggest(name: str, candidates: Iterable[str]) -> str:
    """The end of a message about a name that is not among the candidates."""
    names = tuple(candidates)
    if (close := nearest(name, names)) is not None:
        return f"; did you mean {show(close, 80)}?"
    return f"; expected one of {show_some(names)}" if names else ""


def match_name(name: str, candidates: Iterable[str]) -> str:
    """Return the exact name, or the only one equal to it but for case and separators."""
    names = tuple(candidates)
    if name in names:
        return name
    coarse = squash(name)
    alike = (other for other, form in zip(names, _squashed(names), strict=True) if form == coarse)
    same = sorted({other for other in alike if fold_name(other) == fold_name(name)})
    if len(same) == 1:
        return same[0]
    if same:
        raise InvalidCall("", f"ambiguous tool {show(name, 80)}; write one of {show_some(same)}")
    raise InvalidCall("", f"unknown tool {show(name, 80)}{suggest(name, names)}")
