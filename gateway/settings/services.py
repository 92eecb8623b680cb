"""The `services` section."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from gateway.settings import conditions, templates
from gateway.settings.auth import ALL_TENANTS
from gateway.settings.base import (
    Bytes,
    Seconds,
    Secret,
    Section,
    Template,
    Templates,
    Url,
    Words,
)
from gateway.settings.network import Outbound, Tls

LONGEST_WAIT_SECONDS = 90 * 86400

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]


def _condition(condition: str) -> str:
    conditions.tallied(condition)
    return condition


def _about_the_reply(condition: object) -> object:
    if isinstance(condition, str) and (unknown := conditions.variables(condition) - {"result", "status"}):
        raise ValueError(f"it uses {', '.join(sorted(unknown))}, but only result and status exist")
    return condition


FailedWhen = Annotated[str | Literal[False] | None, AfterValidator(_about_the_reply)]


class Selector(Section):
    """Operations chosen by glob patterns."""

    tags: Words = ()
    paths: Words = ()
    methods: Words = ()
    names: Words = ()


class ApprovalRule(Section):
    """When a call is held, and who may approve it."""

    when: Annotated[str, AfterValidator(_condition)] | None = None
    roles: Words = ()
    second_person: bool = False
    expires: Annotated[Seconds, Field(le=LONGEST_WAIT_SECONDS)] | None = None


Approval = Annotated[
    Annotated[Literal["writes", "never", "always"], Tag("(word)")]
    | Annotated[
        tuple[ApprovalRule, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, dict) else value),
        Field(min_length=1),
        Tag("(rules)"),
    ],
    Discriminator(lambda value: "(rules)" if isinstance(value, dict | list | tuple) else "(word)"),
]


class Paging(Section):
    """How a list is paged, where that is not recognised. Fields of the reply are dotted paths."""

    items: str | None = None
    next: str | None = None
    """The field with the next page's address or cursor."""
    more: str | None = None
    total: str | Literal[False] | None = None
    cursor: str | None = None
    page: str | None = None
    offset: str | None = None
    """These three name arguments."""
    first_page: Literal[0, 1] | None = None

    @property
    def names_an_argument(self) -> bool:
        return bool(self.cursor or self.page or self.offset)


PagingSetting = Annotated[
    Annotated[Literal[False], Tag("(word)")] | Annotated[Paging, Tag("(paging)")],
    Discriminator(lambda value: "(paging)" if isinstance(value, dict | Paging) else "(word)"),
]


def _about_the_acceptance(arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
    if unknown := templates.variables_in(arguments) - {"result", "status", "headers", "arguments"}:
        raise ValueError(f"it uses {', '.join(sorted(unknown))}, but only result, status, headers and arguments exist")
    return arguments


def _judgeable(condition: str) -> str:
    if unknown := conditions.unknown_words(condition):
        raise ValueError(f"conditions have no filter or test {unknown[0]!r}")
    return condition


JobCondition = Annotated[str, AfterValidator(_about_the_reply), AfterValidator(_judgeable)]


class Wait(Section):
    """How to follow a job. Without a `tool`, the `Location` of a 202 is polled."""

    tool: str | None = None
    arguments: Annotated[dict[str, JsonValue], AfterValidator(_about_the_acceptance)] = {}
    until: JobCondition | None = None
    failed_when: JobCondition | None = None
    timeout: Seconds = 300

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.arguments and not self.tool:
            raise ValueError("`arguments` needs the `tool` that takes them")
        if self.tool and not self.until:
            raise ValueError("with a `tool`, `until` must say when the job has ended")
        return self


WaitSetting = Annotated[
    Annotated[Literal[False], Tag("(word)")] | Annotated[Wait, Tag("(wait)")],
    Discriminator(lambda value: "(wait)" if isinstance(value, dict | Wait) else "(word)"),
]


class UndoSettings(Section):
    """The call that compensates a write. Its arguments are templates over that write and its reply."""

    tool: str
    arguments: Templates = {}


Safeguard = Literal["approval", "roles", "bind", "secret", "effect"]


class ToolSettings(Section):
    """What an operator changes about one tool."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")] | None = None
    description: str | None = None
    hidden: bool = False
    effect: Literal["read", "write"] | None = None
    timeout: Seconds | None = None
    roles: Words = ()
    approval: Approval | None = None
    confirm: Template | None = None
    failed_when: FailedWhen = None
    """False turns off the service's."""
    fields: Words = ()
    paging: PagingSetting | None = None
    wait: WaitSetting | None = None
    undo: UndoSettings | None = None
    secret: Words = ()
    cache: Seconds | None = None
    replaces: Annotated[str, Field(min_length=1)] | None = None
    share: Annotated[float, Field(ge=0, le=1)] = 1
    sheds: Annotated[tuple[Safeguard, ...], BeforeValidator(lambda it: [it] if isinstance(it, str) else it)] = ()
    """The safeguards of the replaced tool that this one is meant to go without."""

    @model_validator(mode="after")
    def _of_a_replacement(self) -> Self:
        if self.replaces is None and (self.share != 1 or self.sheds):
            raise ValueError("`share` and `sheds` need the tool that this one `replaces`")
        return self


class ApiKey(Section):
    """A service's API key, and where in a request it goes."""

    value: Secret
    header: HeaderName | None = None
    query: str | None = None
    cookie: HeaderName | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(map(bool, (self.header, self.query, self.cookie))) > 1:
            raise ValueError("give only one of header, query and cookie")
        return self

    @property
    def place(self) -> tuple[str, str] | None:
        places = (("header", self.header), ("query", self.query), ("cookie", self.cookie))
        return next(((location, name) for location, name in places if name), None)


class Basic(Section):
    """HTTP Basic credentials."""

    username: str
    password: Secret


class OAuthClient(Section):
    """An OAuth client that fetches tokens for a service."""

    token_url: Url | None = None
    client_id: str
    client_secret: Secret
    client_auth: Literal["basic", "body"] = "basic"
    scopes: Words = ()
    audience: str | None = None


class TokenExchange(OAuthClient):
    """An OAuth client that trades the user's token for a service's."""

    flow: Literal["rfc8693", "on_behalf_of"] = "rfc8693"

    @model_validator(mode="before")
    @classmethod
    def _entra_takes_the_secret_in_the_body(cls, data: Any) -> Any:
        on_behalf_of = isinstance(data, dict) and data.get("flow") == "on_behalf_of"
        return {"client_auth": "body", **data} if on_behalf_of else data

    @model_validator(mode="after")
    def _entra_names_the_service_by_scopes(self) -> Self:
        if self.flow == "on_behalf_of" and (self.audience or not self.scopes):
            raise ValueError("on_behalf_of takes no `audience`, and needs `scopes`, such as api://SERVICE/.default")
        return self


class ServiceAuth(Section):
    """The credentials that a service is called with."""

    bearer: Secret | None = None
    basic: Basic | None = None
    oauth2: OAuthClient | None = None
    api_key: (
        Annotated[ApiKey, BeforeValidator(lambda key: {"value": key} if isinstance(key, str | int) else key)] | None
    ) = None
    schemes: dict[str, Secret] = {}
    """Keys by the name of the document's security scheme, for services that want several."""
    headers: dict[HeaderName, Secret] = {}
    token_exchange: TokenExchange | None = None
    forward_user_token: bool = False

    @property
    def needs_user_token(self) -> bool:
        return self.forward_user_token or self.token_exchange is not None

    @model_validator(mode="after")
    def _one_way_for_the_user(self) -> Self:
        if self.token_exchange and (self.forward_user_token or not self.token_exchange.token_url):
            raise ValueError("token_exchange needs a token_url, and excludes forward_user_token")
        return self


class Constant(Section):
    """A bound value that is the same for every caller. It is wrapped, so that a misspelt source is never sent."""

    value: JsonValue

    @model_validator(mode="after")
    def _has_a_value(self) -> Self:
        if self.value in (None, ""):
            raise ValueError("`value` is empty")
        return self


def _source(source: str) -> str:
    if not re.fullmatch(r"user|tenant|agent|conversation|claims\..+", source):
        raise ValueError("expected user, tenant, agent, conversation or claims.NAME; write a constant as {value: ...}")
    return source


Binding = Annotated[
    Annotated[str, AfterValidator(_source), Tag("(word)")] | Annotated[Constant, Tag("(constant)")],
    Discriminator(lambda value: "(constant)" if isinstance(value, dict | Constant) else "(word)"),
]


class ServicePolicy(Outbound):
    """What a service and a namespace of discovered services can both be given."""

    poll: Seconds = 30
    include: Selector | None = None
    exclude: Selector | None = None
    tools: dict[str, ToolSettings] = {}
    auth: ServiceAuth = Field(default_factory=ServiceAuth)
    tls: Tls | None = None
    roles: Words = ()
    bind: dict[str, Binding] = {}
    approval: Approval = "writes"
    failed_when: FailedWhen = None
    idempotent: bool = False
    timeout: Seconds = 30
    connect_timeout: Seconds = 5
    read_timeout: Seconds | None = None
    retries: NonNegativeInt = 2
    max_concurrency: PositiveInt = 64
    max_reply_size: Bytes = 16 * 1024**2
    paging: PagingSetting = Field(default_factory=Paging)
    wait: WaitSetting | None = None
    cache: Seconds | None = None
    mock: bool = False

    @property
    def caches(self) -> bool:
        return bool(self.cache or any(tool.cache for tool in self.tools.values()))


class TenantEntry(Section):
    """The keys that replace a service's own for one tenant's callers. Each kind of service adds its address."""

    auth: ServiceAuth = Field(default_factory=ServiceAuth)
    tls: Tls | None = None
    audience: Annotated[str, Field(min_length=1)] | None = None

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
    tenants: Mapping[str, TenantEntry] = {}
    tenants_only: bool = False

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
