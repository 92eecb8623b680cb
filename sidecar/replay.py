"""The record of tokens that have been used."""

import heapq
import time
from typing import Protocol


class UsedTokens(Protocol):
    async def claim(self, token_id: str, until: float) -> bool:
        """Atomically mark the token as used until that Unix time. False if it already was."""


class UsedTokensInMemory:
    """For one process. It has no size cap, since forgetting a live token would admit it again."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._by_expiry: list[tuple[float, str]] = []

    async def claim(self, token_id: str, until: float) -> bool:
        if token_id in self._used:
            return False
        now = time.time()
        while self._by_expiry and self._by_expiry[0][0] < now:
            self._used.remove(heapq.heappop(self._by_expiry)[1])
        self._used.add(token_id)
        heapq.heappush(self._by_expiry, (until, token_id))
        return True
