"""Asks a server to describe itself."""

from collections.abc import Callable, Iterable

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from gateway.sources.grpc.channels import Metadata, stream
from gateway.sources.grpc.descriptors import STANDARD_FILES, Description, Unreadable
from sidecar.grpc import REFLECTION_METHODS

Authorize = Callable[[str, bytes], Metadata]
"""The metadata for a call of this method with this message."""


async def reflect(channel: grpc.aio.Channel, authorize: Authorize) -> Description:
    """Raises Unreadable, or the library's error for a status."""
    # The two versions differ only in their names, so one set of messages serves both.
    for method in REFLECTION_METHODS:
        try:
            return await _Reflection(channel, method, authorize).describe()
        except DecodeError:
            raise Unreadable("its reflection gave an answer that cannot be read") from None
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
    raise Unreadable("it has no reflection: turn that on, or set `descriptors`")


class _Reflection:
    """Each question is a call of its own, since a token is bound to one message."""

    def __init__(self, channel: grpc.aio.Channel, method: str, authorize: Authorize) -> None:
        self._channel, self._method, self._authorize = channel, method, authorize
        self._files: dict[str, FileDescriptorProto] = {}

    async def describe(self) -> Description:
        listed = await self._ask(ServerReflectionRequest(list_services="*"))
        if not listed.HasField("list_services_response"):
            raise Unreadable("its reflection does not list its services")
        services = sorted({service.name for service in listed.list_services_response.service})
        await self._collect(ServerReflectionRequest(file_containing_symbol=name) for name in services)
        asked = set(STANDARD_FILES)
        while lacking := {name for it in self._files.values() for name in it.dependency} - self._files.keys() - asked:
            await self._collect(ServerReflectionRequest(file_by_filename=name) for name in sorted(lacking))
            asked |= lacking
        files = FileDescriptorSet(file=[self._files[name] for name in sorted(self._files)])
        return Description(files.SerializeToString(deterministic=True), tuple(services))

    async def _collect(self, questions: Iterable[ServerReflectionRequest]) -> None:
        for question in questions:
            answer = await self._ask(question)
            for file in map(FileDescriptorProto.FromString, answer.file_descriptor_response.file_descriptor_proto):
                self._files[file.name] = file

    async def _ask(self, question: ServerReflectionRequest) -> ServerReflectionResponse:
        message = question.SerializeToString()
        call = stream(self._channel, self._method, message, self._authorize(self._method, message))
        answers = [answer async for answer in call]
        return ServerReflectionResponse.FromString(answers[0] if answers else b"")
