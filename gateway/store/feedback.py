"""What users thought of answers, by the version of the prompt that gave them."""

import math
from typing import NamedTuple

from gateway.store.database import Database, Transaction, change, select

_DAY_SECONDS = 86_400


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


class VersionRatings(NamedTuple):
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


def keep_totals(transaction: Transaction, postgres: bool) -> None:
    """Part of a migration. Triggers keep the totals by day, since ratings also go when their conversation does."""
    day = f"CAST({'floor' if postgres else ''}({{}}.at / {_DAY_SECONDS}) AS INTEGER)"
    transaction.change(
        f"INSERT INTO feedback_totals SELECT tenant, {day.format('feedback')}, agent, version, sum(good), sum(1 - good)"
        " FROM feedback GROUP BY 1, 2, 3, 4"
    )
    add, take = (
        f"INSERT INTO feedback_totals VALUES ({row}.tenant, {day.format(row)}, {row}.agent, {row}.version,"
        f" {sign}{row}.good, {sign}(1 - {row}.good)) ON CONFLICT (tenant, day, agent, version) DO UPDATE"
        " SET good = feedback_totals.good + excluded.good, bad = feedback_totals.bad + excluded.bad;"
        for row, sign in (("NEW", ""), ("OLD", "-"))
    )
    for event, steps in (("insert", add), ("update", take + add), ("delete", take)):
        name, action = f"count_feedback_{event}", f"BEGIN {steps} END"
        if postgres:
            body = f"$$ BEGIN {steps} RETURN NULL; END $$"
            transaction.change(f"CREATE OR REPLACE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS {body}")
            action = f"EXECUTE FUNCTION {name}()"
        transaction.change(f"CREATE TRIGGER {name} AFTER {event} ON feedback FOR EACH ROW {action}")


async def tallies(database: Database, tenant: str, since: float) -> list[VersionRatings]:
    """From the totals of whole days, and the ratings before the first of those."""
    day = math.ceil(since / _DAY_SECONDS)
    sql = (
        "SELECT agent, version, sum(good), sum(bad) FROM ("
        "SELECT agent, version, good, bad FROM feedback_totals WHERE tenant = ? AND day >= ? UNION ALL"
        " SELECT agent, version, good, 1 - good FROM feedback WHERE tenant = ? AND at >= ? AND at < ?"
        ") AS rated GROUP BY agent, version HAVING sum(good + bad) > 0 ORDER BY agent, version"
    )
    return [VersionRatings(*row) for row in await select(database, sql, tenant, day, tenant, since, day * _DAY_SECONDS)]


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
