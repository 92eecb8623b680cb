"""When two spellings are one name, and which name a misspelling is nearest to."""

import difflib
import heapq
import re
from collections.abc import Iterable
from functools import lru_cache

from parsing._results import InvalidCall, show, show_some

# A separator between digits, or at either end, carries meaning: v1_2 is not v12, nor _id id.
_NAME_SEPARATOR = re.compile(r"[-_. ](?:(?<=[^\W\d_].)(?=[^\W_])|(?<=\d.)(?=[^\W\d_]))")
# In a value it may also be a sign or a decimal point (UTC-1), so it must stand between letters.
_VALUE_SEPARATOR = re.compile(r"[-_ ](?<=[^\W\d_].)(?=[^\W\d_])")
_LONGEST_COMPARED = 128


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
    names = tuple(candidates)
    forms = _squashed(names)
    wanted = squash(name[:_LONGEST_COMPARED])
    places: Iterable[int] = range(len(names))
    if len(names) > 50:
        # difflib is slow, so it sees only the names that share the most letter pairs.
        pairs = {wanted[i : i + 2] for i in range(len(wanted) - 1)}
        shared = [sum(map(form.__contains__, pairs)) / (len(form) + len(wanted) + 1) for form in forms]
        places = heapq.nlargest(50, places, key=shared.__getitem__)
    shortlist = {forms[place][:_LONGEST_COMPARED]: names[place] for place in places}
    close = difflib.get_close_matches(wanted, shortlist, n=1)
    return shortlist[close[0]] if close else None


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
