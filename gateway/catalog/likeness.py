"""Whether two schemas say the same, whatever their order, their wording and their use of `$ref`. No I/O."""

from typing import Any

from discovery.pacing import give_way
from discovery.shapes import DATA, HINTS, NOTES, PREFIX, SCHEMA_MAPS, Definitions
from gateway.domain.text import digest
from gateway.sources.interface import Json

_UNORDERED = ("allOf", "anyOf", "oneOf")
_SETS = ("enum", "required", "type")
_WORDING = NOTES | HINTS | {"$defs"}


def definitions_of(schema: Json) -> Definitions:
    definitions = Definitions()
    definitions.schemas = schema.get("$defs", {})
    return definitions


def target(schema: Json, definitions: Definitions) -> Json:
    return definitions.schemas[schema["$ref"].removeprefix(PREFIX)]


class Answers:
    """The results for pairs of schemas. A pair that is met again inside itself is assumed to pass, so cycles end."""

    def __init__(self) -> None:
        self.known: dict[object, Any] = {}
        self._assumed: list[object] = []

    def assume(self, pair: object, passing: object) -> int:
        """Gives the mark that `refute` takes."""
        self.known[pair] = passing
        self._assumed.append(pair)
        return len(self._assumed) - 1

    def refute(self, pair: object, mark: int, answer: object) -> None:
        """Forgets each pair that has passed since the mark, for it may have rested on this one."""
        for later in self._assumed[mark:]:
            del self.known[later]
        del self._assumed[mark:]
        self.known[pair] = answer


class Likeness:
    """Compares parts of an old schema with parts of a new one."""

    def __init__(self, old: Definitions, new: Definitions) -> None:
        self._old, self._new, self._answers = old, new, Answers()

    def same(self, old: Any, new: Any) -> bool:
        if not isinstance(old, dict) or not isinstance(new, dict):
            return bool(old == new)
        old, new = _referred(old, self._old), _referred(new, self._new)
        if (pair := (id(old), id(new))) not in self._answers.known:
            give_way()
            mark, keywords = self._answers.assume(pair, True), old.keys() - _WORDING
            if keywords != new.keys() - _WORDING or not all(self.agree(it, old, new) for it in keywords):
                self._answers.refute(pair, mark, False)
        return bool(self._answers.known[pair])

    def agree(self, keyword: str, old: Json, new: Json) -> bool:
        """On one keyword, which both may lack."""
        if keyword not in old or keyword not in new:
            return keyword not in old and keyword not in new
        was, now = old[keyword], new[keyword]
        if keyword == "$ref":
            return self.same(target(old, self._old), target(new, self._new))
        if keyword in _SETS:
            return _as_set(was) == _as_set(now)
        if keyword in DATA:
            return digest(was) == digest(now)
        if keyword in SCHEMA_MAPS:
            return was.keys() == now.keys() and all(self.same(was[name], now[name]) for name in was)
        if keyword in _UNORDERED:
            return self._pair_off(was, list(now))
        if isinstance(was, list):
            return len(was) == len(now) and all(map(self.same, was, now))
        return self.same(was, now)

    def _pair_off(self, old: list[Json], new: list[Json]) -> bool:
        for branch in old:
            if (index := next((at for at, it in enumerate(new) if self.same(branch, it)), None)) is None:
                return False
            del new[index]
        return not new


def _referred(schema: Json, definitions: Definitions) -> Json:
    for _ in range(len(definitions.schemas)):  # A definition may refer to nothing but itself.
        if schema.keys() - _WORDING != {"$ref"}:
            break
        schema = target(schema, definitions)
    return schema


def _as_set(values: Any) -> set[str]:
    return {it if isinstance(it, str) else digest(it) for it in (values if isinstance(values, list) else [values])}
