"""A server's description as protobuf descriptors, and what their comments and options say. No I/O."""

import base64
import contextlib
import importlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from google.protobuf import descriptor_pb2, descriptor_pool, empty_pb2, unknown_fields
from google.protobuf.descriptor import FieldDescriptor, MethodDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet, MethodOptions
from google.protobuf.message import DecodeError, Message

_STANDARD = ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
STANDARD_FILES = {
    f"google/protobuf/{name}.proto": FileDescriptorProto.FromString(
        importlib.import_module(f"google.protobuf.{name}_pb2").DESCRIPTOR.serialized_pb
    )
    for name in _STANDARD
}
# Google's annotations are read by number, so that neither side needs their definitions.
_HTTP_RULE, _GET, _OTHER_VERBS, _MORE_BINDINGS = 72295728, 2, (3, 4, 5, 6, 8), 11
_FIELD_BEHAVIOR, _REQUIRED = 1052, 2


class Unreadable(Exception):
    """The description could not be had. The message holds no secret."""


@dataclass(frozen=True)
class Description:
    """What a server or a file says. Two are equal if nothing has changed."""

    files: bytes
    """A serialized `FileDescriptorSet`."""
    services: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {"files": base64.b64encode(self.files).decode(), "services": list(self.services)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(base64.b64decode(stored["files"]), tuple(stored["services"]))


def from_descriptor_set(content: bytes) -> Description:
    try:
        files = FileDescriptorSet.FromString(content).file
    except DecodeError:
        raise Unreadable("it is not a descriptor set: make one with protoc --descriptor_set_out") from None
    services = {_qualified(file.package, service.name) for file in files for service in file.service}
    if not services:
        raise Unreadable("it describes no service")
    return Description(content, tuple(sorted(services)))


class Descriptors:
    """A description's types, in a pool of their own. A file that does not load harms only what needs it."""

    def __init__(self, description: Description) -> None:
        self.pool = descriptor_pool.DescriptorPool()
        self.comments: dict[str, str] = {}
        """By full name."""
        self.faults: list[str] = []
        self._files = STANDARD_FILES | {it.name: it for it in FileDescriptorSet.FromString(description.files).file}
        self._loaded: dict[str, bool] = {}
        for name in self._files:
            self._load(name)

    def service(self, name: str) -> ServiceDescriptor | None:
        with contextlib.suppress(KeyError):
            found: ServiceDescriptor = self.pool.FindServiceByName(name)
            return found
        return None

    def _load(self, name: str) -> bool:
        if name in self._loaded or name not in self._files:
            return self._loaded.get(name, False)
        self._loaded[name] = False
        file = FileDescriptorProto()
        file.CopyFrom(self._files[name])
        if lacking := [each for each in file.dependency if not self._load(each)]:
            # Servers often leave out a file that only defines options, and the types do not need it.
            file.dependency[:] = [each for each in file.dependency if each not in lacking]
            del file.public_dependency[:], file.weak_dependency[:]
        try:
            self.pool.Add(file)
        except TypeError as error:
            self.faults.append(f"{name} does not load{''.join(f', and lacks {it}' for it in lacking)}: {error}")
            return False
        self.comments.update(_comments(file))
        self._loaded[name] = True
        return True


def is_read(method: MethodDescriptor) -> bool:
    options = method.GetOptions()
    if options.idempotency_level == MethodOptions.NO_SIDE_EFFECTS:
        return True
    rule = b"".join(numbered(options.SerializeToString(), _HTTP_RULE))
    bindings = [rule, *numbered(rule, _MORE_BINDINGS)]
    return all(numbered(each, _GET) and not numbered(each, *_OTHER_VERBS) for each in bindings)


def is_marked_required(field: FieldDescriptor) -> bool:
    behaviors = numbered(field.GetOptions().SerializeToString(), _FIELD_BEHAVIOR)
    # Packed values come as bytes, one for each.
    return any(_REQUIRED in each if isinstance(each, bytes) else each == _REQUIRED for each in behaviors)


def numbered(message: bytes, *numbers: int) -> list[Any]:
    """The raw values of these fields, in a message whose type is not at hand."""
    fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number in numbers]


def _qualified(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


_PARTS: Mapping[type[Message], Sequence[str]] = {
    FileDescriptorProto: ("message_type", "enum_type", "service"),
    descriptor_pb2.DescriptorProto: ("field", "nested_type", "enum_type"),
    descriptor_pb2.EnumDescriptorProto: ("value",),
    descriptor_pb2.ServiceDescriptorProto: ("method",),
}


def _comments(file: FileDescriptorProto) -> Iterable[tuple[str, str]]:
    said = {
        tuple(place.path): "\n".join(line.strip() for line in words.strip().splitlines())
        for place in file.source_code_info.location
        if (words := place.leading_comments or place.trailing_comments)
    }
    return ((name, said[path]) for name, path in _places(file, file.package, ()) if path in said) if said else ()


def _places(parent: Any, scope: str, path: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The full name of each definition below `parent`, and the path by which its comment is filed."""
    for kind in _PARTS.get(type(parent), ()):
        for index, part in enumerate(getattr(parent, kind)):
            place = _qualified(scope, part.name), (*path, parent.DESCRIPTOR.fields_by_name[kind].number, index)
            yield place
            yield from _places(part, *place)
