"""Follows each service's document, and swaps in a new catalog when one changes."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import structlog

import discovery
from discovery import sources
from discovery.bundle import Bundle
from gateway.calls import credentials
from gateway.calls.catalog import Catalog, ServiceTools, differences, service_tools, withhold_new
from gateway.calls.credentials import CredentialsError
from gateway.calls.http import ServiceClient
from gateway.calls.signing import Issuer
from gateway.settings.services import ServiceSettings
from gateway.text import digest
from sidecar.token import join_target

log = structlog.get_logger()

_START_GRACE_SECONDS = 5


@dataclass
class Source:
    client: ServiceClient
    tools: ServiceTools | None = None
    error: str | None = None
    changed_at: float | None = None
    change: dict[str, list[str]] = field(default_factory=dict)
    tried: asyncio.Event = field(default_factory=asyncio.Event)


class Registry:
    def __init__(self, services: Mapping[str, ServiceSettings], issuer: Issuer | None) -> None:
        self.catalog = Catalog()
        self.sources = {name: Source(ServiceClient(name, settings)) for name, settings in services.items()}
        self.on_change: list[Callable[[str, str, object, str], None]] = []
        """Told the service, the document's address, what changed, and the new version."""
        self._issuer = issuer
        self._watchers: list[asyncio.Task[None]] = []
        self._grace_ends = time.monotonic() + _START_GRACE_SECONDS

    @property
    def ready(self) -> bool:
        return all(source.tried.is_set() for source in self.sources.values())

    async def until_ready(self) -> None:
        for source in list(self.sources.values()):
            await source.tried.wait()

    async def settle(self) -> None:
        """Just after the start, give slow sources a moment, so that a first request finds its tools."""
        if not self.ready:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.until_ready(), self._grace_ends - time.monotonic())

    def watch(self, cache: Path) -> None:
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, source in self.sources.items():
            self._watchers.append(asyncio.create_task(self._follow(source, cache / f"{name}.json")))

    async def read(self, name: str) -> Bundle:
        source = self.sources[name]
        return await asyncio.to_thread(sources.read, source.client.settings.openapi, self._access(source))

    async def read_once(self) -> None:
        async def read(name: str, source: Source) -> None:
            try:
                await self._accept(source, await self.read(name))
            except sources.SourceError as error:
                source.error = str(error)
            source.tried.set()

        await asyncio.gather(*(read(name, source) for name, source in self.sources.items()))

    async def aclose(self) -> None:
        for watcher in self._watchers:
            watcher.cancel()
        await asyncio.gather(*self._watchers, return_exceptions=True)
        for source in self.sources.values():
            await source.client.aclose()

    async def _follow(self, source: Source, cache: Path) -> None:
        settings = source.client.settings
        readings = sources.watch(settings.openapi, self._access(source), poll=settings.poll, cache=cache)
        async with contextlib.aclosing(readings):
            async for reading in readings:
                try:
                    if isinstance(reading, sources.SourceError):
                        raise reading
                    await self._accept(source, reading)
                except Exception as error:  # Whatever a document does, the last good tools stay.
                    source.error = str(error)
                    kept = len(source.tools.entries) if source.tools else 0
                    log.error("document unusable", service=source.client.name, cause=source.error, tools_kept=kept)
                source.tried.set()

    async def _accept(self, source: Source, bundle: Bundle) -> None:
        before = source.tools or ServiceTools()

        def build() -> tuple[ServiceTools, dict[str, list[str]], str]:
            tools = service_tools(source.client.name, source.client.settings, bundle)
            tools = withhold_new(tools, before) if tools.faults else tools
            version = digest([entry.name for entry in tools.entries], bundle.documents) if self.on_change else ""
            return tools, differences(before, tools), version

        tools, change, version = await asyncio.to_thread(build)
        first = source.tools is None
        source.tools, source.error = tools, None
        self.catalog = Catalog({name: each.tools for name, each in self.sources.items() if each.tools})
        if not self._watchers:
            return
        name = source.client.name
        for fault in tools.faults:
            log.error("settings do not fit the document; new tools are withheld", service=name, fault=fault)
        if first:
            counts = {
                "tools": len(tools.entries),
                "skipped": len(tools.skipped),
                "warnings": len(tools.warnings),
            }
            log.info("tools loaded", service=name, **counts)
        elif any(change.values()):
            log.info("tools changed", service=name, **change)
        if first or any(change.values()):
            source.changed_at, source.change = time.time(), change
            for listener in self.on_change:
                listener(name, bundle.root, {"tools": len(tools.entries), **({} if first else change)}, version)

    def _access(self, source: Source) -> sources.Access:
        client, loop = source.client, asyncio.get_running_loop()

        async def authorize(url: str) -> tuple[str, Mapping[str, str]]:
            entries = source.tools.entries if source.tools else ()
            try:
                placed = await client.credentials.for_document(entries[0].schemes if entries else {})
            except CredentialsError as error:
                raise discovery.SourceError(f"no credentials to fetch the document with: {error}") from None
            signed = []
            if self._issuer:
                parts = urlsplit(url)
                claims = self._issuer.document_claims(client.name, join_target(parts.path or "/", parts.query))
                signed = self._issuer.headers(claims, [item.name for item in placed if item.location == "query"])
            url, headers = credentials.apply(placed, url, signed)
            return url, dict(headers)

        return sources.Access(
            overlays=client.settings.overlays,
            allow_references=client.settings.allow_references,
            ssl_context=client.ssl_context,
            authorize=lambda url: asyncio.run_coroutine_threadsafe(authorize(url), loop).result(30),
        )
