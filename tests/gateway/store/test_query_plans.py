"""No statement's work grows with the store.

Every statement of a workout is metered by the database itself, before and after the store grows. Unlike the text of
a plan, that also shows an index that is read too far, and what triggers and foreign keys do.
"""

import collections
import re

from gateway.api.app import ROUTES
from gateway.store import postgres, sqlite
from gateway.store.database import change, select
from tests.support.old_store import age, lists_and_chores, seed
from tests.support.stored import live_a_little

SMALL, LARGE = 500, 2500
_READ_SO_FAR = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relnamespace = 2200"
# The first reads every row, and the second every row of one tenant through an index.
CONTROLS = [
    "SELECT count(*) FROM conversations WHERE title = 'x'",
    "SELECT key FROM conversations WHERE tenant = 'default' AND agent IS NOT NULL ORDER BY title LIMIT 1",
]


def meter(monkeypatch):
    """The most work that each statement has done: rows read in PostgreSQL, and tens of steps in SQLite."""
    most = collections.Counter()

    def in_sqlite(connection, execute):
        ticks = []
        connection.set_progress_handler(lambda: ticks.append(1), 10)
        try:
            return execute(), len(ticks)
        finally:
            connection.set_progress_handler(None, 0)

    def in_postgres(connection, execute):
        before = connection.execute(_READ_SO_FAR).fetchone()[0]
        return execute(), int(connection.execute(_READ_SO_FAR).fetchone()[0] - before)

    def metered(method, measure):
        def execute(self, sql, *values):
            result, work = measure(self._connection, lambda: method(self, sql, *values))
            shape = re.sub(r"\?(, \?)+", "?", sql)
            most[shape] = max(most[shape], work)
            return result

        return execute

    # PostgreSQL counts the rows read within a transaction.
    monkeypatch.setattr(postgres._Transaction, "stand_alone", lambda self, writes: None)
    for kind, measure in ((sqlite._Transaction, in_sqlite), (postgres._Transaction, in_postgres)):
        for name in ("rows", "change"):
            monkeypatch.setattr(kind, name, metered(getattr(kind, name), measure))
    return most


async def work_out(world, client, name):
    await live_a_little(world, client, "u1", name, name)
    for route in ROUTES:
        if route.method == "GET" and route.path.startswith("/v1/") and route.path != "/v1/log/export":
            path = re.sub(r"{\w+}", name, route.path.replace("{agent}", "default"))
            assert (await client.get(path, params={"userId": "u1"} if name in path else {})).status_code < 500
    assert (await client.delete(f"/v1/conversations/{name}?userId=u1")).status_code == 204
    await live_a_little(world, client, "u2", name, name)
    latest = "tenant = 'default' AND owner = 'u2' AND updated_at > clock() - 600"
    await change(client.gateway.database, f"UPDATE conversations SET updated_at = 1 WHERE {latest}")
    for each in lists_and_chores(client).values():
        await each()
    assert await client.state(f"{name}?userId=u2") is None
    for sql in CONTROLS:
        await select(client.gateway.database, sql)


async def test_no_statement_does_more_work_in_a_larger_store(world, store_settings, monkeypatch):
    # With tables this small, PostgreSQL would rightly read them whole even where it has an index.
    options = "?options=-cenable_seqscan%3Doff%20-cenable_bitmapscan%3Doff%20-cjit%3Doff"
    settings = {name: url + options for name, url in store_settings.items()}
    client = await world.start(retention="3650d", **settings)
    await seed(world, client)
    work = []
    for first, last in ((0, SMALL), (SMALL, LARGE)):
        await age(client.gateway.database, first, last)
        with monkeypatch.context() as patch:
            work.append(meter(patch))
            await work_out(world, client, f"round{last}")
    small, large = work
    grown = {sql: (small[sql], done) for sql, done in large.items() if done > 2 * small[sql] + 200}
    assert len(large) > 70
    assert {sql: done for sql, done in grown.items() if sql not in CONTROLS} == {}
    assert sorted(grown) == CONTROLS


async def test_every_foreign_key_leads_an_index(world):
    """Or else deleting one row reads the whole table that refers to it. Both databases have the same indexes."""
    database, tables = (await world.start()).gateway.database, "FROM sqlite_master t"
    keys = await select(database, f'SELECT t.name, k."from" {tables}, pragma_foreign_key_list(t.name) k')
    indexes = "pragma_index_list(t.name) i, pragma_index_info(i.name) c WHERE c.seqno = 0"
    assert len(keys) > 10
    assert set(keys) <= set(await select(database, f"SELECT t.name, c.name {tables}, {indexes}"))
