"""Plain JSON data built straight from libyaml's events, with YAML 1.2's core scalars."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import yaml

from discovery.pacing import give_way
from discovery.sources import slips
from discovery.sources.errors import SourceError
from discovery.sources.limits import MAX_DEPTH, MEGABYTE
from discovery.sources.values import TOO_DEEP, Copier, Repeats, finite_float

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"([-+]?[0-9]++)|(0x[0-9a-fA-F]{1,3000}|0o[0-7]{1,3000})"
    r"|[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?"
)
_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", *(_STANDARD + name for name in ("str", "binary", "timestamp", "merge"))}
_VALUE_TAGS = {_STANDARD + name for name in ("int", "float", "bool", "null")}
_CONTAINER_TAGS = {None, "!", *(_STANDARD + name for name in ("map", "seq", "set", "omap", "pairs"))}
# Published documents hold `{key:[]}`, a tab that opens a block of text, and emoji as two escapes. libyaml
# refuses them, while PyYAML's much slower Python parser does not.
_LIBYAML_GAPS = {
    "found unexpected ':'",
    "found a tab character where an indentation space is expected",
    "found invalid Unicode character escape code",
}
_SLOW_PARSER_BYTES = 8 * MEGABYTE


def parse_yaml(text: str, name: str, strict: bool) -> tuple[Any, Repeats]:
    data = text.encode()
    try:
        try:
            return _Builder(yaml.CBaseLoader(data).get_event, strict).build()
        except yaml.MarkedYAMLError as error:
            if error.problem not in _LIBYAML_GAPS or len(data) > _SLOW_PARSER_BYTES:
                raise
        return _Builder(partial(_slow_event, yaml.BaseLoader(text)), strict).build()
    except yaml.MarkedYAMLError as error:
        # The library's own message quotes the line, which in a settings file may hold a secret.
        mark, start = error.problem_mark, error.context_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        context = f" ({error.context} from line {start.line + 1})" if start and error.context else ""
        if mark and (likely := slips.in_flow(text, mark.line + 1, mark.column) or slips.in_yaml(text, mark.line + 1)):
            parser_says = f"invalid YAML at line {mark.line + 1}: {error.problem}"
            raise SourceError(f"{name}: line {likely[0]} {likely[1]} ({parser_says})") from None
        raise SourceError(f"{name}{place}: invalid YAML: {error.problem}{context}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise SourceError(f"{name}, line {line}: invalid YAML: {error.reason}") from None
    except _Slip as slip:
        raise SourceError(f"{name}: line {slip.line} {slip}") from None
    except _Fault as fault:
        raise SourceError(f"{name}, line {fault.line}: {fault}") from None


def _slow_event(parser: Any) -> Any:
    try:
        event = parser.get_event()
    except (ValueError, OverflowError):
        raise yaml.MarkedYAMLError(problem="an escape names no character", problem_mark=parser.get_mark()) from None
    if isinstance(event, yaml.ScalarEvent) and event.style == '"':
        event.value = event.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return event


class _Fault(Exception):
    def __init__(self, event: Any, message: str) -> None:
        super().__init__(message)
        self.line = event.start_mark.line + 1


class _Slip(_Fault):
    pass


class _Builder:
    def __init__(self, next_event: Callable[[], Any], strict: bool) -> None:
        self._strict = strict
        self._repeats: Repeats = []
        self._next = next_event
        self._anchors: dict[str, Any] = {}
        self._copier = Copier()
        self._keys: dict[str, str] = {}  # One string for each distinct key saves memory.

    def build(self) -> tuple[Any, Repeats]:
        document = None
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent) and (value := self._value(self._next(), 0)) is not None:
                if document is not None:
                    raise _Fault(event, "a second YAML document starts here; a file holds only one")
                document = value
        return document, self._repeats

    def _value(self, event: Any, depth: int, key: str | None = None) -> Any:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            if not event.style and (cause := slips.in_value(event.value, key, self._strict)):
                raise _Slip(event, cause)
            value = _scalar(event)
        elif kind is yaml.AliasEvent:
            return self._alias(event, depth)
        elif depth >= MAX_DEPTH:
            raise _Fault(event, TOO_DEEP)
        elif event.tag not in _CONTAINER_TAGS:
            raise _unknown_tag(event)
        else:
            if event.anchor:
                self._anchors.pop(event.anchor, None)
            value = self._mapping(depth + 1) if kind is yaml.MappingStartEvent else self._sequence(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise _Fault(
                event,
                "an alias names no earlier anchor, or one that contains it; quote text that starts with *",
            )
        try:
            # A copy, so that an overlay's change in one place does not show in another.
            return self._copier.copy(self._anchors[event.anchor], depth)
        except ValueError as error:
            raise _Fault(event, str(error)) from None

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            give_way()
            key = event.value if type(event) is yaml.ScalarEvent and not event.anchor else self._key(event, depth)
            plain = type(event) is yaml.ScalarEvent and not event.style
            if plain and (cause := slips.in_key(key)):
                raise _Slip(event, cause)
            value = self._value(self._next(), depth, key)
            if key == "<<" and plain:
                _merge(merged, value, event)
                continue
            if key in mapping:
                self._repeats.append((key, event.start_mark.line + 1))
            mapping[self._keys.setdefault(key, key)] = value
        return merged | mapping if merged else mapping

    def _key(self, event: Any, depth: int) -> str:
        value = self._value(event, depth)
        if isinstance(value, dict | list):
            raise _Fault(event, "a key is a mapping or a list; quote text that starts with { or [")
        return str(event.value if isinstance(event, yaml.ScalarEvent) else value)


def _merge(merged: dict[str, Any], value: Any, event: Any) -> None:
    for mapping in value if isinstance(value, list) else [value]:
        if not isinstance(mapping, dict):
            raise _Fault(event, "a merge key (<<) takes a mapping or a list of mappings")
        for key, item in mapping.items():
            merged.setdefault(key, item)


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag is None:
        if event.style:
            return text
    elif event.tag in _TEXT_TAGS:
        return text
    elif event.tag not in _VALUE_TAGS:
        raise _unknown_tag(event)
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or not (number := _NUMBER.fullmatch(text)):
        return text
    try:
        return int(text) if number[1] else int(text, 0) if number[2] else finite_float(text)
    except ValueError:
        raise _Fault(event, "an integer has too many digits") from None


def _unknown_tag(event: Any) -> _Fault:
    return _Fault(event, "a YAML tag here has no meaning in JSON; quote text that starts with !")
