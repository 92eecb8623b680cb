"""Which JSON Schemas an answer may be held to. A client's is foreign input, so its cost is bounded too."""

import json
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any
from urllib.parse import unquote

from jsonschema_rs import Draft202012Validator, RegexOptions

import parsing

Json = dict[str, Any]

_LONGEST, _MOST_PARTS, _MOST_PATTERNS, _PATTERN_BYTES = 64_000, 2000, 50, 1_000_000
_DEEPEST, _MOST_CHECKS = 64, 10_000
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
_UNEVALUATED = ("unevaluatedItems", "unevaluatedProperties")
# A member is checked by one schema of the first kind, and by any number of the second.
_BY_ONE = ("properties", "additionalProperties", "prefixItems", "items")
_BY_ALL = ("patternProperties", "propertyNames", "contains", *_UNEVALUATED)
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies")


def usable(schema: Json) -> Json:
    """Raises ValueError with the cause."""
    try:
        parsing.Schema(schema)
    except parsing.InvalidSchema as error:
        raise ValueError(f"it is not a valid JSON Schema ({error})") from None
    return schema


def usable_from_a_client(schema: Json) -> Json:
    """Raises ValueError with the cause."""
    try:
        size = len(json.dumps(schema, ensure_ascii=False, separators=(",", ":"), allow_nan=False))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if size > _LONGEST:
        raise ValueError(f"it has more than {_LONGEST:,} characters")
    parts = _parts(schema)
    _check_patterns(list(parts.values()))
    _check_cost(schema, parts)
    return usable(schema)


def _under(node: Json, keywords: tuple[str, ...]) -> Iterator[Json]:
    for keyword in keywords:
        value = node.get(keyword)
        held = list(value.values()) if keyword in _NAMED and isinstance(value, dict) else value
        yield from (it for it in (held if isinstance(held, list) else [held]) if isinstance(it, dict))


def _in_place(node: Json, root: Json) -> list[Json]:
    """The schemas that apply to the same value as this one."""
    found = list(_under(node, _IN_PLACE))
    if "$dynamicRef" in node or (node is not root and "$id" in node):
        raise ValueError("`$dynamicRef` and a nested `$id` are not supported")
    if (ref := node.get("$ref")) is None:
        return found
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        raise ValueError("a `$ref` must point into the schema itself, as `#/$defs/name` does")
    target: Any = root
    try:
        for step in unquote(ref).split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        raise ValueError(f"the `$ref` {json.dumps(ref[:100])} leads nowhere") from None
    return [*found, target] if isinstance(target, dict) else found


def _parts(root: Json) -> dict[int, Json]:
    parts, waiting = {}, [root]
    while waiting:
        if id(node := waiting.pop()) not in parts:
            parts[id(node)] = node
            waiting += [*_in_place(node, root), *_under(node, _BY_ONE + _BY_ALL)]
        if len(parts) > _MOST_PARTS:
            raise ValueError(f"it has more than {_MOST_PARTS:,} subschemas")
    return parts


def _check_patterns(parts: list[Json]) -> None:
    patterns = [part["pattern"] for part in parts if isinstance(part.get("pattern"), str)]
    patterns += [it for part in parts if isinstance(keyed := part.get("patternProperties"), dict) for it in keyed]
    if len(patterns) > _MOST_PATTERNS:
        raise ValueError(f"it has more than {_MOST_PATTERNS} patterns")
    for pattern in dict.fromkeys(patterns):
        try:
            # This engine takes only what it can match in linear time.
            Draft202012Validator({"pattern": pattern}, pattern_options=RegexOptions(size_limit=_PATTERN_BYTES))
        except ValueError:
            why = "is not valid, is too large, or has a lookaround or a backreference"
            raise ValueError(f"the pattern {json.dumps(pattern[:100])} {why}") from None


def _check_cost(root: Json, parts: dict[int, Json]) -> None:
    """References can multiply the schemas that check one value. This counts them, one level of nesting at a time."""
    same = {key: list(map(id, _in_place(node, root))) for key, node in parts.items()}
    one, every = (
        {key: list(map(id, _under(node, keywords))) for key, node in parts.items()} for keywords in (_BY_ONE, _BY_ALL)
    )
    try:
        order = list(TopologicalSorter(same).static_order())
    except CycleError:
        raise ValueError("a `$ref` leads back to itself") from None
    below = dict.fromkeys(parts, 0)
    for _ in range(_DEEPEST):
        checks: dict[int, int] = {}
        for key in order:
            members = max((below[it] for it in one[key]), default=0) + sum(below[it] for it in every[key])
            passes = 2 if parts[key].keys() & _UNEVALUATED else 1
            checks[key] = 1 + members + passes * sum(checks[it] for it in same[key])
            if checks[key] > _MOST_CHECKS:
                raise ValueError("its references multiply, so that checking an answer could take too long")
        if checks == below:
            return
        below = checks
