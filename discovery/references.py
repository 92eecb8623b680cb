"""Following `$ref` through a bundle, and reading loosely typed parts of a document."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from discovery.bundle import Bundle, split_reference
from discovery.errors import Unusable

Json = dict[str, Any]
Place = tuple[str, str]
"""A file's address and a fragment in it."""


class Node(NamedTuple):
    """A part of a document, with the address that its references are relative to."""

    value: Any
    base: str


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def sequence(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def flag(value: Any) -> bool:
    return value is True or value == "true"


def reference_of(value: Any) -> str | None:
    reference = value.get("$ref") if isinstance(value, dict) else None
    return reference if isinstance(reference, str) else None


class Resolver:
    """Finds what a `$ref` points to, in any file of the bundle."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.root = Node(mapping(bundle.documents[bundle.root]), bundle.root)
        self._found: dict[Place, Node] = {}

    def place(self, base: str, reference: str) -> Place:
        try:
            return split_reference(base, reference)
        except ValueError:
            return reference, ""

    def at(self, place: Place) -> Node:
        if place not in self._found:
            self._found[place] = self._look_up(*place)
        return self._found[place]

    def follow(self, node: Node) -> Node:
        """The object at the end of a chain of references. Keys beside a `$ref` win over its target's."""
        seen: set[Place] = set()
        beside: Json = {}
        while (reference := reference_of(node.value)) is not None:
            place = self.place(node.base, reference)
            if place in seen:
                raise Unusable(f"the reference {reference} leads back to itself")
            seen.add(place)
            beside = {key: value for key, value in node.value.items() if key != "$ref"} | beside
            node = self.at(place)
        return Node(mapping(node.value) | beside, node.base) if beside else node

    def group(self, node: Node) -> Iterator[Node]:
        """A schema and all that it includes through `$ref` and `allOf`, each once."""
        pending, seen = [node], set()
        while pending:
            value, base = node = pending.pop()
            if not isinstance(value, dict) or id(value) in seen:
                continue
            seen.add(id(value))
            yield node
            if "allOf" in value:
                pending += [Node(member, base) for member in sequence(value["allOf"])]
            if (reference := reference_of(value)) is not None:
                try:
                    pending.append(self.at(self.place(base, reference)))
                except Unusable:
                    continue  # Converting the schema warns of it.

    def _look_up(self, address: str, fragment: str) -> Node:
        shown = f"{'' if address == self.bundle.root else address.rpartition('/')[2]}#{fragment}"
        if address not in self.bundle.documents or fragment[:1] not in ("", "/"):
            why = self.bundle.unreadable.get(address)
            raise Unusable(f"the reference {shown} " + (f"was not read: {why}" if why else "leads nowhere"))
        value = self.bundle.documents[address]
        steps = [step.replace("~1", "/").replace("~0", "~") for step in fragment.split("/")[1:]]
        for index, step in enumerate(steps if fragment != "/" else []):
            if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
                value = value[int(step)]
            elif step in mapping(value):
                value = value[step]
            elif (rest := "/".join(steps[index:])) in mapping(value):
                # Generators forget to escape the slashes in a definition's name.
                return Node(value[rest], address)
            else:
                raise Unusable(f"the reference {shown} leads nowhere")
        return Node(value, address)


def resolver_of(schema: Json) -> Resolver:
    """A resolver for a JSON Schema that stands alone, in no document."""
    return Resolver(Bundle("file:///schema", {"file:///schema": schema}))
