"""One catalog from all sources, in which a discovered service gives way to what the operator configured. No I/O."""

from collections.abc import Mapping
from dataclasses import replace

from gateway.catalog.entries import Catalog, Entry, ServiceTools, without


class Precedence:
    """Caches its result for each discovered service, so that a change to one does not rescan the tools of all."""

    def __init__(self) -> None:
        self._configured: Mapping[str, ServiceTools] = {}
        self._unread: tuple[str, ...] = ()
        self._taken: set[str] | None = None
        self._offered: dict[str, tuple[ServiceTools, ServiceTools]] = {}

    def catalog(self, services: Mapping[str, ServiceTools], unread: tuple[str, ...]) -> Catalog:
        """`unread` are the prefixes of configured services with no tools yet. Any name with one may be theirs."""
        configured = {name: tools for name, tools in services.items() if not tools.discovered}
        if (configured, unread) != (self._configured, self._unread):
            self._configured, self._unread, self._taken, self._offered = configured, unread, None, {}
        self._offered = {name: self._offer(name, tools) for name, tools in services.items() if tools.discovered}
        return Catalog({**configured, **{name: offered for name, (_, offered) in self._offered.items()}})

    def _offer(self, name: str, tools: ServiceTools) -> tuple[ServiceTools, ServiceTools]:
        if (known := self._offered.get(name)) and known[0] is tools:
            return known
        if self._taken is None:
            entries = [entry for service in self._configured.values() for entry in service.entries]
            self._taken = {_loosely(word) for entry in entries for word in (entry.name, entry.tool.short_name)}
        taken, unread = self._taken, tuple(map(_loosely, self._unread))
        clashing = [entry for entry in tools.entries if _loosely(entry.name) in taken]
        offered = without(tools, clashing, "a configured service has a tool of this name")
        unsure = [entry for entry in offered.entries if _loosely(entry.name).startswith(unread)]
        offered = without(offered, unsure, "withheld until the configured service with this prefix has been read")
        kept = (
            _by_full_name_only(entry) if _loosely(entry.tool.short_name) in taken else entry
            for entry in offered.entries
        )
        return tools, replace(offered, entries=tuple(kept))


def _loosely(name: str) -> str:
    """The gateway forgives a model these misspellings, so names that differ only in them clash."""
    return name.replace("-", "_").lower()


def _by_full_name_only(entry: Entry) -> Entry:
    """A rule may name a tool without its prefix, and a second tool of that name would break the rule."""
    return replace(entry, tool=replace(entry.tool, short_name=entry.name))
