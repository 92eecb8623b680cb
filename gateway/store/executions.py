"""The execution log: a row for each call, refused ones too, and for each decision and removal."""

import hashlib
import re
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from gateway.domain.calls import Call, Result, Scope
from gateway.domain.text import digest, json_text, printable, shorten
from gateway.store.database import Database, Transaction, select

Kind = Literal["call", "write", "decision", "removal"]
"""All but `call` are audit records: they are chained, and outlive their conversation."""

_LONGEST_TEXT = 4096
_PARTICULARS = re.compile(r"[0-9a-fA-F-]{16,}|\d+|'[^']*'|\"[^\"]*\"")


class Execution(NamedTuple):
    """A row of the execution log."""

    call: str
    at: float
    trace: str
    tenant: str
    caller: str = ""
    agent: str | None = None
    door: str = ""
    conversation: str | None = None
    tool: str = ""
    input: str | None = None
    input_sha256: str = ""
    output: str | None = None
    output_cut: int = 0
    outcome: str = ""
    status: int | None = None
    duration_ms: float = 0
    repairs: str | None = None
    approver: str | None = None
    error: str | None = None
    fingerprint: str | None = None
    kind: Kind = "call"
    credential: str | None = None
    key: str | None = None
    """The `user` of the API key that made the call, or that made its browser token."""
    parent: str | None = None
    """The call that this row decides, undoes or was made by."""
    plan: str | None = None
    decided_via: str | None = None
    reason: str | None = None
    """The approver's."""
    removed: str | None = None
    """In a removal, what went from which records."""
    seq: int | None = None
    """The record's number in its tenant's chain."""
    previous: str | None = None
    seals: str | None = None
    hash: str | None = None


def execution(call: Call, scope: Scope, conversation_key: str | None, parent: str | None = None) -> Execution:
    result = call.result
    assert result
    arguments, output = call.refused_text or json_text(call.arguments), json_text(result.body)
    return Execution(
        call=call.id,
        at=time.time(),
        trace=scope.trace.id,
        tenant=scope.caller.tenant,
        caller=scope.caller.user,
        agent=scope.agent,
        door=scope.door,
        conversation=conversation_key,
        tool=printable(shorten(call.name, 100)),
        input=printable(shorten(arguments, _LONGEST_TEXT)),
        input_sha256=hashlib.sha256(arguments.encode(errors="backslashreplace")).hexdigest(),
        output=shorten(output, _LONGEST_TEXT),
        output_cut=int(len(output) > _LONGEST_TEXT or result.cut is not None),
        outcome=result.outcome,
        status=result.status,
        duration_ms=round(result.seconds * 1000, 2),
        repairs=json_text(call.repairs) if call.repairs else None,
        approver=call.decision.by if call.decision else None,
        error=result.error and printable(shorten(result.error, 500)),
        fingerprint=_fingerprint(call.name, result) if _went_wrong(result) else None,
        kind="write" if call.writes or call.intent else "call",
        credential=scope.caller.kind,
        key=scope.caller.key_user,
        parent=parent or call.undoes or call.script,
        plan=call.plan.id if call.plan else None,
        decided_via=call.decision.via if call.decision else None,
        reason=printable(call.decision.reason) if call.decision and call.decision.reason else None,
    )


def decision(
    call: Call, scope: Scope, conversation_key: str, outcome: Literal["approved", "denied", "expired"]
) -> Execution:
    return as_decision(execution(replace(call, result=Result("pending")), scope, conversation_key), outcome)


def as_decision(row: Execution, outcome: str) -> Execution:
    """The record of what was decided on this row's call."""
    row = row._replace(output=None, output_cut=0, status=None, duration_ms=0, repairs=None, error=None)
    name = f"{'expiry' if outcome == 'expired' else 'decision'}_{row.call.removeprefix('call_')}"
    return row._replace(call=name, parent=row.call, kind="decision", outcome=outcome, fingerprint=None)


def _went_wrong(result: Result) -> bool:
    return bool(result.error) if result.outcome == "accepted" else result.outcome != "done"


def _fingerprint(tool: str, result: Result) -> str:
    """The same for failures that differ only in ids, numbers and quoted values."""
    detail = result.body if result.status else result.error
    if isinstance(detail, dict):
        detail = next((detail[key] for key in ("detail", "message", "error", "title") if key in detail), "")
    pattern = _PARTICULARS.sub("#", shorten(detail if isinstance(detail, str) else "", 300))
    return digest(tool, result.outcome, result.status, "" if result.outcome == "denied" else pattern)[:12]


def rows_where(transaction: Transaction, clause: str, *values: object) -> list[Execution]:
    sql = f"SELECT {', '.join(Execution._fields)} FROM executions WHERE {clause}"
    return [Execution(*row) for row in transaction.rows(sql, *values)]


class CommonError(NamedTuple):
    """Failures that are alike, counted together."""

    times: int
    fingerprint: str
    tool: str
    outcome: str
    status: int | None
    error: str | None
    last_at: float


def _where(equal: Mapping[str, str], since: float) -> tuple[str, list[object]]:
    assert equal.keys() <= set(Execution._fields)
    return " AND ".join(["at >= ?", "kind IN ('call', 'write')", *(f"{column} = ?" for column in equal)]), [
        since,
        *equal.values(),
    ]


async def find_executions(database: Database, equal: Mapping[str, str], since: float, limit: int) -> list[Execution]:
    """The latest rows with these values in these columns, oldest first."""
    where, values = _where(equal, since)
    sql = f"SELECT {', '.join(Execution._fields)} FROM executions WHERE {where} ORDER BY at DESC LIMIT ?"
    return [Execution(*row) for row in reversed(await select(database, sql, *values, limit))]


async def common_errors(database: Database, equal: Mapping[str, str], since: float, limit: int) -> list[CommonError]:
    where, values = _where(equal, since)
    sql = (
        "SELECT count(*), fingerprint, max(tool), max(outcome), max(status), max(error), max(at) FROM executions"
        f" WHERE fingerprint IS NOT NULL AND {where} GROUP BY fingerprint ORDER BY 1 DESC, 7 DESC LIMIT ?"
    )
    return [CommonError(*row) for row in await select(database, sql, *values, limit)]
