"""Follows each service's source, and swaps in a new catalog when one changes."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import structlog

from gateway.auth.issuer import Issuer
from gateway.catalog.building import service_tools, why_empty, withhold_new
from gateway.catalog.diff import Difference, changed_names, compare_tools, for_the_record, in_order, misfits
from gateway.catalog.entries import Catalog, ServiceTools
from gateway.catalog.instances import Instance, new_bulkhead, open_instances
from gateway.catalog.precedence import Precedence
from gateway.catalog.rollouts import with_rollouts
from gateway.domain.resilience import Bulkhead
from gateway.domain.text import digest
from gateway.settings.base import SettingsError
from gateway.settings.kubernetes import DiscoveredService
from gateway.settings.root import FUNCTIONS, Settings
from gateway.settings.services import ServiceSettings
from gateway.sources.functions import registered_functions
from gateway.sources.interface import Snapshot, ToolSource, import_kind, open_source

log = structlog.get_logger()

_START_GRACE_SECONDS = 5


@dataclass(eq=False)
class Service:
    """One service as the gateway now knows it: its settings, its source and its last good tools."""

    name: str
    settings: ServiceSettings
    source: ToolSource
    bulkhead: Bulkhead
    instances: Mapping[str, Instance]
    tools: ServiceTools | None = None
    error: str | None = None
    violations: Callable[[], Iterable[object]] = tuple
    version: str = ""
    """Of the document that its tools come from."""
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    watcher: asyncio.Task[None] | None = None
    matched: frozenset[str] = frozenset()
    """The latest `ServiceTools.matched`, which is kept when the document moves to another address."""
    differences: Sequence[Difference] = ()
    """How its tools differ from those that it had under the previous settings."""

    @property
    def uid(self) -> str | None:
        """Of the Kubernetes Service, if this one was discovered."""
        return self.settings.uid if isinstance(self.settings, DiscoveredService) else None

    def apply_settings(self, snapshot: Snapshot) -> ServiceTools:
        """Slow for a large document: call it in a thread."""
        return with_rollouts(
            service_tools(self.name, self.settings, snapshot, self.bulkhead, self.matched, self.instances)
        )


class Registry:
    """Holds the catalog in force."""

    def __init__(self, settings: Settings, issuer: Issuer | None, cache: Path | None = None) -> None:
        """With a `cache` folder for the last good documents, it is meant to `watch`; without, to `read_once`."""
        self._issuer, self._cache = issuer, cache
        self._functions = function_tools(settings)
        self.catalog = Catalog(self._functions)
        self.services = {name: self._open(name, service) for name, service in settings.services.items()}
        self.on_change: list[Callable[[str, str, object, str], None]] = []
        """Told the service, the document's address, what changed, and the new version."""
        self.faults_beyond: Callable[[Catalog], Iterable[str]] = lambda catalog: ()
        """What else in the settings does not fit a catalog, such as an agent's rules."""
        self._first_tries = [service.tried for service in self.services.values()]
        self._precedence = Precedence()
        self._retiring: set[asyncio.Task[None]] = set()
        self._configuring = asyncio.Lock()
        self._grace_ends = time.monotonic() + _START_GRACE_SECONDS

    def __contains__(self, name: str) -> bool:
        return name in self.services

    @property
    def ready(self) -> bool:
        """Whether every source that was there at the start has been tried. One added later holds nothing up."""
        return all(tried.is_set() for tried in self._first_tries)

    def expect(self) -> asyncio.Event:
        """The registry is not ready until this event is set."""
        self._first_tries.append(tried := asyncio.Event())
        return tried

    async def until_ready(self) -> None:
        for tried in self._first_tries:
            await tried.wait()

    async def until_all_tried(self) -> None:
        for service in list(self.services.values()):
            await service.tried.wait()

    async def settle(self) -> None:
        """Just after the start, give slow sources a moment, so that a first request finds its tools."""
        if not self.ready:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.until_ready(), self._grace_ends - time.monotonic())

    def watch(self) -> None:
        if self._cache:
            self._cache.mkdir(mode=0o700, parents=True, exist_ok=True)
            for service in self.services.values():
                service.watcher = service.watcher or asyncio.create_task(self._follow(service))

    async def read_once(self) -> None:
        await asyncio.gather(*map(self._follow, self.services.values()))

    async def configure(
        self,
        services: Mapping[str, ServiceSettings],
        functions: Mapping[str, ServiceTools] | None = None,
        check: Callable[[Catalog], None] = lambda catalog: None,
    ) -> None:
        """Change to these services at once, unless `check` raises for the catalog that they give."""
        async with self._configuring:
            old, new = self.services, {}
            functions = self._functions if functions is None else functions
            for kind in {it.kind for it in services.values()} - {it.settings.kind for it in old.values()}:
                await asyncio.to_thread(import_kind, kind)
            try:
                for name, settings in services.items():
                    same = name in old and old[name].settings == settings
                    new[name] = old[name] if same else self._open(name, settings, old.get(name))
                    if not same and name in old and new[name].uid == old[name].uid:
                        await self._inherit(new[name], old[name])
                check(catalog := self._assemble(new, functions))
            except BaseException:
                for unused in _holders(new) - _holders(old):
                    await unused.source.aclose()
                raise
            before, self.services, self._functions, self.catalog = self.catalog.services, new, functions, catalog
            for service in set(old.values()) - set(new.values()):
                self._retire(service)
            for replaced in _holders(old) - _holders(new):
                self._retiring.add(task := asyncio.create_task(_close_when_idle(replaced)))
                task.add_done_callback(self._retiring.discard)
            for name in (before.keys() | catalog.services.keys()) - {FUNCTIONS}:
                tools, earlier = catalog.services.get(name, ServiceTools()), before.get(name, ServiceTools())
                if tools is not earlier:
                    change = {"tools": len(tools.entries), **changed_names(earlier, tools, compare=False)}
                    found = new[name].differences if name in new and new[name] is not old.get(name) else ()
                    self._announce(name, "the settings", change, tools, found)
            self.watch()

    async def aclose(self) -> None:
        tasks = [*self._retiring, *(service.watcher for service in self.services.values() if service.watcher)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*(each.source.aclose() for each in _holders(self.services)))

    def _open(self, name: str, settings: ServiceSettings, old: Service | None = None) -> Service:
        source = open_source(name, settings, self._issuer, self._cache and self._cache / f"{name}.json")
        instances = open_instances(name, settings, self._issuer, old.instances if old else {})
        return Service(name, settings, source, new_bulkhead(settings), instances)

    async def _inherit(self, service: Service, old: Service) -> None:
        """Give a changed service its tools before it goes live, so that none goes missing and a fault shows in time."""
        service.matched = old.matched
        if not (offered := old.tools):
            return
        snapshot = await service.source.inherit(old.source)
        if snapshot is None and not offered.discovered:
            snapshot = await self._read_ahead(service)
        if snapshot is None:
            return
        tools = await asyncio.to_thread(service.apply_settings, snapshot)
        if tools.discovered:
            # In a configured service, faults refuse the settings instead.
            tools = withhold_new(tools, offered, same_settings=False) if tools.faults else tools
        elif offered.entries and not tools.entries and (causes := why_empty(snapshot, service.settings)):
            raise SettingsError(f"services.{service.name}: no tool would be left: {cause}" for cause in causes)
        same_document = bool(snapshot.version) and snapshot.version == old.version
        service.differences = await asyncio.to_thread(compare_tools, offered, tools, same_document)
        service.tools, service.matched, service.version = tools, tools.matched, snapshot.version
        service.tried.set()

    async def _read_ahead(self, service: Service) -> Snapshot | None:
        """By a source with no cache, so that settings which are refused leave the last good document there."""
        trial = open_source(service.name, service.settings, self._issuer, None)
        async with contextlib.aclosing(trial), contextlib.aclosing(trial.watch()) as snapshots:
            if (error := (await anext(snapshots)).error) is not None:
                raise SettingsError(f"services.{service.name}: {error}")
            return await service.source.inherit(trial)

    def _assemble(self, services: Mapping[str, Service], functions: Mapping[str, ServiceTools]) -> Catalog:
        read = {name: service.tools for name, service in services.items() if service.tools}
        unread = (it.settings.tool_prefix(name) for name, it in services.items() if not it.tools and it.uid is None)
        return self._precedence.catalog({**read, **functions}, tuple(unread))

    def _retire(self, service: Service) -> None:
        service.tried.set()
        if service.watcher:
            service.watcher.cancel()
        successor = self.services.get(service.name)
        if self._cache and service.uid is not None and not (successor and successor.uid == service.uid):
            with contextlib.suppress(OSError):
                (self._cache / f"{service.name}.json").unlink()

    async def _follow(self, service: Service) -> None:
        async with contextlib.aclosing(service.source.watch()) as snapshots:
            async for snapshot in snapshots:
                error = snapshot.error
                try:
                    if error is None:
                        await self._accept(service, snapshot)
                except Exception as failure:  # Whatever a document does, the last good tools stay.
                    error = str(failure)
                if error not in (None, service.error) and service.watcher:
                    kept = len(service.tools.entries) if service.tools else 0
                    log.error("document unusable", service=service.name, cause=error, tools_kept=kept)
                service.error = error
                service.tried.set()
                if service.watcher is None:
                    return

    async def _accept(self, service: Service, snapshot: Snapshot) -> None:
        first, before = service.tools is None, service.tools or ServiceTools()

        def build() -> tuple[ServiceTools, dict[str, list[str]], list[Difference]]:
            tools = service.apply_settings(snapshot)
            found = [] if first else compare_tools(before, tools)
            tools = withhold_new(tools, before) if tools.faults else tools
            return tools, changed_names(before, tools), found

        tools, change, found = await asyncio.to_thread(build)
        service.tools, service.matched, service.violations = tools, tools.matched, snapshot.violations
        service.version = snapshot.version
        earlier, self.catalog = self.catalog, self._assemble(self.services, self._functions)
        if service.watcher is None:
            return
        for fault in tools.faults:
            log.error("settings do not fit the document; new tools are withheld", service=service.name, fault=fault)
        if any(it.breaking for it in found):
            faults = await asyncio.to_thread(list, (list(self.faults_beyond(it)) for it in (earlier, self.catalog)))
            found = in_order([*found, *misfits(*faults)])
        if first or found or any(change.values()):
            counts = {"tools": len(tools.entries), "skipped": len(tools.skipped), "warnings": len(tools.warnings)}
            self._announce(service.name, snapshot.origin, counts | ({} if first else change), tools, found)

    def _announce(
        self, name: str, origin: str, change: Mapping[str, object], tools: ServiceTools, found: Sequence[Difference]
    ) -> None:
        # A start and a reload must give the same tools the same version, or each would go on record as a change.
        document = self.services[name].version if name in self.services else ""
        version = digest([entry.name for entry in tools.entries], document)
        log.info("tools changed" if "added" in change else "tools loaded", service=name, **change)
        if breaking := sum(it.breaking for it in found):
            log.warning("a change can break an agent: see `toolway log --changes`", service=name, changes=breaking)
        for listener in self.on_change:
            listener(name, origin, {**change, **(for_the_record(found) if found else {})}, version)


def function_tools(settings: Settings) -> Mapping[str, ServiceTools]:
    """The operator's functions as one more service, if there are any. They change only with the settings."""
    snapshot, policy = registered_functions(settings)
    return {FUNCTIONS: with_rollouts(service_tools(FUNCTIONS, policy, snapshot, Bulkhead()))} if policy.tools else {}


def _holders(services: Mapping[str, Service]) -> set[Service | Instance]:
    """Whatever has a source to close."""
    return {*services.values(), *(each for service in services.values() for each in service.instances.values())}


async def _close_when_idle(service: Service | Instance) -> None:
    """Calls under way end on the source that the settings have replaced."""
    try:
        await asyncio.sleep(5)  # A call may be between its last check and its sending.
        while service.bulkhead.calls:
            await asyncio.sleep(1)
    finally:
        await service.source.aclose()
