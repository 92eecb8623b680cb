"""How a tool's latest calls went, from the execution log."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gateway.domain.calls import SENT_OUTCOMES
from gateway.store.database import Database, select
from gateway.store.executions import Selection

MOST_CALLS = 2000
"""Only this many of a tool's calls are read, by its index, so the cost does not grow with the log."""


class Sample(NamedTuple):
    """One call."""

    tenant: str
    outcome: str
    milliseconds: float


class Figures(NamedTuple):
    """Of the calls that were sent or invalid. One that a policy or a person stopped says nothing of the tool."""

    calls: int
    outcomes: dict[str, int]
    success: float | None
    median_ms: float | None
    p95_ms: float | None


async def latest_calls(database: Database, tool: str, wanted: Selection) -> list[Sample]:
    where, values = replace(wanted, equal={"tool": tool}, kind="calls").where()
    sql = f"SELECT tenant, outcome, duration_ms FROM executions WHERE {where} ORDER BY at DESC LIMIT {MOST_CALLS}"
    return [Sample(*row) for row in await select(database, sql, *values)]


def figures(samples: Sequence[Sample]) -> Figures:
    outcomes = Counter(it.outcome for it in samples if it.outcome in (*SENT_OUTCOMES, "invalid"))
    times = sorted(it.milliseconds for it in samples if it.outcome in SENT_OUTCOMES)
    median, p95 = (times[math.ceil(share * len(times)) - 1] if times else None for share in (0.5, 0.95))
    success = (outcomes["done"] + outcomes["accepted"]) / calls if (calls := outcomes.total()) else None
    return Figures(calls, dict(outcomes), success, median, p95)
