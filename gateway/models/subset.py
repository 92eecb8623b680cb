"""The part of JSON Schema that Gemini reads, and the values that travel as JSON text because it has no form for them.

Every schema there has one type, or else is an `anyOf` and nothing more, and every object has properties.
So an object with free keys is offered as text, and is read back before the call is checked.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import orjson

from gateway.models.adapter import Decoder, Json, Rereader, is_json, to_json
from gateway.models.types import AssistantTurn, CallStart, CallText, Chunk, ModelCall, Prompt, ToolSpec

_KEYWORDS = {
    "string": ("pattern", "minLength", "maxLength"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "array": ("minItems", "maxItems"),
}
_KIND_OF = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_AS_TEXT = {"object": "A JSON object, written as text.", None: "Write an object or an array as JSON text."}


def alternatives(schema: Any) -> list[Json]:
    """The schema as a flat list of choices, each with one `type`. That is None where any value will do."""
    node = dict(schema) if isinstance(schema, dict) else {}
    for part in node.pop("allOf", ()):
        node = _merged(part, node)
    if "const" in node:
        node["enum"] = [node.pop("const")]
    if choices := [*node.pop("anyOf", ()), *node.pop("oneOf", ())]:
        note = node.pop("description", "")
        first, *rest = (it for choice in choices for it in alternatives(_merged(node, choice)))
        first, *rest = sorted([first, *rest], key=lambda it: it["type"] == "null")
        return [first | {"description": _joined(note, first.get("description"))}, *rest]
    kinds = node.get("type") or _implied_types(node)
    return [node | {"type": kind} for kind in (kinds if isinstance(kinds, list) else [kinds])]


def _merged(base: Json | bool, node: Json | bool) -> Json:
    one, other = (it if isinstance(it, dict) else {} for it in (base, node))
    properties = one.get("properties", {}) | other.get("properties", {})
    required = [*one.get("required", ()), *other.get("required", ())]
    return one | other | ({"properties": properties, "required": required} if properties else {})


def _implied_types(node: Json) -> list[str | None]:
    if values := node.get("enum"):
        return list(dict.fromkeys(_KIND_OF.get(type(value), "null") for value in values))
    return ["object" if "properties" in node else "array" if "items" in node else None]


def _joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def _is_text(choice: Json) -> bool:
    return choice["type"] in _AS_TEXT and not choice.get("properties")


def to_subset(schema: Any) -> Json:
    choices = alternatives(schema)
    offered = [it for choice in choices if choice["type"] != "null" for it in _offered(choice)]
    if not offered:
        return {"type": "string", "nullable": True, "description": _joined(choices[0].get("description"), "Only null.")}
    if any(choice["type"] == "null" or choice.get("nullable") for choice in choices):
        offered[0]["nullable"] = True
    offered = [it for at, it in enumerate(offered) if it not in offered[:at]]
    return offered[0] if len(offered) == 1 else {"anyOf": offered}


def _offered(choice: Json) -> list[Json]:
    kind, note = choice["type"], choice.get("description")
    if _is_text(choice):
        text = {"type": "string", "description": _joined(note, _AS_TEXT[kind])}
        return [text] if kind else [text, {"type": "number"}, {"type": "boolean"}]
    node = {key: choice[key] for key in ("type", *_KEYWORDS.get(kind, ())) if key in choice}
    if values := [value for value in choice.get("enum", ()) if value is not None]:
        if kind == "string" and all(isinstance(value, str) and value for value in values):
            node["enum"] = values
        else:
            note = _joined(note, f"One of: {', '.join(map(to_json, values))}.")
    if kind == "array":
        node["items"] = to_subset(choice.get("items"))
    elif kind == "object":
        node["properties"] = {name: to_subset(it) for name, it in choice["properties"].items()}
        if required := [name for name in dict.fromkeys(choice.get("required", ())) if name in node["properties"]]:
            node["required"] = required
    return [node | {"description": note} if note else node]


def _changed(value: Any, schemas: Sequence[Any], change: Callable[[Any], Any]) -> Any:
    """`value`, with `change` applied to each member that was offered as text."""
    choices = [choice for schema in schemas for choice in alternatives(schema)]
    fitting = [it for it in choices if it["type"] == _KIND_OF.get(type(value)) and not _is_text(it)]
    if fitting and isinstance(value, dict):
        named = [choice["properties"] for choice in fitting]
        return {key: _member(it, [each[key] for each in named if key in each], change) for key, it in value.items()}
    if fitting and isinstance(value, list):
        return [_member(it, [choice.get("items") for choice in fitting], change) for it in value]
    return value


def _member(value: Any, schemas: Sequence[Any], change: Callable[[Any], Any]) -> Any:
    inner = _changed(value, schemas, change)
    # Where the alternatives of a parent disagree, only the full schema can tell, so that is left to the parser.
    as_text = schemas and all(any(map(_is_text, alternatives(schema))) for schema in schemas)
    return change(value) if as_text and inner is value else inner


def as_offered(prompt: Prompt) -> Prompt:
    """Earlier calls in the form that the schemas ask for, since the model follows their example."""
    schemas = {tool.name: [tool.parameters] for tool in prompt.tools}

    def written(call: ModelCall) -> ModelCall:
        arguments = _changed(call.arguments, schemas.get(call.name, []), _to_text)
        return replace(call, arguments=arguments)

    turns = (
        replace(it, calls=tuple(map(written, it.calls))) if isinstance(it, AssistantTurn) else it for it in prompt.turns
    )
    return replace(prompt, turns=tuple(turns))


def _to_text(value: Any) -> Any:
    return to_json(value) if isinstance(value, dict | list) else value


def _from_text(value: Any) -> Any:
    is_text = isinstance(value, str) and value.lstrip().startswith(("{", "[")) and is_json(value)
    return orjson.Fragment(value) if is_text else value


def _unique(members: list[tuple[str, Any]]) -> Json:
    if len(whole := dict(members)) < len(members):
        raise ValueError("a key is repeated")
    return whole


def read_back(text: str, schema: Json) -> str:
    """A call's arguments with their JSON text in place. What is not plain JSON is left for the parser to judge."""
    try:
        # Numbers stay as they were written: a float could round an amount.
        raw = orjson.Fragment
        value = json.loads(text, parse_int=raw, parse_float=raw, parse_constant=raw, object_pairs_hook=_unique)
        return orjson.dumps(_changed(value, [schema], _from_text)).decode()
    except (ValueError, TypeError, RecursionError):
        return text


def takes_text(schema: Any) -> bool:
    def below(choice: Json) -> Iterator[Any]:
        yield from choice.get("properties", {}).values()
        yield from [choice.get("items")] if choice["type"] == "array" else []

    return any(_is_text(choice) or any(map(takes_text, below(choice))) for choice in alternatives(schema))


class JsonTextDecoder(Rereader):
    """Holds a call's arguments until they are whole, if its tool takes any as JSON text."""

    def __init__(self, inner: Decoder, tools: Sequence[ToolSpec]) -> None:
        super().__init__(inner)
        self._schemas = {tool.name: tool.parameters for tool in tools}
        self._held: dict[int, tuple[Json, list[str]]] = {}

    def close(self) -> list[Chunk]:
        out = super().close()
        return out + [self._release(index) for index in list(self._held)]

    def _reread(self, chunks: list[Chunk]) -> list[Chunk]:
        out: list[Chunk] = []
        for chunk in chunks:
            if isinstance(chunk, CallText) and chunk.index in self._held:
                self._held[chunk.index][1].append(chunk.text)
                continue
            if isinstance(chunk, CallStart):
                out += [self._release(at) for at, (_, parts) in list(self._held.items()) if is_json("".join(parts))]
                if (schema := self._schemas.get(chunk.name)) and takes_text(schema):
                    self._held[chunk.index] = schema, []
            out.append(chunk)
        return out

    def _release(self, index: int) -> CallText:
        schema, parts = self._held.pop(index)
        return CallText(index, read_back("".join(parts), schema))
