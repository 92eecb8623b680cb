"""Searching the tools that a caller may use."""

import asyncio
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from gateway.calls.catalog import Catalog, Entry
from gateway.calls.path import CallPath
from gateway.calls.values import Scope
from gateway.settings.root import Settings

if TYPE_CHECKING:
    from gateway.search import Index


class Finder:
    def __init__(
        self, path: CallPath, settings: Callable[[], Settings], last_success: Mapping[str, Mapping[str, float]]
    ) -> None:
        self._path = path
        self._settings = settings
        self._last_success = last_success
        self._built: tuple[Catalog, asyncio.Task[Index]] | None = None

    async def search(self, scope: Scope, query: str, limit: int) -> list[Entry]:
        catalog = self._path.catalog
        if self._built is None or self._built[0] is not catalog:
            self._built = catalog, asyncio.create_task(asyncio.to_thread(_index, catalog))
        index = await asyncio.shield(self._built[1])
        allowed = self._path.offered(scope)
        recent = self._last_success.get(scope.caller.tenant) if self._settings().prefer_recent_tools else None
        return [allowed[name] for name in index.search(query, limit, allowed, recent)]


def _index(catalog: Catalog) -> "Index":
    from gateway.search import Index

    return Index([[entry.tool for entry in service.entries] for service in catalog.services.values()])
