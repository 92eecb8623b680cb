"""Where the store holds something of a user, and how that goes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from discovery import exact_json
from gateway.domain.text import json_text
from gateway.store import approvers, audit, deletion
from gateway.store.database import Database, Transaction, paced, select
from gateway.store.usage import anonymise_usage

TABLES: dict[str, Literal["deleted", "with its parent", "anonymised", "names nobody"]] = {
    **dict.fromkeys(("conversations", "files", "user_memory", "browser_tokens", "tallies", "outbox"), "deleted"),
    "comparisons": "with its parent",
    **dict.fromkeys(("experiment_totals", "feedback_totals", "probes"), "names nobody"),
    "archive_objects": "deleted",
    **dict.fromkeys(("events", "snapshots", "approvals", "requests", "aliases", "results"), "with its parent"),
    **dict.fromkeys(("feedback", "branches", "file_uses", "file_chunks"), "with its parent"),
    **dict.fromkeys(("secrets", "archive_names", "archive_requests"), "with its parent"),
    **dict.fromkeys(("executions", "model_requests", "user_usage"), "anonymised"),
    **dict.fromkeys(("changes", "chains", "tenant_usage", "archive_state", "erased", "schema_version"), "names nobody"),
}
"""What erasure does to each table. A test fails for a table that is not here."""

_OWNED = "tenant = ? AND owner = ?"
_PAGE = 1000
_NAMED_AS = ("caller = ?", "approver = ?", "key = ? AND key != caller")
# Without the cast, SQLite may read all of the tenant's rows.
_ROWS_NAMING = " UNION ".join(
    f"SELECT call FROM executions WHERE CAST(tenant AS TEXT) = ? AND {it}" for it in _NAMED_AS
)


def _contains(column: str) -> str:
    """Unlike LIKE, this has no wildcards and minds case in both databases."""
    return f"replace({column}, ?, '') != {column}"


def _members(**members: str) -> str:
    return json_text(members)[1:-1]


async def tenants_knowing(database: Database, user: str) -> list[str]:
    """The tenants that have a user of this name."""
    owned = (f"{table} WHERE owner = ?" for table in ("conversations", "files", "user_memory"))
    places = [*owned, *(f"executions WHERE {it}" for it in _NAMED_AS), "archive_names WHERE name = ?"]
    sql = " UNION ".join(f"SELECT tenant FROM {place}" for place in places)
    return sorted(tenant for (tenant,) in await select(database, sql, *[user] * len(places)))


async def is_in_use(database: Database, tenant: str) -> bool:
    tables = ("conversations", "files", "user_memory", "executions", "archive_names")
    return any([await select(database, f"SELECT 1 FROM {table} WHERE tenant = ? LIMIT 1", tenant) for table in tables])


@dataclass(frozen=True)
class UserData:
    """What the store holds of one user. Each step can be repeated."""

    database: Database
    tenant: str
    user: str

    @property
    def _deleted(self) -> dict[str, tuple[str, ...]]:
        """By what users call them, the rows that simply go, as the end of a statement and its values."""
        who, caller = (self.tenant, self.user), "{" + _members(user=self.user, tenant=self.tenant)
        return {
            "browserTokens": ("browser_tokens WHERE substr(caller, 1, length(?)) = ?", caller, caller),
            "memories": (f"user_memory WHERE {_OWNED}", *who),
            "tallies": (f"tallies WHERE {_OWNED}", *who),
            "webhooks": (f"outbox WHERE {_contains('body')}", _members(tenant=self.tenant, requestedBy=self.user)),
        }

    async def count(self) -> dict[str, int]:
        who = self.tenant, self.user
        sources = {
            "conversations": (f"conversations WHERE {_OWNED}", *who),
            "files": (f"files WHERE {_OWNED}", *who),
            "feedback": (f"feedback WHERE conversation IN (SELECT key FROM conversations WHERE {_OWNED})", *who),
            **self._deleted,
            "records": (f"({_ROWS_NAMING}) AS theirs", *who * len(_NAMED_AS)),
            "usage": ("model_requests WHERE tenant = ? AND caller = ?", *who),
        }
        counts = {
            name: (await select(self.database, f"SELECT count(*) FROM {source}", *values))[0][0]
            for name, (source, *values) in sources.items()
        }
        return counts | {"archiveObjects": await self.archived(), "decisions": len(await self.decided_in())}

    async def archived(self) -> int:
        """How many of the archive's objects hold something of theirs, unfinished ones too."""
        named = "SELECT object FROM archive_names WHERE tenant = ? AND name = ?"
        sql = f"SELECT name FROM archive_objects WHERE {_OWNED} UNION {named}"
        return len(await select(self.database, sql, *(self.tenant, self.user) * 2))

    async def unsettled(self) -> list[str]:
        """The keys of the logs that run, or wait for an approval."""
        sql = f"SELECT key FROM conversations WHERE {_OWNED} AND state NOT IN ('idle', 'failed')"
        return [key for (key,) in await select(self.database, sql, self.tenant, self.user)]

    async def delete_conversations(self) -> None:
        """Only settled ones: any other may have a write that the audit has yet to hear of."""
        settled = f"{_OWNED} AND lease_until IS NULL AND state IN ('idle', 'failed')"
        await deletion.delete_conversations(self.database, settled, self.tenant, self.user)

    async def files(self) -> list[str]:
        sql = f"SELECT id FROM files WHERE {_OWNED}"
        return [name for (name,) in await select(self.database, sql, self.tenant, self.user)]

    async def delete_rows(self) -> None:
        def work(transaction: Transaction) -> None:
            for source, *values in self._deleted.values():
                transaction.change(f"DELETE FROM {source}", *values)
            decided = _members(decidedBy=self.user), _members(decidedBy=approvers.ERASED)
            sql = f"UPDATE outbox SET body = replace(body, ?, ?) WHERE {_contains('body')} AND {_contains('body')}"
            transaction.change(sql, *decided, decided[0], _members(tenant=self.tenant))

        await self.database.run(work)

    async def anonymise(self) -> None:
        await self._repeat(lambda transaction: audit.erase_user(transaction, self.tenant, self.user))
        await self.database.run(lambda transaction: anonymise_usage(transaction, self.tenant, self.user))

    async def decided_in(self) -> set[str]:
        """The keys of other users' logs in which this user decided on a call."""
        sql = (
            f"SELECT changed_at, call, conversation, {_contains('data')} FROM approvals"
            f" WHERE tenant = ? AND (changed_at, call) > (?, ?) ORDER BY changed_at, call LIMIT {_PAGE}"
        )
        keys, past = set(), (-1.0, "")
        while rows := await select(self.database, sql, _members(by=self.user), self.tenant, *past):
            for key in {row[2] for row in rows if row[3]}:
                if await self.database.read(partial(self._names_them, key)):
                    keys.add(key)
            past = rows[-1][:2]
        return keys

    async def leave_decisions(self, key: str) -> None:
        """Take the name from a log and from the conversation that it is a branch of, unless one of them is running."""

        def work(transaction: Transaction) -> None:
            keys = [key, *(it for (it,) in transaction.rows("SELECT parent FROM branches WHERE conversation = ?", key))]
            lock = "UPDATE conversations SET seq = seq WHERE key = ? RETURNING lease_until"
            if all(until is None for each in sorted(keys) for (until,) in transaction.rows(lock, each)):
                for each in keys:
                    self._take_out(transaction, each, "events", "seq")
                    self._take_out(transaction, each, "approvals", "call")
                    transaction.change("DELETE FROM snapshots WHERE conversation = ?", each)

        await self.database.run(work)

    def _names_them(self, key: str, transaction: Transaction) -> bool:
        sql = "SELECT data FROM approvals JOIN conversations ON key = conversation WHERE key = ? AND owner != ?"
        rows = transaction.rows(sql, key, self.user)
        return self.user in approvers.approvers_in([exact_json.loads(data) for (data,) in rows])

    def _take_out(self, transaction: Transaction, key: str, table: str, column: str) -> None:
        rows = transaction.rows(f"SELECT {column}, data FROM {table} WHERE conversation = ?", key)
        values = [exact_json.loads(data) for _, data in rows]
        approvers.take_out(values, self.user)
        for (name, before), after in zip(rows, map(json_text, values), strict=True):
            if after != before:
                transaction.change(
                    f"UPDATE {table} SET data = ? WHERE conversation = ? AND {column} = ?", after, key, name
                )

    async def _repeat(self, step: Callable[[Transaction], int]) -> None:
        while await paced(self.database, step):
            pass
