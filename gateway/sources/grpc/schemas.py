"""Message types as JSON Schema, after the proto3 JSON mapping. No I/O."""

from google.protobuf.descriptor import Descriptor, EnumDescriptor, FieldDescriptor

from discovery.shapes import PREFIX, Definitions
from gateway.sources.grpc.descriptors import Descriptors, is_marked_required
from gateway.sources.interface import Json

WHOLE = "value"
"""The one argument of a method whose request is not a JSON object with fields of its own."""

_SCALARS: dict[int, Json] = {
    FieldDescriptor.CPPTYPE_INT32: {"type": "integer", "minimum": -(2**31), "maximum": 2**31 - 1, "examples": [1]},
    FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0, "maximum": 2**32 - 1},
    # The parser turns digits in quotes into a number, so policies always compare numbers.
    FieldDescriptor.CPPTYPE_INT64: {"type": "integer", "minimum": -(2**63), "maximum": 2**63 - 1, "examples": [1]},
    FieldDescriptor.CPPTYPE_UINT64: {"type": "integer", "minimum": 0, "maximum": 2**64 - 1},
    FieldDescriptor.CPPTYPE_FLOAT: {"type": "number"},
    FieldDescriptor.CPPTYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.CPPTYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.CPPTYPE_STRING: {"type": "string"},
}
# Without the pattern, the library would drop other characters in silence.
_BYTES: Json = {"type": "string", "contentEncoding": "base64", "pattern": "^[A-Za-z0-9+/_-]*={0,2}$"}
_KEY_PATTERNS = {"integer": "^(0|-?[1-9][0-9]*)$", "boolean": "^(true|false)$"}
_WELL_KNOWN: dict[str, Json] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "pattern": r"^-?[0-9]+(\.[0-9]{1,9})?s$", "examples": ["1.5s"]},
    "google.protobuf.FieldMask": {"type": "string", "description": "Field paths in lowerCamelCase, joined by commas."},
    "google.protobuf.Struct": {"type": "object", "additionalProperties": True},
    "google.protobuf.ListValue": {"type": "array", "items": {}},
    "google.protobuf.Value": {},
    "google.protobuf.Any": {
        "type": "object",
        "description": "A message's fields, beside its @type, such as type.googleapis.com/package.Message.",
        "properties": {"@type": {"type": "string"}},
        "required": ["@type"],
        "additionalProperties": True,
    },
}


def is_wrapper(message: Descriptor) -> bool:
    return bool(message.file.name == "google/protobuf/wrappers.proto")


def has_own_form(message: Descriptor) -> bool:
    """Whether its JSON is something other than an object of its fields."""
    return message.full_name in _WELL_KNOWN or is_wrapper(message)


def map_entry(field: FieldDescriptor) -> tuple[FieldDescriptor, FieldDescriptor] | None:
    """The key and the value, if the field is a map."""
    entry = field.message_type
    if entry is None or not entry.GetOptions().map_entry:
        return None
    return entry.fields_by_name["key"], entry.fields_by_name["value"]


class Schemas:
    """Converts each of a description's types once. Fields keep the names that the `.proto` file gives them."""

    def __init__(self, descriptors: Descriptors) -> None:
        self._comments = descriptors.comments
        self._definitions = Definitions()
        self._pending: list[Descriptor] = []

    def request(self, message: Descriptor) -> Json:
        if has_own_form(message):
            return self._whole({"type": "object", "properties": {WHOLE: self._message(message)}, "required": [WHOLE]})
        # Deeper down the mark is not enforced, since an update sends only a part of its resource.
        required = [field.name for field in message.fields if field.is_required or is_marked_required(field)]
        return self._whole(self._object(message) | {"required": required})

    def reply(self, message: Descriptor, *, many: bool) -> Json:
        one = self._message(message) if has_own_form(message) else self._object(message)
        return self._whole({"type": "array", "items": one} if many else one)

    def _whole(self, schema: Json) -> Json:
        while self._pending:
            message = self._pending.pop()
            self._definitions.schemas[message.full_name] = self._object(message)
        return self._definitions.standalone(schema)

    def _object(self, message: Descriptor) -> Json:
        fields = {field.name: self._field(field) for field in message.fields}
        schema: Json = {"type": "object", "properties": fields, "additionalProperties": False}
        if required := [field.name for field in message.fields if field.is_required]:
            schema["required"] = required
        return _described(schema, self._comments.get(message.full_name))

    def _field(self, field: FieldDescriptor) -> Json:
        if entry := map_entry(field):
            schema: Json = {"type": "object", "additionalProperties": self._single(entry[1])}
            if pattern := _KEY_PATTERNS.get(self._single(entry[0])["type"]):
                schema["propertyNames"] = {"pattern": pattern}
        else:
            schema = {"type": "array", "items": self._single(field)} if field.is_repeated else self._single(field)
        rivals = [each.name for each in field.containing_oneof.fields] if field.containing_oneof else []
        return _described(
            schema,
            "Deprecated." if field.GetOptions().deprecated else None,
            f"Set at most one of {', '.join(rivals)}." if len(rivals) > 1 else None,
            self._comments.get(field.full_name),
        )

    def _single(self, field: FieldDescriptor) -> Json:
        if field.message_type:
            return self._message(field.message_type)
        if field.enum_type:
            return self._enum(field.enum_type)
        return _BYTES if field.type == FieldDescriptor.TYPE_BYTES else _SCALARS[field.cpp_type]

    def _message(self, message: Descriptor) -> Json:
        if is_wrapper(message):
            return self._single(message.fields_by_name["value"])
        if message.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[message.full_name]
        if message.full_name not in self._definitions.schemas:
            self._definitions.schemas[message.full_name] = {}
            self._pending.append(message)
        return {"$ref": PREFIX + message.full_name}

    def _enum(self, enum: EnumDescriptor) -> Json:
        if enum.full_name == "google.protobuf.NullValue":
            return {"type": "null"}
        names = [value.name for value in enum.values]
        meanings = (f"{name}: {said}" for name in names if (said := self._comments.get(f"{enum.full_name}.{name}")))
        return _described({"type": "string", "enum": names}, self._comments.get(enum.full_name), *meanings)


def _described(schema: Json, *notes: str | None) -> Json:
    words = " ".join(filter(None, (*notes, schema.get("description"))))
    return schema | {"description": words} if words else schema
