"""What the store needs of a database."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence, Sized
from typing import Any, NamedTuple, Protocol, TypeVar

T = TypeVar("T")
Row = Sequence[Any]
_ROWS_IN_A_STATEMENT, _KEYS_IN_A_STATEMENT = 50, 500
_LONGEST_PAUSE_SECONDS = 1
READERS = 4
"""How many reads a process has under way at once."""
DISK_FULL, READ_ONLY, DISK_FAILS = "its disk is full", "it is read-only", "its disk refuses writes"


class StoreUnavailable(Exception):
    """The database did not answer. The transaction has not committed and never will, unless it is `in_doubt`."""

    def __init__(self, cause: str, in_doubt: bool = False, refusal: str | None = None) -> None:
        super().__init__(cause)
        self.in_doubt = in_doubt
        self.refusal = refusal
        """Why a database that answers takes no writes. Unlike the cause, anyone may be told."""


def first_line(error: Exception) -> str:
    """A driver's message as a cause, without the details that follow it."""
    return str(error).partition("\n")[0]


class Insert(NamedTuple):
    """Rows for a table, as `insert` takes them."""

    table: str
    columns: Sequence[str]
    rows: Sequence[Row]
    ending: str = ""


class Transaction(Protocol):
    """SQL that both databases read, with `?` for values and `clock()` for the database's Unix time."""

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]: ...

    def change(self, sql: str, *values: Any) -> int:
        """Returns the number of rows changed."""

    def change_then_insert(self, inserts: Sequence[Insert], sql: str, *values: Any) -> list[tuple[Any, ...]]:
        """Make a change that returns at most one row, and make the inserts only if it does."""

    def stand_alone(self, writes: bool) -> None:
        """Say that the next call holds all that must be atomic, which spares PostgreSQL two round trips.

        It does nothing once the transaction has begun. A write that then fails is always in doubt.
        """

    def lock(self, number: int) -> None:
        """Wait for any other transaction that holds this lock, and hold it until this one ends."""

    def erase_traces(self) -> None:
        """What this transaction deletes should not linger in the database's files."""


def marks(values: Sized) -> str:
    """A `?` for each value. With none it is `NULL`, since PostgreSQL refuses an empty `IN ()`."""
    return ", ".join("?" * len(values)) or "NULL"


def of_tenants(tenants: Collection[str] | None) -> tuple[str, list[str]]:
    """A condition and its values. None stands for all tenants."""
    return ("1 = 1", []) if tenants is None else (f"tenant IN ({marks(tenants)})", list(tenants))


def insert(transaction: Transaction, table: str, columns: Sequence[str], rows: Sequence[Row], ending: str = "") -> None:
    """Many rows to a statement: after each statement, the store's thread must wait for the interpreter again."""
    for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
        some = rows[start : start + _ROWS_IN_A_STATEMENT]
        values = ", ".join([f"({marks(columns)})"] * len(some))
        sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values} {ending}"
        transaction.change(sql, *itertools.chain(*some))


def change_then_insert(
    transaction: Transaction, inserts: Sequence[Insert], sql: str, *values: Any
) -> list[tuple[Any, ...]]:
    """`Transaction.change_then_insert`, a statement at a time."""
    if changed := transaction.rows(sql, *values):
        for each in inserts:
            insert(transaction, *each)
    return changed


def among(transaction: Transaction, start: str, keys: Sequence[str]) -> list[tuple[Any, ...]]:
    """The rows of a query that ends with a column, where that column is one of `keys`."""
    parts = (keys[at : at + _KEYS_IN_A_STATEMENT] for at in range(0, len(keys), _KEYS_IN_A_STATEMENT))
    return [row for some in parts for row in transaction.rows(f"{start} IN ({marks(some)})", *some)]


class Channel(Protocol):
    """Messages between replicas. Any of them can be lost. Both methods raise StoreUnavailable."""

    async def notify(self, payloads: Sequence[str]) -> None: ...

    def listen(self) -> AsyncIterator[str]:
        """An empty payload comes first, once it listens."""


class Database(Protocol):
    """SQLite or PostgreSQL."""

    shared: bool
    """Whether replicas can use it together."""
    exclusive: bool
    """Whether no other gateway was using it at the start."""
    has_refused: bool
    """Set when a write is refused. `WriteProbe` clears it."""

    @property
    def channel(self) -> Channel | None:
        """None for SQLite, and behind a pooler."""

    async def run(self, work: Callable[[Transaction], T]) -> T:
        """Do `work` in one durable transaction, off the event loop. An exception rolls it back."""

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """Do `work`, which may not write, on one snapshot. However long it takes, no `run` waits for it."""

    def check_space(self) -> None:
        """Raises StoreUnavailable if the disk is known to be full."""

    def has_other_gateway(self, transaction: Transaction) -> bool:
        """Whether another process serves from it. Only a migration asks, and it keeps others from starting."""

    async def vacuum(self, most_bytes: float) -> bool:
        """Rewrite the files without what was deleted, unless they may be larger than this. Says whether it did."""

    def use_url(self, url: str) -> None:
        """For the same database under a new user or password. Open connections stay. Raises SettingsError."""

    async def aclose(self) -> None: ...


async def select(database: Database, sql: str, *values: Any) -> list[tuple[Any, ...]]:
    return await database.read(lambda transaction: transaction.rows(sql, *values))


async def change(database: Database, sql: str, *values: Any) -> int:
    return await database.run(lambda transaction: transaction.change(sql, *values))


async def returning(database: Database, sql: str, *values: Any) -> list[tuple[Any, ...]]:
    """For a change that gives rows."""
    return await database.run(lambda transaction: transaction.rows(sql, *values))


async def paced(database: Database, work: Callable[[Transaction], T]) -> T:
    """One step of a long chore. If it found work, it rests for as long as it took, which leaves half to requests."""
    began = time.monotonic()
    if done := await database.run(work):
        await asyncio.sleep(min(time.monotonic() - began, _LONGEST_PAUSE_SECONDS))
    return done
