"""SQLite, on a thread of its own. Work that queues up shares one commit, and so one wait for the disk.

Reads have other threads and connections, and in WAL mode they and the commits never wait for each other.
"""

import asyncio
import collections
import contextlib
import fcntl
import queue
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gateway.settings.base import SettingsError
from gateway.store.database import (
    DISK_FAILS,
    DISK_FULL,
    READ_ONLY,
    READERS,
    StoreUnavailable,
    T,
    Transaction,
    change_then_insert,
)

_Job = tuple[Callable[[Transaction], Any], "asyncio.Future[Any]"]
_Outcome = tuple[Any, Exception | None]
_MOST_JOBS_IN_A_COMMIT = 256
_BUSY_MS = 5000
# Emptying the log keeps writers out while it waits for readers, so it waits briefly and is tried again.
_CHECKPOINT_BUSY_MS, _CHECKPOINT_AGAIN_SECONDS, _CHECKPOINT_TRIES = 15, 0.25, 40
_LEAST_FREE_BYTES = 1024**2
_REFUSALS = {sqlite3.SQLITE_FULL: DISK_FULL, sqlite3.SQLITE_READONLY: READ_ONLY, sqlite3.SQLITE_IOERR: DISK_FAILS}


def _connect(path: Path, *pragmas: str) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_BUSY_MS / 1000, isolation_level=None, check_same_thread=False)
    for pragma in pragmas:
        connection.execute(f"PRAGMA {pragma}").fetchall()
    # As in PostgreSQL, a statement then asks once, and not for each row.
    connection.create_function("clock", 0, time.time, deterministic=True)
    return connection


def _empty_log(connection: sqlite3.Connection) -> bool:
    """The write-ahead log holds copies of what was deleted. False if a reader still needs it."""
    connection.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_BUSY_MS}")
    try:
        return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    except sqlite3.Error:
        return False
    finally:
        connection.execute(f"PRAGMA busy_timeout = {_BUSY_MS}")


def _unavailable(error: sqlite3.Error) -> StoreUnavailable:
    return StoreUnavailable(str(error), refusal=_REFUSALS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF))


def _why_not_open(path: Path, error: Exception) -> str:
    """SQLite says only "disk I/O error" when it has no room for the log's index."""
    with contextlib.suppress(OSError):
        if shutil.disk_usage(path.parent).free < _LEAST_FREE_BYTES:
            return f"{DISK_FULL} ({error})"
    return str(error)


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.erased = False

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, values).fetchall()

    def change(self, sql: str, *values: Any) -> int:
        return self._connection.execute(sql, values).rowcount

    change_then_insert = change_then_insert

    def stand_alone(self, writes: bool) -> None:
        """There is no round trip to spare."""

    def lock(self, number: int) -> None:
        """Every transaction here already holds the only lock."""

    def erase_traces(self) -> None:
        self.erased = True


class Sqlite:
    """The `Database` in the data folder."""

    shared = False
    channel = None
    has_refused = False

    def __init__(self, path: Path, exclusive: bool) -> None:
        self.exclusive, self._path = exclusive, path
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._lock = path.with_suffix(".lock").open("a")
            if exclusive:
                self._take_lock(path)
            durable = "journal_mode = WAL", "synchronous = FULL", f"journal_size_limit = {16 * 1024**2}"
            self._connection = _connect(path, *durable, "foreign_keys = ON", "secure_delete = ON")
            # Reading the version opens the log now, while there are files to spare.
            readers = (_connect(path, "query_only = ON", "schema_version") for _ in range(READERS))
            self._idle_readers = collections.deque(readers)
        except (OSError, sqlite3.Error) as error:
            raise SettingsError(f"cannot open the store {path}: {_why_not_open(path, error)}") from None
        self._readers = ThreadPoolExecutor(READERS, "sqlite-reader")
        # The last gateway may have ended with traces in the log.
        self._empty_log_at: float | None = 0 if exclusive else None
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._results: collections.deque[tuple[_Job, _Outcome]] = collections.deque()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="sqlite", daemon=True)
        self._thread.start()

    def _take_lock(self, path: Path) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise SettingsError(
                f"another gateway is using {path}. Give this one its own --data-dir, "
                "or set `store` to a PostgreSQL database that both can share."
            ) from None

    async def run(self, work: Callable[[Transaction], T]) -> T:
        if self._closed:
            raise StoreUnavailable("the store is closed")
        future: asyncio.Future[T] = self._loop.create_future()
        self._jobs.put((work, future))
        return await future

    async def read(self, work: Callable[[Transaction], T]) -> T:
        if self._closed:
            raise StoreUnavailable("the store is closed")
        try:
            return await self._loop.run_in_executor(self._readers, self._read, work)
        except sqlite3.OperationalError as error:
            raise _unavailable(error) from None

    def check_space(self) -> None:
        """Small commits can go on for a while in the room that the log already has."""
        try:
            free = shutil.disk_usage(self._path).free
        except OSError as error:
            raise StoreUnavailable(str(error), refusal=DISK_FAILS) from None
        if free < _LEAST_FREE_BYTES:
            raise StoreUnavailable(f"the disk has {free} bytes free", refusal=DISK_FULL)

    def has_other_gateway(self, transaction: Transaction) -> bool:
        if self.exclusive:
            return False
        try:
            fcntl.flock(self._lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        return False

    async def vacuum(self, most_bytes: float) -> bool:
        """`secure_delete` misses the copies that a row leaves when it moves from one page to another."""

        def work() -> bool:
            wanted = self._path.stat().st_size <= most_bytes
            with contextlib.closing(sqlite3.connect(self._path, timeout=10, isolation_level=None)) as connection:
                if wanted:
                    connection.execute("VACUUM")
                for _ in range(_CHECKPOINT_TRIES):
                    if _empty_log(connection):
                        return wanted
                    time.sleep(_CHECKPOINT_AGAIN_SECONDS)
                return False

        try:
            return await asyncio.to_thread(work)
        except sqlite3.Error as error:
            raise _unavailable(error) from None

    def use_no_more_files(self) -> None:
        """A commit must succeed when no file can be opened. Call it after migrating, whose scratch is too large."""
        self._connection.execute("PRAGMA temp_store = MEMORY")
        for connection in self._idle_readers if self.exclusive else ():
            connection.execute("PRAGMA temp_store = MEMORY")

    def use_url(self, url: str) -> None:
        """A file has no password."""

    async def aclose(self) -> None:
        self._closed = True
        await asyncio.to_thread(self._readers.shutdown)
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)
        for connection in (*self._idle_readers, self._connection):
            connection.close()
        self._lock.close()

    def _read(self, work: Callable[[Transaction], T]) -> T:
        connection = self._idle_readers.pop()
        try:
            with connection:
                connection.execute("BEGIN")
                return work(_Transaction(connection))
        finally:
            self._idle_readers.append(connection)

    def _serve(self) -> None:
        while True:
            self._erase_traces()
            try:
                taken = [self._jobs.get(timeout=None if self._empty_log_at is None else _CHECKPOINT_AGAIN_SECONDS)]
            except queue.Empty:
                continue
            while not self._jobs.empty() and len(taken) < _MOST_JOBS_IN_A_COMMIT:
                taken.append(self._jobs.get())
            if jobs := [job for job in taken if job]:
                self._loop.call_soon_threadsafe(self._collect, jobs, self._commit(jobs))
            if None in taken:
                return self._erase_traces(last_chance=True)

    def _erase_traces(self, last_chance: bool = False) -> None:
        if self._empty_log_at is not None and (last_chance or self._empty_log_at <= time.monotonic()):
            is_done = _empty_log(self._connection)
            self._empty_log_at = None if is_done else time.monotonic() + _CHECKPOINT_AGAIN_SECONDS

    def _commit(self, jobs: list[_Job]) -> list[_Outcome]:
        transaction = _Transaction(self._connection)
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                outcomes = [self._attempt(work, transaction) for work, _ in jobs]
        except sqlite3.Error as error:
            self.has_refused |= bool(_unavailable(error).refusal)
            return [(None, _unavailable(error)) for _ in jobs]
        if transaction.erased:
            self._empty_log_at = self._empty_log_at or 0
            self._erase_traces()
        return outcomes

    def _attempt(self, work: Callable[[Transaction], Any], transaction: Transaction) -> _Outcome:
        self._connection.execute("SAVEPOINT job")
        try:
            outcome: _Outcome = work(transaction), None
        except sqlite3.OperationalError:
            raise
        except Exception as error:
            self._connection.execute("ROLLBACK TO job")
            outcome = None, error
        self._connection.execute("RELEASE job")
        return outcome

    def _collect(self, jobs: list[_Job], outcomes: list[_Outcome]) -> None:
        delivering = bool(self._results)
        self._results += zip(jobs, outcomes, strict=True)
        if not delivering:
            self._deliver()

    def _deliver(self) -> None:
        """Hand over one result in each turn of the loop, since each sets off a run's next step.

        With 500 conversations, handing over a commit's results at once stalled the streams for 300 ms, not 60.
        """
        (_, future), (value, error) = self._results.popleft()
        if error and not future.done():
            future.set_exception(error)
        elif not future.done():
            future.set_result(value)
        if self._results:
            self._loop.call_soon(self._deliver)
