"""SQLite, on a thread of its own. Work that queues up shares one commit, and so one wait for the disk."""

import asyncio
import collections
import contextlib
import fcntl
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gateway.settings.base import SettingsError
from gateway.store.database import StoreUnavailable, T, Transaction

_Job = tuple[Callable[[Transaction], Any], "asyncio.Future[Any]"]
_Outcome = tuple[Any, Exception | None]
_MOST_JOBS_IN_A_COMMIT = 256


class _Transaction:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.erased = False

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        return self._connection.execute(sql, values).fetchall()

    def change(self, sql: str, *values: Any) -> int:
        return self._connection.execute(sql, values).rowcount

    def lock(self, number: int) -> None:
        """Every transaction here already holds the only lock."""

    def erase_traces(self) -> None:
        self.erased = True


class Sqlite:
    """The `Database` in the data folder."""

    shared = False
    channel = None

    def __init__(self, path: Path, exclusive: bool) -> None:
        self.exclusive, self._path = exclusive, path
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not path.exists():
                path.touch(mode=0o600)
            self._lock = path.with_suffix(".lock").open("a")
            if exclusive:
                self._take_lock(path)
            self._connection = sqlite3.connect(path, timeout=5, isolation_level=None, check_same_thread=False)
            for pragma in (
                "journal_mode = WAL",
                "synchronous = FULL",
                "foreign_keys = ON",
                "secure_delete = ON",
            ):
                self._connection.execute(f"PRAGMA {pragma}")
        except (OSError, sqlite3.Error) as error:
            raise SettingsError(f"cannot open the store {path}: {error}") from None
        self._connection.create_function("clock", 0, time.time)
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

    async def vacuum(self, most_bytes: float) -> bool:
        """`secure_delete` misses the copies that a row leaves when it moves from one page to another."""

        def work() -> bool:
            wanted = self._path.stat().st_size <= most_bytes
            with contextlib.closing(sqlite3.connect(self._path, timeout=10, isolation_level=None)) as connection:
                if wanted:
                    connection.execute("VACUUM")
                return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] and wanted

        try:
            return await asyncio.to_thread(work)
        except sqlite3.Error as error:
            raise StoreUnavailable(str(error)) from None

    def use_no_more_files(self) -> None:
        """A commit must succeed when no file can be opened. Call it after migrating, whose scratch is too large."""
        self._connection.execute("PRAGMA temp_store = MEMORY")

    def use_url(self, url: str) -> None:
        """A file has no password."""

    async def aclose(self) -> None:
        self._closed = True
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)
        self._connection.close()
        self._lock.close()

    def _serve(self) -> None:
        while True:
            taken = [self._jobs.get()]
            while not self._jobs.empty() and len(taken) < _MOST_JOBS_IN_A_COMMIT:
                taken.append(self._jobs.get())
            if jobs := [job for job in taken if job]:
                self._loop.call_soon_threadsafe(self._collect, jobs, self._commit(jobs))
            if None in taken:
                return

    def _commit(self, jobs: list[_Job]) -> list[_Outcome]:
        transaction = _Transaction(self._connection)
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                outcomes = [self._attempt(work, transaction) for work, _ in jobs]
        except sqlite3.Error as error:
            return [(None, StoreUnavailable(str(error))) for _ in jobs]
        if transaction.erased:
            with contextlib.suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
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
        if not future.done():
            future.set_exception(error) if error else future.set_result(value)
        if self._results:
            self._loop.call_soon(self._deliver)
