"""Keys in a SQLite file, for the processes of one host.

An attempt is alive while it holds the lock on a file of its own. The kernel drops that lock when the
process dies and never before, so no timer has to guess.
"""

import contextlib
import fcntl
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from sidecar.dedupe.records import Attempt, Record
from sidecar.stores import StoreDown, StoreThreads

BUSY_SECONDS = 5.0

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS idempotency_keys (
    key TEXT PRIMARY KEY, payload TEXT NOT NULL, attempt TEXT, expires REAL NOT NULL, reply BLOB
);
CREATE INDEX IF NOT EXISTS idempotency_keys_by_expiry ON idempotency_keys (expires);
"""
# Each new key removes a few expired ones, so the table shrinks to its live keys without a long pause.
_SWEEP = "SELECT key, attempt, length(reply) FROM idempotency_keys WHERE expires <= ? LIMIT 32"
_MOST_BYTES_SWEPT = 4 * 1024**2
_LEAST_FREE_BYTES = 1024**2


class FileStore:
    """A `RecordStore` in a SQLite file, with a folder of lock files beside it."""

    def __init__(self, path: str, expiry: float) -> None:
        self._path = Path(path).resolve()
        self._lock_folder = Path(f"{self._path}-locks")
        self._expiry = expiry
        self._locks: dict[str, BinaryIO] = {}
        self._threads = StoreThreads(1, sqlite3.Error, OSError)
        self._has_failed = False
        # Opened on first use, because a connection must not cross a server's fork.
        self._connection: sqlite3.Connection | None = None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                self._path.touch(0o600, exist_ok=False)
            _create_tables(self._path)
            self._lock_folder.mkdir(0o700, exist_ok=True)
        except (sqlite3.Error, OSError) as error:
            raise ValueError(f"dedupe: cannot keep keys in {path}: {error}") from None

    def __del__(self) -> None:
        if self._connection:
            self._connection.close()

    async def take(self, attempt: Attempt) -> Record | None:
        return await self._threads.run(lambda: self._take(attempt))

    async def finish(self, attempt: Attempt, reply: bytes | None) -> None:
        change = "UPDATE idempotency_keys SET attempt = NULL, reply = ?, expires = ?"
        await self._threads.run(lambda: self._end(attempt, change, reply, time.time() + self._expiry))

    async def free(self, attempt: Attempt) -> None:
        await self._threads.run(lambda: self._end(attempt, "DELETE FROM idempotency_keys"))

    async def check(self) -> None:
        await self._threads.run(self._check)

    async def sweep(self) -> bool:
        def work() -> bool:
            with self._transaction() as database:
                return self._sweep(database)

        return await self._threads.run(work)

    def release(self, attempt: Attempt) -> None:
        if lock := self._locks.pop(attempt.id, None):
            with lock, contextlib.suppress(OSError):
                os.unlink(lock.name)

    def _take(self, attempt: Attempt) -> Record | None:
        with self._transaction() as database:
            now = time.time()
            query = "SELECT payload, attempt, expires, reply FROM idempotency_keys WHERE key = ?"
            if row := database.execute(query, (attempt.key,)).fetchone():
                payload, holder, expires, reply = row
                if (in_flight := self._is_alive(holder)) or expires > now:
                    return Record(payload, reply, in_flight)
            self._sweep(database)
            lock = self._locks[attempt.id] = (self._lock_folder / attempt.id).open("wb")
            fcntl.flock(lock, fcntl.LOCK_EX)
            values = (attempt.key, attempt.payload, attempt.id, now + self._expiry)
            database.execute("REPLACE INTO idempotency_keys VALUES (?, ?, ?, ?, NULL)", values)
        return None

    def _sweep(self, database: sqlite3.Connection) -> bool:
        swept = 0
        for key, holder, size in database.execute(_SWEEP, (time.time(),)).fetchall():
            if swept < _MOST_BYTES_SWEPT and not self._is_alive(holder):
                database.execute("DELETE FROM idempotency_keys WHERE key = ?", (key,))
                swept += len(key) + (size or 0)
        return swept > 0

    def _check(self) -> None:
        if shutil.disk_usage(self._path).free < _LEAST_FREE_BYTES:
            raise StoreDown("the disk is full")
        # A small write can fit where a key's has just failed, so after a failure it takes a large one to be ready.
        name, padding = secrets.token_hex(8), secrets.token_bytes(_LEAST_FREE_BYTES * self._has_failed)
        with self._transaction() as database:
            database.execute("INSERT INTO idempotency_keys VALUES (?, '', NULL, 0, ?)", (name, padding))
            database.execute("DELETE FROM idempotency_keys WHERE key = ?", (name,))
        self._has_failed = False

    def _end(self, attempt: Attempt, change: str, *values: object) -> None:
        with self._transaction() as database:
            database.execute(f"{change} WHERE key = ? AND attempt = ?", (*values, attempt.key, attempt.id))

    def _is_alive(self, holder: str | None) -> bool:
        if holder is None:
            return False
        path = self._lock_folder / holder
        try:
            with path.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            return False
        path.unlink(missing_ok=True)
        return False

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        if self._connection is None:
            connection = sqlite3.connect(self._path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            connection.execute("PRAGMA synchronous = FULL")
            self._connection = connection
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
        except sqlite3.Error:
            self._has_failed = True
            raise


def _create_tables(path: Path) -> None:
    """A server's workers start together. SQLite does not wait for a lock when it turns WAL on, so try again."""
    deadline = time.monotonic() + BUSY_SECONDS
    with contextlib.closing(sqlite3.connect(path, timeout=BUSY_SECONDS)) as connection:
        while True:
            try:
                connection.executescript(_SCHEMA)
                return
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
            time.sleep(0.01)
