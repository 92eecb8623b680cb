"""Finds the tool that a `wait` or an `undo` names, and holds each such setting against that tool. No I/O."""

from collections.abc import Iterator

from gateway.catalog import policy
from gateway.catalog.entries import Catalog, Entry
from gateway.catalog.review import void_comparisons
from gateway.settings.root import Settings
from gateway.settings.tools import UndoSettings, Wait


def companion_tool(name: str, entry: Entry, catalog: Catalog) -> Entry | None:
    """The tool that a `wait` or an `undo` of `entry` names. One of the same service needs no prefix."""
    renamed = (own.name for key, own in entry.service_settings.tools.items() if key == name and own.name)
    near = catalog.entries.get(entry.prefix + next(renamed, name))
    return near if near and near.service == entry.service else catalog.entries.get(name)


def companion_faults(settings: Settings, catalog: Catalog) -> list[str]:
    """What would keep every poll or undo from being sent. A service that has not been read may yet bring the tool."""
    all_read = not settings.kubernetes and all(name in catalog.services for name in settings.services)
    faults = []
    named: list[tuple[str, Entry, Wait | UndoSettings]] = [*_waits(catalog), *_undos(catalog)]
    for place, entry, setting in named:
        if (tool := companion_tool(setting.tool or "", entry, catalog)) is None:
            faults += [f"{place}.tool: there is no tool {setting.tool!r}, or it is hidden"] if all_read else []
            continue
        faults += (f"{place}.{fault}" for fault in _misfits(setting, entry, tool))
        for name, agent in settings.agents.items() if isinstance(setting, Wait) else ():
            if policy.agent_has(agent, entry) and not policy.agent_has(agent, tool):
                faults.append(f"{place}.tool: the agent {name} can start the job, but does not have {tool.name}")
    return list(dict.fromkeys(faults))


def void_waits(catalog: Catalog) -> list[str]:
    """Conditions that the polled tool's documented reply can never meet. They fail `toolway check` only."""
    waits = {place: (wait, companion_tool(wait.tool or "", entry, catalog)) for place, entry, wait in _waits(catalog)}
    return [
        f"{place}.{key}: {flaw}"
        for place, (wait, tool) in waits.items()
        for key, condition in (("until", wait.until), ("failed_when", wait.failed_when))
        if tool and condition
        for flaw in void_comparisons(condition, tool.tool)
    ]


def _waits(catalog: Catalog) -> Iterator[tuple[str, Entry, Wait]]:
    """Those that name a tool, with their place in the settings. A service's is taken to concern its writes."""
    for name, service in catalog.services.items():
        for entry in () if service.discovered else service.entries:
            own, shared = entry.settings.wait, entry.service_settings.wait
            if own and own.tool:
                yield f"services.{name}.tools.{entry.tool.short_name}.wait", entry, own
            elif own is None and shared and shared.tool and entry.writes:
                yield f"services.{name}.wait", entry, shared


def _undos(catalog: Catalog) -> Iterator[tuple[str, Entry, UndoSettings]]:
    for name, service in catalog.services.items():
        for entry in () if service.discovered else service.entries:
            if entry.settings.undo:
                yield f"services.{name}.tools.{entry.tool.short_name}.undo", entry, entry.settings.undo


def _misfits(setting: Wait | UndoSettings, entry: Entry, tool: Entry) -> Iterator[str]:
    if isinstance(setting, UndoSettings):
        yield from (f"tool: {it.name} is a read, and undoing is for writes" for it in (entry, tool) if not it.writes)
    elif tool.writes:
        yield f"tool: {tool.name} is a write, and a poll must be a read. If it only reads, give it `effect: read`"
    elif tool.tool.replies_later:
        yield f"tool: {tool.name} does not answer at once, as a poll must"
    elif tool.approval == "always":
        yield f"tool: {tool.name} needs approval, which a poll cannot wait for"
    signature = tool.tool.signature
    given = {signature.aliases.get(name, name) for name in setting.arguments}
    for name in sorted(given - signature.schema.get("properties", {}).keys()):
        yield f"arguments: {tool.name} has no argument {name!r}"
    for name in sorted(set(signature.schema.get("required", ())) - given):
        yield f"arguments: {tool.name} needs the argument {name!r}"
