"""A model's turn where the answer has a schema: what it is told, and whether it answered, tries again or failed."""

from collections.abc import Sequence
from dataclasses import replace

import parsing
from gateway.agent.answer_text import find_answer
from gateway.agent.turn import TurnReader
from gateway.calls.hooks import HookRunner
from gateway.domain.extensions import Refused
from gateway.domain.text import json_text
from gateway.models.types import Finish
from gateway.runs import events as ev
from gateway.runs.answers import Json, fits, no_answer
from gateway.runs.phrases import phrase
from gateway.runs.run import Run
from gateway.runs.state import Exchange
from gateway.settings.agents import AgentSettings

_AGAIN = (
    "[Your answer was not accepted. {fault}\nGive the whole answer again, as one JSON value and nothing else. "
    "The calls that you made stand: do not repeat them.]"
)
_CUT_OFF = "It was cut off at the output limit, so make it shorter."


def instructions(schemas: Sequence[Json]) -> str:
    """A provider's structured output may be absent, or hold only a part of the schema."""
    if not schemas:
        return ""
    listed = "\nIt must also fit this one:\n".join(map(json_text, schemas))
    return (
        "\n\nCall any tools that you need first. A program reads your final answer, so write it as one JSON value, "
        f"with no other text, that fits this JSON Schema:\n{listed}"
    )


def is_last_try(exchange: Exchange, agent: AgentSettings) -> bool:
    """The calls are made, so this turn goes without tools. Any server can then apply its grammar."""
    is_correction = bool(exchange.steps) and exchange.steps[-1].was_rejected
    return is_correction and bool(exchange.calls) and _has_no_further_try(exchange, agent)


def _has_no_further_try(exchange: Exchange, agent: AgentSettings) -> bool:
    """For the turn that is not yet among the steps."""
    steps = exchange.steps[exchange.steps_kept :]
    return sum(step.was_rejected for step in steps) >= agent.max_corrections or len(steps) + 1 >= agent.max_steps


async def conclude(
    run: Run, turn: TurnReader, finish: Finish, seconds: float, agent: AgentSettings, hooks: HookRunner
) -> list[ev.Event]:
    """Only a valid answer is stored as the turn's text, which is all that any door shows."""
    calls, exchange = await turn.conclude(finish.reason), run.conversation.exchange
    opaque = turn.storable(finish.opaque)
    spoke = ev.ModelResponded("", turn.reasoning, opaque, finish.usage, finish.model, seconds, withheld=turn.text)
    message, schemas = exchange.asked.text, exchange.asked.answer_schemas
    if calls:
        return [spoke, *calls]
    if finish.reason == "refused":
        return [spoke, no_answer(exchange, phrase("refused", message))]
    if finish.reason == "cut_off":
        return _reject(exchange, agent, spoke, _CUT_OFF, phrase("cut_off", message))
    assert turn.answer
    found = turn.answer.error or find_answer(schemas, turn.text)
    if isinstance(found, parsing.InvalidCall):
        fault = f"{found}\nThe schema there: {json_text(found.schema)}" if found.schema else str(found)
        # The error quotes text that no hook has passed.
        may_quote = agent.expose == "details" and not hooks.hooks["check_answer"]
        return _reject(exchange, agent, spoke, fault, str(found) if may_quote else "")
    try:
        text = (await hooks.check_answer(run.scope, found)).strip()
    except Refused as refusal:
        return [replace(spoke, withheld="", opaque=None), no_answer(exchange, str(refusal))]
    spoke = replace(spoke, withheld="", opaque=opaque if text == turn.text else None)
    if text != found and not fits(schemas, text):
        return [spoke, no_answer(exchange, phrase("hook_broke_answer", message))]
    return [replace(spoke, text=text), ev.Drafted(text, "model")]


def _reject(
    exchange: Exchange, agent: AgentSettings, spoke: ev.ModelResponded, fault: str, for_user: str
) -> list[ev.Event]:
    """While tries are left the run stays in `thinking`, and so asks the model again."""
    spoke = replace(spoke, correction=_AGAIN.format(fault=fault))
    return [spoke, no_answer(exchange, for_user)] if _has_no_further_try(exchange, agent) else [spoke]
