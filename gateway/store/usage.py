"""A row for each request to a model, and their totals by user and tenant. Both outlive conversations.

A run only appends rows, so runs never wait for each other. `roll_up` adds them to the totals a moment later. A query
reads the totals, and the rows that no total covers, in one statement: it sees each request once, and at once.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from gateway.domain.usage import ANSWER, ERASED, UsageRecord, Used
from gateway.settings.budgets import Allowance
from gateway.store.database import Database, Insert, Row, Transaction, insert, of_tenants, select
from gateway.store.deletion import delete_rows

HOUR_MS, DAY_MS = 3_600_000, 86_400_000
SPANS = (HOUR_MS, DAY_MS, 8 * DAY_MS)
"""The lengths of time that have totals. Each is a multiple of the one before."""
# A cost takes two columns, since one sum in its smallest unit would overflow at nine million.
COUNTS = (
    "calls",
    "input_tokens",
    "cached_tokens",
    "output_tokens",
    "cost_micros",
    "cost_rest",
    "estimated",
    "unpriced",
)
TOTALS = {
    "user_usage": ("tenant", "caller", "agent", "model", "purpose"),
    "tenant_usage": ("tenant", "agent", "model", "purpose"),
}
_REST_IN_A_MICRO = 10**6
_ROLL_UP_LOCK = 0x746F6F6C75
_BATCH = 500
_SUMS = ", ".join(f"sum({name})" for name in COUNTS)
_TOKENS = "(sum(input_tokens) + sum(output_tokens))"

Grouping = Literal["user", "tenant", "agent", "model"]


@dataclass(frozen=True, slots=True)
class Selection:
    """Which requests to count. With no `tenants` or no `caller`, those of any."""

    since_ms: int
    tenants: Collection[str] | None = None
    caller: str | None = None
    purpose: str = ANSWER


def insert_usage(transaction: Transaction, records: Sequence[UsageRecord]) -> None:
    insert(transaction, *usage_rows(records))


def usage_rows(records: Sequence[UsageRecord]) -> Insert:
    """Safe to insert again."""
    rows = [(*it[:-1], *it.used[:4], *divmod(it.used.cost, _REST_IN_A_MICRO), *it.used[5:]) for it in records]
    return Insert("model_requests", (*UsageRecord._fields[:-1], *COUNTS), rows, "ON CONFLICT DO NOTHING")


def total(transaction: Transaction, selection: Selection) -> Used:
    source, values = _source(selection, "tenant", SPANS)
    return _used(transaction.rows(f"SELECT {_SUMS} FROM {source}", *values)[0])


def totals_by(
    transaction: Transaction, selection: Selection, by: Grouping, limit: int, nearest_to: Allowance | None = None
) -> list[tuple[Sequence[str], Used]]:
    """The dearest first, or those nearest to a limit of an allowance. A user's key is their tenant and their name."""
    columns = "tenant, caller" if by == "user" else by
    source, values = _source(selection, columns, SPANS)
    first = _share_of(nearest_to) if nearest_to else "sum(cost_micros)"
    order = f"{first} DESC, {_TOKENS} DESC, {columns}"
    sql = f"SELECT {columns}, {_SUMS} FROM {source} GROUP BY {columns} ORDER BY {order} LIMIT ?"
    return [(row[: -len(COUNTS)], _used(row[-len(COUNTS) :])) for row in transaction.rows(sql, *values, limit)]


def totals_by_day(transaction: Transaction, selection: Selection) -> list[tuple[int, Used]]:
    """Each day in UTC that has a request, by its first millisecond."""
    source, values = _source(selection, "at_ms", (HOUR_MS, DAY_MS))
    rows = transaction.rows(f"SELECT at_ms / {DAY_MS}, {_SUMS} FROM {source} GROUP BY 1 ORDER BY 1", *values)
    return [(day * DAY_MS, _used(sums)) for day, *sums in rows]


async def roll_up(database: Database) -> None:
    if await select(database, "SELECT 1 FROM model_requests WHERE rolled_up = 0 ORDER BY tenant, caller LIMIT 1"):
        while await database.run(_roll_up) == _BATCH:
            pass


def anonymise_usage(transaction: Transaction, tenant: str, user: str) -> int:
    """Move a user's usage to the tenant's erased users, and return how many requests it was. The tenant's stays."""
    transaction.lock(_ROLL_UP_LOCK)
    theirs, keys = "WHERE tenant = ? AND caller = ?", TOTALS["user_usage"]
    count = transaction.change(f"UPDATE model_requests SET caller = ?, trace = '' {theirs}", ERASED, tenant, user)
    columns = ", ".join(("span", "at_ms", *keys, *COUNTS))
    rows = transaction.rows(f"DELETE FROM user_usage {theirs} RETURNING {columns}", tenant, user)
    _add(transaction, "user_usage", [(*row[:3], ERASED, *row[4:]) for row in rows])
    transaction.erase_traces()
    return count


async def delete_old_usage(database: Database, seconds: float) -> None:
    """What is this old and names a user goes. A tenant's totals stay."""
    before_ms = int((time.time() - seconds) * 1000)
    await delete_rows(database, "model_requests", "id", "at_ms < ? AND rolled_up = 1", before_ms)
    key = ", ".join(("span", "at_ms", *TOTALS["user_usage"]))
    for span in SPANS:
        await delete_rows(database, "user_usage", key, f"span = {span} AND at_ms <= ?", before_ms - span)


def _roll_up(transaction: Transaction) -> int:
    transaction.lock(_ROLL_UP_LOCK)
    rows = transaction.rows(
        "UPDATE model_requests SET rolled_up = 1"
        f" WHERE id IN (SELECT id FROM model_requests WHERE rolled_up = 0 ORDER BY tenant, caller LIMIT {_BATCH})"
        f" RETURNING at_ms, tenant, caller, agent, model, purpose, {', '.join(COUNTS)}"
    )
    cells: dict[str, dict[tuple[Any, ...], list[Row]]] = {table: {} for table in TOTALS}
    for at, tenant, caller, agent, model, purpose, *counts in rows:
        for span in SPANS:
            when = span, at - at % span
            cells["user_usage"].setdefault((*when, tenant, caller, agent, model, purpose), []).append(counts)
            cells["tenant_usage"].setdefault((*when, tenant, agent, model, purpose), []).append(counts)
    for table, found in cells.items():
        _add(transaction, table, [(*key, *map(sum, zip(*counts, strict=True))) for key, counts in found.items()])
    return len(rows)


def _add(transaction: Transaction, table: str, rows: Sequence[Row]) -> None:
    key = ("span", "at_ms", *TOTALS[table])
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in COUNTS)
    insert(transaction, table, (*key, *COUNTS), rows, f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {sums}")


def _source(selection: Selection, columns: str, spans: Sequence[int]) -> tuple[str, list[object]]:
    """A subquery that covers the time since the selection's start with the longest totals that fit in it."""
    whose, tenants = of_tenants(selection.tenants)
    conditions, chosen = ["purpose = ?", whose], [selection.purpose, *tenants]
    if selection.caller is not None:
        conditions.append("caller = ?")
        chosen.append(selection.caller)
    table = "user_usage" if selection.caller is not None or "caller" in columns else "tenant_usage"
    edges = [selection.since_ms, *(-(-selection.since_ms // span) * span for span in spans), 2**62]
    pieces = ["model_requests WHERE rolled_up = 1", *(f"{table} WHERE span = {span}" for span in spans)]
    # Adding 0 keeps the planner off the index by time, which holds all rows and not just the few that wait.
    parts: list[tuple[str, Sequence[int]]] = [("model_requests WHERE rolled_up = 0 AND at_ms + 0 >= ?", edges[:1])]
    for piece, start, end in zip(pieces, edges, edges[1:], strict=False):
        if start < end:
            parts.append((f"{piece} AND at_ms >= ? AND at_ms < ?", (start, end)))
    selects = (f"SELECT {columns}, {', '.join(COUNTS)} FROM {part} AND {' AND '.join(conditions)}" for part, _ in parts)
    return f"({' UNION ALL '.join(selects)}) AS used", [value for _, times in parts for value in (*times, *chosen)]


def _share_of(allowance: Allowance) -> str:
    """Only for ordering, so it need not be exact."""
    tokens = f"{_TOKENS} / {allowance.tokens}.0" if allowance.tokens else "0"
    cost = f"sum(cost_micros) / {float(allowance.cost) * 1e6:e}" if allowance.cost else "0"
    return f"CASE WHEN {tokens} > {cost} THEN {tokens} ELSE {cost} END"


def _used(sums: Row) -> Used:
    calls, sent, cached, written, micros, rest, estimated, unpriced = (int(each or 0) for each in sums)
    return Used(calls, sent, cached, written, micros * _REST_IN_A_MICRO + rest, estimated, unpriced)
