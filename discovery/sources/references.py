"""Reading all that a document refers to.

A reference that depends on `$self`, `$id`, `$anchor` or a redirect is rewritten, so that in a bundle each
one is found by `split_reference` and a JSON Pointer alone.
"""

from collections import deque
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from discovery.bundle import split_reference
from discovery.sources.access import shown
from discovery.sources.errors import Absent, OverBudget, SourceError
from discovery.sources.limits import MAX_FILES
from discovery.sources.values import Location, clone, locate, pointer_to, value_at
from discovery.sources.walking import Identifier, Reference, Shape, rebase, walk

Load = Callable[[str], tuple[Any, str]]
"""Gives a file's data and the address that it really came from, or raises SourceError."""
Place = tuple[str, Location]


def gather(root: str, data: Any, base: str, load: Load) -> tuple[dict[str, Any], dict[str, SourceError]]:
    """The documents by address, and why others could not be read. What is passed in is not changed."""
    gathering = _Gathering(root, load)
    gathering.add(root, data, base)
    gathering.run()
    return gathering.rewritten(), gathering.failures


class _Gathering:
    def __init__(self, root: str, load: Load) -> None:
        self.failures: dict[str, SourceError] = {}
        self._root, self._load = root, load
        self._documents: dict[str, Any] = {}
        self._bases: dict[str, str] = {}
        self._places: dict[str, Place] = {}
        self._seen: set[tuple[int, Shape]] = set()
        self._pending: deque[tuple[str, Reference]] = deque()
        self._waiting: dict[str, list[tuple[str, Reference]]] = {}
        """References by the identifier or unreadable address that they need: a later file may declare it."""
        self._followed: dict[tuple[str, str, Shape], Place] = {}
        self._rewrites: dict[str, dict[Location, str]] = {}

    def add(self, address: str, data: Any, base: str) -> None:
        fields = data if isinstance(data, dict) else {}
        self._documents[address] = data
        self._bases[address] = rebase(base, fields.get("$self"))
        self._places[address] = (address, ())
        self._declare(self._bases[address], (address, ()))
        if address == self._root:
            self._scan((address, ()), Shape.FIELDS)
            return
        # Of another file only the parts in use are followed, but an identifier anywhere in it counts.
        for found in walk(data, (), self._bases[address], Shape.FIELDS, set()):
            if isinstance(found, Identifier):
                self._declare(found.uri, (address, found.location))

    def run(self) -> None:
        while self._pending:
            self._follow(*self._pending.popleft())

    def rewritten(self) -> dict[str, Any]:
        documents = dict(self._documents)
        for address, rewrites in self._rewrites.items():
            documents[address] = clone(documents[address])
            for location, text in rewrites.items():
                value_at(documents[address], location[:-1])[location[-1]] = text
        return documents

    def _declare(self, uri: str, place: Place) -> None:
        self._places.setdefault(uri, place)
        self.failures.pop(uri, None)
        self._pending.extend(self._waiting.pop(uri, ()))

    def _scan(self, place: Place, shape: Shape) -> None:
        address, location = place
        node = value_at(self._documents[address], location)
        for found in walk(
            node, location, self._base_at(address, location[:-1], bool(location)), shape, self._seen
        ):
            if isinstance(found, Identifier):
                self._declare(found.uri, (address, found.location))
            else:
                self._pending.append((address, found))

    def _base_at(self, address: str, location: Location, inside: bool = True) -> str:
        """The base inside the value at `location`, or with `inside` false the file's own."""
        base, node = self._bases[address], self._documents[address]
        for depth in range(len(location) + 1 if inside else 0):
            node = node[location[depth - 1]] if depth else node
            if isinstance(node, dict):
                base = rebase(base, node.get("$id"))
        return base

    def _follow(self, address: str, reference: Reference) -> None:
        key = (reference.base, reference.text, reference.shape)
        try:
            literal = split_reference(address, reference.text)
            uri, fragment = split_reference(reference.base, reference.text)
        except ValueError:  # Not a URL at all: making tools reports it where it is used.
            return
        place = self._followed.get(key) or self._resolve(address, reference, uri, fragment, literal)
        if place:
            if key not in self._followed:
                self._scan(place, reference.shape)
            if reference.base == self._bases[address] == address:
                self._followed[key] = place
            target = (place[0], pointer_to(place[1]))
        else:
            home, location = self._places.get(uri, (uri, ()))
            target = (home, pointer_to(location) + fragment if fragment[:1] == "/" else fragment)
        if target != literal:
            text = (
                ("" if target[0] == address else target[0])
                + "#"
                + quote(target[1], "/~$:@", errors="replace")
            )
            self._rewrites.setdefault(address, {})[reference.location] = text
        elif address in self._rewrites:
            self._rewrites[address].pop(reference.location, None)

    def _resolve(
        self, address: str, reference: Reference, uri: str, fragment: str, literal: tuple[str, str]
    ) -> Place | None:
        if place := self._find(uri, fragment):
            return place
        # Files are often kept side by side under a `$self` or `$id` that names their published home, and
        # generators put an `$id` on schemas whose references still mean the whole document.
        if literal[0] != uri and (place := self._find(*literal)):
            if isinstance(self.failures.get(uri), Absent):
                del self.failures[uri]
            return place
        if literal[0] != uri and uri in self.failures:
            self.failures.pop(literal[0], None)
        needed = self._anchor(uri, fragment) if uri in self._places else uri
        if needed not in self._places:
            self._waiting.setdefault(needed, []).append((address, reference))
        return None

    def _find(self, uri: str, fragment: str) -> Place | None:
        if uri not in self._places and uri not in self.failures:
            self._read(uri)
        if uri not in self._places:
            return None
        if fragment and not fragment.startswith("/"):
            return self._places.get(self._anchor(uri, fragment))
        address, start = self._places[uri]
        rest = locate(value_at(self._documents[address], start), fragment)
        return None if rest is None else (address, start + rest)

    def _anchor(self, uri: str, name: str) -> str:
        return f"{self._base_at(*self._places[uri])}#{name}"

    def _read(self, address: str) -> None:
        if len(self._documents) + len(self.failures) > MAX_FILES:
            raise OverBudget(f"{shown(self._root)} refers to more than the limit of {MAX_FILES:,} files")
        try:
            data, base = self._load(address)
        except OverBudget:
            raise
        except SourceError as error:
            self.failures[address] = error
        else:
            self.add(address, data, base)
