"""The tools on offer: each source's tools with the operator's settings applied. No I/O."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from types import MappingProxyType

import parsing
from discovery import Skipped
from discovery.compact import fit_description
from discovery.names import folded
from discovery.pacing import paced
from gateway.catalog.instances import Instance
from gateway.catalog.review import review
from gateway.catalog.secret_places import SecretPlaces
from gateway.domain.resilience import Bulkhead
from gateway.domain.text import json_text
from gateway.domain.user_memory import FORGET, REMEMBER
from gateway.models.types import estimate_tokens
from gateway.settings import conditions, templates
from gateway.settings.kubernetes import DiscoveredService
from gateway.settings.services import Selector, ServicePolicy, ServiceSettings
from gateway.settings.tools import ApprovalRule, Paging, ToolSettings, Wait
from gateway.sources.builtins import CALL, CODE
from gateway.sources.interface import Snapshot, Tool

OF_THE_REPLY = ("result", "status", "headers", "receipt")
"""What the templates of an `undo` know of a write, beside its arguments."""


@dataclass(frozen=True)
class Replaced:
    """The tool that another takes the place of, in a rollout."""

    name: str
    short_name: str
    route: str


@dataclass(frozen=True, eq=False)
class Entry:
    """A tool with its policy."""

    tool: Tool
    service: str
    service_settings: ServicePolicy
    settings: ToolSettings
    bulkhead: Bulkhead
    builtin: bool = False
    """One of the gateway's own tools."""
    instances: Mapping[str, Instance] = field(default_factory=dict)
    """By tenant."""
    instance: Instance | None = None
    """Set in what `for_tenant` gives to a tenant that has one."""
    replaces: Replaced | None = None

    def for_tenant(self, tenant: str) -> "Entry":
        """The entry by which this tenant's calls are made."""
        if (own := self.instances.get(tenant)) is None:
            return self
        if tenant not in self._of_tenants:
            tool = own.source.adopt(self.tool)
            self._of_tenants[tenant] = replace(
                self, tool=tool, service_settings=own.settings, bulkhead=own.bulkhead, instances={}, instance=own
            )
        return self._of_tenants[tenant]

    @cached_property
    def _of_tenants(self) -> dict[str, "Entry"]:
        return {}

    def serves(self, tenant: str) -> bool:
        """A tenant with no entry is served only at the service's own address, and only if that is allowed."""
        if tenant in self.instances:
            return True
        closed = isinstance(self.service_settings, ServiceSettings) and self.service_settings.tenants_only
        return not closed and not (self.instances and self.tool.lacks_address)

    @property
    def audience(self) -> str:
        return self.instance.audience if self.instance else self.service

    @property
    def name(self) -> str:
        return self.tool.name

    @property
    def old_name(self) -> str | None:
        return self.replaces.name if self.replaces else None

    @property
    def prefix(self) -> str:
        return self.name.removesuffix(self.settings.name or self.tool.short_name)

    @property
    def writes(self) -> bool:
        return (self.settings.effect or self.tool.effect) == "write"

    @property
    def approval(self) -> str | tuple[ApprovalRule, ...]:
        """A service's rules cover its writes only."""
        stated = self.settings.approval or self.service_settings.approval
        return stated if isinstance(stated, str) or self.writes or self.settings.approval else "never"

    @cached_property
    def whens(self) -> list[str]:
        return [] if isinstance(self.approval, str) else [rule.when for rule in self.approval if rule.when]

    @cached_property
    def asks_questions(self) -> bool:
        """Whether its rules use `total`, `count` or `stated`."""
        return any(any(conditions.questions(conditions.parse(when))) for when in self.whens)

    @property
    def timeout(self) -> float:
        return self.settings.timeout or self.service_settings.timeout

    @property
    def failed_when(self) -> str | None:
        """None for a mock, whose made-up values say nothing of failure."""
        if self.service_settings.mock:
            return None
        own = self.settings.failed_when
        return (self.service_settings.failed_when if own is None else own) or None

    @property
    def paging(self) -> Paging | None:
        """None if its replies are not pages."""
        stated = self.service_settings.paging if self.settings.paging is None else self.settings.paging
        return None if self.writes or self.builtin else stated or None

    @property
    def wait(self) -> Wait | None:
        """None if its jobs are not followed. With no setting, a caller waits no longer than for a slow reply."""
        stated = self.service_settings.wait if self.settings.wait is None else self.settings.wait
        if stated is False or self.service_settings.mock:
            return None
        return stated or Wait(timeout=self.timeout)

    @property
    def changes_memory(self) -> bool:
        return self.builtin and self.tool.short_name in (REMEMBER, FORGET)

    @property
    def only_relays(self) -> bool:
        """A built-in that deals in other tools and their results, which hooks and masks have seen already."""
        return self.builtin and not self.changes_memory

    @property
    def wraps_a_call(self) -> bool:
        return self.builtin and self.tool.short_name == CALL

    @property
    def is_script(self) -> bool:
        return self.builtin and self.tool.short_name == CODE

    def is_named(self, pattern: str) -> bool:
        """By a glob pattern for its name, with or without its service's prefix, or for the tool that it replaces."""
        tools = (self.tool, self.replaces) if self.replaces else (self.tool,)
        return any(fnmatchcase(tool.name, pattern) or fnmatchcase(tool.short_name, pattern) for tool in tools)

    @cached_property
    def tokens(self) -> int:
        """About what its definition costs in a prompt."""
        return estimate_tokens(json_text([self.name, self.tool.shown_description, self.tool.compact_schema])) + 15

    @cached_property
    def schema(self) -> parsing.Schema:
        signature = self.tool.signature
        return parsing.Schema(signature.schema, signature.aliases, keep_nulls=self.tool.keep_nulls)

    @cached_property
    def secret(self) -> SecretPlaces:
        return SecretPlaces(self.tool.signature, self.settings.secret)

    @cached_property
    def own_names(self) -> dict[str, str]:
        """Arguments' names in other scripts, by the ASCII keys that models use. Operators know only the names."""
        return {key: name for name, key in self.tool.signature.aliases.items() if not name.isascii()}


@dataclass(frozen=True)
class ServiceTools:
    """One service's part of the catalog."""

    entries: tuple[Entry, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    warnings: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    """Settings that do not fit this version of the document."""
    matched: frozenset[str] = frozenset()
    """The keys of `tools` and `bind` that this or an earlier version of the document has matched."""
    discovered: bool = False
    void_rules: tuple[str, ...] = ()
    """The warnings about approval rules that can never be true. They fail `toolway check`, but stop no gateway."""
    description: str = ""
    findings: tuple[str, ...] = ()
    """The warnings that are about the settings, and not about the document."""
    title: str = ""


@dataclass(frozen=True, eq=False)
class Catalog:
    """Every tool in force. It never changes: a reload swaps in another."""

    services: Mapping[str, ServiceTools] = field(default_factory=dict)

    @cached_property
    def entries(self) -> Mapping[str, Entry]:
        """By name. A name that two services share belongs to neither, so that no call goes astray."""
        return {name: entries[0] for name, entries in self._by_name.items() if len(entries) == 1}

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        by_name: dict[str, list[Entry]] = {}
        for service in self.services.values():
            for entry in service.entries:
                by_name.setdefault(entry.name, []).append(entry)
        return by_name

    @cached_property
    def replacements(self) -> Mapping[str, Entry]:
        """By the name of the tool that each replaces, where both are on offer."""
        entries = self.entries
        return {it.replaces.name: it for it in entries.values() if it.replaces and it.replaces.name in entries}

    def listing(self, tenant: str) -> tuple[str, ...]:
        """The services in which this tenant has an entry. Tenants with the same are served by the same tools."""
        return tuple(name for name, instances in self._instances.items() if tenant in instances)

    @cached_property
    def _instances(self) -> dict[str, Mapping[str, Instance]]:
        return {
            it.service: it.instances for service in self.services.values() for it in service.entries[:1] if it.instances
        }

    def faults(self) -> Iterator[str]:
        """The operator's to mend. What a discovered service gets wrong concerns that service alone."""
        for service in self.services.values():
            yield from () if service.discovered else service.faults
        for name, entries in self._by_name.items():
            if len(entries) > 1 and not self.services[entries[0].service].discovered:
                owners = " and ".join(f"{entry.service} ({entry.tool.route})" for entry in entries)
                yield f"services: {owners} both have the name {name!r}; set a `prefix` or rename one"


def service_tools(
    name: str,
    settings: ServicePolicy,
    found: Snapshot,
    bulkhead: Bulkhead,
    matched: frozenset[str] = frozenset(),
    instances: Mapping[str, Instance] = MappingProxyType({}),
) -> ServiceTools:
    """A namespace's defaults serve many documents, so only a key that was `matched` before must match again."""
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
            misfits += [f"tools.{keys[0]}.name: with its prefix it passes 64 characters"] if len(tool.name) > 64 else []
        if own.description:
            tool = replace(tool, description=fit_description(own.description))
        if misfits and discovered:
            unfit.append(Skipped(tool.method, tool.path, f"the namespace's {misfits[0]}"))
            continue
        faults += misfits
        entries.append(Entry(tool, name, settings, own, bulkhead, instances=instances))
    skipped = {f"{operation.method} {operation.path}" for operation in found.skipped}
    bound = {argument for tool in paced(found.tools) for argument in tool.signature.bound}
    idle = {
        f"tools.{key}": f"tools: {key!r} matches no operation{_hint(key, found.tools)}"
        for normal, key in keyed.items()
        if key not in used and normal not in skipped
    } | {f"bind.{key}": f"bind: no operation has an argument {key!r}" for key in settings.bind if key not in bound}
    harmless = {key: message for key, message in idle.items() if discovered and key not in matched}
    faults += [message for key, message in idle.items() if key not in harmless]
    findings = list(review(settings, [(entry.tool, entry.settings, entry.writes) for entry in entries]))
    remarks = [*_idle_patterns(found.tools, settings), *harmless.values(), *(it.message for it in findings)]
    return ServiceTools(
        tuple(entries),
        (*found.skipped, *unfit),
        (*found.warnings, *remarks),
        tuple(f"services.{name}.{fault}" for fault in faults),
        matched.union((f"tools.{key}" for key in used), (f"bind.{key}" for key in bound)),
        discovered,
        tuple(it.message for it in findings if it.fails_check),
        found.description,
        tuple(f"services.{name}.{remark}" for remark in remarks),
        found.title,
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


def without(tools: ServiceTools, entries: list[Entry], reason: str) -> ServiceTools:
    left_out = set(entries)
    return replace(
        tools,
        entries=tuple(entry for entry in tools.entries if entry not in left_out),
        skipped=(*tools.skipped, *(Skipped(entry.tool.method, entry.tool.path, reason) for entry in entries)),
    )


def differences(before: ServiceTools, after: ServiceTools, compare: bool = True) -> dict[str, list[str]]:
    """To `compare` the tools that stay is slow for a large document."""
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


_NO_SETTINGS = ToolSettings()


def _normal_key(key: str) -> str:
    method, *path = key.split(maxsplit=1) or [""]
    return f"{method.upper()} {path[0]}" if path else key


def _hint(key: str, tools: Iterable[Tool]) -> str:
    names = [tool.route if " " in key else tool.short_name for tool in tools]
    return "".join(f"; did you mean {name!r}?" for name in difflib.get_close_matches(key, names, 1))


def unknown_arguments(tool: Tool, settings: ToolSettings) -> Iterator[str]:
    for kind in ("cursor", "page", "offset") if settings.paging else ():
        name = getattr(settings.paging, kind)
        if name and folded(name.rpartition(".")[2]) not in {folded(each.name) for each in tool.inputs()}:
            yield f"paging.{kind}: {tool.short_name} has no argument {name!r}"
    for name in SecretPlaces(tool.signature, settings.secret).unknown():
        yield f"secret: {tool.short_name} has no argument {name!r}"
    used = {"confirm": templates.variables(settings.confirm)} if settings.confirm else {}
    if isinstance(settings.approval, tuple):
        whens = [rule.when for rule in settings.approval if rule.when]
        used["approval"] = {name for when in whens for name in conditions.variables(when)}
        used["approval"] |= {name.partition(".")[0] for when in whens for name, _ in conditions.tallied(when) if name}
    if settings.undo:
        used["undo"] = templates.variables_in(settings.undo.arguments) - set(OF_THE_REPLY)
    for setting, names in used.items():
        signature = tool.signature
        own_names = (name for name in signature.aliases if not name.isascii())
        for name in sorted(
            names - {*signature.schema.get("properties", ()), *signature.bound, *own_names, "arguments"}
        ):
            yield f"{setting}: {tool.short_name} has no argument {name!r}"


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
