"""Moving conversations to the archive. An object holds those of one user, each with its branches."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from discovery import exact_json
from gateway.domain.errors import Problem
from gateway.domain.files import File
from gateway.store.approvers import approvers_in
from gateway.store.archive.objects import Archive, Changed, Damaged, Json, Listed, Person, listed
from gateway.store.database import Database, StoreUnavailable, Transaction, insert, select
from gateway.store.files import Files
from gateway.store.retention import SETTLED

_MOST_CONVERSATIONS, _MOST_CHARACTERS = 50, 2 * 1024**2
_HEADING = ("key", "tenant", "owner", "id", "agent", "title", "state", "updated_at")
_PARTS = {
    "events": ("seq", "at", "data"),
    "results": ("seq", "call", "data"),
    "feedback": ("seq", "at", "agent", "version", "good", "comment"),
    "comparisons": ("seq", "at", "agrees", "rating", "data"),
    "requests": ("key", "digest"),
}
_FILE = ("id", "name", "type", "size", "sha256", "charset")
_DUE = f"lease_until IS NULL AND state IN ('idle', 'failed') AND seq >= 0 AND updated_at < ? AND {SETTLED}"


class Place(NamedTuple):
    """How far a pass has got."""

    tenant: str = ""
    owner: str = ""
    updated_at: float = 0
    key: str = ""


async def next_batch(database: Database, before: float, past: Place) -> tuple[list[Json], Place]:
    """Some logs of the next user who has old ones, and the place to go on from. That is `past` at the end."""
    place = ", ".join(Place._fields)
    leaves_with_parent = (
        "SELECT 1 FROM branches b JOIN conversations p ON p.key = b.parent WHERE b.conversation = c.key"
    )
    sql = (
        f"SELECT {place} FROM conversations c WHERE {_DUE} AND ({place}) > (?, ?, ?, ?)"
        f" AND NOT EXISTS ({leaves_with_parent}) ORDER BY {place} LIMIT {_MOST_CONVERSATIONS}"
    )
    logs: list[Json] = []
    size, found = 0, await select(database, sql, before, *past)
    for row in found:
        if row[:2] != found[0][:2] or size > _MOST_CHARACTERS:
            break
        past = Place(*row)
        family = await database.read(partial(_family, past.key, before, ""))
        size += sum(len(each["data"]) for log in family for each in (*log["events"], *log["results"]))
        logs += family
    return logs, past


async def move(archive: Archive, files: Files, logs: Sequence[Json], before: float) -> int:
    """Returns how many conversations left the store. Raises Changed."""
    times, roots = [log["updated_at"] for log in logs], [log["key"] for log in logs if not log["branch_of"]]
    entry = Listed("", "conversations", logs[0]["tenant"], logs[0]["owner"], min(times), max(times)).renamed()
    copies = {}
    for file in {File(**each) for log in logs for each in log["files"]}:
        copies[file.id] = entry._replace(kind="files", items=1, sha256=file.sha256, part_of=entry.name).renamed()
        try:
            await archive.copy(copies[file.id], files.chunks(file))
        except (Problem, StoreUnavailable):
            await _check_readable(files, file)
            raise
    lines = await asyncio.to_thread(lambda: [_line(log, copies) for log in logs])

    def leave(transaction: Transaction) -> None:
        locking = "FOR UPDATE" if archive.database.shared else ""
        if [log for key in roots for log in _family(key, before, locking, transaction)] != list(logs):
            raise Changed
        for log, line in zip(logs, lines, strict=True):
            transaction.change("DELETE FROM conversations WHERE key = ?", log["key"])
            if any(event["data"]["type"] == "sending" for event in line["events"]):
                keys = [(each["key"], entry.name) for each in log["requests"]]
                insert(transaction, "archive_requests", ("key", "object"), keys, "ON CONFLICT DO NOTHING")
        transaction.erase_traces()

    await archive.add(entry, lines, await asyncio.to_thread(people_in, lines), leave)
    return len(roots)


async def _check_readable(files: Files, file: File) -> None:
    """Object storage words a failure of what it is sent as one of its own."""
    try:
        async for _ in files.chunks(file):
            pass
    except Problem:
        raise Damaged(f"the content of the file {file.id} is missing, so its conversation stays") from None


def people_in(lines: Sequence[Json]) -> set[Person]:
    return {(line["tenant"], name) for line in lines for name in {line["owner"], *approvers_in(line["events"])}}


async def find(archive: Archive, tenant: str, user: str, conversation_id: str) -> AsyncIterator[Json]:
    """A conversation and its branches. An id that was used again after it had left has several."""
    async for entry in listed(archive.database, "kind = 'conversations' AND tenant = ? AND owner = ?", tenant, user):
        lines = await archive.read(entry)
        keys = {line["key"] for line in lines if line["id"] == conversation_id}
        for line in lines:
            if keys & {line["key"], line["branch_of"]}:
                yield line


def _family(key: str, before: float, locking: str, transaction: Transaction) -> list[Json]:
    """A conversation and its branches, or nothing unless all are due."""

    def rows(columns: Sequence[str], source: str, *values: object) -> Iterator[Json]:
        for row in transaction.rows(f"SELECT {', '.join(columns)} FROM {source} ORDER BY 1, 2 {locking}", *values):
            yield dict(zip(columns, row, strict=True))

    logs = []
    branches = transaction.rows("SELECT conversation FROM branches WHERE parent = ? ORDER BY 1", key)
    for (each,) in ((key,), *branches):
        if not (log := next(rows(_HEADING, f"conversations WHERE key = ? AND {_DUE}", each, before), None)):
            return []
        log["branch_of"] = None if each == key else key
        log |= {
            table: list(rows(columns, f"{table} WHERE conversation = ?", each)) for table, columns in _PARTS.items()
        }
        used = "id IN (SELECT file FROM file_uses WHERE conversation = ?)"
        logs.append(log | {"files": list(rows(_FILE, f"files WHERE state = 'whole' AND {used}", each))})
    return logs


def _line(log: Json, copies: dict[str, Listed]) -> Json:
    line: dict[str, Any] = {name: value for name, value in log.items() if name != "requests"}
    line["events"] = [event | {"data": exact_json.loads(event["data"])} for event in log["events"]]
    return line | {"files": [file | {"object": copies[file["id"]].name} for file in log["files"]]}
