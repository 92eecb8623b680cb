"""Adding to the execution log and taking from it, so that each tenant's chain of audit records stays whole.

Whatever changes a chain first locks its row in `chains`. Call these functions last in a transaction: one that holds a
chain then waits for nothing else, so replicas neither fork a chain nor deadlock over it.
"""

import asyncio
import itertools
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import structlog

from gateway.domain.calls import dropped_by
from gateway.domain.identity import Caller
from gateway.domain.text import json_text
from gateway.store import chain, erased
from gateway.store.chain import Check, Fault, Link
from gateway.store.database import Database, Insert, Row, StoreUnavailable, Transaction, among, insert, marks, select
from gateway.store.executions import Execution, rows_where

log = structlog.get_logger()

Cause = Literal["deleted", "retention", "erased", "archived"]
BATCH = 500
_FLUSH_SECONDS = 0.2
_MOST_ROWS_WAITING = 10_000
_ENDS = "start_seq, start_hash, anchor_seq, anchor_hash, seq, hash"
_BLANKABLE = ("seals", *(column for columns in chain.PARTS.values() for column in columns))


class Ends(NamedTuple):
    """Of a chain. The archive has its records after `start`, and the store those after `anchor`."""

    start: Link
    """The last record that was pruned."""
    anchor: Link
    """The last record that has left the store."""
    head: Link


def _ends(row: Row) -> Ends:
    return Ends(Link(*row[:2]), Link(*row[2:4]), Link(*row[4:]))


def lock_chain(transaction: Transaction, tenant: str) -> Ends:
    sql = (
        f"INSERT INTO chains (tenant) VALUES (?) ON CONFLICT (tenant) DO UPDATE SET seq = chains.seq RETURNING {_ENDS}"
    )
    return _ends(transaction.rows(sql, tenant)[0])


def chain_ends(transaction: Transaction, tenant: str) -> Ends:
    """For one who only reads."""
    rows = transaction.rows(f"SELECT {_ENDS} FROM chains WHERE tenant = ?", tenant)
    return _ends(rows[0] if rows else (0, "") * 3)


def unchained(rows: Sequence[Execution]) -> Insert:
    """Those of these rows that join no chain."""
    return Insert(
        "executions", Execution._fields, [row for row in rows if row.kind == "call"], "ON CONFLICT DO NOTHING"
    )


def append(transaction: Transaction, rows: Sequence[Execution]) -> None:
    """Rows of any kind but `call` join their tenant's chain. Safe to repeat after a doubt."""
    insert(transaction, *unchained(rows))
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
        append(transaction, [_removal(tenant, cause, chain.blanking(blanked))])


def _removal(tenant: str, cause: Cause, removed: str) -> Execution:
    name = f"removal_{uuid.uuid4().hex}"
    return Execution(name, time.time(), "", tenant, outcome=cause, kind="removal", removed=removed)


def erasure_order(tenant: str, user: str, by: Caller, door: str, found: Mapping[str, int]) -> Execution:
    """The record of who ordered an erasure, and of how much. It never names the one who is erased."""
    row = _removal(tenant, "erased", json_text({"found": {name: count for name, count in found.items() if count}}))
    row = row._replace(caller=by.user, key=by.key_user, credential=by.kind, door=door)
    return chain.blank(row, chain.parts_naming(row, user))[0]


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
            records = rows_where(transaction, f"call IN ({marks(ids)})", *ids)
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
    rows = rows or rows_where(transaction, f"key = ? AND key != caller AND tenant = ? LIMIT {BATCH}", user, tenant)
    start = dropped_by(user)
    dropped = f"outcome = 'withdrawn' AND tenant = ? AND substr(error, 1, {len(start)}) = ? LIMIT {BATCH}"
    rows = rows or rows_where(transaction, dropped, tenant, start)
    gone = {row.call for row in rows if row.seq is None and row.caller == user}
    if gone:
        transaction.change(f"DELETE FROM executions WHERE call IN ({marks(gone)})", *gone)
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
    _delete_through(transaction, tenant, check.last)
    append(transaction, [_removal(tenant, "archived", chain.moving(check.last))])
    return True


def _delete_through(transaction: Transaction, tenant: str, last: Link) -> None:
    transaction.change("DELETE FROM executions WHERE tenant = ? AND seq <= ?", tenant, last.seq)
    transaction.change("UPDATE chains SET anchor_seq = ?, anchor_hash = ? WHERE tenant = ?", *last, tenant)
    transaction.erase_traces()


async def tenants_due(database: Database, before: float) -> list[str]:
    """Those whose first record in the store is older than this."""
    first = "SELECT 1 FROM executions WHERE tenant = chains.tenant AND seq = chains.anchor_seq + 1 AND at < ?"
    return [name for (name,) in await select(database, f"SELECT tenant FROM chains WHERE EXISTS ({first})", before)]


def oldest(transaction: Transaction, tenant: str, before: float) -> tuple[Link, list[Execution]]:
    """A chain's anchor, and some records after it that are due to leave the store."""
    anchor = lock_chain(transaction, tenant).anchor
    rows = list(itertools.takewhile(lambda row: row.at < before, records_after(transaction, tenant, anchor.seq)))
    return anchor, [] if len(rows) < BATCH and chain.only_tell_of_shortening(rows) else rows


def prune(transaction: Transaction, tenant: str, before: float) -> bool:
    """Delete some of a chain's oldest records. False once there are none to delete.

    It stops at one that does not verify, or else changing a record's time would have the gateway destroy the evidence.
    """
    anchor, rows = oldest(transaction, tenant, before)
    if (last := chain.intact_start(rows, anchor)) == anchor:
        if rows:
            log.error("old audit records do not verify, and so are not deleted", tenant=tenant)
        return False
    _delete_through(transaction, tenant, last)
    note_pruning(transaction, tenant, last)
    return True


def note_pruning(transaction: Transaction, tenant: str, through: Link) -> None:
    """The chain now begins after this record."""
    if lock_chain(transaction, tenant).start.seq < through.seq:
        transaction.change("UPDATE chains SET start_seq = ?, start_hash = ? WHERE tenant = ?", *through, tenant)
        append(transaction, [_removal(tenant, "retention", chain.pruning(through))])


class Verdict(NamedTuple):
    """What a check of one tenant's chain found."""

    tenant: str
    records: int
    head: Link
    faults: list[Fault]
    pruned: int
    """How many records `retention` has deleted from its start."""


async def chained_tenants(database: Database) -> list[str]:
    sql = "SELECT tenant FROM chains WHERE seq != 0 UNION SELECT tenant FROM executions WHERE kind != 'call' OR seq > 0"
    return sorted(tenant for (tenant,) in await select(database, sql))


async def verify(database: Database, tenant: str, kept: Collection[Link] = (), begun: Check | None = None) -> Verdict:
    """Check a chain while it is in use. `begun` has already taken the records that are in an archive."""
    check, read_to = begun, -(2**62)

    def read(transaction: Transaction) -> tuple[Ends, list[Execution]]:
        # In one snapshot, the last page and the head belong together.
        return chain_ends(transaction, tenant), records_after(transaction, tenant, read_to)

    while True:
        ends, page = await database.read(read)
        # Pruning can overtake any check, and archiving one that does not hold the archive.
        if check is None or (ends.start if begun else ends.anchor).seq > check.last.seq:
            check = Check(ends.anchor, kept, ends.start)
        for record in page:
            check.add(record)
            read_to = record.seq or 0
        if len(page) < BATCH:
            break
    sql = "SELECT call FROM executions WHERE kind IN ('write', 'decision', 'removal') AND seq IS NULL AND tenant = ?"
    strays = [Fault(0, f"the row {name} is not in the chain") for (name,) in await select(database, sql, tenant)]
    return Verdict(tenant, check.count, ends.head, strays + check.end(ends.head), ends.start.seq)


def _not_erased(transaction: Transaction, rows: Sequence[Execution]) -> Sequence[Execution]:
    """Without the reads that began before their user was erased."""
    if not (times := erased.lately(transaction)):
        return rows
    return [
        row
        for row in rows
        if row.kind != "call" or row.at - row.duration_ms / 1000 > times.get(erased.mark_of(row.tenant, row.caller), 0)
    ]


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
                    await self._database.run(lambda transaction: append(transaction, _not_erased(transaction, rows)))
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
