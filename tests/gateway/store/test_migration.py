"""Migrating a store of the first format. `tests/released/` does so with the release that wrote it."""

import contextlib

import pytest

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from gateway.store import schema
from gateway.store.database import select
from gateway.store.opening import open_store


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
            broken.setattr(schema, "chain_earlier_rows", lambda transaction: 1 / 0)
            await migrate(settings)
        assert await format_of(earlier) == 1
    assert await migrate(settings) == len(schema.MIGRATIONS)


@pytest.mark.real
async def test_only_a_migration_may_pause_for_minutes_between_statements(postgres, monkeypatch):
    show, seen = "SHOW idle_in_transaction_session_timeout", []
    monkeypatch.setattr(schema, "chain_earlier_rows", lambda transaction: seen.extend(transaction.rows(show)))
    async with open_store(load_settings({"store": postgres.new_database()}), serving=False) as database:
        assert seen + await select(database, show) == [("5min",), ("5s",)]
