"""The settings file as a whole."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    field_validator,
)

from gateway.settings.agents import AgentSettings
from gateway.settings.auth import AuthSettings
from gateway.settings.base import (
    Location,
    Name,
    Pattern,
    Seconds,
    Secret,
    Section,
    ShortFor,
    Url,
    Words,
    need_extra,
    one_or_many,
)
from gateway.settings.budgets import BudgetSettings
from gateway.settings.kubernetes import KubernetesSettings
from gateway.settings.limits import Limits, ScriptSettings
from gateway.settings.models import ModelSettings
from gateway.settings.network import NetworkSettings
from gateway.settings.sources import AnyService
from gateway.settings.storage import ArchiveSettings, AuditSettings, FileStorage
from gateway.settings.tools import ToolSettings
from gateway.settings.webhooks import Webhook

FUNCTIONS = "functions"
"""The service that `@gateway.tool` functions belong to."""


def _origin(origin: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+/?", origin.lower()):
        raise ValueError("expected an origin such as https://shop.example, with no path or wildcard")
    return origin.lower().rstrip("/")


def _public_url(url: str) -> str:
    parts = urlsplit(url)
    # It goes into headers, some of them in quotes.
    if "@" in parts.netloc or not re.fullmatch(r"[A-Za-z0-9._~%:/\[\]@+-]+", url):
        raise ValueError("expected an address such as https://gateway.example/prefix, in ASCII, with no user or query")
    host = parts.netloc.lower().removesuffix(":443" if parts.scheme == "https" else ":80")
    return f"{parts.scheme}://{host}{parts.path.rstrip('/')}"


def _server_url(schemes: tuple[str, ...], module: str, extra: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        if url.get_secret_value().partition("://")[0] not in schemes:
            raise ValueError(f"expected a URL that starts with {schemes[0]}://")
        need_extra(extra, module)
        return url

    return AfterValidator(check)


class Masking(Section):
    """The personal data that is replaced with placeholders."""

    kinds: Annotated[tuple[Literal["email", "phone", "card", "chinese_id"], ...], BeforeValidator(one_or_many)] = (
        "email",
        "phone",
        "card",
        "chinese_id",
    )
    """These built-in kinds of personal data are masked."""
    patterns: dict[Name, Pattern] = {}
    """Matches of these regular expressions are masked too. Each key names its placeholder."""


def on_or_off(value: object) -> object:
    return {} if value in (True, None) else None if value is False else value


class FunctionSettings(Section):
    """The modules that hold Python tools, and those tools' policy."""

    modules: Words = ()
    """The gateway imports these Python modules to find your tools."""
    tools: dict[str, ToolSettings] = {}
    """These settings apply to single functions, by name."""


class McpSettings(Section):
    """How tools are listed to MCP clients."""

    search_above: NonNegativeInt | None = None
    """With more tools than this, MCP clients get the search tools in place of the whole list."""
    code: bool = False
    """MCP clients may run scripts."""


Reader = Callable[[dict[Path, bytes]], "Settings"]
"""Notes each file that it reads in the mapping that it is given, even if it then fails."""


@dataclass(frozen=True)
class Origin:
    """Where the settings were read, so that they can be read again."""

    name: str = "the program"
    folder: Path = Path()
    file: Path | None = None
    content: bytes = field(default=b"", repr=False, compare=False)
    reread: Reader | None = field(default=None, compare=False)
    """Reads `file` as it now is."""
    files: Mapping[Path, bytes] = field(default_factory=dict, repr=False, compare=False)
    """The secrets and certificates that the settings name, as they were read."""
    refill: Reader | None = field(default=None, repr=False, compare=False)
    """Gives these same settings, with `files` as they now are."""


class Settings(Section):
    """Everything that an operator can set."""

    # It comes first, since the sections that follow are given it.
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    """Outbound requests use this proxy and trust this certificate authority."""
    services: dict[Name, AnyService] = {}
    """The gateway makes tools from these services. A service's name is also the audience of its signed tokens."""
    kubernetes: KubernetesSettings | None = None
    """The gateway finds further services in a cluster, by their annotations."""
    models: dict[Name, ModelSettings] = {}
    """Agents choose among these language models by name."""
    agents: dict[Name, AgentSettings] = Field(default_factory=lambda: {"default": AgentSettings()})
    """Users talk to these agents. Without this key there is one agent, named `default`."""
    auth: AuthSettings | None = None
    """Callers prove who they are in these ways. Without this key, the gateway serves loopback only."""
    public_url: Annotated[Url, AfterValidator(_public_url)] | None = None
    """Clients reach the gateway at this address, with any path prefix. Every link that the gateway gives out begins
    with it."""
    cors_origins: Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], BeforeValidator(one_or_many)] = ()
    """Pages from these origins, such as `https://shop.example`, may call the gateway. Wildcards are not allowed."""
    refuse_messages: Annotated[tuple[Pattern, ...], BeforeValidator(one_or_many)] = ()
    """A message that contains a match of one of these regular expressions gets 422."""
    metrics_token: Secret | None = None
    """`/metrics` demands this bearer token. Without one, the route is open to all."""
    store: Annotated[Secret, _server_url(("postgresql", "postgres"), "psycopg", "postgres")] | None = None
    """State lives in PostgreSQL at this `postgresql://` URL, which needs the `postgres` extra. By default it lives in
    SQLite, in `data_dir`."""
    redis: Annotated[Secret, _server_url(("redis", "rediss"), "redis", "redis")] | None = None
    """Replicas share rate limits and the clearing of caches through this `redis://` or `rediss://` URL, which needs the
    `redis` extra."""
    files: Annotated[FileStorage | None, BeforeValidator(ShortFor("url"))] = None
    """The content of files goes to this object storage, and by default to the store. Text alone is taken as the
    `url`."""
    retention: Seconds | None = None
    """Idle conversations and log rows are deleted at this age. By default they stay for ever."""
    audit: AuditSettings = Field(default_factory=AuditSettings)
    """The records of writes and decisions can outlast their conversations."""
    archive: ArchiveSettings | None = None
    """Old conversations and log rows move out of the store, into an archive."""
    mask: Annotated[Masking | None, BeforeValidator(on_or_off)] = None
    """Personal data in results is replaced with placeholders. `true` masks all the built-in kinds."""
    prefer_recent_tools: bool = False
    """In a search for tools, recent success in the tenant breaks ties."""
    mcp: McpSettings = Field(default_factory=McpSettings)
    """These keys shape what the gateway offers to MCP clients."""
    scripts: ScriptSettings = Field(default_factory=ScriptSettings)
    """These limits apply to each script that a model writes."""
    functions: FunctionSettings = Field(default_factory=FunctionSettings)
    """Your own Python functions can be tools."""
    hooks: Words = ()
    """The gateway loads these hook classes, each given as `MODULE:CLASS`."""
    webhooks: tuple[Webhook, ...] = ()
    """The gateway sends signed notifications to these receivers."""
    issuer: str = "toolway"
    """Signed requests carry this name as their `iss` claim."""
    data_dir: Location = Field(".toolway", validate_default=True)
    """This folder holds the SQLite store, the signing key and the last good copy of each document."""
    signing_key: Location | None = None
    """This PEM file holds the P-256 private keys that sign requests. By default a key is made in `data_dir` at the
    first start."""
    approval_expiry: Seconds = 15 * 60
    """A held call waits this long for a decision, unless its rule has `expires`."""
    max_resumes: NonNegativeInt = 5
    """An interrupted run is resumed this many times in a row without making progress."""
    limits: Limits = Field(default_factory=Limits)
    """These keys limit how much callers may ask of the gateway."""
    budgets: BudgetSettings = Field(default_factory=BudgetSettings)
    """These keys limit what users and tenants may spend on models."""

    _origin: Origin = PrivateAttr(default_factory=Origin)

    @field_validator("auth", mode="before")
    @classmethod
    def _empty_is_not_absent(cls, auth: Any) -> Any:
        return {} if auth is None else auth

    @field_validator("services", "models", "kubernetes", "auth", "webhooks")
    @classmethod
    def _hand_on_the_network(cls, section: Any, info: ValidationInfo) -> Any:
        if section is None or (network := info.data.get("network")) is None:
            return section
        if isinstance(section, dict):
            return {name: each.on(network) for name, each in section.items()}
        return tuple(each.on(network) for each in section) if isinstance(section, tuple) else section.on(network)

    @field_validator("archive")
    @classmethod
    def _comes_before_retention(cls, archive: ArchiveSettings | None, info: ValidationInfo) -> ArchiveSettings | None:
        audit = info.data.get("audit") or AuditSettings()
        for name, retention in {"retention": info.data.get("retention"), "audit.retention": audit.retention}.items():
            if archive and retention and retention <= archive.after:
                raise ValueError(f"`{name}` would delete everything before `after`: make it longer, or leave it out")
        return archive

    @field_validator("webhooks")
    @classmethod
    def _each_receiver_once(cls, webhooks: tuple[Webhook, ...]) -> tuple[Webhook, ...]:
        if len({each.url for each in webhooks}) < len(webhooks):
            raise ValueError("two entries have the same `url`: list all of its `events` in one")
        return webhooks

    @property
    def public_origin(self) -> str | None:
        return self.public_url and "/".join(self.public_url.split("/")[:3])

    @property
    def counts_in_memory(self) -> bool:
        """Whether this gateway keeps state that replicas would have to share."""
        namespaces = self.kubernetes.namespaces.values() if self.kubernetes else ()
        caches = any(policy.caches for policy in (*self.services.values(), *namespaces))
        return self.redis is None and bool(self.limits.per_user or self.limits.per_tenant or caches)

    @property
    def origin(self) -> Origin:
        """Where these settings came from, and how to read them again."""
        return self._origin

    def with_origin(self, origin: Origin) -> Self:
        copy = self.model_copy()
        copy._origin = origin
        return copy

    def agent(self, name: str | None) -> AgentSettings:
        """Direct calls, and runs whose agent has left the settings, get the defaults."""
        return self.agents.get(name or "") or AgentSettings()

    def models_of(self, agent: AgentSettings) -> tuple[str, ...]:
        return agent.model or (("default",) if "default" in self.models else ())

    def missing_prices(self) -> Iterator[str]:
        """A model with no price would be free under a budget of cost."""
        if budget := next((name for name, allowance in self.budgets.allowances.items() if allowance.cost), None):
            for name, model in self.models.items():
                if model.price is None:
                    yield f"models.{name}.price: budgets.{budget}.cost needs a price for every model, even if it is 0"

    def dangling_names(self) -> Iterator[str]:
        if FUNCTIONS in self.services:
            yield f"services.{FUNCTIONS}: this name is kept for Python functions"
        for name, agent in self.agents.items():
            for model in agent.model:
                if model not in self.models:
                    yield f"agents.{name}.model: there is no model named {model!r}"
            if any(self.models[model].script for model in agent.model[1:] if model in self.models):
                yield f"agents.{name}.model: a mock model cannot stand in for another"
            if agent.shadow and agent.shadow.agent not in self.agents:
                yield f"agents.{name}.shadow.agent: there is no agent named {agent.shadow.agent!r}"
            elif agent.shadow and agent.shadow.agent == name:
                yield f"agents.{name}.shadow.agent: an agent cannot be its own shadow; name another"
            for service in agent.services or ():
                if service in (*self.services, FUNCTIONS) or (self.kubernetes and self.kubernetes.could_find(service)):
                    continue
                forms = "; a discovered one is SERVICE.NAMESPACE or '*.NAMESPACE', in one of kubernetes.namespaces"
                hint = forms if self.kubernetes or "." in service else ""
                yield f"agents.{name}.services: there is no service named {service!r}{hint}"
