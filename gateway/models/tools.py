"""Tool definitions in the form that each API accepts.

A schema may be loosened here: it only guides the model, and the full one judges the call.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from discovery.keywords import types_of
from gateway.models.adapter import Json
from gateway.models.quirks import quirks_of
from gateway.models.subset import to_subset
from gateway.models.types import ToolSpec
from gateway.settings.models import ModelSettings, Quirks

_NOT_AT_ROOT = {"oneOf", "anyOf", "allOf", "enum", "const", "not"}
_HOLDS_NAMED = {"properties", "$defs", "definitions", "patternProperties"}
_HOLDS_SCHEMAS = {"items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems", "not"}


def tool_limit(settings: ModelSettings) -> int:
    """The most tools that one request to this model may offer."""
    return quirks_of(settings).max_tools


def tool_array(format: Literal["openai", "anthropic", "gemini"], tools: Sequence[ToolSpec]) -> list[Json]:
    """The value of `tools` in a request to that API."""
    if format == "openai":
        return [{"type": "function", "function": function(tool, Quirks(max_description=1024))} for tool in tools]
    if format == "anthropic":
        return [function(tool, Quirks(), "input_schema") for tool in tools]
    declarations = [function(tool, Quirks(), "parametersJsonSchema") for tool in tools]
    return [{"functionDeclarations": declarations}] if declarations else []


def function(tool: ToolSpec, quirks: Quirks, schema_key: str = "parameters") -> Json:
    root = {key: value for key, value in tool.parameters.items() if key not in _NOT_AT_ROOT}
    root["type"] = "object"
    root.setdefault("properties", {})
    named = {"name": tool.name, "description": tool.description[: quirks.max_description]}
    if not quirks.schema_subset:
        return named | {schema_key: rewrite(root, _with_items)}
    if root["properties"]:
        return named | {schema_key: to_subset(root)}
    # Gemini refuses an object without properties here too, but the Messages API demands a schema.
    return named if schema_key == "parameters" else named | {schema_key: {"type": "object", "properties": {}}}


def rewrite(node: Any, change: Callable[[Json], Json]) -> Any:
    """A copy with `change` applied to each schema, innermost first. Examples and defaults are not schemas."""
    if isinstance(node, list):
        return [rewrite(item, change) for item in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key in _HOLDS_NAMED & node.keys():
        copy[key] = {name: rewrite(child, change) for name, child in node[key].items()}
    for key in _HOLDS_SCHEMAS & node.keys():
        copy[key] = rewrite(node[key], change)
    return change(copy)


def _with_items(node: Json) -> Json:
    if "array" in types_of(node) and not isinstance(node.get("items"), dict):
        node["items"] = {}
    return node
