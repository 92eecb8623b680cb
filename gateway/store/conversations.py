"""Conversations as append-only logs, each written by one lease holder at a time. Events are opaque here."""

import contextlib
import itertools
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.domain.calls import Scope
from gateway.domain.plans import Tally
from gateway.domain.text import digest, printable
from gateway.domain.usage import UsageRecord
from gateway.store import audit, deletion, tallies
from gateway.store.approvals import ApprovalIndex, ApprovalRow, put_approvals
from gateway.store.database import (
    Database,
    Insert,
    StoreUnavailable,
    T,
    Transaction,
    among,
    change,
    insert,
    marks,
    select,
)
from gateway.store.executions import Execution
from gateway.store.files import use_files
from gateway.store.notices import Notices, approvals_topics
from gateway.store.outbox import Message, enqueue
from gateway.store.secrets import put_secrets
from gateway.store.tallies import Counted
from gateway.store.usage import usage_rows

LEASE_SECONDS = 6.0
TAKEOVER_SECONDS = 3.0
"""How long a lease must be seen to have lapsed before another process takes its run."""
_BACKLOG = 24
_PLAIN_FIELDS = frozenset({"key", "lease", "state", "at_rest", "events", "usage", "executions", "parent"})


class Conflict(Exception):
    """Someone else wrote first, or holds the lease. Nothing was written."""


def conversation_key(tenant: str, user: str, conversation_id: str) -> str:
    return digest(tenant, user, conversation_id)


def scope_key(scope: Scope) -> str:
    """Of the conversation in which this scope acts."""
    return conversation_key(scope.caller.tenant, scope.caller.user, scope.conversation or "")


def branch_key(branch_id: str) -> str:
    """No conversation id leads to it, so a branch cannot be chatted in."""
    return digest("branch", branch_id)


class EventRow(NamedTuple):
    """A stored event."""

    seq: int
    at: float
    data: str


class RequestRow(NamedTuple):
    """A client's `Idempotency-Key`, and where in which log its answer begins."""

    key: str
    conversation: str
    after_seq: int
    digest: str


class Heading(NamedTuple):
    """What a conversation is created with."""

    tenant: str
    owner: str
    id: str
    agent: str | None
    title: str
    parent: str | None = None
    """For a branch, the key of the conversation that it reports to."""


class Summary(NamedTuple):
    """A conversation as lists show it."""

    key: str
    id: str
    agent: str
    title: str
    state: str
    updated_at: float
    owner: str


@dataclass
class Batch:
    """Events, and all that must be stored with them or not at all."""

    key: str
    lease: str
    state: str
    at_rest: bool
    events: list[EventRow]
    snapshot: tuple[int, str] | None = None
    """Its format and data."""
    results: list[tuple[str, str]] = field(default_factory=list)
    """The call and the whole body, for each result that was cut."""
    approvals: dict[str, ApprovalRow] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    executions: list[Execution] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """The ids of those that the events use."""
    tallies: dict[str, Counted] = field(default_factory=dict)
    secrets: dict[str, bytes | None] = field(default_factory=dict)
    """Encrypted, by call. None for a call that needs them no longer."""
    webhooks: list[Message] = field(default_factory=list)
    branch: "tuple[Batch, Heading] | None" = None
    """A log that begins in the same transaction."""
    ends_branch: bool = False
    usage: list[UsageRecord] = field(default_factory=list)
    parent: str | None = None
    """For a branch, the key of its conversation."""
    has_intent: bool = False
    """If it is in doubt, so is a write. It therefore never goes in one step with its commit."""

    @property
    def is_plain(self) -> bool:
        """Whether it holds only events, usage and the log's rows for reads, as most do."""
        has_more = any(value for name, value in vars(self).items() if name not in _PLAIN_FIELDS)
        return not has_more and all(row.kind == "call" for row in self.executions)

    @property
    def topics(self) -> list[str]:
        """Those to tell once it is stored."""
        held = approvals_topics((row.tenant, row.only_for) for row in self.approvals.values())
        return [self.key, *filter(None, [self.parent]), *held, *(self.branch[0].topics if self.branch else ())]


class ConversationStore:
    """Each conversation's log, its lease, and the indexes that lead to it."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.approvals = ApprovalIndex(database)
        self.notices = Notices(database)
        self._under_way = 0

    def is_backed_up(self) -> bool:
        """Whether so many transactions are under way that more would only queue."""
        return self._under_way > _BACKLOG

    async def _run(self, work: Callable[[Transaction], T]) -> T:
        self._under_way += 1
        try:
            return await self.database.run(work)
        finally:
            self._under_way -= 1

    async def begin(self, batch: Batch, heading: Heading, request: RequestRow | None = None) -> None:
        """Take the lease of a new or resting conversation that has not moved on, and append."""
        await self._run(lambda transaction: _begin(transaction, batch, heading, request))
        self.notices.tell(batch.topics)

    async def append(self, batch: Batch) -> bool:
        """Append under the lease, and say whether the run is asked to stop. Safe to repeat after a doubt."""
        cancelled = await self._run(lambda transaction: _append(transaction, batch))
        self.notices.tell(batch.topics)
        return cancelled

    async def load(
        self, key: str, snapshot_format: int, up_to: int = 2**31 - 1, final: bool = False
    ) -> tuple[str | None, list[EventRow]]:
        """The latest usable snapshot, and the events after it. `final` first waits out a `begin` that is in doubt."""

        def work(transaction: Transaction) -> tuple[str | None, list[EventRow]]:
            if final:
                transaction.lock(zlib.crc32(key.encode()))
            transaction.stand_alone(writes=False)
            usable = "FROM snapshots WHERE conversation = ? AND format = ? AND seq <= ?"
            rows = transaction.rows(
                f"SELECT seq, NULL, data {usable} UNION ALL SELECT seq, at, data FROM events"
                f" WHERE conversation = ? AND seq > COALESCE((SELECT seq {usable}), 0) AND seq <= ?",
                *(key, snapshot_format, up_to, key, key, snapshot_format, up_to, up_to),
            )
            after, snapshot = next(((seq, data) for seq, at, data in rows if at is None), (0, None))
            return snapshot, _from_start(sorted(EventRow(*row) for row in rows if row[1] is not None), after) or []

        return await self._run(work)

    async def events(self, key: str, after: int, limit: int = 500) -> list[EventRow] | None:
        """None if there is no such conversation."""

        def work(transaction: Transaction) -> list[EventRow] | None:
            rows = _events(transaction, key, after, limit)
            return rows if rows != [] or transaction.rows("SELECT 1 FROM conversations WHERE key = ?", key) else None

        return await self._run(work)

    async def request(self, key: str) -> RequestRow | None:
        rows = await select(
            self.database, "SELECT key, conversation, after_seq, digest FROM requests WHERE key = ?", key
        )
        return RequestRow(*rows[0]) if rows else None

    async def is_archived(self, request_key: str) -> bool:
        """Whether this request led to a write, and its conversation has since moved to the archive."""
        return bool(await select(self.database, "SELECT 1 FROM archive_requests WHERE key = ?", request_key))

    async def remember(self, key: str, alias: str, value: str) -> None:
        """Keep a value for as long as the conversation lives. The alias must be a digest of the tenant and user too.

        It is lost if the store is down: failing here would tell a client to send again what is already under way.
        """
        with contextlib.suppress(StoreUnavailable):
            await self._run(lambda transaction: _remember(transaction, key, {alias: value}))

    async def recall(self, alias: str) -> str | None:
        rows = await select(self.database, "SELECT value FROM aliases WHERE alias = ?", alias)
        return rows[0][0] if rows else None

    async def recall_all(self, aliases: Sequence[str]) -> dict[str, str]:
        sql = "SELECT alias, value FROM aliases WHERE alias"
        return dict(await self._run(lambda transaction: among(transaction, sql, aliases))) if aliases else {}

    async def key_of_call(self, call_id: str) -> str | None:
        """Of the log in which a call ended."""
        rows = await select(self.database, "SELECT conversation FROM executions WHERE call = ?", call_id)
        return rows[0][0] if rows else None

    async def whole_result(self, key: str, call_id: str | None) -> str | None:
        """The body of a result that was cut for the model. With no id, the conversation's latest."""
        one, values = ("AND call = ?", [printable(call_id)]) if call_id else ("", [])
        sql = f"SELECT data FROM results WHERE conversation = ? {one} ORDER BY seq DESC LIMIT 1"
        return next((data for (data,) in await select(self.database, sql, key, *values)), None)

    async def reserve(self, key: str, lease: str, calls: Mapping[str, Tally]) -> tallies.Stored:
        """Only the lease's owner may, since nobody would settle what a process reserved after losing its run."""

        def work(transaction: Transaction) -> tallies.Stored:
            if not transaction.change("UPDATE conversations SET seq = seq WHERE key = ? AND lease = ?", key, lease):
                raise Conflict
            return tallies.reserve(transaction, key, calls)

        return await self._run(work)

    async def branches(self, key: str) -> list[str]:
        sql = "SELECT conversation FROM branches WHERE parent = ?"
        return [branch for (branch,) in await select(self.database, sql, key)]

    async def open_branches(self, key: str) -> dict[str, int]:
        """The number of events in each, by its key."""
        sql = (
            "SELECT key, seq FROM branches JOIN conversations ON key = conversation WHERE parent = ? AND stage = 'open'"
        )
        return dict(await select(self.database, sql, key))

    async def unreported(self) -> list[str]:
        """Branches that have ended, and whose conversation is free to be told or is gone."""
        sql = (
            "SELECT conversation FROM branches WHERE stage = 'ended'"
            " AND NOT EXISTS (SELECT 1 FROM conversations WHERE key = parent AND lease_until IS NOT NULL) LIMIT 100"
        )
        return [branch for (branch,) in await select(self.database, sql)]

    async def mark_reported(self, key: str) -> None:
        await change(self.database, "UPDATE branches SET stage = 'reported' WHERE conversation = ?", key)

    async def of_user(
        self, tenant: str, user: str | None, agent: str | None, before: float, limit: int
    ) -> list[Summary]:
        """The newest chats first. With no user or no agent, those of any."""
        sql = (
            "SELECT key, id, agent, title, state, updated_at, owner FROM conversations WHERE tenant = ?"
            f" {'AND owner = ?' if user else ''} AND agent {'= ?' if agent else 'IS NOT NULL'} AND updated_at < ?"
            " ORDER BY updated_at DESC LIMIT ?"
        )
        values = (tenant, *filter(None, [user, agent]), before, limit)
        return [Summary(*row) for row in await select(self.database, sql, *values)]

    async def events_beginning(self, keys: Sequence[str], prefix: str) -> dict[str, list[str]]:
        """By key, the events whose data begins so, in order."""
        sql = f"SELECT conversation, data FROM events WHERE conversation IN ({marks(keys)}) AND substr(data, 1, ?) = ?"
        found: dict[str, list[str]] = {}
        for key, data in await select(self.database, f"{sql} ORDER BY conversation, seq", *keys, len(prefix), prefix):
            found.setdefault(key, []).append(data)
        return found

    async def key_of_any_user(self, tenant: str, conversation_id: str) -> str | None:
        sql = "SELECT key FROM conversations WHERE tenant = ? AND id = ? ORDER BY updated_at DESC LIMIT 1"
        rows = await select(self.database, sql, tenant, conversation_id)
        return rows[0][0] if rows else None

    async def renew(self, leases: Sequence[tuple[str, str]]) -> dict[str, bool]:
        """Extend (key, lease) pairs. Returns each key whose lease still holds, and whether its run is asked to stop."""

        def work(transaction: Transaction) -> dict[str, bool]:
            held, ours = {}, dict(leases)
            for start in range(0, len(leases), 500):
                keys, tokens = zip(*leases[start : start + 500], strict=True)
                for key, lease, cancelled in transaction.rows(
                    "UPDATE conversations SET lease_until = CASE WHEN lease_until IS NOT NULL THEN clock() + ? END"
                    f" WHERE key IN ({marks(keys)}) AND lease IN ({marks(tokens)}) RETURNING key, lease, cancelled",
                    *(LEASE_SECONDS, *keys, *tokens),
                ):
                    if ours[key] == lease:
                        held[key] = bool(cancelled)
            return held

        return await self._run(work)

    async def lapsed(self, limit: int) -> list[tuple[str, float]]:
        """Each run whose lease has run out, and when: 0 if it was released."""
        sql = "SELECT key, lease_until FROM conversations WHERE lease_until < clock() ORDER BY lease_until LIMIT ?"
        return await select(self.database, sql, limit)

    async def claim(self, lease: str, lapsed: Sequence[tuple[str, float]]) -> list[tuple[str, bool]]:
        """Take over those that nobody has renewed or taken since: each key, and whether it is cancelled."""

        def work(transaction: Transaction) -> list[tuple[str, bool]]:
            taken, ordered = [], sorted(lapsed)
            for start in range(0, len(ordered), 200):
                keys, ends = zip(*ordered[start : start + 200], strict=True)
                taken += transaction.rows(
                    "UPDATE conversations SET lease = ?, lease_until = clock() + ?"
                    f" WHERE key IN ({marks(keys)})"
                    f" AND lease_until = CASE key{' WHEN ? THEN CAST(? AS DOUBLE PRECISION)' * len(keys)} END"
                    " RETURNING key, cancelled",
                    *(lease, LEASE_SECONDS, *keys, *itertools.chain(*zip(keys, ends, strict=True))),
                )
            return [(key, bool(cancelled)) for key, cancelled in taken]

        return await self._run(work)

    async def release(self, leases: Sequence[tuple[str, str]]) -> None:
        """Let these (key, lease) pairs be taken over at once."""
        sql = "UPDATE conversations SET lease_until = 0 WHERE lease_until IS NOT NULL AND key = ? AND lease = ?"
        await self._run(lambda transaction: [transaction.change(sql, *pair) for pair in sorted(leases)])

    async def release_all(self) -> None:
        """For a gateway that starts alone. A replica that is only cut off may still send, so its calls are spared."""
        spared = "AND state != 'calling'" if self.database.shared else ""
        await change(self.database, f"UPDATE conversations SET lease_until = 0 WHERE lease_until IS NOT NULL {spared}")

    async def ask_to_cancel(self, key: str) -> None:
        sql = "UPDATE conversations SET cancelled = 1 WHERE key = ? AND lease_until IS NOT NULL"
        await change(self.database, sql, key)

    async def delete(self, key: str, keep_arguments: bool = False) -> bool:
        """Delete a resting conversation. Its execution rows stay for the audit, without their content."""
        is_large = await deletion.is_large(self.database, key)

        def work(transaction: Transaction) -> list[str]:
            held = transaction.rows("SELECT DISTINCT tenant, only_for FROM approvals WHERE conversation = ?", key)
            if not (tenants := deletion.take_away(transaction, [key], is_large, "lease_until IS NULL")):
                return []
            audit.blank_conversation(transaction, tenants[0], key, keep_arguments)
            return [key, *approvals_topics(held)]

        if (topics := await self._run(work)) and is_large:
            await deletion.clear(self.database, key)
        self.notices.tell(topics)
        return bool(topics)


def _begin(transaction: Transaction, batch: Batch, heading: Heading, request: RequestRow | None) -> None:
    transaction.lock(zlib.crc32(batch.key.encode()))
    if after := batch.events[0].seq - 1:
        taken = transaction.change(
            "UPDATE conversations SET lease = ?, cancelled = 0 WHERE key = ? AND seq = ? AND lease_until IS NULL",
            *(batch.lease, batch.key, after),
        )
    else:
        taken = transaction.change(
            "INSERT INTO conversations (key, tenant, owner, id, agent, title, state, seq, updated_at, lease)"
            " VALUES (?, ?, ?, ?, ?, ?, '', 0, 0, ?) ON CONFLICT DO NOTHING",
            *(batch.key, *heading[:-1], batch.lease),
        )
    remember = "INSERT INTO requests (key, conversation, after_seq, digest) VALUES (?, ?, ?, ?)"
    if not taken or (request and not transaction.change(f"{remember} ON CONFLICT DO NOTHING", *request)):
        raise Conflict
    if heading.parent and not after:
        insert(transaction, "branches", ("conversation", "parent", "stage"), [(batch.key, heading.parent, "open")])
    _append(transaction, batch)


def _append(transaction: Transaction, batch: Batch) -> bool:
    key, last = batch.key, batch.events[-1].seq
    mine = "WHERE key = ? AND lease = ? AND seq = ?"
    events = Insert("events", ("conversation", *EventRow._fields), [(key, *row) for row in batch.events])
    if is_plain := batch.is_plain:
        transaction.stand_alone(writes=True)
    moved = transaction.change_then_insert(
        [events, usage_rows(batch.usage), audit.unchained(batch.executions if is_plain else ())],
        "UPDATE conversations SET seq = ?, state = ?, updated_at = clock(),"
        f" lease_until = clock() + CAST(? AS DOUBLE PRECISION) {mine} RETURNING cancelled",
        *(last, batch.state, None if batch.at_rest else LEASE_SECONDS, key, batch.lease, batch.events[0].seq - 1),
    )
    if not moved:
        if stored_before := transaction.rows(f"SELECT cancelled FROM conversations {mine}", key, batch.lease, last):
            return bool(stored_before[0][0])
        raise Conflict
    if not is_plain:
        _append_the_rest(transaction, batch)
    return bool(moved[0][0])


def _append_the_rest(transaction: Transaction, batch: Batch) -> None:
    key, last = batch.key, batch.events[-1].seq
    if batch.snapshot:
        transaction.change(
            "INSERT INTO snapshots (conversation, seq, format, data) VALUES (?, ?, ?, ?) ON CONFLICT (conversation)"
            " DO UPDATE SET seq = excluded.seq, format = excluded.format, data = excluded.data",
            *(key, last, *batch.snapshot),
        )
    if batch.ends_branch:
        transaction.change("UPDATE branches SET stage = 'ended' WHERE conversation = ?", key)
    put_approvals(transaction, list(batch.approvals.values()))
    put_secrets(transaction, key, batch.secrets)
    tallies.settle(transaction, key, batch.tallies)
    enqueue(transaction, batch.webhooks)
    results = [(call, key, last, body) for call, body in batch.results]
    insert(transaction, "results", ("call", "conversation", "seq", "data"), results)
    use_files(transaction, key, batch.files)
    _remember(transaction, key, batch.aliases)
    if batch.branch:
        _begin(transaction, *batch.branch, None)
    audit.append(transaction, batch.executions)


def _remember(transaction: Transaction, key: str, aliases: Mapping[str, str]) -> None:
    for alias, value in aliases.items():
        transaction.change(
            "INSERT INTO aliases (alias, conversation, value) SELECT ?, key, ? FROM conversations WHERE key = ?"
            " ON CONFLICT (alias) DO UPDATE SET conversation = excluded.conversation, value = excluded.value",
            *(alias, value, key),
        )


def _events(transaction: Transaction, key: str, after: int, limit: int) -> list[EventRow] | None:
    sql = "SELECT seq, at, data FROM events WHERE conversation = ? AND seq > ? ORDER BY seq LIMIT ?"
    return _from_start([EventRow(*row) for row in transaction.rows(sql, key, after, limit)], after)


def _from_start(rows: list[EventRow], after: int) -> list[EventRow] | None:
    """None for a log that has lost its start, as it does when its deletion begins."""
    return None if rows and rows[0].seq != after + 1 else rows
