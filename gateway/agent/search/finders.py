"""Which operations of a service find the ids that its other operations need."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from discovery.signatures import Input
from gateway.agent.search.words import Tokenizer
from gateway.sources.interface import Tool

_ID = frozenset({"id", "uuid", "guid", "uid", "uri", "slug", "sid", "urn", "arn"})
_SEARCH = frozenset({"search", "find", "lookup", "queri"})
_LISTING = _SEARCH | {"list", "all", "page"}
_CALLER = re.compile(r"/(?:me|self|whoami|user)/?$")
_KIND = re.compile(r"(?:type|kind|scope)s?$", re.I)
_SAYS_ID = re.compile(r"(?:(?:the|an?|unique) )*(?:id|identifier)s?\b", re.I)
_PLACEHOLDER = re.compile(r"\{[^}]*\}")
_MOST_FINDERS = 6
_OPTIONAL = 0.7


class Finder(NamedTuple):
    """A tool that can find an id, and how sure that is."""

    tool: int
    sureness: float
    """From 0 to 1."""


class Need(NamedTuple):
    """An id that a tool takes, with the tools that can find it."""

    weight: float
    finders: tuple[Finder, ...]


class Want(NamedTuple):
    """An id that a tool takes, before its finders are known."""

    kinds: tuple[str, ...]
    """The kinds of thing that the id may name."""
    shape: str
    """The path that would list such things, if the id is part of a path."""
    required: bool


class Outline(NamedTuple):
    """What is kept of a tool until its whole service has been read."""

    number: int
    wants: list[Want]
    gives: dict[str, float]
    """The kinds of thing that it finds, and how surely."""
    shape: str
    """The collection that it lists or searches, if any: a path without the names of its placeholders."""


def outline(number: int, tool: Tool, inputs: Sequence[Input], tokenizer: Tokenizer) -> Outline:
    shape = _shape(tool.path)
    subject = next((term for term in reversed(tokenizer.terms(shape)) if term not in _LISTING), "")
    # A parameter such as `type` names the kinds of thing that an operation covers.
    kinds = [
        term
        for item in inputs
        if item.choices and _KIND.search(item.name)
        for choice in item.choices
        for term in tokenizer.terms(choice)[-1:]
    ]
    wants = [want for item in inputs if (want := _wanted(item, tool.path, (subject, *kinds), tokenizer))]
    parent, _, step = shape.rpartition("/")
    ending = tokenizer.terms(step)
    listing = not _LISTING.isdisjoint(ending)
    if tool.method == "GET" and _CALLER.search(shape) and "{}" not in shape:
        return Outline(number, wants, {"user": 1.0}, "")
    if not ending or not (tool.method == "GET" or (listing and tool.method in ("POST", "QUERY"))):
        return Outline(number, wants, {}, "")
    # A search finds a thing by its name. A finder that needs ids itself is a longer way round.
    searches = not _SEARCH.isdisjoint(ending)
    sureness = (1.0 if searches else 0.8) / (1 + shape.count("{}"))
    gives = dict.fromkeys([subject, *(kinds if searches else ())], sureness)
    return Outline(number, wants, gives, parent if _LISTING.issuperset(ending) else shape)


def _shape(path: str) -> str:
    return _PLACEHOLDER.sub("{}", path).rstrip("/")


def _wanted(item: Input, path: str, subjects: tuple[str, ...], tokenizer: Tokenizer) -> Want | None:
    words = tokenizer.terms(item.name)
    named = [word for word in words if word not in _ID]
    if item.in_path:
        before = _shape(path.partition("{" + item.name + "}")[0])
        holder = tokenizer.terms(before.rpartition("/")[2])
        kind = (named if len(named) < len(words) else []) or holder or named
        return Want((kind[-1],), before, True) if kind and not item.choices else None
    if words and words[-1] in _ID:
        return Want((named[-1],), "", item.required) if named else Want(subjects, "", True)
    # A bare noun, such as `customer`, is an id if its description starts by saying so.
    if words and _SAYS_ID.match(item.description):
        return Want((words[-1],), "", item.required)
    return None


def needs(service: Sequence[Outline]) -> dict[int, tuple[Need, ...]]:
    """By tool number, for the tools that take ids which the service can find."""
    by_kind: dict[str, list[Finder]] = defaultdict(list)
    by_shape: dict[str, list[Finder]] = defaultdict(list)
    for tool in service:
        for kind, sureness in tool.gives.items():
            by_kind[kind].append(Finder(tool.number, sureness))
        if tool.shape:
            by_shape[tool.shape].append(Finder(tool.number, 1.0))
    for finders in (*by_kind.values(), *by_shape.values()):
        finders[:] = sorted(finders, key=lambda finder: -finder.sureness)[:_MOST_FINDERS]
    shared: dict[Want, Need] = {}
    for want in {want for tool in service for want in tool.wants}:
        alike = [finder for kind in want.kinds[:_MOST_FINDERS] for finder in by_kind.get(kind, ())]
        best = {finder.tool: finder for finder in (*alike, *by_shape.get(want.shape, ()))}
        shared[want] = Need(1.0 if want.required else _OPTIONAL, tuple(best.values()))
    return {
        tool.number: found
        for tool in service
        if (found := tuple(shared[want] for want in dict.fromkeys(tool.wants) if shared[want].finders))
    }
