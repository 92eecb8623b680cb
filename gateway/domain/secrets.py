"""The values of secret arguments, and the placeholders that stand for them everywhere but in the request."""

import hmac
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gateway.domain.echoes import SHORTEST_INSIDE_A_WORD, echoes_of
from gateway.domain.text import json_bytes, json_text

PLACEHOLDER = re.compile(r"\[secret:[0-9a-f]{20}\]")
# A model or a template may change one a little, and it is still no value.
_LIKE_A_PLACEHOLDER = re.compile(r"secret(:|%3A) ?[0-9a-f]{20}", re.IGNORECASE)
_SHORTEST_SOUGHT = 3


def has_placeholder(value: object) -> bool:
    return _LIKE_A_PLACEHOLDER.search(json_text(value)) is not None


@dataclass(frozen=True)
class Secrets:
    """One call's secret values, by their placeholders.

    A placeholder is a keyed digest of its value. Equal calls therefore stay equal, so repeats are recognised, while
    nobody without the key can test a guess.
    """

    salt: str = field(repr=False)
    """The key of those digests. Each user has their own, so none can test a guess at another's by making a call."""
    values: dict[str, Any] = field(default_factory=dict, repr=False)

    def digest(self, value: object) -> str:
        return hmac.digest(self.salt.encode(), json_bytes(value), "sha256").hex()[:32]

    def placeholder(self, value: object) -> str:
        return f"[secret:{self.digest(value)[:20]}]"

    def reveal(self, value: Any, spell: Callable[[str], str] = str) -> Any:
        """With the values back in their places. `spell` encodes one that stands inside other text."""

        def inside(match: re.Match[str]) -> str:
            return spell(str(self.values[match[0]])) if match[0] in self.values else match[0]

        def revealed(leaf: Any) -> Any:
            if not isinstance(leaf, str):
                return leaf
            return self.values[leaf] if leaf in self.values else PLACEHOLDER.sub(inside, leaf)

        return _mapped(value, revealed)

    def cover(self, leaf: Any) -> Any:
        """Hides the values in an argument that was made from them, in a way that `reveal` undoes."""
        if (placeholder := self.placeholder(leaf)) in self.values:
            return placeholder
        covered = self.scrub(leaf)
        return covered if self.reveal(covered) == leaf else leaf

    def cover_all(self, value: Any) -> Any:
        return _mapped(value, self.cover)

    def scrub(self, value: Any) -> Any:
        """For a reply or an error that may echo a value, as it is or in a usual encoding."""
        return _mapped(value, self._scrubbed, self._scrubbed_key) if self._texts else value

    def _scrubbed(self, leaf: Any) -> Any:
        if isinstance(leaf, str):
            names = list(self._texts.values())
            return self._sought.sub(lambda match: names[match.lastindex - 1] if match.lastindex else match[0], leaf)
        return leaf if leaf is None or isinstance(leaf, bool) else self._texts.get(_text(leaf), leaf)

    def _scrubbed_key(self, key: str) -> str:
        return self._scrubbed(key) if len(key) > SHORTEST_INSIDE_A_WORD else key

    @cached_property
    def _texts(self) -> dict[str, str]:
        """The placeholders, by the values that are looked for. The longest is first, since it may hold another."""
        names = {_text(value): name for name, value in self.values.items() if not isinstance(value, bool)}
        return {text: names[text] for text in sorted(names, key=len, reverse=True) if len(text) >= _SHORTEST_SOUGHT}

    @cached_property
    def _sought(self) -> re.Pattern[str]:
        return re.compile(f"{PLACEHOLDER.pattern}|{echoes_of(list(self._texts))}")


def joined(several: Iterable[Secrets | None]) -> Secrets | None:
    """Those of one user's calls, as one."""
    found = [each for each in several if each]
    return Secrets(found[0].salt, {k: v for each in found for k, v in each.values.items()}) if found else None


def scrubbed(value: Any, secrets: Secrets | None) -> Any:
    return secrets.scrub(value) if secrets else value


def _text(value: object) -> str:
    """Some protocols have only one kind of number, so a PIN may come back as 1234.0."""
    return value if isinstance(value, str) else str(value).removesuffix(".0")


def _mapped(value: Any, change: Callable[[Any], Any], change_key: Callable[[str], str] = str) -> Any:
    if isinstance(value, dict):
        return {change_key(key): _mapped(item, change, change_key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_mapped(item, change, change_key) for item in value)
    return change(value)
