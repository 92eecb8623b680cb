"""A tool that `replaces` another for a share of users: who gets it, and the policy that it must keep. No I/O."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gateway.catalog.entries import Entry, Replaced, ServiceTools, unknown_arguments, without
from gateway.catalog.places import dotted, is_password, is_secret, side_by_side
from gateway.domain.text import digest
from gateway.settings.tools import ApprovalRule, Safeguard, ToolSettings

_INHERITED: tuple[Safeguard, ...] = ("approval", "roles", "secret")
_OF_ONE_TOOL = ("confirm", "failed_when", "fields", "undo", "wait")
"""Settings that are written for one tool's arguments and reply, and so are not inherited."""
_ONE_SERVICE = "A tool cannot replace one of another service"


@functools.lru_cache(8192)
def position(tenant: str, user: str, tool: str) -> float:
    """From 0 up to 1. Users get the replacement of `tool` once its share passes their position."""
    return int(digest("rollout", tenant, user, tool)[:12], 16) / 16**12


def with_rollouts(tools: ServiceTools) -> ServiceTools:
    """Ties each replacement to the tool that it replaces. One with a fault is withheld, so users keep the old."""
    if not any(entry.settings.replaces for entry in tools.entries):
        return tools
    known = {name: entry for entry in tools.entries for name in _names(entry)}
    heirs: dict[Entry, Entry] = {}  # Each replacement, with the settings that it inherits.
    taken: dict[str, str] = {}  # By the name of an old tool, the short name of its replacement.
    unfit: list[Entry] = []
    faults: list[str] = []
    warnings: list[str] = []
    for new in tools.entries:
        if (name := new.settings.replaces) is None:
            continue
        place = f"tools.{new.tool.short_name}"
        if old := known.get(name):
            heirs[new] = heir = _heir(new, old)
            found = list(_conflicts(new, old, taken)) or [*_lost_safeguards(heir, old), *_unusable(heir, new, name)]
            taken[old.name] = new.tool.short_name
            if found:
                unfit.append(heir)
            for key in _OF_ONE_TOOL:
                if getattr(old.settings, key) and key not in new.settings.model_fields_set:
                    warnings.append(f"{place}: {name} has `{key}`, which its replacement does not inherit")
        else:
            # The old tool may have left its document, and then all its users need the new one.
            found = [f"replaces: this service has no tool {name!r}, or it is hidden. {_ONE_SERVICE}"]
            stated = (it for key, it in new.service_settings.tools.items() if _is_named(new, name, key, it))
            heirs[new] = replace(new, settings=_inheriting(new.settings, next(stated, ToolSettings())))
        faults += (f"services.{new.service}.{place}.{fault}" for fault in found)
    entries = tuple(heirs.get(entry, entry) for entry in tools.entries)
    tools = replace(tools, entries=entries, faults=(*tools.faults, *faults), warnings=(*tools.warnings, *warnings))
    return without(tools, unfit, "withheld until it can replace the old tool safely")


def _is_named(new: Entry, name: str, key: str, settings: ToolSettings) -> bool:
    return not {name, name.removeprefix(new.prefix)}.isdisjoint({key, settings.name})


def _unusable(heir: Entry, new: Entry, old: str) -> Iterator[str]:
    """Faults for inherited settings that name an argument which the new tool lacks."""
    own = set(unknown_arguments(new.tool, new.settings))
    for misfit in (it for it in unknown_arguments(heir.tool, heir.settings) if it not in own):
        key = misfit.partition(":")[0]
        yield f"{misfit}, but inherits a `{key}` from {old} that names it. Give it its own, with `sheds: [{key}]`"


def _names(entry: Entry) -> Iterable[str]:
    return filter(None, (entry.name, entry.tool.short_name, entry.settings.name, entry.tool.route))


def _conflicts(new: Entry, old: Entry, taken: Mapping[str, str]) -> Iterator[str]:
    name = old.tool.short_name
    if old is new:
        yield "replaces: a tool cannot replace itself"
    elif old.settings.replaces:
        yield f"replaces: {name} is itself a replacement, of {old.settings.replaces}. Finish that rollout first"
    if old.name in taken:
        yield f"replaces: {taken[old.name]} replaces {name} too, and a tool can have only one replacement"


def _inheriting(own: ToolSettings, old: ToolSettings) -> ToolSettings:
    kept: dict[str, object] = {
        key: getattr(own, key) or getattr(old, key) for key in _INHERITED if key not in own.sheds
    }
    if "secret" in kept:
        kept["secret"] = tuple(dict.fromkeys((*own.secret, *old.secret)))
    return own.model_copy(update=kept)


def _heir(new: Entry, old: Entry) -> Entry:
    settings = _inheriting(new.settings, old.settings)
    if new.writes and not old.writes:  # A read's rules must not excuse a write from its service's.
        settings = settings.model_copy(update={"approval": new.settings.approval})
    if old.writes and not new.writes and settings.effect is None and "effect" not in settings.sheds:
        settings = settings.model_copy(update={"effect": "write"})
    return replace(new, settings=settings, replaces=Replaced(old.name, old.tool.short_name, old.tool.route))


def _lost_safeguards(new: Entry, old: Entry) -> Iterator[str]:
    """The old tool's safeguards that the new one lacks, even with what it inherits."""
    roles, own = set(old.settings.roles), set(new.settings.roles)
    unbound = sorted(old.tool.signature.bound - new.tool.signature.bound)
    exposed = [
        dotted(place)
        for place, was, now in side_by_side(old.tool.signature.schema, new.tool.signature.schema)
        if is_password(was) and not is_password(now) and not is_secret(new.secret, place)
    ]
    lost: dict[Safeguard, str | bool] = {
        "effect": old.writes and not new.writes and "is a write, and this tool is set to be a read",
        "approval": not _keeps(_rules(new), _rules(old)) and "asks for approvals that this tool may not ask for",
        "roles": bool(roles) and not (own and own <= roles) and f"is only for the roles {', '.join(sorted(roles))}",
        "bind": bool(unbound) and f"has {', '.join(unbound)} bound, and this tool does not",
        "secret": bool(exposed) and f"keeps {', '.join(exposed)} secret, and this tool does not",
    }
    for safeguard, why in lost.items():
        if why and safeguard not in new.settings.sheds:
            yield f"replaces: {old.tool.short_name} {why}. If that is meant, add `sheds: [{safeguard}]`"


def _rules(entry: Entry) -> tuple[ApprovalRule, ...]:
    if isinstance(approval := entry.approval, tuple):
        return approval
    return (ApprovalRule(),) if approval == "always" or (approval == "writes" and entry.writes) else ()


def _keeps(new: tuple[ApprovalRule, ...], old: tuple[ApprovalRule, ...]) -> bool:
    """The first rule that holds decides, so more rules after the old ones can only hold more calls."""
    asks_anyone = not any(rule.roles or rule.second_person for rule in old)
    return new[: len(old)] == old or (asks_anyone and any(rule.when is None for rule in new))
