"""Holds the operator's conditions and `fields` against each tool's schemas. No I/O.

A comparison is tried, by the code that judges real calls, on values that stand for all that the schema allows: every
member of an `enum`, and otherwise values at, between and beyond the constants and bounds involved. One that is too
involved for that to be a proof is passed over, so a report is never a guess.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Literal, TypeGuard

from jinja2 import nodes

from discovery.pacing import paced
from gateway.catalog.shapes import Shape, types
from gateway.domain.text import json_text, shorten
from gateway.settings import conditions
from gateway.settings.comparisons import Unjudged, is_number, number, text
from gateway.settings.services import ServicePolicy
from gateway.settings.tools import ToolSettings
from gateway.sources.interface import Json, Tool

_MOST_TRIALS = 5000
_BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
_SIGNS = {"eq": "==", "ne": "!=", "gt": ">", "gteq": ">=", "lt": "<", "lteq": "<=", "in": "in", "notin": "not in"}
_PLAIN_FILTERS = ("float", "int", "abs", "lower", "upper", "trim", "string", *conditions.DEFAULT_FILTERS)
_PLAIN_PARTS = (nodes.Compare, nodes.Operand, nodes.Const, nodes.List, nodes.Tuple, nodes.Neg, nodes.Name)
_PLAIN_TESTS = ("eq", "equalto", "ne", "gt", "greaterthan", "ge", "lt", "lessthan", "le", "in", "true", "false")
_NEVER_NUMERIC = ("date", "date-time", "time", "email", "uuid", "uri")
_TEXTS = ("a", "b", "0001-01-01", "9999-12-31", "00:00", "23:59:59.999999")

Path = tuple[str | int, ...]


@dataclass(frozen=True)
class Finding:
    """A setting that does not do what it seems to."""

    message: str
    fails_check: bool = False


@dataclass(frozen=True)
class _Flaw:
    kind: Literal["false", "unjudged"]
    why: str


def review(settings: ServicePolicy, tools: Sequence[tuple[Tool, ToolSettings, bool]]) -> Iterator[Finding]:
    """`tools` has each tool on offer, with its own settings and whether it writes."""
    yield from _approval("approval", settings, [tool for tool, own, writes in tools if writes and not own.approval])
    yield from _failure("failed_when", settings, [tool for tool, own, _ in tools if own.failed_when is None])
    for tool, own, _ in paced(tools):
        yield from _approval(f"tools.{tool.short_name}.approval", own, [tool])
        yield from _failure(f"tools.{tool.short_name}.failed_when", own, [tool])
        for field in own.fields:
            if not _has_field(Shape.of(tool.reply_schema), field):
                advice = 'Paths start at the top of the reply, as in "data.id"'
                yield Finding(f"tools.{tool.short_name}.fields: {field!r} is not in the documented reply. {advice}")


def void_comparisons(condition: str, tool: Tool) -> list[str]:
    """For a condition on the tool's reply."""
    return [f"{comparison} can never be true: {flaw.why}" for comparison, flaw in _flaws(condition, [tool], True)]


def _has_field(shape: Shape, field: str) -> bool:
    for name in field.split("."):
        levels = [shape]
        while levels[-1].schemas and len(levels) < 8:  # Lists are looked through, and a list may hold itself.
            levels.append(levels[-1].item())
        shape = Shape(tuple(it for level in levels for it in level.member(name).schemas), shape.definitions)
        if {} in shape.schemas:
            return True
    return bool(shape.schemas)


def _approval(place: str, settings: ServicePolicy | ToolSettings, tools: list[Tool]) -> Iterator[Finding]:
    for rule in settings.approval if isinstance(settings.approval, tuple) else ():
        if not rule.when:
            continue
        for comparison, flaw in _flaws(rule.when, tools, of_reply=False):
            effect = ". It cannot be judged, so the rule applies whenever it is reached" * (flaw.kind == "unjudged")
            yield Finding(f"{place}: in {rule.when!r}, {comparison} can never be true: {flaw.why}{effect}", True)
        filters = conditions.parts(conditions.parse(rule.when))
        if any(isinstance(part, nodes.Filter) and part.name in conditions.DEFAULT_FILTERS for part in filters):
            advice = "A missing value makes the rule apply; to let it pass, begin with `NAME is defined and`"
            yield Finding(f"{place}: in {rule.when!r}, `default` has no effect. {advice}")


def _failure(place: str, settings: ServicePolicy | ToolSettings, tools: list[Tool]) -> Iterator[Finding]:
    """Documents often describe success alone, so a comparison that it makes false is no fault."""
    for comparison, flaw in _flaws(settings.failed_when, tools, of_reply=True) if settings.failed_when else ():
        if flaw.kind == "unjudged":
            yield Finding(f"{place}: {comparison} cannot be judged on the documented reply: {flaw.why}")


def _flaws(condition: str, tools: list[Tool], of_reply: bool) -> Iterator[tuple[str, _Flaw]]:
    """The comparisons that are true for none of these tools."""
    for part in conditions.parts(conditions.parse(condition)):
        if isinstance(part, nodes.Filter | nodes.Test):
            known = conditions.FILTER_NAMES if isinstance(part, nodes.Filter) else conditions.TEST_NAMES
            if part.name not in known:
                yield f"`{part.name}`", _Flaw("unjudged", f"conditions have no such {type(part).__name__.lower()}")
        if isinstance(part, nodes.Compare) or (isinstance(part, nodes.Test) and part.name in _PLAIN_TESTS):
            flaws = list(itertools.takewhile(bool, (_try(part, tool, of_reply) for tool in paced(tools))))
            if tools and len(flaws) == len(tools):
                yield f"`{_spelling(part)}`", min(filter(None, flaws), key=lambda flaw: flaw.kind)


def _try(comparison: nodes.Node, tool: Tool, of_reply: bool) -> _Flaw | None:
    if any(conditions.questions(comparison)):
        return None
    paths: list[Path] = []
    others = list(_split(comparison, paths))
    constants = [part.value for part in others if isinstance(part, nodes.Const)]
    shapes = {path: _shape_at(path, tool, of_reply) for path in paths}
    nested = any(a != b and a == b[: len(a)] for a in shapes for b in shapes)
    if nested or None in constants or any(isinstance(key, int) and key not in (0, -1) for it in paths for key in it):
        return None
    for path, shape in shapes.items():
        if not shape.schemas:
            filled = any(isinstance(it, nodes.Filter) and it.name in conditions.DEFAULT_FILTERS for it in others)
            return None if filled and of_reply else _Flaw("unjudged", f"the schema has no {_dotted(path)}")
    variants = [variant for shape in shapes.values() for variant in shape.variants]
    if not all(map(_is_plain, others)) and any(_choices(variant) is None for variant in variants):
        return None
    seeds = [*constants, *(seed for variant in variants for seed in _seeds(variant))]
    listed = [[it.value for it in part.items if isinstance(it, nodes.Const)] for part in others if _is_list(part)]
    samples = [list(_samples(shape, seeds, listed)) for shape in shapes.values()]
    if math.prod(map(len, samples)) > _MOST_TRIALS:
        return None
    kind: Literal["false", "unjudged"] = "unjudged"
    for trial in itertools.product(*samples):
        values: Json = {}
        for path, value in zip(shapes, trial, strict=True):
            values = _with(values, path, value)
        try:
            if conditions.Evaluator(values, of_reply).judge(comparison):
                return None
            kind = "false"
        except Unjudged:
            continue
    why = " and ".join(f"{_dotted(path)} is {_described(shape)}" for path, shape in shapes.items())
    return _Flaw(kind, why or "it compares constants")


def _path(node: nodes.Node) -> Path | None:
    match node:
        case nodes.Name(name=name):
            return (name,)
        case nodes.Getattr(attr=key) | nodes.Getitem(arg=nodes.Const(value=str(key) | int(key))):
            return (*start, key) if (start := _path(node.node)) else None
    return None


def _split(node: nodes.Node, paths: list[Path]) -> Iterator[nodes.Node]:
    """Adds the places that the node reads to `paths`, and gives its other parts."""
    if path := _path(node):
        paths.append(path)
        return
    yield node
    children = list(node.iter_child_nodes())
    if isinstance(node, nodes.Call):  # The name of a function or a method is no place in the data.
        children[:1] = node.node.iter_child_nodes()
    for child in children:
        yield from _split(child, paths)


def _is_list(node: nodes.Node) -> TypeGuard[nodes.List | nodes.Tuple]:
    return isinstance(node, nodes.List | nodes.Tuple)


def _is_plain(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Filter | nodes.Test):
        return node.name in (*_PLAIN_FILTERS, *_PLAIN_TESTS)
    return isinstance(node, _PLAIN_PARTS)


def _shape_at(path: Path, tool: Tool, of_reply: bool) -> Shape:
    name, *rest = path[1:] if path[0] == "arguments" and len(path) > 1 and not of_reply else path
    if of_reply:
        shape = Shape.of(tool.reply_schema if name == "result" else {"type": "integer"})
    elif name == "arguments" or name in tool.signature.bound:
        shape = Shape.of(None)
    else:
        shape = Shape.of(tool.signature.schema).member(tool.signature.aliases.get(str(name), str(name)))
    for key in rest:
        indexes_text = isinstance(key, int) and any("string" in types(variant) for variant in shape.variants)
        shape = Shape.of(None) if indexes_text else shape.item() if isinstance(key, int) else shape.member(key)
    return shape


def _with(whole: Any, path: Path, value: Any) -> Any:
    if not path:
        return value
    if isinstance(path[0], int):
        ends = list(whole) if isinstance(whole, list) else [None, None]
        ends[path[0]] = _with(ends[path[0]], path[1:], value)
        return ends
    members = whole if isinstance(whole, dict) else {}
    return members | {path[0]: _with(members.get(path[0]), path[1:], value)}


def _choices(variant: Json) -> list[Any] | None:
    """Every value that a schema allows, if they are few."""
    if "const" in variant or "enum" in variant:
        return [variant["const"]] if "const" in variant else list(variant["enum"])
    return [True, False] if set(types(variant)) <= {"boolean", "null"} else None


def _seeds(variant: Json) -> list[Any]:
    return _choices(variant) or [variant[bound] for bound in _BOUNDS if bound in variant]


def _samples(shape: Shape, seeds: list[Any], lists: Sequence[list[Any]] = (), depth: int = 0) -> Iterator[Any]:
    words = [seed for seed in seeds if isinstance(seed, str)]
    for variant in shape.variants:
        if (choices := _choices(variant)) is not None:
            yield from choices
            continue
        allowed, numbers = types(variant), _numbers(seeds)
        if "number" in allowed or "integer" in allowed:
            yield from (it for it in numbers if _in_bounds(it, variant) and ("number" in allowed or it % 1 == 0))
        if "string" in allowed:
            yield from (*words, *_TEXTS, *(map(text, numbers) if variant.get("format") not in _NEVER_NUMERIC else ()))
        if "boolean" in allowed:
            yield from (True, False)
        if "object" in allowed:
            yield from ({}, dict.fromkeys(words, 1))
        if "array" in allowed:
            yield from ([], *lists)
            yield from ([item] for item in _samples(shape.item(), seeds, (), depth + 1)) if not depth else ()


def _numbers(seeds: Iterable[Any]) -> list[Fraction]:
    points = {sign * number(seed) for seed in (0, *seeds) if is_number(seed) for sign in (1, -1)}
    points |= {Fraction(math.floor(point) + step) for point in points for step in (-1, 0, 1, 2)}
    return [*points, *((low + high) / 2 for low, high in itertools.pairwise(sorted(points)))]


def _in_bounds(value: Fraction, variant: Json) -> bool:
    low, above, high, below = (number(variant[it]) if is_number(variant.get(it)) else None for it in _BOUNDS)
    high_enough = (low is None or value >= low) and (above is None or value > above)
    return high_enough and (high is None or value <= high) and (below is None or value < below)


def _described(shape: Shape) -> str:
    def one(variant: Json) -> str:
        if "enum" in variant or "const" in variant:
            return f"one of {shorten(json_text([it for it in _choices(variant) or () if it is not None]), 200)}"
        facts = ", ".join(f"{key} {variant[key]}" for key in (*_BOUNDS, "format") if key in variant)
        return f"of type {' or '.join(types(variant))}" + (f" ({facts})" if facts else "")

    return " or ".join(dict.fromkeys(map(one, shape.variants)))


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))


def _spelling(node: nodes.Node | None) -> str:
    """Enough of an expression for its author to find it."""
    match node:
        case nodes.Compare():
            return " ".join([_spelling(node.expr), *(f"{_SIGNS[it.op]} {_spelling(it.expr)}" for it in node.ops)])
        case nodes.Const():
            return repr(node.value)
        case nodes.Neg():
            return f"-{_spelling(node.node)}"
        case nodes.List() | nodes.Tuple():
            return f"[{', '.join(map(_spelling, node.items))}]"
        case nodes.Filter():
            return f"{_spelling(node.node)} | {node.name}"
        case nodes.Test():
            return " ".join([_spelling(node.node), "is", node.name, *map(_spelling, node.args)])
    return _dotted(path) if node and (path := _path(node)) else "…"
