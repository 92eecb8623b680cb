"""Recent reads, kept for the user who made them."""

import asyncio
import collections
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import cachetools
import structlog

from gateway.catalog.entries import Entry
from gateway.domain.calls import Result, Scope
from gateway.domain.text import json_bytes
from gateway.sources.interface import Action

if TYPE_CHECKING:
    import redis.asyncio

log = structlog.get_logger()

_BYTES = 32 * 1024**2
_REDIS_PATIENCE_SECONDS = 1


class ReadCache:
    """Every key holds a counter for its service, and one for its tenant at that service.

    Clearing raises a counter, so that the old keys are never asked for again. Replicas share the counters in Redis.
    """

    def __init__(self, redis_url: str | None) -> None:
        self._results: cachetools.TLRUCache[tuple[Any, ...], tuple[Result, float, int]] = cachetools.TLRUCache(
            _BYTES, ttu=lambda _key, kept, now: now + kept[1], getsizeof=lambda kept: kept[2]
        )
        self._generations: collections.Counter[str] = collections.Counter()
        self._epoch = 0
        self._redis_url = redis_url
        self._redis: redis.asyncio.Redis | None = None

    async def through(
        self, entry: Entry, scope: Scope, action: Action, carry_out: Callable[[], Awaitable[Result]]
    ) -> Result:
        """A read's result from the cache, if it is there. A write clears its service's."""
        if entry.writes and entry.service_settings.caches:
            # Clear the cache before sending too: after a crash, the later clearing never runs.
            await self.clear(entry.service)
            try:
                return await carry_out()
            finally:
                await self.clear(entry.service)
        seconds = not entry.writes and (entry.settings.cache or entry.service_settings.cache)
        caller = scope.caller
        names = (entry.service, f"{entry.service}:{caller.tenant}")
        if not seconds or (shared := await self._shared(names, 0)) is None:
            return await carry_out()
        generation = (self._epoch + sum(self._generations[name] for name in names), shared)
        # A digest ignores the order of keys, but another order of sort keys gives another result.
        asked = (action.digest, json_bytes(action.preview()))
        # A reload makes new entries, and so new keys.
        key = ((caller.tenant, caller.user), entry, generation, caller.roles, scope.agent, asked)
        if kept := self._results.get(key):
            return replace(kept[0], cached=True)
        result = await carry_out()
        # A file goes with the conversation that it was made for, so another cannot rely on it.
        if result.outcome == "done" and not result.partial and not result.files:
            size = len(json_bytes(result.body)) + 1000
            if size <= _BYTES // 16:
                self._results[key] = result, seconds, size
        return result

    async def clear(self, service: str, tenants: Collection[str] | None = None) -> None:
        """For these tenants, or for all."""
        names = [service] if tenants is None else [f"{service}:{tenant}" for tenant in tenants]
        self._generations.update(names)
        await self._shared(names, 1)

    def clear_local(self) -> None:
        self._epoch += 1
        self._results.clear()

    def forget(self, is_gone: Callable[[str, str], bool]) -> None:
        """Drop the results of some users, who are given by tenant and name."""
        for key in [key for key in self._results if is_gone(*key[0])]:
            self._results.pop(key, None)

    async def use_redis(self, url: str | None) -> None:
        """For the same server under a new password."""
        if url != self._redis_url:
            self._redis_url = url
            await self.aclose()

    async def aclose(self) -> None:
        client, self._redis = self._redis, None
        if client:
            await client.aclose()

    async def _shared(self, names: Sequence[str], step: int) -> tuple[int, ...] | None:
        """The generations that all replicas share. None if they cannot be known, and so the cache must not be used."""
        if self._redis_url is None:
            return ()
        import redis.asyncio

        self._redis = self._redis or redis.asyncio.from_url(self._redis_url)
        try:
            async with asyncio.timeout(_REDIS_PATIENCE_SECONDS):
                batch = self._redis.pipeline(transaction=False)
                for name in names:
                    batch.incrby(f"toolway:cache:{name}", step)
                return tuple(await batch.execute())
        except (redis.RedisError, TimeoutError):
            log.warning("Redis is unavailable, so reads are not cached", service=names[0])
            return None
