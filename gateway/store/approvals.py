"""The index of held calls, by which an approver finds them without their conversations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gateway.store.database import Database, Transaction, among, insert, select


class ApprovalRow(NamedTuple):
    """A held call."""

    call: str
    conversation: str
    tenant: str
    only_for: str | None
    """The requester, unless others may approve it."""
    waits_until: float | None
    data: str
    plan: str | None = None
    changed_at: float = 0

    @property
    def place(self) -> tuple[float, str]:
        """Where it stands in its list."""
        return self.changed_at if self.waits_until is None else self.waits_until, self.call


_SELECT = f"SELECT {', '.join(ApprovalRow._fields)} FROM approvals"


def put_approvals(transaction: Transaction, rows: Sequence[ApprovalRow]) -> None:
    newer = ", ".join(
        f"{column} = excluded.{column}" for column in ("conversation", "waits_until", "data", "changed_at")
    )
    insert(transaction, "approvals", ApprovalRow._fields, rows, f"ON CONFLICT (call) DO UPDATE SET {newer}")


@dataclass(frozen=True)
class ApprovalIndex:
    """Rows are written with their conversation's events."""

    database: Database

    async def of_calls(self, call_ids: Sequence[str]) -> list[ApprovalRow]:
        rows = await self.database.run(lambda transaction: among(transaction, f"{_SELECT} WHERE call", call_ids))
        return [ApprovalRow(*row) for row in rows]

    async def of_plan(self, plan_id: str) -> list[ApprovalRow]:
        return await self._rows("WHERE plan = ? ORDER BY changed_at, call", plan_id)

    async def page(
        self, tenant: str, user: str | None, waiting: bool, after: tuple[float, str] | None, limit: int
    ) -> list[ApprovalRow]:
        """Those that could concern the user, or with no user all of the tenant's.

        Waiting ones come by their expiry, and the others by their latest change.
        """
        which, column, sign, order = (
            ("waits_until > clock()", "waits_until", ">", "")
            if waiting
            else ("waits_until IS NULL", "changed_at", "<", "DESC")
        )
        mine = "AND (only_for IS NULL OR only_for = ?)" if user else ""
        later = f"AND ({column}, call) {sign} (?, ?)" if after else ""
        clause = f"WHERE tenant = ? AND {which} {mine} {later} ORDER BY {column} {order}, call {order} LIMIT ?"
        return await self._rows(clause, tenant, *filter(None, [user]), *(after or ()), limit)

    async def expired_conversations(self) -> list[str]:
        sql = "SELECT DISTINCT conversation FROM approvals WHERE waits_until < clock() LIMIT 100"
        return [key for (key,) in await select(self.database, sql)]

    async def _rows(self, clause: str, *values: object) -> list[ApprovalRow]:
        return [ApprovalRow(*row) for row in await select(self.database, f"{_SELECT} {clause}", *values)]
