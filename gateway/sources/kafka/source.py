"""Follows one service's AsyncAPI document. No broker is asked until a tool is called."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from pathlib import Path

from discovery import sources
from discovery.bundle import Bundle
from gateway.auth.issuer import Issuer
from gateway.network.routes import route
from gateway.settings.sources import KafkaService
from gateway.sources.following import snapshot_of_reading, version_of
from gateway.sources.interface import Snapshot, Tool, ToolSource
from gateway.sources.kafka.catalog import Catalog
from gateway.sources.kafka.tool import Client, KafkaTool, kafka_tool


class Source:
    """The `ToolSource` of a service that reads Kafka topics."""

    def __init__(self, name: str, settings: KafkaService, issuer: Issuer | None, cache: Path | None) -> None:
        self._name, self._settings, self._cache = name, settings, cache
        self._client = Client(name, settings)
        self._bundle: Bundle | None = None

    async def watch(self) -> AsyncGenerator[Snapshot]:
        settings = self._settings
        access = sources.Access(
            settings.overlays, settings.allow_references, route=partial(route, settings), asyncapi=True
        )
        readings = sources.watch(settings.asyncapi, access, poll=settings.poll, cache=self._cache)
        async with contextlib.aclosing(readings):
            async for reading in readings:
                yield await snapshot_of_reading(reading, self._build)

    async def inherit(self, previous: ToolSource) -> Snapshot | None:
        if not isinstance(previous, Source) or previous._bundle is None:
            return None
        now, before = self._settings, previous._settings
        same_document = (now.asyncapi, now.overlays) == (before.asyncapi, before.overlays)
        return await asyncio.to_thread(self._build, previous._bundle) if same_document else None

    def adopt(self, tool: Tool) -> Tool:
        assert isinstance(tool, KafkaTool)
        return replace(tool, client=self._client, lacks_address=False)

    async def aclose(self) -> None:
        """No connection outlives its attempt."""

    def _build(self, bundle: Bundle) -> Snapshot:
        prefix = self._settings.tool_prefix(self._name)
        found = Catalog(bundle, prefix, frozenset(self._settings.bind), self._settings.reply_topic)
        self._bundle = bundle
        return Snapshot(
            tuple(kafka_tool(message, prefix, self._client) for message in found.messages),
            tuple(found.skipped),
            tuple(found.warnings),
            origin=bundle.root,
            version=version_of(bundle),
            description=found.description,
        )
