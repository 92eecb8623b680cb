"""What is remembered of each user. It belongs to a tenant's user, and outlives their conversations."""

import secrets
import zlib
from dataclasses import dataclass

from gateway.domain.identity import Caller
from gateway.domain.user_memory import MOST_FACTS, Fact, wording
from gateway.store.database import Database, Transaction


class MemoryFull(Exception):
    """The user has as many facts as they may."""


@dataclass(frozen=True)
class UserMemory:
    """Each method reaches only the facts of the caller that it is given."""

    database: Database

    async def facts(self, caller: Caller) -> list[Fact]:
        """The oldest first."""
        return await self.database.run(lambda transaction: _facts(transaction, caller))

    async def keep(self, caller: Caller, text: str) -> Fact:
        """A fact that is there already stays as it is. Raises MemoryFull."""

        def keep(transaction: Transaction) -> Fact:
            transaction.lock(zlib.crc32(f"{caller.tenant} {caller.user}".encode()) | 2 << 32)
            known = _facts(transaction, caller)
            if same := next((fact for fact in known if wording(fact.text) == wording(text)), None):
                return same
            if len(known) >= MOST_FACTS:
                raise MemoryFull
            sql = "INSERT INTO user_memory (id, tenant, owner, text, at) VALUES (?, ?, ?, ?, clock())"
            [row] = transaction.rows(
                f"{sql} RETURNING id, text, at", f"fact_{secrets.token_hex(8)}", caller.tenant, caller.user, text
            )
            return Fact(*row)

        return await self.database.run(keep)

    async def drop(self, caller: Caller, fact_id: str) -> bool:
        """False if the caller has no such fact."""

        def drop(transaction: Transaction) -> bool:
            sql = "DELETE FROM user_memory WHERE tenant = ? AND owner = ? AND id = ?"
            if dropped := transaction.change(sql, caller.tenant, caller.user, fact_id) > 0:
                transaction.erase_traces()
            return dropped

        return await self.database.run(drop)


def _facts(transaction: Transaction, caller: Caller) -> list[Fact]:
    sql = "SELECT id, text, at FROM user_memory WHERE tenant = ? AND owner = ? ORDER BY at, id"
    return [Fact(*row) for row in transaction.rows(sql, caller.tenant, caller.user)]
