"""The processes that scripts run in. Each script gets a new one, which has no files, network or environment."""

import asyncio
import contextlib
import os
import sys
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

from gateway.calls.pipeline import Pipeline
from gateway.calls.planning import PlanDraft
from gateway.domain.calls import Result, Scope
from gateway.domain.plans import MOST_STEPS
from gateway.domain.text import json_text
from gateway.sources.builtins import CODE
from gateway.sources.interface import CallContext

if TYPE_CHECKING:
    import pydantic_monty

    from gateway.agent.scripts.script import Function, Script

_LONGEST_TURN_SECONDS = 3600
_NICENESS = 10


class Workers:
    """Runs scripts, up to `scripts.workers` at once. Nothing is imported or started until the first."""

    def __init__(self, pipeline: Pipeline, functions: Callable[[Scope], dict[str, "Function"]]) -> None:
        self._pipeline, self._tools, self._functions = pipeline, pipeline.tools, functions
        self._pool: pydantic_monty.AsyncMonty | None = None
        self._opening = asyncio.Lock()
        self._running = Counter[bool]()  # By whether they are dry runs.
        self._freed = asyncio.Event()

    async def run(self, context: CallContext, code: str, atomic: bool) -> Result:
        settings, scope = self._tools.settings(), context.scope
        limits, zone = settings.scripts, settings.agent(scope.agent).timezone
        script = self._script(context, code, atomic)
        options: dict[str, Any] = {
            "limits": {
                "max_feed_duration_secs": limits.cpu_time,
                "max_memory": limits.memory,
                "max_suspensions": 10 * (limits.calls + MOST_STEPS),
            },
            "os_policy": {"sleep": "zero", "timezone": zone.key if zone else "utc"},
        }
        await context.begin()
        context.depart()
        started = False
        try:
            async with (
                asyncio.timeout(limits.timeout),
                self._turn(is_dry_run=scope.stand_in is not None),
                (await self._open()).checkout(**options) as session,
            ):
                started = True
                if session.worker_pid:
                    # A busy script then gives way to the gateway's streams.
                    with contextlib.suppress(OSError):
                        os.setpriority(os.PRIO_PROCESS, session.worker_pid, _NICENESS)
                return await script.run(session)
        except TimeoutError:
            cause = "took" if started else "waited for a worker (`scripts.workers`) for"
            return Result("failed", error=f"The script {cause} over {limits.timeout:g} s (`scripts.timeout`).")

    async def aclose(self) -> None:
        if self._pool:
            await self._pool.__aexit__(None, None, None)
            await asyncio.sleep(0.05)  # Its threads abort the process if it exits while they are still ending.

    def _script(self, context: CallContext, code: str, atomic: bool) -> "Script":
        from gateway.agent.scripts.script import Script
        from gateway.agent.scripts.writes import Writes

        settings, scope = self._tools.settings(), context.scope
        offered, replacements = self._tools.offered(scope), self._tools.catalog.replacements
        # A rule's script was written with the old names, and a rollout must not break it.
        rule_scripts = json_text([rule.arguments for rule in settings.agent(scope.agent).rules if rule.tool == CODE])
        if kept := [name for name in replacements if name in rule_scripts]:
            offered = {**offered, **{name: it for name, it in self._tools.usable(scope).items() if name in kept}}
        replaced = {old: new.name for old, new in replacements.items() if new.name in offered and old not in offered}
        writes = Writes(PlanDraft(self._pipeline, scope), offered, atomic)
        return Script(code, context, settings.scripts, self._functions(scope), writes, replaced)

    @contextlib.asynccontextmanager
    async def _turn(self, is_dry_run: bool) -> AsyncIterator[None]:
        """Waits for a place. The pool's own limit could not follow a reload. Dry runs have places of their own."""
        while self._running[is_dry_run] >= self._tools.settings().scripts.workers:
            self._freed.clear()
            await self._freed.wait()
        self._running[is_dry_run] += 1
        try:
            yield
        finally:
            self._running[is_dry_run] -= 1
            self._freed.set()

    async def _open(self) -> "pydantic_monty.AsyncMonty":
        import pydantic_monty

        async with self._opening:
            if self._pool is None:
                self._pool = await pydantic_monty.AsyncMonty(
                    min_processes=0,
                    max_processes=1024,
                    max_checkouts_per_worker=1,
                    execution_clock="cpu" if sys.platform == "linux" else "wall",
                    request_timeout=_LONGEST_TURN_SECONDS,
                ).__aenter__()
        return self._pool
