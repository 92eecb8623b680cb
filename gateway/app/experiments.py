"""Watches real messages: counts how each prompt version does, and starts, sheds and counts shadows."""

import asyncio
import random
from collections import Counter
from collections.abc import MutableMapping
from dataclasses import replace
from typing import TYPE_CHECKING, get_args

import structlog
from cachetools import TTLCache

from gateway.agent.shadows.replies import Replies
from gateway.agent.shadows.shadow import Shadow
from gateway.agent.shadows.unstored import UnloggedPipeline
from gateway.calls.prepared import Prepared
from gateway.domain.calls import Result, Scope
from gateway.domain.experiments import Drop, Outcome, Trial
from gateway.domain.usage import COST_DIGITS, UsageRecord
from gateway.models.pool import Models
from gateway.runs import events as ev
from gateway.runs.answers import schemas_for
from gateway.runs.comparisons import Side, ending
from gateway.runs.feed import Recorded
from gateway.store.conversations import scope_key
from gateway.store.experiments import Origin, Totals

if TYPE_CHECKING:
    from gateway.app.gateway import Gateway

log = structlog.get_logger()

_MOST_WATCHED, _LONGEST_RUN_SECONDS = 50_000, 3600
_NOT_THE_AGENTS_DOING = ("cancelled", "budget_exceeded", "overloaded")

_Key = tuple[str, str, str | None, str]


class Experiments:
    """Counts prompt versions and runs shadows, in memory: a run that another replica takes over is not counted."""

    def __init__(self, gateway: "Gateway") -> None:
        self.totals = Totals(gateway.database)
        self.models = Models(gateway.settings.models)
        """Shadows have a pool of their own, so that their failures open no breaker for real runs."""
        self.running: dict[asyncio.Task[None], Shadow] = {}
        self._gateway, self._stopping = gateway, False
        # A run that loses its lease leaves its entry behind.
        self._watched: MutableMapping[_Key, tuple[float, Shadow | None]] = TTLCache(_MOST_WATCHED, _LONGEST_RUN_SECONDS)

    def attach(self) -> None:
        self._gateway.runner.observers.append(self._on_event)
        self._gateway.pipeline.on_reply.append(self._on_reply)

    async def aclose(self) -> None:
        self._stopping = True
        for shadow in self.running.values():
            shadow.drop("stopping")
        await asyncio.gather(*self.running)
        await self.models.aclose()

    def obstacle(self, is_new: bool = False) -> Drop | None:
        """Why a shadow may not begin or go on. This is the one test of load."""
        runner, limits = self._gateway.runner, self._gateway.settings.limits
        if self._stopping or runner.draining:
            return "stopping"
        is_full = is_new and len(self.running) >= limits.active_shadows
        return "busy" if is_full or runner.gate.is_pressed or runner.active > max(1, limits.active_runs // 2) else None

    def _on_event(self, record: Recorded) -> None:
        state = record.conversation
        if state.exchange.is_direct or state.scope.stand_in:
            return
        if isinstance(record.event, ev.Asked):
            self._watched[_key(state.scope)] = record.at, self._choose(record)
        elif state.at_rest and (watched := self._watched.pop(_key(state.scope), None)):
            asked_at, shadow = watched
            real = Side(state, record.at - asked_at)
            if ending(state) in _NOT_THE_AGENTS_DOING:
                return
            trial = Trial(state.scope.agent or "", state.exchange.prompt_version or "")
            self.totals.add(state.scope.caller.tenant, trial, real.counts)
            if shadow:
                self._start(shadow, real)

    def _choose(self, record: Recorded) -> Shadow | None:
        state, settings = record.conversation, self._gateway.settings
        agent, caller = settings.agent(state.scope.agent), state.scope.caller
        if (wanted := agent.shadow) is None or random.random() >= wanted.share:
            return None
        key = scope_key(state.scope)
        requested = next((it for it in state.exchange.asked.answer_schemas if it != agent.answer_schema), None)
        candidate, origin = settings.agent(wanted.agent), Origin(key, state.seq, record.at)
        shadow = Shadow(wanted.agent, state, origin, Replies(), schemas_for(candidate, requested))
        shadow.drop(self.obstacle() if caller.has_any(candidate.roles) else "forbidden")
        return shadow

    def _on_reply(self, prepared: Prepared, result: Result) -> None:
        _, shadow = self._watched.get(_key(prepared.scope), (0, None))
        if shadow and not shadow.dropped:
            shadow.replies.note(prepared, result)

    def _start(self, shadow: Shadow, real: Side) -> None:
        shadow.drop(self.obstacle(is_new=True) if shadow.candidate in self._gateway.settings.agents else "broken")
        if shadow.dropped:
            self._count(shadow, shadow.dropped)
        else:
            task = asyncio.create_task(self._run(shadow, real))
            self.running[task] = shadow
            task.add_done_callback(self.running.pop)

    async def _run(self, shadow: Shadow, real: Side) -> None:
        gateway = self._gateway
        try:
            pipeline = UnloggedPipeline.like(gateway.pipeline, shadow.replies.note_own)
            agent = replace(gateway.agent, pipeline=pipeline, models=self.models)
            agent.on_usage.append(self._on_usage)
            outcome = shadow.dropped or await shadow.run(real, agent, gateway.results, self.obstacle)
        except Exception:
            log.exception("a shadow failed")
            outcome = "broken"
        self._count(shadow, outcome)

    def _count(self, shadow: Shadow, outcome: Outcome) -> None:
        scope = shadow.asked.scope
        self._gateway.metrics.shadows(scope.agent, shadow.candidate, outcome).inc()
        if outcome in get_args(Drop):
            trial = Trial(scope.agent or "", "", shadow.candidate)
            self.totals.add(scope.caller.tenant, trial, Counter([f"dropped.{outcome}"]))

    def _on_usage(self, scope: Scope, record: UsageRecord) -> None:
        metrics, labels = self._gateway.metrics, (scope.agent, record.model)
        metrics.shadow_tokens(*labels, "input").inc(record.used.input_tokens)
        metrics.shadow_tokens(*labels, "output").inc(record.used.output_tokens)
        metrics.shadow_cost(*labels).inc(record.used.cost / 10**COST_DIGITS)


def _key(scope: Scope) -> _Key:
    return scope.caller.tenant, scope.caller.user, scope.conversation, scope.trace.id
