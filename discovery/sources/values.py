"""Small operations on plain JSON data."""

import math
from collections.abc import Iterable
from typing import Any

from discovery.pacing import paced
from discovery.sources.limits import MAX_BYTES, MAX_COPIED_VALUES, MAX_DEPTH, MEGABYTE

Location = tuple[str | int, ...]
Repeats = list[tuple[str, int]]
"""Keys that a mapping holds twice, each with the line of its later use."""
TOO_DEEP = f"nesting is deeper than the limit of {MAX_DEPTH} levels"


class Copier:
    """Makes deep copies within a budget, so that a small file cannot grow without bound."""

    def __init__(self) -> None:
        self._values = 0
        self._characters = 0

    def copy(self, value: Any, depth: int) -> Any:
        """A copy to be placed inside `depth` containers. Raises ValueError past a limit."""
        self._values += 1
        if isinstance(value, str):
            self._characters += len(value)
        elif isinstance(value, int):
            self._characters += value.bit_length() // 3
        if self._values > MAX_COPIED_VALUES or self._characters > MAX_BYTES:
            limit = f"{MAX_COPIED_VALUES:,} values or {MAX_BYTES // MEGABYTE} MB"
            raise ValueError(f"aliases and copies expand past the limit of {limit}")
        if not isinstance(value, dict | list):
            return value
        if depth >= MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        if isinstance(value, list):
            return [self.copy(item, depth + 1) for item in value]
        self._characters += sum(map(len, value))
        return {key: self.copy(item, depth + 1) for key, item in value.items()}


def finite_float(text: str) -> float | str:
    """JSON has no infinity, so a number too large for a float stays text."""
    number = float(text)
    return number if math.isfinite(number) else text


def clone(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: clone(item) for key, item in value.items()}
    return [clone(item) for item in value] if isinstance(value, list) else value


def too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    containers = (dict, list)
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in paced(level)
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in containers
        ]
    return bool(level)


def value_at(document: Any, location: Iterable[str | int]) -> Any:
    for step in location:
        document = document[step]
    return document


def locate(document: Any, pointer: str) -> Location | None:
    """Where a JSON Pointer leads, or None if it leads nowhere."""
    location: list[str | int] = []
    for token in pointer.split("/")[1:]:
        step: str | int = token.replace("~1", "/").replace("~0", "~")
        if isinstance(document, list) and token.isdecimal() and len(token) < 10:
            step = int(token)
        elif not isinstance(document, dict):
            return None
        try:
            document = value_at(document, [step])
        except LookupError:
            return None
        location.append(step)
    return tuple(location)


def pointer_to(location: Location) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in location)
