"""Turns what a gateway's parts report into metrics, spans and log lines."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ParamSpec

import structlog
from cachetools import LRUCache

from gateway.agent.turn import TurnReport
from gateway.app.metrics import PARTLY_DONE, Metrics
from gateway.app.tracing import Tracing
from gateway.domain.calls import Call, Scope
from gateway.domain.text import shorten
from gateway.domain.usage import COST_DIGITS, UsageRecord
from gateway.runs import events as ev
from gateway.runs.announcements import ended_plans
from gateway.runs.comparisons import ending
from gateway.runs.feed import Recorded
from gateway.runs.state import Conversation, Phase
from sidecar.proxy.spans import open_exporter

if TYPE_CHECKING:
    from gateway.app.gateway import Gateway

P = ParamSpec("P")

UNKNOWN = "(unknown)"
"""Stands in a label for any name that is not in the settings or the catalog."""

_MOST_RUNS = 50_000


@dataclass(slots=True)
class _Stretch:
    """The part of a run from a message or a decision to the next reply or pause."""

    started: float
    phase: Phase | None
    has_span: bool


class Telemetry:
    """Listens to a gateway's events, calls and model turns."""

    def __init__(self, gateway: "Gateway", metrics: Metrics, tracing: Tracing | None) -> None:
        self._gateway = gateway
        self._metrics = metrics
        self._tracing = tracing
        # Bind the logger once, or structlog builds a new one for each line.
        self._log = structlog.get_logger().bind()
        # The cache is bounded because a run that loses its lease leaves its entry behind.
        self._stretches: MutableMapping[tuple[str, str, str | None], _Stretch] = LRUCache(_MOST_RUNS)

    def attach(self) -> None:
        gateway = self._gateway
        gateway.runner.observers.append(self._harmless(self._on_event))
        gateway.runner.on_commit.append(self._harmless(self._on_commit))
        gateway.files.on_fault.append(lambda operation: self._metrics.file_faults(operation).inc())
        gateway.pipeline.on_record.append(self._harmless(self._on_call))
        gateway.registry.on_change.append(lambda service, *_: self._metrics.reloads(service).inc())
        gateway.agent.on_turn.append(self._harmless(self._on_turn))
        gateway.agent.on_usage.append(self._harmless(self._on_usage))
        gateway.budgets.on_refusal.append(lambda holder: self._metrics.budget_refusals(holder).inc())
        if self._tracing:
            gateway.pipeline.on_send.append(self._tracing.sending)

    def _harmless(self, observer: Callable[P, None]) -> Callable[P, None]:
        """No call or run may fail because it was watched, not even when the log's reader has gone."""

        def watch(*args: P.args, **kwargs: P.kwargs) -> None:
            try:
                observer(*args, **kwargs)
            except Exception:
                with contextlib.suppress(Exception):
                    self._log.exception("an observer failed")

        return watch

    def _agent(self, scope: Scope) -> str:
        if scope.agent is None:
            return ""
        return scope.agent if scope.agent in self._gateway.settings.agents else UNKNOWN

    def _service_and_tool(self, call: Call) -> tuple[str, str]:
        tools = self._gateway.tools
        entry = tools.catalog.entries.get(call.name) or tools.builtins.get(call.name)
        return (entry.service, entry.name) if entry else ("", UNKNOWN)

    def _on_event(self, record: Recorded) -> None:
        event, state = record.event, record.conversation
        self._follow_state(record)
        if isinstance(event, ev.CallEvent) and (call := state.call(event.call)):
            if step := _approval_step(event, call):
                self._metrics.approvals(self._agent(state.scope), self._service_and_tool(call)[1], step).inc()
            if isinstance(event, ev.Finished):
                self._on_call(state.scope, call)

    def _on_commit(self, records: Sequence[Recorded]) -> None:
        for _, plan in ended_plans(records):
            is_partial = plan.outcome == "failed" and "done" in plan.numbers
            self._metrics.plans(PARTLY_DONE if is_partial else plan.outcome).inc()

    def _follow_state(self, record: Recorded) -> None:
        event, state, scope = record.event, record.conversation, record.conversation.scope
        if state.exchange.is_direct or (state.at_rest and isinstance(event, ev.Finished | ev.Detached | ev.Reported)):
            return
        key = (scope.caller.tenant, scope.caller.user, scope.conversation)
        stretch = self._stretches.get(key)
        if isinstance(event, ev.Resumed):
            # The process that died took the span with it, unless a pause had already ended it.
            stretch = _Stretch(record.at, state.phase, not any(call.hold for call in state.exchange.calls))
        elif stretch is None or isinstance(event, ev.Asked | ev.Regenerated):
            stretch = _Stretch(record.at, None, isinstance(event, ev.Asked | ev.Regenerated))
        if stretch.phase != state.phase:
            stretch.phase = state.phase
            self._metrics.states(self._agent(scope), state.phase).inc()
        if state.at_rest:
            self._stretches.pop(key, None)
            self._on_rest(state, stretch, record.at)
        else:
            self._stretches[key] = stretch

    def _on_rest(self, state: Conversation, stretch: _Stretch, at: float) -> None:
        scope, outcome, version = state.scope, ending(state), state.exchange.prompt_version or ""
        agent, seconds = self._agent(scope), at - stretch.started
        self._metrics.chats(agent, scope.door, version, outcome).inc()
        if outcome not in ("expired", "cancelled"):
            self._metrics.chat_seconds(agent, version).observe(seconds)
        if self._tracing and stretch.has_span:
            self._tracing.run(scope, version, outcome, state.phase == "failed", stretch.started, at)
        self._log.info(
            "chat",
            trace=scope.trace.id,
            agent=scope.agent,
            conversation=scope.conversation,
            door=scope.door,
            prompt_version=version or None,
            outcome=outcome,
            ms=round(seconds * 1000),
        )

    def _on_call(self, scope: Scope, call: Call) -> None:
        metrics, result, agent = self._metrics, call.result, self._agent(scope)
        assert result
        service, tool = self._service_and_tool(call)
        metrics.calls(agent, service, tool, result.outcome, result.status or "").inc()
        if result.seconds and not result.cached:
            metrics.call_seconds(service, tool).observe(result.seconds)
        if result.outcome == "invalid":
            metrics.parser_errors(agent, tool).inc()
        elif result.outcome == "unknown":
            metrics.unknown_writes(service).inc()
        if call.repairs:
            metrics.repairs(agent, tool).inc(len(call.repairs))
        if self._tracing:
            self._tracing.call(scope, call, result, service, tool)
        self._log.info(
            "tool call",
            trace=scope.trace.id,
            agent=scope.agent,
            conversation=scope.conversation,
            tool=shorten(call.name, 64),
            call=call.id,
            outcome=result.outcome,
            status=result.status,
            ms=round(result.seconds * 1000),
        )

    def _on_usage(self, scope: Scope, record: UsageRecord) -> None:
        metrics, used, labels = self._metrics, record.used, (self._agent(scope), record.model)
        metrics.requests(*labels, record.outcome).inc()
        metrics.tokens(*labels, "input").inc(used.input_tokens)
        metrics.tokens(*labels, "output").inc(used.output_tokens)
        metrics.cached_tokens(*labels).inc(used.cached_tokens)
        metrics.cost(*labels).inc(used.cost / 10**COST_DIGITS)

    def _on_turn(self, report: TurnReport) -> None:
        metrics, agent = self._metrics, self._agent(report.scope)
        model, usage = report.finish.model, report.finish.usage
        metrics.turns(agent, model, report.outcome).inc()
        metrics.turn_seconds(model).observe(report.seconds)
        for name in report.failed_attempts:
            metrics.failed_attempts(name).inc()
        if report.first_chunk_seconds is not None:
            metrics.first_token_seconds(model).observe(report.first_chunk_seconds)
        if report.outcome == "stopped":
            metrics.early_stops(agent, model).inc()
        # Usage is summed over attempts, so only that of a single one is the size of a context.
        if usage.input_tokens and not report.failed_attempts:
            metrics.context_tokens(agent, model).observe(usage.input_tokens)
        if self._tracing:
            self._tracing.turn(report, self._gateway.settings.models.get(model))


def _approval_step(event: ev.CallEvent, call: Call) -> str | None:
    match event:
        case ev.Held():
            return "requested"
        case ev.Decided(decision=decision):
            return "approved" if decision.approved else "denied"
        case ev.Finished(result=result) if call.hold and not call.decision:
            return "expired" if result.outcome == "expired" else "withdrawn"
    return None


@contextlib.asynccontextmanager
async def observe(gateway: "Gateway") -> AsyncIterator[None]:
    exporter = open_exporter("toolway")
    Telemetry(gateway, gateway.metrics, Tracing(exporter) if exporter else None).attach()
    try:
        yield
    finally:
        if exporter:
            await asyncio.to_thread(exporter.close)
