"""Sliding-window rate limits, by user and by tenant."""

import asyncio
import math
import time

import limits
import structlog
from limits.aio import storage, strategies
from limits.errors import StorageError

from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.domain.text import digest
from gateway.settings.limits import Limits

log = structlog.get_logger()

_REDIS_PATIENCE_SECONDS = 1


class Rates:
    """Counts requests in Redis, for all replicas, or else in this process."""

    def __init__(self, redis_url: str | None) -> None:
        self.redis_url = redis_url
        """Replaced when its password is rotated."""
        self._limiters: dict[str | None, strategies.MovingWindowRateLimiter] = {}

    async def spend(self, allowed: Limits, caller: Caller, requests: int = 1) -> None:
        """Count the requests, or raise 429."""
        # The user's limit comes first, so that one user's flood does not use up their tenant's.
        windows = (
            (allowed.per_user, "user", (caller.tenant, caller.user)),
            (allowed.per_tenant, "tenant", (caller.tenant,)),
        )
        for rate, kind, names in windows:
            if rate and requests > 0 and (wait := await self._wait(rate, kind + digest(*names), requests)):
                needs = f", and each step of a plan is one: {requests} more are needed" * (requests > 1)
                advice = "Make a smaller plan." if requests > limits.parse(rate).amount else f"Try again in {wait} s."
                detail = f"This {kind} may make {rate} requests{needs}. {advice}"
                raise Problem(429, "rate_limited", detail, headers={"Retry-After": str(wait)})

    async def _wait(self, rate: str, key: str, cost: int) -> int:
        if self.redis_url:
            limiter = self._limiter(self.redis_url)
            try:
                return await asyncio.wait_for(_hit(limiter, rate, key, cost), _REDIS_PATIENCE_SECONDS)
            except (StorageError, TimeoutError):
                log.warning("Redis is unavailable, so this replica counts requests by itself")
        return await _hit(self._limiter(None), rate, key, cost)

    def _limiter(self, url: str | None) -> strategies.MovingWindowRateLimiter:
        if url not in self._limiters:
            self._limiters[url] = strategies.MovingWindowRateLimiter(
                storage.RedisStorage(
                    f"async+{url}", wrap_exceptions=True, implementation="redispy", key_prefix="toolway"
                )
                if url
                else storage.MemoryStorage()
            )
        return self._limiters[url]


async def _hit(limiter: strategies.MovingWindowRateLimiter, rate: str, key: str, cost: int) -> int:
    """Whole seconds to wait; 0 if the request is admitted."""
    item = limits.parse(rate)
    if await limiter.hit(item, key, cost=cost):
        return 0
    return max(1, math.ceil((await limiter.get_window_stats(item, key)).reset_time - time.time()))
