"""Keys in Redis, for several replicas.

An attempt is alive while its lease runs, by Redis's own clock. A thread renews the leases, so a handler
that blocks the event loop does not lose its own.
"""

import logging
import math
import threading
import time
from typing import Any

from sidecar.dedupe.records import Attempt, Record
from sidecar.stores import open_redis

logger = logging.getLogger("sidecar")

LEASE_SECONDS = 10.0

# Every script gets one key, and as ARGV: the attempt, the lease and the expiry in milliseconds, and a value.
_PRELUDE = """
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local mine = redis.call('HGET', KEYS[1], 'attempt') == ARGV[1]
local function renew()
  redis.call('HSET', KEYS[1], 'lease', string.format('%d', now + ARGV[2]))
  redis.call('PEXPIRE', KEYS[1], string.format('%d', ARGV[2] + ARGV[3]))
end
"""
_TAKE = """
local held = redis.call('HMGET', KEYS[1], 'payload', 'reply', 'lease')
if held[1] and not mine then
  return {held[1], held[2] or '', tonumber(held[3] or 0) > now and 1 or 0}
end
redis.call('HSET', KEYS[1], 'attempt', ARGV[1], 'payload', ARGV[4])
renew()
return {}
"""
_RENEW = "if mine then renew() end"
_FINISH = """
if mine then
  redis.call('HSET', KEYS[1], 'reply', ARGV[4])
  redis.call('HDEL', KEYS[1], 'attempt', 'lease')
  redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
"""
_FREE = "if mine then redis.call('DEL', KEYS[1]) end"


class RedisStore:
    """A `RecordStore` in Redis. Each change is one Lua script, and so is atomic."""

    def __init__(self, url: str, expiry: float) -> None:
        self._redis, self._threads = open_redis(url, "dedupe")
        self._times = (math.ceil(LEASE_SECONDS * 1000), math.ceil(expiry * 1000))
        self._alive: set[Attempt] = set()
        self._renewing = False
        self._guard = threading.Lock()

    async def check(self) -> None:
        await self._threads.run(lambda: self._redis.set("toolway:probe", "", ex=1))

    async def sweep(self) -> bool:
        """Redis expires keys by itself."""
        return False

    async def take(self, attempt: Attempt) -> Record | None:
        if held := await self._threads.run(lambda: self._run(self._redis, _TAKE, attempt, attempt.payload)):
            return Record(held[0].decode(), held[1] or None, bool(held[2]))
        with self._guard:
            self._alive.add(attempt)
            was_renewing, self._renewing = self._renewing, True
        if not was_renewing:
            self._start_renewing()
        return None

    async def finish(self, attempt: Attempt, reply: bytes | None) -> None:
        await self._threads.run(lambda: self._run(self._redis, _FINISH, attempt, reply or b""))

    async def free(self, attempt: Attempt) -> None:
        await self._threads.run(lambda: self._run(self._redis, _FREE, attempt))

    def release(self, attempt: Attempt) -> None:
        with self._guard:
            self._alive.discard(attempt)

    def _run(self, client: Any, script: str, attempt: Attempt, value: str | bytes = b"") -> Any:
        key = f"toolway:dedupe:{attempt.key}"
        return client.eval(_PRELUDE + script, 1, key, attempt.id, *self._times, value)

    def _start_renewing(self) -> None:
        # Not under the lock: with gevent, starting a thread lets other requests run, and one would wait for ever.
        try:
            threading.Thread(target=self._renew_leases, name="sidecar-leases", daemon=True).start()
        except RuntimeError:
            self._renewing = False  # The process can have no more threads now, so the next request tries again.
            raise

    def _renew_leases(self) -> None:
        while True:
            time.sleep(LEASE_SECONDS / 10)
            with self._guard:
                if not (attempts := list(self._alive)):
                    self._renewing = False
                    return
            try:
                with self._redis.pipeline(transaction=False) as batch:
                    for attempt in attempts:
                        self._run(batch, _RENEW, attempt)
                    batch.execute()
            except Exception as error:  # This thread must outlive any failure, or live requests look abandoned.
                logger.warning("Could not renew the leases of requests in flight: %s", error)
