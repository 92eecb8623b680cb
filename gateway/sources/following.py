"""Turning what a source reads of its service into snapshots.

`discovery.sources.watch` follows documents, and keeps the last good one on disk. `Follower` does the same for a server
that describes itself.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncGenerator, Callable
from pathlib import Path
from typing import Generic, Protocol, Self, TypeVar

import structlog

from discovery.bundle import Bundle
from discovery.sources import cache
from gateway.sources.interface import Json, Snapshot

log = structlog.get_logger()


class Storable(Protocol):
    """What a server says of its tools. Two values are equal if nothing has changed."""

    def to_json(self) -> Json: ...

    @classmethod
    def from_json(cls, stored: Json) -> Self: ...


T = TypeVar("T")
D = TypeVar("D", bound=Storable)


async def snapshot_of_reading(reading: Bundle | Exception, build: Callable[[Bundle], Snapshot]) -> Snapshot:
    """The snapshot for one item of `discovery.sources.watch`."""
    return await _built(build, reading) if isinstance(reading, Bundle) else Snapshot(error=str(reading))


def version_of(bundle: Bundle) -> str:
    return hashlib.sha256(cache.encode(bundle)).hexdigest()


async def _built(build: Callable[[T], Snapshot], description: T, error_prefix: str = "") -> Snapshot:
    try:
        return await asyncio.to_thread(build, description)
    except Exception as error:  # Whatever one version of a description sets off, the next must still be seen.
        return Snapshot(error=f"{error_prefix}{error}")


class Follower(Generic[D]):
    """Builds tools from a server's descriptions, and keeps the last good one for a start while the server is away."""

    def __init__(
        self, service: str, kind: type[D], build: Callable[[D], Snapshot], file: Path | None, identity: str
    ) -> None:
        """`identity` differs between two servers, so that neither gets the other's tools from the `file`."""
        self.last_good: D | None = None
        self._service, self._kind, self._build = service, kind, build
        self._file, self._identity = file, identity

    async def snapshots(self, readings: AsyncGenerator[D | str]) -> AsyncGenerator[Snapshot]:
        """One for each reading that differs from the one before. A reading is a description, or why there is none."""
        previous: D | str | None = None
        async with contextlib.aclosing(readings):
            async for reading in readings:
                if reading == previous:
                    continue
                previous = reading
                if isinstance(reading, str):
                    if self.last_good is None and (kept := await asyncio.to_thread(self._restore)):
                        yield await self._snapshot(kept)
                    yield Snapshot(error=reading)
                    continue
                snapshot = await self._snapshot(reading)
                if snapshot.error is None:
                    await asyncio.to_thread(self._save, reading)
                yield snapshot

    async def inherit(self, description: D) -> Snapshot | None:
        """The tools of an earlier source's description. The file is left alone, as new settings may yet be refused."""
        snapshot = await self._snapshot(description)
        return snapshot if snapshot.error is None else None

    async def _snapshot(self, description: D) -> Snapshot:
        snapshot = await _built(self._build, description, f"The tools of {self._service} cannot be read: ")
        if snapshot.error is None:
            self.last_good = description
        return snapshot

    def _save(self, description: D) -> None:
        if self._file is None:
            return
        bundle = Bundle(self._identity, {self._identity: description.to_json()})
        try:
            cache.save(self._file, self._identity, cache.encode(bundle))
        except OSError as error:
            log.warning("the last good description could not be kept", service=self._service, cause=error.strerror)

    def _restore(self) -> D | None:
        bundle = cache.restore(self._file, self._identity) if self._file else None
        return self._kind.from_json(bundle.documents[bundle.root]) if bundle else None
