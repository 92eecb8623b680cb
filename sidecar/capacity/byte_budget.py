"""A bound on the bytes that all large messages of one kind hold at once."""

import asyncio
from collections.abc import Callable
from typing import Self

SMALL_BYTES = 256 * 1024
"""A message up to this size is not counted, and so never waits behind a large one."""


class ByteBudget:
    """Room for `limit()` bytes, and for one message beyond them.

    A message's size is known only at its end, so unfinished ones can fill the budget. The one that may overdraw it can
    always finish, which rules out a deadlock.
    """

    def __init__(self, limit: Callable[[], int]) -> None:
        self.used = 0
        self._limit = limit
        self._overdrawn: Share | None = None
        self._waiting: dict[Share, tuple[int, asyncio.Future[None]]] = {}

    def share(self) -> "Share":
        return Share(self)

    def take(self, share: "Share", size: int) -> bool:
        """Grow a share to `size`, unless it must wait its turn."""
        return size <= max(share.size, SMALL_BYTES) or (
            (not self._waiting or share is self._overdrawn) and self._grant(share, size)
        )

    async def wait(self, share: "Share", size: int) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting[share] = size, granted
        self._wake()
        try:
            await granted
        finally:
            self._waiting.pop(share, None)

    def release(self, share: "Share") -> None:
        if share.size:
            self.used, share.size = self.used - share.size, 0
            if self._overdrawn is share:
                self._overdrawn = None
            self._wake()

    def _grant(self, share: "Share", size: int) -> bool:
        if share is not self._overdrawn and self.used + size - share.size > self._limit():
            if self._overdrawn:
                return False
            self._overdrawn = share
        self.used, share.size = self.used + size - share.size, size
        return True

    def _wake(self) -> None:
        for share, (size, granted) in list(self._waiting.items()):
            if not granted.done():
                if not self._grant(share, size):
                    return
                granted.set_result(None)
            del self._waiting[share]


class Share:
    """One message's part of a budget, until its block ends."""

    def __init__(self, budget: ByteBudget) -> None:
        self.budget, self.size = budget, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def take(self, size: int) -> bool:
        return self.budget.take(self, size)

    async def wait(self, size: int, seconds: float) -> bool:
        """False if there was no room within `seconds`."""
        try:
            async with asyncio.timeout(seconds):
                await self.budget.wait(self, size)
        except TimeoutError:
            return False
        return True

    def release(self) -> None:
        self.budget.release(self)
