"""What models have been used for, what it cost, and how the budgets stand."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field
from starlette.responses import Response

from discovery.exact_json import ExactNumber
from gateway.api.admission import is_operator
from gateway.api.http import Body, RequestContext, Route, json_response
from gateway.api.views import Json
from gateway.domain.errors import Problem
from gateway.domain.text import moment
from gateway.domain.usage import ANSWER, ERASED, GUESTS, SHADOW, Used, money
from gateway.runs.budgets import Holder, Standing, period_of, standings, user_allowance
from gateway.settings.auth import Identifier
from gateway.settings.budgets import Allowance, BudgetSettings
from gateway.store.database import Transaction
from gateway.store.executions import instant
from gateway.store.usage import DAY_MS, Grouping, Selection, total, totals_by, totals_by_day

_GROUPS = {GUESTS: "guests", ERASED: "erased"}
_MOST_DAYS, _MOST_BUDGETS = 366, 20


def _start(text: str) -> float:
    return min(max(0, instant(text)), 2**37) if text else 0


Since = Annotated[float, BeforeValidator(_start)]


class UsageQuery(Body):
    """Whose usage to add up, since when, and by what."""

    by: Grouping = "user"
    since: Since = 0
    tenant: Identifier | None = None
    user: Identifier | None = None
    purpose: Identifier = ANSWER
    limit: Annotated[int, Field(ge=1, le=100_000)] = 1000


async def usage(context: RequestContext) -> Response:
    query, caller, settings = context.query(UsageQuery), context.caller(), context.gateway.settings
    # A backend that names a user speaks for that user alone.
    operates = caller is context.verified and is_operator(settings, caller)
    tenants: Collection[str] | None = caller.tenants if operates else {caller.tenant}
    if query.tenant and tenants is not None and query.tenant not in tenants:
        raise Problem(403, "forbidden", "This caller may not see that tenant's usage.")
    if not operates and query.user not in (None, caller.user):
        raise Problem(403, "forbidden", "Another user's usage needs one of the roles in `auth.operator_roles`.")
    if not operates and query.purpose == SHADOW:
        raise Problem(403, "forbidden", "The usage of shadows needs one of the roles in `auth.operator_roles`.")
    tenants, user = [query.tenant] if query.tenant else tenants, query.user if operates else caller.user
    chosen = Selection(round(query.since * 1000), tenants, user, query.purpose)
    first_day = (int(time.time() * 1000) // DAY_MS - _MOST_DAYS + 1) * DAY_MS

    def read(transaction: Transaction) -> Json:
        groups = totals_by(transaction, chosen, query.by, query.limit + 1)
        days = totals_by_day(transaction, replace(chosen, since_ms=max(chosen.since_ms, first_day)))
        if operates:
            budgets = _fullest(transaction, settings.budgets, chosen)
        else:
            budgets = standings(transaction, settings.budgets, caller)
        return {
            "usage": [_key(key) | _counts(used) for key, used in groups[: query.limit]],
            "more": len(groups) > query.limit,
            "since": moment(query.since),
            "total": _counts(total(transaction, chosen)),
            "days": [{"day": moment(start / 1000)[:10], **_counts(used)} for start, used in days],
            "budgets": [_budget(each, with_amounts=operates or each.holder == "user") for each in budgets],
        }

    return json_response(await context.gateway.database.read(read))


def _fullest(transaction: Transaction, budgets: BudgetSettings, chosen: Selection) -> list[Standing]:
    """For an operator: the tenants and the users that are nearest to their limits."""
    found = []
    allowances: dict[Holder, Allowance | None] = {"tenant": budgets.per_tenant, "user": budgets.per_user}
    for holder, allowance in allowances.items():
        if allowance is None:
            continue
        period = period_of(budgets, allowance, time.time())
        theirs = Selection(period.start, chosen.tenants, chosen.caller if holder == "user" else None)
        for key, used in totals_by(transaction, theirs, holder, _MOST_BUDGETS, nearest_to=allowance):
            user = key[1] if holder == "user" else None
            if user is None or (user != ERASED and user_allowance(budgets, user)):
                found.append(Standing(holder, key[0], user, allowance, period, used))
    return found


def _key(key: Sequence[str]) -> Json:
    if len(key) == 1:
        return {"key": key[0]}
    tenant, user = key
    return {"key": _GROUPS.get(user, user), "tenant": tenant} | ({"group": True} if user in _GROUPS else {})


def _amount(amount: Decimal) -> ExactNumber:
    return ExactNumber(f"{amount:f}")


def _counts(used: Used) -> Json:
    return {
        "inputTokens": used.input_tokens,
        "cachedInputTokens": used.cached_tokens,
        "outputTokens": used.output_tokens,
        "cost": _amount(money(used.cost)),
        "calls": used.calls,
        "estimatedCalls": used.estimated,
        "unpricedCalls": used.unpriced,
    }


def _budget(standing: Standing, with_amounts: bool) -> Json:
    """A user learns of their tenant's budget only whether it is spent."""
    allowance, used = standing.allowance, standing.used
    key = _key([standing.tenant, standing.user] if standing.user else [standing.tenant])
    view = {"of": standing.holder, **key, "spent": standing.is_spent, "renewsAt": moment(standing.period.end / 1000)}
    if with_amounts and allowance.tokens:
        view["tokens"] = {"used": used.tokens, "limit": allowance.tokens}
    if with_amounts and allowance.cost:
        view["cost"] = {"used": _amount(money(used.cost)), "limit": _amount(allowance.cost)}
    return view


ROUTES = [Route("GET", "/v1/usage", usage)]
