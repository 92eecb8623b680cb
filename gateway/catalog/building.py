"""Applies the operator's settings to the tools that a source has found, at the start and on a reload. No I/O."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from types import MappingProxyType

from discovery import Skipped
from discovery.compact import fit_description
from discovery.pacing import paced
from gateway.catalog.entries import Entry, ServiceTools, unknown_arguments, without
from gateway.catalog.instances import Instance
from gateway.catalog.review import review
from gateway.domain.resilience import Bulkhead
from gateway.settings.kubernetes import DiscoveredService
from gateway.settings.services import Selector, ServicePolicy
from gateway.settings.tools import ToolSettings
from gateway.sources.interface import Snapshot, Tool

_NO_SETTINGS = ToolSettings()


def service_tools(
    name: str,
    settings: ServicePolicy,
    found: Snapshot,
    bulkhead: Bulkhead,
    matched: frozenset[str] = frozenset(),
    instances: Mapping[str, Instance] = MappingProxyType({}),
) -> ServiceTools:
    """The service's part of the catalog. `matched` is the `ServiceTools.matched` of its previous version."""
    discovered = isinstance(settings, DiscoveredService)
    keyed = {_normal_key(key): key for key in settings.tools}
    faults: list[str] = []
    used: set[str] = set()
    entries, unfit = [], []
    for tool in paced(found.tools):
        keys = [keyed[key] for key in (tool.short_name, tool.route) if key in keyed]
        used.update(keys)
        misfits = [f"tools: {keys[0]!r} and {keys[1]!r} name the same operation; keep one"] if len(keys) > 1 else []
        own = settings.tools[keys[0]] if keys else _NO_SETTINGS
        if own.hidden or not _selected(tool, settings):
            faults += () if discovered else misfits
            continue
        misfits += [f"tools.{keys[0]}.{fault}" for fault in unknown_arguments(tool, own)]
        if own.name:
            tool = replace(tool, name=tool.name.removesuffix(tool.short_name) + own.name)
            if len(tool.name) > 64:
                misfits.append(f"tools.{keys[0]}.name: with its prefix it passes 64 characters")
        if own.description:
            tool = replace(tool, description=fit_description(own.description))
        if misfits and discovered:
            unfit.append(Skipped(tool.method, tool.path, f"the namespace's {misfits[0]}"))
            continue
        faults += misfits
        entries.append(Entry(tool, name, settings, own, bulkhead, instances=instances))

    bound = {argument for tool in paced(found.tools) for argument in tool.signature.bound}
    remarks = list(_idle_patterns(found.tools, settings))
    for place, message in _idle_keys(found, settings, used, bound):
        # A namespace's settings serve many documents, so only a key that has matched before must match again.
        (remarks if discovered and place not in matched else faults).append(message)
    findings = list(review(settings, [(entry.tool, entry.settings, entry.writes) for entry in entries]))
    remarks += [finding.message for finding in findings]
    return ServiceTools(
        entries=tuple(entries),
        skipped=(*found.skipped, *unfit),
        warnings=(*found.warnings, *remarks),
        faults=tuple(f"services.{name}.{fault}" for fault in faults),
        matched=matched.union((f"tools.{key}" for key in used), (f"bind.{key}" for key in bound)),
        discovered=discovered,
        void_rules=tuple(finding.message for finding in findings if finding.fails_check),
        description=found.description,
        findings=tuple(f"services.{name}.{remark}" for remark in remarks),
        title=found.title,
    )


def why_empty(found: Snapshot, settings: ServicePolicy) -> list[str]:
    """The mistakes that can leave a service with no tools. `exclude` and `hidden` do so only on purpose."""
    if not found.tools:
        return ["the document has no usable operation"]
    return [idle for idle in _idle_patterns(found.tools, settings) if idle.startswith("include")]


def withhold_new(reloaded: ServiceTools, before: ServiceTools, same_settings: bool = True) -> ServiceTools:
    """Keep only tools that were on offer under the same policy, so that a rename cannot shed one."""

    def identity(entry: Entry) -> tuple[object, ...]:
        # A replacement's settings are made afresh, from its own and those that it inherits.
        settings = entry.settings.model_dump_json() if entry.settings.replaces else id(entry.settings)
        policy = (frozenset(entry.tool.signature.bound), settings) if same_settings else ()
        return (entry.name, entry.tool.route, *policy)

    known = {identity(entry) for entry in paced(before.entries)}
    withheld = [entry for entry in paced(reloaded.entries) if identity(entry) not in known]
    kept = without(reloaded, withheld, "withheld until the settings fit the document again")
    # When a replaced tool has gone, its agents and its totals stay with the replacement.
    ties = {entry.name: entry.replaces for entry in before.entries if entry.replaces}
    entries = paced(kept.entries)
    tied = (replace(it, replaces=ties[it.name]) if it.name in ties and not it.replaces else it for it in entries)
    return replace(kept, entries=tuple(tied)) if same_settings else kept


def _normal_key(key: str) -> str:
    method, *path = key.split(maxsplit=1) or [""]
    return f"{method.upper()} {path[0]}" if path else key


def _idle_keys(found: Snapshot, settings: ServicePolicy, used: set[str], bound: set[str]) -> Iterator[tuple[str, str]]:
    """Each key of `tools` or `bind` that matches nothing: its place in the settings, and a message."""
    skipped = {f"{operation.method} {operation.path}" for operation in found.skipped}
    for normal, key in {_normal_key(key): key for key in settings.tools}.items():
        if key not in used and normal not in skipped:
            names = (tool.route if " " in key else tool.short_name for tool in found.tools)
            yield f"tools.{key}", f"tools: {key!r} matches no operation{did_you_mean(key, names)}"
    for key in settings.bind:
        if key not in bound:
            yield f"bind.{key}", f"bind: no operation has an argument {key!r}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(name[:100], list(known), 1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


def _matches(tool: Tool, kind: str, pattern: str) -> bool:
    values = {
        "tags": tool.tags,
        "paths": (tool.path,),
        "methods": (tool.method,),
        "names": (tool.short_name, tool.name, tool.operation_id or "", tool.route),
    }[kind]
    return any(fnmatchcase(value.casefold(), pattern.casefold()) for value in values)


def _criteria(tool: Tool, selector: Selector | None) -> Iterator[bool]:
    for kind, patterns in selector or ():
        if patterns:
            yield any(_matches(tool, kind, pattern) for pattern in patterns)


def _selected(tool: Tool, settings: ServicePolicy) -> bool:
    return all(_criteria(tool, settings.include)) and not any(_criteria(tool, settings.exclude))


def _idle_patterns(tools: tuple[Tool, ...], settings: ServicePolicy) -> Iterator[str]:
    for setting, selector in (("include", settings.include), ("exclude", settings.exclude)):
        for kind, patterns in selector or ():
            for pattern in patterns:
                if not any(_matches(tool, kind, pattern) for tool in paced(tools)):
                    yield f"{setting}.{kind}: {pattern!r} matches no operation"
