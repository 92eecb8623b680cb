"""Chaining the writes and decisions of a store that is older than the audit. It happens once, as the store migrates."""

from typing import Any

from pydantic import TypeAdapter

from discovery import exact_json
from gateway.domain.calls import Call, Scope
from gateway.domain.text import printable
from gateway.store import audit
from gateway.store.database import Transaction, among, marks
from gateway.store.executions import Execution, as_decision, decision, rows_where

_MARK = "UPDATE executions SET kind = 'write' WHERE kind = 'call' AND"


def chain_earlier_rows(transaction: Transaction, postgres: bool) -> None:
    # PostgreSQL has no statistics for the new columns. It expects few rows, and so picks quadratic plans.
    if postgres:
        transaction.change("SET LOCAL enable_nestloop = off")
    _mark_writes(transaction)
    if postgres:
        transaction.change("ANALYZE executions")
    unchained, since = f"kind = 'write' AND seq IS NULL AND at >= ? ORDER BY at, call LIMIT {audit.BATCH}", 0.0
    while rows := rows_where(transaction, unchained, since):
        ids, since = [row.call for row in rows], rows[-1].at
        held = dict(among(transaction, "SELECT call, data FROM approvals WHERE call", ids))
        transaction.change(f"DELETE FROM executions WHERE call IN ({marks(ids)})", *ids)
        audit.append(transaction, [record for row in rows for record in _records(row, held.get(row.call))])
    audit.append(transaction, _approvals_under_way(transaction))


def _mark_writes(transaction: Transaction) -> None:
    intents = "SELECT substr(data, 10, 37) FROM events WHERE data LIKE ?"
    transaction.change(f"{_MARK} call IN ({intents})", '{"call":"%"type":"sending"}')
    # A nested write, or one of a deleted conversation, has no event. A job's poll has its tool's name and no input.
    tools = "SELECT tool FROM executions WHERE kind = 'write'"
    transaction.change(f"{_MARK} outcome != 'invalid' AND coalesce(input, '') != '{{}}' AND tool IN ({tools})")
    transaction.change(f"{_MARK} (approver IS NOT NULL OR outcome IN ('unknown', 'denied', 'expired'))")
    # Under an OR, PostgreSQL would read the approvals again for each row, once they outgrow its working memory.
    transaction.change(f"{_MARK} call IN (SELECT call FROM approvals)")


def _records(row: Execution, approval: str | None) -> list[Execution]:
    call: dict[str, Any] = exact_json.loads(approval)["call"] if approval else {}
    if said := call.get("decision"):
        row = row._replace(decided_via=said["via"], reason=said["reason"] and printable(said["reason"]))
    outcomes = ["denied" if row.outcome == "denied" else "approved"] if row.approver else []
    outcomes += ["expired"] * (row.outcome == "expired")
    is_read = call.get("writes") is False and not call.get("intent")
    just_before = row._replace(at=row.at - 0.001)
    return [*(as_decision(just_before, outcome) for outcome in outcomes), row._replace(kind="call") if is_read else row]


def _approvals_under_way(transaction: Transaction) -> list[Execution]:
    """Of calls that have not ended, and so have no row yet."""
    unfinished = "NOT EXISTS (SELECT 1 FROM executions WHERE executions.call = approvals.call)"
    sql = f"SELECT conversation, data FROM approvals WHERE waits_until IS NULL AND {unfinished} ORDER BY changed_at"
    records, adapter = [], None
    for key, data in transaction.rows(sql):
        stored = exact_json.loads(data)
        adapter = adapter or TypeAdapter(tuple[Call, Scope])
        call, scope = adapter.validate_python((stored["call"], stored["scope"]))
        if call.decision and call.decision.approved:
            records.append(decision(call, scope, key, "approved"))
    return records
