"""Deleting what has passed its time, a little at once so that runs are not held up."""

import time
from functools import partial

from gateway.store import audit, erased
from gateway.store.database import Database, paced
from gateway.store.deletion import delete_conversations, delete_rows, finish_deletions

# An approval may wait for longer than the retention.
SETTLED = (
    "NOT EXISTS (SELECT 1 FROM approvals WHERE conversation = key AND waits_until IS NOT NULL)"
    " AND NOT EXISTS (SELECT 1 FROM branches WHERE parent = key AND stage != 'reported')"
)


async def delete_old(
    database: Database, retention: float | None, keep_arguments: bool = False, audit_retention: float | None = None
) -> None:
    """Audit records go with the rest, unless they have a retention of their own."""
    await delete_rows(database, "browser_tokens", "digest", "expires_at < clock()")
    await delete_rows(database, "tallies", "call", "keep_until < clock()")
    await finish_deletions(database)
    await database.run(erased.expire)
    if age := audit_retention or retention:
        for tenant in await audit.tenants_due(database, before := time.time() - age):
            while await paced(database, partial(audit.prune, tenant=tenant, before=before)):
                pass
    if retention is None:
        return
    await delete_conversations(database, f"lease_until IS NULL AND updated_at < clock() - ? AND {SETTLED}", retention)
    await delete_rows(database, "executions", "call", "kind = 'call' AND at < clock() - ?", retention)
    while await paced(database, lambda transaction: audit.blank_old(transaction, retention, keep_arguments)):
        pass
