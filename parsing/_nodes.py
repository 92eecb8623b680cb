"""The places in a schema document, linked lazily, each with a validator on demand."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote

from jsonschema_rs import Draft202012, Draft202012Validator, Registry

from parsing._results import pointer_to

_BASE = "https://toolway.invalid/schema"
# Past this many combinations a union is left to the final validation.
_MAX_BRANCHES = 1024


def compile_validator(schema: Any, registry: Registry | None = None) -> Draft202012Validator:
    return Draft202012Validator(schema, registry=registry, validate_formats=False, offline=True)


class Node:
    """One subschema. A node for `true` or `false` has no keywords."""

    def __init__(self, schema: Any, parent: Node | None = None, steps: tuple[str, ...] = ()) -> None:
        self.schema = schema
        self.keywords: dict[str, Any] = schema if isinstance(schema, dict) else {}
        self.root: Node = parent.root if parent else self
        self.steps: tuple[str, ...] = parent.steps + steps if parent else ()
        # Under a nested $id, "#" no longer means the document's root.
        self._rebased: bool = parent is not None and (parent._rebased or isinstance(self.keywords.get("$id"), str))
        self._children: dict[str, Node] = {}
        self._branches: list[tuple[Node, ...]] | None = None

    def child(self, step: str | int) -> Node:
        step = str(step)
        if step not in self._children:
            schema = self.schema[int(step) if isinstance(self.schema, list) else step]
            self._children.setdefault(step, Node(schema, self, (step,)))
        return self._children[step]

    def listed(self, keyword: str) -> list[Node]:
        return [self.child(keyword).child(i) for i in range(len(self.keywords.get(keyword, ())))]

    @cached_property
    def target(self) -> Node | None:
        """Where `$ref` leads, if it is a pointer into this document."""
        ref = self.keywords.get("$ref")
        if self._rebased or not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
            return None
        node = self.root
        try:
            for step in unquote(ref).split("/")[1:]:
                node = node.child(step.replace("~1", "/").replace("~0", "~"))
        except (LookupError, TypeError, ValueError):
            return None
        return node

    def branches(self, above: tuple[Node, ...] = ()) -> list[tuple[Node, ...]]:
        """The ways to satisfy this node: a valid value meets every node of at least one branch."""
        if self._branches is not None:
            return self._branches
        if self in above or len(above) > 64:
            return [()]
        above = (*above, self)
        branches: list[tuple[Node, ...]] = [] if self.schema is False else [(self,)]
        for part in self.listed("allOf") + ([self.target] if self.target else []):
            branches = combine(branches, part.branches(above))
        for keyword in ("anyOf", "oneOf"):
            if options := self.listed(keyword):
                either = dict.fromkeys(branch for option in options for branch in option.branches(above))
                branches = combine(branches, list(either))
        self._branches = branches
        return branches

    def for_key(self, key: str) -> list[Node]:
        """The subschemas that this node's own keywords apply to a member."""
        found = [node for pattern, node in self._patterns if pattern.is_valid(key)]
        if key in self.keywords.get("properties", ()):
            found.append(self.child("properties").child(key))
        if found:
            return found
        if "additionalProperties" in self.keywords:
            return [self.child("additionalProperties")]
        if "unevaluatedProperties" in self.keywords and self._never_evaluates(key):
            return [self.child("unevaluatedProperties")]
        return []

    def for_index(self, index: int) -> list[Node]:
        if index < len(self.keywords.get("prefixItems", ())):
            return [self.child("prefixItems").child(index)]
        return [self.child("items")] if "items" in self.keywords else []

    def is_valid(self, value: Any) -> bool:
        return self.schema if isinstance(self.schema, bool) else self._validator.is_valid(value)

    def _never_evaluates(self, key: str) -> bool:
        return not any(
            key in node.keywords.get("properties", ())
            or any(pattern.is_valid(key) for pattern, _ in node._patterns)
            or {"additionalProperties", "unevaluatedProperties", "$dynamicRef"} & node.keywords.keys()
            or ("$ref" in node.keywords and node.target is None)
            for node in self._applied_in_place
        ) and not ("$dynamicRef" in self.keywords or ("$ref" in self.keywords and self.target is None))

    @cached_property
    def _applied_in_place(self) -> set[Node]:
        found: set[Node] = set()
        waiting = list(self._in_place())
        while waiting:
            if (node := waiting.pop()) not in found:
                found.add(node)
                waiting.extend(node._in_place())
        return found

    def _in_place(self) -> Iterator[Node]:
        for keyword in ("allOf", "anyOf", "oneOf"):
            yield from self.listed(keyword)
        yield from (self.child(keyword) for keyword in ("if", "then", "else") if keyword in self.keywords)
        for keyword in ("dependentSchemas", "dependencies"):
            yield from (self.child(keyword).child(name) for name in self.keywords.get(keyword, ()))
        if self.target:
            yield self.target

    @cached_property
    def _patterns(self) -> list[tuple[Draft202012Validator, Node]]:
        return [
            (compile_validator({"pattern": pattern}), self.child("patternProperties").child(pattern))
            for pattern in self.keywords.get("patternProperties", ())
        ]

    @cached_property
    def _validator(self) -> Draft202012Validator:
        if self is self.root or not _has_reference(self.schema):
            return compile_validator(self.schema)
        return compile_validator({"$ref": f"{_BASE}#{quote(pointer_to(self.steps))}"}, self.root._registry)

    @cached_property
    def _registry(self) -> Registry:
        return Registry([(_BASE, self.schema)], draft=Draft202012, retriever=_refuse)


def combine(left: list[tuple[Node, ...]], right: list[tuple[Node, ...]]) -> list[tuple[Node, ...]]:
    """The branches that satisfy both sides."""
    if len(left) * len(right) > _MAX_BRANCHES:
        return left
    return [tuple(dict.fromkeys(one + other)) for one in left for other in right]


def _has_reference(schema: Any) -> bool:
    if isinstance(schema, dict):
        return "$ref" in schema or "$dynamicRef" in schema or any(map(_has_reference, schema.values()))
    return isinstance(schema, list) and any(map(_has_reference, schema))


def _refuse(uri: str) -> Any:
    raise LookupError(f"remote schemas are not fetched: {uri}")
