"""The settings file as a whole."""

from collections.abc import Iterator

from pydantic import Field, NonNegativeInt, PositiveInt

from gateway.settings.agents import AgentSettings
from gateway.settings.base import Bytes, Location, Name, Seconds, Section
from gateway.settings.models import ModelSettings
from gateway.settings.services import ServiceSettings


class Limits(Section):
    body_size: Bytes = 8 * 1024**2
    message_length: PositiveInt = 32_000
    active_runs: PositiveInt = 1000


class Settings(Section):
    services: dict[Name, ServiceSettings] = {}
    models: dict[Name, ModelSettings] = {}
    agents: dict[Name, AgentSettings] = Field(default_factory=lambda: {"default": AgentSettings()})
    issuer: str = "toolway"
    data_dir: Location = Field(".toolway", validate_default=True)
    signing_key: Location | None = None
    approval_expiry: Seconds = 15 * 60
    max_resumes: NonNegativeInt = 5
    limits: Limits = Field(default_factory=Limits)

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
