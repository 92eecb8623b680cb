"""Holds a case's tools and arguments to the catalog, so that a misspelt name cannot make a check that never fails."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from gateway.catalog.building import did_you_mean
from gateway.catalog.entries import Catalog
from gateway.catalog.tools import Tools, short_or_full_name
from gateway.evaluation.cases import CallPattern, Case, Place, WrittenCase

P = TypeVar("P", bound=CallPattern)


def with_catalog_names(written: WrittenCase, tools: Tools) -> tuple[Case, list[str]]:
    """The case with each name as calls have it, and the faults of the names that are unknown."""
    entries = {**tools.catalog.entries, **{entry.name: entry for entry in tools.builtins.values()}}
    case, faults = written.case, []

    def resolved(pattern: P, place: Place) -> P:
        name = pattern.tool if pattern.tool in entries else short_or_full_name(pattern.tool, entries.values())
        entry = entries.get(name)
        if entry is None or (place[0] == "replies" and entry.only_relays):
            why = f"{name} is the gateway's own tool, and always runs" if entry else f"there is no tool named {name!r}"
            # In the short form of `replies`, the tool's name is the key.
            line = written.source.line((*place, name if place[0] == "replies" else "tool"))
            faults.append(f"{written.source.file}, line {line}: {why}{'' if entry else did_you_mean(name, entries)}")
            return pattern
        signature = entry.tool.signature
        arguments = {signature.aliases.get(key, key): value for key, value in pattern.arguments.items()}
        own = {key: value for key, value in arguments.items() if key not in signature.bound}
        for path, hint in _unknown_keys(own, signature.schema, signature.schema.get("$defs", {})):
            faults.append(written.source.fault((*place, "arguments", *path), f"{name} has no such argument{hint}"))
        return pattern.model_copy(update={"tool": name, "arguments": arguments})

    def each(patterns: tuple[P, ...], *place: str) -> tuple[P, ...]:
        return tuple(resolved(pattern, (*place, number)) for number, pattern in enumerate(patterns))

    calls = case.expect.calls and each(case.expect.calls, "expect", "calls")
    never = each(case.expect.never, "expect", "never")
    never += tuple(_across_rollouts(never, calls or (), tools.catalog))
    expect = case.expect.model_copy(update={"calls": calls, "never": never})
    return case.model_copy(update={"expect": expect, "replies": each(case.replies, "replies")}), faults


def _across_rollouts(never: Sequence[P], calls: Sequence[P], catalog: Catalog) -> Iterator[P]:
    """A forbidden call is no better through the other tool of a rollout, unless the case tells the two apart."""
    others = {old: new.name for old, new in catalog.replacements.items()}
    others |= {new: old for old, new in others.items()}
    named = {pattern.tool for pattern in (*never, *calls)}
    for pattern in never:
        if (other := others.get(pattern.tool)) and other not in named:
            yield pattern.model_copy(update={"tool": other})


def _unknown_keys(value: Any, schema: Any, definitions: Mapping[str, Any]) -> Iterator[tuple[Place, str]]:
    """Only where the schema plainly lists all that may be there."""
    if isinstance(schema, dict) and "$ref" in schema:
        schema = definitions.get(schema["$ref"].rpartition("/")[2])
    if not isinstance(schema, dict) or not isinstance(value, dict | list):
        return
    known = schema.get("properties", {})
    is_closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    for step, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(step, str) and is_closed and step not in known:
            yield (step,), did_you_mean(step, known) or f"; it has {', '.join(known) or 'none'}"
        inner = known.get(step) if isinstance(step, str) else schema.get("items")
        yield from (((step, *path), hint) for path, hint in _unknown_keys(item, inner, definitions))
