"""What each user's calls add up to, for `total` and `count`. It holds no other argument, and outlives conversations."""

import json
import zlib
from collections.abc import Collection, Mapping
from typing import Literal

from gateway.domain.plans import Tally
from gateway.settings.tools import LONGEST_WAIT_SECONDS
from gateway.store.database import Transaction

Counted = tuple[Tally, Literal["open", "made"]] | None
"""A call counts while it is under way, and then for as long as a window reaches back to it. None if it does not."""
Stored = dict[str, list[tuple[float, dict[str, str | None]]]]
"""By account: the age and the amounts of each call."""


def reserve(transaction: Transaction, conversation: str, tallies: Mapping[str, Tally]) -> Stored:
    """Count these calls as under way, and return the others of their accounts.

    Both happen under one lock. Of two calls that are judged at once, one therefore always sees the other.
    """
    for lock in sorted({zlib.crc32(tally.account.encode()) | 1 << 32 for tally in tallies.values()}):
        transaction.lock(lock)
    others = counted(transaction, tallies, without=tallies)
    settle(transaction, conversation, {call: (tally, "open") for call, tally in tallies.items()})
    return others


def counted(transaction: Transaction, tallies: Mapping[str, Tally], without: Collection[str]) -> Stored:
    """The calls in the accounts of these tallies."""
    windows = {tally.account: tally.window for tally in tallies.values()}
    sql = "SELECT call, clock() - at, amounts FROM tallies WHERE account = ? AND at >= clock() - ?"
    return {
        account: [
            (age, json.loads(data)) for call, age, data in transaction.rows(sql, account, window) if call not in without
        ]
        for account, window in windows.items()
    }


def settle(transaction: Transaction, conversation: str, changes: Mapping[str, Counted]) -> None:
    for call, counted in changes.items():
        if counted is None:
            transaction.change("DELETE FROM tallies WHERE call = ?", call)
            continue
        tally, standing = counted
        # An open call is dated as late as it could be sent, so that it lies in every window until it ends.
        ahead = float(LONGEST_WAIT_SECONDS if standing == "open" else 0)
        transaction.change(
            "INSERT INTO tallies (call, account, amounts, at, keep_until, tenant, owner)"
            " SELECT ?, ?, ?, clock() + ?, clock() + ?, tenant, owner FROM conversations WHERE key = ?"
            " ON CONFLICT (call) DO UPDATE"
            " SET amounts = excluded.amounts, at = excluded.at, keep_until = excluded.keep_until",
            *(call, tally.account, json.dumps(tally.amounts), ahead, ahead + max(tally.window, LONGEST_WAIT_SECONDS)),
            conversation,
        )
