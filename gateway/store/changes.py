"""A record of each change of model, prompt and catalog, and where it came from."""

import asyncio
import time
from typing import NamedTuple

from gateway.domain.text import digest, json_text, printable
from gateway.settings.root import Settings
from gateway.store.database import Database, Transaction, insert, select


class Change(NamedTuple):
    """A row of the change record."""

    at: float
    kind: str
    subject: str
    digest: str
    source: str
    detail: str


class ChangeLog:
    """Collects changes as they happen, and stores them when flushed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._noted: list[Change] = []
        self._flushing = asyncio.Lock()

    def note(self, kind: str, subject: str, source: str, detail: object, version: str | None = None) -> None:
        """Stored unless it is the version already on record. By default the detail is the version."""
        change = Change(time.time(), kind, subject, version or digest(detail), printable(source), json_text(detail))
        self._noted.append(change)

    def note_settings(self, settings: Settings) -> None:
        for name, model in settings.models.items():
            # Not the whole URL, which can hold a key.
            host = model.url.partition("://")[2].partition("/")[0].rpartition("@")[2]
            detail = {"api": model.api, "host": host, "name": model.name, "params": model.params}
            self.note("model", name, settings.origin.name, detail)
        for name, agent in settings.agents.items():
            prompts = {key: version.model_dump() for key, version in agent.versions.items()}
            self.note("prompt", name, settings.origin.name, {"model": settings.models_of(agent), "prompts": prompts})

    async def flush(self) -> None:
        async with self._flushing:
            if changes := list(self._noted):
                await self._database.run(lambda transaction: _store(transaction, changes))
                del self._noted[: len(changes)]

    async def latest(self, kind: str) -> dict[str, tuple[Change, bool]]:
        """By subject, its latest change, and whether that is its only one."""
        await self.flush()
        return await self._database.read(lambda transaction: _latest(transaction, kind))


def _latest(transaction: Transaction, kind: str) -> dict[str, tuple[Change, bool]]:
    """Each statement leaps to the next subject, so the cost does not grow with a subject's history."""
    newest = (
        f"SELECT {', '.join(Change._fields)} FROM changes WHERE kind = ? {{}} ORDER BY subject DESC, at DESC LIMIT 2"
    )
    found, rows = {}, transaction.rows(newest.format(""), kind)
    while changes := [Change(*row) for row in rows]:
        subject = changes[0].subject
        found[subject] = changes[0], [each.subject for each in changes].count(subject) == 1
        rows = transaction.rows(newest.format("AND subject < ?"), kind, subject)
    return found


def _store(transaction: Transaction, changes: list[Change]) -> None:
    for change in changes:
        latest = "SELECT digest FROM changes WHERE kind = ? AND subject = ? ORDER BY at DESC LIMIT 1"
        if transaction.rows(latest, change.kind, change.subject) != [(change.digest,)]:
            insert(transaction, "changes", Change._fields, [change])


async def recent_changes(database: Database, since: float, limit: int) -> list[Change]:
    sql = f"SELECT {', '.join(Change._fields)} FROM changes WHERE at >= ? ORDER BY at DESC LIMIT ?"
    return [Change(*row) for row in reversed(await select(database, sql, since, limit))]
