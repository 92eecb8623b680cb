"""Follows one service's OpenAPI document."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncGenerator, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import discovery
from discovery import sources
from discovery.bundle import Bundle
from discovery.pacing import paced
from discovery.sources.errors import Unreachable
from gateway.auth.issuer import Issuer
from gateway.network.routes import route
from gateway.settings.kubernetes import DiscoveredService
from gateway.settings.sources import OpenApiService
from gateway.sources import credentials
from gateway.sources.following import snapshot_of_reading, version_of
from gateway.sources.http_client import Client
from gateway.sources.interface import Snapshot, Tool, ToolSource
from gateway.sources.oauth import CredentialsError
from gateway.sources.openapi.tool import HttpTool, http_tool
from sidecar.token import join_target, request_claims

_SOONEST_RETRY_SECONDS = 0.25
_LATEST_RECONNECT_SECONDS = 5


class Source:
    """The `ToolSource` of a service with an OpenAPI document."""

    def __init__(self, name: str, settings: OpenApiService, issuer: Issuer | None, cache: Path | None) -> None:
        self._name, self._settings, self._issuer, self._cache = name, settings, issuer, cache
        self._client = Client(name, settings)
        self._bundle: Bundle | None = None
        self._schemes: Mapping[str, discovery.SecurityScheme] = {}

    async def watch(self) -> AsyncGenerator[Snapshot]:
        settings, started = self._settings, time.monotonic()
        while True:
            readings = sources.watch(settings.openapi, self._access(), poll=settings.poll, cache=self._cache)
            async with contextlib.aclosing(readings):
                async for reading in readings:
                    yield await snapshot_of_reading(reading, self._build)
                    if isinstance(settings, DiscoveredService) and not self._bundle and not isinstance(reading, Bundle):
                        break
            # A Service is often annotated before its Pods answer, so it is asked often at first, then ever less.
            latest = (
                min(settings.poll, _LATEST_RECONNECT_SECONDS) if isinstance(reading, Unreachable) else settings.poll
            )
            wait = max(_SOONEST_RETRY_SECONDS, (time.monotonic() - started) / 20)
            await asyncio.sleep(min(wait, latest) * random.uniform(0.7, 1))

    async def inherit(self, previous: ToolSource) -> Snapshot | None:
        if not isinstance(previous, Source) or previous._bundle is None:
            return None
        now, before = self._settings, previous._settings
        same_document = (now.openapi, now.overlays) == (before.openapi, before.overlays)
        return await asyncio.to_thread(self._build, previous._bundle) if same_document else None

    def adopt(self, tool: Tool) -> Tool:
        assert isinstance(tool, HttpTool)
        if base_url := self._settings.base_url:
            tool = replace(tool, signature=tool.signature.at(base_url), lacks_address=False)
        return replace(tool, client=self._client)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _build(self, bundle: Bundle) -> Snapshot:
        settings = self._settings
        # All tenants share the tools, so no argument may stand where any of them has a credential.
        auths = [settings.auth, *(entry.auth for entry in settings.tenants.values())]
        places = {("header", name) for auth in auths for name in auth.headers}
        places |= {auth.api_key.place for auth in auths if auth.api_key and auth.api_key.place}
        prefix = settings.tool_prefix(self._name)
        found = discovery.build(
            bundle, discovery.Options(prefix, settings.base_url, frozenset(settings.bind), frozenset(places))
        )
        tools = tuple(http_tool(operation, found.security_schemes, self._client) for operation in paced(found.tools))
        self._bundle, self._schemes = bundle, found.security_schemes
        return Snapshot(
            tools,
            found.skipped,
            found.warnings,
            origin=bundle.root,
            version=version_of(bundle),
            violations=partial(_violations, bundle),
            description=found.description,
            title=found.title,
        )

    def _access(self) -> sources.Access:
        loop = asyncio.get_running_loop()
        return sources.Access(
            overlays=self._settings.overlays,
            allow_references=self._settings.allow_references,
            route=partial(route, self._settings),
            authorize=lambda url: asyncio.run_coroutine_threadsafe(self._authorize(url), loop).result(30),
        )

    async def _authorize(self, url: str) -> tuple[str, Mapping[str, str]]:
        """The document is fetched with the service's credentials, and signed."""
        try:
            placed = await self._client.credentials.for_document(self._schemes)
        except CredentialsError as error:
            raise sources.SourceError(f"no credentials to fetch the document with: {error}") from None
        parts = urlsplit(url)
        claims = request_claims("GET", join_target(parts.path or "/", parts.query), (), b"")
        signed = credentials.sign_own_request(self._issuer, self._name, claims | credentials.unsigned_claims(placed))
        url, headers = credentials.apply(placed, url, signed)
        return url, dict(headers)


def _violations(bundle: Bundle) -> Iterable[object]:
    from discovery.conformance import violations  # Its validator takes a second to import.

    return violations(bundle)
