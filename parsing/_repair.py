"""Repairs that need the schema. Each is made only to an invalid value, and only with one reading."""

import json
from typing import Any, NamedTuple

from parsing._literals import MAX_DEPTH, Digits, read_number
from parsing._reader import Reader
from parsing._results import Fix, InvalidCall, Path, shorten, show
from parsing._shapes import TYPE_NAMES, Branch, Shape


class Reading(NamedTuple):
    """A value after repair, with what was changed."""

    value: Any
    repairs: tuple[Fix, ...] = ()
    ambiguous: bool = False  # Some part has two readings, and was left as written.


class Repairer:
    """Repairs one call. What it cannot mend it leaves for validation to name."""

    def __init__(self, keep_nulls: frozenset[str], digits: Digits) -> None:
        self._keep_nulls, self._digits = keep_nulls, digits
        # Without this, nested unions would take exponential time. Each entry holds
        # its value, so that the id is not used again.
        self._seen: dict[tuple[int, Shape, Path], tuple[Any, Reading]] = {}
        self._decoded: dict[tuple[str, int], Reader | None] = {}

    def repair(self, value: Any, shape: Shape, path: Path) -> Reading:
        if (text := self.number_as_text(value, shape)) is not None:
            return Reading(text, (unquoted_string(path, text),))
        if not isinstance(value, str | dict | list) or not shape.nodes:
            return Reading(value)
        if isinstance(value, str) or len(shape.branches) == 1:
            return self._choose(value, shape, path)
        key = (id(value), shape, path)
        if key not in self._seen:
            self._seen[key] = value, self._choose(value, shape, path)
        return self._seen[key][1]

    def readings(self, value: Any, branch: Branch, path: Path) -> list[Reading]:
        """What the value could mean in one branch."""
        if isinstance(value, str):
            return [Reading(value)] if branch.allows(value) else self._read_string(value, branch, path)
        if not branch.allows_type(value):
            return []
        if isinstance(value, dict):
            return [self._read_object(value, branch, path)]
        if isinstance(value, list):
            items = [self.repair(item, branch.item(i), (*path, i)) for i, item in enumerate(value)]
            repairs = tuple(repair for item in items for repair in item.repairs)
            return [Reading([item.value for item in items], repairs, any(item.ambiguous for item in items))]
        return [Reading(value)]

    def number_as_text(self, value: Any, shape: Shape) -> str | None:
        """A number's own digits, where only text will do: `19.90` is "19.90", not "19.9"."""
        if type(value) not in (int, float) or not shape.reads_numbers_as_text:
            return None
        text = self._digits[id(value)][1] if type(value) is float else str(value)
        return text if is_plain_number(text) else None

    def drops_nulls_at(self, path: Path) -> bool:
        return path[0] not in self._keep_nulls

    def _choose(self, value: Any, shape: Shape, path: Path) -> Reading:
        if len(shape.branches) > 1 and shape.is_valid(value):
            return Reading(value)
        found = [reading for branch in shape.branches for reading in self.readings(value, branch, path)]
        if len(found) == 1:
            return found[0]
        valid = {
            json.dumps(reading.value, sort_keys=True): reading
            for reading in found
            if reading.repairs and shape.is_valid(reading.value)
        }
        if len(valid) > 1 or any(reading.ambiguous for reading in found):
            return Reading(value, ambiguous=True)
        return next(iter(valid.values()), Reading(value))

    def _read_object(self, value: dict[str, Any], branch: Branch, path: Path) -> Reading:
        result: dict[str, Any] = {}
        repairs: list[Fix] = []
        ambiguous = False
        names = {key: _name_for(key, value, branch, path) for key in value}
        if len(set(names.values())) < len(names):  # Two spellings of one key: neither is preferred.
            return Reading(value)
        for key, name in names.items():
            here, shape = (*path, name), branch.member(name)
            if name != key:
                repairs.append((here, "key_spelling", f"read the key {show(key)} as {show(name)}"))
            if (
                value[key] is None
                and shape.branches
                and name in branch.declared
                and name not in branch.required
                and self.drops_nulls_at(here)
                and not shape.is_valid(None)
            ):
                repairs.append((here, "null_dropped", "left out null for an optional field"))
                continue
            result[name], inner, unsure = self.repair(value[key], shape, here)
            repairs.extend(inner)
            ambiguous |= unsure
        return Reading(result, tuple(repairs), ambiguous)

    def _read_string(self, text: str, branch: Branch, path: Path) -> list[Reading]:
        found = [(choice, "enum_spelling") for choice in branch.respelt_choices(text)]
        found += _unquoted(text, branch, self._digits)
        readings = [
            Reading(value, ((path, kind, f"read {show(text)} as {show(value)}"),))
            for value, kind in found
            if branch.allows_type(value)
        ]
        opener = text.lstrip()[:1]
        if {"{": "object", "[": "array"}.get(opener) in branch.types and (inner := self._decode(text, path)):
            repairs = [(path, "json_string", f"read a string as the {TYPE_NAMES[type(inner.value)]} in it")]
            repairs += ((path + below, kind, message) for below, kind, message in inner.slips)
            for value, more, ambiguous in self.readings(inner.value, branch, path):
                readings.append(Reading(value, (*repairs, *more), ambiguous))
        return readings

    def _decode(self, text: str, path: Path) -> Reader | None:
        key = (text, len(path))
        if key not in self._decoded:
            reader = self._decoded[key] = Reader(max_depth=MAX_DEPTH - len(path))
            try:
                reader.feed(text)
                reader.close()
                self._digits.update(reader.digits)
            except InvalidCall:
                self._decoded[key] = None
        return self._decoded[key]


def is_plain_number(word: str) -> bool:
    """`1e3` could stand for "1e3" or for "1000"."""
    return "e" not in word.lower()


def unquoted_string(path: Path, text: str) -> Fix:
    return path, "unquoted_string", f"read the number {shorten(text)} as the string {show(text)}"


def _name_for(key: str, value: dict[str, Any], branch: Branch, path: Path) -> str:
    """An extra key that the schema allows is kept, unless it spells a required one that is absent."""
    name = branch.respelt_key(key, top_level=not path)
    if name is None or name in value:
        return key
    return name if name in branch.required or not branch.member(key).branches else key


def _unquoted(text: str, branch: Branch, digits: Digits) -> list[tuple[Any, str]]:
    if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
        return [(text.lower() == "true", "quoted_boolean")]
    try:
        number = read_number(text)
    except ValueError:
        return []
    # "1.000" is a thousand in much of the world, so an integer must be written as one.
    if number is None or (isinstance(number, float) and "number" not in branch.types):
        return []
    if isinstance(number, float):
        digits[id(number)] = number, text
    return [(number, "quoted_number")]
