"""Adding to the execution log and taking from it, so that each tenant's chain of audit records stays whole.

Whatever changes a chain first locks its row in `chains`. Call these functions last in a transaction: one that holds a
chain then waits for nothing else, so replicas neither fork a chain nor deadlock over it.
"""

import asyncio
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import structlog

from gateway.domain.calls import dropped_by
from gateway.store import chain
from gateway.store.chain import Check, Fault, Link
from gateway.store.database import Database, StoreUnavailable, Transaction, among, insert, select
from gateway.store.executions import Execution, rows_where

log = structlog.get_logger()

Cause = Literal["deleted", "retention", "erased", "archived"]
BATCH = 500
_FLUSH_SECONDS = 0.2
_MOST_ROWS_WAITING = 10_000
_BLANKABLE = ("seals", *(column for columns in chain.PARTS.values() for column in columns))


class Ends(NamedTuple):
    """Of the part of a chain that is in the store."""

    anchor: Link = chain.START
    """The last record that has moved to an archive."""
    head: Link = chain.START


def lock_chain(transaction: Transaction, tenant: str) -> Ends:
    [row] = transaction.rows(
        "INSERT INTO chains (tenant) VALUES (?) ON CONFLICT (tenant) DO UPDATE SET seq = chains.seq"
        " RETURNING anchor_seq, anchor_hash, seq, hash",
        tenant,
    )
    return Ends(Link(*row[:2]), Link(*row[2:]))


def append(transaction: Transaction, rows: Sequence[Execution]) -> None:
    """Rows of any kind but `call` join their tenant's chain. Safe to repeat after a doubt."""
    plain = [row for row in rows if row.kind == "call"]
    insert(transaction, "executions", Execution._fields, plain, "ON CONFLICT DO NOTHING")
    chained = {row.call: row for row in rows if row.kind != "call"}
    for tenant in sorted({row.tenant for row in chained.values()}):
        head, records = lock_chain(transaction, tenant).head, []
        ids = [name for name, row in chained.items() if row.tenant == tenant]
        stored = {name for (name,) in among(transaction, "SELECT call FROM executions WHERE call", ids)}
        for name in ids:
            if name not in stored:
                records.append(record := chain.seal(chained[name], head))
                head = Link(head.seq + 1, record.hash or "")
        insert(transaction, "executions", Execution._fields, records)
        transaction.change("UPDATE chains SET seq = ?, hash = ? WHERE tenant = ?", *head, tenant)


def note_blanking(transaction: Transaction, tenant: str, cause: Cause, blanked: Mapping[int, Collection[str]]) -> None:
    """Record that these records, in the store or in an archive, lose these parts."""
    if any(blanked.values()):
        _note_removal(transaction, tenant, cause, chain.blanking(blanked))


def _note_removal(transaction: Transaction, tenant: str, cause: Cause, removed: str) -> None:
    row = Execution(f"removal_{uuid.uuid4().hex}", time.time(), "", tenant, outcome=cause, kind="removal")
    append(transaction, [row._replace(removed=removed)])


def _blank(
    transaction: Transaction,
    tenant: str,
    cause: Cause,
    rows: Iterable[Execution],
    parts_of: Callable[[Execution], Collection[str]],
) -> None:
    """The rows must have been read under the chain's lock."""
    sql = f"UPDATE executions SET {', '.join(f'{column} = ?' for column in _BLANKABLE)} WHERE call = ?"
    blanked = {}
    for row in rows:
        left, had = chain.blank(row, parts_of(row))
        if had:
            transaction.change(sql, *(getattr(left, column) for column in _BLANKABLE), row.call)
            transaction.erase_traces()
        if row.seq:
            blanked[row.seq] = had
    note_blanking(transaction, tenant, cause, blanked)


def content(keep_arguments: bool) -> tuple[str, ...]:
    return ("result",) if keep_arguments else ("arguments", "reason", "result")


def blank_conversation(transaction: Transaction, tenant: str, key: str, keep_arguments: bool) -> None:
    """A deleted conversation's rows stay, without their content."""
    lock_chain(transaction, tenant)
    nothing = "input = NULL, output = NULL, repairs = NULL, error = NULL, reason = NULL"
    transaction.change(f"UPDATE executions SET {nothing} WHERE conversation = ? AND seq IS NULL", key)
    records = rows_where(transaction, "conversation = ? AND seq IS NOT NULL", key)
    _blank(transaction, tenant, "deleted", records, lambda _: content(keep_arguments))


def blank_old(transaction: Transaction, retention: float, keep_arguments: bool) -> bool:
    """Blank the content of some records that are past the retention. False once there are none."""
    for column in ("output",) if keep_arguments else ("output", "input"):
        old = f"seq IS NOT NULL AND {column} IS NOT NULL AND at < clock() - ? ORDER BY at LIMIT {BATCH}"
        found = transaction.rows(f"SELECT tenant, call FROM executions WHERE {old}", retention)
        for tenant in sorted({tenant for tenant, _ in found}):
            lock_chain(transaction, tenant)
            ids = [name for owner, name in found if owner == tenant]
            records = rows_where(transaction, f"call IN ({', '.join('?' * len(ids))})", *ids)
            _blank(transaction, tenant, "retention", records, lambda _: content(keep_arguments))
        if found:
            return True
    return False


def erase_user(transaction: Transaction, tenant: str, user: str) -> int:
    """Take a user's name and content from some of their rows, and say from how many. Repeat it until that is 0.

    Their rows outside the chain are deleted.
    """
    assert user
    lock_chain(transaction, tenant)
    rows = rows_where(transaction, f"caller = ? AND tenant = ? LIMIT {BATCH}", user, tenant)
    rows = rows or rows_where(transaction, f"approver = ? AND tenant = ? LIMIT {BATCH}", user, tenant)
    start = dropped_by(user)
    dropped = f"outcome = 'withdrawn' AND tenant = ? AND substr(error, 1, {len(start)}) = ? LIMIT {BATCH}"
    rows = rows or rows_where(transaction, dropped, tenant, start)
    gone = {row.call for row in rows if row.seq is None and row.caller == user}
    if gone:
        transaction.change(f"DELETE FROM executions WHERE call IN ({', '.join('?' * len(gone))})", *gone)
        transaction.erase_traces()
    staying = (row for row in rows if row.call not in gone)
    _blank(transaction, tenant, "erased", staying, lambda row: chain.parts_naming(row, user))
    return len(rows)


def records_after(transaction: Transaction, tenant: str, seq: int, limit: int = BATCH) -> list[Execution]:
    return rows_where(transaction, "tenant = ? AND seq > ? ORDER BY seq LIMIT ?", tenant, seq, limit)


def drop_prefix(transaction: Transaction, tenant: str, archived: Sequence[Execution]) -> bool:
    """Delete a chain's oldest records, and anchor the rest to the last of them.

    It does nothing, and says False, unless they verify and the store holds exactly these: one that was blanked since
    it was read must be archived again.
    """
    check = Check(anchor := lock_chain(transaction, tenant).anchor)
    for record in archived:
        check.add(record)
    if not archived or check.faults or records_after(transaction, tenant, anchor.seq, len(archived)) != list(archived):
        return False
    transaction.change("DELETE FROM executions WHERE tenant = ? AND seq <= ?", tenant, check.last.seq)
    transaction.change("UPDATE chains SET anchor_seq = ?, anchor_hash = ? WHERE tenant = ?", *check.last, tenant)
    _note_removal(transaction, tenant, "archived", chain.moving(check.last))
    transaction.erase_traces()
    return True


class Verdict(NamedTuple):
    """What a check of one tenant's chain found."""

    tenant: str
    records: int
    head: Link
    faults: list[Fault]


async def chained_tenants(database: Database) -> list[str]:
    sql = "SELECT tenant FROM chains WHERE seq != 0 UNION SELECT tenant FROM executions WHERE kind != 'call' OR seq > 0"
    return sorted(tenant for (tenant,) in await select(database, sql))


async def verify(database: Database, tenant: str, kept: Collection[Link] = (), begun: Check | None = None) -> Verdict:
    """Check a chain while it is in use. `begun` has already taken the records that are in an archive."""
    check, read_to = begun, -(2**62)

    def read(transaction: Transaction) -> tuple[Ends, list[Execution]]:
        # Under the lock, the last page and the head belong together.
        return lock_chain(transaction, tenant), records_after(transaction, tenant, read_to)

    while True:
        ends, page = await database.run(read)
        if check is None or (not begun and ends.anchor.seq > check.last.seq):
            check = Check(ends.anchor, kept)  # Also when an archive has overtaken this check.
        for record in page:
            check.add(record)
            read_to = record.seq or 0
        if len(page) < BATCH:
            break
    sql = "SELECT call FROM executions WHERE kind IN ('write', 'decision', 'removal') AND seq IS NULL AND tenant = ?"
    strays = [Fault(0, f"the row {name} is not in the chain") for (name,) in await select(database, sql, tenant)]
    return Verdict(tenant, check.count, ends.head, strays + check.end(ends.head))


class ExecutionLog:
    """Takes the rows of calls that are in no event: direct reads, refusals and nested calls, written in batches."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[Execution] = []
        self._flushing = asyncio.Lock()
        self._flusher: asyncio.Task[None] | None = None

    def record(self, row: Execution) -> None:
        if len(self._waiting) >= _MOST_ROWS_WAITING and row.kind == "call":
            raise StoreUnavailable("the execution log cannot be written")
        self._waiting.append(row)
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_soon())

    async def flush(self) -> None:
        """When it returns, every row so far is stored, also one that another flush had taken."""
        async with self._flushing:
            rows, self._waiting = self._waiting, []
            try:
                if rows:
                    await self._database.run(lambda transaction: append(transaction, rows))
            except BaseException:
                self._waiting[:0] = rows
                raise

    async def aclose(self) -> None:
        if self._flusher:
            self._flusher.cancel()
            await asyncio.wait([self._flusher])
        try:
            await self.flush()
        except StoreUnavailable as error:
            log.error("execution log rows lost", rows=len(self._waiting), cause=str(error))

    async def _flush_soon(self) -> None:
        while self._waiting:
            await asyncio.sleep(_FLUSH_SECONDS)
            try:
                await self.flush()
            except StoreUnavailable:
                await asyncio.sleep(1)
