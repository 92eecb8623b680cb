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
    ShortFor,
    Template,
    Templates,
    Url,
    Words,
    one_or_many,
)
from gateway.settings.network import Outbound, Tls

LONGEST_WAIT_SECONDS = 90 * 86400
BINDING_SOURCE = r"user|tenant|agent|conversation|claims\..+"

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
    """These globs are matched against an operation's tags. A gRPC method's tag is its service's name."""
    paths: Words = ()
    """These globs are matched against the path, which is `/package.Service/Method` for gRPC and the topic for Kafka."""
    methods: Words = ()
    """These globs are matched against the method, which is `RPC` for gRPC and `SEND` for Kafka."""
    names: Words = ()
    """These globs are matched against the tool's name, and against `METHOD /path`."""


class ApprovalRule(Section):
    """When a call is held, and who may approve it."""

    when: Annotated[str, AfterValidator(_condition)] | None = None
    """The rule applies if this condition on the arguments, or on their running totals, is true or cannot be judged.
    Without a condition it always applies."""
    roles: Words = ()
    """The approver needs one of these roles. Everyone in the tenant who has one sees the call."""
    second_person: bool = False
    """The requester cannot approve. Without `roles`, anyone else in the tenant who may use the tool sees the call and
    can approve it."""
    expires: Annotated[Seconds, Field(le=LONGEST_WAIT_SECONDS)] | None = None
    """The call waits this long, and at most `90d`. By default `approval_expiry` applies."""


def one_or_many_rules(value: object) -> object:
    return [value] if isinstance(value, dict) else value


Approval = Annotated[
    Annotated[Literal["writes", "never", "always"], Tag("(word)")]
    | Annotated[
        tuple[ApprovalRule, ...],
        BeforeValidator(one_or_many_rules),
        Field(min_length=1),
        Tag("(rules)"),
    ],
    Discriminator(lambda value: "(rules)" if isinstance(value, dict | list | tuple) else "(word)"),
]


class Paging(Section):
    """How a list is paged, where that is not recognised. Fields of the reply are dotted paths."""

    items: str | None = None
    """The list is at this dotted path in the reply."""
    next: str | None = None
    """The next page's URL or cursor is at this dotted path."""
    more: str | None = None
    """The flag at this dotted path is true while there are more pages."""
    total: str | Literal[False] | None = None
    """The number of items on all pages is at this dotted path. `false` says that the service's count is wrong."""
    cursor: str | None = None
    """This argument takes the cursor. With `cursor`, `page` or `offset`, links are not followed."""
    page: str | None = None
    """This argument takes the page number."""
    offset: str | None = None
    """This argument takes the number of items to skip."""
    first_page: Literal[0, 1] | None = None
    """The first page has this number. Without it, finding out can cost a request."""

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
    """The gateway polls this read, which needs no prefix if it is of the same service. By default it polls the reply's
    `Location`."""
    arguments: Annotated[dict[str, JsonValue], AfterValidator(_about_the_acceptance)] = {}
    """The polled tool gets these arguments. They are templates over the first reply's `result`, `status` and `headers`,
    and the call's own `arguments`."""
    until: JobCondition | None = None
    """This condition on a poll's `result` and `status` is true once the job has ended. A `tool` needs one; otherwise
    the usual words for a job's state are recognised."""
    failed_when: JobCondition | None = None
    """This condition is true if the job has failed. By default the usual words are recognised."""
    timeout: Seconds = 300
    """The job is followed for this long after it was accepted."""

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
    """This write compensates the call. It needs no prefix if it is of the same service."""
    arguments: Templates = {}
    """These are templates over the call's own arguments, bound ones included, and its `result`, `status`, `headers` and
    a job's `receipt`."""


Safeguard = Literal["approval", "roles", "bind", "secret", "effect"]


class ToolSettings(Section):
    """What an operator changes about one tool."""

    name: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")] | None = None
    """The tool gets this name."""
    description: str | None = None
    """The model reads this description in place of the document's."""
    hidden: bool = False
    """The tool is not offered."""
    effect: Literal["read", "write"] | None = None
    """This says whether a call reads or writes. By default GET, HEAD, OPTIONS and QUERY are reads."""
    timeout: Seconds | None = None
    """This replaces the service's `timeout`."""
    roles: Words = ()
    """The caller needs one of these roles, as well as one of the service's."""
    approval: Approval | None = None
    """This replaces the service's `approval`."""
    confirm: Template | None = None
    """The approver reads this sentence, which is a Jinja template over the arguments."""
    failed_when: FailedWhen = None
    """This replaces the service's `failed_when`, and `false` turns it off."""
    fields: Words = ()
    """Only these dotted paths of the result are kept. A path starts at the top of the reply, and looks through
    lists."""
    paging: PagingSetting | None = None
    """This replaces the service's `paging`."""
    wait: WaitSetting | None = None
    """This replaces the service's `wait`, and `false` turns it off. If it names a `tool`, it applies to every
    successful reply."""
    undo: UndoSettings | None = None
    """This call compensates the write, when an atomic plan fails or a user asks for it."""
    secret: Words = ()
    """The values of these arguments are never logged or shown."""
    cache: Seconds | None = None
    """This replaces the service's `cache`."""
    replaces: Annotated[str, Field(min_length=1)] | None = None
    """Users get this tool in place of the named tool of the same service."""
    share: Annotated[float, Field(ge=0, le=1)] = 1
    """This share of users, from 0 to 1, gets the tool in place of the one that it `replaces`."""
    sheds: Annotated[tuple[Safeguard, ...], BeforeValidator(one_or_many)] = ()
    """The tool is meant to go without these safeguards of the one that it `replaces`."""

    @model_validator(mode="after")
    def _of_a_replacement(self) -> Self:
        if self.replaces is None and (self.share != 1 or self.sheds):
            raise ValueError("`share` and `sheds` need the tool that this one `replaces`")
        return self


class ApiKey(Section):
    """A service's API key, and where in a request it goes."""

    value: Secret
    """This is the key itself."""
    header: HeaderName | None = None
    """The key goes in this header, whatever the document says. Give only one of `header`, `query` and `cookie`."""
    query: str | None = None
    """The key goes in this query parameter."""
    cookie: HeaderName | None = None
    """The key goes in this cookie."""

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
    """The gateway signs in as this user."""
    password: Secret
    """This is that user's password."""


class OAuthClient(Section):
    """An OAuth client that fetches tokens for a service."""

    token_url: Url | None = None
    """Tokens are fetched here. Only `oauth2` on an OpenAPI service may leave it out, to use the document's
    `tokenUrl`."""
    client_id: str
    """The gateway has this id at the token endpoint."""
    client_secret: Secret
    """This is the client's secret."""
    client_auth: Literal["basic", "body"] = "basic"
    """The client's id and secret travel as HTTP Basic credentials, or in the request's body."""
    scopes: Words = ()
    """The gateway asks for these scopes."""
    audience: str | None = None
    """The gateway asks for a token for this audience."""


class TokenExchange(OAuthClient):
    """An OAuth client that trades the user's token for a service's."""

    flow: Literal["rfc8693", "on_behalf_of"] = "rfc8693"
    """`on_behalf_of` is Microsoft Entra's flow. It needs `scopes`, takes no `audience`, and makes `body` the default of
    `client_auth`."""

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
    """This token is sent as `Authorization: Bearer`."""
    basic: Basic | None = None
    """These credentials are sent as `Authorization: Basic`."""
    oauth2: OAuthClient | None = None
    """The gateway fetches a token with these client credentials, and sends it as `Authorization: Bearer`."""
    api_key: Annotated[ApiKey, BeforeValidator(ShortFor("value"))] | None = None
    """This key goes where the document says, or else in `X-API-Key`. Text alone is taken as the `value`."""
    schemes: dict[str, Secret] = {}
    """These keys are named after the document's security schemes, for a service that wants several."""
    headers: dict[HeaderName, Secret] = {}
    """These headers are always sent."""
    token_exchange: TokenExchange | None = None
    """The gateway trades the token of a caller who signed in with OIDC for one that is meant for the service."""
    forward_user_token: bool = False
    """The token of a caller who signed in with OIDC is sent as it is. An MCP client's token never is."""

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
