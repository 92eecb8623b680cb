"""JSON values to messages and back. No I/O."""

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
# The library reports a malformed `Any` or well-known type with Python's own errors.
_FAULTS = (json_format.Error, MessageError, ValueError, TypeError, KeyError, AttributeError, OverflowError)


class Undecodable(Exception):
    """The bytes are not a message of that type, or the message has no JSON form."""


def encode(kind: Descriptor, value: Any) -> bytes:
    """Raises InvalidArgument."""
    value = _as_written(value)
    try:
        return _encode(kind, value)
    except _FAULTS as error:
        reason = shorten(str(error).partition("\n")[0], 300)
        raise InvalidArgument(_culprit(kind, value), f"does not fit {kind.full_name}: {reason}") from None


def _as_written(value: Any) -> Any:
    """The library would take 1.23456789012345e18 as the integer of its binary form, which has other digits."""
    if isinstance(value, dict):
        return {name: _as_written(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_written(item) for item in value]
    return int(Decimal(repr(value))) if isinstance(value, float) and 2**53 < abs(value) < 2**64 else value


def _encode(kind: Descriptor, value: Any) -> bytes:
    message = json_format.ParseDict(value, message_factory.GetMessageClass(kind)(), descriptor_pool=kind.file.pool)
    return message.SerializeToString(deterministic=True)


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
