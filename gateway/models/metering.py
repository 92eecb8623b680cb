"""What each request to a model used, what that costs, and who is told."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal, Protocol

from gateway.domain.usage import COST_DIGITS, Used
from gateway.models.types import Usage
from gateway.settings.budgets import Price

_UNITS_IN_A_RATE = 10**COST_DIGITS // 10**6
_MOST_TOKENS = 10**9
"""No request is this large, and a server's wild count must not overflow the store's sums."""

Outcome = Literal["complete", "cut_off", "refused", "stopped", "failed", "cancelled"]


@dataclass(frozen=True, slots=True)
class Charge:
    """One request that has ended."""

    model: str
    outcome: Outcome
    usage: Usage
    price: Price | None
    cache_write_tokens: int = 0
    """The part of the input that the provider wrote to its cache."""

    @property
    def used(self) -> Used:
        usage, price, cost = self.usage, self.price, 0
        sent, written = min(usage.input_tokens, _MOST_TOKENS), min(usage.output_tokens, _MOST_TOKENS)
        cached = min(usage.cached_input_tokens, sent)
        if price:
            stored = min(self.cache_write_tokens, sent - cached)
            cost = _cost(sent - cached - stored, price.input) + _cost(written, price.output)
            for tokens, rate in ((cached, price.cached_input), (stored, price.cache_write)):
                cost += _cost(tokens, price.input if rate is None else rate)
        return Used(1, sent, cached, written, cost, int(usage.estimated), int(price is None))


class Meter(Protocol):
    """Hears of each request in a turn, and can stop the next."""

    async def admit(self) -> None:
        """Awaited before each request. What it raises ends the turn."""

    def charge(self, charge: Charge) -> None: ...


def _cost(tokens: int, rate: Decimal) -> int:
    return tokens * int(rate * _UNITS_IN_A_RATE)
