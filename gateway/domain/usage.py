"""What requests to models used and cost, in whole numbers, so that sums are exact."""

from decimal import Decimal
from typing import NamedTuple

from gateway.domain.identity import Caller

COST_DIGITS = 12
"""A cost is counted in units of 10^-12. A price for a million tokens may have six decimals, so none is rounded."""
ANSWER = "answer"
"""The purpose of a request that is made for a user. Only these count against budgets."""
SHADOW = "shadow"
# No user's name holds a control character.
GUESTS, ERASED = "\tguests", "\terased"


class Used(NamedTuple):
    """The counts of one request, or the sums of many."""

    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that the provider read from its cache."""
    output_tokens: int = 0
    cost: int = 0
    estimated: int = 0
    """The calls whose tokens the provider did not count."""
    unpriced: int = 0
    """The calls whose model had no price."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


class UsageRecord(NamedTuple):
    """One request to one model."""

    id: str
    at_ms: int
    trace: str
    outcome: str
    tenant: str
    caller: str
    agent: str
    model: str
    purpose: str
    used: Used


def account_of(caller: Caller) -> str:
    """A guest gets a new name with each token, so a tenant's guests are counted together."""
    return GUESTS if caller.is_guest else caller.user


def money(cost: int) -> Decimal:
    whole, fraction = divmod(cost, 10**COST_DIGITS)
    return Decimal(f"{whole}.{fraction:0{COST_DIGITS}}".rstrip("0"))
