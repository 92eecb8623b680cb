"""The execution log: a row for each call, refused ones too, and for each decision and removal."""

import contextlib
import hashlib
import re
import time
from collections.abc import AsyncIterator, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from gateway.domain.calls import Call, Result, Scope
from gateway.domain.text import digest, json_text, printable, shorten
from gateway.settings.base import Seconds
from gateway.store.database import Database, Transaction, marks, select

Kind = Literal["call", "write", "decision", "removal"]
"""All but `call` are audit records: they are chained, and outlive their conversation."""
KindFilter = Literal["all", "calls", "audit", "write", "decision", "removal"]
Place = tuple[float, str]
"""A row's time and id, by which the log is ordered."""

_PAGE = 250
_NARROWEST_FIRST = (
    "call",
    "trace",
    "conversation",
    "caller",
    "fingerprint",
    "approver",
    "tool",
    "outcome",
    "agent",
    "kind",
    "tenant",
)
# With `IN`, SQLite would read all the rows of these kinds, and then sort them.
_SEVERAL_KINDS = {"all": "", "calls": "kind NOT IN ('decision', 'removal')", "audit": "kind != 'call'"}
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
    return digest(tool, result.outcome, result.status, "" if result.outcome in ("denied", "withdrawn") else pattern)[
        :12
    ]


def rows_where(transaction: Transaction, clause: str, *values: object) -> list[Execution]:
    sql = f"SELECT {', '.join(Execution._fields)} FROM executions WHERE {clause}"
    return [Execution(*row) for row in transaction.rows(sql, *values)]


def instant(text: str) -> float:
    """A time as people give it: Unix time, a date and time in UTC unless it has an offset, or how long ago."""
    # As a number of seconds ago, ten digits would be more than thirty years.
    if re.fullmatch(r"0|\d{10}(\.\d+)?", text):
        return float(text)
    if re.fullmatch(r"\d{13}", text):
        return int(text) / 1000
    with contextlib.suppress(ValueError):
        # In a query, an offset's plus sign that was not escaped arrives as a space.
        given = datetime.fromisoformat(text.replace(" ", "+") if "T" in text else text)
        return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
    try:
        return float(time.time() - TypeAdapter(Seconds).validate_python(text))
    except ValueError:
        raise ValueError("expected a time such as 15m, 2h or 7d, or a date such as 2026-03-01") from None


@dataclass(frozen=True)
class Selection:
    """Which rows are wanted."""

    equal: Mapping[str, str] = field(default_factory=dict)
    """The values that columns must have."""
    since: float = 0
    until: float | None = None
    kind: KindFilter = "all"
    tenants: Collection[str] | None = None
    """None stands for all."""

    def takes(self, row: Execution) -> bool:
        """As `where`, for a row from an archive."""
        kinds: dict[str, list[str]] = {
            "all": [row.kind],
            "calls": ["call", "write"],
            "audit": ["write", "decision", "removal"],
        }
        return (
            all(getattr(row, column) == value for column, value in self.equal.items())
            and row.at >= self.since
            and (self.until is None or row.at < self.until)
            and row.kind in kinds.get(self.kind, [self.kind])
            and (self.tenants is None or row.tenant in self.tenants)
        )

    def where(self) -> tuple[str, list[object]]:
        among: dict[str, Collection[str]] = {column: [value] for column, value in self.equal.items()}
        among |= {} if self.kind in _SEVERAL_KINDS else {"kind": [self.kind]}
        among |= {} if self.tenants is None else {"tenant": self.tenants}
        terms: dict[str, Collection[object]] = {}
        for column in sorted(among, key=_NARROWEST_FIRST.index):
            # SQLite has no statistics to choose an index by, so a cast leaves it only the first. PostgreSQL ignores it.
            name = f"CAST({column} AS TEXT)" if terms else column
            terms[f"{name} IN ({marks(among[column])})"] = among[column]
        terms |= {"at >= ?": [self.since]} if self.since else {}
        terms |= {} if self.until is None else {"at < ?": [self.until]}
        terms[_SEVERAL_KINDS.get(self.kind) or "1 = 1"] = []
        return " AND ".join(terms), [value for values in terms.values() for value in values]


async def _page(database: Database, wanted: Selection, limit: int, past: Place | None, back: bool) -> list[Execution]:
    where, values = wanted.where()
    sign, order = ("<", "DESC") if back else (">", "")
    if past:
        # Of two bounds on one column, SQLite seeks to the first.
        where, values = f"at {sign}= ? AND (at {sign} ? OR call {sign} ?) AND {where}", [past[0], *past, *values]
    clause = f"{where} ORDER BY at {order}, call {order} LIMIT {int(limit)}"
    return await database.read(lambda transaction: rows_where(transaction, clause, *values))


async def latest(database: Database, wanted: Selection, limit: int, before: Place | None = None) -> list[Execution]:
    """The newest first."""
    return await _page(database, wanted, limit, before, back=True)


async def pages(database: Database, wanted: Selection, limit: int | None = None) -> AsyncIterator[list[Execution]]:
    """All the rows, or the latest `limit` of them, oldest first. No transaction stays open between two pages."""
    after: Place | None = None
    if limit:
        where, values = wanted.where()
        sql = f"SELECT at, call FROM executions WHERE {where} ORDER BY at DESC, call DESC LIMIT 1 OFFSET ?"
        after = next(iter(await select(database, sql, *values, limit)), None)
    left = limit or 2**62
    while left and (page := await _page(database, wanted, min(_PAGE, left), after, back=False)):
        yield page
        after, left = (page[-1].at, page[-1].call), left - len(page)


class CommonError(NamedTuple):
    """Failures that are alike, counted together."""

    times: int
    fingerprint: str
    tool: str
    outcome: str
    status: int | None
    error: str | None
    last_at: float


async def common_errors(database: Database, wanted: Selection, among: int | None = None) -> list[CommonError]:
    """The most common first. Counting only the latest `among` failures keeps the cost from growing with the log."""
    where, values = wanted.where()
    failures = f"SELECT fingerprint, tool, outcome, status, error, at FROM executions WHERE {where}"
    failures += " AND fingerprint IS NOT NULL" + (f" ORDER BY at DESC LIMIT {int(among)}" if among else "")
    sql = (
        "SELECT count(*), fingerprint, max(tool), max(outcome), max(status), max(error), max(at)"
        f" FROM ({failures}) AS failures GROUP BY fingerprint ORDER BY 1 DESC, 7 DESC"
    )
    return [CommonError(*row) for row in await select(database, sql, *values)]


async def outputs_of(database: Database, conversation_key: str) -> dict[str, str]:
    """By call, the results of a conversation that the log has whole, as JSON."""
    sql = "SELECT call, output FROM executions WHERE conversation = ? AND output_cut = 0 AND output IS NOT NULL"
    return dict(await select(database, sql, conversation_key))
