"""A whole document as messages to send, with a reason for every operation that is not one. No I/O."""

import re
from collections import Counter
from dataclasses import dataclass

from discovery import Response, Skipped, compact, media
from discovery.arguments import warn_of_lookalikes
from discovery.bundle import Bundle
from discovery.errors import Unusable
from discovery.names import folded, tool_names
from discovery.pacing import paced
from discovery.references import Json, Resolver, flag, mapping, sequence, text
from discovery.replies import ReplySchemas
from discovery.schemas import Converter
from gateway.sources.kafka.asyncapi import Document, Operation, Reply
from gateway.sources.kafka.records import Place, place_of
from gateway.sources.kafka.signature import MessageSignature, Shape
from gateway.sources.kafka.topics import Topic, topic_of

METHOD = "SEND"
_JSON_SCHEMAS = ("application/vnd.aai.asyncapi", "application/schema+", "application/vnd.oai.openapi")
_AVRO_TYPES = ("record", "enum", "fixed", "map", "bytes", "int", "long", "float", "double")
_ID_OF_A_MESSAGE = re.compile(r".*(correlation|(corr|request|req|message|msg|trace)id).*")
_AN_ID = "0f8fad5b-d9cb-469f-a165-70867728950e"


@dataclass(frozen=True)
class Answer:
    """Where a reply arrives, and the places in it that may hold the request's correlation id."""

    topic: Topic
    places: tuple[Place, ...]
    response: Response


@dataclass(frozen=True)
class Message:
    """One message that the service receives."""

    name: str
    path: str
    operation_id: str | None
    summary: str
    description: str
    tags: tuple[str, ...]
    deprecated: bool
    signature: MessageSignature
    correlation: Place | None
    reply_to: Place | None
    answer: Answer | None


class Catalog:
    """The messages of one document. A fault in the document costs a warning or one message, never the others."""

    def __init__(self, bundle: Bundle, prefix: str, bound: frozenset[str], reply_topic: str | None) -> None:
        self.messages: list[Message] = []
        self.skipped: list[Skipped] = []
        self.warnings = list(bundle.warnings)
        self._resolver, self._bound, self._reply_topic = Resolver(bundle), bound, reply_topic
        self._document, self._replies = Document(self._resolver), ReplySchemas(self._resolver)
        self._topics = [Topic(address) for address in self._document.addresses()]
        self.description = compact.plain_text(text(mapping(self._document.root.get("info")).get("description")))
        operations = list(self._document.operations())
        received = [it for it in operations if it.receives]
        paths = _paths(received)
        # Skipped messages keep their claim to a name, so mending one renames no other.
        names = tool_names([(_title(it), METHOD, path) for it, path in zip(received, paths, strict=True)], prefix)
        for operation, name, path in zip(paced(received), names, paths, strict=True):
            self._add(operation, name, path)
        self.skipped += [
            Skipped("RECEIVE", it.channel.address or it.id, it.fault) for it in operations if not it.receives
        ]
        if not operations:
            self.warnings.append("the document has no operations")

    def _add(self, operation: Operation, name: str, path: str) -> None:
        warnings: list[str] = []
        try:
            self.messages.append(self._message(operation, name, path, warnings))
            self.warnings += [f"{METHOD} {path}: {warning}" for warning in dict.fromkeys(warnings)]
        except Unusable as error:
            self.skipped.append(Skipped(METHOD, path, str(error)))
        except RecursionError:
            self.skipped.append(Skipped(METHOD, path, "its schemas are nested too deeply"))

    def _message(self, operation: Operation, name: str, path: str, warnings: list[str]) -> Message:
        if operation.fault:
            raise Unusable(operation.fault)
        converter = Converter(self._resolver, "readOnly", warnings.append)
        details, message = operation.details, operation.message
        correlation, reply = self._correlation(message), operation.reply
        reply_to = place_of(reply.location, "its reply address") if reply and reply.location else None
        shape = self._shape(operation, converter, tuple(filter(None, (correlation, reply_to))))
        if correlation:
            _need_room_for_an_id(correlation, shape, converter)
        answer = self._answer(reply, shape.topic, correlation, warnings) if reply else None
        signature = MessageSignature(shape, converter.definitions, self._bound, self._topics)
        warn_of_lookalikes(list(signature.arguments), self._bound, warnings.append)
        owners = (message, details) if operation.variant else (details, message)
        summary = next(filter(None, (text(it.get(key)) for it in owners for key in ("summary", "title"))), "")
        summary, more = compact.plain_text(summary), (compact.plain_text(text(it.get("description"))) for it in owners)
        words = "\n\n".join(dict.fromkeys(filter(None, (summary, *more)))) or f"{METHOD} {path}"
        deprecated = any(flag(it.get("deprecated")) for it in owners)
        tags = (text(self._document.part(tag).get("name")) for it in owners for tag in sequence(it.get("tags")))
        return Message(
            name=name,
            path=path,
            operation_id=operation.id or None,
            summary=summary,
            description=compact.fit_description("Deprecated. " * deprecated + words),
            tags=tuple(dict.fromkeys(filter(None, tags))),
            deprecated=deprecated,
            signature=signature,
            correlation=correlation,
            reply_to=reply_to,
            answer=answer,
        )

    def _shape(self, operation: Operation, converter: Converter, reserved: tuple[Place, ...]) -> Shape:
        document, message, topic = self._document, operation.message, topic_of(operation.channel.address)

        def convert(schema: object) -> Json:
            return converter.convert(document.node(schema))

        def parameter(name: str) -> Json | Place:
            raw = document.part(operation.channel.parameters.get(name))
            if location := text(raw.get("location")):
                return place_of(location, f"its parameter {name}")
            said = {key: raw[key] for key in ("description", "enum", "default", "examples") if key in raw}
            return convert(document.part(raw.get("schema")) | said)

        content_type, payload = self._payload(message, "its payload")
        binding = document.binding(message)
        if "schemaIdLocation" in binding:
            raise Unusable("its records need the id of a schema from a registry")
        key = convert(self._schema(binding["key"], "", "its key")) if "key" in binding else None
        headers = convert(self._schema(message.get("headers"), "", "its headers"))
        parameters = {name: parameter(name) for name in topic.parameters}
        return Shape(topic, parameters, convert(payload), headers, key, content_type, reserved)

    def _payload(self, message: Json, what: str) -> tuple[str, object]:
        """Its content type and its schema."""
        stated = text(message.get("contentType")) or text(self._document.root.get("defaultContentType")) or media.JSON
        if not media.is_json(stated):
            raise Unusable(f"{what} is {stated}, and only JSON is supported")
        return stated, self._schema(message.get("payload"), text(message.get("schemaFormat")), what)

    def _schema(self, value: object, language: str, what: str) -> object:
        if not language and "schemaFormat" in (wrapper := self._document.part(value)):
            value, language = wrapper.get("schema"), text(wrapper["schemaFormat"])
        if language and not language.lower().startswith(_JSON_SCHEMAS):
            raise Unusable(f"{what} is described in {media.essence(language)}, and only JSON Schema is supported")
        if self._document.part(value).get("type") in _AVRO_TYPES:
            raise Unusable(f"{what} is described in Avro, and only JSON Schema is supported")
        return value

    def _correlation(self, message: Json) -> Place | None:
        location = text(self._document.part(message.get("correlationId")).get("location"))
        return place_of(location, "its correlation id") if location else None

    def _answer(self, reply: Reply, request: Topic, correlation: Place | None, warnings: list[str]) -> Answer | None:
        address = (self._reply_topic if reply.location else None) or reply.channel.address or self._reply_topic
        topic = topic_of(address, "its reply's") if address else None
        if topic is None or not set(topic.parameters) <= set(request.parameters):
            if reply.location or not self._reply_topic:
                raise Unusable("the document leaves the topic of its reply open: set `reply_topic`")
            topic = Topic(self._reply_topic)
        try:
            if correlation is None:
                raise Unusable("the message has no correlationId")
            schemas = [self._payload(message, "the reply")[1] for message in reply.messages]
            places = [self._correlation(message) or correlation for message in reply.messages] or [correlation]
        except Unusable as error:
            if reply.location:
                raise Unusable(f"its reply could not be read: {error}") from None
            warnings.append(f"its reply is not waited for: {error}")
            return None
        examples = (
            mapping(it).get("payload") for message in reply.messages for it in sequence(message.get("examples"))
        )
        schema = {"anyOf": schemas} if len(schemas) > 1 else next(iter(schemas), None)
        content = self._document.node({"schema": schema, "example": next(examples, None)})
        return Answer(topic, tuple(dict.fromkeys(places)), Response(200, media.JSON, content, self._replies))


def _title(operation: Operation) -> str | None:
    if not operation.variant:
        return operation.id or None
    return f"{operation.id or f'send {operation.channel.address}'} {operation.variant}"


def _paths(operations: list[Operation]) -> list[str]:
    """The topic, followed by what tells its messages apart if it has several."""
    uses = Counter(it.channel.address for it in operations)
    paths: dict[str, None] = {}
    for it in operations:
        path, label = it.channel.address, ".".join(filter(None, (it.id, it.variant)))
        path = f"{path}#{label}" if uses[path] > 1 or not path else path
        paths[f"{path}.{len(paths)}" if path in paths else path] = None
    return list(paths)


def _need_room_for_an_id(place: Place, shape: Shape, converter: Converter) -> None:
    """The gateway writes a UUID there. In a field such as `orderId`, that would send the service a wrong order."""
    definitions, schema = converter.definitions, shape.headers if place.in_header else shape.payload
    if not place.in_header and definitions.core(schema).get("type", "object") != "object":
        raise Unusable("its correlation id is a field of a payload that is no object")
    for step in place.path:
        schema = definitions.core(mapping(definitions.core(schema).get("properties")).get(step, {}))
    name = place.path[-1]
    if schema.get("format", "uuid") != "uuid" or not definitions.validator(schema).is_valid(_AN_ID):
        raise Unusable(f"its correlation id, {name}, does not take a UUID")
    if not place.in_header and not _ID_OF_A_MESSAGE.fullmatch(folded(name)):
        raise Unusable(f"its correlation id is the field {name}, which may have a meaning that a new UUID would spoil")
