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
        later = f"AND {column} {sign}= ? AND ({column}, call) {sign} (?, ?)" if after else ""
        rest = f"AND {which} {later} ORDER BY {column} {order}, call {order} LIMIT ?"
        values = (after[0], *after, limit) if after else (limit,)
        if not user:
            return await self._rows(f"WHERE tenant = ? {rest}", tenant, *values)
        of_tenant = "SELECT call FROM approvals WHERE tenant = ?"
        # With OR, neither database would take these from an index in order.
        return await self._rows(
            f"WHERE call IN (SELECT call FROM ({of_tenant} AND only_for = ? {rest}) AS a"
            f" UNION ALL SELECT call FROM ({of_tenant} AND only_for IS NULL {rest}) AS b)"
            f" ORDER BY {column} {order}, call {order} LIMIT ?",
            *(tenant, user, *values, tenant, *values, limit),
        )

    async def expired_conversations(self) -> list[str]:
        sql = "SELECT conversation FROM approvals WHERE waits_until < clock() ORDER BY waits_until LIMIT 1000"
        return list(dict.fromkeys(key for (key,) in await select(self.database, sql)))[:100]

    async def _rows(self, clause: str, *values: object) -> list[ApprovalRow]:
        return [ApprovalRow(*row) for row in await select(self.database, f"{_SELECT} {clause}", *values)]
