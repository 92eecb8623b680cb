"""A compiled schema, and the fast path for whole text that is valid as written."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NoReturn

from parsing._explain import explain
from parsing._literals import MAX_CHARS, MAX_DEPTH, MAX_VALUES, MAX_WORD, exact_float, exact_int
from parsing._nodes import Node, compile_validator
from parsing._parser import Parser
from parsing._partial import is_certain
from parsing._results import InvalidCall, InvalidSchema, Parsed, Path, pointer_to, shorten
from parsing._shapes import Shapes

_MOST_OPENED = 16


class Schema:
    """A JSON Schema (2020-12) for a tool's arguments. Compile it once, and do not change it after.

    `aliases` maps a wire spelling of a top-level key to the key. `keep_nulls` names the top-level
    keys at or under which `null` is never dropped. `long_decimals` lets a decimal with more digits than a
    float holds pass, rounded, for a caller that passes on the digits and not the float.
    """

    def __init__(
        self,
        json_schema: Mapping[str, Any] | bool,
        aliases: Mapping[str, str] | None = None,
        *,
        keep_nulls: Iterable[str] = (),
        long_decimals: bool = False,
    ) -> None:
        if not isinstance(json_schema, Mapping | bool):
            raise InvalidSchema(f"a schema must be an object or a boolean, not {type(json_schema).__name__}")
        if not isinstance(json_schema, bool):
            json_schema = {key: value for key, value in json_schema.items() if key != "$schema"}
        try:
            self._validator = compile_validator(json_schema)
        except Exception as error:  # jsonschema-rs raises several unrelated classes.
            place = pointer_to(getattr(error, "instance_path", ()))
            cause = shorten(getattr(error, "message", str(error)), 300)
            raise InvalidSchema(f"{place}: {cause}" if place else cause) from error
        self._aliases, self._keep_nulls = aliases or {}, tuple(keep_nulls)
        self._long_decimals = long_decimals
        self._shapes = Shapes(Node(json_schema), self._aliases, self._keep_nulls)
        self._keywords: Mapping[str, Any] = {} if isinstance(json_schema, bool) else json_schema
        self._opened: dict[frozenset[str | int], Schema] = {}

    def parser(self, strict: bool = False) -> Parser:
        """Start reading one call in chunks. `strict` turns repairs off."""
        return Parser(self._shapes, self._validator, strict, self._long_decimals)

    def parse(self, text: str, strict: bool = False) -> Parsed:
        """Read a whole call, with the same verdict and value as `parser` gives."""
        try:
            value = _decode(text)
        except (ValueError, RecursionError):
            pass
        else:
            if self._validator.is_valid(value):
                return Parsed(value)
        parser = self.parser(strict)
        parser.feed(text)
        return parser.close()

    def parse_partly(self, text: str, unknown: Collection[Path], strict: bool = False) -> Parsed:
        """As `parse`, but whatever stands at the `unknown` places passes, as it will be replaced.

        Each place starts with a key of the schema's `properties`. Nothing under such a key is repaired.
        """
        keys, properties = frozenset(path[0] for path in unknown), self._keywords.get("properties", {})
        if (opened := self._opened.get(keys)) is None:
            anything: dict[str, Any] = {key: {} if key in keys else schema for key, schema in properties.items()}
            opened = Schema({**self._keywords, "properties": anything}, self._aliases, keep_nulls=self._keep_nulls)
            self._opened = {keys: opened} if len(self._opened) >= _MOST_OPENED else self._opened | {keys: opened}
        parsed = opened.parse(text, strict)
        for error in self._validator.iter_errors(parsed.value):
            if is_certain(error, parsed.value, unknown):
                path, message, _ = explain(error, parsed.value, self._shapes.root)
                raise InvalidCall(pointer_to(path), message)
        return parsed


def _decode(text: str) -> Any:
    """Decode in C, raising for any text that the streaming reader might treat differently."""
    size = len(text)
    if size > MAX_CHARS or (size > MAX_VALUES and sum(map(text.count, ",[{")) >= MAX_VALUES):
        _decline()
    if not text.isascii():
        text.encode()  # Raises on a surrogate.
    value = (_SHORT if size <= MAX_WORD else _LONG).decode(text)
    if size > 2 * MAX_DEPTH and text.count("{") + text.count("[") > MAX_DEPTH and _too_deep(value):
        _decline()
    if "\\u" in text and _ESCAPED_SURROGATE.search(text):
        json.dumps(value, ensure_ascii=False).encode()  # Raises on half of a pair.
    return value


def _too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        members = (one for outer in level for one in (outer.values() if type(outer) is dict else outer))
        level = [member for member in members if type(member) in (dict, list)]
        if not level:
            return False
    return True


def _decline(_: str = "") -> NoReturn:
    raise ValueError("left to the streaming reader")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    return members if len(members) == len(pairs) else _decline()


_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SHORT = json.JSONDecoder(object_pairs_hook=_unique, parse_float=exact_float, parse_constant=_decline)
_LONG = json.JSONDecoder(
    object_pairs_hook=_unique, parse_float=exact_float, parse_constant=_decline, parse_int=exact_int
)
