"""Tells those who wait that something in the store has changed, so that none of them polls.

A notice names a topic and carries no data: whoever is woken reads the store. So one too many is harmless, and there are
three ways for one to come. A commit of this process wakes its watchers at once. Other replicas hear of it by NOTIFY.
And one look for the whole process finds what neither told, as behind a pooler or after a writer's crash.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from functools import partial

import structlog

from gateway.domain.text import digest
from gateway.store.database import Database, StoreUnavailable, Transaction, among

log = structlog.get_logger()

ALL_APPROVALS = "approvals"
"""The topic of what can change any list of approvals, such as a reload. A conversation's topic is its key."""

_LOOK_SECONDS, _LOOK_WHILE_LISTENING_SECONDS, _ROLL_CALL_SECONDS = 0.25, 2.0, 60
# A row bears the time of its statement, and is seen only once its transaction commits.
_COMMIT_SECONDS = 10
# An approval bears the time of the replica that wrote it.
_CLOCK_SKEW_SECONDS = 300
# NOTIFY takes a lock on the whole server as it commits, so it has a transaction to itself, and few of those.
_NOTIFY_PAUSE_SECONDS = 0.05
_TOPICS_IN_A_NOTICE = 200  # A payload may have 8,000 bytes.


def approvals_topic(tenant: str, user: str | None = None, *, of_all: bool = False) -> str:
    """Of the held calls that concern one user alone, or with no user, of those that others may approve."""
    return digest("approvals", tenant, user, of_all)


def approvals_topics(audiences: Iterable[tuple[str, str | None]]) -> Iterator[str]:
    """Those to tell of a change to rows with this `tenant` and `only_for`."""
    for tenant, user in set(audiences):
        yield from (approvals_topic(tenant, user), approvals_topic(tenant, of_all=True))


class Watch:
    """Name the topics, then read the store, then wait. In that order, no change is missed."""

    def __init__(self, watches: dict[str, set["Watch"]]) -> None:
        self._watches = watches
        self._topics: Collection[str] = ()
        self._changed = asyncio.Event()

    def expect(self, topics: Collection[str]) -> None:
        """Replaces the earlier topics, and forgets the changes so far."""
        self._changed.clear()
        for topic in self._topics:
            self._watches[topic].remove(self)
            if not self._watches[topic]:
                del self._watches[topic]
        self._topics = tuple(set(topics))
        for topic in self._topics:
            self._watches.setdefault(topic, set()).add(self)

    def wake(self) -> None:
        self._changed.set()

    async def wait(self, seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._changed.wait()

    def close(self) -> None:
        self.expect(())


class Notices:
    """The watches of one process. Without `serve`, they hear only of its own commits."""

    def __init__(self, database: Database) -> None:
        self._database, self._name = database, secrets.token_hex(8)
        self._watches: dict[str, set[Watch]] = {}
        self._unsent: set[str] = set()
        self._has_unsent, self._is_wanted = asyncio.Event(), asyncio.Event()
        self._is_listening = False
        self._looked_at = self._roll_called_at = time.monotonic()
        self._seen: set[tuple[str, float]] = set()
        self._logs: set[str] = set()
        """The keys that `expect_log` has been asked for."""

    def watch(self) -> Watch:
        """Its owner must close it."""
        return Watch(self._watches)

    def expect_log(self, watch: Watch, key: str) -> None:
        """Have `watch` woken when this log or one of its branches grows, and when the log is gone."""
        watch.expect([key])
        self._logs.add(key)

    def tell(self, topics: Collection[str]) -> None:
        """Call it after the commit."""
        self.wake(topics)
        if self._database.channel:
            self._unsent.update(topics)
            self._has_unsent.set()

    def wake(self, topics: Iterable[str]) -> None:
        """In this process only."""
        for topic in topics:
            for watch in self._watches.get(topic, ()):
                watch.wake()

    def wake_all(self) -> None:
        self.wake(self._watches)

    def look_for_deletions(self) -> None:
        """For when logs have gone that nobody has named."""
        self._roll_called_at -= _ROLL_CALL_SECONDS
        self.wake([ALL_APPROVALS])

    async def serve(self) -> None:
        await asyncio.gather(self._keep_looking(), self._keep_sending(), self._keep_listening())

    async def _keep_sending(self) -> None:
        while channel := self._database.channel:
            await self._has_unsent.wait()
            self._has_unsent.clear()
            topics, self._unsent = list(self._unsent), set()
            starts = range(0, len(topics), _TOPICS_IN_A_NOTICE)
            with contextlib.suppress(StoreUnavailable):
                await channel.notify([" ".join([self._name, *topics[at : at + _TOPICS_IN_A_NOTICE]]) for at in starts])
            await asyncio.sleep(_NOTIFY_PAUSE_SECONDS)

    async def _keep_listening(self) -> None:
        await self._is_wanted.wait()
        while channel := self._database.channel:
            with contextlib.suppress(StoreUnavailable):
                async for payload in channel.listen():
                    sender, *topics = payload.split(" ")
                    self._is_listening = True
                    self.wake(topics if sender != self._name else ())
            self._is_listening = False
            await asyncio.sleep(1)

    async def _keep_looking(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            now = time.monotonic()
            if not self._watches:
                self._looked_at = now
                self._logs.clear()
            elif not self._is_listening or now >= self._looked_at + _LOOK_WHILE_LISTENING_SECONDS:
                self._is_wanted.set()
                try:
                    await self._look(now)
                except StoreUnavailable:
                    continue  # The next look reaches back as far.
                except Exception:
                    log.exception("a chore failed")

    async def _look(self, now: float) -> None:
        changes = await self._database.run(partial(_changed_since, self._looked_at - _COMMIT_SECONDS))
        self.wake(topic for topic, _ in changes - self._seen)
        self._seen, self._looked_at = changes, now
        if now >= self._roll_called_at + _ROLL_CALL_SECONDS:
            # Retention and archiving leave no row to find.
            self._roll_called_at = now
            self._logs &= self._watches.keys()
            keys = list(self._logs)
            kept = await self._database.run(lambda it: among(it, "SELECT key FROM conversations WHERE key", keys))
            self.wake(set(keys) - {key for (key,) in kept})


_RECENT_LOGS = (
    "SELECT key, updated_at, (SELECT parent FROM branches WHERE conversation = key),"
    " EXISTS (SELECT 1 FROM approvals WHERE conversation = key)"
    " FROM conversations WHERE updated_at > ? ORDER BY updated_at"
)
_THEIR_APPROVALS = "SELECT DISTINCT tenant, only_for, changed_at FROM approvals WHERE conversation"


def _changed_since(monotonic_time: float, transaction: Transaction) -> set[tuple[str, float]]:
    """Each topic with the time of a change. The pair is new for each change."""
    age = time.monotonic() - monotonic_time
    [(now,)] = transaction.rows("SELECT clock()")
    logs = transaction.rows(_RECENT_LOGS, now - age)
    changes = {(topic, at) for key, at, parent, _ in logs for topic in (key, parent) if topic}
    for tenant, user, at in among(transaction, _THEIR_APPROVALS, [key for key, _, _, has_any in logs if has_any]):
        if at > now - age - _CLOCK_SKEW_SECONDS:
            changes.update((topic, at) for topic in approvals_topics([(tenant, user)]))
    return changes
