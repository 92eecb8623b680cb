"""Where a new schema refuses a value that an old one took. No I/O.

The old schema is split into cases, each of one type and with no alternatives left. A case with few values is tried on
the validator. Any other is held against each keyword of the new schema. What cannot be proved is reported as unjudged.

One thing is taken on trust: nobody sends a field that an object with declared fields does not declare. Otherwise each
new optional field would count as a narrowing.
"""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal

from discovery.keywords import types_of
from discovery.pacing import give_way
from discovery.shapes import Definitions
from gateway.catalog.likeness import Answers, Likeness, definitions_of, target
from gateway.domain.text import json_text, shorten
from gateway.settings.comparisons import number
from gateway.sources.interface import Json

ITEM, OTHER = "[]", "*"
"""In a place: any item of a list, and any field that is not declared."""
Place = tuple[str, ...]

_MOST_CASES, _MOST_STEPS, _MOST_FINDINGS = 500, 200_000, 100
_ANY: Json = {}
_TYPES = ("null", "boolean", "number", "string", "array", "object")
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}
_WIDER_FORMATS = {("uri", "uri-reference"), ("iri", "iri-reference"), ("uri", "iri"), ("email", "idn-email")}
_FORMATS_OF_ANY_VALUE = (None, "password", "int64", "double")
_UNJUDGED = {
    "not": _TYPES,
    "contains": ("array",),
    "unevaluatedItems": ("array",),
    "patternProperties": ("object",),
    "dependentSchemas": ("object",),
    "unevaluatedProperties": ("object",),
}
_READ_TOGETHER = {"contains": ("minContains", "maxContains")}


@dataclass(frozen=True)
class Narrowing:
    """One way in which a value that was taken is, or may be, refused."""

    kind: Literal["argument_removed", "required", "narrowed", "unjudged"]
    detail: str
    place: Place = ()


GONE = Narrowing("argument_removed", "is gone")


@dataclass(frozen=True)
class _Case:
    """The values of one type that fit all of `parts` and none of `rivals`, the other branches of a `oneOf`."""

    parts: tuple[Json, ...] = ()
    rivals: tuple[Json, ...] = ()
    type: str = ""

    def each(self, keyword: str) -> list[Any]:
        return [part[keyword] for part in self.parts if keyword in part]

    @property
    def required(self) -> set[str]:
        return {name for names in self.each("required") for name in names}

    @property
    def declared(self) -> list[str]:
        return list(dict.fromkeys([*itertools.chain(*self.each("properties")), *sorted(self.required)]))

    @property
    def is_closed(self) -> bool:
        return any(it.get("additionalProperties") is False and "patternProperties" not in it for it in self.parts)

    def field(self, name: str) -> list[Any]:
        return [_field(part, name) for part in self.parts]

    def most(self, size: str) -> float:
        closed = [len(it.get("prefixItems", ())) for it in self.parts if size == "Items" and it.get("items") is False]
        return min([*self.each(f"max{size}"), *closed], default=math.inf)


class _TooInvolved(Exception):
    pass


def narrowings(old: Json, new: Json) -> list[Narrowing]:
    """For whole schemas as tools have them. Empty only if `new` takes all that `old` took."""
    try:
        return _Comparison(old, new).compare([old], new)
    except (_TooInvolved, RecursionError):
        return [Narrowing("unjudged", "changed in a way that is too involved to judge")]


class _Comparison:
    def __init__(self, old: Json, new: Json) -> None:
        self._old, self._new = definitions_of(old), definitions_of(new)
        self._like, self._answers, self._steps = Likeness(self._old, self._new), Answers(), 0

    def compare(self, olds: Iterable[Any], new: Any) -> list[Narrowing]:
        """For the values that fit all of `olds`."""
        olds = list({id(it): it for it in olds if it is not True and it != _ANY}.values())
        if new is True or any(old is False or self._like.same(old, new) for old in olds):
            return []
        if new is False:
            return [Narrowing("narrowed", "now takes no value")]
        if (pair := (frozenset(map(id, olds)), id(new))) not in self._answers.known:
            mark = self._answers.assume(pair, [])
            if found := list(dict.fromkeys(self._by_case(olds, new)))[:_MOST_FINDINGS]:
                self._answers.refute(
                    pair, mark, found if olds else [Narrowing("narrowed", "took any value, and now has limits")]
                )
        return list(self._answers.known[pair])

    def _by_case(self, olds: list[Json], new: Json) -> Iterator[Narrowing]:
        values, lost = [], []
        for case in self._cases(olds):
            if (listed := _listed(case)) is not None:
                values += listed
            elif (found := self._check(case, new)) is None:
                lost.append(_A_VALUE[case.type] if case.type != "number" else self._lost_numbers(case, new))
            else:
                yield from found
        lost += map(json_text, self._refused(values, olds, new))
        if lost:
            yield Narrowing("narrowed", f"no longer takes {shorten(', '.join(dict.fromkeys(lost)), 200)}")

    def _lost_numbers(self, case: _Case, new: Json) -> str:
        return "a number" if self._check(replace(case, type="integer"), new) is None else "a fraction"

    def _refused(self, values: list[Any], olds: list[Json], new: Json) -> list[Any]:
        if not values:
            return []
        takes = self._new.validator(new).is_valid
        refused = [value for value in values if not takes(value)]
        return list(filter(self._old.validator({"allOf": olds}).is_valid, refused)) if refused and olds else refused

    def _cases(self, olds: list[Json]) -> Iterator[_Case]:
        for case in self._split(olds, ()):
            allowed = [types_of(part) for part in case.parts if "type" in part]
            for kind in _TYPES:
                if all(kind in kinds for kinds in allowed):
                    yield replace(case, type=kind)
                elif kind == "number" and all("integer" in kinds or "number" in kinds for kinds in allowed):
                    yield replace(case, type="integer")

    def _split(self, schemas: Iterable[Json], within: tuple[int, ...]) -> list[_Case]:
        cases = [_Case()]
        for schema in (it for it in schemas if id(it) not in within):
            self._step()
            inside = (*within, id(schema))
            factors = [[_Case((schema,))], self._split(_also(schema, self._old), inside)]
            factors += [
                [
                    replace(case, rivals=case.rivals + (tuple(branches[:at] + branches[at + 1 :]) if alone else ()))
                    for at, branch in enumerate(branches)
                    for case in self._split([branch], inside)
                ]
                for branches, alone in _choices(schema)
            ]
            for factor in factors:
                if len(cases) * len(factor) > _MOST_CASES:
                    raise _TooInvolved
                cases = [_Case(a.parts + b.parts, a.rivals + b.rivals) for a in cases for b in factor]
        return cases

    def _step(self) -> None:
        give_way()
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise _TooInvolved

    def _check(self, case: _Case, new: Json) -> list[Narrowing] | None:
        """None if the case's type is not taken at all."""
        self._step()
        if "type" in new and not {case.type, case.type.replace("integer", "number")} & set(types_of(new)):
            return None
        if any(self._like.same(part, new) for part in case.parts):
            return []
        inner = [self._check(case, part) for part in _also(new, self._new)]
        inner += [self._choose(case, branches, alone) for branches, alone in _choices(new)]
        if None in inner:
            return None
        found = [*_limits(case, new), *self._conditions(case, new), *itertools.chain(*filter(None, inner))]
        inside = {"object": self._fields, "array": self._items}.get(case.type)
        return [*found, *(inside(case, new) if inside else ())]

    def _choose(self, case: _Case, branches: list[Json], alone: bool) -> list[Narrowing] | None:
        tried = {at: found for at, branch in enumerate(branches) if (found := self._check(case, branch)) is not None}
        if not tried:
            return None
        possible = [at for at in tried if not self._apart(case, branches[at])] if len(tried) > 1 else list(tried)
        if not possible and all(tried.values()):
            return [Narrowing("narrowed", "no longer takes one of its alternatives")]
        best = min(possible or tried, key=lambda at: len(tried[at]))
        if not alone or tried[best]:
            return tried[best]
        if case.type == "number":  # A branch for integers takes a part of it.
            possible = [
                at for at, it in enumerate(branches) if self._check(replace(case, type="integer"), it) is not None
            ]
        others = (branches[at] for at in possible if at != best)
        if any(not any(self._like.same(rival, other) for rival in case.rivals) for other in others):
            return [Narrowing("unjudged", "may now fit two alternatives of a `oneOf`, which cannot be judged")]
        return []

    def _apart(self, case: _Case, branch: Json) -> bool:
        """Whether it is plain that no value of the case fits the branch."""
        new = self._new.merged(branch)
        if case.type != "object":
            return False
        if case.is_closed and not set(new.get("required", ())) <= set(case.declared):
            return True
        for name in case.required & new.get("properties", {}).keys():
            listed = [_listed(it) for it in self._cases([it for it in case.field(name) if isinstance(it, dict)])]
            values = itertools.chain(*filter(None, listed))
            if None not in listed and not any(map(self._new.validator(new["properties"][name]).is_valid, values)):
                return True
        return False

    def _conditions(self, case: _Case, new: Json) -> Iterator[Narrowing]:
        for keyword, kinds in _UNJUDGED.items():
            if keyword in new and case.type.replace("integer", "number") in kinds:
                # What is left unevaluated depends on all the rest of the schema, which is known to differ.
                together = (keyword, *_READ_TOGETHER.get(keyword, ()))
                kept = any(all(self._like.agree(it, part, new) for it in together) for part in case.parts)
                if not kept or keyword.startswith("unevaluated"):
                    yield Narrowing("unjudged", f"has a change under `{keyword}` that cannot be judged")
        if "if" in new:
            old = next((part for part in case.parts if self._like.agree("if", part, new)), _ANY)
            for keyword in ("then", "else"):
                if self.compare([*case.parts, old.get(keyword, True)], new.get(keyword, True)):
                    yield Narrowing("unjudged", "has a change under `if` that cannot be judged")

    def _fields(self, case: _Case, new: Json) -> Iterator[Narrowing]:
        declared, required = case.declared, case.required
        for name in new.get("required", ()):
            if name not in required:
                yield Narrowing("required", "is now required", (name,))
        for name, needs in new.get("dependentRequired", {}).items():
            needed = required.union(*(it.get(name, ()) for it in case.each("dependentRequired")))
            for other in (it for it in needs if it not in needed and (name in declared or not case.is_closed)):
                yield Narrowing("required", f"is now required with {name}", (other,))
        is_map = not case.each("properties") or any(isinstance(it, dict) for it in case.each("additionalProperties"))
        for name in dict.fromkeys([*declared, *(new.get("properties", ()) if is_map else ())]):
            olds, field = case.field(name), _field(new, name)
            yield from _at(name, [GONE] if field is False and False not in olds else self.compare(olds, field))
            is_limited = "patternProperties" in new and new.get("additionalProperties", True) is not True
            if is_limited and name not in new.get("properties", ()):
                yield Narrowing("unjudged", "has a change beside `patternProperties` that cannot be judged")
        others = new.get("additionalProperties", True)
        patterned = [
            it for it in case.parts if "patternProperties" not in it or self._like.agree("patternProperties", it, new)
        ]
        if found := self.compare([it.get("additionalProperties", True) for it in patterned], others):
            closed = Narrowing("narrowed", "no longer takes fields that it does not declare")
            yield from [closed] if others is False else _at(OTHER, found)
        if "propertyNames" in new and self.compare([_TEXT, *case.each("propertyNames")], new["propertyNames"]):
            yield Narrowing("narrowed", "has new limits on the names of its fields")

    def _items(self, case: _Case, new: Json) -> Iterator[Narrowing]:
        if new.get("uniqueItems") and not any(case.each("uniqueItems")) and case.most("Items") > 1:
            yield Narrowing("narrowed", "no longer takes an item twice")
        fixed = max(len(part.get("prefixItems", ())) for part in (new, *case.parts))
        for index in range(int(min(fixed + 1, case.most("Items")))):
            found = self.compare([_item(part, index) for part in case.parts], _item(new, index))
            yield from _at(ITEM if index == fixed else f"[{index}]", found)


_TEXT: Json = {"type": "string"}
_A_VALUE = {"integer": "an integer", "string": "text", "array": "a list", "object": "an object"}


def _at(step: str, found: Iterable[Narrowing]) -> Iterator[Narrowing]:
    return (replace(it, place=(step, *it.place)) for it in found)


def _also(schema: Json, definitions: Definitions) -> list[Json]:
    return [*([target(schema, definitions)] if "$ref" in schema else ()), *schema.get("allOf", ())]


def _choices(schema: Json) -> list[tuple[list[Json], bool]]:
    """Each list of alternatives, and whether a value must fit just one."""
    return [(schema[keyword], keyword == "oneOf") for keyword in ("anyOf", "oneOf") if keyword in schema]


def _field(schema: Json, name: str) -> Any:
    others = True if "patternProperties" in schema else schema.get("additionalProperties", True)
    return schema.get("properties", {}).get(name, others)


def _item(schema: Json, index: int) -> Any:
    fixed = schema.get("prefixItems", ())
    return fixed[index] if index < len(fixed) else schema.get("items", True)


def _listed(case: _Case) -> list[Any] | None:
    """A few values among which are all of the case's, if there are such."""
    few: dict[str, list[Any]] = {"null": [None], "boolean": [True, False]}
    return next(iter([*([it] for it in case.each("const")), *case.each("enum")]), few.get(case.type))


def _limits(case: _Case, new: Json) -> Iterator[Narrowing]:
    def tightened(keyword: str) -> Narrowing:
        was = "".join(f", and had {shorten(json_text(it), 100)}" for it in case.each(keyword)[:1])
        return Narrowing("narrowed", f"now has {keyword} {shorten(json_text(new[keyword]), 100)}{was}")

    yield from (tightened(keyword) for keyword in ("enum", "const") if keyword in new)
    if size := _SIZES.get(case.type):
        least = max([*case.each(f"min{size}"), len(case.required) if case.type == "object" else 0])
        yield from [tightened(f"min{size}")] if new.get(f"min{size}", 0) > least else ()
        yield from [tightened(f"max{size}")] if new.get(f"max{size}", math.inf) < case.most(size) else ()
    if case.type in ("integer", "number"):
        yield from map(tightened, _tighter_numbers(case, new))
    if case.type in ("integer", "number", "string") and (form := new.get("format")) not in _FORMATS_OF_ANY_VALUE:
        kept = any(old == form or (old, form) in _WIDER_FORMATS for old in case.each("format"))
        yield from () if kept else [tightened("format")]
    if case.type == "string" and "pattern" in new and new["pattern"] not in case.each("pattern"):
        found = tightened("pattern")
        unsure = Narrowing("unjudged", f"{found.detail}; whether that takes less cannot be judged")
        yield unsure if case.each("pattern") else found


def _tighter_numbers(case: _Case, new: Json) -> Iterator[str]:
    whole = case.type == "integer"

    def edge(value: Any, sign: int, exclusive: bool) -> tuple[Fraction, bool]:
        """Greater for a tighter bound."""
        at = sign * number(value)
        return (Fraction(math.floor(at) + 1 if exclusive else math.ceil(at)), False) if whole else (at, exclusive)

    for sign, keywords in ((1, ("minimum", "exclusiveMinimum")), (-1, ("maximum", "exclusiveMaximum"))):
        old = [edge(value, sign, it != keywords[0]) for it in keywords for value in case.each(it)]
        for keyword in (it for it in keywords if it in new):
            if not old or edge(new[keyword], sign, keyword != keywords[0]) > max(old):
                yield keyword
    steps = [*case.each("multipleOf"), *([1] if whole else ())]
    if "multipleOf" in new and all(number(step) % number(new["multipleOf"]) for step in steps):
        yield "multipleOf"
