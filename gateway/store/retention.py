"""Deleting what has passed its time, a little at once so that runs are not held up."""

import time
from functools import partial

from gateway.store import audit, erased
from gateway.store.database import Database, Transaction, change

_BATCH = 200
# An approval may wait for longer than the retention.
SETTLED = (
    "NOT EXISTS (SELECT 1 FROM approvals WHERE conversation = key AND waits_until IS NOT NULL)"
    " AND NOT EXISTS (SELECT 1 FROM branches WHERE parent = key AND stage != 'reported')"
)
_OLD = (
    ("conversations", "key", f"lease_until IS NULL AND updated_at < clock() - ? AND {SETTLED}"),
    ("executions", "call", "kind = 'call' AND at < clock() - ?"),
)


async def delete_old(
    database: Database, retention: float | None, keep_arguments: bool = False, audit_retention: float | None = None
) -> None:
    """Audit records go with the rest, unless they have a retention of their own."""
    await change(database, "DELETE FROM browser_tokens WHERE expires_at < clock()")
    await change(database, "DELETE FROM tallies WHERE keep_until < clock()")
    await database.run(erased.expire)
    if age := audit_retention or retention:
        for tenant in await audit.tenants_due(database, before := time.time() - age):
            while await database.run(partial(audit.prune, tenant=tenant, before=before)):
                pass
    if retention is None:
        return
    for table, key, old in _OLD:
        # The outer condition checks again, because a row may be updated after the subquery chose it.
        sql = f"DELETE FROM {table} WHERE {old} AND {key} IN (SELECT {key} FROM {table} WHERE {old} LIMIT {_BATCH})"
        while await database.run(partial(_delete, sql, retention)) == _BATCH:
            pass
    while await database.run(lambda transaction: audit.blank_old(transaction, retention, keep_arguments)):
        pass


def _delete(sql: str, retention: float, transaction: Transaction) -> int:
    if count := transaction.change(sql, retention, retention):
        transaction.erase_traces()
    return count
