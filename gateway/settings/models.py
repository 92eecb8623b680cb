"""The `models` section."""

import re
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, SecretStr, field_validator, model_validator

from gateway.settings.base import Location, Seconds, Section, Url
from gateway.settings.budgets import Price
from gateway.settings.network import Outbound

# `params` cannot replace what the gateway's reading of the reply depends on.
_OWN_PARAMS = {"model", "messages", "input", "instructions", "system", "tools", "stream", "n"}


class Quirks(Section):
    """How a server departs from its API. What is not set here follows from its host and the model's name."""

    output_limit_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    key_header: str | None = None
    stream_usage: bool = True
    max_tools: PositiveInt = 128
    max_description: PositiveInt | None = None
    schema_subset: bool = False
    needs_reasoning: bool = False
    needs_signature: bool = False
    encrypted_reasoning: bool = True
    tagged_calls: bool = False
    starts_in_thought: bool = False
    blank_reasoning: str = ""
    late_signature: bool = False
    numbered_ids: bool = False
    alternating_roles: bool = False
    buffers_calls: bool = False
    eager_arguments: bool = True
    prompt_cache: bool = True
    images: bool = True
    structured_output: Literal["always", "without_tools", "never"] = "without_tools"


class ModelSettings(Outbound):
    """One model: its API, address, credentials and limits."""

    api: Literal["openai-chat", "openai-responses", "anthropic", "text", "mock"] = "openai-chat"
    url: Url
    name: str
    script: Location | None = None
    key: SecretStr | None = None
    key_file: Location | None = None
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    proxy: Url | None = Field(default=None, repr=False)
    context_window: PositiveInt = 8192
    max_output_tokens: PositiveInt | None = None
    max_turn_length: PositiveInt = 1_000_000
    """In characters, for a server that does not keep to `max_output_tokens`."""
    params: dict[str, Any] = Field(default_factory=dict)
    connect_timeout: Seconds = 10.0
    first_token_timeout: Seconds = 300.0
    """Long, because a local server loads the model on the first request."""
    stall_timeout: Seconds = 60.0
    timeout: Seconds = 900.0
    retries: NonNegativeInt = 2
    max_retry_wait: Seconds = 20.0
    quirks: Quirks = Quirks()
    price: Price | None = None

    @property
    def output_tokens(self) -> int:
        """The part of the window that is kept for the model's reply."""
        return self.max_output_tokens or min(self.context_window // 4, 16384)

    def within(self, window: int) -> Self:
        """The same model with a smaller window. The reply keeps its share of it, and at least a quarter."""
        share = max(window // 4, self.output_tokens * window // self.context_window, 1)
        return self.model_copy(update={"context_window": window, "max_output_tokens": min(self.output_tokens, share)})

    @model_validator(mode="before")
    @classmethod
    def _a_mock_has_no_server(cls, data: Any) -> Any:
        is_mock = isinstance(data, dict) and data.get("api") == "mock"
        return {"url": "http://mock.invalid", "name": "mock", **data} if is_mock else data

    @field_validator("params")
    @classmethod
    def _leave_own_params(cls, params: dict[str, Any]) -> dict[str, Any]:
        if taken := sorted(_OWN_PARAMS & params.keys()):
            raise ValueError(f"the gateway sets {', '.join(taken)} itself")
        return params

    @field_validator("headers")
    @classmethod
    def _sendable_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not value.get_secret_value().strip().isprintable():
                raise ValueError(f"{name!r} cannot be sent as a header")
        return headers

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.api == "mock") != (self.script is not None):
            raise ValueError("`api: mock` and `script` go together")
        if self.key and self.key_file:
            raise ValueError("set key or key_file, not both")
        if self.max_output_tokens and self.max_output_tokens >= self.context_window:
            raise ValueError("max_output_tokens leaves no room for the prompt in context_window")
        return self
