"""The record of tokens that have been used."""

import logging
import math
import secrets
import threading
import time
from typing import Protocol

from sidecar.refusal import Refusal
from sidecar.stores import StoreDown, open_redis

logger = logging.getLogger("sidecar")

# Redis keeps a record this much longer, because a replica whose clock is behind would still admit the token.
_CLOCK_MARGIN_SECONDS = 60
# Each claim stores a random value. If Redis's answer is lost, the retry finds its own value and is not a replay.
_CLAIM = "redis.call('SET', KEYS[1], ARGV[1], 'NX', 'EX', ARGV[2]) return redis.call('GET', KEYS[1]) == ARGV[1]"


class UsedTokens(Protocol):
    """Remembers each admitted token, so that it works only once."""

    async def claim(self, token_id: str, until: float) -> bool:
        """Atomically mark the token as used until that Unix time. False if it already was."""


class UsedTokensInMemory:
    """For one process. It has no size cap, since forgetting a live token would admit it again."""

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._by_second: dict[int, list[str]] = {}
        self._swept_at = 0
        self._lock = threading.Lock()

    async def claim(self, token_id: str, until: float) -> bool:
        with self._lock:  # A WSGI server asks from many threads.
            return self._claim(token_id, until)

    def _claim(self, token_id: str, until: float) -> bool:
        if token_id in self._used:
            return False
        if (now := int(time.time())) != self._swept_at:
            self._swept_at = now
            for second in [second for second in self._by_second if second <= now]:
                self._used.difference_update(self._by_second.pop(second))
        self._used.add(token_id)
        self._by_second.setdefault(math.floor(until) + 1, []).append(token_id)
        return True


class UsedTokensInRedis:
    """For several replicas. While Redis is down, no token is admitted."""

    def __init__(self, url: str) -> None:
        self._redis, self._threads = open_redis(url, "redis")

    async def claim(self, token_id: str, until: float) -> bool:
        seconds = max(0, math.ceil(until - time.time())) + _CLOCK_MARGIN_SECONDS
        arguments = (f"toolway:token:{token_id}", secrets.token_hex(8), seconds)
        try:
            return await self._threads.run(lambda: bool(self._redis.eval(_CLAIM, 1, *arguments)))
        except StoreDown as error:
            logger.warning("Could not record a token's use: %s", error)
            raise Refusal("replay_store_unavailable", "The record of used tokens cannot be reached.") from None


def choose_used_tokens(own: UsedTokens | None, redis: str | None) -> UsedTokens:
    """What the options `used_tokens` and `redis` add up to."""
    if own is not None:
        return own
    return UsedTokensInMemory() if redis is None else UsedTokensInRedis(redis)
