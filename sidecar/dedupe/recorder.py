"""Stores the reply to the one request that a key allows, while a middleware passes that reply on."""

import logging

from sidecar.blocking import sleep
from sidecar.dedupe.records import Attempt, RecordStore, StoredReply
from sidecar.headers import SIDECAR_HEADER, RawHeaders
from sidecar.stores import StoreDown

logger = logging.getLogger("sidecar")

MAX_STORED_BYTES = 1024 * 1024
RETRY_PAUSES = (0.2, 0.5, 1.0, 2.0, 4.0)

_BODILESS = (204, 304)
_ABOUT_THE_BODY = (b"content-", b"transfer-encoding", b"etag", b"digest", b"repr-digest")


class Recording:
    """How one attempt ended. Tell it each part of the reply before sending that part, and always `close` it."""

    def __init__(self, store: RecordStore, attempt: Attempt, *, head_only: bool) -> None:
        self._store = store
        self._attempt = attempt
        self._head_only = head_only
        self._status = 0
        self._headers: RawHeaders = []
        self._body = bytearray()
        self._size = 0
        self._whole_size: int | None = None
        self._whole = False
        self._recorded = False

    def begin(self, status: int, headers: RawHeaders) -> None:
        self._status = status
        self._headers = [(bytes(name).lower(), bytes(value)) for name, value in headers]
        length = dict(self._headers).get(b"content-length", b"")
        if self._head_only or status in _BODILESS:
            self._whole_size = 0
        else:
            self._whole_size = int(length) if length.isdigit() else None

    async def add(self, chunk: bytes, *, last: bool = False) -> None:
        self._size += len(chunk)
        if self._size <= MAX_STORED_BYTES:
            self._body += chunk
        # Record before the last byte leaves, so that whoever has seen the reply finds it stored.
        if self._status and not self._whole and (last if self._whole_size is None else self._has_stated_size):
            self._whole = True
            await self._record()

    @property
    def _has_stated_size(self) -> bool:
        # Servers drop the body that an application gives for HEAD or 204.
        return self._whole_size in (0, self._size)

    async def close(self) -> None:
        """End the attempt. Without a whole reply, its outcome is unknown."""
        try:
            await self._record()
            for pause in RETRY_PAUSES:
                if not self._recorded:
                    await sleep(pause)
                    await self._record()
        finally:
            self.release()

    def release(self) -> None:
        self._store.release(self._attempt)

    async def _record(self) -> None:
        if self._recorded:
            return
        mark = dict(self._headers).get(SIDECAR_HEADER)
        try:
            if self._status == 503 and mark in (b"upstream_unreachable", b"overloaded"):
                await self._store.free(self._attempt)
            elif self._whole and (self._status, mark) != (502, b"upstream_failed"):
                await self._store.finish(self._attempt, self._reply().pack())
            else:
                await self._store.finish(self._attempt, None)
        except StoreDown as error:
            logger.warning("Could not record how a request with an Idempotency-Key ended: %s", error)
        else:
            self._recorded = True

    def _reply(self) -> StoredReply:
        headers = [pair for pair in self._headers if pair[0] != SIDECAR_HEADER]
        if self._whole_size == 0:
            return StoredReply(self._status, headers, b"")
        if self._size <= MAX_STORED_BYTES:
            return StoredReply(self._status, headers, bytes(self._body))
        headers = [pair for pair in headers if not pair[0].startswith(_ABOUT_THE_BODY)]
        return StoredReply(
            self._status, [*headers, (b"content-length", b"0"), (SIDECAR_HEADER + b"-body", b"omitted")], b""
        )
