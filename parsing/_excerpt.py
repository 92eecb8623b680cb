"""The part of a schema that goes back to the model with an error."""

import json
from collections.abc import Iterable
from typing import Any

from parsing._nodes import Node

_BUDGET = 2048
_ONE = {"items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames"}
_ONE |= {"contains", "not", "if", "then", "else"}
_LISTS = {"allOf", "anyOf", "oneOf", "prefixItems"}
_MAPS = {"properties", "patternProperties", "dependentSchemas"}
_DROPPED = {"$defs", "definitions", "$schema", "$id", "$ref", "$comment"}
_PROSE = {"description", "title", "examples", "example"}
# From most to least telling: levels of subschemas, entries of each list, whether prose stays.
_DETAIL = (
    *((depth, 500, True) for depth in (4, 2)),
    *((depth, 500, False) for depth in (4, 2, 1)),
    *((1, width, False) for width in (60, 30, 12, 4)),
    (0, 4, False),
)


class _TooLarge(Exception):
    pass


def excerpt(options: Iterable[Iterable[Node]]) -> dict[str, Any] | None:
    """One schema of at most 2 KB, references inlined, for meeting all the nodes of any one option."""
    groups = [group for nodes in options if (group := [node for node in nodes if node.keywords])]
    if not groups:
        return None
    for depth, width, prose in _DETAIL:
        copier = _Copier(width, prose)
        try:
            parts = [_join("allOf", [copier.copy(node, depth) for node in group]) for group in groups[:width]]
        except _TooLarge:
            continue
        schema = _join("anyOf", parts)
        if len(json.dumps(schema, ensure_ascii=False, default=str).encode()) <= _BUDGET:
            return schema
    return None


def _join(keyword: str, parts: list[dict[str, Any]]) -> dict[str, Any]:
    return parts[0] if len(parts) == 1 else {keyword: parts}


class _Copier:
    def __init__(self, width: int, prose: bool) -> None:
        self._width = width
        self._dropped = _DROPPED if prose else _DROPPED | _PROSE
        self._nodes_left = 300

    def copy(self, node: Node, depth: int) -> Any:
        self._nodes_left -= 1
        if self._nodes_left < 0:
            raise _TooLarge
        if not isinstance(node.schema, dict):
            return node.schema
        result: dict[str, Any] = {}
        for keyword, value in node.keywords.items():
            if keyword in self._dropped or keyword.startswith("x-"):
                continue
            if keyword not in _ONE and keyword not in _LISTS and keyword not in _MAPS:
                result[keyword] = value[: self._width] if isinstance(value, list) else value
            elif depth > 0:
                result[keyword] = self._copy_subschemas(node.child(keyword), keyword, depth - 1)
            else:
                continue
            if isinstance(value, list | dict) and len(value) > self._width and keyword not in _ONE:
                result["$comment"] = "shortened"
        if node.target and node.target is not node:
            target = self.copy(node.target, depth)
            clash = not isinstance(target, dict) or (target.keys() & result.keys()) - _PROSE
            return {"allOf": [target, result]} if clash else target | result
        return result

    def _copy_subschemas(self, node: Node, keyword: str, depth: int) -> Any:
        if keyword in _LISTS:
            return [self.copy(node.child(i), depth) for i in range(min(len(node.schema), self._width))]
        if keyword in _MAPS:
            return {name: self.copy(node.child(name), depth) for name in list(node.schema)[: self._width]}
        return self.copy(node, depth)
