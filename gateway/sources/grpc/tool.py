"""A method as a tool, and one attempt at calling it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from discovery.signatures import ObjectSignature
from gateway.domain.calls import Page, Result, idempotency_key
from gateway.domain.files import File
from gateway.domain.text import digest
from gateway.settings.sources import GrpcService
from gateway.settings.tools import Paging
from gateway.sources import credentials, paging
from gateway.sources.credentials import Credentials, Placed, without_credentials
from gateway.sources.grpc.channels import Channels, Metadata, Unreachable, as_metadata, is_ready, stream, unary
from gateway.sources.grpc.messages import Decoder, encode
from gateway.sources.grpc.replies import Reply, failed_reply
from gateway.sources.grpc.schemas import WHOLE, has_own_form
from gateway.sources.interface import Attempt, CallContext, Json, NotSent, Tool
from gateway.sources.oauth import CredentialsError
from sidecar.grpc import message_claims
from sidecar.token import HEADER

_LONG_REPLY = 20_000  # Decoding more bytes than this on the event loop would hold up other streams.


@dataclass(frozen=True)
class Client:
    """One service's connections and credentials."""

    name: str
    settings: GrpcService
    channels: Channels
    credentials: Credentials


@dataclass(frozen=True, eq=False, kw_only=True)
class GrpcTool(Tool):
    """A method that takes one message."""

    signature: ObjectSignature
    descriptor: MethodDescriptor
    returns: Json
    client: Client

    @property
    def reply_schema(self) -> Json:
        return self.returns

    def prepare(
        self, arguments: Mapping[str, Any], bound: Mapping[str, Any], files: Mapping[str, File]
    ) -> "GrpcAction":
        kind, fields = self.descriptor.input_type, self.signature.value(arguments, bound)
        value = fields[WHOLE] if has_own_form(kind) else fields
        return GrpcAction(self, value, encode(kind, value))

    def page(self, arguments: Mapping[str, Any], result: Result, settings: Paging, by_link: bool) -> Page | None:
        if self.descriptor.server_streaming:
            return None
        return self._pager.page(paging.Reply(arguments, {}, result.body), settings)

    @cached_property
    def _pager(self) -> paging.Pager:
        return paging.Pager(self.signature)


@dataclass
class GrpcAction:
    """A message that is ready but for its credentials and its signature."""

    tool: GrpcTool
    value: Any
    message: bytes
    _renewed_token: bool = False

    @cached_property
    def digest(self) -> str:
        """The digest of the decoded message. Its bytes can differ between processes, where an `Any` holds a map."""
        kind = self.tool.descriptor.input_type
        return digest(self._url, Decoder(kind.file.pool).decode(kind, self.message, defaults=False))

    def preview(self) -> Json:
        return {"method": self.tool.method, "url": self._url, "headers": {}, "body": self.value}

    @property
    def _url(self) -> str:
        return f"grpc://{self.tool.client.settings.grpc}{self.tool.path}"

    async def execute(self, context: CallContext) -> Attempt:
        client, user_token = self.tool.client, context.scope.caller.token
        if client.settings.mock:
            await context.begin()
            return Attempt(self.tool.example())
        try:
            placed = await client.credentials.for_call(user_token)
            async with client.channels.connected(dedicated=context.writes) as channel:
                exchange = _Exchange(self.tool, self.message, placed, context)
                reply = await exchange.send(channel)
        except CredentialsError as error:
            return without_credentials(context, error)
        except Unreachable as error:
            return context.no_reply(f"cannot be reached ({error})", "unreachable")
        attempt = await exchange.judge(reply)
        rejected = reply.code is grpc.StatusCode.UNAUTHENTICATED and not reply.refusal
        renews = rejected and attempt.result.outcome == "failed" and not self._renewed_token
        if renews and client.credentials.forget(placed, user_token):
            self._renewed_token = True
            return replace(attempt, again="wait", after=0)
        return attempt


class _Exchange:
    """One attempt's call and reply. A write is recorded and signed only once its connection is open."""

    def __init__(self, tool: GrpcTool, message: bytes, placed: list[Placed], context: CallContext) -> None:
        self._tool, self._message, self._placed, self._context = tool, message, placed, context
        self._settings = tool.client.settings
        self._secrets = [each.secret for each in placed]

    async def send(self, channel: grpc.aio.Channel) -> Reply:
        context, path = self._context, self._tool.path
        await context.begin()
        if not is_ready(channel):
            # The library would keep the call until it had a new connection, which may be after the lease has ended.
            raise NotSent
        metadata = self._metadata()
        seconds = min(context.time_left(), self._settings.read_timeout or context.time_left())
        context.depart()
        if self._tool.descriptor.server_streaming:
            return await self._collect(stream(channel, path, self._message, metadata, seconds))
        try:
            answer = await unary(channel, path, self._message, metadata, seconds)
        except grpc.aio.AioRpcError as error:
            return failed_reply((), error)
        return Reply(() if answer is None else (answer,))

    async def judge(self, reply: Reply) -> Attempt:
        if (size := sum(map(len, reply.messages))) <= _LONG_REPLY:
            return self._as_attempt(reply)
        if self._context.writes and reply.code is grpc.StatusCode.OK:
            # The time may run out during the decoding, and the status alone tells what became of a write.
            bare = self._as_attempt(replace(reply, messages=()))
            self._context.known = replace(bare, result=replace(bare.result, partial=True))
        await self._context.make_room(size)
        return await asyncio.to_thread(self._as_attempt, reply)

    def _as_attempt(self, reply: Reply) -> Attempt:
        return reply.without(self._secrets).as_attempt(self._tool.client.name, self._tool.descriptor, self._context)

    def _metadata(self) -> Metadata:
        context = self._context
        keys = [("idempotency-key", idempotency_key(context.call.id))] if context.writes else []
        signed = context.sign(message_claims(self._tool.path, self._message, keys))
        self._secrets.append(dict(signed)[HEADER])
        return with_credentials(self._placed, [*keys, *signed])

    async def _collect(self, call: "grpc.aio.UnaryStreamCall[bytes, bytes]") -> Reply:
        messages: list[bytes] = []
        most, room = self._settings.max_stream_messages, self._settings.max_reply_size
        try:
            async for message in call:
                if (room := room - len(message)) < 0:
                    return Reply(messages, cut=f"it passed {self._settings.max_reply_size} bytes")
                if len(messages) == most:
                    return Reply(messages, cut=f"it passed {most} messages")
                messages.append(message)
        except grpc.aio.AioRpcError as error:
            is_late = messages and error.code() is grpc.StatusCode.DEADLINE_EXCEEDED
            return self._late(messages) if is_late else failed_reply(messages, error)
        except asyncio.CancelledError:
            if messages:
                self._late(messages)
            raise
        finally:
            call.cancel()
        return Reply(messages)

    def _late(self, messages: list[bytes]) -> Reply:
        """The pipeline's timer ends at the same deadline, so what has arrived is set as `known` at once."""
        reply = Reply(messages, cut="the time ran out")
        self._context.known = self._as_attempt(reply)
        return reply


def with_credentials(placed: list[Placed], headers: list[tuple[str, str]]) -> Metadata:
    """Raises CredentialsError."""
    try:
        return as_metadata(credentials.apply(placed, "", headers)[1])
    except ValueError as error:
        raise CredentialsError(str(error)) from None
