"""One operation as a tool."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

from discovery import compact
from discovery.fingerprints import fingerprint
from discovery.names import SAFE_NAME
from discovery.pacing import give_way
from discovery.references import Json, mapping, sequence, text
from discovery.replies import Response
from discovery.request import Recipe, Request

_NOTHING: Mapping[str, Any] = MappingProxyType({})


class Input(NamedTuple):
    """What the document says of one argument, or of a property directly inside one."""

    name: str
    in_path: bool
    required: bool
    description: str
    choices: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Tool:
    """The schemas are built on first use and share their parts with other tools: do not change them."""

    name: str
    short_name: str
    """The name without its prefix."""
    operation_id: str | None
    summary: str
    description: str = field(repr=False)
    method: str
    path: str
    """As the document writes it."""
    tags: tuple[str, ...]
    deprecated: bool
    security: tuple[tuple[str, ...], ...]
    """Alternatives, each naming the schemes that it needs together."""
    response: Response | None = field(repr=False)
    """The main success reply, if the document has one."""
    _recipe: Recipe = field(repr=False)

    @property
    def base_url(self) -> str | None:
        origin, path = self._recipe.address
        return origin + path if origin else None

    @cached_property
    def schema(self) -> Json:
        """The full JSON Schema 2020-12, which validates calls."""
        return self._recipe.definitions.standalone(self._recipe.layout.schema())

    @cached_property
    def compact_schema(self) -> Json:
        """The schema that models see."""
        give_way()
        room = compact.DEFINITION_BYTES - compact.size([self.name, self.description])
        return compact.compact_schema(self._recipe.layout, self._recipe.definitions, room)

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Keys by their wire spelling, where that differs and names just one argument."""
        arguments = self._recipe.layout.arguments
        uses = Counter(name for argument in arguments for name in {argument.name, argument.key})
        return {a.name: a.key for a in self._recipe.layout.offered if a.name != a.key and uses[a.name] == 1}

    @cached_property
    def body_keys(self) -> frozenset[str]:
        return frozenset(argument.key for argument in self._recipe.layout.offered if argument.in_body)

    @cached_property
    def bound(self) -> frozenset[str]:
        """The names in `Options.bound` that `request` needs values for."""
        arguments = self._recipe.layout.arguments
        return frozenset(a.bound for a in arguments if a.bound).union(*(a.binding.names for a in arguments))

    @cached_property
    def fingerprint(self) -> str:
        """Changes with anything that affects validation or the request, and not with wording."""
        return fingerprint(self._recipe, self.security)

    def inputs(self) -> Iterator[Input]:
        """An outline of the arguments that a model fills, which builds neither schema and keeps nothing."""
        for argument in self._recipe.layout.offered:
            schema = self._recipe.definitions.merged(argument.schema)
            yield _input(argument.name, schema, argument.location == "path", argument.required)
            for name, inner in mapping(schema.get("properties")).items():
                required = argument.location == "body" and name in schema.get("required", ())
                yield _input(name, mapping(inner), False, required)

    def request(self, arguments: Mapping[str, Any], bound: Mapping[str, Any] = _NOTHING) -> Request:
        """The request for arguments that passed `schema`. Raises `InvalidArgument` for an unsafe value."""
        return self._recipe.request(arguments, bound)

    def renamed(self, name: str | None = None, description: str | None = None) -> "Tool":
        """A copy with another whole name (no prefix is added) or description. `short_name` stays."""
        if name is not None and not SAFE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a valid tool name: it must match {SAFE_NAME.pattern}")
        described = self.description if description is None else compact.fit_description(description)
        return replace(self, name=name or self.name, description=described)


def _input(name: str, schema: Json, in_path: bool, required: bool) -> Input:
    listed = sequence(schema.get("enum") or mapping(schema.get("items")).get("enum"))
    choices = tuple(choice for choice in listed if isinstance(choice, str))
    return Input(name, in_path, required, text(schema.get("description")), choices)
