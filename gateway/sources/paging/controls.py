"""Which of an operation's arguments move through its list."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from discovery.names import folded
from gateway.settings.tools import Paging
from gateway.sources.paging.values import Path, at_path, spellings, whole_number

_CURSOR = re.compile(
    r"(next|start|page)?(cursor|marker)(mark)?|(next)?(page|paging|pagination|continuation|skip)token|nexttoken"
    r"|continu(e|ation)|(page|start|starting)?after(id)?|scrollid|bookmark|next(page)?(id|key)?|xmscontinuation"
    r"|sinceid|(exclusive)?startkey"
)
PAGE_NUMBER = re.compile(r"(current)?page(number|num|no|index)?|pagepage|pageablepage|current")
OFFSET = re.compile(r"(page)?offset|skip(count)?|start(at|index|row|position)|firstresult")
_OFFSET_BESIDE_A_SIZE = re.compile(r"start|from|first")
_SIZE = re.compile(r"(page)?(limit|size|len)|(items|results|hits)?perpage|max(results|items)?|top|take|rows|count")


@dataclass(frozen=True)
class Control:
    """An argument that moves through a list. It may lie inside an object, as Spring's `pageable.page` does."""

    path: Path
    schema: Mapping[str, Any] = field(default_factory=dict)

    def value(self, arguments: Mapping[str, Any]) -> Any:
        return at_path(arguments, self.path)

    def number(self, arguments: Mapping[str, Any]) -> int | None:
        value = self.value(arguments)
        return whole_number(self.schema.get("default") if value is None else value)

    def set(self, arguments: Mapping[str, Any], value: object) -> dict[str, Any]:
        key, *inner = self.path
        value = str(value) if _has_type(self.schema, "string") else value
        return {**arguments, key: {**(arguments.get(key) or {}), inner[0]: value} if inner else value}


@dataclass(frozen=True)
class Controls:
    """The arguments of one operation that move through its list."""

    cursors: tuple[Control, ...] = ()
    number: Control | None = None
    offset: Control | None = None
    size: Control | None = None

    @property
    def positions(self) -> list[Control]:
        return [*self.cursors, *filter(None, (self.number, self.offset))]


def find_controls(schema: Mapping[str, Any], settings: Paging) -> Controls:
    arguments = list(_arguments(schema))

    def named(pattern: re.Pattern[str]) -> list[Control]:
        return [it for it in arguments if any(pattern.fullmatch(folded(name)) for name in spellings(it.path))]

    def stated(name: str | None) -> Control | None:
        return next((it for it in arguments if name and folded(name) == folded("".join(it.path))), None)

    size = next(iter(named(_SIZE)), None)
    if settings.names_an_argument:
        cursor = stated(settings.cursor)
        return Controls((cursor,) if cursor else (), stated(settings.page), stated(settings.offset), size)
    offsets = named(OFFSET) + [it for it in named(_OFFSET_BESIDE_A_SIZE) if size and _has_type(it.schema, "integer")]
    cursors = [it for it in named(_CURSOR) if it.schema.get("format") not in ("date", "date-time")]
    return Controls(tuple(cursors), next(iter(named(PAGE_NUMBER)), None), next(iter(offsets), None), size)


def _arguments(schema: Mapping[str, Any]) -> Iterator[Control]:
    def properties(of: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
        for name, inner in of.get("properties", {}).items():
            if isinstance(inner, dict):
                yield name, schema.get("$defs", {}).get(inner.get("$ref", "").rpartition("/")[2]) or inner

    for key, outer in properties(schema):
        if "properties" not in outer:
            yield Control((key,), outer)
        elif folded(key).startswith("pag"):
            yield from (Control((key, name), inner) for name, inner in properties(outer))


def _has_type(schema: Mapping[str, Any], kind: str) -> bool:
    return kind in schema.get("type", ()) or any(_has_type(branch, kind) for branch in schema.get("anyOf", ()))
