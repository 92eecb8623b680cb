"""One process at a time works on the archive, so that moving, erasing and verifying never cross."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator

from gateway.domain.errors import Problem
from gateway.store.database import Database, StoreUnavailable, Transaction, change

LEASE_SECONDS = 6.0
_PATIENCE_SECONDS = 60
_RENEW = "UPDATE archive_state SET held_until = clock() + ? WHERE holder = ?"


def confirm(transaction: Transaction, holder: str) -> None:
    """Raises StoreUnavailable if another has taken over. If not, none can until this transaction ends."""
    if not transaction.change(_RENEW, LEASE_SECONDS, holder):
        raise StoreUnavailable("archive: this process stalled, and another has taken over")


@contextlib.asynccontextmanager
async def held(database: Database, urgent: bool) -> AsyncIterator[str]:
    """Gives the holder's name. One who is `urgent` goes before the next batch of a pass."""
    holder, give_up = secrets.token_hex(16), time.monotonic() + _PATIENCE_SECONDS
    take = "UPDATE archive_state SET holder = ?, held_until = clock() + ?, wanted_until = 0 WHERE held_until < clock()"
    while not await change(database, take + ("" if urgent else " AND wanted_until < clock()"), holder, LEASE_SECONDS):
        if time.monotonic() > give_up:
            raise Problem(409, "busy", "Another process is working on the archive. Try again later.")
        if urgent:
            await change(database, "UPDATE archive_state SET wanted_until = clock() + 1")
        await asyncio.sleep(0.1)
    renewing = asyncio.create_task(_renew(database, holder))
    try:
        yield holder
        await database.run(lambda transaction: confirm(transaction, holder))
    finally:
        renewing.cancel()
        with contextlib.suppress(StoreUnavailable):
            await change(database, "UPDATE archive_state SET holder = '', held_until = 0 WHERE holder = ?", holder)


async def _renew(database: Database, holder: str) -> None:
    while True:
        await asyncio.sleep(LEASE_SECONDS / 4)
        with contextlib.suppress(StoreUnavailable):
            await change(database, _RENEW, LEASE_SECONDS, holder)
