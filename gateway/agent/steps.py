"""What a run does in each phase."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway import templates
from gateway.agent import events as ev
from gateway.agent import rules
from gateway.agent.calling import run_calls
from gateway.agent.phrases import phrase
from gateway.agent.prompting import build_prompt
from gateway.agent.run import Run
from gateway.agent.state import Exchange
from gateway.agent.turn import TurnReader
from gateway.calls.listing import tool_spec
from gateway.calls.path import CallPath, short_or_full_name
from gateway.calls.values import Refusal, Scope
from gateway.models import Models
from gateway.models.types import ModelError, Prompt
from gateway.settings.agents import AgentSettings
from gateway.settings.root import Settings
from gateway.store.executions import ExecutionLog, execution

NO_MODEL = (
    "No model is set. Start the gateway with --model NAME --model-url URL, "
    "or add `models: {default: {name: NAME, url: URL}}` to toolway.yaml."
)


@dataclass
class Steps:
    settings: Callable[[], Settings]
    path: CallPath
    models: Models
    executions: ExecutionLog
    prompt_observers: list[Callable[[Scope, Prompt], None]] = field(default_factory=list)

    def agent(self, scope: Scope) -> AgentSettings:
        """Direct calls, and runs whose agent has left the settings, get the defaults."""
        return self.settings().agents.get(scope.agent or "") or AgentSettings()

    async def take(self, run: Run) -> None:
        match run.conversation.phase:
            case "planning":
                self._plan(run)
            case "thinking":
                await self._think(run)
            case "calling":
                await run_calls(run, self.path, self.settings().approval_expiry)
                if not run.conversation.at_rest:
                    run.add(self._after_calls(run))
            case "answering":
                run.add(ev.Answered())

    def _plan(self, run: Run) -> None:
        agent, message = self.agent(run.scope), run.conversation.exchange.asked.text
        context = _template_context(run)
        exchange = run.conversation.exchange
        if exchange.rule:
            run.add(self._after_calls(run))
        elif not exchange.steps and (matched := rules.match_rule(agent.rules, message)):
            rule, groups = matched
            if rule.tool is None:
                run.add(ev.Drafted(templates.render(rule.reply, context | groups), "rule"))
                return
            name = short_or_full_name(rule.tool, self.path.offered(run.scope))
            call, checked = self.path.check(name, rules.arguments_text(rule, groups, context), run.scope)
            run.add(ev.Requested((call,), ev.RuleMatch(rule.reply, groups)))
            if isinstance(checked, Refusal):
                run.add(ev.Finished(call.id, checked.result))
        elif self.settings().models_of(agent):
            setup = ev.Setup(templates.render(agent.prompt, context))
            run.add(ev.Thinking(None if setup == run.conversation.setup else setup))
        else:
            run.add(ev.Drafted(rules.help_text(agent.rules, message) if agent.rules else NO_MODEL, "gateway"))

    async def _think(self, run: Run) -> None:
        await run.commit()
        scope, started = run.scope, time.monotonic()
        prompt = build_prompt(run.conversation, [tool_spec(entry) for entry in self.path.offered(scope)])
        for observer in self.prompt_observers:
            observer(scope, prompt)
        turn = TurnReader(run, self.path, lambda call: self.executions.record(execution(call, scope, run.key)))
        try:
            async with self.models.stream(self.settings().models_of(self.agent(scope)), prompt) as stream:
                async for chunk in stream:
                    if not turn.take(chunk):
                        break
        except BaseException as error:
            turn.drop_calls()
            if turn.text:
                run.add(ev.Spoke(turn.text, seconds=time.monotonic() - started))
            if not isinstance(error, ModelError):
                raise
            run.add(ev.Failed("model_unavailable", str(error)))
            return
        finish = stream.finish
        seconds = time.monotonic() - started
        run.add(ev.Spoke(turn.text, turn.reasoning, finish.opaque, finish.usage, finish.model, seconds))
        if calls := turn.conclude(finish.reason):
            run.add(*calls)
        elif finish.reason == "refused" and not turn.text:
            run.add(ev.Drafted(phrase("refused", run.conversation.exchange.asked.text), "gateway", "refused"))
        else:
            run.add(ev.Drafted(turn.text, "model", "complete" if finish.reason == "stopped" else finish.reason))

    def _after_calls(self, run: Run) -> ev.Event:
        exchange, agent = run.conversation.exchange, self.agent(run.scope)
        message = exchange.asked.text
        if run.scope.agent is None:
            return ev.Drafted("", "gateway")
        if exchange.rule:
            text = rules.reply(exchange.rule, exchange.calls[0], message, _template_context(run))
            return ev.Drafted(text, "rule")
        if _bad_turns_in_a_row(exchange) > agent.max_corrections:
            return ev.Drafted(phrase("max_corrections", message), "gateway", "max_corrections")
        if len(exchange.steps) - exchange.steps_kept >= agent.max_steps:
            return ev.Drafted(phrase("max_steps", message, count=agent.max_steps), "gateway", "max_steps")
        return ev.Thinking()


def _template_context(run: Run) -> dict[str, Any]:
    caller = run.scope.caller
    return {"user": caller.user, "tenant": caller.tenant}


def _bad_turns_in_a_row(exchange: Exchange) -> int:
    bad = (
        any(call.result and call.result.outcome in ("invalid", "withdrawn") for call in step.calls)
        for step in reversed(exchange.steps)
    )
    return len(list(itertools.takewhile(bool, bad)))
