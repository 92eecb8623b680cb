"""Which of a tool's arguments are secret: those named in `secret`, and those with `format: password`. No I/O."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from discovery.shapes import PREFIX, subschemas
from discovery.signatures import Signature
from gateway.domain.plans import Path
from gateway.domain.text import json_text
from gateway.sources.interface import Json

_PLAIN = ("string", "number", "integer", "boolean")


class SecretPlaces:
    """A name matches at any depth. A dotted one names a field of an object, and looks through lists.

    All that lies inside a secret place is secret, and so is a place that any one branch of a schema marks.
    """

    def __init__(self, signature: Signature, names: Sequence[str]) -> None:
        self._signature, self._names = signature, names

    def __bool__(self) -> bool:
        return bool(self._names) or self._has_passwords

    def __contains__(self, path: Path) -> bool:
        key, inner = str(path[0]), [step for step in path[1:] if isinstance(step, str)]
        spellings = (f".{'.'.join([top, *inner])}." for top in (key, self._signature.wire_names.get(key, key)))
        if any(f".{name}." in spelt for spelt in spellings for name in self._names):
            return True
        schemas = [self._signature.schema] if self._has_passwords else []
        for step in path:
            schemas = self._members(schemas, step)
            if any(schema.get("format") == "password" for schema in schemas):
                return True
        return False

    @cached_property
    def bound(self) -> frozenset[str]:
        """Those that the gateway fills in."""
        return self._signature.bound_passwords | self._signature.bound.intersection(self._names)

    @property
    def field_names(self) -> list[str]:
        """For a form, which knows each field only by its own name."""
        keys = (key for key, name in self._signature.wire_names.items() if name in self._names)
        return sorted({*keys, *(name.rpartition(".")[2] for name in self._names)})

    def unknown(self) -> Iterator[str]:
        """The names that match no argument."""
        signature = self._signature
        for name in self._names:
            keys = [
                key + name[len(it) :] for key, it in signature.wire_names.items() if f"{name}.".startswith(f"{it}.")
            ]
            is_declared = any(self._declares([it], each) for it in _all(signature.schema) for each in (name, *keys))
            if not is_declared and name not in signature.bound:
                yield name

    @cached_property
    def _has_passwords(self) -> bool:
        return '"format":"password"' in json_text(self._signature.schema)

    def _declares(self, schemas: list[Json], name: str) -> bool:
        """An object that declares no fields may have any."""
        inside = self._applying([*schemas, *self._members(schemas, 0)])
        for key in {key for schema in inside for key in schema.get("properties", ())}:
            if key == name:
                return True
            if name.startswith(f"{key}."):
                members = self._members(inside, key)
                kinds = self._applying([*members, *self._members(members, 0)])
                is_free = all(not it.get("properties") and it.get("type") not in _PLAIN for it in kinds)
                if is_free or self._declares(members, name[len(key) + 1 :]):
                    return True
        return False

    def _members(self, schemas: list[Json], step: str | int) -> list[Json]:
        return self._applying(it for schema in self._applying(schemas) for it in _member(schema, step))

    def _applying(self, schemas: Iterable[Any]) -> list[Json]:
        return applying(schemas, self._signature.schema)


def applying(schemas: Iterable[Any], whole: Json) -> list[Json]:
    """These, and every schema that they refer to or combine."""
    found, pending = dict[int, Json](), list(schemas)
    while pending:
        if isinstance(schema := pending.pop(), dict) and id(schema) not in found:
            found[id(schema)] = schema
            pending += [it for keyword in ("allOf", "anyOf", "oneOf") for it in schema.get(keyword, ())]
            pending += [schema.get("then"), schema.get("else"), *schema.get("dependentSchemas", {}).values()]
            if "$ref" in schema:
                pending.append(whole.get("$defs", {}).get(schema["$ref"].removeprefix(PREFIX)))
    return list(found.values())


def _member(schema: Json, step: str | int) -> list[Any]:
    if isinstance(step, int):
        own = schema.get("prefixItems", [])[step : step + 1]
        return [*(own or [schema.get("items"), schema.get("unevaluatedItems")]), schema.get("contains")]
    own = [it for pattern, it in schema.get("patternProperties", {}).items() if _may_match(pattern, step)]
    if step in schema.get("properties", ()):
        return [*own, schema["properties"][step]]
    return [*own, schema.get("additionalProperties"), schema.get("unevaluatedProperties")]


def _may_match(pattern: str, key: str) -> bool:
    """Only a plain prefix is judged, since running a document's pattern here could take any time."""
    plain = re.fullmatch(r"\^([\w-]+)", pattern)
    return not plain or key.startswith(plain[1])


def _all(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        for inner in subschemas(schema):
            yield from _all(inner)
