"""One stretch of a conversation under one lease: from a message or a decision to the next rest.

Events are first added to the run, which moves its state on, and then committed. Only the lease's owner can commit.
"""

import asyncio
import contextlib
import copy
import json
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import structlog
from pydantic_core import to_jsonable_python

from gateway.auth.vault import Vault
from gateway.calls.prepared import Prepared
from gateway.calls.secrets import is_sealed
from gateway.domain.calls import NestedCall, Result, Scope
from gateway.domain.text import json_text, printable, shorten
from gateway.domain.usage import ANSWER, UsageRecord
from gateway.runs import events as ev
from gateway.runs.feed import CallProgress, Feed, Recorded
from gateway.runs.indexes import index, secrets_to_keep
from gateway.runs.state import SNAPSHOT_FORMAT, Conversation, Exchange, apply, read_snapshot, with_secrets
from gateway.store.conversations import (
    LEASE_SECONDS,
    Batch,
    Conflict,
    ConversationStore,
    EventRow,
    Heading,
    RequestRow,
    conversation_key,
)
from gateway.store.database import StoreUnavailable, T
from gateway.store.outbox import Message
from gateway.store.secrets import sealed_secrets
from gateway.store.usage import insert_usage

log = structlog.get_logger()

_EVENTS_BETWEEN_SNAPSHOTS = 64
_STORE_PATIENCE_SECONDS = 20
_MEMORY_BYTES = 4096

Observer = Callable[[Recorded], None]
Announcer = Callable[[Sequence[Recorded]], list[Message]]
"""Gives the webhooks to store with these events."""


class Stopped(Exception):
    """The run was cancelled, or has passed its time."""


class HandedOver(Exception):
    """This process will stop too soon for the run's next write, and leaves the run to another."""


@dataclass(frozen=True, slots=True)
class Cursor:
    """A place in a conversation's log, and the state there."""

    key: str
    conversation: Conversation
    snapshot_seq: int = 0
    run: "Run | None" = None
    """The run that the holder of this cursor has just started from here."""
    scope: Scope | None = None
    """Of the request that follows, if the conversation begins with it."""
    through: int = 0
    """A follower does not stop at a rest before this event."""

    def turns_until(self, exchange: Exchange) -> list[ev.ModelResponded]:
        """The model's turns that a request from here has paid for. Those before an approval were reported then."""
        before = self.conversation
        resumed = before.phase == "awaiting_approval" and before.exchange.seq == exchange.seq
        steps = exchange.steps[len(before.exchange.steps) if resumed else exchange.steps_kept :]
        return [step.spoke for step in steps if step.spoke]


async def load(store: ConversationStore, key: str, up_to: int = 2**31 - 1, final: bool = False) -> Cursor:
    snapshot, rows = await store.load(key, SNAPSHOT_FORMAT, up_to, final)
    conversation = read_snapshot(snapshot) if snapshot else Conversation()
    snapshot_seq = conversation.seq
    for row in rows:
        conversation = apply(conversation, ev.read_event(row.data))
    return Cursor(key, conversation, snapshot_seq)


def new_lease() -> str:
    return secrets.token_hex(16)


class Run:
    """A conversation's working state, for the process that holds its lease."""

    purpose = ANSWER
    """What its requests to models are counted as."""

    def __init__(
        self,
        store: ConversationStore,
        start: Cursor,
        observers: Sequence[Observer],
        lease: str,
        announce: Announcer,
        vault: Vault,
        on_commit: Sequence[Callable[[Sequence[Recorded]], None]] = (),
    ) -> None:
        self.store, self.start, self.key, self.conversation = store, start, start.key, start.conversation
        self.lease = lease
        self.lease_ends = 0.0
        """By the monotonic clock, counted from before the store was asked, and so never later than the store's."""
        self.stop_by = math.inf
        """When this process will stop, by the same clock."""
        self.deadline = 0.0
        """When the agent's `timeout` is spent, in Unix time."""
        self.timer: asyncio.Timeout | None = None
        """Interrupts the run at its deadline, or when it is cancelled."""
        self.cancelled = False
        self.given_up: ev.Failed | None = None
        """Set if the gateway itself has cancelled the run: the failure that the run then ends with."""
        self.undoing = False
        """While a plan is being undone, cancelling waits for that to end."""
        self.began = time.time()
        self.branch: Run | None = None
        """A new branch, which is stored with this run's first commit."""
        self.feed = Feed()
        self.prepared: dict[str, Prepared] = {}
        self.early_reads: dict[str, asyncio.Task[Result | None]] = {}
        """Reads that were started ahead of their place in the turn, by call id."""
        self.unsent: set[str] = set()
        """Writes that have an intent, but were stopped before their first byte."""
        self.whole_results: list[tuple[str, str]] = []
        """The id and JSON text of each result that was cut for the model. They go with the next commit."""
        self.aliases: dict[str, str] = {}
        """Values that any replica can later look up by name. They go with the next commit."""
        self.user_memory: tuple[str, ...] | None = None
        """None until the facts have been read."""
        self.usage: list[UsageRecord] = []
        """The requests to models that are not known to be stored. They go with the next commit."""
        self._memory = copy.deepcopy(self.conversation.memory)
        self._scopes: tuple[Scope, Scope] | None = None
        """Caches `scope`, which a message reads some thirty times: the stored scope, and that with the memories."""
        self._observers, self._on_commit, self._announce = observers, on_commit, announce
        self._vault = vault
        self._patience: float | None = 0
        """How many seconds cancelling waits for the present work. None waits for its end."""
        self._added: list[Recorded] = []
        self._unconfirmed: tuple[Batch, list[Recorded], float] | None = None

    @property
    def scope(self) -> Scope:
        stored, facts = self.conversation.scope, self.user_memory or ()
        if self._scopes is None or self._scopes[0] is not stored or self._scopes[1].user_memory != facts:
            self._scopes = stored, replace(stored, memory=self._memory, user_memory=facts)
        return self._scopes[1]

    def add(self, *events: ev.Event) -> None:
        """Move the state on. Nobody hears of it, and nothing may be sent on its strength, until `commit`."""
        for event in events:
            # Nothing may come between streamed text and the event that stores it.
            may_remember = not isinstance(event, ev.ModelResponded) and not self.conversation.at_rest
            if may_remember and self._memory != self.conversation.memory:
                self._remember()
            self._apply(event)

    def progress(self, call_id: str, latest: NestedCall, count: int, job_state: str | None = None) -> None:
        self.feed.publish(CallProgress(call_id, latest, count, job_state))

    @property
    def must_stop(self) -> bool:
        return self.cancelled and not self.undoing

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            if self._patience is not None and not self.undoing:
                self._set_timer(asyncio.get_running_loop().time() + self._patience)

    @contextlib.contextmanager
    def overtime(self, patience: float = 0) -> Iterator[None]:
        """The run's deadline waits for a write, since cutting one short would leave it in doubt.

        Cancelling waits for it too, for `patience` seconds.
        """
        if self.cancelled or time.time() >= self.deadline:
            raise Stopped
        with self._without_timer(patience):
            yield

    @contextlib.contextmanager
    def off_the_clock(self, patience: float | None = 0) -> Iterator[None]:
        """For work with timeouts of its own, which must leave the model its time to say how it ended.

        With a `patience` of None, cancelling never cuts it short.
        """
        if self.must_stop:
            raise Stopped
        with self._without_timer(patience):
            began, deadline = time.time(), self.deadline
            try:
                yield
            finally:
                self.deadline = deadline + time.time() - began

    @contextlib.contextmanager
    def _without_timer(self, patience: float | None) -> Iterator[None]:
        due, deadline, before = self.timer and self.timer.when(), self.deadline, self._patience
        self._set_timer(None)
        self._patience = patience
        try:
            yield
        finally:
            self._patience = before
            if not self.cancelled:
                self._set_timer(due and due + self.deadline - deadline)

    async def begin(self, request: RequestRow | None = None) -> None:
        """The first commit, which takes the lease. Raises Conflict if the conversation has moved on."""
        batch, records, asked_at = self._take_batch()
        batch.branch = (self.branch._take_batch()[0], self.branch._heading) if self.branch else None
        await self.store.begin(batch, self._heading, request)
        self._confirm(records, asked_at)

    @property
    def _heading(self) -> Heading:
        scope, asked = self.conversation.scope, self.conversation.exchange.asked
        owner, name = (scope.caller.tenant, scope.caller.user), scope.conversation or ""
        if asked.branch:
            return Heading(*owner, asked.branch, None, "", parent=conversation_key(*owner, name))
        return Heading(*owner, name, scope.agent, printable(shorten(asked.text, 80)))

    async def commit(self) -> None:
        """Raises Conflict if the lease is lost, and StoreUnavailable if the store stays down."""
        while self._unconfirmed or self._added:
            # A batch is kept until it is confirmed, because a try that was cut short may have gone through.
            self._unconfirmed = batch, records, asked_at = self._unconfirmed or self._take_batch()
            is_asked_to_cancel = await patiently(partial(self.store.append, batch))
            if is_asked_to_cancel:
                self.cancel()
            self._unconfirmed = None
            self._usage_stored(batch.usage)
            self._confirm(records, asked_at)

    async def store_usage(self) -> None:
        """For when no commit comes. It needs no lease, since what was used is owed whoever has the run."""
        if records := list(self.usage):
            await self.store.database.run(lambda transaction: insert_usage(transaction, records))
            self._usage_stored(records)

    def _usage_stored(self, records: Sequence[UsageRecord]) -> None:
        self.usage = [record for record in self.usage if record not in records]

    async def recover_secrets(self) -> None:
        """For calls that an earlier run stored. One whose values cannot be had is refused when it is prepared."""
        stored = (it for it in self.conversation.calls if self.start.conversation.call(it.id) and not it.secrets)
        if wanted := [it.id for it in stored if (not it.result or it.undo) and is_sealed(it)]:
            found = await patiently(partial(sealed_secrets, self.store.database, wanted))
            opened = {call: self._vault.open(call, sealed) for call, sealed in found.items()}
            self.conversation = with_secrets(self.conversation, opened)

    async def secure_lease(self) -> float:
        """Commit, and make sure that at least half of the lease is left. Returns when it ends."""
        await self.commit()
        while not self.must_stop and (asked_at := time.monotonic()) > self.lease_ends - LEASE_SECONDS / 2:
            held = await patiently(partial(self.store.renew, [(self.key, self.lease)]))
            self.renewed(asked_at, held)
            if self.key not in held:
                raise Conflict
        if self.must_stop:
            raise Stopped
        return self.lease_ends

    def renewed(self, asked_at: float, held: Mapping[str, bool]) -> None:
        """`held` has the leases that the store renewed, and for each whether its run was asked to cancel."""
        if self.key in held:
            self.lease_ends = max(self.lease_ends, asked_at + LEASE_SECONDS)
        if held.get(self.key, True):
            self.cancel()

    def _set_timer(self, when: float | None) -> None:
        if self.timer and not self.timer.expired():
            self.timer.reschedule(when)

    def _apply(self, event: ev.Event) -> None:
        self.conversation = apply(self.conversation, event)
        self._added.append(Recorded(event, self.conversation, time.time()))

    def _remember(self) -> None:
        try:
            data = json.dumps(self._memory, ensure_ascii=False, allow_nan=False, default=to_jsonable_python).encode()
            if len(data) > _MEMORY_BYTES:
                raise ValueError(f"it would pass {_MEMORY_BYTES} bytes")
            self._apply(ev.Remembered(json.loads(data)))
        except (TypeError, ValueError) as error:
            log.warning("a change to the working memory was dropped", cause=str(error))
        self._memory.clear()
        self._memory.update(copy.deepcopy(self.conversation.memory))

    def _take_batch(self) -> tuple[Batch, list[Recorded], float]:
        """All that was added since the last commit, as rows and as records, and the monotonic time of now."""
        records, self._added = self._added, []
        state = self.conversation
        rows = [EventRow(record.conversation.seq, record.at, json_text(record.event)) for record in records]
        batch = Batch(self.key, self.lease, state.phase, state.at_rest, rows)
        batch.results, self.whole_results = self.whole_results, []
        batch.aliases, self.aliases = self.aliases, {}
        batch.usage = list(self.usage)
        batch.parent = self._heading.parent if state.exchange.asked.branch else None
        index(batch, records)
        batch.secrets = {
            call: self._vault.seal(call, it) if it else None for call, it in dict(secrets_to_keep(records)).items()
        }
        batch.webhooks = self._announce(records)
        if state.at_rest and state.seq - self.start.snapshot_seq >= _EVENTS_BETWEEN_SNAPSHOTS:
            batch.snapshot = SNAPSHOT_FORMAT, json_text(state)
        return batch, records, time.monotonic()

    def _confirm(self, records: list[Recorded], asked_at: float) -> None:
        self.renewed(asked_at, {self.key: False})
        for record in records:
            self.feed.publish(record)
            for observer in self._observers:
                try:
                    observer(record)
                except Exception:
                    log.exception("an observer failed")
        for listener in self._on_commit:
            listener(records)


async def patiently(use_store: Callable[[], Awaitable[T]]) -> T:
    """A run outlasts a short outage of the store."""
    give_up = time.monotonic() + _STORE_PATIENCE_SECONDS
    while True:
        try:
            return await use_store()
        except StoreUnavailable:
            if time.monotonic() > give_up:
                raise
            await asyncio.sleep(0.25)
