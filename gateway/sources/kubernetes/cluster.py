"""Keeps the registry in step with the settings and with the namespaces that they name."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import structlog

from gateway.network.trust import checked_context
from gateway.settings.root import Settings
from gateway.settings.services import ServiceSettings
from gateway.sources.kubernetes.annotations import UnusableService, service_settings
from gateway.sources.kubernetes.api import Api, Namespace, server_of

log = structlog.get_logger()

_BATCH_SECONDS = 0.05
_FIRST_DOCUMENTS_SECONDS = 3


def check_access(settings: Settings) -> None:
    """Raise now for settings that would otherwise fail only once a Service is found."""
    if settings.kubernetes is None:
        return
    server_of(settings.kubernetes)
    for name, defaults in settings.kubernetes.namespaces.items():
        checked_context(f"kubernetes.namespaces.{name}.tls", defaults.network, defaults.tls)


class Services(Protocol):
    """Where the services that are found go: the catalog's registry."""

    def __contains__(self, name: str) -> bool: ...

    async def configure(self, services: Mapping[str, ServiceSettings]) -> None: ...

    async def until_all_tried(self) -> None: ...


class Cluster:
    """Watches the namespaces that the settings name, and adds their Services to the configured ones."""

    def __init__(self, registry: Services, settings: Callable[[], Settings]) -> None:
        self.namespaces: dict[str, Namespace] = {}
        self.changing = asyncio.Lock()
        """Held while the registry is configured, so that no change brings back older settings."""
        self._registry, self._settings = registry, settings
        self._api: Api | None = None
        self._watchers: dict[str, asyncio.Task[None]] = {}
        self._refused: dict[str, str] = {}
        self._error: str | None = None
        self._own_port: int | None = None
        self._due = asyncio.Event()

    def refresh(self) -> None:
        self._due.set()

    def avoid_port(self, port: int) -> None:
        """The gateway's own API, approvals included, must not become tools."""
        self._own_port = port
        self.refresh()

    def services(self, settings: Settings) -> tuple[dict[str, ServiceSettings], dict[str, str]]:
        """Every service under these settings, configured or found, and why any Service is left out."""
        services, refused = dict[str, ServiceSettings](settings.services), {}
        for name, defaults in settings.kubernetes.namespaces.items() if settings.kubernetes else ():
            found = self.namespaces[name].services.values() if name in self.namespaces else ()
            room = defaults.max_services
            for service in sorted(found, key=lambda service: (service.created, service.name)):
                try:
                    if not room:
                        raise UnusableService(f"the namespace has reached its max_services of {defaults.max_services}")
                    services[service.full_name] = service_settings(service, defaults, self._own_port)
                    room -= 1
                except UnusableService as reason:
                    refused[service.full_name] = str(reason)
        return services, refused

    def health(self) -> dict[str, dict[str, Any]]:
        return {
            name: {
                "status": "stale" if self._error else namespace.status,
                "error": self._error or namespace.error,
                "services": sum(service.full_name in self._registry for service in namespace.services.values()),
                "refused": {key: reason for key, reason in self._refused.items() if key.endswith(f".{name}")},
            }
            for name, namespace in self.namespaces.items()
        }

    async def follow(self, tried: asyncio.Event) -> None:
        """Sets `tried` once each namespace has been listed or has failed, and the first documents had their time."""
        try:
            await self._watch_namespaces()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._first_look(tried))
                while True:
                    await self._due.wait()
                    await self._update()
                    await asyncio.sleep(1 if self._error else _BATCH_SECONDS)
        finally:
            await self._disconnect()

    async def _first_look(self, tried: asyncio.Event) -> None:
        if self.namespaces:
            for namespace in list(self.namespaces.values()):
                await namespace.tried.wait()
            await self._update()
            # The wait is short, so that a Service that never answers cannot keep the gateway from being ready.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_DOCUMENTS_SECONDS):
                    await self._registry.until_all_tried()
        tried.set()

    async def _update(self) -> None:
        async with self.changing:
            self._due.clear()
            try:
                await self._watch_namespaces()
                services, refused = self.services(self._settings())
                await self._registry.configure(services)
            except Exception as error:  # Such as a certificate file that has gone since the start.
                if str(error) != self._error:
                    log.error("discovered services cannot be applied", cause=str(error))
                self._error = str(error)
                self._due.set()
                return
            for name, reason in refused.items() - self._refused.items():
                log.warning("an annotated Service is not used", service=name, cause=reason)
            self._refused, self._error = refused, None

    async def _watch_namespaces(self) -> None:
        settings = self._settings().kubernetes
        server, wanted = (server_of(settings), settings.namespaces) if settings else (None, {})
        if self._api and self._api.server != server:
            await self._disconnect()
        for name in self.namespaces.keys() - wanted.keys():
            self.namespaces.pop(name).tried.set()
            await self._stop_watching(name)
        if server:
            self._api = self._api or Api(server)
            for name in wanted:
                if name not in self._watchers:
                    namespace = self.namespaces.setdefault(name, Namespace(name, self.refresh))
                    self._watchers[name] = asyncio.create_task(namespace.follow(self._api))

    async def _stop_watching(self, name: str) -> None:
        if watcher := self._watchers.pop(name, None):
            watcher.cancel()
            await asyncio.wait([watcher])

    async def _disconnect(self) -> None:
        for name in list(self._watchers):
            await self._stop_watching(name)
        if self._api:
            await self._api.aclose()
            self._api = None
