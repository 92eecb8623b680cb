"""gRPC servers on loopback, made from the text of a .proto file."""

import contextlib
import functools
import inspect
import tempfile
from importlib.resources import files
from pathlib import Path

import grpc
from google.api import annotations_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_tools import protoc


@functools.cache
def compiled(text, *flags):
    """The descriptor set of this file, by default with its imports and its comments."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test.proto").write_text(text)
        paths = (folder, files("grpc_tools") / "_proto", Path(annotations_pb2.__file__).parents[2])
        flags = flags or ("--include_imports", "--include_source_info")
        assert protoc.main(["protoc", *(f"-I{it}" for it in paths), *flags, f"-o{folder}/set", "test.proto"]) == 0
        return Path(folder, "set").read_bytes()


def as_dict(message):
    pool = message.DESCRIPTOR.file.pool
    return json_format.MessageToDict(message, preserving_proto_field_name=True, descriptor_pool=pool)


class Server(grpc.GenericRpcHandler):
    """Answers each method with the function of its name, which may give a dict, a message or bytes."""

    def __init__(self, text, answers, versions):
        self.address, self.answers, self._versions = None, answers, versions
        self.calls = []
        """The path and the metadata of each call, those of reflection included."""
        self.describe(text)

    def describe(self, text):
        self.pool = descriptor_pool.DescriptorPool()
        for file in descriptor_pb2.FileDescriptorSet.FromString(compiled(text)).file:
            self.pool.Add(file)
        services = self.pool.FindFileByName("test.proto").services_by_name.values()
        self._methods = {f"/{it.full_name}/{method.name}": method for it in services for method in it.methods}
        self._reflection = reflection.aio.ReflectionServicer([it.full_name for it in services], self.pool)

    def called(self, name):
        return [metadata for path, metadata in self.calls if path.endswith(f"/{name}")]

    def service(self, details):
        self.calls.append((details.method, dict(details.invocation_metadata)))
        if details.method in (f"/grpc.reflection.{it}.ServerReflection/ServerReflectionInfo" for it in self._versions):
            parse = reflection_pb2.ServerReflectionRequest.FromString
            return grpc.stream_stream_rpc_method_handler(self._reflection.ServerReflectionInfo, parse, _bytes)
        if (method := self._methods.get(details.method)) is None:
            return None
        takes, gives = map(message_factory.GetMessageClass, (method.input_type, method.output_type))

        def serialize(reply):
            return _bytes(json_format.ParseDict(reply, gives(), False, self.pool) if isinstance(reply, dict) else reply)

        answer = self.answers[method.name]
        streams = inspect.isasyncgenfunction(answer)
        make = grpc.unary_stream_rpc_method_handler if streams else grpc.unary_unary_rpc_method_handler
        return make(answer, takes.FromString, serialize)

    async def start(self, port=0, credentials=None, interceptors=()):
        self._server = grpc.aio.server(handlers=[self], interceptors=interceptors, options=[("grpc.so_reuseport", 0)])
        address = f"127.0.0.1:{port}"
        add = self._server.add_secure_port if credentials else self._server.add_insecure_port
        self.port = add(address, *filter(None, [credentials]))
        self.address = f"127.0.0.1:{self.port}"
        await self._server.start()

    async def stop(self):
        await self._server.stop(None)


def _bytes(reply):
    return reply if isinstance(reply, bytes) else reply.SerializeToString()


@contextlib.asynccontextmanager
async def grpc_server(text, answers, versions=("v1", "v1alpha"), **options):
    server = Server(text, answers, versions)
    await server.start(**options)
    try:
        yield server
    finally:
        await server.stop()
