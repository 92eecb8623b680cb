"""How a model's window is shared out. Every figure is in estimated tokens."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gateway.calls.catalog import Entry
from gateway.models import tool_limit
from gateway.settings.models import ModelSettings


@dataclass(frozen=True, slots=True)
class Budget:
    window: int
    prompt: int
    most_tools: int

    @property
    def all_tools(self) -> int:
        """Past this, the model gets a few tools and a search."""
        return min(self.prompt * 45 // 100, 32_000)

    @property
    def chosen_tools(self) -> int:
        return min(self.prompt // 4, 3000)

    def result(self, calls_in_step: int) -> int:
        return max(200, min(self.prompt // 4, 12_000) * 2 // max(calls_in_step, 2))


def budget_of(models: Sequence[ModelSettings]) -> Budget:
    """That of the smallest, so that a failover needs no other prompt."""
    return Budget(
        min((model.context_window for model in models), default=8192),
        min((model.context_window - model.output_tokens for model in models), default=6144),
        min(map(tool_limit, models), default=128),
    )


def all_fit(entries: Iterable[Entry], tokens: int) -> bool:
    return all(used <= tokens for used in itertools.accumulate(entry.tokens for entry in entries))


def those_that_fit(entries: Iterable[Entry], tokens: int) -> list[Entry]:
    """In order, passing over any that is too large for what is left."""
    chosen = []
    for entry in entries:
        if entry.tokens <= tokens:
            chosen.append(entry)
            tokens -= entry.tokens
    return chosen
