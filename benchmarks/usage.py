"""The usage view and the budget check with 100,000 and with a million requests: python -m benchmarks.usage

Both stores hold the same 30 days, 1,000 users, 10 tenants and 2 models, so the larger has ten times the traffic.
"""

import asyncio
import contextlib
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import httpx

import gateway
from benchmarks.chaos.processes import postgres_server
from gateway.domain.identity import Caller
from gateway.store.database import Transaction
from gateway.store.usage import COUNTS, DAY_MS, SPANS, TOTALS

SIZES, USERS, DAYS, ROUNDS = (100_000, 1_000_000), 1000, 30, 21
_AT_ONCE = 20_000
_ALLOWANCE = 10**12
BUDGETS = {"per_user": {"tokens": _ALLOWANCE, "per": "1d"}, "per_tenant": {"tokens": _ALLOWANCE, "per": "30d"}}

Job = Callable[[], Awaitable[object]]


def _fill(first: int, step_ms: int, start_ms: int, transaction: Transaction) -> None:
    """Some rows and their totals, as the gateway would have left them. Users and models come in a scattered order."""
    mixed = "(n * n * 31 + n * 7919)"
    scatter = f"({mixed} - {mixed} / 1000003 * 1000003)"
    user = f"({scatter} - {scatter} / {USERS} * {USERS})"
    transaction.change(
        f"WITH RECURSIVE numbers (n) AS (SELECT CAST({first} AS BIGINT)"
        f" UNION ALL SELECT n + 1 FROM numbers WHERE n < {first + _AT_ONCE - 1})"
        f" INSERT INTO model_requests SELECT 'r' || (10000000 + n), {start_ms} + n * {step_ms}, '', 'complete',"
        f" 'tenant-' || ({user} / 100), 'user-' || {user}, 'default', 'model-' || ({scatter} / 500002), 'answer',"
        " 1, 2000, 500, 100, 6150, 0, 0, 0, 1 FROM numbers"
    )
    during = f"at_ms >= {start_ms + first * step_ms}"
    for table, names in TOTALS.items():
        keys, added = ", ".join(names), ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in COUNTS)
        for span in SPANS:
            transaction.change(
                f"INSERT INTO {table} SELECT {span}, at_ms / {span} * {span}, {keys},"
                f" {', '.join(f'sum({name})' for name in COUNTS)} FROM model_requests WHERE {during}"
                f" GROUP BY 2, {keys} ON CONFLICT (span, at_ms, {keys}) DO UPDATE SET {added}"
            )


async def _jobs(stack: contextlib.AsyncExitStack, size: int, store: dict[str, Any]) -> dict[str, Job]:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    app = gateway.create_app({"data_dir": folder, "budgets": BUDGETS, **store})
    await stack.enter_async_context(app.lifespan())
    parts, start_ms = await app.open(), int(time.time() * 1000) - DAYS * DAY_MS
    for first in range(0, size, _AT_ONCE):
        await parts.database.run(partial(_fill, first, DAYS * DAY_MS // size, start_ms))
    if store:  # As autovacuum would have by now. SQLite is left with no statistics, as the gateway leaves it.
        await parts.database.run(lambda transaction: transaction.change("ANALYZE"))
    client = await stack.enter_async_context(
        httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")
    )

    async def view(query: str) -> Any:
        return (await client.get(f"/v1/usage?{query}")).raise_for_status().json()

    if (counted := (await view("by=tenant"))["total"]["calls"]) != size:
        raise RuntimeError(f"the view counts {counted} of {size} requests")
    day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - (DAYS - 1) * 86400))
    queries = (f"by=user&since={day}&limit=50", "by=user&since=7d", "by=model&since=7d", "by=tenant", "user=user-7")
    check = partial(parts.budgets.check, Caller("user-7", "tenant-0"))
    return {**{query: partial(view, query) for query in queries}, "budget check": check}


async def measure(name: str, stores: list[dict[str, Any]]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        sides = [await _jobs(stack, size, store) for size, store in zip(SIZES, stores, strict=True)]
        for job in sides[0]:
            times: list[list[float]] = [[], []]
            for _ in range(ROUNDS):
                for side, taken in zip(sides, times, strict=True):
                    began = time.perf_counter()
                    await side[job]()
                    taken.append((time.perf_counter() - began) * 1000)
            small, large = map(statistics.median, times)
            print(f"{name:10} {job:40} {small:7.2f} ms {large:7.2f} ms {large / small:5.2f}x", flush=True)


if __name__ == "__main__":
    asyncio.run(measure("SQLite", [{}, {}]))
    with postgres_server() as postgres:
        asyncio.run(measure("PostgreSQL", [{"store": postgres.new_database()} for _ in SIZES]))
