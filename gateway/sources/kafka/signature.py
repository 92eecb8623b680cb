"""A message's payload, headers, key and channel parameters as one flat object of arguments. No I/O."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from discovery.arguments import Argument, Layout, body_fields, body_rules, sent_default
from discovery.binding import bind, bound_name, bound_value
from discovery.errors import InvalidArgument, Unusable
from discovery.names import argument_keys, folded, plain_key
from discovery.references import Json, mapping
from discovery.request import normal_value
from discovery.shapes import Definitions
from discovery.signatures import Signature
from gateway.sources.kafka.records import Place, Record, as_text
from gateway.sources.kafka.topics import ONE_PART, Topic

_OWN_HEADERS = re.compile("xagent.*|xrequestid|traceparent|tracestate|idempotencykey|contenttype")


@dataclass(frozen=True)
class Shape:
    """What a document says of a record, with its schemas converted."""

    topic: Topic
    parameters: Mapping[str, Json | Place]
    """The schema of each, or the place in the record that it is taken from."""
    payload: Json
    headers: Json
    key: Json | None
    content_type: str
    reserved: tuple[Place, ...]
    """The gateway fills these, so they are no arguments."""


class _Slot(NamedTuple):
    location: str
    name: str
    schema: Json
    required: bool


class MessageSignature(Signature):
    """The arguments of one message. Raises Unusable for a message that no call could fill."""

    def __init__(self, shape: Shape, definitions: Definitions, bound: frozenset[str], others: Sequence[Topic]) -> None:
        self.shape, self._converted, self._others = shape, definitions, others
        payload = shape.payload
        for place in shape.reserved:
            payload = payload if place.in_header else _without(payload, place.path, definitions)
        core = definitions.core(payload)
        fields = body_fields(core)
        self._rules = {} if fields is None else body_rules(core)
        self._is_flat = fields is not None
        inner = [_Slot("field", name, it, name in core.get("required", ())) for name, it in (fields or {}).items()]
        slots = [*(inner if self._is_flat else [_Slot("body", "payload", payload, True)]), *self._outer_slots()]
        keys = argument_keys([(slot.location, slot.name) for slot in slots])
        self.arguments = tuple(self._argument(key, slot, bound) for key, slot in zip(keys, slots, strict=True))
        self._parts = {a.name: a for a in self.arguments if a.location == "path"}
        free = [name for name in shape.parameters if not self._is_chosen(name) and not self._is_bound(name)]
        if free and not shape.topic.fixed.strip("._-"):
            raise Unusable(f"its parameter {free[0]} could name any topic: give it an enum, or `bind` it")

    @cached_property
    def _layout(self) -> Layout:
        return Layout(self.arguments, None, True, self._rules)

    @property
    def _definitions(self) -> Definitions:
        return self._converted

    def record(self, arguments: Mapping[str, Any], bound: Mapping[str, Any]) -> tuple[Record, dict[str, str]]:
        """The record for these arguments, and the values of the channel's parameters. Raises InvalidArgument."""
        given: dict[str, Json] = {location: {} for location in ("field", "body", "header", "key", "path")}
        for argument, value in self._values(self.with_defaults(arguments), bound):
            given[argument.location][argument.name] = value
        payload = given["field"] if self._is_flat else given["body"].get("payload")
        if self._rules and not self._converted.validator(self._rules).is_valid(payload):
            raise InvalidArgument("", f"the payload as a whole must satisfy {as_text(self._rules)}")
        headers = {name: as_text(value) for name, value in given["header"].items()}
        parts = {name: self._part(name, given["path"], headers, payload) for name in self.shape.parameters}
        topic = self.shape.topic.fill(parts)
        if parts and (objection := self.shape.topic.objection(topic, self._others)):
            raise InvalidArgument(self._pointer(next(iter(parts))), objection)
        key = as_text(given["key"]["key"]) if given["key"] else None
        return Record(topic, key, {"content-type": self.shape.content_type, **headers}, payload), parts

    def _outer_slots(self) -> Iterator[_Slot]:
        shape, core = self.shape, self._converted.core
        for name, source in shape.parameters.items():
            if not isinstance(source, Place):
                schema = core(source)
                rule = {} if _choices(schema) else {"pattern": ONE_PART}
                yield _Slot("path", name, {"type": "string"} | rule | schema, True)
        if shape.key is not None:
            yield _Slot("key", "key", {"description": "The record's key."} | core(shape.key), True)
        headers, taken = core(shape.headers), {folded(place.path[0]) for place in shape.reserved if place.in_header}
        required = headers.get("required", ())
        undeclared = {name: {"type": "string"} for name in required}
        for name, schema in (undeclared | headers.get("properties", {})).items():
            if folded(name) not in taken and not _OWN_HEADERS.fullmatch(folded(name)):
                # A header with one possible value is how a consumer tells the messages of a topic apart.
                yield _Slot("header", name, core(schema), name in required or len(_choices(core(schema))) == 1)

    def _argument(self, key: str, slot: _Slot, bound: frozenset[str]) -> Argument:
        filled_by = bound_name(bound, slot.name, key, plain_key(slot.name))
        binding = bind(slot.schema, frozenset() if filled_by else bound, self._converted)
        argument = Argument(key, slot.name, slot.location, slot.required, binding, bound=filled_by)
        if argument.in_body or filled_by:
            return argument
        choices = _choices(slot.schema)
        return replace(argument, default=choices[0] if len(choices) == 1 else sent_default(argument))

    def _values(self, arguments: Json, bound: Mapping[str, Any]) -> Iterator[tuple[Argument, Any]]:
        for each in self.arguments:
            if each.bound:
                value = bound_value(bound, each.bound, each.schema, self._converted)
            elif each.key in arguments and (each.in_body or arguments[each.key] is not None):
                value = each.binding.fill(arguments[each.key], bound)
            else:
                continue
            yield each, normal_value(value, f"/{each.key}")

    def _part(self, name: str, given: Json, headers: Mapping[str, str], payload: Any) -> str:
        source = self.shape.parameters[name]
        value = source.read(headers, payload) if isinstance(source, Place) else given.get(name)
        if value is None or not (self._is_chosen(name) or re.fullmatch(ONE_PART, as_text(value))):
            message = f"the topic's part {name} must be given, with only letters, digits, '_' and '-'"
            raise InvalidArgument(self._pointer(name), message)
        return as_text(value)

    def _is_chosen(self, name: str) -> bool:
        return name in self._parts and bool(_choices(self._parts[name].schema))

    def _is_bound(self, name: str) -> bool:
        return name in self._parts and self._parts[name].bound is not None

    def _pointer(self, name: str) -> str:
        return f"/{self._parts[name].key}" if name in self._parts else ""


def _choices(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else list(schema.get("enum", ()))


def _without(schema: Json, path: tuple[str, ...], definitions: Definitions) -> Json:
    core, name = dict(definitions.core(schema)), path[0]
    properties = dict(mapping(core.get("properties")))
    required = [each for each in core.get("required", ()) if each != name]
    if path[1:] and name in properties:
        properties[name] = _without(properties[name], path[1:], definitions)
        # The gateway makes this object if the model leaves it out, and can fill only its own field.
        required += [name] if properties[name]["required"] else []
    else:
        properties.pop(name, None)
    return core | {"properties": properties, "required": required}
