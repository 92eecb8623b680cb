"""Migrating a store of the first format. `tests/released/` does so with the release that wrote it."""

import contextlib

import psycopg
import pytest

from benchmarks.migration import fill
from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from gateway.store import audit, schema
from gateway.store.database import select
from gateway.store.opening import open_store
from gateway.store.postgres import _Transaction


@pytest.fixture
def settings(store_settings, tmp_path):
    return load_settings({"data_dir": str(tmp_path), **store_settings})


@contextlib.asynccontextmanager
async def in_the_first_format(settings, serving=False):
    async with contextlib.AsyncExitStack() as stack:
        with pytest.MonkeyPatch.context() as earlier:
            earlier.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:1])
            database = await stack.enter_async_context(open_store(settings, serving=serving))
        yield database


async def format_of(database):
    [(version,)] = await select(database, "SELECT max(version) FROM schema_version")
    return version


async def migrate(settings):
    async with open_store(settings, serving=False) as database:
        return await format_of(database)


async def test_a_store_is_not_migrated_under_an_earlier_gateway(settings):
    async with in_the_first_format(settings, serving=True) as earlier:
        with pytest.raises(SettingsError, match="Stop every earlier gateway"):
            await migrate(settings)
        assert await format_of(earlier) == 1


async def test_a_migration_that_fails_at_its_end_changes_nothing(settings, monkeypatch):
    async with in_the_first_format(settings) as earlier:
        with monkeypatch.context() as broken, pytest.raises(ZeroDivisionError):
            broken.setattr(schema, "chain_earlier_rows", lambda *_: 1 / 0)
            await migrate(settings)
        assert await format_of(earlier) == 1
    assert await migrate(settings) == len(schema.MIGRATIONS)


@pytest.mark.real
async def test_only_a_migration_may_pause_for_minutes_between_statements(postgres, monkeypatch):
    show, seen = "SHOW idle_in_transaction_session_timeout", []
    monkeypatch.setattr(schema, "chain_earlier_rows", lambda transaction, _: seen.extend(transaction.rows(show)))
    settings = load_settings({"store": postgres.new_database()})
    async with in_the_first_format(settings), open_store(settings, serving=False) as database:
        assert seen + await select(database, show) == [("5min",), ("5s",)]


def rows_handled(node):
    rows = node["Actual Rows"] + sum(count for name, count in node.items() if name.startswith("Rows Removed"))
    return rows * node["Actual Loops"] + sum(map(rows_handled, node.get("Plans", ())))


@pytest.mark.real
@pytest.mark.parametrize("analyzed", [False, True])
async def test_the_work_of_a_migration_grows_no_faster_than_the_store(postgres, monkeypatch, analyzed):
    work, rows, change = [], _Transaction.rows, _Transaction.change

    def metered(method):
        def execute(self, sql, *values):
            if sql.startswith(("SELECT", "UPDATE")) and "executions" in sql:
                change(self, "SAVEPOINT metering")
                [([explained],)] = rows(self, f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", *values)
                change(self, "ROLLBACK TO metering")
                work[-1] += rows_handled(explained["Plan"])
            return method(self, sql, *values)

        return execute

    monkeypatch.setattr(_Transaction, "rows", metered(rows))
    monkeypatch.setattr(_Transaction, "change", metered(change))
    # With little memory and small batches, a small store gets the plans of a large one.
    monkeypatch.setattr(audit, "BATCH", 20)
    for conversations in (1200, 4800):
        url = postgres.new_database()
        with psycopg.connect(url) as connection:
            fill(connection, "%s", conversations)
            if analyzed:
                connection.execute("ANALYZE")
        work.append(0)
        await migrate(load_settings({"store": f"{url}?options=-cwork_mem%3D64kB"}))
    assert work[0] < work[1] < 5 * work[0]
