"""A model's `price`, and the `budgets` section."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from gateway.settings.base import Seconds, Section

Rate = Annotated[Decimal, Field(ge=0, le=10**6, decimal_places=6)]
Moment = Annotated[datetime, AfterValidator(lambda given: given.replace(tzinfo=given.tzinfo or UTC))]


class Price(Section):
    """What a million tokens cost. Cached and cache-written input cost as other input does, unless they are set."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None


class Allowance(Section):
    """What may be spent in one period. With both limits, the first that is reached holds."""

    tokens: PositiveInt | None = None
    cost: Annotated[Decimal, Field(gt=0, le=10**12, decimal_places=12)] | None = None
    per: Annotated[Seconds, Field(ge=1, le=3660 * 86400)]

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.tokens is None and self.cost is None:
            raise ValueError("set `tokens`, `cost` or both")
        return self


class BudgetSettings(Section):
    """What each user and each tenant may spend on models."""

    per_user: Allowance | None = None
    per_tenant: Allowance | None = None
    start: Moment = datetime(2024, 1, 1, tzinfo=UTC)
    """Periods are counted from here. This is a Monday."""

    @property
    def allowances(self) -> dict[str, Allowance]:
        both = {"per_user": self.per_user, "per_tenant": self.per_tenant}
        return {name: allowance for name, allowance in both.items() if allowance}
