"""A gateway that keeps and sends nothing, and one trial of a case on it."""

import asyncio
import contextlib
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gateway.agent.turn import TurnReport
from gateway.app.gateway import Gateway, open_gateway
from gateway.auth.keys import key_path
from gateway.calls.secrets import revealed
from gateway.catalog import policy
from gateway.catalog.building import did_you_mean
from gateway.domain.calls import Call, Scope
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.domain.trace import new_trace
from gateway.domain.usage import Used
from gateway.evaluation.cases import Case
from gateway.evaluation.judging import SeenCall, failures
from gateway.evaluation.replies import Replies
from gateway.runs.approvals import Verdict
from gateway.runs.conversations import NO_MODEL
from gateway.runs.state import Exchange
from gateway.settings.base import SettingsError
from gateway.settings.budgets import BudgetSettings
from gateway.settings.root import Settings
from gateway.store.conversations import scope_key


@dataclass(frozen=True)
class Variant:
    """One set-up under test. A comparison has two."""

    label: str
    caller: Caller
    agent: str
    """The caller and the agent of each case that names none of its own."""
    only_agent: str | None = None
    """The agent for every case, whichever the case names."""
    model: str | None = None
    prompt: str | None = None


@dataclass(frozen=True)
class Trial:
    """One run of one case."""

    failures: Sequence[str]
    error: str | None
    """Why it could not be judged."""
    calls: Sequence[SeenCall]
    answer: str
    corrections: int
    repairs: int
    used: Sequence[Used]
    seconds: float

    @property
    def outcome(self) -> Literal["passed", "failed", "error"]:
        return "error" if self.error else "failed" if self.failures else "passed"


@dataclass
class _Notes:
    """What a trial's events do not say."""

    nested: list[Call] = field(default_factory=list)
    used: list[Used] = field(default_factory=list)
    model_failed: bool = False


class Bench:
    """Runs the cases of one variant, several at once if need be."""

    def __init__(self, gateway: Gateway, variant: Variant, live_reads: bool) -> None:
        self.gateway, self.variant, self._live_reads = gateway, variant, live_reads
        self._notes: dict[str | None, _Notes] = {}
        # These hooks change no result, and may tell other systems of writes that never happened.
        gateway.hooks.hooks["on_event"] = []
        gateway.pipeline.on_record.append(lambda scope, call: self._notes_of(scope).nested.append(call))
        gateway.agent.on_usage.append(lambda scope, record: self._notes_of(scope).used.append(record.used))
        gateway.agent.on_turn.append(self._note_turn)

    def scope_of(self, case: Case) -> Scope:
        """Raises SettingsError if the case cannot be run here."""
        settings, variant, usual = self.gateway.settings, self.variant, self.variant.caller
        roles = usual.roles if case.roles is None else case.roles
        caller = Caller(case.user or usual.user, case.tenant or usual.tenant, roles, claims=case.claims)
        name = variant.only_agent or case.agent or variant.agent
        if (agent := settings.agents.get(name)) is None:
            raise SettingsError(f"there is no agent named {name!r}{did_you_mean(name, settings.agents)}")
        if not caller.has_any(agent.roles):
            raise SettingsError(f"the agent {name} needs the role {' or '.join(agent.roles)}: give `roles` or --role")
        if not agent.rules and not settings.models_of(agent):
            raise SettingsError(NO_MODEL)
        # Left to chance, one run would mix the versions.
        version = variant.prompt or max(agent.versions, key=lambda each: agent.versions[each].weight)
        if version not in agent.versions:
            raise SettingsError(f"the agent {name} has no prompt {version!r}, only {', '.join(agent.versions)}")
        return Scope(caller, "cli", new_trace(), name, str(uuid.uuid4()), version, alone=True)

    async def run(self, case: Case) -> Trial:
        replies, started = Replies(case.replies, self._live_reads), time.monotonic()
        exchanges: list[Exchange] = []
        with self.gateway.pipeline.stand_ins.answering(self.scope_of(case), replies) as scope:
            notes = self._notes[scope.stand_in] = _Notes()
            try:
                for message in case.say:
                    exchanges.append(await self._say(replace(scope, trace=new_trace()), message, case.approve))
                    if error := _error_in(exchanges[-1], notes):
                        break
            except Problem as problem:
                error = problem.detail
            except asyncio.CancelledError:
                # Or the gateway would wait for the model's answer before it closes.
                await self.gateway.conversations.cancel(scope_key(scope))
                raise
            finally:
                del self._notes[scope.stand_in]
        return self._trial(case, exchanges, notes, replies, error, time.monotonic() - started)

    def _trial(
        self, case: Case, exchanges: list[Exchange], notes: _Notes, replies: Replies, error: str | None, seconds: float
    ) -> Trial:
        own = [call for exchange in exchanges for call in exchange.calls]
        calls = [self._seen(call, replies.values.get(call.id)) for call in _with_nested(own, notes.nested)]
        answers = [exchange.answer for exchange in exchanges if exchange.answer]
        answer = answers[-1].text if answers else ""
        gave_up = [f"the agent gave up at `{it.stop}`" for it in answers if it.stop in ("max_steps", "max_corrections")]
        gave_up += [each.failure.detail for each in exchanges if each.failure]
        unfinished = [f"the case has a `todo`: {case.todo}"] if case.todo else []
        turns = [step.spoke for each in exchanges for step in each.steps if step.spoke]
        return Trial(
            failures=[] if error else [*unfinished, *failures(case.expect, calls, answer), *gave_up],
            error=error,
            calls=calls,
            answer=answer,
            corrections=sum(call.outcome == "invalid" for call in own) + sum(bool(turn.correction) for turn in turns),
            repairs=sum(bool(call.repairs) for call in own),
            used=notes.used,
            seconds=seconds,
        )

    async def _say(self, scope: Scope, message: str, approve: bool) -> Exchange:
        """Sends the message, and decides each held call. It bypasses the doors, where `expose` would hide arguments."""
        gateway = self.gateway
        state = await gateway.runner.rest(await gateway.conversations.ask(scope, message))
        while held := [(call.id, _approver(scope.caller, call)) for call in state.calls if call.waiting]:
            approver = held[0][1]
            verdicts = {call_id: Verdict(approve) for call_id, who in held if who == approver}
            state = await gateway.runner.rest(await gateway.approvals.decide(approver, "cli", verdicts))
        return state.exchange

    def _seen(self, call: Call, values: dict[str, Any] | None) -> SeenCall:
        relays = any(it.name == call.name and it.only_relays for it in self.gateway.tools.builtins.values())
        outcome, error = call.outcome or "pending", call.result.error if call.result else None
        values = revealed(call).arguments if values is None else values
        return SeenCall(call.name, call.arguments, outcome, call.hold is not None, error, relays, values)

    def _notes_of(self, scope: Scope) -> _Notes:
        return self._notes.get(scope.stand_in) or _Notes()

    def _note_turn(self, report: TurnReport) -> None:
        self._notes_of(report.scope).model_failed |= report.outcome == "failed"


@contextlib.asynccontextmanager
async def open_bench(settings: Settings, variant: Variant, live_reads: bool) -> AsyncIterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="toolway-eval-") as folder:
        async with open_gateway(_throwaway(settings, variant, folder, live_reads), serving=False) as gateway:
            yield Bench(gateway, variant, live_reads)


def _throwaway(settings: Settings, variant: Variant, folder: str, live_reads: bool) -> Settings:
    """The same agents and policy, with nothing that outlives the folder or is shared with a real gateway."""
    agents = settings.agents
    if variant.model:
        if variant.model not in settings.models:
            raise SettingsError(f"`models` has none named {variant.model!r}, only {', '.join(settings.models)}")
        agents = {name: agent.model_copy(update={"model": (variant.model,)}) for name, agent in agents.items()}
    # A service trusts only the real key.
    signs = live_reads and (settings.signing_key or key_path(settings).exists())
    changes = {
        **dict.fromkeys(("store", "redis", "files", "archive")),
        "data_dir": folder,
        "signing_key": str(key_path(settings)) if signs else None,
        "webhooks": (),
        "budgets": BudgetSettings(),
        "limits": settings.limits.model_copy(update={"per_user": None, "per_tenant": None}),
        "agents": agents,
    }
    return settings.model_copy(update=changes)


def _approver(requester: Caller, call: Call) -> Caller:
    """The requester if they may approve the call, and else a made-up person who may."""
    hold = call.hold
    assert hold
    if policy.why_not_approver(requester, requester, hold) is None:
        return requester
    roles = (*hold.roles, *(hold.undo.roles if hold.undo else ()))
    user = f"approver of {requester.user}" if hold.roles or hold.second_person else requester.user
    return Caller(user, requester.tenant, roles)


def _error_in(exchange: Exchange, notes: _Notes) -> str | None:
    """An answer that does not fit its schema is the agent's own failure."""
    if exchange.failure and exchange.failure.code != "invalid_answer":
        return exchange.failure.detail
    if notes.model_failed or (exchange.answer and exchange.answer.fallback):
        return "The model is unavailable, and the agent's fallback answered."
    return None


def _with_nested(own: Sequence[Call], nested: Sequence[Call]) -> Iterator[Call]:
    """Each call, and then those that it made. A result lists only the first of a long script's."""
    parents = {made.id: call.id for call in own if call.result for made in call.result.calls}
    children: dict[str | None, list[Call]] = {}
    parent = None
    for call in nested:
        children.setdefault(parent := parents.get(call.id, parent), []).append(call)
    yield from children.get(None, ())
    for call in own:
        yield from (call, *children.get(call.id, ()))
