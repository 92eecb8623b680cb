"""What users thought of answers, by the version of the prompt that gave them."""

from typing import NamedTuple

from gateway.store.database import Database, change, select


class Feedback(NamedTuple):
    """One rating of one answer."""

    conversation: str
    seq: int
    tenant: str
    agent: str
    version: str
    good: int
    comment: str | None


_COLUMNS = ", ".join(Feedback._fields)


class Tally(NamedTuple):
    """The ratings of one prompt version."""

    agent: str
    version: str
    good: int
    bad: int


async def give(database: Database, feedback: Feedback) -> None:
    """A second opinion on one answer replaces the first."""
    sql = (
        f"INSERT INTO feedback ({_COLUMNS}, at) SELECT key, ?, ?, ?, ?, ?, ?, clock() FROM conversations WHERE key = ?"
        " ON CONFLICT (conversation, seq) DO UPDATE SET"
        " version = excluded.version, good = excluded.good, comment = excluded.comment, at = excluded.at"
    )
    await change(database, sql, *feedback[1:], feedback.conversation)


async def ratings(database: Database, key: str) -> dict[int, bool]:
    """Whether each rated answer of a conversation was good, by its place in the log."""
    rows = await select(database, "SELECT seq, good FROM feedback WHERE conversation = ?", key)
    return {seq: bool(good) for seq, good in rows}


async def tallies(database: Database, tenant: str, since: float) -> list[Tally]:
    sql = (
        "SELECT agent, version, sum(good), sum(1 - good) FROM feedback WHERE tenant = ? AND at >= ?"
        " GROUP BY agent, version ORDER BY agent, version"
    )
    return [Tally(*row) for row in await select(database, sql, tenant, since)]


async def latest_comments(database: Database, tenant: str) -> list[Feedback]:
    sql = f"SELECT {_COLUMNS} FROM feedback WHERE tenant = ? AND comment IS NOT NULL ORDER BY at DESC LIMIT 50"
    return [Feedback(*row) for row in await select(database, sql, tenant)]


async def last_bad(database: Database, key: str) -> Feedback | None:
    sql = f"SELECT {_COLUMNS} FROM feedback WHERE conversation = ? AND good = 0 ORDER BY seq DESC LIMIT 1"
    return next((Feedback(*row) for row in await select(database, sql, key)), None)


class Complaint(NamedTuple):
    """A conversation, with the last of its answers that was rated bad."""

    key: str
    id: str
    user: str
    agent: str
    version: str
    comment: str | None
    at: float


async def complaints(database: Database, tenant: str, limit: int) -> list[Complaint]:
    """The newest first."""
    sql = (
        "SELECT c.key, c.id, c.owner, f.agent, f.version, f.comment, f.at"
        " FROM feedback f JOIN conversations c ON c.key = f.conversation WHERE f.tenant = ? AND f.good = 0"
        " AND f.seq = (SELECT max(seq) FROM feedback WHERE conversation = f.conversation AND good = 0)"
        " ORDER BY f.at DESC LIMIT ?"
    )
    return [Complaint(*row) for row in await select(database, sql, tenant, limit)]
