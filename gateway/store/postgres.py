"""PostgreSQL, on a few threads that each keep a connection.

A pooler such as PgBouncer may give each transaction to another session. Behind one, nothing is therefore left in the
session: settings and the replica's lock belong to a transaction, and no statement is prepared.
"""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import psycopg
import structlog

from gateway.settings.base import SettingsError
from gateway.store.database import (
    DISK_FAILS,
    DISK_FULL,
    READ_ONLY,
    READERS,
    Channel,
    Insert,
    StoreUnavailable,
    T,
    Transaction,
    change_then_insert,
    first_line,
    marks,
)

log = structlog.get_logger()

_THREADS = 8
_PATIENCE_SECONDS = 8
_MOST_ROWS_WITH_A_CHANGE = 12
_REPLICA_LOCK = 0x746F6F6C02
_CONNECTION = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "keepalives_idle": 10, "application_name": "toolway"}
# A frozen replica must not keep rows locked, and an intent must be on disk before its write leaves.
# `keeps_audit` gets this release past the triggers that a migration leaves for the one before it.
_SETTINGS = (
    "SELECT set_config('idle_in_transaction_session_timeout', '5s', {local}),"
    " set_config('toolway.keeps_audit', 'on', {local});"
    "SELECT set_config('synchronous_commit', 'on', {local}) WHERE current_setting('synchronous_commit') = 'off'"
)
# At this level an idle transaction keeps no snapshot, so it does not hold up vacuuming.
_STAY_OPEN = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 0"
# Just after the server starts, living replicas have yet to take their locks again.
_ONLY_REPLICA = (
    "SELECT count(*) = 1 AND pg_postmaster_start_time() < now() - interval '3 seconds' FROM pg_locks"
    " WHERE locktype = 'advisory' AND (classid::bigint << 32) + objid::bigint = ?"
    " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_UNAVAILABLE = (psycopg.OperationalError, psycopg.InterfaceError, psycopg.InternalError)
_REFUSALS = {"53100": DISK_FULL, "25006": READ_ONLY, "58030": DISK_FAILS}


@functools.lru_cache(maxsize=256)
def _dialect(sql: str) -> bytes:
    return sql.replace("?", "%s").replace("clock()", "date_part('epoch', statement_timestamp())").encode()


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    pooled: bool

    def set_up(self) -> None:
        # A pooler announces a process id of its own making.
        self.pooled = self.execute("SELECT pg_backend_pid()").fetchall() != [(self.info.backend_pid,)]
        if self.pooled:
            self.prepare_threshold = None
        else:
            self.execute(_SETTINGS.format(local="false"))
        self.commit()


class _Transaction:
    def __init__(self, connection: _Connection, reads: bool, last_word: threading.Lock) -> None:
        self._connection, self._last_word = connection, last_word
        self._may_commit = False
        connection.autocommit = False
        connection.read_only = reads or None
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ if reads else None
        # A prepared statement soon gets one plan for all values, and the plan for a busy user scans for a rare one.
        self._prepare = False if reads else None

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        return self._connection.execute(_dialect(sql), values, prepare=self._prepare).fetchall()

    def change(self, sql: str, *values: Any) -> int:
        return self._connection.execute(_dialect(sql), values).rowcount

    def change_then_insert(self, inserts: Sequence[Insert], sql: str, *values: Any) -> list[tuple[Any, ...]]:
        rows = [(each, row) for each in inserts for row in each.rows]
        if len(rows) > _MOST_ROWS_WITH_A_CHANGE:
            if self._connection.autocommit:  # Several statements need a transaction after all.
                self._connection.autocommit = False
            return change_then_insert(self, inserts, sql, *values)
        # Each row has its own INSERT, since only then does a value take the type of its column.
        steps = "".join(
            f", row{number} AS (INSERT INTO {into.table} ({', '.join(into.columns)})"
            f" SELECT {marks(row)} FROM changed {into.ending})"
            for number, (into, row) in enumerate(rows)
        )
        inserted = (value for _, row in rows for value in row)
        return self.rows(f"WITH changed AS ({sql}){steps} SELECT * FROM changed", *values, *inserted)

    def stand_alone(self, writes: bool) -> None:
        # Behind a pooler, the transaction has begun with its settings.
        if self._connection.pgconn.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            if writes:
                self._take_last_word()
            self._connection.autocommit = True

    def commit(self) -> None:
        self._take_last_word()
        self._connection.commit()

    def _take_last_word(self) -> None:
        self._may_commit = self._may_commit or self._last_word.acquire(blocking=False)
        if not self._may_commit:
            raise StoreUnavailable("its caller has given up")

    def lock(self, number: int) -> None:
        self.rows("SELECT pg_advisory_xact_lock(?)", number)

    def erase_traces(self) -> None:
        """PostgreSQL reclaims deleted rows when it vacuums."""


class Postgres:
    """The `Database` that replicas share."""

    shared = True
    exclusive = False
    has_refused = False

    def __init__(self, url: str) -> None:
        self.use_url(url)
        self._threads = ThreadPoolExecutor(_THREADS, "postgres")
        self._local = threading.local()
        self._reading = asyncio.Semaphore(READERS)
        self._connections: set[_Connection] = set()
        self._alone = self._pooled = False
        self._membership: _Connection | None = None
        self._rejoining = threading.Lock()

    async def run(self, work: Callable[[Transaction], T], patience: float | None = None) -> T:
        return await self._attempt(work, patience or _PATIENCE_SECONDS, reads=False)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self._attempt(work, _PATIENCE_SECONDS, reads=True)

    def check_space(self) -> None:
        """Only a write can tell."""

    def has_other_gateway(self, transaction: Transaction) -> bool:
        return transaction.rows("SELECT pg_try_advisory_xact_lock(?)", _REPLICA_LOCK) == [(False,)]

    async def _attempt(self, work: Callable[[Transaction], T], patience: float, reads: bool) -> T:
        # Committing and giving up both take this lock, so a transaction reported as failed never commits.
        last_word = threading.Lock()
        try:
            async with asyncio.timeout(patience):
                if reads:
                    await self._reading.acquire()
                job, loop = self._threads.submit(self._transact, work, last_word, reads), asyncio.get_running_loop()
                if reads:
                    # A read that was given up keeps its thread, and so its turn, until the server has answered.
                    job.add_done_callback(lambda _: loop.call_soon_threadsafe(self._reading.release))
                return await asyncio.wrap_future(job)
        except (TimeoutError, *_UNAVAILABLE) as error:
            cause = first_line(error) or "PostgreSQL did not answer in time"
            refusal = _REFUSALS.get(getattr(error, "sqlstate", ""))
            self.has_refused |= bool(refusal)
            raise StoreUnavailable(cause, not last_word.acquire(blocking=False), refusal) from None
        finally:
            last_word.acquire(blocking=False)

    @property
    def channel(self) -> Channel | None:
        return None if self._pooled else self

    async def notify(self, payloads: Sequence[str]) -> None:
        await self.run(lambda transaction: [transaction.rows("SELECT pg_notify('toolway', ?)", it) for it in payloads])

    async def listen(self) -> AsyncIterator[str]:
        try:
            async with await psycopg.AsyncConnection.connect(**self._options, autocommit=True) as connection:
                await connection.execute("LISTEN toolway")
                yield ""
                async for notice in connection.notifies():
                    yield notice.payload
        except (psycopg.Error, OSError) as error:
            raise StoreUnavailable(first_line(error)) from None

    async def vacuum(self, most_bytes: float) -> bool:
        """It locks each table in turn. The planner's statistics hold common values, so they are made anew."""
        always = most_bytes == float("inf")

        def work() -> None:
            with psycopg.connect(**self._options, autocommit=True) as connection:
                connection.execute("VACUUM (FULL, ANALYZE)")

        try:
            if always:
                await asyncio.to_thread(work)
        except _UNAVAILABLE as error:
            raise StoreUnavailable(first_line(error)) from None
        return always

    def use_url(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _CONNECTION | psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.ProgrammingError:
            raise SettingsError("store: this is not a PostgreSQL URL that libpq can read") from None

    async def join(self, alone: bool) -> bool:
        """Count as a replica for as long as this process lives. False if that would break someone's `alone`."""

        def lock() -> bool:
            with self._rejoining:
                self._alone = alone
                return self._take_replica_lock()

        try:
            joined = await asyncio.to_thread(lock)
        except _UNAVAILABLE as error:
            raise StoreUnavailable(first_line(error)) from None
        try:
            [(only,)] = await self.run(lambda transaction: transaction.rows(_ONLY_REPLICA, _REPLICA_LOCK))
        except StoreUnavailable as error:
            if not (self._membership and self._membership.pooled):
                raise
            # The thread that still waits must not join again, or it would take the only connection from itself.
            membership, self._membership = self._membership, None
            membership.close()
            raise SettingsError(
                f"store: the pooler gave no second connection ({error}). "
                "Each replica keeps one for itself, so the pool must be larger than the number of replicas"
            ) from None
        self.exclusive = joined and only
        return joined

    async def aclose(self) -> None:
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
        for connection in self._connections:
            connection.close()

    def _connect(self) -> _Connection:
        connection = _Connection.connect(**self._options)
        self._connections.add(connection)
        connection.set_up()
        self._pooled = connection.pooled
        return connection

    def _take_replica_lock(self) -> bool:
        connection = self._connect()
        connection.autocommit = not connection.pooled
        if connection.pooled:
            connection.execute(_STAY_OPEN)
        lock = f"pg_try_advisory{'_xact' if connection.pooled else ''}_lock{'' if self._alone else '_shared'}"
        [(taken,)] = connection.execute(f"SELECT {lock}({_REPLICA_LOCK})").fetchall()
        self._membership = connection
        return bool(taken)

    def _rejoin(self) -> None:
        """The lock ends with its connection, as when the server restarts."""
        with self._rejoining:
            if (membership := self._membership) is None:
                return
            try:
                membership.execute("SELECT 1")
            except _UNAVAILABLE:
                self._connections.discard(membership)
                membership.close()
                if not self._take_replica_lock():
                    log.error("another replica has joined, and one of the two has rate limits or caches but no `redis`")

    def _transact(self, work: Callable[[Transaction], T], last_word: threading.Lock, reads: bool) -> T:
        kept = getattr(self._local, "connection", None)
        connection = self._local.connection = kept or self._connect()
        try:
            if not kept:
                self._rejoin()
            transaction = _Transaction(connection, reads, last_word)
            if connection.pooled:
                connection.execute(_SETTINGS.format(local="true"))
            value = work(transaction)
            transaction.commit()
        except _UNAVAILABLE:
            self._local.connection = None
            self._connections.discard(connection)
            connection.close()
            # A kept connection may date from before a restart. Short of the commit, nothing has happened yet.
            if kept and not last_word.locked():
                return self._transact(work, last_word, reads)
            raise
        except Exception:
            connection.rollback()
            raise
        return value
