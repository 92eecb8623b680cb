"""The `services` section: the keys that every kind of service has."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from gateway.settings.auth import ALL_TENANTS
from gateway.settings.base import Bytes, Seconds, Section, Words
from gateway.settings.credentials import ServiceAuth
from gateway.settings.network import Outbound, Tls
from gateway.settings.tools import Approval, FailedWhen, Paging, PagingSetting, ToolSettings, WaitSetting

BINDING_SOURCE = r"user|tenant|agent|conversation|claims\..+"


class Selector(Section):
    """Operations chosen by glob patterns."""

    tags: Words = ()
    """These globs are matched against an operation's tags. A gRPC method's tag is its service's name."""
    paths: Words = ()
    """These globs are matched against the path, which is `/package.Service/Method` for gRPC and the topic for Kafka."""
    methods: Words = ()
    """These globs are matched against the method, which is `RPC` for gRPC and `SEND` for Kafka."""
    names: Words = ()
    """These globs are matched against the tool's name, and against `METHOD /path`."""


class Constant(Section):
    """A bound value that is the same for every caller. It is wrapped, so that a misspelt source is never sent."""

    value: JsonValue
    """The argument has this value for every caller."""

    @model_validator(mode="after")
    def _has_a_value(self) -> Self:
        if self.value in (None, ""):
            raise ValueError("`value` is empty")
        return self


def checked_source(source: str) -> str:
    if not re.fullmatch(BINDING_SOURCE, source):
        raise ValueError("expected user, tenant, agent, conversation or claims.NAME; write a constant as {value: ...}")
    return source


Binding = Annotated[
    Annotated[str, AfterValidator(checked_source), Tag("(word)")] | Annotated[Constant, Tag("(constant)")],
    Discriminator(lambda value: "(constant)" if isinstance(value, dict | Constant) else "(word)"),
]


class ServicePolicy(Outbound):
    """What a service and a namespace of discovered services can both be given."""

    poll: Seconds = 30
    """The service's description is fetched again at least this often. A local file is watched instead."""
    include: Selector | None = None
    """An operation is offered only if it matches every list that is given here."""
    exclude: Selector | None = None
    """An operation is left out if it matches any list that is given here."""
    tools: dict[str, ToolSettings] = {}
    """These settings apply to single operations. A key is a tool's name without its prefix, or `METHOD /path`."""
    auth: ServiceAuth = Field(default_factory=ServiceAuth)
    """The gateway calls the service, and fetches its document, with these credentials."""
    tls: Tls | None = None
    """The connection uses these certificates. gRPC and Kafka use TLS only with this key, and `tls: {}` trusts the usual
    authorities."""
    roles: Words = ()
    """A caller needs one of these roles to see or call the tools."""
    bind: dict[str, Binding] = {}
    """The gateway fills in these arguments, and the model never sees them. Each comes from `user`, `tenant`, `agent`,
    `conversation` or `claims.NAME`, or is a constant under `value`."""
    approval: Approval = "writes"
    """These calls are held until a person approves them. Of a list of rules, the first that applies decides, and a call
    that fits none needs no approval."""
    failed_when: FailedWhen = None
    """This condition on `result` and `status` marks a 2xx reply as a failure."""
    idempotent: bool = False
    """The service honours `Idempotency-Key`, so a write in doubt may be sent again."""
    timeout: Seconds = 30
    """A call may take this long, retries included. The time starts when the call has its slot."""
    connect_timeout: Seconds = 5
    """Connecting may take this long."""
    read_timeout: Seconds | None = None
    """A reply may be silent for this long."""
    retries: NonNegativeInt = 2
    """A failed call gets this many further attempts, where they are safe."""
    max_concurrency: PositiveInt = 64
    """This many calls may be under way at once. Others wait for a slot, for up to `timeout`."""
    max_reply_size: Bytes = 16 * 1024**2
    """A reply may be this large after decompression. A reply that is a file has `limits.file_size` instead."""
    paging: PagingSetting = Field(default_factory=Paging)
    """This says how the service's lists are paged. By default the usual names are recognised, and `false` turns that
    off."""
    wait: WaitSetting | None = None
    """This says how the job behind a 202 is followed. By default its `Location` is polled, and `false` follows
    nothing."""
    cache: Seconds | None = None
    """Successful reads are kept for this long, by tenant, user, roles and agent."""
    mock: bool = False
    """Calls are answered from the examples and schemas in the service's description, and nothing is sent."""

    @property
    def caches(self) -> bool:
        return bool(self.cache or any(tool.cache for tool in self.tools.values()))


class TenantEntry(Section):
    """The keys that replace a service's own for one tenant's callers. Each kind of service adds its address."""

    auth: ServiceAuth = Field(default_factory=ServiceAuth)
    """These credentials replace the service's own. `auth: {}` sends none."""
    tls: Tls | None = None
    """These certificates replace the service's own."""
    audience: Annotated[str, Field(min_length=1)] | None = None
    """This is the `aud` of the signed token, and the service's name in errors. By default it is the service's name."""

    @property
    def replaced(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.model_fields_set - {"audience"}}

    @property
    def has_address(self) -> bool:
        return bool(self.model_fields_set - {"auth", "tls", "audience", "sasl"})


class ServiceSettings(ServicePolicy):
    """A service of any kind."""

    kind: ClassVar[str]
    """The package under `gateway.sources` that serves it."""

    prefix: Annotated[str, Field(pattern=r"^([A-Za-z_][A-Za-z0-9_]{0,39})?$")] | None = None
    """Tool names start with this prefix and `_`. By default it is the service's name, and an unnamed `SOURCE` has
    none."""
    tenants: Mapping[str, TenantEntry] = {}
    """Each entry replaces the service's address or credentials for one tenant's callers."""
    tenants_only: bool = False
    """A tenant with no entry in `tenants` is not offered the tools."""

    @model_validator(mode="after")
    def _whole_for_each_tenant(self) -> Self:
        if ALL_TENANTS in self.tenants:
            raise ValueError("`tenants` takes whole names; the service's own keys already serve all others")
        for tenant in self.tenants:
            try:
                self.for_tenant(tenant)
            except ValidationError as error:
                raise ValueError(
                    f"tenants.{tenant}: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
                ) from None
        return self

    def lends_credentials(self, tenant: str) -> bool:
        """Whether the service's own credentials go to this tenant's own address."""
        entry = self.tenants[tenant]
        return entry.has_address and "auth" not in entry.replaced and self.auth != ServiceAuth()

    def for_tenant(self, tenant: str) -> Self:
        """The service with that tenant's keys in place of its own, held to the same rules."""
        keys = dict(self) | self.tenants[tenant].replaced | {"tenants": {}, "tenants_only": False}
        return self.model_validate(keys).on(self.network)

    @property
    def origin(self) -> str:
        """Where its tools are read from: a URL, a file or a program."""
        raise NotImplementedError

    def urls(self) -> Iterator[str]:
        """The service's own addresses, for which its `tls` and its proxy are meant."""
        return iter([self.origin] if "://" in self.origin else [])

    def proxy_for(self, url: str) -> str | None:
        """For the service's own requests and documents."""
        return self.network.proxy_for(url)

    def tool_prefix(self, name: str) -> str:
        prefix = re.sub(r"\W", "_", name) if self.prefix is None else self.prefix
        return prefix + ("_" if prefix and not prefix.endswith("_") else "")
