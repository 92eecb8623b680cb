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
    """A million input tokens cost this much."""
    output: Rate
    """A million output tokens cost this much."""
    cached_input: Rate | None = None
    """A million tokens read from the provider's cache cost this much, and by default as much as `input`."""
    cache_write: Rate | None = None
    """A million tokens that Anthropic's API writes to its cache cost this much, and by default as much as `input`."""


class Allowance(Section):
    """What may be spent in one period. With both limits, the first that is reached holds."""

    tokens: PositiveInt | None = None
    """This many tokens, input and output together, may be used in a period."""
    cost: Annotated[Decimal, Field(gt=0, le=10**12, decimal_places=12)] | None = None
    """This much may be spent in a period, and every model then needs a `price`. With `tokens` too, the first limit that
    is reached holds."""
    per: Annotated[Seconds, Field(ge=1, le=3660 * 86400)]
    """A period is this long. All periods have one length, so `30d` is not a calendar month."""

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if self.tokens is None and self.cost is None:
            raise ValueError("set `tokens`, `cost` or both")
        return self


class BudgetSettings(Section):
    """What each user and each tenant may spend on models."""

    per_user: Allowance | None = None
    """Each user has this budget. Without `per_tenant`, a tenant's guests share one such budget."""
    per_tenant: Allowance | None = None
    """All users and guests of a tenant share this budget."""
    start: Moment = datetime(2024, 1, 1, tzinfo=UTC)
    """Periods follow each other from this moment, which by default is a Monday. A time with no offset is in UTC."""

    @property
    def allowances(self) -> dict[str, Allowance]:
        both = {"per_user": self.per_user, "per_tenant": self.per_tenant}
        return {name: allowance for name, allowance in both.items() if allowance}
