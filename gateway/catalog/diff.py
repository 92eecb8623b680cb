"""What a new version of a service's tools does to the agents that use them. No I/O, and any kind of source."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from discovery.pacing import paced
from gateway.catalog.entries import Entry, ServiceTools
from gateway.catalog.narrowing import GONE, Place, narrowings
from gateway.catalog.places import dotted, is_password, is_secret, side_by_side
from gateway.domain.text import digest, json_text, shorten
from gateway.sources.interface import Json

_MOST_ON_RECORD = 200


@dataclass(frozen=True)
class Difference:
    """One change. `detail` is the rest of a sentence whose subject is the argument, or else the tool."""

    kind: str
    breaking: bool
    tool: str | None
    detail: str
    argument: str | None = None

    def as_json(self) -> Json:
        subject = f"{self.tool}: {self.argument}" if self.argument else self.tool
        message = f"{subject} {self.detail}" if subject else self.detail
        about = {"tool": self.tool, "argument": self.argument}
        return {"kind": self.kind, "breaking": self.breaking, **about, "message": message}


def compare_tools(before: ServiceTools, after: ServiceTools, same_document: bool = False) -> list[Difference]:
    """Those that can break an agent come first. Only the schemas that differ are looked into."""
    old, new = ({entry.name: entry for entry in tools.entries} for tools in (before, after))
    gone, come = [it for it in old.values() if it.name not in new], [it for it in new.values() if it.name not in old]
    pairs = [(entry, new[name]) for name, entry in old.items() if name in new]
    for identity in _IDENTITIES:
        renamed = _matched(gone, come, identity)
        pairs, taken = pairs + renamed, {entry for pair in renamed for entry in pair}
        gone, come = ([entry for entry in entries if entry not in taken] for entries in (gone, come))
    skipped = {f"{it.method} {it.path}": f": {it.reason}" for it in after.skipped}
    found = [
        Difference("removed", True, it.name, f"is gone ({it.tool.route}){skipped.get(it.tool.route, '')}")
        for it in gone
    ]
    found += [Difference("added", False, it.name, f"is new ({_effect(it)}, {it.tool.route})") for it in come]
    routes = {entry.tool.route: entry.name for entry in new.values()}
    for was, now in paced(pairs):
        found += _of_the_tool(was, now, routes.get(was.tool.route))
        found += () if same_document or _alike(was, now) else _of_the_arguments(was, now)
    # A new finding says that a rule or a field no longer fits. Warnings about the document itself do not count.
    return in_order([*found, *misfits([*before.faults, *before.findings], [*after.faults, *after.findings])])


def changed_names(before: ServiceTools, after: ServiceTools, compare: bool = True) -> dict[str, list[str]]:
    """For the log. Without `compare`, which is slow for a large document, no tool counts as changed."""
    old, new = ({entry.name: entry.tool for entry in tools.entries} for tools in (before, after))
    return {
        "added": sorted(new.keys() - old.keys()),
        "removed": sorted(old.keys() - new.keys()),
        "changed": sorted(
            name
            for name in paced(old.keys() & new.keys() if compare else ())
            if old[name].description != new[name].description
            or old[name].signature.fingerprint != new[name].signature.fingerprint
        ),
    }


def misfits(before: Iterable[str], after: Iterable[str]) -> list[Difference]:
    """The faults of the settings that are new. A hint may change while its fault stays."""
    known = {fault.partition("; did you mean")[0] for fault in before}
    new = (fault for fault in dict.fromkeys(after) if fault.partition("; did you mean")[0] not in known)
    return [Difference("settings", True, None, fault) for fault in new]


def in_order(found: Iterable[Difference]) -> list[Difference]:
    return sorted(dict.fromkeys(found), key=lambda it: (not it.breaking, it.tool or "", it.argument or ""))


def for_the_record(found: Sequence[Difference]) -> Json:
    """As the change log keeps them: all are counted, and the first are named."""
    listed = [it.as_json() for it in found[:_MOST_ON_RECORD]]
    return {"breaking": sum(it.breaking for it in found), "differences": listed, "unlisted": len(found) - len(listed)}


def _shape_of_route(entry: Entry) -> str:
    return re.sub(r"\{[^}]*\}", "{}", entry.tool.route)


_IDENTITIES: tuple[Callable[[Entry], str | None], ...] = (
    lambda entry: entry.tool.route,
    _shape_of_route,
    lambda entry: entry.tool.operation_id,
)


def _matched(gone: list[Entry], come: list[Entry], key: Callable[[Entry], str | None]) -> list[tuple[Entry, Entry]]:
    by_key = {key(entry): entry for entry in come if key(entry)}
    return [(entry, by_key.pop(key(entry))) for entry in gone if key(entry) in by_key]


def _effect(entry: Entry) -> str:
    return "write" if entry.writes else "read"


def _alike(old: Entry, new: Entry) -> bool:
    """A fingerprint may leave out defaults, and to Python `1` equals `true`, so it takes both."""
    was, now = old.tool.signature, new.tool.signature
    return was is now or (was.schema == now.schema and was.fingerprint == now.fingerprint)


def _of_the_tool(old: Entry, new: Entry, heir: str | None) -> Iterator[Difference]:
    """`heir` is the tool that now has the old one's route."""
    name, was, now = old.name, old.tool, new.tool
    if name != new.name:
        yield Difference("renamed", True, name, f"is now called {new.name}")
    if was.route != now.route and heir:
        yield Difference("renamed", True, name, f"now stands for {now.route}, and {was.route} is called {heir}")
    elif was.route != now.route:
        yield Difference("moved", False, name, f"has moved from {was.route} to {now.route}")
    if old.writes != new.writes:
        follows = "may be held for approval" if new.writes else "is sent without a write's approval and care"
        yield Difference("effect", True, name, f"was a {_effect(old)} and is now a {_effect(new)}, so it {follows}")
    if now.deprecated and not was.deprecated:
        yield Difference("deprecated", False, name, "is now deprecated")
    for argument in sorted(was.signature.bound - now.signature.bound):
        yield Difference("unbound", True, name, "is no longer filled in by the gateway", argument)
    for argument in sorted(set(old.settings.secret) - set(new.settings.secret)):
        yield Difference("secret", True, name, "is no longer named as secret", argument)


def _of_the_arguments(old: Entry, new: Entry) -> Iterator[Difference]:
    def at(place: Place, kind: str, breaking: bool, detail: str) -> Difference:
        return Difference(kind, breaking, old.name, detail, dotted(place) or None)

    narrowed = narrowings(old.tool.signature.schema, new.tool.signature.schema)
    yield from (at(it.place, it.kind, True, it.detail) for it in narrowed)
    required = {it.place for it in narrowed if it.kind == "required"}
    for place, was, now in side_by_side(old.tool.signature.schema, new.tool.signature.schema):
        if not was and place not in required:
            yield at(place, "argument_added", False, "is new")
        elif not now:
            yield at(place, GONE.kind, True, GONE.detail)
        elif was:
            if is_password(was) and not is_password(now) and not is_secret(new.secret, place):
                yield at(place, "secret", True, "is no longer secret, so it would be logged and shown")
            earlier, later = _defaults(was), _defaults(now)
            # A default that is only stated, or no longer stated, need not be another one.
            is_another = bool(earlier.keys() - later.keys() and later.keys() - earlier.keys())
            if is_another or bool(earlier) != bool(later):
                shown = [shorten(" or ".join(it.values()), 100) or "none" for it in (earlier, later)]
                yield at(place, "default", is_another, f"had the default {shown[0]}, and now has {shown[1]}")


def _defaults(variants: list[Json]) -> dict[str, str]:
    return {digest(it["default"]): json_text(it["default"]) for it in variants if it.get("default") is not None}
