"""Wires the layers of a gateway together, and starts and stops them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from gateway.agent.agent import Agent
from gateway.agent.briefing import Briefing
from gateway.agent.contents import grouped
from gateway.agent.scripts.workers import Workers
from gateway.agent.search.tools import ToolSearch
from gateway.app.archiver import Archiver
from gateway.app.erasure import ErasureWatch
from gateway.app.experiments import Experiments
from gateway.app.metrics import Metrics
from gateway.app.reloading import SettingsFile
from gateway.app.settings_file import settings_faults
from gateway.app.telemetry import observe
from gateway.app.webhooks import Webhooks
from gateway.auth.callers import Callers
from gateway.auth.issuer import Issuer
from gateway.auth.keys import KeyRing
from gateway.auth.rates import Rates
from gateway.auth.vault import Vault
from gateway.calls.cache import ReadCache
from gateway.calls.hooks import HookRunner, load_hooks
from gateway.calls.masks import masked
from gateway.calls.pipeline import Pipeline
from gateway.catalog.entries import Catalog
from gateway.catalog.registry import Registry, function_tools
from gateway.catalog.tools import Tools
from gateway.domain.calls import Call, Scope
from gateway.models.pool import Models
from gateway.runs import branches
from gateway.runs.approvals import Approvals
from gateway.runs.budgets import Budgets
from gateway.runs.conversations import Conversations
from gateway.runs.plans import Plans
from gateway.runs.results import StoredResults
from gateway.runs.runner import Runner
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.sources import user_memory
from gateway.sources.builtins import Builtins
from gateway.sources.interface import Tool
from gateway.sources.kubernetes.cluster import Cluster, check_access
from gateway.store.audit import ExecutionLog
from gateway.store.browser_tokens import BrowserTokens
from gateway.store.changes import ChangeLog
from gateway.store.conversations import LEASE_SECONDS, ConversationStore
from gateway.store.database import Database, StoreUnavailable
from gateway.store.experiments import Totals
from gateway.store.files import Files, object_bucket
from gateway.store.notices import ALL_APPROVALS
from gateway.store.opening import open_store
from gateway.store.outbox import Outbox
from gateway.store.probe import WriteProbe
from gateway.store.retention import delete_old
from gateway.store.usage import delete_old_usage, roll_up
from gateway.store.user_memory import UserMemory
from sidecar.capacity.byte_budget import ByteBudget

log = structlog.get_logger()

DRAIN_SECONDS = 20
_MEASURE_SECONDS = 15


class Gateway:
    """The running parts, from the bottom layer up. Doors use `conversations`, `approvals`, `plans` and `tools`."""

    def __init__(self, settings: Settings, database: Database, serving: bool) -> None:
        self.database = database
        self.settings_file = SettingsFile(settings)
        self.probe = WriteProbe(database)
        self.closing = contextlib.AsyncExitStack()
        """Unwound at shutdown, once the runs have drained."""
        self.doors: dict[str, Any] = {}
        """Whatever a door makes on first use and keeps, by its name."""
        redis = _redis_url(settings)
        self.keys = KeyRing(settings)
        self.changes = ChangeLog(database)
        self.models = Models(settings.models)
        # Whoever runs a command holds the settings, and so needs no credential.
        self.callers = Callers(settings.auth if serving else None, BrowserTokens(database))
        issuer = Issuer(settings.issuer, self.keys)
        self.hooks = HookRunner(load_hooks(settings))
        self.registry = Registry(settings, issuer, Path(settings.data_dir, "documents") if serving else None)
        self.registry.faults_beyond = lambda catalog: settings_faults(self.settings, catalog)
        self.cluster = Cluster(self.registry, lambda: self.settings)
        self.tools = Tools(self.registry, lambda: self.settings)
        self._rates = Rates(redis)
        self.request_bodies = ByteBudget(lambda: self.settings.limits.bytes_in_flight)
        """Requests have a budget apart from that of replies, since a request may wait for a reply."""
        self.files = Files(database, self.tools.settings)
        vault = Vault(self.keys.secrets_keys)
        self.pipeline = Pipeline(
            self.tools,
            self.hooks,
            self.callers.current_rights,
            self.files,
            vault,
            issuer,
            ReadCache(redis),
            ExecutionLog(database),
            self._rates,
        )
        self.search = ToolSearch(self.tools, self.pipeline.last_success)
        self.user_memory = UserMemory(database)
        self.budgets = Budgets(database, self.tools.settings)
        briefing = Briefing(self.tools, self.search, self.hooks)
        self.agent = Agent(self.pipeline, briefing, self.models, self.user_memory, self.budgets)
        self.runner = Runner(ConversationStore(database), self.tools.settings, self.agent.take, vault)
        self.gate, self.notices = self.runner.gate, self.runner.store.notices
        self.approvals = Approvals(self.tools, self.runner)
        self.conversations = Conversations(self.pipeline, self.runner, self.approvals, self.agent.admit)
        self.plans = Plans(self.conversations, self.pipeline)
        self.webhooks = Webhooks(Outbox(database), self.tools.settings)
        self.archiver = Archiver(database, self.files, self.tools.settings)
        self.experiments = Experiments(self)
        self.erasures = ErasureWatch(database, self._forget)
        self.metrics = Metrics(self)
        self.results = StoredResults(self.runner.store)
        self.scripts = Workers(self.pipeline, lambda scope: {"result_of": partial(self.results.body, scope)})
        builtins = Builtins(
            self._search,
            lambda scope: grouped(self.tools.offered(scope).values()),
            lambda name, scope: self.tools.find_offered(name, scope).tool,
            self.results.whole,
            self.scripts.run,
            lambda: self.settings.scripts.read_size,
        )
        self.tools.add_builtins(builtins.tools())
        memory_tools = user_memory.memory_tools(self.user_memory, lambda text: masked(self.settings.mask, text))
        self.tools.add_builtins(memory_tools, user_memory.POLICY)
        self.registry.on_change.append(self.search.refresh)
        self.runner.observers.append(lambda record: self.hooks.observe(record.conversation.scope, record.event))
        self.pipeline.on_record.append(self._tell_hooks)

    @property
    def settings(self) -> Settings:
        return self.settings_file.current

    async def apply(self, settings: Settings) -> None:
        """Take new settings whole, or raise SettingsError and change nothing."""
        hooks = self.hooks.hooks if settings.hooks == self.settings.hooks else load_hooks(settings)

        def check(catalog: Catalog) -> None:
            if faults := settings_faults(settings, catalog):
                raise SettingsError(faults)
            # This is the last step that can refuse the settings, so it may be the first to change anything.
            if settings.store:
                self.database.use_url(settings.store.get_secret_value())

        check_access(settings)
        objects = object_bucket(settings)
        async with self.cluster.changing:
            services, _ = self.cluster.services(settings)
            await self.registry.configure(services, function_tools(settings), check)
            self.settings_file.current, self.hooks.hooks, self.files.objects = settings, hooks, objects
        self.cluster.refresh()
        self.callers.configure(settings.auth)
        self.models.reconfigure(settings.models)
        self.experiments.models.reconfigure(settings.models)
        self.pipeline.cache.clear_local()
        self.changes.note_settings(settings)
        self.notices.wake([ALL_APPROVALS])
        self._rates.redis_url = _redis_url(settings)
        await self.pipeline.cache.use_redis(_redis_url(settings))

    async def delete_old(self) -> None:
        audit = self.settings.audit
        await delete_old(self.database, self.settings.retention, audit.keep_arguments, audit.retention)
        if retention := self.settings.retention:
            # What a budget still counts must not be given back.
            kept = max([retention, *(each.per for each in self.settings.budgets.allowances.values())])
            await delete_old_usage(self.database, kept)
        await self.files.sweep()
        await self.webhooks.give_up()

    async def _search(self, scope: Scope, query: str, limit: int, among: Iterable[str] | None) -> list[Tool]:
        return [entry.tool for entry in await self.search.search(scope, query, limit, among=among)]

    def _forget(self, was_erased: Callable[[str, str], bool]) -> None:
        self.pipeline.cache.forget(was_erased)
        self.notices.look_for_deletions()

    def _tell_hooks(self, scope: Scope, call: Call) -> None:
        if scope.agent is None:
            self.hooks.observe(scope, {"type": "called", "call": call})


def _redis_url(settings: Settings) -> str | None:
    return settings.redis.get_secret_value() if settings.redis else None


@contextlib.asynccontextmanager
async def open_gateway(settings: Settings, *, serving: bool = True) -> AsyncIterator[Gateway]:
    """A gateway for the length of a block. Its parts are closed in the reverse of the order below.

    Without `serving` it is for one command, which may run beside a gateway: it reads sources once and resumes nothing.
    """
    async with contextlib.AsyncExitStack() as stack:
        gateway = Gateway(settings, await stack.enter_async_context(open_store(settings, serving=serving)), serving)
        if serving:
            await stack.enter_async_context(observe(gateway))
        for part in (gateway.pipeline.executions, gateway.registry, gateway.pipeline.cache, gateway.models):
            stack.push_async_callback(part.aclose)
        stack.push_async_callback(gateway.scripts.aclose)
        stack.push_async_callback(gateway.webhooks.aclose)
        stack.push_async_callback(_last_flush, gateway.changes)
        stack.push_async_callback(_last_flush, gateway.experiments.totals)
        if not serving:
            await gateway.registry.read_once()
        chores = await _serve(gateway) if serving else []
        chores += [
            _repeat(gateway.runner.renew_leases, LEASE_SECONDS / 4),
            gateway.notices.serve(),
            gateway.gate.delay.watch(),
            gateway.hooks.tell_observers(gateway.agent.recall),
        ]
        stack.push_async_callback(_stop, [asyncio.create_task(chore) for chore in chores])
        stack.push_async_callback(gateway.hooks.flush)
        await stack.enter_async_context(gateway.closing)
        stack.push_async_callback(gateway.runner.drain, DRAIN_SECONDS)
        stack.push_async_callback(gateway.experiments.aclose)
        yield gateway


async def _serve(gateway: Gateway) -> list[Coroutine[Any, Any, None]]:
    """Start following the sources, and return the other chores of a gateway that serves."""
    registry = gateway.registry
    check_access(gateway.settings)
    if gateway.database.exclusive:
        await gateway.runner.store.release_all()
    gateway.changes.note_settings(gateway.settings)
    registry.on_change.append(partial(gateway.changes.note, "catalog"))
    gateway.experiments.attach()
    registry.watch()

    async def take_over() -> None:
        await registry.until_ready()  # A run that resumed before its tools are known would find them gone.
        await _repeat(gateway.runner.take_over, 0.5)

    async def measure() -> None:
        await asyncio.sleep(_MEASURE_SECONDS)  # The store has only just been opened, and a start has enough to do.
        await _repeat(gateway.metrics.measure_store, _MEASURE_SECONDS)

    return [
        gateway.cluster.follow(registry.expect() if gateway.settings.kubernetes else asyncio.Event()),
        take_over(),
        gateway.settings_file.follow(gateway.apply),
        _repeat(gateway.approvals.expire, 1),
        _repeat(partial(branches.report_all, gateway.runner), 1),
        _repeat(gateway.webhooks.keep_sending, 0.5),
        _repeat(gateway.changes.flush, 1),
        _repeat(gateway.experiments.totals.flush, 1),
        _repeat(partial(roll_up, gateway.database), 1),
        _repeat(gateway.delete_old, 60),
        _repeat(gateway.archiver.when_due, 1),
        _repeat(gateway.erasures.look, 1),
        measure(),
    ]


async def _repeat(chore: Callable[[], Awaitable[None]], seconds: float) -> None:
    """Do a chore for as long as the gateway runs, whatever goes wrong with one round."""
    while True:
        try:
            await chore()
        except StoreUnavailable as error:
            log.warning("the store is unavailable", cause=str(error))
        except Exception:
            log.exception("a chore failed")
        await asyncio.sleep(seconds)


async def _last_flush(waiting: ChangeLog | Totals) -> None:
    with contextlib.suppress(StoreUnavailable):
        await waiting.flush()


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
