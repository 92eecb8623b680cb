"""From a description to tools, and the methods that give none. No I/O."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.descriptor_pb2 import MethodOptions

from discovery import Skipped
from discovery.compact import fit_description
from discovery.names import snake_case, tool_names
from discovery.pacing import paced
from discovery.signatures import ObjectSignature
from gateway.domain.text import digest
from gateway.sources.grpc.descriptors import Description, Descriptors, is_read
from gateway.sources.grpc.schemas import Schemas
from gateway.sources.grpc.tool import Client, GrpcTool
from gateway.sources.interface import Snapshot
from sidecar.grpc import REFLECTION_METHODS

_METHOD = "RPC"


def snapshot_of(description: Description, client: Client) -> Snapshot:
    """Slow for a large server: call it in a thread."""
    descriptors = Descriptors(description)
    services = {name: descriptors.service(name) for name in description.services}
    offered = [it for service in services.values() if service for it in service.methods]
    offered = [method for method in offered if _path(method) not in REFLECTION_METHODS]
    methods = [method for method in offered if not method.client_streaming]
    skipped = (
        *(Skipped(_METHOD, f"/{name}/*", "its descriptors are missing") for name in services if not services[name]),
        *(Skipped(_METHOD, _path(it), "it takes a stream of messages") for it in offered if it.client_streaming),
    )
    schemas, prefix = Schemas(descriptors), client.settings.tool_prefix(client.name)
    tools = tuple(
        _tool(method, prefix, name, descriptors.comments.get(method.full_name, ""), schemas, client)
        for method, name in paced(zip(methods, _names(methods, prefix), strict=True))
    )
    return Snapshot(
        tools,
        skipped,
        tuple(descriptors.faults),
        origin=client.settings.origin,
        version=digest(hashlib.sha256(description.files).hexdigest(), description.services),
        description="\n".join(filter(None, map(descriptors.comments.get, services))),
    )


def _path(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"


def _names(methods: Sequence[MethodDescriptor], prefix: str) -> list[str]:
    """The shortest that is the method's alone: its own name, then with its service's, then with its package's."""
    spellings = [
        [snake_case(name) for name in (it.name, f"{it.containing_service.name}.{it.name}", it.full_name)]
        for it in methods
    ]
    uses = Counter(name for each in spellings for name in set(each))
    stems = [next((name for name in each if uses[name] == 1), each[-1]) for each in spellings]
    return tool_names([(stem, _METHOD, _path(it)) for stem, it in zip(stems, methods, strict=True)], prefix)


def _tool(method: MethodDescriptor, prefix: str, name: str, comment: str, schemas: Schemas, client: Client) -> GrpcTool:
    options = method.GetOptions()
    summary = "" if comment else snake_case(method.name).replace("_", " ").capitalize()
    takes_null = (it for it in method.input_type.fields if it.message_type and it.message_type.name == "Value")
    return GrpcTool(
        name=prefix + name,
        short_name=name,
        description=fit_description(("Deprecated. " if options.deprecated else "") + (comment or summary)),
        summary=summary,
        signature=ObjectSignature(schemas.request(method.input_type), frozenset(client.settings.bind)),
        effect="read" if is_read(method) else "write",
        method=_METHOD,
        path=_path(method),
        operation_id=method.name,
        tags=(method.containing_service.name,),
        deprecated=options.deprecated,
        idempotent=options.idempotency_level == MethodOptions.IDEMPOTENT,
        keep_nulls=[field.name for field in takes_null],
        descriptor=method,
        returns=schemas.reply(method.output_type, many=method.server_streaming),
        client=client,
    )
