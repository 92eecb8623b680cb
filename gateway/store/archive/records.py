"""The execution log in the archive: moving its rows there, blanking them, and reading them with the store's."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from functools import partial
from operator import attrgetter

from gateway.store import audit, chain, executions
from gateway.store.archive.objects import Archive, Changed, Damaged, Json, Listed, Person, discard, listed
from gateway.store.chain import Check, Fault, Link
from gateway.store.database import Transaction, marks, select
from gateway.store.executions import Execution, Selection, rows_where

_MOST_ROWS_MERGED = 2000
_place = attrgetter("at", "call")


async def move_calls(archive: Archive, before: float) -> int:
    """Move some rows that are in no chain, and say how many. Raises Changed."""
    old = f"kind = 'call' AND at < ? ORDER BY at LIMIT {audit.BATCH}"
    rows = await archive.database.read(lambda transaction: rows_where(transaction, old, before))

    def leave(transaction: Transaction) -> None:
        ids, columns = [row.call for row in rows], ", ".join(Execution._fields)
        sql = f"DELETE FROM executions WHERE call IN ({marks(ids)}) RETURNING {columns}"
        if set(transaction.rows(sql, *ids)) != set(rows):
            raise Changed
        transaction.erase_traces()

    if rows:
        entry = Listed("", "calls", first_at=rows[0].at, last_at=rows[-1].at).renamed()
        await archive.add(entry, _lines(rows), _people_in(rows), leave)
    return len(rows)


async def move_records(archive: Archive, tenant: str, before: float) -> int:
    """Move the start of a tenant's chain, and say how many records that was. Raises Changed, or Damaged."""
    anchor, rows = await archive.database.run(partial(audit.oldest, tenant=tenant, before=before))
    if not rows:
        return 0
    if await asyncio.to_thread(chain.intact_start, rows, anchor) != (rows[-1].seq, rows[-1].hash):
        raise Damaged("an audit chain does not verify, and so stays in the store: run `toolway log --verify`")

    def leave(transaction: Transaction) -> None:
        if not audit.drop_prefix(transaction, tenant, rows):
            raise Changed

    times = [row.at for row in rows]
    entry = Listed("", "audit", tenant, None, min(times), max(times), anchor.seq + 1).renamed()
    await archive.add(entry, _lines(rows), _people_in(rows), leave)
    return len(rows)


async def prune(archive: Archive, entry: Listed) -> None:
    """Delete an object of audit records, if the chain begins with it. Raises Damaged."""
    earlier = "SELECT 1 FROM archive_objects WHERE state = 'whole' AND kind = 'audit' AND tenant = ? AND first_seq < ?"
    if await select(archive.database, f"{earlier} LIMIT 1", entry.tenant, entry.first_seq):
        return
    last = (await _rows(archive, entry))[-1]

    def leave(transaction: Transaction) -> None:
        discard(transaction, entry.name)
        audit.note_pruning(transaction, entry.tenant, Link(last.seq or 0, last.hash or ""))

    await archive.commit(leave)


async def blank(
    archive: Archive, entry: Listed, cause: audit.Cause, parts_of: Callable[[Execution], Collection[str]]
) -> None:
    """Write an object again without these parts of its rows. The chain in the store tells of it."""
    before = await _rows(archive, entry)
    changed = await asyncio.to_thread(lambda: [chain.blank(row, parts_of(row)) for row in before])
    rows, lost = [row for row, _ in changed], {row.seq: had for row, had in changed if row.seq}
    await archive.rewrite(
        entry, _lines(rows), _people_in(rows), lambda it: audit.note_blanking(it, entry.tenant, cause, lost)
    )


async def latest(archive: Archive, wanted: Selection, limit: int) -> list[Execution]:
    """Of the store and the archive, the newest first."""
    found = {row.call: row for row in await executions.latest(archive.database, wanted, limit)}
    async for entry in _holding(archive, wanted, "-last_at"):
        if len(found) == limit and entry.last_at < min(row.at for row in found.values()):
            break
        found |= {row.call: row for row in await _rows(archive, entry) if wanted.takes(row)}
        found = {row.call: row for row in heapq.nlargest(limit, found.values(), key=_place)}
    return list(found.values())


async def pages(archive: Archive, wanted: Selection, limit: int | None) -> AsyncIterator[list[Execution]]:
    """The archive's rows and then the store's, oldest first as far as a bounded merge can tell."""
    if limit:
        yield (await latest(archive, wanted, limit))[::-1]
        return
    waiting: list[Execution] = []
    async for entry in _holding(archive, wanted, "first_at"):
        ready = max(sum(row.at < entry.first_at for row in waiting), len(waiting) - _MOST_ROWS_MERGED)
        if ready:
            yield waiting[:ready]
        waiting = sorted([*waiting[ready:], *filter(wanted.takes, await _rows(archive, entry))], key=_place)
    if waiting:
        yield waiting
    async for page in executions.pages(archive.database, wanted):
        yield page


async def verify(archive: Archive, tenant: str, kept: Collection[Link]) -> audit.Verdict:
    """Check a chain from its first record, and that the tenant's other objects are as they were written."""
    start = (await archive.database.read(partial(audit.chain_ends, tenant=tenant))).start
    check, faults = Check(start, kept, start), []
    of_tenant = "(tenant = ? OR name IN (SELECT object FROM archive_names WHERE tenant = ?))"
    async for entry in listed(archive.database, of_tenant, tenant, tenant, order="first_seq"):
        try:
            if entry.kind == "audit" and entry.first_seq > start.seq:
                for record in await _rows(archive, entry):
                    check.add(record)
            else:
                await archive.check(entry)
        except Damaged as error:
            faults.append(Fault(entry.first_seq, str(error)))
    verdict = await audit.verify(archive.database, tenant, kept, check)
    return verdict._replace(faults=faults + verdict.faults)


def _holding(archive: Archive, wanted: Selection, order: str) -> AsyncIterator[Listed]:
    where, values = "kind IN ('calls', 'audit') AND last_at >= ? AND first_at < ?", [wanted.since, wanted.until or 1e18]
    names = [wanted.equal[column] for column in ("caller", "approver") if column in wanted.equal]
    where += " AND name IN (SELECT object FROM archive_names n WHERE n.name = ?)" * len(names)
    if tenants := list(wanted.tenants or ()):
        where += f" AND tenant IN ('', {marks(tenants)})"
    return listed(archive.database, where, *values, *names, *tenants, order=order)


async def _rows(archive: Archive, entry: Listed) -> list[Execution]:
    rows = [Execution(**line) for line in await archive.read(entry)]
    return [row._replace(at=float(row.at), duration_ms=float(row.duration_ms)) for row in rows]


def _lines(rows: Sequence[Execution]) -> list[Json]:
    return [row._asdict() for row in rows]


def _people_in(rows: Sequence[Execution]) -> set[Person]:
    return {
        (row.tenant, name)
        for row in rows
        for name in (row.caller, row.key, row.approver, chain.approver_of(row))
        if name
    }
