"""Which operations of a service find the ids that its other operations need."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from discovery.tool import Input, Tool
from gateway.search.words import Reader

_ID = frozenset({"id", "uuid", "guid", "uid", "uri", "slug", "sid", "urn", "arn"})
_SEARCH = frozenset({"search", "find", "lookup", "queri"})
_LISTING = _SEARCH | {"list", "all", "page"}
_CALLER = re.compile(r"/(?:me|self|whoami|user)/?$")
_PLACEHOLDER = re.compile(r"\{[^}]*\}")
_MOST_FINDERS = 6

Need = tuple[tuple[int, float], ...]
"""The tools that can find one id, each with how surely, from 0 to 1."""


class Outline(NamedTuple):
    """What is kept of a tool until its whole service has been read."""

    number: int
    shape: str
    """The path without the names of its placeholders."""
    wants: list[tuple[str, str]]
    """For each id: the kind of thing, and the shape of the path that would list such things."""
    gives: dict[str, float]
    """The kinds of thing that it finds, and how surely."""
    lists: bool


def outline(number: int, tool: Tool, inputs: Sequence[Input], reader: Reader) -> Outline:
    shape = _PLACEHOLDER.sub("{}", tool.path).rstrip("/")
    steps = reader.terms(shape)
    subject = next((term for term in reversed(steps) if term not in _LISTING), "")
    wants = [want for item in inputs if (want := _wanted(item, tool.path, subject, reader))]
    ending = reader.terms(shape.rpartition("/")[2])
    listing = bool(ending) and ending[-1] in _LISTING
    reads = tool.method == "GET" or (listing and tool.method in ("POST", "QUERY"))
    gives: dict[str, float] = {}
    if reads and ending:
        # One that needs ids itself is a longer way round.
        sureness = 0.8 / (1 + shape.count("{}"))
        if searches := ending[-1] in _SEARCH:
            # A search across kinds names them as the choices of a parameter.
            kinds = (term for item in inputs for choice in item.choices for term in reader.terms(choice)[-1:])
            gives = dict.fromkeys(kinds, 1.0 if not subject or "{}" not in shape else sureness)
        gives[subject] = sureness * (1.2 if searches else 1)
        if _CALLER.search(shape) and "{}" not in shape:
            gives["user"] = 0.8
    if listing and reads:
        shape = shape.rpartition("/")[0]
    return Outline(number, shape, wants, gives, reads and bool(ending))


def _wanted(item: Input, path: str, subject: str, reader: Reader) -> tuple[str, str] | None:
    words = reader.terms(item.name)
    named = [word for word in words if word not in _ID]
    if item.in_path:
        before = _PLACEHOLDER.sub("{}", path.partition("{" + item.name + "}")[0]).rstrip("/")
        holder = reader.terms(before.rpartition("/")[2])
        kind = (named if len(named) < len(words) else []) or holder or named
        return (kind[-1], before) if kind else None
    if words and words[-1] in _ID and (item.required or not named):
        return named[-1] if named else subject, ""
    return None


def needs(service: Sequence[Outline]) -> dict[int, tuple[Need, ...]]:
    """By tool number, for the tools that need ids which the service can find."""
    by_kind: dict[str, list[tuple[int, float]]] = defaultdict(list)
    by_shape: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for tool in service:
        for kind, sureness in tool.gives.items():
            by_kind[kind].append((tool.number, sureness))
        if tool.lists:
            by_shape[tool.shape].append((tool.number, 1.0))
    for finders in by_kind.values():
        finders[:] = sorted(finders, key=lambda pair: -pair[1])[:_MOST_FINDERS]
    shared: dict[tuple[str, str], Need] = {}
    for kind, shape in {want for tool in service for want in tool.wants}:
        listed = by_shape.get(shape, [])[:_MOST_FINDERS] if shape else []
        shared[kind, shape] = tuple((dict(by_kind.get(kind, ())) | dict(listed)).items())
    return {
        tool.number: found
        for tool in service
        if (found := tuple(shared[want] for want in dict.fromkeys(tool.wants) if shared[want]))
    }
