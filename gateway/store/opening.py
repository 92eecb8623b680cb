"""Opening the store that the settings name."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

import structlog

from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.store.database import Database
from gateway.store.schema import is_current, migrate
from gateway.store.sqlite import Sqlite

log = structlog.get_logger()

# A migration may have to index and chain millions of rows.
_MIGRATION_SECONDS = 3600


def sqlite_path(settings: Settings) -> Path:
    return Path(settings.data_dir, "toolway.db")


@contextlib.asynccontextmanager
async def open_store(settings: Settings, *, serving: bool) -> AsyncIterator[Database]:
    if settings.store is None:
        async with contextlib.aclosing(Sqlite(sqlite_path(settings), exclusive=serving)) as sqlite:
            if not await is_current(sqlite):
                await sqlite.run(partial(migrate, sqlite, serving))
            sqlite.use_no_more_files()
            yield sqlite
        return
    from gateway.store.postgres import Postgres

    async with contextlib.aclosing(Postgres(settings.store.get_secret_value())) as postgres:
        if not await is_current(postgres):  # A store that is down fails here, at once.
            await postgres.run(partial(migrate, postgres, serving), _MIGRATION_SECONDS)
        if serving and not await postgres.join(alone=settings.counts_in_memory):
            raise SettingsError(
                "another replica uses this store, and one of the two has rate limits or caches but no `redis`: "
                "set `redis`, so that they share them"
            )
        if serving and not settings.signing_key:
            log.warning("replicas must share one signing key: set `signing_key` before one has another data folder")
        yield postgres
