"""The streaming parser: it follows the schema while reading, and stops when no branch is left."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from jsonschema_rs import Draft202012Validator

from parsing._excerpt import excerpt
from parsing._explain import explain, past_limit, refusal, unknown_key, wrong_choice, wrong_type
from parsing._literals import MAX_CHARS, MAX_WORD
from parsing._reader import Reader
from parsing._repair import Reading, Repairer, is_plain_number, unquoted_string
from parsing._results import InvalidCall, Parsed, Path, Repair, pointer_to, show
from parsing._shapes import Branch, Shape, Shapes

_OPENED_BY = {"{": "object", "[": "array"}
_TEXT_TYPES = frozenset({"string", "null"})


class Parser:
    """Reads one call. Get it from `Schema.parser`."""

    def __init__(
        self, shapes: Shapes, validator: Draft202012Validator, strict: bool, long_decimals: bool = False
    ) -> None:
        self._reader = _GuidedReader(shapes, validator, strict, long_decimals)

    def feed(self, text: str) -> None:
        """Read more text. Raises `InvalidCall` once nothing that follows could make it valid."""
        self._reader.feed(text)

    @property
    def complete(self) -> bool:
        """Whether the root value has closed and passed full validation."""
        return self._reader.ended

    @property
    def result(self) -> Parsed | None:
        return self._reader.result if self.complete else None

    def close(self) -> Parsed:
        self._reader.close()
        return self._reader.result


class _Place:
    """A value being read: the branches it may still meet, and which of its parent's each serves."""

    __slots__ = ("branches", "origins")

    def __init__(self, origins: Sequence[tuple[Branch | None, Shape, bool]]) -> None:
        # Each origin is the parent's branch, the shape it gives, and whether null may be dropped.
        self.origins = origins
        self.branches: Sequence[Branch] = (
            origins[0][1].branches
            if len(origins) == 1
            else list(dict.fromkeys(branch for _, shape, _ in origins for branch in shape.branches))
        )


class _GuidedReader(Reader):
    def __init__(self, shapes: Shapes, validator: Draft202012Validator, strict: bool, long_decimals: bool) -> None:
        super().__init__(strict)
        self._long_decimals = long_decimals
        self.result = Parsed(None)
        self._root = shapes.root
        self._validator = validator
        self._repairer = Repairer(shapes.keep_nulls, self.digits)
        self._places = [_Place([(None, shapes.root, False)])]
        self._text = ""
        self._text_length = 0

    def schema_here(self) -> dict[str, Any] | None:
        return _excerpt_of([shape for _, shape, _ in self._places[-1].origins])

    def on_key(self, key: str) -> None:
        parent = self._places[-1]
        top_level = len(self.path) == 1
        origins = []
        for branch in parent.branches:
            respelt = None if self.strict else branch.respelt_key(key, top_level)
            for name in (key,) if respelt is None or respelt in self.containers[-1] else (key, respelt):
                if (shape := branch.member(name)).branches:
                    optional = name in branch.declared and name not in branch.required
                    origins.append((branch, shape, optional and not self.strict))
        if not origins:
            self.fail(unknown_key(key, parent.branches, top_level, list(self.containers[-1])))
        # Without `strict`, dropping nulls may yet bring the count down; it is then judged at the end.
        if self.strict and len(self.containers[-1]) >= (most := max(b.max_members for b in parent.branches)):
            self.fail(past_limit("maxProperties", most), path=tuple(self.path[:-1]))
        self._places.append(_Place(origins))

    def on_begin(self, char: str) -> None:
        if self.path and type(index := self.path[-1]) is int:
            self._begin_item(index)
        place = self._places[-1]
        if kind := _OPENED_BY.get(char):
            fitting = [branch for branch in place.branches if kind in branch.types]
            if not fitting:
                self.fail(wrong_type(place.branches, f"an {kind}"))
            place.branches = fitting
        elif char in "\"'":
            self._text, self._text_length = "", 0
            self.watch_text = not any(map(_takes_any_text, place.branches))

    def _begin_item(self, index: int) -> None:
        branches = self._places[-1].branches
        origins = [
            (branch, shape, False)
            for branch in branches
            if index < branch.max_items and (shape := branch.item(index)).branches
        ]
        if not origins:
            self.fail(past_limit("maxItems", index), path=tuple(self.path[:-1]))
        self._places.append(_Place(origins))

    def on_text(self, text: str) -> None:
        branches = self._places[-1].branches
        if self._text_length <= 1000:  # Enough to tell choices apart; the rest is only counted.
            self._text += text[:1001]
        self._text_length += len(text)
        for branch in branches:
            if self._may_continue(branch):
                return
        textual = [branch for branch in branches if "string" in branch.types]
        if not textual:
            self.fail(wrong_type(branches, f"text starting {show(self._text)}"))
        if free := [branch.max_length for branch in textual if branch.choices is None]:
            self.fail(past_limit("maxLength", max(free)))
        self.fail(wrong_choice(self._text, [word for b in textual for word in b.words], unfinished=True))

    def _may_continue(self, branch: Branch) -> bool:
        """Whether a string that starts as this one does could be valid, or be repaired."""
        types, length = branch.types, self._text_length
        if "string" in types:
            if branch.choices is None:
                if length <= branch.max_length:
                    return True
            elif length <= branch.longest_spelling and branch.starts_a_choice(self._text, self.strict):
                return True
        if self.strict or types <= _TEXT_TYPES:
            return False
        opener = self._text.lstrip()[:1]
        if _OPENED_BY.get(opener) in types or (not opener and not types.isdisjoint(_OPENED_BY.values())):
            return True
        # A short string is read to its end, so that the error can quote it whole.
        return length <= 40 or (length <= MAX_WORD and "integer" in types)

    def on_inexact(self, word: str, error: str) -> Any:
        if self._long_decimals and _passes_however_rounded(word, self._places[-1].branches):
            return float(word)
        shapes = [shape for _, shape, _ in self._places[-1].origins]
        if self.strict or not is_plain_number(word) or not all(shape.reads_numbers_as_text for shape in shapes):
            self.fail(error)
        self.slips[unquoted_string(tuple(self.path), word)] = None
        return word

    def on_value(self, value: Any, end: int) -> None:
        place = self._places[-1]
        met = [branch for branch in place.branches if branch.allows(value) or self._mendable(value, branch)]
        if len(met) < len(place.branches):
            met += [
                branch
                for text, shape in self._as_text(value, place)
                for branch in shape.branches
                if branch.allows(text)
            ]
        if not met and not (value is None and self._may_drop_null(place)):
            self._refuse(value, place)
        if not self.path:
            self.result = self._judge(value)
            return
        self._places.pop()
        if len(self._places[-1].branches) > 1:
            self._places[-1].branches = list(
                dict.fromkeys(
                    parent
                    for parent, shape, optional in place.origins
                    if parent and ((optional and value is None) or any(b in met for b in shape.branches))
                )
            )

    def _as_text(self, value: Any, place: _Place) -> list[tuple[str, Shape]]:
        shapes = [] if self.strict else [shape for _, shape, _ in place.origins]
        return [(text, shape) for shape in shapes if (text := self._repairer.number_as_text(value, shape)) is not None]

    def _may_drop_null(self, place: _Place) -> bool:
        optional = any(optional for _, _, optional in place.origins)
        return optional and self._repairer.drops_nulls_at(self._mended_path())

    def _mended_path(self) -> Path:
        """The path with its first key as declared, which is how `keep_nulls` names it."""
        if self.path and isinstance(key := self.path[0], str):
            names = {branch.respelt_key(key, top_level=True) or key for branch in self._places[0].branches}
            if len(names) == 1 and not any(b.member(key).branches for b in self._places[0].branches):
                return (*names, *self.path[1:])
        return tuple(self.path)

    def _readings(self, value: Any, branch: Branch) -> list[Reading]:
        return [] if self.strict else self._repairer.readings(value, branch, self._mended_path())

    def _mendable(self, value: Any, branch: Branch) -> bool:
        return sum(branch.allows(reading.value) for reading in self._readings(value, branch)) == 1

    def _refuse(self, value: Any, place: _Place) -> NoReturn:
        # Blame what is still wrong after repair, not what repair would have mended.
        readings = [reading for branch in place.branches for reading in self._readings(value, branch)]
        readings = readings or [Reading(text) for text, _ in self._as_text(value, place)]
        self.fail(refusal(readings[0].value if len(readings) == 1 else value, place.branches))

    def _judge(self, value: Any) -> Parsed:
        fixes = tuple(self.slips)
        if not self._validator.is_valid(value):
            if not self.strict:
                value, repairs, _ = self._repairer.repair(value, self._root, ())
                fixes += repairs
            if error := next(self._validator.iter_errors(value), None):
                path, message, shapes = explain(error, value, self._root)
                self.stop(InvalidCall(pointer_to(path), message, self.start, _excerpt_of(shapes)))
        report, size = [], 0
        for path, kind, message in fixes:
            report.append(Repair(pointer_to(path), kind, message))
            size += len(report[-1].pointer)
            if size > MAX_CHARS:
                self.fail("too many repairs are needed; write plain JSON that fits the schema")
        return Parsed(value, tuple(report), self.digits if report else {})


def _passes_however_rounded(word: str, branches: Sequence[Branch]) -> bool:
    """The validator sees only the float, so the floats on both sides of it must pass wherever it does."""
    if len(word) > MAX_WORD or not sys.float_info.min < abs(number := float(word)) < sys.float_info.max:
        return False
    near = [math.nextafter(number, side) for side in (-math.inf, math.inf)]
    met = [branch for branch in branches if branch.allows(number)]
    return bool(met) and all(
        "number" in branch.types
        and all(map(branch.allows, near))
        and not any("multipleOf" in node.keywords for node in branch.nodes)
        for branch in met
    )


def _takes_any_text(branch: Branch) -> bool:
    return "string" in branch.types and branch.choices is None and branch.max_length == float("inf")


def _excerpt_of(shapes: list[Shape]) -> dict[str, Any] | None:
    return excerpt([shape.nodes for shape in dict.fromkeys(shapes)])
