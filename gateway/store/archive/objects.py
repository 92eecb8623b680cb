"""The archive's objects, and the store's list of them.

An object is listed as `partial` before it is written. It becomes `whole` in the transaction that deletes what it holds
from the store, and only whole ones are read. So a crash loses nothing, shows nothing twice, and leaves nothing that
`sweep` cannot find.
"""

import asyncio
import contextlib
import gzip
import hashlib
import secrets
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple

from discovery import exact_json
from gateway.domain.text import json_bytes, moment
from gateway.settings.root import Settings
from gateway.store.archive import lease
from gateway.store.buckets import Bucket, ObjectBucket
from gateway.store.database import Database, StoreUnavailable, Transaction, change, insert, select

Json = dict[str, Any]
Kind = Literal["conversations", "files", "calls", "audit"]
Person = tuple[str, str]
"""A tenant and a user."""
_PAGE = 500


class Changed(Exception):
    """What was copied has changed since, so it stays in the store for a later pass."""


class Damaged(Exception):
    """An object is missing, or is not what was written."""


class Listed(NamedTuple):
    """An object, as the store lists it."""

    name: str
    kind: Kind
    tenant: str = ""
    owner: str | None = None
    """Conversations and files have one."""
    first_at: float = 0
    last_at: float = 0
    first_seq: int = 0
    """Of audit records, in their chain."""
    items: int = 0
    sha256: str = ""
    part_of: str | None = None
    """For a file, the object with its conversation."""
    expired: int = 0
    """Whether `retention` has blanked these audit records."""

    def renamed(self) -> "Listed":
        """A name is never used twice, and tells nothing of any user."""
        ending = "" if self.kind == "files" else ".jsonl.gz"
        return self._replace(name=f"{self.kind}/{moment(self.first_at)[:10]}/{secrets.token_hex(12)}{ending}")


def archive_bucket(settings: Settings) -> Bucket | None:
    """The one that the settings name. Raises SettingsError."""
    return ObjectBucket(settings.archive.storage, settings.network, "archive") if settings.archive else None


async def listed(database: Database, where: str, *values: object, order: str = "first_at") -> AsyncIterator[Listed]:
    """The whole objects that meet a condition, by a column or its negative."""
    past: tuple[object, ...] = (-1e18, "")
    sql = (
        f"SELECT {order}, {', '.join(Listed._fields)} FROM archive_objects WHERE state = 'whole' AND {where}"
        f" AND ({order}, name) > (?, ?) ORDER BY {order}, name LIMIT {_PAGE}"
    )
    while rows := await select(database, sql, *values, *past):
        for row in rows:
            yield Listed(*row[1:])
        past = rows[-1][:2]


async def has_objects(database: Database) -> bool:
    return bool(await select(database, "SELECT 1 FROM archive_objects LIMIT 1"))


async def archived_tenants(database: Database) -> list[str]:
    return [tenant for (tenant,) in await select(database, "SELECT DISTINCT tenant FROM archive_names")]


def discard(transaction: Transaction, name: str) -> None:
    """Nobody reads this object or its files any more, and `sweep` deletes them."""
    transaction.change("UPDATE archive_objects SET state = 'gone' WHERE name = ? OR part_of = ?", name, name)


@dataclass(frozen=True)
class Archive:
    """Only the one that `held` gives can change anything."""

    database: Database
    bucket: Bucket
    holder: str = ""

    @contextlib.asynccontextmanager
    async def held(self, urgent: bool = True) -> AsyncIterator["Archive"]:
        async with lease.held(self.database, urgent) as holder:
            yield replace(self, holder=holder)

    async def read(self, entry: Listed) -> list[Json]:
        """Raises Damaged."""
        data = b"".join([chunk async for chunk in self.bucket.get(entry.name)])
        _compare(entry, len(data), hashlib.sha256(data).hexdigest())
        return await asyncio.to_thread(lambda: [exact_json.loads(it.decode()) for it in _unpacked(data)])

    async def check(self, entry: Listed) -> None:
        """As `read`, for an object of any size."""
        size, seen = 0, hashlib.sha256()
        async for chunk in self.bucket.get(entry.name):
            size += len(chunk)
            seen.update(chunk)
        _compare(entry, size, seen.hexdigest())

    async def copy(self, entry: Listed, chunks: AsyncIterator[bytes], naming: Collection[Person] = ()) -> None:
        """Write an object and read it back. It is still partial."""

        def announce(transaction: Transaction) -> None:
            insert(transaction, "archive_objects", (*Listed._fields, "state"), [(*entry, "partial")])
            insert(transaction, "archive_names", ("object", "tenant", "name"), [(entry.name, *it) for it in naming])

        await self.commit(announce)
        await self.bucket.put(entry.name, chunks)
        await self.check(entry)

    async def add(
        self, entry: Listed, lines: Sequence[Json], naming: Collection[Person], move: Callable[[Transaction], object]
    ) -> None:
        """Write an object, and make it whole in one transaction with `move`, which may raise Changed."""
        data = await asyncio.to_thread(lambda: gzip.compress(b"".join(json_bytes(it) + b"\n" for it in lines), 6))

        async def content() -> AsyncIterator[bytes]:
            yield data

        def finish(transaction: Transaction) -> None:
            sql = "UPDATE archive_objects SET state = 'whole' WHERE state = 'partial' AND (name = ? OR part_of = ?)"
            transaction.change(sql, entry.name, entry.name)
            move(transaction)

        await self.copy(entry._replace(items=len(lines), sha256=hashlib.sha256(data).hexdigest()), content(), naming)
        await self.commit(finish)

    async def rewrite(
        self, old: Listed, lines: Sequence[Json], naming: Collection[Person], also: Callable[[Transaction], object]
    ) -> None:
        new = old.renamed()

        def swap(transaction: Transaction) -> None:
            transaction.change("UPDATE archive_objects SET part_of = ? WHERE part_of = ?", new.name, old.name)
            transaction.change("UPDATE archive_requests SET object = ? WHERE object = ?", new.name, old.name)
            discard(transaction, old.name)
            also(transaction)

        await self.add(new, lines, naming, swap)

    async def commit(self, work: Callable[[Transaction], object]) -> None:
        def fenced(transaction: Transaction) -> None:
            lease.confirm(transaction, self.holder)
            work(transaction)

        await self.database.run(fenced)

    async def sweep(self) -> None:
        """Delete what was discarded, and what a writer left unfinished."""
        sql = f"SELECT name FROM archive_objects WHERE state != 'whole' LIMIT {_PAGE}"
        while names := await select(self.database, sql):
            for (name,) in names:
                await self.commit(partial(_condemn, name))
                await self.bucket.delete(name)
                await change(self.database, "DELETE FROM archive_objects WHERE name = ?", name)


def _condemn(name: str, transaction: Transaction) -> None:
    if not transaction.change("UPDATE archive_objects SET state = 'gone' WHERE name = ? AND state != 'whole'", name):
        raise StoreUnavailable("archive: another process is working on it")


def _unpacked(data: bytes) -> list[bytes]:
    return gzip.decompress(data).splitlines()


def _compare(entry: Listed, size: int, sha256: str) -> None:
    if sha256 != entry.sha256:
        raise Damaged(f"the archive's object {entry.name} {'was changed' if size else 'is missing'}")
