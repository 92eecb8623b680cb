"""Signatures for any JSON Schema of an object, also one that a list of properties cannot express."""

from collections.abc import Callable, Mapping
from typing import Any

from discovery.arguments import Argument, Layout
from discovery.binding import bind
from discovery.references import Json, Node, resolver_of
from discovery.replies import ReplySchemas, Response
from discovery.request import normal_value
from discovery.schemas import Converter
from discovery.shapes import Definitions
from discovery.signatures import ObjectSignature, Signature

_RULES = frozenset(
    {"anyOf", "oneOf", "allOf", "not", "if", "dependentRequired", "dependentSchemas"}
    | {"patternProperties", "minProperties", "maxProperties"}
)


class WholeSignature(Signature):
    """An object as the one argument `body`, as for a request body that cannot be flattened."""

    def __init__(self, schema: Json, bound: frozenset[str], definitions: Definitions) -> None:
        self._binding = bind(schema | {"type": "object"}, bound, definitions)

    @property
    def _layout(self) -> Layout:
        return Layout((Argument("body", "body", "body", True, self._binding),), None, True, {})

    @property
    def _definitions(self) -> Definitions:
        return self._binding.definitions

    def value(self, arguments: Mapping[str, Any], bound: Mapping[str, Any]) -> Json:
        """The object that valid arguments stand for. Raises `InvalidArgument`."""
        value: Json = normal_value(self._binding.fill(arguments["body"], bound), "/body")
        return value


def signature_of(schema: Json, bound: frozenset[str], warn: Callable[[str], None]) -> ObjectSignature | WholeSignature:
    """The properties as arguments, or the whole object as one if that keeps a rule or a key. Raises Unusable."""
    resolver = resolver_of(schema)
    converter = Converter(resolver, "readOnly", warn)
    core = converter.definitions.core(converter.convert(resolver.root))
    fields, extra = core.get("properties", {}), core.get("additionalProperties", False)
    is_map = extra not in (False, True, {}) or (not fields and schema.get("additionalProperties", False) is not False)
    if is_map or not _RULES.isdisjoint(core) or any(name not in fields for name in core.get("required", ())):
        return WholeSignature(core, bound, converter.definitions)
    return ObjectSignature(schema, bound)


def response_of(schema: Json) -> Response:
    """A JSON reply that this schema describes."""
    resolver = resolver_of(schema)
    return Response(200, "application/json", Node({"schema": schema}, resolver.root.base), ReplySchemas(resolver))
