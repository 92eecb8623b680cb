"""The settings file as a whole."""

import importlib.util
import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    field_validator,
)

from gateway.settings.agents import AgentSettings
from gateway.settings.auth import AuthSettings
from gateway.settings.base import Bytes, Location, Name, Pattern, Seconds, Secret, Section, one_or_many
from gateway.settings.models import ModelSettings
from gateway.settings.services import ServiceSettings


def _rate(rate: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]*/(second|minute|hour|day)", rate):
        raise ValueError("expected a rate such as 60/minute: per second, minute, hour or day")
    return rate


def _origin(origin: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/*\s]+/?", origin.lower()):
        raise ValueError("expected an origin such as https://shop.example, with no path or wildcard")
    return origin.lower().rstrip("/")


def _server_url(schemes: tuple[str, ...], module: str, extra: str) -> AfterValidator:
    def check(url: SecretStr) -> SecretStr:
        if url.get_secret_value().partition("://")[0] not in schemes:
            raise ValueError(f"expected a URL that starts with {schemes[0]}://")
        if importlib.util.find_spec(module) is None:
            raise ValueError(f"this needs the `{extra}` extra: pip install '.[{extra}]'")
        return url

    return AfterValidator(check)


class Limits(Section):
    per_user: Annotated[str, AfterValidator(_rate)] | None = None
    per_tenant: Annotated[str, AfterValidator(_rate)] | None = None
    body_size: Bytes = 8 * 1024**2
    message_length: PositiveInt = 32_000
    active_runs: PositiveInt = 1000


class Settings(Section):
    services: dict[Name, ServiceSettings] = {}
    models: dict[Name, ModelSettings] = {}
    agents: dict[Name, AgentSettings] = Field(default_factory=lambda: {"default": AgentSettings()})
    auth: AuthSettings | None = None
    cors_origins: Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...], BeforeValidator(one_or_many)] = ()
    refuse_messages: Annotated[tuple[Pattern, ...], BeforeValidator(one_or_many)] = ()
    store: Annotated[Secret, _server_url(("postgresql", "postgres"), "psycopg", "postgres")] | None = None
    redis: Annotated[Secret, _server_url(("redis", "rediss"), "redis", "redis")] | None = None
    retention: Seconds | None = None
    issuer: str = "toolway"
    data_dir: Location = Field(".toolway", validate_default=True)
    signing_key: Location | None = None
    approval_expiry: Seconds = 15 * 60
    max_resumes: NonNegativeInt = 5
    limits: Limits = Field(default_factory=Limits)

    _origin: str = PrivateAttr("the program")

    @field_validator("auth", mode="before")
    @classmethod
    def _empty_is_not_absent(cls, auth: Any) -> Any:
        return {} if auth is None else auth

    @property
    def counts_in_memory(self) -> bool:
        """Whether this gateway keeps state that replicas would have to share."""
        return self.redis is None and bool(self.limits.per_user or self.limits.per_tenant)

    @property
    def origin(self) -> str:
        """Where these settings came from, for the log of changes."""
        return self._origin

    def models_of(self, agent: AgentSettings) -> tuple[str, ...]:
        return agent.model or (("default",) if "default" in self.models else ())

    def dangling_names(self) -> Iterator[str]:
        for name, agent in self.agents.items():
            for model in agent.model:
                if model not in self.models:
                    yield f"agents.{name}.model: there is no model named {model!r}"
            for service in agent.services or ():
                if service not in self.services:
                    yield f"agents.{name}.services: there is no service named {service!r}"
