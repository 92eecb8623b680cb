"""Answers that are held to a JSON Schema: which schemas apply, and what passes. No I/O."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import parsing
from discovery import exact_json
from gateway.domain.text import json_text
from gateway.models.structured import ANY_OBJECT
from gateway.runs import events as ev
from gateway.runs.phrases import phrase
from gateway.runs.state import Exchange
from gateway.settings.agents import AgentSettings

Json = dict[str, Any]


def schemas_for(agent: AgentSettings, requested: Json | None) -> tuple[Json, ...]:
    """A client cannot lift the operator's schema, so both hold. The fuller one comes first, and guides repairs."""
    given = [it for it in (requested, agent.answer_schema) if it is not None]
    return tuple(given[:1] if requested == agent.answer_schema else sorted(given, key=lambda it: -len(json_text(it))))


def as_one(schemas: Sequence[Json]) -> Json | None:
    """For a provider. A grammar made from just one of two schemas could forbid what the other requires."""
    telling = [it for it in schemas if it != ANY_OBJECT] or list(schemas)
    return {"allOf": telling} if len(telling) > 1 else next(iter(telling), None)


def compiled(schema: Json) -> parsing.Schema:
    return _compiled(json_text(schema))


@lru_cache(maxsize=64)
def _compiled(text: str) -> parsing.Schema:
    return parsing.Schema(json.loads(text), long_decimals=True)


def valid_json(schemas: Sequence[Json], text: str, strict: bool = False) -> str:
    """Text that needs no repair stays as it is, and `19.90` keeps its digits either way. Raises InvalidCall."""
    parsed = compiled(schemas[0]).parse(text, strict)
    text = json_text(parsed.with_decimals(exact_json.loads)) if parsed.repairs else text.strip()
    for schema in schemas[1:]:
        compiled(schema).parse(text, strict=True)
    return text


def fits(schemas: Sequence[Json], text: str) -> bool:
    try:
        valid_json(schemas, text, strict=True)
    except parsing.InvalidCall:
        return False
    return True


def no_answer(exchange: Exchange, why: str) -> ev.Failed:
    return ev.Failed("invalid_answer", f"{phrase('invalid_answer', exchange.asked.text)} {why}".strip())


def held_to_schemas(exchange: Exchange, event: ev.Event) -> ev.Event:
    """What a rule, a fallback or the gateway drafts cannot be corrected. Unless it fits, it words an error."""
    schemas = exchange.asked.answer_schemas
    if not schemas or not isinstance(event, ev.Drafted):
        return event
    if event.stop == "complete" and fits(schemas, event.text):
        return replace(event, text=event.text.strip())
    if event.fallback:
        return ev.Failed("model_unavailable", phrase("fallback_unfit", exchange.asked.text))
    return no_answer(exchange, event.text)
