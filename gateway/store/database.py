"""What the store needs of a database."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
_ROWS_IN_A_STATEMENT = 50


class StoreUnavailable(Exception):
    """The database did not answer. A transaction that was under way may or may not have committed."""


class Transaction(Protocol):
    """SQL that both databases read, with `?` for values and `clock()` for the database's Unix time."""

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]: ...

    def change(self, sql: str, *values: Any) -> int:
        """Returns the number of rows changed."""

    def change_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None: ...

    def lock_schema(self) -> None:
        """Keep other processes from migrating until this transaction ends."""

    def erase_traces(self) -> None:
        """What this transaction deletes should not linger in the database's files."""


def insert_many(transaction: Transaction, table: str, rows: Sequence[Sequence[Any]], ending: str = "") -> None:
    """Many rows to a statement: after each statement, the store's thread must wait for the interpreter again."""
    for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
        some = rows[start : start + _ROWS_IN_A_STATEMENT]
        marks = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        transaction.change(f"INSERT INTO {table} VALUES {marks} {ending}", *itertools.chain(*some))


class Database(Protocol):
    exclusive: bool
    """No other process runs conversations here, so a lease found at the start is a dead one's."""

    async def run(self, work: Callable[[Transaction], T]) -> T:
        """Do `work` in one durable transaction, off the event loop. An exception rolls it back."""

    async def aclose(self) -> None: ...
