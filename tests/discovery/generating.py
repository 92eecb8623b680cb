"""Seeded arguments for a tool's schema. They are only likely to be valid: the caller checks."""

import math
import re
from re import _parser

FORMATS = {
    "date": "2024-02-29",
    "date-time": "2024-02-29T12:30:00+08:00",
    "time": "12:30:00Z",
    "duration": "P1D",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "email": "a+b@example.com",
    "hostname": "example.com",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uri": "https://example.com/a?b=c&d",
    "uri-reference": "/a?b=c",
    "byte": "aGk/Pz4+",
    "binary": "aGVsbG8=",
}
TEXTS = ["plain", "a b", "a&b=c", "1+1", "50%", "订单", "what?#"]
_CLASSES = {"CATEGORY_DIGIT": "7", "CATEGORY_SPACE": " "}


def generate(schema, definitions, random, fullness, depth=0):
    """`fullness` is the chance that an optional argument is given."""
    if not isinstance(schema, dict) or depth > 12:
        return "plain"
    schema = definitions.merged(schema)
    for keyword in ("oneOf", "anyOf"):
        if keyword in schema:
            rest = {key: value for key, value in schema.items() if key != keyword}
            choices = [part for part in schema[keyword] if part != {"type": "null"}] or schema[keyword]
            return generate({"allOf": [rest, random.choice(choices)]}, definitions, random, fullness, depth + 1)
    if "const" in schema:
        return schema["const"]
    if "enum" in schema:
        return random.choice([value for value in schema["enum"] if value is not None] or [None])
    kind = schema.get("type", "object" if "properties" in schema else "array" if "items" in schema else "string")
    if isinstance(kind, list):
        kind = random.choice([name for name in kind if name != "null"] or kind)

    def inner(part):
        return generate(part, definitions, random, fullness / 2, depth + 1)

    if kind == "object":
        properties = schema.get("properties", {})
        names = [*schema.get("required", ()), *(name for name in properties if random.random() < fullness)]
        names += list(properties)[: schema.get("minProperties", 0)]
        names += [other for name in names for other in schema.get("dependentRequired", {}).get(name, ())]
        if not properties and schema.get("additionalProperties") is not False:
            names.append("key")
        return {name: inner(properties.get(name, schema.get("additionalProperties"))) for name in dict.fromkeys(names)}
    if kind == "array":
        count = max(schema.get("minItems", 0), min(schema.get("maxItems", 2), 2 if depth < 3 else int(depth < 6)))
        items = [inner(part) for part in schema.get("prefixItems") or [schema.get("items")] * min(count, 50)]
        return [item for at, item in enumerate(items) if "uniqueItems" not in schema or item not in items[:at]]
    if kind in ("integer", "number"):
        low = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + 1)
        high = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - 1)
        step = schema.get("multipleOf", 1 if kind == "integer" else 0.5)
        return min(max(random.randint(0, 9) * step, low), high)
    return {"boolean": random.random() < 0.5, "null": None}[kind] if kind != "string" else _text(schema, random)


def _text(schema, random):
    if schema.get("format") in FORMATS:
        return FORMATS[schema["format"]]
    if "pattern" in schema:
        try:
            return _matching(_parser.parse(schema["pattern"]), min(schema.get("minLength", 1), 64))
        except re.error:
            return "plain"
    return random.choice(TEXTS).ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]


def _matching(parsed, repeats):
    text = ""
    for code, value in parsed:
        match str(code):
            case "LITERAL":
                text += chr(value)
            case "RANGE":
                text += chr(value[1])
            case "CATEGORY":
                text += _CLASSES.get(str(value), "x")
            case "ANY" | "NOT_LITERAL" | "NEGATE":
                text += "x"
            case "IN":
                text += _matching(value[:1], repeats)
            case "BRANCH":
                text += _matching(value[1][0], repeats)
            case "SUBPATTERN":
                text += _matching(value[3], repeats)
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _matching(value[2], 1) * min(max(value[0], repeats), value[1])
    return text
