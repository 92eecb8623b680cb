"""Going on with a text that broke off, so that the reader sees nothing twice."""

import dataclasses
import re

from gateway.models.types import AssistantTurn, Prompt, UserTurn

_ASK = (
    "[Your reply broke off there, and none of its tool calls were kept. Go on with it in the same language, "
    "without remarking on the break or starting again. Begin by repeating exactly its last words: {tail}]"
)
# A repetition this long is no accident, wherever it starts.
_CERTAIN = 12


def continued(prompt: Prompt, shown: str) -> Prompt:
    """Asks in a user turn, as some models refuse a prefill. The repeated words show where to join."""
    tail = shown.strip()[-40:]
    if len(tail) == 40 and " " in tail[:20]:
        tail = tail.partition(" ")[2]
    turns = (*prompt.turns, AssistantTurn(shown), UserTurn(_ASK.format(tail=tail)))
    return dataclasses.replace(prompt, turns=turns)


class Splice:
    """Holds new text back for as long as it could be a repetition of what was shown."""

    def __init__(self, shown: str) -> None:
        self._shown = shown
        self._held = ""
        self._found_at = 0
        self._joined = False

    def feed(self, text: str) -> str:
        if self._joined:
            return text
        self._held += text
        self._found_at = self._shown.find(self._held.lstrip(), self._found_at)
        return "" if self._found_at >= 0 else self.flush()

    def flush(self) -> str:
        if self._joined:
            return ""
        self._joined = True
        return _unseen(self._shown, self._held)


def _unseen(shown: str, held: str) -> str:
    old, new = shown.strip(), held.lstrip()
    if not new:
        return ""
    if overlap := _overlap(old, new):
        return _after(shown, new[overlap:])
    if len(new) >= _CERTAIN and new in old:
        return ""
    same = old[: _shared(old, new)]
    if len(same) >= _CERTAIN or (len(same) >= 4 and not same.isascii()):
        # It began again and then took another way. Cutting inside a word or a number would change it.
        whole_words = len(same.rstrip("0123456789.,-") if not same.isascii() else re.sub(r"\S+$", "", same))
        return _after(shown, "\n" + new[whole_words:].lstrip())
    return _after(shown, held)


def _overlap(old: str, new: str) -> int:
    """The length of the longest end of `old` with which `new` begins, unless that looks like chance."""
    start = old.find(new[0], max(0, len(old) - len(new)))
    while start >= 0:
        if new.startswith(end := old[start:]):
            starts_word = start == 0 or (old[start - 1].isspace() and end[0].isalnum())
            if starts_word or len(end) >= _CERTAIN or (len(end) >= 2 and not end.isascii()):
                return len(end)
        start = old.find(new[0], start + 1)
    return 0


def _after(shown: str, text: str) -> str:
    space = shown[len(shown.rstrip()) :]
    return text[_shared(space, text) :]


def _shared(one: str, other: str) -> int:
    differing = (at for at, (mine, theirs) in enumerate(zip(one, other, strict=False)) if mine != theirs)
    return next(differing, min(len(one), len(other)))
