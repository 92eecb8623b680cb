"""Tool definitions in the form that each API accepts.

A schema may be loosened here: it only guides the model, and the full one judges the call.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from gateway.models.quirks import quirks_of
from gateway.models.types import ToolSpec
from gateway.settings.models import ModelSettings, Quirks

Schema = dict[str, Any]

_NOT_AT_ROOT = {"oneOf", "anyOf", "allOf", "enum", "const", "not"}
_HOLDS_NAMED = {"properties", "$defs", "definitions", "patternProperties"}
_HOLDS_SCHEMAS = {"items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems", "not"}
_SUBSET = {
    *("type", "description", "nullable", "enum", "properties", "required", "items", "anyOf", "pattern"),
    *("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems"),
}


def tool_limit(settings: ModelSettings) -> int:
    """The most tools that one request to this model may offer."""
    return quirks_of(settings).max_tools


def tool_array(format: Literal["openai", "anthropic", "gemini"], tools: Sequence[ToolSpec]) -> list[dict[str, Any]]:
    """The value of `tools` in a request to that API."""
    if format == "openai":
        return [{"type": "function", "function": function(tool, Quirks(max_description=1024))} for tool in tools]
    if format == "anthropic":
        return [function(tool, Quirks(), "input_schema") for tool in tools]
    declarations = [function(tool, Quirks(), "parametersJsonSchema") for tool in tools]
    return [{"functionDeclarations": declarations}] if declarations else []


def function(tool: ToolSpec, quirks: Quirks, schema_key: str = "parameters") -> dict[str, Any]:
    root = {key: value for key, value in tool.parameters.items() if key not in _NOT_AT_ROOT}
    root["type"] = "object"
    root.setdefault("properties", {})
    if quirks.schema_subset:
        root = _rewrite(root, _to_subset)
    return {
        "name": tool.name,
        "description": tool.description[: quirks.max_description],
        schema_key: _rewrite(root, _with_items),
    }


def _rewrite(node: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with `change` applied to each schema, innermost first. Examples and defaults are not schemas."""
    if isinstance(node, list):
        return [_rewrite(item, change) for item in node]
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for key in _HOLDS_NAMED & node.keys():
        copy[key] = {name: _rewrite(child, change) for name, child in node[key].items()}
    for key in _HOLDS_SCHEMAS & node.keys():
        copy[key] = _rewrite(node[key], change)
    return change(copy)


def _types(node: Schema) -> list[str]:
    kind = node.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def _with_items(node: Schema) -> Schema:
    if "array" in _types(node) and not isinstance(node.get("items"), dict):
        node["items"] = {}
    return node


def _to_subset(node: Schema) -> Schema:
    """The part of OpenAPI 3.0 that Gemini reads."""
    for part in node.pop("allOf", ()):
        if isinstance(part, dict):
            properties = part.get("properties", {}) | node.get("properties", {})
            required = [*part.get("required", ()), *node.get("required", ())]
            node = part | node | ({"properties": properties, "required": required} if properties else {})
    if "oneOf" in node:
        node["anyOf"] = node["oneOf"]
    if "const" in node:
        node["enum"] = [node["const"]]
    types = _types(node)
    node.pop("type", None)
    if "null" in types:
        node["nullable"] = True
        types = [kind for kind in types if kind != "null"]
    if len(types) == 1:
        node["type"] = types[0]
    elif types:
        node.setdefault("anyOf", [{"type": kind} for kind in types])
    if values := [value for value in node.pop("enum", ()) if value is not None]:
        if all(isinstance(value, str) for value in values):
            node |= {"type": "string", "enum": values}
        else:
            listed = ", ".join(map(str, values))
            node["description"] = f"{node.get('description', '')} One of: {listed}.".lstrip()
    if "properties" in node:
        node["properties"] = {name: {} if isinstance(it, bool) else it for name, it in node["properties"].items()}
    if "required" in node:
        node["required"] = [name for name in dict.fromkeys(node["required"]) if name in node.get("properties", ())]
    return {key: value for key, value in node.items() if key in _SUBSET}
