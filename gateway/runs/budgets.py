"""Whether a caller may ask a model again. The store is the only counter, so replicas agree."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.domain.text import moment
from gateway.domain.usage import GUESTS, Used, account_of, money
from gateway.runs import events as ev
from gateway.runs.phrases import phrase
from gateway.settings.budgets import Allowance, BudgetSettings
from gateway.settings.root import Settings
from gateway.store.database import Database, Transaction
from gateway.store.usage import Selection, total

Holder = Literal["user", "tenant"]


@dataclass(frozen=True, slots=True)
class Period:
    """A budget's period, in Unix milliseconds."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Standing:
    """One budget of one user or tenant, in its present period."""

    holder: Holder
    tenant: str
    user: str | None
    allowance: Allowance
    period: Period
    used: Used

    @property
    def is_spent(self) -> bool:
        tokens, cost = self.allowance.tokens, self.allowance.cost
        return bool((tokens and self.used.tokens >= tokens) or (cost and money(self.used.cost) >= cost))


class BudgetSpent(Exception):
    """No model may be asked until the budget renews."""

    def __init__(self, holder: Holder, renews_at: float) -> None:
        self.holder, self.renews_at = holder, renews_at

    def failure(self, user_message: str) -> ev.Failed:
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(math.ceil(self.renews_at)))
        return ev.Failed("budget_exceeded", phrase(f"{self.holder}_budget", user_message, when=when), self.renews_at)


def budget_problem(failed: ev.Failed, members: dict[str, object] | None = None) -> Problem:
    """OpenAI's SDKs retry a 429 within seconds, unless they are told not to."""
    assert failed.renews_at
    headers = {"Retry-After": str(max(1, math.ceil(failed.renews_at - time.time()))), "X-Should-Retry": "false"}
    members = {**(members or {}), "renewsAt": moment(failed.renews_at)}
    return Problem(429, failed.code, failed.detail, members=members, headers=headers)


def period_of(budgets: BudgetSettings, allowance: Allowance, now: float) -> Period:
    length, now_ms = round(allowance.per * 1000), int(now * 1000)
    start = now_ms - (now_ms - round(budgets.start.timestamp() * 1000)) % length
    return Period(start, start + length)


def user_allowance(budgets: BudgetSettings, account: str) -> Allowance | None:
    """Guests share their tenant's budget. Where it has none, they share one user's, so that they are not free."""
    return None if account == GUESTS and budgets.per_tenant else budgets.per_user


def standings(transaction: Transaction, budgets: BudgetSettings, caller: Caller) -> list[Standing]:
    """The budgets that bind this caller."""
    account, now, found = account_of(caller), time.time(), []
    for user, allowance in ((account, user_allowance(budgets, account)), (None, budgets.per_tenant)):
        if allowance:
            period = period_of(budgets, allowance, now)
            used = total(transaction, Selection(period.start, [caller.tenant], user))
            found.append(Standing("user" if user else "tenant", caller.tenant, user, allowance, period, used))
    return found


class Budgets:
    """Checks the budgets in force."""

    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        self._database, self._settings = database, settings
        self.on_refusal: list[Callable[[Holder], None]] = []

    @property
    def are_set(self) -> bool:
        return bool(self._settings().budgets.allowances)

    async def check(self, caller: Caller) -> None:
        """Raises BudgetSpent, for the spent budget that renews last."""
        budgets = self._settings().budgets
        found = await self._database.run(lambda transaction: standings(transaction, budgets, caller))
        if spent := [each for each in found if each.is_spent]:
            last = max(spent, key=lambda each: (each.period.end, each.holder == "tenant"))
            for observer in self.on_refusal:
                observer(last.holder)
            raise BudgetSpent(last.holder, last.period.end / 1000)
