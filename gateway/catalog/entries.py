"""The catalog's values: a tool with its settings, the tools of one service, and those of all. No I/O."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

import parsing
from discovery import Skipped
from discovery.names import folded
from gateway.catalog.instances import Instance
from gateway.catalog.secret_places import SecretPlaces
from gateway.domain.resilience import Bulkhead
from gateway.domain.text import json_text
from gateway.domain.user_memory import FORGET, REMEMBER
from gateway.models.types import estimate_tokens
from gateway.settings import conditions, templates
from gateway.settings.services import ServicePolicy, ServiceSettings
from gateway.settings.tools import ApprovalRule, Paging, ToolSettings, Wait
from gateway.sources.builtins import CALL, CODE
from gateway.sources.interface import Tool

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
    """The service's instances, by tenant."""
    instance: Instance | None = None
    """Set only in an entry that `for_tenant` has made for a tenant with its own instance."""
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
        """A tenant with no instance is served only at the service's own address, and only if that is allowed."""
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
        """The services that list this tenant under `tenants`. Tenants with the same list get the same tools."""
        return tuple(name for name, instances in self._instances.items() if tenant in instances)

    @cached_property
    def _instances(self) -> dict[str, Mapping[str, Instance]]:
        return {
            it.service: it.instances for service in self.services.values() for it in service.entries[:1] if it.instances
        }

    def faults(self) -> Iterator[str]:
        """The faults in the operator's settings. Those of a discovered service concern that service alone."""
        for service in self.services.values():
            yield from () if service.discovered else service.faults
        for name, entries in self._by_name.items():
            if len(entries) > 1 and not self.services[entries[0].service].discovered:
                owners = " and ".join(f"{entry.service} ({entry.tool.route})" for entry in entries)
                yield f"services: {owners} both have the name {name!r}; set a `prefix` or rename one"


def without(tools: ServiceTools, entries: list[Entry], reason: str) -> ServiceTools:
    """Moves these entries to the skipped operations, with the reason."""
    left_out = set(entries)
    return replace(
        tools,
        entries=tuple(entry for entry in tools.entries if entry not in left_out),
        skipped=(*tools.skipped, *(Skipped(entry.tool.method, entry.tool.path, reason) for entry in entries)),
    )


def unknown_arguments(tool: Tool, settings: ToolSettings) -> Iterator[str]:
    """A fault for each argument that the settings name and the tool lacks."""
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
        known = {*signature.schema.get("properties", ()), *signature.bound, *own_names, "arguments"}
        for name in sorted(names - known):
            yield f"{setting}: {tool.short_name} has no argument {name!r}"
