"""Users' files: who owns each, how long it lives, and which bucket has its content.

A file lives as long as any conversation that uses it. Until the first does, it lives for `limits.file_expiry`.
Its row is written before its content and deleted after it, so a crash leaves nothing that `sweep` cannot find.

`sweep` reads only loose files. It ties each that is in use to one of its conversations, in `kept_by`, and the database
unties it when that conversation is deleted.
"""

import contextlib
import hashlib
import secrets
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from functools import partial
from typing import Literal

import structlog

from gateway.domain.errors import Problem, not_found
from gateway.domain.files import ID, File, id_of, label
from gateway.domain.identity import Caller
from gateway.settings.root import Settings
from gateway.store.buckets import Bucket, ObjectBucket, TableBucket
from gateway.store.database import Database, StoreUnavailable, Transaction, change, paced, returning, select

log = structlog.get_logger()

Operation = Literal["save", "read", "delete"]

_LONGEST_UPLOAD_SECONDS = 6 * 3600
_SWEPT_AT_ONCE = 100
_WANTED = "(expires_at > clock() OR EXISTS (SELECT 1 FROM file_uses WHERE file = files.id))"
_LIVE = f"state = 'whole' AND {_WANTED}"


def too_large(limit: int) -> Problem:
    return Problem(413, "too_large", f"A file may have {limit} bytes (`limits.file_size`).")


def object_bucket(settings: Settings) -> Bucket | None:
    """The one that the settings name. Raises SettingsError."""
    return ObjectBucket(settings.files, settings.network) if settings.files else None


def use_files(transaction: Transaction, conversation: str, ids: Iterable[str]) -> None:
    """From now on these files go with the conversation."""
    for file_id in sorted(set(ids)):
        # The update comes first, since it locks the row against a deletion.
        if transaction.change("UPDATE files SET expires_at = 0 WHERE id = ?", file_id):
            sql = "INSERT INTO file_uses (file, conversation) SELECT ?, key FROM conversations WHERE key = ?"
            transaction.change(f"{sql} ON CONFLICT DO NOTHING", file_id, conversation)


class Files:
    """Content passes through in pieces. Only `read` holds a whole file."""

    def __init__(self, database: Database, settings: Callable[[], Settings]) -> None:
        self.objects = object_bucket(settings())
        self.on_fault: list[Callable[[Operation], None]] = []
        self._database, self._settings, self._table = database, settings, TableBucket(database)

    async def save(
        self,
        owner: Caller,
        name: str,
        content_type: str,
        content: bytes | AsyncIterator[bytes],
        conversation: str | None = None,
    ) -> File:
        """`conversation` is a key. Raises Problem past the limit, and whatever `content` raises."""
        file_id, limits, objects = secrets.token_hex(10), self._settings().limits, self.objects
        (name, media_type, charset), meter = label(name, content_type), _Meter(limits.file_size)
        await change(
            self._database,
            "INSERT INTO files (id, tenant, owner, name, type, size, sha256, charset, in_table, state, expires_at)"
            " VALUES (?, ?, ?, ?, ?, 0, '', ?, ?, 'partial', clock() + ?)",
            *(file_id, owner.tenant, owner.user, name, media_type, charset, int(not objects), _LONGEST_UPLOAD_SECONDS),
        )
        try:
            await (objects or self._table).put(file_id, meter.passing(content))
            file = File(file_id, name, media_type, meter.size, meter.hash.hexdigest(), charset)
            await self._database.run(partial(_finish, file, limits.file_expiry, conversation))
        except Exception as error:
            if isinstance(error, StoreUnavailable) and not meter.failure:
                self._report("save", "a file could not be stored", error)
            with contextlib.suppress(StoreUnavailable):
                await self.delete(file_id)
            # Object storage words the sender's failure as one of its own.
            raise (meter.failure or error) from None
        return file

    async def find(self, caller: Caller, handle: str) -> File | None:
        """The caller's own file, by its id or its handle. With no `auth`, a caller who names no user has them all."""
        if not ID.fullmatch(file_id := id_of(handle)):
            return None
        mine, user = ("", []) if caller.kind == "local" and caller.acts_for_users else ("AND owner = ?", [caller.user])
        sql = f"SELECT id, name, type, size, sha256, charset FROM files WHERE id = ? AND tenant = ? {mine} AND {_LIVE}"
        return next((File(*row) for row in await select(self._database, sql, file_id, caller.tenant, *user)), None)

    async def chunks(self, file: File) -> AsyncGenerator[bytes]:
        """Raises Problem if the file is gone, even part of the way through."""
        rows = await select(self._database, "SELECT in_table FROM files WHERE id = ? AND state = 'whole'", file.id)
        left = file.size
        if rows:
            try:
                async for chunk in self._bucket(rows[0][0]).get(file.id):
                    left -= len(chunk)
                    yield chunk
            except StoreUnavailable as error:
                self._report("read", "a file could not be read", error)
                raise
        if left or not rows:
            raise not_found("file")

    async def read(self, file: File) -> bytes:
        return b"".join([chunk async for chunk in self.chunks(file)])

    async def delete(self, file_id: str) -> None:
        """Nobody can reach the file after this. If its content cannot be removed now, `sweep` removes it later."""
        await self._remove(await self._condemn("id = ?", file_id))

    async def sweep(self) -> None:
        """Delete the files that have expired, or whose last conversation is gone."""
        # The table's come first, so that they do not wait for object storage that is down.
        for in_table in (1, 0):
            loose = f"kept_by IS NULL AND in_table = {in_table} AND expires_at <= clock()"
            while await paced(self._database, partial(self._tie, loose)) == _SWEPT_AT_ONCE:
                pass
            unwanted = f"(state = 'gone' OR NOT {_WANTED})"
            some = f"SELECT id FROM files WHERE {loose} AND {unwanted} ORDER BY expires_at LIMIT {_SWEPT_AT_ONCE}"
            while await self._remove(await self._condemn(f"{unwanted} AND id IN ({some})")) == _SWEPT_AT_ONCE:
                pass

    def _tie(self, loose: str, transaction: Transaction) -> int:
        # A conversation that is being deleted is passed over.
        locking = "FOR KEY SHARE OF conversations SKIP LOCKED" if self._database.shared else ""
        uses = "file_uses JOIN conversations ON key = conversation WHERE file = files.id"
        user = f"SELECT key FROM {uses} LIMIT 1 {locking}"
        used = f"SELECT id FROM files WHERE {loose} AND {_LIVE} ORDER BY expires_at LIMIT {_SWEPT_AT_ONCE}"
        sql = f"UPDATE files SET kept_by = ({user}) WHERE state = 'whole' AND id IN ({used}) RETURNING kept_by"
        return sum(key is not None for (key,) in transaction.rows(sql))

    async def _condemn(self, which: str, *values: str) -> list[tuple[str, int]]:
        gone = "state = 'gone', name = '', expires_at = 0, kept_by = NULL"
        return await returning(self._database, f"UPDATE files SET {gone} WHERE {which} RETURNING id, in_table", *values)

    async def _remove(self, condemned: list[tuple[str, int]]) -> int:
        removed = 0
        try:
            for file_id, in_table in condemned:
                await self._bucket(in_table).delete(file_id)
                await self._database.run(partial(_forget, file_id))
                removed += 1
        except StoreUnavailable as error:
            self._report("delete", "the content of a deleted file could not be removed yet", error)
        return removed

    def _report(self, operation: Operation, message: str, error: StoreUnavailable) -> None:
        log.warning(message, cause=str(error))
        for observer in self.on_fault:
            observer(operation)

    def _bucket(self, in_table: int) -> Bucket:
        if bucket := self._table if in_table else self.objects:
            return bucket
        raise StoreUnavailable("files: this file is in object storage, which the settings no longer name")


class UnsavedFiles(Files):
    """Reads the files that are stored, and only measures one that it is to save."""

    def __init__(self, stored: Files) -> None:
        self.objects, self._table, self.on_fault = stored.objects, stored._table, stored.on_fault
        self._database, self._settings = stored._database, stored._settings

    async def save(
        self,
        owner: Caller,
        name: str,
        content_type: str,
        content: bytes | AsyncIterator[bytes],
        conversation: str | None = None,
    ) -> File:
        (name, media_type, charset), meter = label(name, content_type), _Meter(self._settings().limits.file_size)
        async for _ in meter.passing(content):
            pass
        return File(secrets.token_hex(10), name, media_type, meter.size, meter.hash.hexdigest(), charset)


class _Meter:
    """Counts and hashes content on its way, and stops it at the limit."""

    def __init__(self, limit: int) -> None:
        self.size, self.hash, self._limit = 0, hashlib.sha256(), limit
        self.failure: Exception | None = None

    async def passing(self, content: bytes | AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            if isinstance(content, bytes):
                yield self._counted(content)
            else:
                async for chunk in content:
                    yield self._counted(chunk)
        except Exception as error:
            self.failure = error
            raise

    def _counted(self, chunk: bytes) -> bytes:
        self.size += len(chunk)
        if self.size > self._limit:
            raise too_large(self._limit)
        self.hash.update(chunk)
        return chunk


def _finish(file: File, expiry: float, conversation: str | None, transaction: Transaction) -> None:
    sql = "UPDATE files SET state = 'whole', size = ?, sha256 = ?, expires_at = clock() + ? WHERE id = ? AND state = ?"
    if not transaction.change(sql, file.size, file.sha256, expiry, file.id, "partial"):
        raise Problem(408, "timeout", f"A file must arrive within {_LONGEST_UPLOAD_SECONDS // 3600} hours.")
    if conversation:
        use_files(transaction, conversation, [file.id])


def _forget(file_id: str, transaction: Transaction) -> None:
    transaction.change("DELETE FROM files WHERE id = ?", file_id)
    transaction.erase_traces()
