"""The kinds of service. The key that says where a service's tools come from also says which kind it is."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from discovery.servers import configured_address
from gateway.settings.auth import Identifier
from gateway.settings.base import Location, Secret, Section, Url, Words, need_extra, one_or_many
from gateway.settings.credentials import ServiceAuth
from gateway.settings.services import ServiceSettings, TenantEntry

Locations = Annotated[tuple[Location, ...], BeforeValidator(one_or_many)]


def _base_url(url: str) -> str:
    configured_address(url)
    return url


class OpenApiTenant(TenantEntry):
    """One tenant's way to an HTTP service."""

    base_url: Annotated[Url, AfterValidator(_base_url)] = ""
    """The tenant's calls go to this address."""


class OpenApiService(ServiceSettings):
    """An HTTP service with an OpenAPI document."""

    kind: ClassVar = "openapi"

    openapi: Location
    """The document is this file or URL, or is looked for under this root URL of the service. A `SOURCE` on the command
    line sets this key."""
    overlays: Locations = ()
    """These OpenAPI Overlay documents are applied to the document, in order."""
    allow_references: Locations = ()
    """References and redirects may lead to these origins or folders, besides the document's own."""
    base_url: Url | None = None
    """Calls go to this address, in place of the document's `servers` and `basePath`."""
    tenants: dict[Identifier, OpenApiTenant] = {}

    @property
    def origin(self) -> str:
        return self.openapi

    def urls(self) -> Iterator[str]:
        return (url for url in (self.openapi, self.base_url) if url and "://" in url)


def _need_token_url(auth: ServiceAuth) -> None:
    """Only an OpenAPI document can name one in its place."""
    if auth.oauth2 and not auth.oauth2.token_url:
        raise ValueError("auth.oauth2 needs a token_url")


class Command(Section):
    """A program that speaks MCP on its standard streams."""

    command: Annotated[tuple[str, ...], Field(min_length=1)]
    """This list is the program and its arguments. No shell reads them."""
    env: dict[str, Secret] = {}
    """This is the program's whole environment."""
    cwd: Location = Field(default=".", validate_default=True)
    """The program runs in this folder, which by default is that of the settings file."""


def url_or_command(value: object) -> object:
    """Other MCP clients spell these settings in other ways, which people copy."""
    if isinstance(value, dict):
        if "url" in value:
            raise ValueError("give the URL itself, as in `mcp: https://tickets.example/mcp`")
        is_misspelt = "args" in value or isinstance(value.get("command"), str)
    else:
        is_misspelt = isinstance(value, list) or (isinstance(value, str) and "://" not in value and " " in value)
    if is_misspelt:
        raise ValueError("give a program and its arguments as one list, as in `mcp: {command: [npx, -y, a-server]}`")
    return value


McpAddress = Annotated[
    Annotated[Url, Tag("(word)")] | Annotated[Command, Tag("(command)")],
    Discriminator(lambda value: "(command)" if isinstance(value, dict | Command) else "(word)"),
    BeforeValidator(url_or_command),
]


class McpTenant(TenantEntry):
    """One tenant's way to an MCP server."""

    mcp: McpAddress = ""
    """The tenant's calls go to this URL, or to a process of this whole command, which starts at the first call."""


class McpService(ServiceSettings):
    """An MCP server, at an address or as a child process."""

    kind: ClassVar = "mcp"

    mcp: McpAddress
    """The server is at this Streamable HTTP URL, or is a program that the gateway starts. `auth` and `tls` are only for
    a URL."""
    tenants: dict[Identifier, McpTenant] = {}
    trust_read_only_hint: bool = False
    """A tool with `readOnlyHint` counts as a read. Every other tool is a write, unless its `effect` says otherwise."""

    @model_validator(mode="after")
    def _a_command_has_no_connection(self) -> Self:
        if isinstance(self.mcp, Command) and (self.tls or self.auth != ServiceAuth()):
            raise ValueError("`auth` and `tls` are for a URL; give a command its credentials in `mcp.env`")
        _need_token_url(self.auth)
        return self

    @property
    def origin(self) -> str:
        return self.mcp if isinstance(self.mcp, str) else self.mcp.command[0]


def _host_and_port(address: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):(\d{1,5})", address, re.ASCII)
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError("expected a host and a port with no scheme, such as orders:50051; for TLS, add `tls: {}`")
    return address


class GrpcTenant(TenantEntry):
    """One tenant's way to a gRPC server."""

    grpc: Annotated[str, AfterValidator(_host_and_port)] = ""
    """The tenant's calls go to this `HOST:PORT`."""


class GrpcService(ServiceSettings):
    """A gRPC server, described by its reflection or by a descriptor set."""

    kind: ClassVar = "grpc"

    grpc: Annotated[str, AfterValidator(_host_and_port)]
    """The server is at this `HOST:PORT`. This kind of service needs the `grpc` extra."""
    descriptors: Location | None = None
    """The descriptor set in this file takes the place of reflection. A change is noticed within 2 seconds."""
    tenants: dict[Identifier, GrpcTenant] = {}
    max_stream_messages: PositiveInt = 100
    """This many messages of a server's stream are collected."""

    @model_validator(mode="after")
    def _installed(self) -> Self:
        need_extra("grpc", "grpc_reflection")
        return self

    @model_validator(mode="after")
    def _fits_grpc(self) -> Self:
        if "://" in (self.descriptors or ""):
            raise ValueError("`descriptors` is the path of a file, not a URL")
        if self.auth.schemes or (self.auth.api_key and self.auth.api_key.query):
            raise ValueError("gRPC has no query and no security schemes: give the key a `header`")
        _need_token_url(self.auth)
        return self

    @property
    def origin(self) -> str:
        return self.descriptors or f"grpc://{self.grpc}"

    @property
    def url(self) -> str:
        """The server as the rules for proxies see it."""
        return f"{'https' if self.tls else 'http'}://{self.grpc}"

    def urls(self) -> Iterator[str]:
        yield self.url


TOPIC = "[A-Za-z0-9._-]{1,249}"


def _brokers(listed: tuple[str, ...]) -> tuple[str, ...]:
    """Kafka's own tools take the list as one text with commas."""
    brokers = tuple(broker.strip() for text in listed for broker in text.split(","))
    for broker in brokers:
        found = re.fullmatch(r"(?:[\w-]{1,63}(?:\.[\w-]{1,63})*\.?|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", broker)
        if not found or not 0 < int(found[1]) < 65536:
            raise ValueError("expected a host and a port with no scheme, such as kafka.internal:9092")
    return brokers


Brokers = Annotated[Words, AfterValidator(_brokers)]
Sasl = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


class KafkaTenant(TenantEntry):
    """One tenant's way to Kafka."""

    brokers: Brokers = ()
    """The tenant's messages go to these brokers."""
    sasl: Sasl | None = None
    """`auth.basic` logs in to the tenant's brokers by this mechanism."""


class KafkaService(ServiceSettings):
    """A service that reads Kafka topics, with an AsyncAPI document."""

    kind: ClassVar = "kafka"

    asyncapi: Location
    """The AsyncAPI document is this file or URL. This kind of service needs the `kafka` extra, and takes no
    `read_timeout` or `cache`."""
    overlays: Locations = ()
    """These Overlay documents are applied to the document, in order."""
    allow_references: Locations = ()
    """References and redirects may lead to these origins or folders, besides the document's own."""
    brokers: Brokers = ()
    """Messages go to these brokers, each a `HOST:PORT`, and never to the servers that the document names. The key is
    needed unless `mock` or `tenants` is set."""
    sasl: Sasl | None = None
    """`auth.basic` logs in by this mechanism, which by default is `PLAIN`. `auth.bearer` and `auth.oauth2` use
    `OAUTHBEARER`."""
    tenants: dict[Identifier, KafkaTenant] = {}
    reply_topic: Annotated[str, Field(pattern=f"^{TOPIC}$")] | None = None
    """Replies arrive on this topic, if the document leaves that open or lets each request name it."""

    @model_validator(mode="after")
    def _installed(self) -> Self:
        need_extra("kafka", "aiokafka")
        return self

    @model_validator(mode="after")
    def _fits_kafka(self) -> Self:
        auth, given = self.auth, [name for name, value in self.auth if value]
        if not self.brokers and not self.mock and not self.tenants:
            raise ValueError("`brokers` is needed, as the servers that a document names are never used")
        if len(given) > 1 or set(given) - {"basic", "bearer", "oauth2"}:
            raise ValueError(f"a broker takes one of auth.basic, bearer and oauth2, not {' with '.join(given)}")
        _need_token_url(auth)
        if self.sasl and not auth.basic:
            raise ValueError("`sasl` needs the user and password in auth.basic")
        if self.read_timeout or self.caches:
            raise ValueError("`read_timeout` and `cache` do not apply to Kafka")
        if any(it and it.until and not it.tool for it in (self.wait, *(tool.wait for tool in self.tools.values()))):
            raise ValueError("the first reply ends a wait, so `wait.until` needs a `tool` to poll")
        return self

    @property
    def origin(self) -> str:
        return self.asyncapi

    def urls(self) -> Iterator[str]:
        """None: `tls.ca` is the brokers', and must not shut out the document's host."""
        return iter(())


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


def of_one_kind(value: object) -> object:
    if isinstance(value, dict) and value:
        if len(given := [f"`{key}`" for key in KINDS if key in value]) > 1:
            raise ValueError(f"it has {' and '.join(given)}, but a service is of one kind; make a service for each")
        # A near miss of `openapi` gets a better message of its own.
        if not given and not get_close_matches("openapi", [str(key) for key in value], cutoff=0.8):
            raise ValueError("it needs one of `openapi`, `mcp`, `grpc` and `asyncapi` (for Kafka)")
    return value


AnyService = Annotated[
    Annotated[OpenApiService, Tag("(openapi)")]
    | Annotated[McpService, Tag("(mcp)")]
    | Annotated[GrpcService, Tag("(grpc)")]
    | Annotated[KafkaService, Tag("(kafka)")],
    Discriminator(_kind),
    BeforeValidator(of_one_kind),
]
