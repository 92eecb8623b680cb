"""A record, and the places in one that AsyncAPI's runtime expressions name. No I/O."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from discovery.errors import Unusable
from discovery.references import mapping
from gateway.domain.text import json_text

_EXPRESSION = re.compile(r"\$message\.(header|payload)#(/.+)")


@dataclass(frozen=True)
class Place:
    """One header, or a field of the payload."""

    in_header: bool
    path: tuple[str, ...]

    def read(self, headers: Mapping[str, str], payload: Any) -> Any:
        value = dict(headers) if self.in_header else payload
        for step in self.path:
            value = mapping(value).get(step)
        return value


def place_of(expression: str, what: str) -> Place:
    if found := _EXPRESSION.fullmatch(expression):
        path = tuple(step.replace("~1", "/").replace("~0", "~") for step in found[2].split("/")[1:])
        if found[1] == "payload" or len(path) == 1:
            return Place(found[1] == "header", path)
    raise Unusable(f"{what} is at {expression!r}, which is neither a header nor a field of the payload")


@dataclass(frozen=True)
class Record:
    """What a call sends, with its payload still as data."""

    topic: str
    key: str | None
    headers: Mapping[str, str]
    payload: Any

    def having(self, place: Place | None, value: str) -> "Record":
        if place is None:
            return self
        if place.in_header:
            return replace(self, headers={**self.headers, place.path[0]: value})
        return replace(self, payload=_put(self.payload, place.path, value))


def as_text(value: Any) -> str:
    """For a key, a header or a part of a topic."""
    return value if isinstance(value, str) else json_text(value)


def _put(whole: Any, path: tuple[str, ...], value: str) -> Any:
    return mapping(whole) | {path[0]: _put(mapping(whole).get(path[0]), path[1:], value)} if path else value
