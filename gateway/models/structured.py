"""Asks for a provider's own structured output. It only guides the model: the full schema judges the answer."""

import math
import re
from typing import Any

from discovery.compact import MOST_REPEATS, long_counts
from discovery.keywords import types_of
from gateway.models.adapter import Json, to_json
from gateway.models.subset import takes_text, to_subset
from gateway.models.tools import rewrite
from gateway.models.types import Prompt
from gateway.settings.models import ModelSettings, Quirks

ANY_OBJECT: Json = {"type": "object"}

_SHARED = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "enum", "const"}
_SHARED |= {"$ref", "$defs", "title", "description"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_STRICT = _SHARED | _BOUNDS | {"pattern"}
_REPEAT = re.compile(r"\{(?:\d*,)?(\d{1,12}),?\}")


class _NoForm(Exception):
    """The provider's subset cannot say what the schema allows."""


def format_fields(settings: ModelSettings, quirks: Quirks, prompt: Prompt) -> Json:
    """What to add to the request. With tools, a local server's grammar would leave the model no way to call them."""
    schema, mode = prompt.answer_schema, quirks.structured_output
    if schema is None or mode == "never" or (prompt.tools and (mode != "always" or settings.api == "text")):
        return {}
    try:
        name, value = _field(settings.api, quirks, rewrite(schema, _without_long_repeats))
    except _NoForm:
        return {}
    # `params` may hold other members of the same field, such as an effort. They win, and a null removes it.
    own = settings.params.get(name, {})
    if not isinstance(own, dict) or (own and name == "response_format"):
        return {}
    return {name: value | own}


def _without_long_repeats(node: Json) -> Json:
    """A pattern's repeats may be nested, so they are multiplied."""
    repeats = math.prod(max(int(count), 1) for count in _REPEAT.findall(node.get("pattern", "")))
    too_long = [*long_counts(node), *(["pattern"] if repeats > MOST_REPEATS else [])]
    return {key: value for key, value in node.items() if key not in too_long}


def _field(api: str, quirks: Quirks, schema: Json) -> tuple[str, Json]:
    if api == "anthropic":
        return "output_config", {"format": {"type": "json_schema", "schema": _closed(schema, _SHARED)}}
    if api == "openai-responses":
        # Its JSON mode wants the word in the input, and the instructions do not count.
        return "text", {"format": {"type": "json_schema", **_named(schema, quirks)}}
    if schema == ANY_OBJECT:
        return "response_format", {"type": "json_object"}
    return "response_format", {"type": "json_schema", "json_schema": _named(schema, quirks)}


def _named(schema: Json, quirks: Quirks) -> Json:
    if schema.get("type") != "object":
        raise _NoForm
    if quirks.schema_subset:
        if '"$ref"' in to_json(schema) or takes_text(schema):
            raise _NoForm
        return {"name": "answer", "schema": to_subset(schema), "strict": False}
    try:
        return {"name": "answer", "schema": _closed(schema, _STRICT, all_required=True), "strict": True}
    except _NoForm:
        return {"name": "answer", "schema": {"properties": {}} | schema, "strict": False}


def _closed(node: Any, keywords: set[str], all_required: bool = False) -> Json:
    """With only these keywords, and no keys but the declared ones, as strict modes demand."""
    if not isinstance(node, dict) or node.keys() & {"allOf", "oneOf", "prefixItems", "patternProperties"}:
        raise _NoForm
    kept = {key: value for key, value in node.items() if key in keywords}
    if "$ref" in kept and not (kept["$ref"] == "#" or kept["$ref"].startswith("#/$defs/")):
        raise _NoForm
    if not kept.keys() & {"type", "anyOf", "$ref", "enum", "const"}:
        raise _NoForm
    kinds = types_of(kept)
    if "object" in kinds:
        declared, required = kept.get("properties", {}).keys(), set(kept.get("required", ()))
        is_free = kept.get("additionalProperties", not declared) is not False
        if is_free or required - declared or (all_required and declared - required):
            raise _NoForm
        kept = {"properties": {}, "required": []} | kept | {"additionalProperties": False}
    for key in kept.keys() & {"properties", "$defs"}:
        kept[key] = {name: _closed(it, keywords, all_required) for name, it in kept[key].items()}
    if "array" in kinds:
        kept["items"] = _closed(kept.get("items"), keywords, all_required)
    if "anyOf" in kept:
        kept["anyOf"] = [_closed(it, keywords, all_required) for it in kept["anyOf"]]
    return kept
