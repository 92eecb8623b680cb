"""What parsing gives back, and how input is quoted in it."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

Path = tuple[str | int, ...]
# A repair before its pointer is written out, which is put off because keys can be long.
Fix = tuple[Path, str, str]


@dataclass(frozen=True, slots=True)
class Repair:
    """One change made to what the model wrote."""

    pointer: str
    kind: str
    message: str


@dataclass(frozen=True, slots=True)
class Parsed:
    """A value that passed full validation, and the repairs that it took."""

    value: Any
    repairs: tuple[Repair, ...] = ()
    _digits: Mapping[int, tuple[float, str]] = field(default_factory=dict, repr=False, compare=False)

    def with_decimals(self, read: Callable[[str], Any]) -> Any:
        """A repaired value, with each decimal read again from the digits that it was written with."""

        def again(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: again(member) for key, member in value.items()}
            if isinstance(value, list):
                return list(map(again, value))
            return read(self._digits[id(value)][1]) if id(value) in self._digits else value

        return again(self.value)


class InvalidSchema(ValueError):
    """The JSON Schema itself cannot be compiled."""


class InvalidCall(ValueError):
    """The text is not a valid call, and no continuation or repair can make it one."""

    def __init__(self, pointer: str, message: str, offset: int = 0, schema: dict[str, Any] | None = None) -> None:
        super().__init__(pointer, message, offset)
        self.pointer = pointer
        self.message = message
        self.offset = offset
        self.schema = schema

    def __str__(self) -> str:
        return f"{shorten(self.pointer, 200)}: {self.message}" if self.pointer else self.message


def pointer_to(path: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def shorten(text: str, limit: int = 60) -> str:
    """Cut text to one short line that any log or encoder can take."""
    line = "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text[:limit])
    return line + "..." if len(text) > limit else line


def show(value: Any, limit: int = 60) -> str:
    if isinstance(value, str):
        return '"' + shorten(value, limit).replace('"', '\\"') + '"'
    return shorten(json.dumps(value, ensure_ascii=False, default=str), limit)


def show_some(values: Iterable[Any], limit: int = 12) -> str:
    values = list(values)
    listed = ", ".join(show(value, 80) for value in values[:limit])
    return f"{listed} and {len(values) - limit} more" if len(values) > limit else listed
