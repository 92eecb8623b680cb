"""The catalog as one caller sees it."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace

import cachetools

import parsing
from gateway.catalog import policy
from gateway.catalog.entries import Catalog, Entry
from gateway.catalog.registry import Registry
from gateway.catalog.rollouts import position
from gateway.domain.calls import CallRejected, Scope
from gateway.domain.resilience import Bulkhead
from gateway.domain.user_memory import FORGET, REMEMBER
from gateway.settings.root import Settings
from gateway.settings.services import ServicePolicy
from gateway.settings.tools import ToolSettings
from gateway.sources.builtins import CODE
from gateway.sources.interface import Tool

# A schema is built when it is first read, and building all of a large catalog would stall other requests.
_MOST_SCHEMAS_READ = 200


class Tools:
    """Lists and finds the tools that a caller may use, the built-in ones included."""

    def __init__(self, registry: Registry, settings: Callable[[], Settings]) -> None:
        self.settings = settings
        self.settle = registry.settle
        self._registry = registry
        self._builtins: dict[str, Entry] = {}
        self._usable: cachetools.LRUCache[object, dict[str, Entry]] = cachetools.LRUCache(64)
        self._offers: cachetools.LRUCache[object, dict[str, Entry]] = cachetools.LRUCache(64)
        self._offers_from: tuple[Catalog, Settings] | None = None
        self._reloads = 0

    @property
    def catalog(self) -> Catalog:
        return self._registry.catalog

    def add_builtins(self, tools: Iterable[Tool], service: ServicePolicy | None = None) -> None:
        for tool in tools:
            # A script keeps its own time, by `scripts.timeout`.
            own = ToolSettings(timeout=24 * 3600 if tool.name == CODE else None)
            self._builtins[tool.name] = Entry(tool, "gateway", service or ServicePolicy(), own, Bulkhead(), True)

    def builtins_for(self, scope: Scope) -> dict[str, Entry]:
        """Only models get the built-in tools: an agent's model, or an MCP client's."""
        if not scope.agent and scope.door != "mcp":
            return {}
        settings = self.settings()
        code = (settings.agent(scope.agent) if scope.agent else settings.mcp).code
        remembers = self.remembers(scope)
        is_on = {CODE: code, REMEMBER: remembers, FORGET: remembers}
        return {name: entry for name, entry in self.builtins.items() if is_on.get(name, True)}

    def remembers(self, scope: Scope) -> bool:
        return scope.agent is not None and policy.remembers(self.settings().agent(scope.agent), scope.caller)

    @property
    def builtins(self) -> Mapping[str, Entry]:
        """By their usual names. If a service's tool has such a name, the built-in's own name gets a `_` added."""
        if not any(name in self.catalog.entries for name in self._builtins):
            return self._builtins
        entries = dict(self._builtins)
        for usual, entry in entries.items():
            while entry.name in self.catalog.entries:
                entry = entries[usual] = replace(entry, tool=replace(entry.tool, name=entry.name + "_"))
        return entries

    def view(self, scope: Scope) -> Hashable:
        """Equal for two callers only while they are offered the same tools."""
        return self._rights(scope), self._switched(scope)

    def _rights(self, scope: Scope) -> Hashable:
        catalog, settings = self.catalog, self.settings()
        if not self._offers_from or self._offers_from[0] is not catalog or self._offers_from[1] is not settings:
            self._usable.clear()
            self._offers.clear()
            self._offers_from, self._reloads = (catalog, settings), self._reloads + 1
        return self._reloads, scope.agent, scope.caller.roles, catalog.listing(scope.caller.tenant)

    def _switched(self, scope: Scope) -> tuple[str, ...]:
        """The names of the old tools whose replacement this user gets."""
        caller, rollouts = scope.caller, self.catalog.replacements.items()
        return tuple(old for old, new in rollouts if position(caller.tenant, caller.user, old) < new.settings.share)

    def usable(self, scope: Scope) -> Mapping[str, Entry]:
        """The tools that this caller may call, with both the old and the new tool of each rollout."""
        if (key := self._rights(scope)) not in self._usable:
            settings, entries = self.settings(), self.catalog.entries
            self._usable[key] = {name: it for name, it in entries.items() if policy.may_use(settings, scope, it)}
        return self._usable[key]

    def offered(self, scope: Scope) -> Mapping[str, Entry]:
        """The usable tools, with one of each rollout. Tenants share these entries, so use `find` to make a call."""
        usable, replacements = self.usable(scope), self.catalog.replacements
        if not replacements:
            return usable
        if (key := self.view(scope)) not in self._offers:
            offered, switched = dict(usable), self._switched(scope)
            for old, new in replacements.items():
                # Someone who may not use the new tool keeps the old one.
                offered.pop(old if old in switched and new.name in usable else new.name, None)
            self._offers[key] = offered
        return self._offers[key]

    def may_offer_secrets(self, scope: Scope) -> bool:
        """Whether any of the caller's tools may have a secret argument."""
        entries = self.offered(scope).values()
        return len(entries) > _MOST_SCHEMAS_READ or any(entry.secret for entry in entries)

    def counterpart(self, name: str, scope: Scope) -> str:
        """The same name, unless a rollout gives this user the other tool of its pair."""
        entry, replacements = self.catalog.entries.get(name), self.catalog.replacements
        other = replacements.get(name) or (entry and entry.replaces)
        return other.name if other and other.name in self.offered(scope) else name

    def why_withdrawn(self, entry: Entry, scope: Scope) -> str | None:
        """A replacement is only for its share of users. The old tool stays open to all, as programs rely on it."""
        old = entry.replaces
        if old is None or old.name not in self.catalog.replacements or old.name in self._switched(scope):
            return None
        return f"{entry.name} is being rolled out, and is not offered to this user now. They have {old.name}."

    def find_offered(self, name: str, scope: Scope) -> Entry:
        """As `find`, for a model, which has just one tool of each rollout."""
        entry = self.find(name, scope)
        if (other := self.counterpart(entry.name, scope)) != entry.name:
            raise use_instead(entry.name, other)
        if why := self.why_withdrawn(entry, scope):
            raise CallRejected(403, why)
        return entry

    def find(self, name: str, scope: Scope) -> Entry:
        """Also by a near miss of its name. Raises CallRejected."""
        entry = self.catalog.entries.get(name)
        if entry is None:
            if builtin := next((each for each in self.builtins_for(scope).values() if each.name == name), None):
                return builtin
            entries = self.offered(scope)
            try:
                return entries[parsing.match_name(name, entries)].for_tenant(scope.caller.tenant)
            except parsing.InvalidCall as error:
                raise CallRejected(404, error.message) from None
        if not entry.serves(scope.caller.tenant):
            raise CallRejected(403, f"The service {entry.service} is not set up for this caller's tenant.")
        if not policy.may_use(self.settings(), scope, entry):
            raise CallRejected(403, f"This caller may not use {entry.name}.")
        return entry.for_tenant(scope.caller.tenant)


def use_instead(name: str, other: str) -> CallRejected:
    return CallRejected(404, f"{name} is not one of your tools now. Use {other} in its place.")


def short_or_full_name(name: str, entries: Iterable[Entry]) -> str:
    """An operator may leave out the service's prefix where only one service has the tool."""
    names = [entry.name for entry in entries if name in (entry.name, entry.tool.short_name)]
    return names[0] if len(names) == 1 else name
