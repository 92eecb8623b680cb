"""The shop's orders over gRPC. shop.binpb is the descriptor set of shop.proto."""

import contextlib
import dataclasses
import json
from collections.abc import AsyncIterator, Callable
from importlib.resources import files
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from grpc_reflection.v1alpha import reflection
from pydantic import ValidationError

from openapi_samples.shop import operations
from openapi_samples.shop.operations import Call
from openapi_samples.shop.state import Conflict, NotFound, Order, Shop
from sidecar.grpc import AgentContextAioInterceptor

_OPERATIONS = {"GetOrder": operations.get_order, "CancelOrder": operations.cancel_order}
_CODES = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    Conflict: grpc.StatusCode.FAILED_PRECONDITION,
    ValidationError: grpc.StatusCode.INVALID_ARGUMENT,
}


@contextlib.asynccontextmanager
async def serving(
    shop: Shop, jwks_url: str, audience: str = "shop", host: str = "127.0.0.1", port: int = 0
) -> AsyncIterator[str]:
    """Serves signed calls, and reflection to anyone, as the HTTP face does its document. Yields its address."""
    pool = descriptor_pool.DescriptorPool()
    content = files("openapi_samples.shop").joinpath("shop.binpb").read_bytes()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(content).file[0])
    service = pool.FindServiceByName("shop.Orders")
    public = [f"/{reflection.SERVICE_NAME}/ServerReflectionInfo"]
    guard = AgentContextAioInterceptor(audience=audience, jwks_url=jwks_url, public=public)
    server = grpc.aio.server(interceptors=[guard])
    handlers = {method.name: _handler(shop, method, _OPERATIONS[method.name]) for method in service.methods}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
    reflection.enable_server_reflection([service.full_name], server, pool)
    port = server.add_insecure_port(f"{host}:{port}")
    await server.start()
    try:
        yield f"{host}:{port}"
    finally:
        await server.stop(None)


def _handler(shop: Shop, method: MethodDescriptor, operation: Callable[[Call], Order]) -> Any:
    takes, gives = map(message_factory.GetMessageClass, (method.input_type, method.output_type))

    async def answer(request: Message, context: grpc.aio.ServicerContext[Message, Message]) -> Message:
        fields = json_format.MessageToDict(request, preserving_proto_field_name=True)
        try:
            order = operation(Call(shop, {"order_id": fields.pop("order_id", "0")}, {}, json.dumps(fields).encode()))
        except (NotFound, Conflict, ValidationError) as error:
            await context.abort(_CODES[type(error)], str(error))
        return json_format.Parse(json.dumps(dataclasses.asdict(order), default=float), gives())

    return grpc.unary_unary_rpc_method_handler(answer, takes.FromString, gives.SerializeToString)
