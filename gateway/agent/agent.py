"""What a run does in each phase: follow a rule, ask the model, carry out calls, answer."""

import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from gateway.agent import answers, recent_answers, rules, spending
from gateway.agent.answer_text import AnswerWatch
from gateway.agent.briefing import Briefing
from gateway.agent.meter import RunMeter
from gateway.agent.pictures import latest_pictures
from gateway.agent.prompt import Budget, Pictures, budget_of
from gateway.agent.turn import TurnReader, TurnReport
from gateway.calls.pipeline import Pipeline
from gateway.catalog.tools import short_or_full_name
from gateway.domain.calls import CallRejected, Scope
from gateway.domain.extensions import Refused
from gateway.domain.trace import span_in
from gateway.domain.usage import UsageRecord
from gateway.models.pool import Models
from gateway.models.retries import Refit
from gateway.models.types import Finish, ModelError, Prompt, Shortage, estimate_tokens
from gateway.runs import events as ev
from gateway.runs.answers import held_to_schemas
from gateway.runs.budgets import Budgets, BudgetSpent, budget_problem
from gateway.runs.conversations import NO_MODEL
from gateway.runs.phrases import phrase
from gateway.runs.plan import Plan
from gateway.runs.run import Run, patiently
from gateway.runs.state import Exchange
from gateway.runs.steps import Steps
from gateway.settings import templates
from gateway.settings.agents import AgentSettings
from gateway.settings.models import ModelSettings
from gateway.store.user_memory import UserMemory


@dataclass
class Agent:
    """Takes a run's next step, according to its phase."""

    pipeline: Pipeline
    briefing: Briefing
    models: Models
    user_memory: UserMemory
    budgets: Budgets

    def __post_init__(self) -> None:
        self.settings = self.pipeline.tools.settings
        self.on_prompt: list[Callable[[Scope, Prompt], None]] = []
        self.on_turn: list[Callable[[TurnReport], None]] = []
        self.on_usage: list[Callable[[Scope, UsageRecord], None]] = []

    async def admit(self, run: Run) -> None:
        """Refuse a message that needs a model while a budget is spent, so that a stream too gets its 429."""
        conversation = run.conversation
        if not self.budgets.are_set or conversation.phase != "planning":
            return
        if self._model_names(run.scope) and spending.is_refusable(conversation, self._agent(run.scope)):
            try:
                await self.budgets.check(run.scope.caller)
            except BudgetSpent as spent:
                raise budget_problem(spent.failure(conversation.exchange.asked.text)) from None

    async def take(self, run: Run) -> None:
        """Add the events of one step. The runner calls this until the run comes to rest."""
        if run.user_memory is None:
            await self._recall(run)
        match run.conversation.phase:
            case "planning":
                await self._plan(run)
            case "thinking":
                await self._think(run)
            case "calling":
                await self._call(run)
            case "answering":
                if self._agent(run.scope).fallback.recent_answer:
                    recent_answers.keep(run)
                run.add(ev.Answered())

    async def _recall(self, run: Run) -> None:
        if self.pipeline.tools.remembers(run.scope):
            run.user_memory = await patiently(partial(self.recall, run.scope))

    async def recall(self, scope: Scope) -> tuple[str, ...]:
        """The facts about this user, if they have a memory with this agent."""
        facts = await self.user_memory.facts(scope.caller) if self.pipeline.tools.remembers(scope) else []
        return tuple(fact.text for fact in facts)

    def _agent(self, scope: Scope) -> AgentSettings:
        return self.settings().agent(scope.agent)

    def _model_names(self, scope: Scope) -> Sequence[str]:
        return self.settings().models_of(self._agent(scope))

    def _budget(self, scope: Scope, *also: ModelSettings) -> Budget:
        return budget_of([*self.models.sized(self._model_names(scope)), *also])

    def _refuse_if_too_long(self, run: Run) -> bool:
        """Some servers silently drop the start of an oversized request, which holds the prompt."""
        asked = run.conversation.exchange.asked
        tokens = estimate_tokens(asked.text + answers.instructions(asked.answer_schemas))
        if too_long := tokens > self._budget(run.scope).window:
            _add(run, ev.Drafted(phrase("too_long", asked.text), "gateway", "refused"))
        return too_long

    async def _plan(self, run: Run) -> None:
        agent, exchange = self._agent(run.scope), run.conversation.exchange
        if exchange.rule:
            _add(run, self._after_calls(run))
        elif not exchange.steps and await self._follow_rule(run, as_fallback=False):
            return
        elif self._model_names(run.scope):
            if self._refuse_if_too_long(run):
                return
            try:
                run.add(await self.briefing.open(run.conversation, run.scope, agent, self._budget(run.scope)))
            except Refused as refusal:
                _add(run, ev.Drafted(str(refusal), "gateway", "refused"))
        else:
            text = rules.help_text(agent.rules, exchange.asked.text) if agent.rules else NO_MODEL
            _add(run, ev.Drafted(text, "gateway"))

    async def _follow_rule(self, run: Run, as_fallback: bool) -> bool:
        """False if no rule matches the message."""
        scope, context = run.scope, self.briefing.template_context(run.scope)
        candidates = [rule for rule in self._agent(scope).rules if rule.only_as_fallback == as_fallback]
        if not (matched := rules.match_rule(candidates, run.conversation.exchange.asked.text)):
            return False
        rule, groups = matched
        match = ev.RuleMatch(rule.reply, groups, rule.remember, as_fallback)
        if rule.steps:
            _add(run, *await rules.plan_events(self.pipeline, scope, rule, match, context))
            return True
        if rule.tool is None:
            rules.remember(match, context | groups, scope.memory)
            text = templates.render(rule.reply, context | groups)
            _add(run, ev.Drafted(text, "rule", fallback="rules" if as_fallback else None))
            return True
        name = short_or_full_name(rule.tool, self.pipeline.tools.usable(scope).values())
        call, checked = await self.pipeline.check(name, rules.arguments_text(rule, groups, context), scope)
        # Groups are always text, so reading "42" as a number is no repair worth reporting.
        run.add(ev.Requested((replace(call, repairs=()),), rules.without_secrets(match, [call])))
        if isinstance(checked, CallRejected):
            run.add(ev.Finished(call.id, checked.result))
        else:
            run.prepared[call.id] = checked
        return True

    async def _think(self, run: Run) -> None:
        await run.commit()
        pictures = await latest_pictures(run.conversation, self.pipeline.files, self._budget(run.scope))
        started, prompt = time.monotonic(), self._prompt(run, pictures)
        schemas = run.conversation.exchange.asked.answer_schemas
        watch = AnswerWatch(schemas[0], bool(prompt.tools)) if schemas else None
        holds_text = bool(watch or self.pipeline.hooks.hooks["check_answer"])
        turn = TurnReader(run, self.pipeline, holds_text, watch)
        try:
            finish = await self._read_turn(run, prompt, turn, partial(self._prompt, run, pictures))
            await self._conclude(run, turn, finish, time.monotonic() - started)
        except BaseException as error:
            turn.drop_calls()
            if turn.text and not holds_text:
                run.add(ev.ModelResponded(turn.text, seconds=time.monotonic() - started))
            if isinstance(error, BudgetSpent):
                return await self._stop_at_budget(run, error)
            if not isinstance(error, ModelError):
                raise
            # The server's refusal may only now have shown how small its window is.
            refused = not run.conversation.exchange.steps and self._refuse_if_too_long(run)
            if not refused and not await self._fall_back(run):
                # A 503 invites a repeat, which is harmless only while nothing was written.
                may_repeat = isinstance(error, Shortage) and not spending.has_acted(run.conversation.exchange)
                run.add(ev.Failed("overloaded" if may_repeat else "model_unavailable", str(error)))

    async def _stop_at_budget(self, run: Run, spent: BudgetSpent) -> None:
        exchange = run.conversation.exchange
        failure = spent.failure(exchange.asked.text)
        if spending.has_acted(exchange):
            _add(run, spending.answer_after_acting(exchange, failure))
        elif not await self._follow_rule(run, as_fallback=True):
            run.add(failure)

    def _prompt(self, run: Run, pictures: Pictures, *smaller: ModelSettings) -> Prompt:
        prompt = self.briefing.prompt(run.conversation, run.scope, self._budget(run.scope, *smaller), pictures)
        for observer in self.on_prompt:
            observer(run.scope, prompt)
        return prompt

    async def _read_turn(self, run: Run, prompt: Prompt, turn: TurnReader, refit: Refit) -> Finish:
        meter = RunMeter(run, self.budgets, self.on_usage)
        stream = self.models.stream(self._model_names(run.scope), prompt, refit, meter)
        started, clock, outcome = time.time(), time.monotonic(), "cancelled"
        try:
            async with stream:
                async for chunk in stream:
                    if not turn.take(chunk):
                        break
            outcome = stream.finish.reason
        except Exception as error:
            outcome = "budget_exceeded" if isinstance(error, BudgetSpent) else "failed"
            raise
        finally:
            assert prompt.traceparent
            report = TurnReport(
                run.scope,
                span_in(prompt.traceparent),
                outcome,
                stream.finish,
                tuple(stream.failed_attempts),
                started,
                time.monotonic() - clock,
                turn.first_chunk_at and turn.first_chunk_at - clock,
            )
            for observer in self.on_turn:
                observer(report)
        return stream.finish

    async def _conclude(self, run: Run, turn: TurnReader, finish: Finish, seconds: float) -> None:
        if turn.answer:
            agent = self._agent(run.scope)
            run.add(*await answers.conclude(run, turn, finish, seconds, agent, self.pipeline.hooks))
            return
        refusal = None
        try:
            text = turn.text and await self.pipeline.hooks.check_answer(run.scope, turn.text)
        except Refused as refused:
            text, refusal = "", str(refused)
        calls = await turn.conclude(finish.reason)
        # A provider's own record of the turn holds the text as it was written.
        opaque = turn.storable(finish.opaque) if text == turn.text else None
        run.add(ev.ModelResponded(text, turn.reasoning, opaque, finish.usage, finish.model, seconds))
        if calls:
            run.add(*calls)
        elif refusal is not None or (finish.reason == "refused" and not text):
            refusal = refusal or phrase("refused", run.conversation.exchange.asked.text)
            run.add(ev.Drafted(refusal, "gateway", "refused"))
        else:
            run.add(ev.Drafted(text, "model", "complete" if finish.reason == "stopped" else finish.reason))

    async def _fall_back(self, run: Run) -> bool:
        """False if no fallback applies. None does after a write: a stock answer would hide it, or a rule repeat it."""
        agent, exchange = self._agent(run.scope), run.conversation.exchange
        fallback = agent.fallback
        if any(call.intent for call in exchange.calls):
            return False
        if await self._follow_rule(run, as_fallback=True):
            return True
        seconds = fallback.recent_answer
        if seconds and (recent := await recent_answers.find(run, seconds)):
            _add(run, recent)
        elif fallback.reply:
            text = templates.render(fallback.reply, self.briefing.template_context(run.scope))
            _add(run, ev.Drafted(text, "gateway", fallback="reply"))
        elif fallback.rules:
            _add(run, ev.Drafted(rules.help_text(agent.rules, exchange.asked.text), "gateway", fallback="rules"))
        return run.conversation.phase != "thinking"

    async def _call(self, run: Run) -> None:
        exchange = run.conversation.exchange
        for_model = not exchange.is_direct and exchange.rule is None
        tokens = self._budget(run.scope).result(len(exchange.steps[-1].own_calls)) if for_model else None
        await Plan(run, Steps(run, self.pipeline, tokens)).proceed()
        if any(call.result and call.result.memory for call in run.conversation.calls):
            await self._recall(run)
        if not run.conversation.at_rest:
            _add(run, self._after_calls(run))

    def _after_calls(self, run: Run) -> ev.Event:
        exchange, agent = run.conversation.exchange, self._agent(run.scope)
        message = exchange.asked.text
        if exchange.is_direct:
            return ev.Drafted("", "gateway")
        if exchange.rule:
            text = rules.reply(exchange.rule, exchange.steps[-1], message, self.briefing.template_context(run.scope))
            return ev.Drafted(text, "rule", fallback="rules" if exchange.rule.as_fallback else None)
        if _bad_turns_in_a_row(exchange) > agent.max_corrections:
            return ev.Drafted(phrase("max_corrections", message), "gateway", "max_corrections")
        if len(exchange.steps) - exchange.steps_kept >= agent.max_steps:
            return ev.Drafted(phrase("max_steps", message, count=agent.max_steps), "gateway", "max_steps")
        return ev.Thinking()


def _add(run: Run, *events: ev.Event) -> None:
    """Adds events, and holds any answer in them to the answer's schemas, as the model's own answers are."""
    run.add(*(held_to_schemas(run.conversation.exchange, event) for event in events))


def _bad_turns_in_a_row(exchange: Exchange) -> int:
    bad = (
        any(it.result and it.outcome in ("invalid", "withdrawn") and not it.result.blocked_by for it in step.own_calls)
        for step in reversed(exchange.steps)
    )
    return len(list(itertools.takewhile(bool, bad)))
