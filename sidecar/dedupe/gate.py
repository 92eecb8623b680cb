"""Lets the first request with a key through, and answers every later one itself.

`admit` takes the key durably before the service sees the request. A `Recording` then stores the service's reply.
A crash between the two leaves a key with no reply, so a repeat gets `outcome_unknown` and is never sent on.
"""

import asyncio
import contextlib
import logging
import math
from dataclasses import replace

from sidecar.blocking import detach
from sidecar.dedupe.recorder import Recording
from sidecar.dedupe.records import Attempt, Record, RecordStore, StoredReply
from sidecar.headers import SIDECAR_HEADER
from sidecar.refusal import Refusal
from sidecar.stores import StoreDown

logger = logging.getLogger("sidecar")

_SWEEP_SECONDS, _SWEEP_PAUSE_SECONDS = 60, 0.02


class Dedupe:
    """Idempotency-Key support. `place` is a file or a Redis URL, and a key is kept for `expiry` seconds."""

    def __init__(self, place: str, expiry: float) -> None:
        if not 0 < expiry < math.inf:
            raise ValueError(f"dedupe_expiry must be a positive number of seconds, not {expiry!r}")
        self._store, self._expiry = _open(place, expiry), expiry

    async def admit(self, attempt: Attempt) -> StoredReply | None:
        """The stored reply, or None if the key is now this attempt's and its `recording` must follow."""
        try:
            record = await self._store.take(attempt)
        except StoreDown as error:
            logger.warning("Could not record an Idempotency-Key: %s", error)
            self._store.release(attempt)
            # The store may have written the key before it failed. Free it, or a repeat would get `outcome_unknown`.
            with contextlib.suppress(StoreDown):
                await self._store.free(attempt)
            raise Refusal("dedupe_unavailable", "The key could not be recorded, so nothing was sent on.") from None
        except asyncio.CancelledError:
            detach(self.withdraw(attempt))
            raise
        return None if record is None else _stored_reply(record, attempt)

    async def fault(self) -> str | None:
        """Why no key can be recorded now, in words that anyone may read."""
        try:
            await self._store.check()
        except StoreDown as error:
            logger.warning("Could not record an Idempotency-Key: %s", error)
            return "its disk is full" if "disk is full" in str(error) else "it takes no writes"
        return None

    async def keep_sweeping(self) -> None:
        """With no traffic, nothing else would remove the replies that have expired."""
        while True:
            await asyncio.sleep(min(self._expiry, _SWEEP_SECONDS))
            with contextlib.suppress(StoreDown):
                while await self._store.sweep():
                    await asyncio.sleep(_SWEEP_PAUSE_SECONDS)

    def recording(self, attempt: Attempt, method: str) -> Recording:
        return Recording(self._store, attempt, head_only=method == "HEAD")

    async def withdraw(self, attempt: Attempt) -> None:
        """Free the key of an admitted attempt that will not be forwarded."""
        try:
            with contextlib.suppress(StoreDown):
                await self._store.free(attempt)
        finally:
            self._store.release(attempt)


def _stored_reply(record: Record, attempt: Attempt) -> StoredReply:
    if record.payload != attempt.payload:
        raise Refusal("key_reused", "This Idempotency-Key was used for a different request.")
    if record.reply is not None:
        reply = StoredReply.unpack(record.reply)
        return replace(reply, headers=[*reply.headers, (SIDECAR_HEADER, b"stored_reply")])
    if record.in_flight:
        raise Refusal("in_flight", "The first request with this Idempotency-Key is still running.")
    raise Refusal(
        "outcome_unknown",
        "The first request with this Idempotency-Key ended with no reply. It may have taken effect.",
    )


def _open(place: str, expiry: float) -> RecordStore:
    if "://" in place:
        from sidecar.dedupe.redis_store import RedisStore

        return RedisStore(place, expiry)
    from sidecar.dedupe.file_store import FileStore

    return FileStore(place, expiry)
