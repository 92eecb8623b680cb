"""The kinds of service. The key that says where a service's tools come from also says which kind it is."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from gateway.settings.base import Location, Secret, Section, Url, Words, need_extra, one_or_many
from gateway.settings.services import ServiceAuth, ServiceSettings

Locations = Annotated[tuple[Location, ...], BeforeValidator(one_or_many)]


class OpenApiService(ServiceSettings):
    """An HTTP service with an OpenAPI document."""

    kind: ClassVar = "openapi"

    openapi: Location
    overlays: Locations = ()
    allow_references: Locations = ()
    base_url: Url | None = None

    @property
    def origin(self) -> str:
        return self.openapi

    def urls(self) -> Iterator[str]:
        return (url for url in (self.openapi, self.base_url) if url and "://" in url)


class Command(Section):
    """A program that speaks MCP on its standard streams."""

    command: Annotated[tuple[str, ...], Field(min_length=1)]
    env: dict[str, Secret] = {}
    cwd: Location = Field(default=".", validate_default=True)


class McpService(ServiceSettings):
    """An MCP server, at an address or as a child process."""

    kind: ClassVar = "mcp"

    mcp: Annotated[
        Annotated[Url, Tag("(word)")] | Annotated[Command, Tag("(command)")],
        Discriminator(lambda value: "(command)" if isinstance(value, dict | Command) else "(word)"),
    ]
    trust_read_only_hint: bool = False

    @model_validator(mode="after")
    def _a_command_has_no_connection(self) -> Self:
        if isinstance(self.mcp, Command) and (self.tls or self.auth != ServiceAuth()):
            raise ValueError("`auth` and `tls` are for a URL; give a command its credentials in `mcp.env`")
        return self

    @property
    def origin(self) -> str:
        return self.mcp if isinstance(self.mcp, str) else self.mcp.command[0]


class GrpcService(ServiceSettings):
    """A gRPC server, described by its reflection or by a descriptor set."""

    kind: ClassVar = "grpc"

    grpc: str
    descriptors: Location | None = None

    @model_validator(mode="after")
    def _installed(self) -> Self:
        need_extra("grpc", "grpc_reflection")
        return self

    @property
    def origin(self) -> str:
        return self.descriptors or f"grpc://{self.grpc}"


class KafkaService(ServiceSettings):
    """A service that reads Kafka topics, with an AsyncAPI document."""

    kind: ClassVar = "kafka"

    asyncapi: Location
    brokers: Words = ()

    @model_validator(mode="after")
    def _installed(self) -> Self:
        need_extra("kafka", "aiokafka")
        return self

    @property
    def origin(self) -> str:
        return self.asyncapi


KINDS: dict[str, type[ServiceSettings]] = {
    "mcp": McpService,
    "grpc": GrpcService,
    "asyncapi": KafkaService,
    "openapi": OpenApiService,
}


def _kind(value: object) -> str:
    if isinstance(value, ServiceSettings):
        return f"({value.kind})"
    keys = value if isinstance(value, dict) else ()
    return f"({next((kind for key, kind in KINDS.items() if key in keys), OpenApiService).kind})"


AnyService = Annotated[
    Annotated[OpenApiService, Tag("(openapi)")]
    | Annotated[McpService, Tag("(mcp)")]
    | Annotated[GrpcService, Tag("(grpc)")]
    | Annotated[KafkaService, Tag("(kafka)")],
    Discriminator(_kind),
]
