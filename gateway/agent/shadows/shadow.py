"""Runs one shadow, once the real run has answered or paused, and stores how the two compare."""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import structlog

from gateway.agent.agent import Agent
from gateway.agent.shadows.replies import Replies
from gateway.agent.shadows.unstored import ShadowRun, StoreBefore
from gateway.calls.masks import Masker
from gateway.domain.calls import Scope
from gateway.domain.experiments import Drop, Outcome, Trial
from gateway.domain.secrets import joined
from gateway.domain.text import json_text
from gateway.runs import comparisons
from gateway.runs.comparisons import Json, Side
from gateway.runs.results import StoredResults
from gateway.runs.runner import Runner
from gateway.runs.state import Conversation
from gateway.store import experiments
from gateway.store.experiments import Comparison, Origin


@dataclass
class Shadow:
    """A message that was chosen for a candidate, with what the real run has made of it."""

    candidate: str
    asked: Conversation
    origin: Origin
    replies: Replies
    answer_schemas: tuple[Json, ...]
    dropped: Drop | None = None
    _thinking: asyncio.Task[None] | None = None

    def drop(self, why: Drop | None) -> None:
        if why and not self.dropped:
            self.dropped = why
            if self._thinking:
                self._thinking.cancel()

    async def run(
        self, real: Side, agent: Agent, results: StoredResults, obstacle: Callable[[], Drop | None]
    ) -> Outcome:
        """Before each request to a model, `obstacle` is asked whether there is a reason to drop the shadow."""
        structlog.contextvars.bind_contextvars(agent=self.candidate, shadow=True)
        pipeline, began = agent.pipeline, time.monotonic()
        store = StoreBefore(results.store.database, {call.id for call in real.state.exchange.calls})

        def before_request(is_stored: bool) -> None:
            self.drop(obstacle() if is_stored else "deleted")
            if self.dropped:
                raise asyncio.CancelledError

        stand_in = partial(self.replies.answer, self.drop)
        with pipeline.stand_ins.answering(replace(self.asked.scope, agent=self.candidate), stand_in) as scope:
            run = ShadowRun(
                store, self._as_asked_of(scope), self.origin, pipeline.vault, before_request, self.replies.reads
            )
            if pipeline.tools.remembers(scope):
                run.user_memory = _facts_before(
                    real, [fact.text for fact in await agent.user_memory.facts(scope.caller)]
                )
            self._thinking = asyncio.create_task(Runner(store, agent.settings, agent.take, pipeline.vault).advance(run))
            try:
                with results.also_of(run):
                    await self._thinking
                shadow = Side(run.conversation, time.monotonic() - began, self.replies.sources)
            except asyncio.CancelledError:
                self.dropped = self.dropped or "stopping"
            finally:
                self._thinking = None
                for read in run.early_reads.values():
                    read.cancel()
                await run.settle()
        if self.dropped or comparisons.ending(run.conversation) == "internal":
            return self.dropped or "broken"
        return await self._keep(real, shadow, agent, store)

    def _as_asked_of(self, scope: Scope) -> Conversation:
        """Without the setup, which holds the real agent's prompt and its choice of tools."""
        exchange = self.asked.exchange
        message = replace(exchange.asked, scope=scope, answer_schemas=self.answer_schemas)
        return replace(self.asked, latest=replace(exchange, asked=message), setup=None)

    async def _keep(self, real: Side, shadow: Side, agent: Agent, store: StoreBefore) -> Outcome:
        relays = {entry.name for entry in agent.pipeline.tools.builtins.values() if entry.only_relays}
        agrees, mask, now = comparisons.agree(real, shadow, relays), agent.settings().mask, time.time()
        ours, theirs = real.state.exchange, shadow.state.exchange
        hidden = joined([*self.replies.secrets, *(call.secrets for call in (*ours.calls, *theirs.calls))])
        shown = await asyncio.to_thread(comparisons.comparison, real, shadow, hidden, Masker(mask) if mask else None)
        scope, name = self.asked.scope, f"{experiments.id_at(now)}{secrets.randbelow(10**12):012}"
        trial = Trial(scope.agent or "", ours.prompt_version or "", self.candidate, theirs.prompt_version or "")
        row = Comparison(name, scope.caller.tenant, now, *trial, int(agrees), json_text(shown))
        counts = comparisons.compared(real, shadow, agrees)
        if not await store.database.run(lambda transaction: experiments.keep(transaction, self.origin, row, counts)):
            return "deleted"
        return "agreed" if agrees else "disagreed"


def _facts_before(real: Side, facts: list[str]) -> tuple[str, ...]:
    """The user's facts without the real run's changes, which the candidate would otherwise have no cause to make."""
    changes = {it.fact: it.kind for call in real.state.exchange.calls if call.result and (it := call.result.memory)}
    dropped = [fact for fact, kind in changes.items() if kind == "dropped"]
    return (*(fact for fact in facts if fact not in changes), *dropped)
