"""What a JSON Schema allows at one place in a value. Where the schema does not say, it allows anything."""

from dataclasses import dataclass
from typing import Any, Self

from discovery.keywords import types_of
from discovery.shapes import Definitions, branches
from gateway.catalog.likeness import definitions_of
from gateway.sources.interface import Json

ALL_TYPES = ("string", "number", "boolean", "array", "object")


@dataclass(frozen=True)
class Shape:
    """Alternative schemas for one place. With none, no value can be there."""

    schemas: tuple[Json, ...]
    definitions: Definitions

    @classmethod
    def of(cls, schema: Json | None) -> Self:
        return cls((schema or {},), definitions_of(schema or {}))

    @property
    def variants(self) -> list[Json]:
        """A schema that only lists alternatives adds nothing to them."""
        found = (variant for schema in self.schemas for variant in self.definitions.variants(schema))
        return [it for it in found if not branches(it) or "properties" in it or "items" in it]

    def member(self, name: str) -> "Shape":
        """An object that lists its properties is taken to have no others, unless it says so."""
        found: list[Any] = []
        for variant in self.variants:
            if "object" in types(variant):
                listed = variant.get("properties", {})
                others = bool(variant.get("patternProperties")) or variant.get("additionalProperties", not listed)
                found.append(listed.get(name, others))
        return self._among(found)

    def item(self) -> "Shape":
        lists = [variant for variant in self.variants if "array" in types(variant)]
        return self._among(["prefixItems" in variant or variant.get("items", True) for variant in lists])

    def _among(self, schemas: list[Any]) -> "Shape":
        unique: dict[int, Json] = {id(it): {} if it is True else it for it in schemas if it is not False}
        return Shape(tuple(unique.values()), self.definitions)


def types(variant: Json) -> list[str]:
    implied = ["object"] if "properties" in variant else ["array"] if "items" in variant else list(ALL_TYPES)
    return types_of(variant) or implied
