"""The arguments that a tool takes, whether an operation declares them or a plain JSON Schema does."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from discovery import compact
from discovery.arguments import Argument, Layout
from discovery.binding import Binding, bound_name, bound_value
from discovery.names import argument_keys, plain_key
from discovery.pacing import give_way
from discovery.references import Json, mapping, resolver_of, sequence, text
from discovery.request import normal_value
from discovery.schemas import Converter
from discovery.shapes import Definitions


class Input(NamedTuple):
    """What the document says of one argument, or of a property directly inside one."""

    name: str
    in_path: bool
    required: bool
    description: str
    choices: tuple[str, ...]


class Signature(ABC):
    """A tool's arguments as one flat object. Its schemas are built on first use and share parts: do not change them."""

    @property
    @abstractmethod
    def _layout(self) -> Layout: ...

    @property
    @abstractmethod
    def _definitions(self) -> Definitions: ...

    @cached_property
    def schema(self) -> Json:
        """The full JSON Schema 2020-12, which validates calls."""
        return self._definitions.standalone(self._layout.schema())

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that affects validation."""
        return hashlib.sha256(json.dumps(self.schema, sort_keys=True).encode()).hexdigest()

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Keys by their wire spelling, where that differs and names just one argument."""
        uses = Counter(name for argument in self._layout.arguments for name in {argument.name, argument.key})
        return {a.name: a.key for a in self._layout.offered if a.name != a.key and uses[a.name] == 1}

    @cached_property
    def bound(self) -> frozenset[str]:
        """The names in `Options.bound` that a call needs values for."""
        arguments = self._layout.arguments
        return frozenset(a.bound for a in arguments if a.bound).union(*(a.binding.names for a in arguments))

    @cached_property
    def wire_names(self) -> dict[str, str]:
        """Each argument's name in the document, by its key."""
        return {a.key: a.name for a in self._layout.offered}

    @cached_property
    def bound_passwords(self) -> frozenset[str]:
        """The names in `bound` that fill an argument with `format: password`."""
        filled = ((a.bound, self._definitions.merged(a.schema)) for a in self._layout.arguments if a.bound)
        return frozenset(name for name, schema in filled if schema.get("format") == "password")

    def with_defaults(self, arguments: Mapping[str, Any]) -> Json:
        """The arguments, and the defaults that are sent for required ones that are left out."""
        defaults = {a.key: a.default for a in self._layout.arguments if a.default is not None}
        return {**arguments, **{key: value for key, value in defaults.items() if arguments.get(key) is None}}

    def compact_beside(self, name: str, description: str) -> Json:
        """The schema that models see, small enough for one definition with this name and description."""
        give_way()
        room = compact.DEFINITION_BYTES - compact.size([name, description])
        return compact.compact_schema(self._layout, self._definitions, room)

    def inputs(self) -> Iterator[Input]:
        """An outline of the arguments that a model fills, which builds neither schema and keeps nothing."""
        for argument in self._layout.offered:
            schema = self._definitions.merged(argument.schema)
            yield _input(argument.name, schema, argument.location == "path", argument.required)
            for name, inner in mapping(schema.get("properties")).items():
                required = argument.location == "body" and name in schema.get("required", ())
                yield _input(name, mapping(inner), False, required)


class ObjectSignature(Signature):
    """The properties of a JSON Schema for an object, as arguments."""

    def __init__(self, schema: Json, bound: frozenset[str] = frozenset()) -> None:
        resolver = resolver_of(schema)
        converter = Converter(resolver, "readOnly", lambda _warning: None)
        self._converted = definitions = converter.definitions
        core = definitions.core(converter.convert(resolver.root))
        fields, required = core.get("properties", {}), core.get("required", ())
        self._arguments = tuple(
            Argument(key, name, "field", name in required, Binding(fields[name], definitions), bound=filled_by)
            for key, name in zip(argument_keys([("field", name) for name in fields]), fields, strict=True)
            for filled_by in [bound_name(bound, name, key, plain_key(name))]
        )

    @property
    def _layout(self) -> Layout:
        return Layout(self._arguments, None, True, {})

    @property
    def _definitions(self) -> Definitions:
        return self._converted

    def value(self, arguments: Mapping[str, Any], bound: Mapping[str, Any] | None = None) -> Json:
        """The object that valid arguments stand for, under its own property names. Raises `InvalidArgument`."""
        given = {a.name: normal_value(arguments[a.key], f"/{a.key}") for a in self._arguments if a.key in arguments}
        filled = ((a, bound_value(bound or {}, a.bound, a.schema, self._converted)) for a in self._arguments if a.bound)
        return given | {a.name: normal_value(value, f"/{a.key}") for a, value in filled}


def _input(name: str, schema: Json, in_path: bool, required: bool) -> Input:
    listed = sequence(schema.get("enum") or mapping(schema.get("items")).get("enum"))
    choices = tuple(choice for choice in listed if isinstance(choice, str))
    return Input(name, in_path, required, text(schema.get("description")), choices)
