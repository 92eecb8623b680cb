"""JSON values to messages and back. No I/O."""

import math
import struct
from decimal import Decimal
from typing import Any, cast

from google.protobuf import empty_pb2, json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import EncodeError
from google.protobuf.message import Error as MessageError

from discovery import InvalidArgument
from discovery.errors import child
from gateway.domain.text import shorten
from gateway.sources.grpc.schemas import has_own_form, is_wrapper, map_entry

_LONG = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)
_FLOATS = {FieldDescriptor.CPPTYPE_FLOAT: struct.Struct("<f"), FieldDescriptor.CPPTYPE_DOUBLE: struct.Struct("<d")}
_HALF_A_CENT = Decimal("0.005")
# The library reports a malformed `Any` or well-known type with Python's own errors.
_FAULTS = (json_format.Error, MessageError, ValueError, TypeError, KeyError, AttributeError, OverflowError)


class Undecodable(Exception):
    """The bytes are not a message of that type, or the message has no JSON form."""


def encode(kind: Descriptor, value: Any) -> bytes:
    """Raises InvalidArgument."""
    try:
        return _encode(kind, value)
    except _FAULTS as error:
        reason = shorten(str(error).partition("\n")[0], 300)
        raise InvalidArgument(_culprit(kind, value), f"does not fit {kind.full_name}: {reason}") from None


def _encode(kind: Descriptor, value: Any) -> bytes:
    pool = kind.file.pool
    message = message_factory.GetMessageClass(kind)()
    json_format.ParseDict(_as_meant(kind, value, pool), message, descriptor_pool=pool)
    return message.SerializeToString(deterministic=True)


def _as_meant(kind: Descriptor, value: Any, pool: DescriptorPool) -> Any:
    """Spells a message so that the library can read it in only one way. What is malformed is left for it to refuse."""
    if is_wrapper(kind):
        return _single_as_meant(kind.fields_by_name["value"], value, pool)
    if not isinstance(value, dict):
        return value
    if kind.full_name == "google.protobuf.Any" and value:
        try:
            held = pool.FindMessageTypeByName(value["@type"].rpartition("/")[2])
        except KeyError:
            return value
        if has_own_form(held):
            return {**value, "value": _as_meant(held, value["value"], pool)}
        return _as_meant(held, value, pool)
    if has_own_form(kind):
        return value
    # The library tries JSON names first, and one field's `json_name` can be another's name.
    fields = {field.json_name: field for field in kind.fields} | dict(kind.fields_by_name)
    meant = {}
    for name, item in value.items():
        if (field := fields.get(name)) is None:
            meant[name] = item
        elif field.json_name in meant:
            raise ValueError(f"{field.name} is given twice")
        else:
            meant[field.json_name] = _field_as_meant(field, item, pool)
    return meant


def _field_as_meant(field: FieldDescriptor, value: Any, pool: DescriptorPool) -> Any:
    if (entry := map_entry(field)) and isinstance(value, dict):
        return {key: _single_as_meant(entry[1], item, pool) for key, item in value.items()}
    if field.is_repeated and isinstance(value, list):
        return [_single_as_meant(field, item, pool) for item in value]
    return _single_as_meant(field, value, pool)


def _single_as_meant(field: FieldDescriptor, value: Any, pool: DescriptorPool) -> Any:
    if field.message_type:
        return _as_meant(field.message_type, value, pool)
    if field.cpp_type in _LONG and isinstance(value, str):
        return int(value)  # The library would read "9007199254740993.0" by way of a float.
    if field.cpp_type in _LONG and isinstance(value, float) and abs(value) > 2**53:
        return int(Decimal(repr(value)))  # The binary form of 1.23456789012345e18 has other digits.
    if field.cpp_type in _FLOATS and isinstance(value, int | float) and math.isfinite(value):
        _check_fits(field, value)
    return value


def _check_fits(field: FieldDescriptor, value: float) -> None:
    """A measurement may lose its last digits, but an amount must not lose a cent."""
    layout = _FLOATS[field.cpp_type]
    [held] = layout.unpack(layout.pack(float(value)))
    written = Decimal(value if isinstance(value, int) else repr(value))
    if abs(Decimal(held) - written) < _HALF_A_CENT:
        return
    # A reply shows a rounded form of what is held, which must be good to send back.
    if all(Decimal(f"{held:.{digits}g}") != written for digits in range(1, 18)):
        raise ValueError(f"{field.name} cannot hold {value}, and would arrive as {Decimal(held)}")


def _culprit(kind: Descriptor, value: Any) -> str:
    """The pointer of an argument that fails by itself. The library names places only in prose."""
    for name in () if has_own_form(kind) else value:
        try:
            _encode(kind, {name: value[name]})
        except EncodeError:  # It only lacks the other required fields.
            continue
        except _FAULTS:
            return child("", name)
    return ""


class Decoder:
    """Reads messages by the types of one pool. Raises Undecodable."""

    def __init__(self, pool: DescriptorPool) -> None:
        self._pool = pool
        self.unknown_types: set[str] = set()
        """Those that an `Any` has named and the pool lacks. Only their `@type` is shown."""

    def decode(self, kind: Descriptor, content: bytes, *, defaults: bool = True) -> Any:
        try:
            value = json_format.MessageToDict(
                message_factory.GetMessageClass(kind).FromString(content),
                always_print_fields_with_no_presence=defaults,
                preserving_proto_field_name=True,
                descriptor_pool=cast(DescriptorPool, self),
            )
        except _FAULTS:
            raise Undecodable from None
        return self._with_numbers(kind, value)

    def FindMessageTypeByName(self, name: str) -> Descriptor:
        """What the library asks of a pool. With a real one, a single unknown type would cost the whole reply."""
        try:
            return self._pool.FindMessageTypeByName(name)
        except KeyError:
            self.unknown_types.add(name)
            return empty_pb2.Empty.DESCRIPTOR

    def _with_numbers(self, kind: Descriptor, value: Any) -> Any:
        """The library quotes 64-bit integers. As numbers they keep their digits here, and can be compared and added."""
        if is_wrapper(kind):
            return self._single(kind.fields_by_name["value"], value)
        if kind.full_name == "google.protobuf.Any" and value:
            held = self.FindMessageTypeByName(value["@type"].rpartition("/")[2])
            if has_own_form(held):
                return {**value, "value": self._with_numbers(held, value["value"])}
            return self._with_numbers(held, value)
        if has_own_form(kind):
            return value
        fields = kind.fields_by_name
        return {name: self._field(fields[name], item) if name in fields else item for name, item in value.items()}

    def _field(self, field: FieldDescriptor, value: Any) -> Any:
        if not field.is_repeated:
            return self._single(field, value)
        if entry := map_entry(field):
            return {key: self._single(entry[1], value[key]) for key in sorted(value)}
        return [self._single(field, item) for item in value]

    def _single(self, field: FieldDescriptor, value: Any) -> Any:
        if field.message_type:
            return self._with_numbers(field.message_type, value)
        return int(value) if field.cpp_type in _LONG else value
