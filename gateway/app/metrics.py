"""Every metric of one gateway. A label's values come from the settings, the documents or a fixed set."""

import asyncio
import contextlib
import operator
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gateway.runs.budgets import Holder
from gateway.runs.reports import PlanOutcome
from gateway.store.files import Operation
from gateway.store.outbox import Backlog

if TYPE_CHECKING:
    from gateway.app.gateway import Gateway

_CALL_SECONDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_MODEL_SECONDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 600)
_TOKENS = tuple(2**power for power in range(8, 21))

PARTLY_DONE = "partly_done"
"""The outcome of a plan that failed and left some writes standing. One that a person denied has only `failed`."""

GAUGES_OF_WORKERS: dict[str, Callable[[float, float], float]] = {
    **dict.fromkeys(("toolway_active_runs", "toolway_active_runs_limit", "toolway_queued_requests"), operator.add),
    **dict.fromkeys(("process_resident_memory_bytes", "process_virtual_memory_bytes"), operator.add),
    **dict.fromkeys(("process_open_fds", "process_max_fds"), operator.add),
    **dict.fromkeys(("toolway_settings_usable", "toolway_source_up", "process_start_time_seconds"), min),
    "toolway_store_writable": min,
}
"""How the values of two workers make one. Any other gauge takes the greater."""


class Metrics(Collector):
    """Each metric is a function from its labels' values to one series.

    A service's name goes in `source`, since the Prometheus Operator sets `service` on all that it scrapes.
    """

    def __init__(self, gateway: "Gateway") -> None:
        self._gateway = gateway
        self.of_workers: Callable[[], Awaitable[bytes]] | None = None
        """Set where this process is one of several workers."""
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        counter, histogram = self._counter, self._histogram
        self.responses = counter("http_responses", "Responses, by the route's pattern", "route method status")
        self.shed = Counter("toolway_shed_requests", "Requests refused for lack of room", registry=self._registry)
        self.chats = counter("chat_requests", "Chat runs that came to rest", "agent door prompt_version outcome")
        self.chat_seconds = histogram(
            "chat_duration_seconds", "From a message or decision to the reply", "agent prompt_version", _MODEL_SECONDS
        )
        self.states = counter("state_changes", "Moves of a conversation into a state", "agent state")
        self.calls = counter("tool_calls", "Tool calls that ended", "agent source tool outcome status")
        self.call_seconds = histogram(
            "tool_call_duration_seconds", "Time to carry out a call, with retries", "source tool", _CALL_SECONDS
        )
        self.unknown_writes = counter("unknown_writes", "Writes that may or may not have happened", "source")
        self.parser_errors = counter("parser_errors", "Calls refused as invalid", "agent tool")
        self.repairs = counter("parser_repairs", "Repairs made to calls' arguments", "agent tool")
        self.approvals = counter("approvals", "Calls held for a person, and what became of them", "agent tool event")
        self.turns = counter("model_calls", "Model turns, each with its retries and failover", "agent model outcome")
        self.failed_attempts = counter("model_failed_attempts", "Requests to a model that failed", "model")
        self.early_stops = counter("early_stops", "Model turns closed at an invalid or forbidden call", "agent model")
        self.turn_seconds = histogram("model_call_duration_seconds", "Length of a model turn", "model", _MODEL_SECONDS)
        self.first_token_seconds = histogram(
            "model_first_token_seconds", "Wait for a turn's first text, reasoning or call", "model", _MODEL_SECONDS
        )
        self.tokens = counter("model_tokens", "Tokens read and written by models", "agent model direction")
        self.cached_tokens = counter("model_cached_tokens", "Input tokens read from a cache", "agent model")
        self.requests = counter("model_requests", "Requests to a model, each attempt apart", "agent model outcome")
        self.cost = counter("model_cost", "What requests cost, in the currency of the prices", "agent model")
        self.budget_refusals = counter("budget_refusals", "Times that a spent budget kept a model unasked", "budget")
        self.context_tokens = histogram("context_tokens", "Size of a model's input", "agent model", _TOKENS)
        self.shadows = counter("shadows", "Shadows that were compared or dropped", "agent candidate outcome")
        self.shadow_tokens = counter("shadow_tokens", "Tokens that shadows used", "agent model direction")
        self.shadow_cost = counter("shadow_cost", "What shadows cost, in the currency of the prices", "agent model")
        self.reloads = counter("catalog_reloads", "Loads and changes of a service's tools", "source")
        self.plans = counter("plans", "Plans that ended", "outcome")
        self.file_faults = counter("file_storage_faults", "Times that the storage of files failed", "operation")
        self.worker_restarts = Counter("toolway_worker_restarts", "Workers that were replaced", registry=self._registry)
        # Alerts need these from 0, since Prometheus sees no increase in a series that begins at 1.
        for series, kinds in ((self.plans, PlanOutcome), (self.file_faults, Operation), (self.budget_refusals, Holder)):
            for kind in get_args(kinds):
                series(kind)
        self.plans(PARTLY_DONE)
        self._is_writable = True
        self._backlogs: list[Backlog] = []

    async def measure_store(self) -> None:
        """This runs as a chore, since a scrape must not wait for a store that is down."""
        self._is_writable = await self._gateway.probe.fault() is None
        self._backlogs = [backlog for _, backlog in await self._gateway.webhooks.backlogs()]

    def text(self) -> bytes:
        return generate_latest(self)

    async def scraped(self) -> bytes:
        # With thousands of tools in use, this takes a while.
        return await (self.of_workers() if self.of_workers else asyncio.to_thread(self.text))

    def collect(self) -> Iterator[Metric]:
        for service in self._gateway.registry.catalog.services:
            # Prometheus sees no increase in a series that begins at 1, and the first of these matters.
            self.unknown_writes(service)
        for family in self._registry.collect():
            # In the text format these would be series of their own, nearly doubling the counters.
            family.samples = [sample for sample in family.samples if not sample.name.endswith("_created")]
            yield family
        yield from _gauges(self._gateway)
        yield from _disk_gauges(self._gateway)
        yield from _webhook_gauges(self._backlogs)
        yield GaugeMetricFamily("toolway_store_writable", "0 while the store takes no writes", self._is_writable)
        yield silent_workers(0)

    def _counter(self, name: str, meaning: str, labels: str) -> Callable[..., Counter]:
        return cache(Counter(f"toolway_{name}", meaning, labels.split(), registry=self._registry).labels)

    def _histogram(self, name: str, meaning: str, labels: str, buckets: Sequence[float]) -> Callable[..., Histogram]:
        made = Histogram(f"toolway_{name}", meaning, labels.split(), registry=self._registry, buckets=buckets)
        return cache(made.labels)


def _gauges(gateway: "Gateway") -> Iterator[Metric]:
    registry, settings_usable = gateway.registry, not gateway.settings_file.faults
    sources = list(registry.services.items())
    yield GaugeMetricFamily("toolway_active_runs", "Runs under way", gateway.runner.active)
    yield GaugeMetricFamily("toolway_active_runs_limit", "The most runs at once", gateway.settings.limits.active_runs)
    yield GaugeMetricFamily("toolway_loop_delay_seconds", "How late the event loop is", gateway.gate.delay.seconds)
    yield GaugeMetricFamily("toolway_queued_requests", "New work that waits to begin", gateway.gate.waiting)
    yield GaugeMetricFamily("toolway_settings_usable", "0 while the settings file is refused", settings_usable)
    is_failing = bool(gateway.settings.archive) and gateway.archiver.is_failing
    yield GaugeMetricFamily("toolway_archive_failing", "1 while the last pass of archiving has failed", is_failing)
    yield GaugeMetricFamily("toolway_catalog_tools", "Tools on offer", len(registry.catalog.entries))
    yield _gauge_by(
        "source",
        "toolway_source_up",
        "0 while a service's document cannot be read, or does not fit its settings",
        {name: bool(it.tools and not it.tools.faults and not it.error) for name, it in sources if it.tried.is_set()},
    )
    yield _gauge_by(
        "source",
        "toolway_service_breaker_open",
        "1 while calls to a service are paused",
        {name: source.bulkhead.is_failing for name, source in sources},
    )
    yield _gauge_by(
        "source",
        "toolway_tenant_breakers_open",
        "Tenants with an entry of their own whose calls to a service are paused",
        {name: sum(each.bulkhead.is_failing for each in it.instances.values()) for name, it in sources if it.instances},
    )
    yield _gauge_by(
        "model",
        "toolway_model_breaker_open",
        "1 while a model is passed over",
        {name: health != "ok" for name, health in gateway.models.health().items()},
    )


def _disk_gauges(gateway: "Gateway") -> Iterator[Metric]:
    if gateway.settings.store is None:
        with contextlib.suppress(OSError):
            disk = shutil.disk_usage(gateway.settings.data_dir)
            yield GaugeMetricFamily("toolway_store_disk_free_bytes", "Room left on SQLite's disk", disk.free)
            yield GaugeMetricFamily("toolway_store_disk_size_bytes", "The size of SQLite's disk", disk.total)


def _webhook_gauges(backlogs: Sequence[Backlog]) -> Iterator[Metric]:
    """A receiver is named by its place in the settings, since even the host of its URL can be a secret."""
    places, now = {str(place): backlog for place, backlog in enumerate(backlogs)}, time.time()
    waiting = {place: backlog.waiting for place, backlog in places.items()}
    ages = {place: max(now - (backlog.since or now), 0) for place, backlog in places.items()}
    yield _gauge_by("receiver", "toolway_webhooks_waiting", "Webhooks that have not been delivered", waiting)
    yield _gauge_by("receiver", "toolway_webhook_delay_seconds", "How long the oldest webhook has waited", ages)


def silent_workers(count: int) -> Metric:
    return GaugeMetricFamily("toolway_silent_workers", "Workers that did not answer this scrape", count)


def _gauge_by(label: str, name: str, meaning: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
