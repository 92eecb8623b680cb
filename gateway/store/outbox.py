"""Webhooks that have yet to be delivered. Each is stored with the event that it tells of, so none is lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.store.database import Database, Transaction, change, returning, select
from gateway.store.deletion import delete_rows

GIVE_UP_SECONDS = 7 * 86400


class Message(NamedTuple):
    """One webhook for one receiver."""

    id: str
    receiver: str
    body: str
    attempts: int = 0


class Backlog(NamedTuple):
    """What waits for one receiver."""

    waiting: int
    since: float | None
    error: str | None


def enqueue(transaction: Transaction, messages: Sequence[Message]) -> None:
    for each in messages:
        sql = "INSERT INTO outbox (id, receiver, body, at, due) VALUES (?, ?, ?, clock(), clock())"
        transaction.change(sql, each.id, each.receiver, each.body)


@dataclass(frozen=True)
class Outbox:
    """Replicas share it: a message is claimed for a while, and comes due again if its sender dies."""

    database: Database

    async def claim(self, receiver: str, seconds: float, limit: int) -> list[Message]:
        due = "receiver = ? AND due <= clock()"
        # The outer condition checks again, because another replica may claim a row after the subquery chose it.
        rows = await returning(
            self.database,
            f"UPDATE outbox SET due = clock() + ?, attempts = attempts + 1 WHERE {due}"
            f" AND id IN (SELECT id FROM outbox WHERE {due} ORDER BY due LIMIT ?)"
            " RETURNING at, id, receiver, body, attempts",
            *(seconds, receiver, receiver, limit),
        )
        return [Message(*row[1:]) for row in sorted(rows)]

    async def delivered(self, message: Message) -> None:
        await change(self.database, "DELETE FROM outbox WHERE id = ? AND receiver = ?", message.id, message.receiver)

    async def put_off(self, message: Message, seconds: float, error: str | None) -> None:
        sql = "UPDATE outbox SET due = clock() + ?, error = coalesce(?, error) WHERE id = ? AND receiver = ?"
        await change(self.database, sql, seconds, error, message.id, message.receiver)

    async def backlog(self, receiver: str) -> Backlog:
        sql = "SELECT count(*), min(at), max(error) FROM outbox WHERE receiver = ?"
        return Backlog(*(await select(self.database, sql, receiver))[0])

    async def give_up(self) -> int:
        """Returns how many were too old to keep."""
        return await delete_rows(self.database, "outbox", "id, receiver", "at < clock() - ?", GIVE_UP_SECONDS)
