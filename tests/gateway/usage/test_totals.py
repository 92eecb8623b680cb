"""The totals against a plain sum of the rows, on both stores."""

import asyncio
import random
import time
from functools import partial

import pytest

from gateway.app.settings_file import check_settings
from gateway.domain.usage import ANSWER, ERASED, UsageRecord, Used
from gateway.store import usage
from gateway.store.database import select
from gateway.store.opening import open_store
from gateway.store.usage import DAY_MS, HOUR_MS, Selection

NOW = int(time.time() * 1000)


@pytest.fixture
async def store(tmp_path, store_settings):
    async with open_store(check_settings(store_settings, tmp_path), serving=False) as database:
        yield database


def records(count, seed):
    pick = random.Random(seed)
    for number in range(count):
        at = NOW - pick.randrange(30 * DAY_MS)
        at -= at % pick.choice([1, HOUR_MS, DAY_MS])
        who = (
            pick.choice(names) for names in (["a", "b"], ["ann", "bo"], ["x"], ["m", "n"], [ANSWER, ANSWER, "other"])
        )
        used = Used(1, pick.randrange(999), 1, 2, pick.randrange(10**18), pick.randrange(2))
        yield UsageRecord(f"{seed}-{number}", at, "", "complete", *who, used)


def summed(rows):
    return Used(*map(sum, zip(*(row.used for row in rows), strict=True)))


async def test_any_start_counts_each_request_once_while_replicas_roll_up(store):
    old, new = list(records(600, 1)), list(records(100, 2))
    await store.run(partial(usage.insert_usage, records=old))
    await asyncio.gather(usage.roll_up(store), usage.roll_up(store))
    assert await select(store, "SELECT count(*) FROM model_requests WHERE rolled_up = 0") == [(0,)]
    await store.run(partial(usage.insert_usage, records=[*new, *old[:50]]))
    for since in [0, *(row.at_ms + step for row in old[:12] for step in (0, 1))]:
        rows = [row for row in old + new if row.at_ms >= since and row.purpose == ANSWER]
        anns = [row for row in rows if (row.tenant, row.caller) == ("a", "ann")]
        assert await store.run(partial(usage.total, selection=Selection(since))) == summed(rows)
        assert await store.run(partial(usage.total, selection=Selection(since, ["a"], "ann"))) == summed(anns)
        days = await store.run(partial(usage.totals_by_day, selection=Selection(since)))
        starts = sorted({row.at_ms // DAY_MS for row in rows})
        assert days == [(day * DAY_MS, summed(row for row in rows if row.at_ms // DAY_MS == day)) for day in starts]


async def test_a_tenants_totals_outlive_erasure_and_retention(store):
    rows = [row for row in records(200, 3) if row.purpose == ANSWER]
    await store.run(partial(usage.insert_usage, records=rows[:80]))
    await usage.roll_up(store)
    await store.run(partial(usage.insert_usage, records=rows[80:]))
    for user in ("ann", "bo"):
        await store.run(partial(usage.anonymise_usage, tenant="a", user=user))
    await usage.roll_up(store)
    by_user = dict(await store.run(partial(usage.totals_by, selection=Selection(0), by="user", limit=9)))
    assert by_user.keys() == {("a", ERASED), ("b", "ann"), ("b", "bo")}
    assert by_user["a", ERASED] == summed(row for row in rows if row.tenant == "a")
    await usage.delete_old_usage(store, 10 * 86400)
    assert await store.run(partial(usage.total, selection=Selection(0))) == summed(rows)
    for table, days in (("model_requests", 10), ("user_usage", 18)):
        [(oldest,)] = await select(store, f"SELECT min(at_ms) FROM {table}")
        assert NOW - days * DAY_MS <= oldest < NOW - 8 * DAY_MS
