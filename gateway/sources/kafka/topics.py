"""A channel's address as a topic, and the values that may fill its parameters. No I/O."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from discovery.errors import Unusable
from gateway.settings.sources import TOPIC

_PARAMETER = re.compile(r"\{([^{}]+)\}")
ONE_PART = "^[A-Za-z0-9_-]+$"
"""A value has no dot, since dots divide a topic's name as slashes do a path."""


@dataclass(frozen=True)
class Topic:
    """A topic's name, with `{parameters}`."""

    template: str

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_PARAMETER.findall(self.template)))

    @cached_property
    def fixed(self) -> str:
        return _PARAMETER.sub("", self.template)

    def fill(self, values: Mapping[str, str]) -> str:
        return _PARAMETER.sub(lambda found: values[found[1]], self.template)

    def objection(self, name: str, others: Iterable["Topic"]) -> str | None:
        """Why values may not spell this name."""
        if not re.fullmatch(TOPIC, name) or name in (".", ".."):
            return "does not give a valid name for a topic"
        if name.startswith("_") and not self.template.startswith("_"):
            return "would lead to an internal topic"
        rivals = (it for it in others if it._pattern != self._pattern and len(it.fixed) >= len(self.fixed))
        return next((f"would lead to another channel, {it.template}" for it in rivals if it._fits(name)), None)

    @cached_property
    def _pattern(self) -> str:
        return "[^.]+".join(map(re.escape, _PARAMETER.split(self.template)[::2]))

    def _fits(self, name: str) -> bool:
        return re.fullmatch(self._pattern, name) is not None


def topic_of(address: str, whose: str = "its") -> Topic:
    if not address:
        raise Unusable(f"{whose} channel has no address")
    if not re.fullmatch(TOPIC, _PARAMETER.sub("x", address)):
        raise Unusable(f"{whose} address is no Kafka topic, whose name has only letters, digits, '.', '_' and '-'")
    return Topic(address)
