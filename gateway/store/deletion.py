"""Deleting in transactions of bounded rows and bytes, with a pause after each, so that requests are never held up.

Small conversations go several at a time, with all that refers to them. A large one is first condemned: it loses its
first event, its snapshot and its place in lists, and so is gone for every reader. Its rows then go piece by piece.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from gateway.store.database import Database, Transaction, marks, paced, select

MOST_ROWS, MOST_BYTES = 1000, 4 * 1024**2
"""Of a transaction that deletes conversations. One row that is larger still goes whole."""
_AT_ONCE = 200
# The tables in which a conversation can be large, each with the column that orders its rows there.
_BULKY = {"approvals": "call", "comparisons": "id", "results": "call", "events": "seq"}
_CONDEMNED = "updated_at < 0"


class _Weighed(NamedTuple):
    name: Any
    rows: int
    size: int

    @property
    def is_large(self) -> bool:
        return self.rows > MOST_ROWS or self.size > MOST_BYTES


async def delete_rows(database: Database, table: str, key: str, condition: str, *values: object) -> int:
    """For a table whose rows are small. Returns how many went."""
    # The outer condition checks again, because a row may be updated after it was chosen. As a test of truth, it
    # leaves SQLite only the key to find rows by.
    some = f"SELECT {key} FROM {table} WHERE {condition} LIMIT {_AT_ONCE}"
    sql = f"DELETE FROM {table} WHERE ({key}) IN ({some}) AND ({condition}) IS TRUE"

    def work(transaction: Transaction) -> int:
        if count := transaction.change(sql, *values, *values):
            transaction.erase_traces()
        return count

    total = 0
    while (count := await paced(database, work)) == _AT_ONCE:
        total += count
    return total + count


async def delete_conversations(database: Database, condition: str, *values: object) -> None:
    while found := await _weigh(database, f"{condition} ORDER BY updated_at", *values):
        for group in _portions(found):
            keys, large = [each.name for each in group], group[0].is_large
            step = partial(take_away, keys=keys, is_large=large, condition=condition, values=values)
            if await paced(database, step) and large:
                await clear(database, keys[0])


async def is_large(database: Database, key: str) -> bool:
    return any(each.is_large for each in await _weigh(database, "key = ?", key))


def take_away(
    transaction: Transaction, keys: Sequence[str], is_large: bool, condition: str, values: Sequence[object] = ()
) -> list[str]:
    """Delete those that meet the condition, and give the tenant of each. A large one is left for `clear`."""
    condemn = "UPDATE conversations SET updated_at = -1, seq = -1, agent = NULL, title = '', lease = ''"
    which = f"key IN ({marks(keys)}) AND ({condition}) IS TRUE"
    sql = f"{condemn if is_large else 'DELETE FROM conversations'} WHERE {which} RETURNING key, tenant"
    taken = transaction.rows(sql, *keys, *values)
    for key, _ in taken if is_large else ():
        transaction.change("DELETE FROM events WHERE conversation = ? AND seq = 1", key)
        for table in ("snapshots", "requests", "aliases", "feedback", "file_uses", "secrets"):
            transaction.change(f"DELETE FROM {table} WHERE conversation = ?", key)
        transaction.change("UPDATE files SET kept_by = NULL WHERE kept_by = ?", key)
    if taken:
        transaction.erase_traces()
    return [tenant for _, tenant in taken]


async def clear(database: Database, key: str) -> None:
    """Delete a condemned conversation."""
    for table, column in _BULKY.items():
        sql = f"SELECT {column}, 1, {_size(database)} FROM {table} WHERE conversation = ? ORDER BY 1 LIMIT {MOST_ROWS}"
        while rows := await select(database, sql, key):
            for group in _portions([_Weighed(*row) for row in rows]):
                if not await paced(database, partial(_clear_some, key, table, [each.name for each in group])):
                    return
    await database.run(partial(take_away, keys=[key], is_large=False, condition=_CONDEMNED))


async def finish_deletions(database: Database) -> None:
    """Those that a crash cut short."""
    for (key,) in await select(database, f"SELECT key FROM conversations WHERE {_CONDEMNED}"):
        await clear(database, key)


def _clear_some(key: str, table: str, names: Sequence[object], transaction: Transaction) -> bool:
    """False if another process has finished, after which the key may belong to a new conversation."""
    if not transaction.change(f"UPDATE conversations SET seq = seq WHERE key = ? AND {_CONDEMNED}", key):
        return False
    sql = f"DELETE FROM {table} WHERE conversation = ? AND {_BULKY[table]} IN ({marks(names)})"
    transaction.change(sql, key, *names)
    return True


def _size(database: Database) -> str:
    """PostgreSQL knows a value's bytes without reading it."""
    return "octet_length(data)" if database.shared else "length(CAST(data AS BLOB))"


async def _weigh(database: Database, clause: str, *values: object) -> list[_Weighed]:
    """A log has as many events as its `seq`, and its other rows are fewer."""
    sizes = " + ".join(
        f"(SELECT coalesce(sum({_size(database)}), 0) FROM {table} WHERE conversation = key)"
        for table in (*_BULKY, "snapshots")
    )
    rows = f"CASE WHEN {_CONDEMNED} THEN {MOST_ROWS + 1} ELSE seq END"
    some = f"SELECT key, {rows} AS length FROM conversations WHERE {clause} LIMIT {_AT_ONCE}"
    sql = f"SELECT key, length, CASE WHEN length > {MOST_ROWS} THEN 0 ELSE {sizes} END FROM ({some}) AS chosen"
    return [_Weighed(*row) for row in await select(database, sql, *values)]


def _portions(found: Sequence[_Weighed]) -> Iterator[list[_Weighed]]:
    """Each fits in one transaction, or else has only one member."""
    group: list[_Weighed] = []
    rows = size = 0
    for each in found:
        rows, size = rows + each.rows, size + each.size
        if group and (rows > MOST_ROWS or size > MOST_BYTES):
            yield group
            group, rows, size = [], each.rows, each.size
        group.append(each)
    yield group
