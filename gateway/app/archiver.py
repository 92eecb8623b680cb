"""The chore that moves what is old to the archive, and applies `retention` there."""

import collections
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

import structlog

from gateway.domain.errors import Problem
from gateway.domain.text import moment
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.store import audit
from gateway.store.archive import conversations, records
from gateway.store.archive.objects import Archive, Changed, Damaged, Listed, archive_bucket, discard, listed
from gateway.store.database import Database, StoreUnavailable, change, select
from gateway.store.files import Files

log = structlog.get_logger()

# Passes are few, so that each writes large objects.
_PASSES_IN_AFTER = 24
_LONGEST_PAUSE_SECONDS = 6 * 3600
_RETRY_SECONDS = 60


class Archiver:
    """Runs a pass of archiving when one is due. Replicas share the work, and the store holds how the last one ended."""

    def __init__(self, database: Database, files: Files, settings: Callable[[], Settings]) -> None:
        self._database, self._files, self._settings = database, files, settings
        self.is_failing = False

    async def health(self) -> dict[str, Any] | None:
        if not self._settings().archive:
            return None
        [(at, error)] = await select(self._database, "SELECT passed_at, error FROM archive_state")
        return {"status": "failing" if error else "ok", "error": error, "lastPass": moment(at) if at else None}

    async def when_due(self) -> None:
        if not (wanted := self._settings().archive):
            return
        [(age, error)] = await select(self._database, "SELECT clock() - passed_at, error FROM archive_state")
        self.is_failing = bool(error)
        if age >= min(wanted.after / _PASSES_IN_AFTER, _RETRY_SECONDS if error else _LONGEST_PAUSE_SECONDS):
            _, error = await self.move_old()
            if error:
                log.warning("archiving failed", cause=error)

    async def move_old(self) -> tuple[collections.Counter[str], str | None]:
        """One pass: how many of each kind it moved, and what went wrong."""
        moved: collections.Counter[str] = collections.Counter()
        try:
            bucket = archive_bucket(self._settings())
            if bucket is None:
                raise SettingsError("there is no `archive` in the settings")
            work = _Pass(Archive(self._database, bucket), self._files, self._settings())
            moved = work.moved  # It counts on as the pass runs, and is returned even if the pass fails.
            await work.run()
            error = work.fault
        except (StoreUnavailable, Problem) as failure:
            error = str(failure)
        except SettingsError as failure:
            error = "; ".join(failure.faults)
        self.is_failing = bool(error)
        await change(self._database, "UPDATE archive_state SET passed_at = clock(), error = ?", error)
        return moved, error


class _Pass:
    """Applies `retention` to the archive, and then moves what is old. It holds the archive for a batch at a time."""

    def __init__(self, archive: Archive, files: Files, settings: Settings) -> None:
        assert settings.archive
        self._archive, self._files, self._settings = archive, files, settings
        self._before = time.time() - settings.archive.after
        self.moved: collections.Counter[str] = collections.Counter()
        self.fault: str | None = None

    async def run(self) -> None:
        await self._expire()
        await self._conversations()
        await self._files.sweep()
        async with self._batch():
            while await self._rows("calls", lambda held: records.move_calls(held, self._before)):
                pass
        for tenant in await audit.tenants_due(self._archive.database, self._before):
            async with self._batch():
                while await self._rows("records", partial(records.move_records, tenant=tenant, before=self._before)):
                    pass
        async with self._held():
            pass  # This sweeps what the last batch left.

    @contextlib.asynccontextmanager
    async def _held(self) -> AsyncIterator[Archive]:
        async with self._archive.held(urgent=False) as held:
            await held.sweep()
            yield held

    @contextlib.asynccontextmanager
    async def _batch(self) -> AsyncIterator[None]:
        """What cannot be moved stays, and does not hold up the rest."""
        try:
            yield
        except Changed:
            pass
        except Damaged as error:
            self.fault = str(error)

    async def _rows(self, kind: str, move: Callable[[Archive], Any]) -> int:
        async with self._held() as held:
            count: int = await move(held)
        self.moved[kind] += count
        return count

    async def _conversations(self) -> None:
        place, past = conversations.Place(), None
        while place != past:
            async with self._batch(), self._held() as held:
                past = place
                logs, place = await conversations.next_batch(held.database, self._before, past)
                if logs:
                    self.moved["conversations"] += await conversations.move(held, self._files, logs, self._before)

    async def _expire(self) -> None:
        retention = self._settings.retention
        if age := self._settings.audit.retention or retention:
            await self._each_older(age, "kind = 'audit'", "first_seq", records.prune)
        if retention:
            await self._each_older(retention, "kind != 'files' AND expired = 0", "first_at", self._empty)

    async def _each_older(
        self, age: float, where: str, order: str, work: Callable[[Archive, Listed], Awaitable[None]]
    ) -> None:
        async for entry in listed(self._archive.database, f"{where} AND last_at < clock() - ?", age, order=order):
            async with self._batch(), self._held() as held:
                # Another process may have rewritten it since it was listed.
                async for same in listed(held.database, "name = ?", entry.name):
                    await work(held, same)

    async def _empty(self, held: Archive, entry: Listed) -> None:
        if entry.kind == "audit":
            content = audit.content(self._settings.audit.keep_arguments)
            await records.blank(held, entry._replace(expired=1), "retention", lambda _: content)
        else:
            await held.commit(partial(discard, name=entry.name))
