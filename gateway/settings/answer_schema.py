"""Which JSON Schemas an answer may be held to. A client's is foreign input, so its cost is bounded too."""

import json
import re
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
# A member of an object or of an array is checked by one schema of the first kind, and by any number of the second.
_MEMBERS = (
    (("properties", "additionalProperties"), ("patternProperties", "propertyNames", "unevaluatedProperties")),
    (("prefixItems", "items"), ("contains", "unevaluatedItems")),
)
_BELOW = tuple(keyword for one, every in _MEMBERS for keyword in one + every)
_PATTERN_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*+\]?|.", re.DOTALL)
# zod writes this for a duration. Its lookaheads stand further in, but none is inside a repetition.
_DURATION = r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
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
            waiting += [*_in_place(node, root), *_under(node, _BELOW)]
        if len(parts) > _MOST_PARTS:
            raise ValueError(f"it has more than {_MOST_PARTS:,} subschemas")
    return parts


def _check_patterns(parts: list[Json]) -> None:
    patterns = [part["pattern"] for part in parts if isinstance(part.get("pattern"), str)]
    patterns += [it for part in parts if isinstance(keyed := part.get("patternProperties"), dict) for it in keyed]
    if len(patterns) > _MOST_PATTERNS:
        raise ValueError(f"it has more than {_MOST_PATTERNS} patterns")
    pieces = [(it, pattern) for pattern in dict.fromkeys(patterns) if pattern != _DURATION for it in _pieces(pattern)]
    if len(pieces) > 3 * _MOST_PATTERNS:
        raise ValueError("its patterns have too many lookaheads")
    for piece, pattern in pieces:
        try:
            # This engine takes only what it can match in linear time.
            Draft202012Validator({"pattern": piece}, pattern_options=RegexOptions(size_limit=_PATTERN_BYTES))
        except ValueError:
            why = "is not valid, is too large, or has a backreference or any lookaround but a lookahead after ^"
            raise ValueError(f"the pattern {json.dumps(pattern[:100])} {why}") from None


def _pieces(pattern: str) -> list[str]:
    """The lookaheads that follow an opening `^`, and the rest. Each is tried once, so their costs only add up."""
    pieces, start, depth = [], 1, 0
    for token in _PATTERN_TOKEN.finditer(pattern, 1) if pattern.startswith("^") else ():
        depth += (token[0] == "(") - (token[0] == ")")
        if token[0] == "|" and not depth:
            return [pattern]  # The `^` does not anchor what follows.
        if token[0] == ")" and not depth and pattern.startswith(("(?=", "(?!"), start):
            pieces.append(pattern[start + 3 : token.start()])
            start = token.end()
    return [*pieces, pattern[start:]] if pieces else [pattern]


def _check_cost(root: Json, parts: dict[int, Json]) -> None:
    """References can multiply the schemas that check one value. This counts them, one level of nesting at a time."""
    same = {key: list(map(id, _in_place(node, root))) for key, node in parts.items()}
    members = {
        key: [[list(map(id, _under(node, keywords))) for keywords in kind] for kind in _MEMBERS]
        for key, node in parts.items()
    }
    try:
        order = list(TopologicalSorter(same).static_order())
    except CycleError:
        raise ValueError("a `$ref` leads back to itself") from None
    below = dict.fromkeys(parts, 0)
    for _ in range(_DEEPEST):
        checks: dict[int, int] = {}
        # Of the value itself, of an object's member and of an array's. No value is both an object and an array.
        counts: dict[int, list[int]] = {}
        for key in order:
            own = [
                max(map(below.__getitem__, one), default=0) + sum(map(below.__getitem__, every))
                for one, every in members[key]
            ]
            passes = 2 if parts[key].keys() & _UNEVALUATED else 1
            counts[key] = [
                count + passes * sum(counts[it][at] for it in same[key]) for at, count in enumerate([1, *own])
            ]
            checks[key] = counts[key][0] + max(counts[key][1:])
            if checks[key] > _MOST_CHECKS:
                raise ValueError("its references multiply, so that checking an answer could take too long")
        if checks == below:
            return
        below = checks
