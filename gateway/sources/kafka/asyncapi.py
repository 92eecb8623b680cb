"""AsyncAPI 2 and 3 in one form: an operation for each message, with its traits applied. No I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urljoin

from discovery.errors import Unusable
from discovery.references import Json, Node, Resolver, mapping, reference_of, sequence, text


@dataclass(frozen=True)
class Channel:
    """Where messages travel. Without an `address`, the document leaves that open."""

    address: str
    parameters: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Reply:
    """How the service answers. `location` is where a request names the topic for its answer."""

    channel: Channel
    location: str
    messages: tuple[Json, ...]


@dataclass(frozen=True)
class Operation:
    """One message of one operation. A `fault` says why no more of it could be read."""

    id: str
    channel: Channel
    receives: bool = True
    details: Json = field(default_factory=dict)
    message: Json = field(default_factory=dict)
    variant: str = ""
    """The message's name, if the operation has several."""
    reply: Reply | None = None
    fault: str = ""


class Document:
    """Reads a document's parts. It makes their references absolute, so that parts of several files can be merged."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver, self.root = resolver, resolver.root.value
        self._is_v2 = str(self.root.get("asyncapi")).strip().startswith("2")

    def node(self, value: Any) -> Node:
        return Node(value, self._resolver.root.base)

    def part(self, value: Any) -> Json:
        """The object that a value is, or refers to. Raises Unusable."""
        return mapping(_absolute(*self._resolver.follow(self.node(value))))

    def binding(self, owner: Json) -> Json:
        return self.part(self.part(owner.get("bindings")).get("kafka"))

    def addresses(self) -> Iterator[str]:
        """Those of all channels, whether or not an operation uses them."""
        for name, value in mapping(self.root.get("channels")).items():
            try:
                yield self._channel(self.part(value), name).address
            except Unusable:
                continue  # Its operations are skipped with the reason.

    def operations(self) -> Iterator[Operation]:
        section, read = ("channels", self._of_channel) if self._is_v2 else ("operations", self._of_operation)
        for name, value in mapping(self.root.get(section)).items():
            try:
                yield from read(name, self.part(value))
            except Unusable as error:
                yield Operation("" if self._is_v2 else name, Channel(name), fault=str(error))

    def _of_channel(self, name: str, channel: Json) -> Iterator[Operation]:
        # Version 2 speaks from the client's side: what a client may `publish`, the service receives.
        for verb in ("publish", "subscribe"):
            if verb in channel:
                details = self._with_traits(channel[verb])
                operation = Operation(text(details.get("operationId")), self._channel(channel, name), verb == "publish")
                yield from self._each_message(replace(operation, details=details), channel)

    def _of_operation(self, name: str, raw: Json) -> Iterator[Operation]:
        details = self._with_traits(raw)
        if details.get("action") not in ("send", "receive"):
            raise Unusable("its action is neither send nor receive")
        channel = self.part(details.get("channel"))
        operation = Operation(name, self._channel(channel), details["action"] == "receive", details)
        return self._each_message(operation, channel)

    def _each_message(self, operation: Operation, channel: Json) -> Iterator[Operation]:
        if not operation.receives:
            yield replace(operation, fault="the service sends this message, and only what it receives is a tool")
            return
        try:
            self._need_kafka(channel, operation.details)
            operation = replace(operation, reply=self._reply(operation.details))
            if not (messages := self._messages(operation.details, channel)):
                raise Unusable("it describes no message")
        except Unusable as error:
            yield replace(operation, fault=str(error))
            return
        for number, (key, value) in enumerate(messages, 1):
            try:
                message, fault = self._with_traits(value), ""
            except Unusable as error:
                message, fault = {}, str(error)
            name = text(message.get("messageId")) or key or text(message.get("name")) or f"message{number}"
            yield replace(operation, message=message, variant=name if len(messages) > 1 else "", fault=fault)

    def _messages(self, owner: Json, channel: Json) -> list[tuple[str, Any]]:
        """Each with the key under which the document keeps it, if there is one."""
        if self._is_v2:
            message = owner.get("message")
            listed = sequence(self.part(message).get("oneOf")) or ([] if message is None else [message])
        elif not (listed := sequence(owner.get("messages"))) and "messages" not in owner:
            return list(self.part(channel.get("messages")).items())
        return [((reference_of(each) or "").rpartition("/")[2], each) for each in listed]

    def _channel(self, raw: Json, name: str = "") -> Channel:
        address = text(self.binding(raw).get("topic")) or (name if self._is_v2 else text(raw.get("address")))
        return Channel(address, self.part(raw.get("parameters")))

    def _reply(self, details: Json) -> Reply | None:
        if self._is_v2 or details.get("reply") is None:
            return None
        reply = self.part(details["reply"])
        channel, location = self.part(reply.get("channel")), text(self.part(reply.get("address")).get("location"))
        messages = tuple(self._with_traits(value) for _, value in self._messages(reply, channel))
        return Reply(self._channel(channel), location, messages)

    def _need_kafka(self, channel: Json, details: Json) -> None:
        """The channel's servers decide. In a document with none, its bindings do."""
        known = self.part(self.root.get("servers"))
        named = [known.get(each) if isinstance(each, str) else each for each in sequence(channel.get("servers"))]
        protocols = {text(self.part(server).get("protocol")).lower() for server in named or known.values()} - {""}
        bindings = {name for owner in (channel, details) for name in self.part(owner.get("bindings"))}
        protocols = protocols or {name for name in bindings if not name.startswith("x-")}
        if protocols and not any(protocol.startswith("kafka") for protocol in protocols):
            raise Unusable(f"it travels over {' or '.join(sorted(protocols))}, not Kafka")

    def _with_traits(self, value: Any) -> Json:
        own = self.part(value)
        traits = [self.part(trait) for trait in sequence(own.get("traits"))]
        merged: Json = {}
        # In version 2 a trait overrides the object. In version 3 the object overrides its traits.
        for layer in [own, *traits] if self._is_v2 else [*traits, own]:
            merged = self._merged(merged, layer)
        return merged

    def _merged(self, under: Json, over: Json) -> Json:
        merged = under | over
        for key in under.keys() & over.keys():
            if isinstance(under[key], dict) and isinstance(over[key], dict) and under[key] != over[key]:
                merged[key] = self._merged(self.part(under[key]), self.part(over[key]))
        return merged


def _absolute(value: Any, base: str) -> Any:
    if isinstance(value, list):
        return [_absolute(item, base) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {key: _absolute(item, base) for key, item in value.items()}
    if (reference := reference_of(value)) is not None:
        try:
            copy["$ref"] = base + reference if reference.startswith("#") else urljoin(base, reference)
        except ValueError:
            raise Unusable(f"the reference {reference} leads nowhere") from None
    return copy
