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
    PositiveInt,
    PrivateAttr,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gateway.settings.agents import AgentSettings
from gateway.settings.auth import AuthSettings
from gateway.settings.base import (
    Bytes,
    Location,
    Name,
    Pattern,
    Seconds,
    Secret,
    Section,
    Url,
    Words,
    need_extra,
    one_or_many,
)
from gateway.settings.budgets import BudgetSettings
from gateway.settings.kubernetes import KubernetesSettings
from gateway.settings.models import ModelSettings
from gateway.settings.network import NetworkSettings
from gateway.settings.services import ToolSettings
from gateway.settings.sources import AnyService
from gateway.settings.webhooks import Webhook

FUNCTIONS = "functions"
"""The service that `@gateway.tool` functions belong to."""


def _rate(rate: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]*/(second|minute|hour|day)", rate):
        raise ValueError("expected a rate such as 60/minute: per second, minute, hour or day")
    return rate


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


class Limits(Section):
    """How much callers may ask of the gateway."""

    per_user: Annotated[str, AfterValidator(_rate)] | None = None
    per_tenant: Annotated[str, AfterValidator(_rate)] | None = None
    body_size: Bytes = 8 * 1024**2
    bytes_in_flight: Bytes = 32 * 1024**2
    file_size: Bytes = 256 * 1024**2
    file_expiry: Seconds = 24 * 3600
    message_length: PositiveInt = 32_000
    active_runs: PositiveInt = 1000
    queue_time: Seconds = 5
    active_shadows: PositiveInt = 8


def _bucket_url(url: str) -> str:
    if not re.match(r"(s3|gs|az)://[^/@:]+(/|$)|file:///", url):
        raise ValueError("expected s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or file:///FOLDER")
    return url


_StorageOptions = dict[str, Annotated[Secret, BeforeValidator(lambda it: str(it).lower() if type(it) is bool else it)]]


def _check_options(url: str, options: _StorageOptions) -> None:
    if options and url.startswith("file:"):
        raise ValueError("a folder takes no options")


class FileStorage(Section):
    """The object storage that holds the content of files."""

    url: Annotated[str, AfterValidator(_bucket_url)]
    options: _StorageOptions = {}

    @model_validator(mode="after")
    def _a_folder_has_no_options(self) -> Self:
        _check_options(self.url, self.options)
        return self


class AuditSettings(Section):
    """How long the records of writes and decisions stay, and what they keep once their conversation is gone."""

    keep_arguments: bool = False
    retention: Seconds | None = None


def _folder_or_bucket(place: str, info: ValidationInfo) -> str:
    if "://" in place:
        return _bucket_url(place)
    return Path(info.context["folder"] if info.context else "", Path(place).expanduser()).absolute().as_uri()


class ArchiveSettings(Section):
    """Where old conversations and log rows go, and at what age."""

    to: Annotated[
        str,
        Field(min_length=1),
        BeforeValidator(lambda it: str(it) if isinstance(it, Path) else it),
        AfterValidator(_folder_or_bucket),
    ]
    after: Seconds = 90 * 86400
    options: _StorageOptions = {}

    @property
    def storage(self) -> FileStorage:
        return FileStorage.model_construct(url=self.to, options=self.options)

    @model_validator(mode="after")
    def _is_storage(self) -> Self:
        _check_options(self.to, self.options)
        return self


class Masking(Section):
    """The personal data that is replaced with placeholders."""

    kinds: Annotated[tuple[Literal["email", "phone", "card", "chinese_id"], ...], BeforeValidator(one_or_many)] = (
        "email",
        "phone",
        "card",
        "chinese_id",
    )
    patterns: dict[Name, Pattern] = {}


class FunctionSettings(Section):
    """The modules that hold Python tools, and those tools' policy."""

    modules: Words = ()
    tools: dict[str, ToolSettings] = {}


class McpSettings(Section):
    """How tools are listed to MCP clients."""

    search_above: NonNegativeInt | None = None
    """With more tools than this, clients get the search tools instead."""
    code: bool = False


class ScriptSettings(Section):
    """What one script may use."""

    cpu_time: Seconds = 10
    timeout: Seconds = 120
    memory: Bytes = 256 * 1024**2
    calls: PositiveInt = 2000
    read_size: Bytes = 32 * 1024**2
    result_size: Bytes = 1024**2
    workers: PositiveInt = 4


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
    services: dict[Name, AnyService] = {}
    kubernetes: KubernetesSettings | None = None
    models: dict[Name, ModelSettings] = {}
    agents: dict[Name, AgentSettings] = Field(default_factory=lambda: {"default": AgentSettings()})
    auth: AuthSettings | None = None
    public_url: Annotated[Url, AfterValidator(_public_url)] | None = None
    cors_origins: Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], BeforeValidator(one_or_many)] = ()
    refuse_messages: Annotated[tuple[Pattern, ...], BeforeValidator(one_or_many)] = ()
    metrics_token: Secret | None = None
    store: Annotated[Secret, _server_url(("postgresql", "postgres"), "psycopg", "postgres")] | None = None
    redis: Annotated[Secret, _server_url(("redis", "rediss"), "redis", "redis")] | None = None
    files: Annotated[FileStorage | None, BeforeValidator(lambda it: {"url": it} if isinstance(it, str) else it)] = None
    retention: Seconds | None = None
    audit: AuditSettings = Field(default_factory=AuditSettings)
    archive: ArchiveSettings | None = None
    mask: Annotated[
        Masking | None,
        BeforeValidator(lambda value: {} if value in (True, None) else None if value is False else value),
    ] = None
    prefer_recent_tools: bool = False
    mcp: McpSettings = Field(default_factory=McpSettings)
    scripts: ScriptSettings = Field(default_factory=ScriptSettings)
    functions: FunctionSettings = Field(default_factory=FunctionSettings)
    hooks: Words = ()
    webhooks: tuple[Webhook, ...] = ()
    issuer: str = "toolway"
    data_dir: Location = Field(".toolway", validate_default=True)
    signing_key: Location | None = None
    approval_expiry: Seconds = 15 * 60
    max_resumes: NonNegativeInt = 5
    limits: Limits = Field(default_factory=Limits)
    budgets: BudgetSettings = Field(default_factory=BudgetSettings)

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
