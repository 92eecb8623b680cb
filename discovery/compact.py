"""The schema that a model sees: small, and in the subset that OpenAI, Anthropic and Gemini all accept."""

import json
import re
from typing import Any, NamedTuple

from discovery.arguments import Layout
from discovery.keywords import types_of
from discovery.names import SAFE_KEY
from discovery.references import Json
from discovery.shapes import HINTS, NOTES, Definitions, branches

DEFINITION_BYTES = 7900
"""For a name, a description and a schema, leaving room within 8 KB for any API's wrapping."""
DESCRIPTION_CHARACTERS = 1024
DESCRIPTION_BYTES = 3000
MOST_REPEATS = 500
"""A local server's grammar has a rule for each repeat, and llama.cpp drops the whole grammar at 2,000 for one value."""
COUNTS = {
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "minItems": "At least {} items.",
    "maxItems": "At most {} items.",
}
"""The keywords that become repeats, and how to say each in words."""

_FOLDED = 99
"""A depth at which no level of detail spells out an object."""
_MAX_OPEN = 24
_INT32 = 2**31 - 1
"""Bounds from here up only restate a machine type."""
_KEPT = ("minimum", "maximum", *COUNTS)
_KIND_OF = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
_TAG = re.compile(r"</?(?:p|br|a|b|i|em|strong|code|ul|ol|li|div|span)\b[^<>]*>")


class Detail(NamedTuple):
    """How much of a schema is shown at one level of shortening."""

    depth: int
    """How many levels of objects below the arguments are spelt out."""
    top_text: int
    inner_text: int
    choices: int
    """The most values of an `enum`, alternatives of a choice or names in a folded object."""


_DETAILS = (
    Detail(7, 500, 200, 300),
    Detail(4, 200, 80, 60),
    Detail(3, 160, 0, 40),
    Detail(2, 120, 0, 30),
    Detail(1, 120, 0, 30),
    Detail(0, 100, 0, 20),
    Detail(0, 40, 0, 10),
    Detail(0, 0, 0, 0),
)


class _TooLarge(Exception):
    pass


def size(value: Any) -> int:
    """Bytes in the longest usual spelling of JSON, with spaces and `\\u` escapes."""
    return len(json.dumps(value))


def shorten(words: str, limit: int) -> str:
    if len(words) <= limit:
        return words
    cut = words[: max(limit - 3, 0)]
    sentence = max(cut.rfind(". "), cut.rfind("。"), cut.rfind(".\n"))
    if sentence > limit // 2:
        return cut[: sentence + 1]
    return (cut[:space] if (space := cut.rfind(" ")) > limit // 2 else cut) + "..." if cut else ""


def fit_description(words: str) -> str:
    words = shorten(words, DESCRIPTION_CHARACTERS)
    while size(words) > DESCRIPTION_BYTES:
        words = shorten(words, len(words) * 9 // 10)
    return words


def plain_text(words: str) -> str:
    return _TAG.sub("", words).strip() if "<" in words else words


def long_counts(schema: Json) -> list[str]:
    """Its keywords that must not reach a grammar."""
    return [keyword for keyword in COUNTS if schema.get(keyword, 0) > MOST_REPEATS]


def least_size(required: list[str]) -> int:
    """What the required arguments take at the least detail, at most."""
    return 200 + sum(2 * len(key) + 48 for key in required)


def compact_schema(layout: Layout, definitions: Definitions, room: int) -> Json:
    for detail in _DETAILS:
        try:
            schema = _Writer(definitions, detail, room).arguments(layout)
        except _TooLarge:
            continue
        if size(schema) <= room:
            return schema
    return _without_some_optional(_Writer(definitions, _DETAILS[-1], None).arguments(layout), room)


def _without_some_optional(schema: Json, room: int) -> Json:
    required = schema.get("required", [])
    shown = {key: _only_type(schema["properties"][key]) for key in required}
    optional = [key for key in schema["properties"] if key not in shown]
    room -= size(schema | {"properties": shown, "description": ""})
    # The names alone are the most useful part, so they are paid for first.
    room_for_schemas = room - 40 - min(sum(len(key) + 2 for key in optional), room // 2)
    left = []
    for key in optional:
        if (cost := size({key: schema["properties"][key]})) <= room_for_schemas:
            shown[key] = schema["properties"][key]
            room_for_schemas -= cost
            room -= cost
        else:
            left.append(key)
    note = {"description": shorten("More optional arguments: " + ", ".join(left), room)} if left else {}
    return schema | {"properties": shown} | note


def _only_type(schema: Json) -> Json:
    if schema.get("type") == "array":
        return {"type": "array", "items": {}}
    return {"type": schema["type"]} if "type" in schema else {}


class _Writer:
    """Writes one attempt, and gives up as soon as it is sure to be too large."""

    def __init__(self, definitions: Definitions, detail: Detail, room: int | None) -> None:
        self._definitions = definitions
        self._detail = detail
        self._room = room
        self._open: list[str] = []

    def arguments(self, layout: Layout) -> Json:
        properties = {}
        for argument in layout.offered:
            notes = []
            if not argument.name.isascii():
                notes.append(argument.name)
            if argument.required and argument.in_body and not layout.body_required:
                notes.append("Required if any body field is given.")
            self._spend(len(argument.key) + 6)
            properties[argument.key] = self._node(argument.schema, 0, argument.in_body, notes)
        schema: Json = {"type": "object", "properties": properties}
        return schema | {"required": required} if (required := layout.required) else schema

    def _spend(self, cost: int) -> None:
        if self._room is not None:
            self._room -= cost
            if self._room < 0:
                raise _TooLarge

    def _node(self, source: Json, depth: int, with_null: bool = True, notes: list[str] | None = None) -> Json:
        reference = source.get("$ref", "")
        self._spend(2)
        if len(self._open) > _MAX_OPEN:
            return {}
        # A recursive type is spelt out once; its repeats are folded.
        level = _FOLDED if reference and reference in self._open else depth
        self._open.append(reference)
        schema = self._definitions.merged(source)
        notes = notes or []
        node = (
            self._choice(schema, level, with_null) if branches(schema) else self._typed(schema, level, with_null, notes)
        )
        self._open.pop()
        limit = self._detail.inner_text if self._open else self._detail.top_text
        # An ASCII title mostly repeats the field's name; in other scripts it is the field's meaning.
        title = "" if schema.get("title", "").isascii() else schema["title"]
        if limit and (words := schema.get("description", title)):
            words = shorten(" ".join(plain_text(words[: 4 * limit]).split()), limit)
            notes.insert(0, f"{words}." if notes and words[-1:].isalnum() else words)
        if notes and self._detail.choices:
            said = node.get("description")
            node["description"] = " ".join([*notes, said] if said else notes)
            self._spend(17 + sum(map(len, notes)))
        return node

    def _choice(self, schema: Json, depth: int, with_null: bool) -> Json:
        listed = [part for part in branches(schema) if with_null or part.get("type") != "null"]
        repeats = bool(self._open[-1]) and self._open[-1] in self._open[:-1]
        if repeats or not self._detail.choices:
            return {"type": "object"} if types_of(schema) == ["object"] else {}
        if len(listed) > self._detail.choices:
            depth = _FOLDED
        shared = {k: v for k, v in schema.items() if k not in ("anyOf", "oneOf", "allOf", *NOTES, *HINTS)}
        options: list[Json] = []
        for part in listed:
            node: Json = {"type": "null"}
            if part.get("type") != "null":
                whole = part | {"allOf": [*part.get("allOf", ()), shared]} if shared else part
                node = self._node(whole, depth, with_null)
            for option in node["anyOf"] if node.keys() == {"anyOf"} else [node]:
                if option not in options:
                    options.append(option)
        if not options or {} in options:
            return {}
        return options[0] if len(options) == 1 else _as_enum(options) or {"anyOf": options}

    def _typed(self, schema: Json, depth: int, with_null: bool, notes: list[str]) -> Json:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        kinds = types_of(schema) or _implied_types(schema, values)
        nodes = [self._of_type(kind, schema, values, depth, notes) for kind in kinds if kind != "null"]
        if "null" in kinds and (with_null or not nodes) and (values is None or None in values):
            nodes.append({"type": "null"})
        self._spend(16 * len(nodes))
        return nodes[0] if len(nodes) == 1 else {"anyOf": nodes} if nodes else {}

    def _of_type(self, kind: str, schema: Json, values: list[Any] | None, depth: int, notes: list[str]) -> Json:
        node: Json = {"type": kind}
        if kind == "object":
            return node | self._fields(schema, depth, notes)
        if kind == "array":
            items: Json = schema.get("items") or ({"anyOf": schema["prefixItems"]} if "prefixItems" in schema else {})
            node["items"] = self._node(items, depth)
        most = self._detail.choices
        if not most:
            return node
        if values := [value for value in values or () if value is not None]:
            if kind == "string" and len(values) <= most and all(isinstance(v, str) and v for v in values):
                node["enum"] = values
                self._spend(sum(len(value) + 4 for value in values))
            else:
                listed = ", ".join(json.dumps(value, ensure_ascii=False) for value in values[: min(most, 30)])
                more = f" and {len(values) - min(most, 30)} more" if len(values) > min(most, 30) else ""
                notes.append(f"One of: {listed}{more}.")
        node.update((keyword, schema[keyword]) for keyword in _KEPT if abs(schema.get(keyword, _INT32)) < _INT32)
        for keyword in long_counts(node):
            if (note := COUNTS[keyword].format(node.pop(keyword))) not in notes:
                notes.append(note)
        for keyword, bound, step, word in (
            ("exclusiveMinimum", "minimum", 1, "Above"),
            ("exclusiveMaximum", "maximum", -1, "Below"),
        ):
            if keyword in schema and kind == "integer" and isinstance(schema[keyword], int):
                node.setdefault(bound, schema[keyword] + step)
            elif keyword in schema:
                notes.append(f"{word} {schema[keyword]}.")
        if kind == "string":
            self._add_format(node, schema, notes)
        default = schema.get("default")
        if _KIND_OF.get(type(default)) == kind and kind != "array" and len(str(default)) <= 60:
            node["default"] = default
        return node

    def _add_format(self, node: Json, schema: Json, notes: list[str]) -> None:
        # Gemini refuses most formats and local servers turn patterns into grammars, so both go into words.
        name = schema.get("format")
        if name == "date-time":
            node["format"] = name
        elif name == "binary":
            notes.append("In base64, after data:TYPE;name=FILENAME;base64, if known.")
        elif name == "byte" or schema.get("contentEncoding") == "base64":
            notes.append("In base64.")
        elif name:
            notes.append(f"Format: {name}.")
        if 0 < len(schema.get("pattern", "")) <= self._detail.inner_text:
            notes.append(f"Pattern: {schema['pattern']}")

    def _fields(self, schema: Json, depth: int, notes: list[str]) -> Json:
        fields, required = schema.get("properties", {}), schema.get("required", ())
        spelt_out = depth < self._detail.depth
        properties, folded = {}, []
        for name, part in fields.items():
            if spelt_out and SAFE_KEY.fullmatch(name):
                self._spend(len(name) + 6)
                properties[name] = self._node(part, depth + 1)
            else:
                folded.append(name)
        if folded and (most := self._detail.choices):
            folded.sort(key=lambda name: name not in required)
            names = [self._label(name, fields[name], name in required, spelt_out) for name in folded[:most]]
            more = ", ..." if len(folded) > most else "."
            notes.append(f"{'More fields' if properties else 'Fields'}: {', '.join(names)}{more}")
        extra = schema.get("additionalProperties")
        if isinstance(extra, dict) and (kinds := types_of(self._definitions.core(extra))):
            notes.append(f"Any keys, with {' or '.join(kinds)} values.")
        node: Json = {"properties": properties} if properties else {}
        if needed := [name for name in required if name in properties]:
            node["required"] = needed
        return node

    def _label(self, name: str, schema: Json, required: bool, with_type: bool) -> str:
        """A field in words. One fixed value is always given, since it tells alternatives apart."""
        core = self._definitions.merged(schema) if required or with_type else {}
        values = [core["const"]] if "const" in core else core.get("enum", ())
        facts = ["required"] if required else []
        if len(values) == 1 or (with_type and 0 < len(values) <= self._detail.choices):
            facts.append(" or ".join(json.dumps(value, ensure_ascii=False) for value in values))
        elif with_type:
            facts += types_of(core)[:1]
        return f"{name} ({', '.join(facts)})" if facts else name


def _as_enum(options: list[Json]) -> Json | None:
    """Alternatives that are each a fixed text, as the one `enum` that they amount to."""
    if not all(option.get("type") == "string" and "enum" in option for option in options):
        return None
    node = {"type": "string", "enum": list(dict.fromkeys(v for option in options for v in option["enum"]))}
    meanings = [f"{', '.join(o['enum'])}: {o['description']}" for o in options if "description" in o]
    return node | {"description": " ".join(meanings)} if meanings else node


def _implied_types(schema: Json, values: list[Any] | None) -> list[str]:
    if values:
        return list(dict.fromkeys(_KIND_OF.get(type(value), "null") for value in values))
    if "properties" in schema or "additionalProperties" in schema:
        return ["object"]
    return ["array"] if "items" in schema or "prefixItems" in schema else []
