"""One source, read whole: its document, the overlays on it and the files that it refers to."""

import contextlib
from collections.abc import Collection
from typing import Any

from discovery.bundle import Bundle
from discovery.sources.access import Access, Source, address_of, is_file, origin_of, shown, without_secrets
from discovery.sources.errors import Absent, SourceError
from discovery.sources.loader import Loaded, Loader, Stamp, Wanted
from discovery.sources.locations import Found, asyncapi_fault_of, fault_of, find
from discovery.sources.overlay import apply_overlay
from discovery.sources.references import gather


def read(source: Source, access: Access | None = None) -> Bundle:
    """Read a file, a document's URL or a service's root URL, or raise SourceError."""
    return Reader(source, access or Access()).read()


class Reader:
    """Reads a source again and again, doing only the work that its changes call for."""

    def __init__(self, source: Source, access: Access) -> None:
        self.stamps: dict[str, Stamp] = {}
        """The local files that the last read depended on."""
        self.readable: Collection[str] = ()
        """The addresses in the last good bundle."""
        self._source, self._access = source, access
        self._found: Found | None = None
        self._memory: dict[Wanted, Loaded] = {}
        self._bundle: Bundle | None = None
        self._inputs: dict[Wanted, Loaded] = {}

    def read(self) -> Bundle:
        """The very same bundle as last time if no file has changed."""
        source = address_of(self._source)
        with contextlib.closing(Loader(source, self._access, self._memory)) as loader:
            try:
                self._found = self._find(source, loader)
                if self._bundle is None or self._changed(self._found.address, loader):
                    self._bundle, self._inputs = self._assemble(self._found, loader)
            except SourceError:
                kept = {wanted: self._memory[wanted] for wanted in self._inputs}
                self._memory = kept | loader.loaded
                raise
            finally:
                self.stamps = loader.stamps
        self._memory = {wanted: loader.loaded[wanted] for wanted in self._inputs}
        self.readable = self._bundle.documents.keys()
        return self._bundle

    def _find(self, source: str, loader: Loader) -> Found:
        if not self._access.asyncapi:
            return find(source, loader, self._found)
        if fault := asyncapi_fault_of(loader.load(source, named=True), source):
            raise fault
        return Found(source)

    def _changed(self, location: str, loader: Loader) -> bool:
        # Inputs are in the order of discovery, so nothing is fetched that is no longer referred to.
        return (location, True) != next(iter(self._inputs)) or any(
            loader.load(address, named=named) != loaded for (address, named), loaded in self._inputs.items()
        )

    def _assemble(self, found: Found, loader: Loader) -> tuple[Bundle, dict[Wanted, Loaded]]:
        location, warnings = found.address, list(found.warnings)
        inputs: dict[Wanted, Loaded] = {}

        def load(address: str, named: bool = False) -> tuple[Any, str]:
            loaded = inputs[address, named] = loader.load(address, named=named)
            if loaded.require() is None:
                raise SourceError(f"{shown(address)} is empty")
            return loaded.data, without_secrets(loaded.url) if named or loaded.url != address else address

        data, base = load(location, named=True)
        # The root's origin is where calls and their credentials go, so a redirect may not change it.
        root = base if is_file(base) or origin_of(base) == origin_of(location) else without_secrets(location)
        for address in map(address_of, self._access.overlays):
            data, more = apply_overlay(data, load(address, named=True)[0], shown(address))
            warnings += more
        if fault := (asyncapi_fault_of if self._access.asyncapi else fault_of)(Loaded(root, data=data), root):
            raise SourceError(f"after its overlays, {fault}")
        documents, failures = gather(root, data, base, load)
        for address, error in failures.items():
            if address in self.readable and not isinstance(error, Absent):
                raise SourceError(f"a referenced file can no longer be read: {error}")
        warnings += [warning for loaded in inputs.values() for warning in loaded.warnings]
        unreadable = {address: str(error) for address, error in failures.items()}
        return Bundle(root, documents, unreadable, tuple(warnings)), inputs
