"""Wires the parts of a gateway together, and starts and stops them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from gateway.agent.desk import Desk
from gateway.agent.runner import Runner, repeat
from gateway.agent.steps import Steps
from gateway.auth.callers import Callers
from gateway.auth.rates import Rates
from gateway.calls.path import CallPath
from gateway.calls.registry import Registry
from gateway.calls.signing import Issuer
from gateway.keys import KeyRing
from gateway.models import Models
from gateway.settings.root import Settings
from gateway.store.changes import ChangeLog
from gateway.store.conversations import Conversations
from gateway.store.database import Database, StoreUnavailable
from gateway.store.executions import ExecutionLog
from gateway.store.opening import open_store
from gateway.store.retention import delete_old

DRAIN_SECONDS = 20


@dataclass(frozen=True)
class Gateway:
    desk: Desk
    steps: Steps
    keys: KeyRing
    callers: Callers
    database: Database
    closing: contextlib.AsyncExitStack
    """Unwound at shutdown, once the runs have drained."""
    doors: dict[str, Any] = field(default_factory=dict)
    """Whatever a door makes on first use and keeps, by its name."""

    @property
    def settings(self) -> Settings:
        return self.desk.settings()


@contextlib.asynccontextmanager
async def open_gateway(settings: Settings, *, serving: bool = True) -> AsyncIterator[Gateway]:
    """Without `serving`, for one command beside a running gateway: it reads sources once and resumes nothing."""
    async with contextlib.AsyncExitStack() as stack:
        database = await stack.enter_async_context(open_store(settings, serving=serving))
        store, executions = Conversations(database), ExecutionLog(database)
        stack.push_async_callback(executions.aclose)
        issuer = Issuer(settings.issuer, KeyRing(settings))
        registry, models = Registry(settings.services, issuer), Models(settings.models)
        stack.push_async_callback(registry.aclose)
        stack.push_async_callback(models.aclose)
        # Whoever runs a command holds the settings, and so needs no credential.
        callers = Callers(settings.auth if serving else None, database)
        path = CallPath(registry, issuer, lambda: settings, callers.current_rights)
        steps = Steps(lambda: settings, path, models, executions)
        runner = Runner(store, steps)
        rates = Rates(settings.redis.get_secret_value() if settings.redis else None)
        desk = Desk(lambda: settings, registry, path, runner, executions, rates)
        chores = [repeat(runner.renew_leases, store.lease_seconds / 4)]
        if serving:
            if database.exclusive:
                await store.abandon()
            changes = ChangeLog(database)
            stack.push_async_callback(_last_flush, changes)
            changes.note_settings(settings)
            registry.on_change.append(partial(changes.note, "catalog"))
            chores += [repeat(changes.flush, 1), repeat(lambda: delete_old(database, settings.retention), 60)]
            registry.watch(Path(settings.data_dir, "documents"))
            chores += [_resume_runs(registry, runner), repeat(desk.expire_approvals, 1)]
        else:
            await registry.read_once()
        stack.push_async_callback(_stop, [asyncio.create_task(chore) for chore in chores])
        closing = await stack.enter_async_context(contextlib.AsyncExitStack())
        stack.push_async_callback(runner.drain, DRAIN_SECONDS)
        yield Gateway(desk, steps, issuer.keys, callers, database, closing)


async def _resume_runs(registry: Registry, runner: Runner) -> None:
    # A run that resumed before its tools are known would find them gone.
    await registry.until_ready()
    await repeat(runner.resume_abandoned, 1)


async def _last_flush(changes: ChangeLog) -> None:
    with contextlib.suppress(StoreUnavailable):
        await changes.flush()


async def _stop(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
