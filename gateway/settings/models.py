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
    """The limit on output is sent in this field. OpenAI and Azure get `max_completion_tokens`."""
    key_header: str | None = None
    """The key is sent in this header, in place of the API's own. Azure gets `api-key`."""
    stream_usage: bool = True
    """Requests carry `stream_options`. This is false for Mistral."""
    max_tools: PositiveInt = 128
    """The server takes this many tools. Gemini takes 512."""
    max_description: PositiveInt | None = None
    """A tool's description may have this many characters. OpenAI and Azure take 1,024."""
    schema_subset: bool = False
    """Schemas are reduced to what Gemini reads."""
    needs_reasoning: bool = False
    """Every assistant turn is sent with `reasoning_content`, as DeepSeek and Kimi demand."""
    needs_signature: bool = False
    """Calls that Gemini did not make are sent with Google's stand-in signature."""
    encrypted_reasoning: bool = True
    """The Responses API is asked for encrypted reasoning. This is false for GPT-4 and earlier."""
    tagged_calls: bool = False
    """`<tool_call>` tags in the text, with JSON or the XML of Qwen3-Coder or GLM, are read as calls, for a server
    without a tool parser. Text that the model merely quotes can then become a call."""
    starts_in_thought: bool = False
    """The text before `</think>` is taken as reasoning, for a Chat Completions server whose template writes the opening
    tag itself."""
    blank_reasoning: str = ""
    """With `needs_reasoning`, this text is sent for a turn that had no reasoning. Kimi gets one space."""
    late_signature: bool = False
    """A signature is expected after a call's arguments, as Gemini sends it."""
    numbered_ids: bool = False
    """Calls that the model did not make get ids such as `functions.get_order:0`, as Kimi demands."""
    alternating_roles: bool = False
    """An assistant's message is put between a tool's result and the user's next message, as Mistral demands."""
    buffers_calls: bool = False
    """The server is silent while the model writes a call, so the gateway waits as long as for a first token. Gemini,
    Grok and Ollama are recognised."""
    eager_arguments: bool = True
    """The Messages API is asked to stream arguments as they are written."""
    prompt_cache: bool = True
    """The Messages API is asked to cache the prompt."""
    images: bool = True
    """The model is sent pictures."""
    structured_output: Literal["always", "without_tools", "never"] = "without_tools"
    """This says when an answer's schema is sent in the API's own field. It is `always` for OpenAI's and Anthropic's
    hosts and models."""


class ModelSettings(Outbound):
    """One model: its API, address, credentials and limits."""

    api: Literal["openai-chat", "openai-responses", "anthropic", "text", "mock"] = "openai-chat"
    """The server speaks this API."""
    url: Url
    """This is the API's base. A bare host gets `/v1`, and a query such as `?api-version=` is kept."""
    name: str
    """The model has this name at its server."""
    script: Location | None = None
    """With `api: mock`, which needs no `url` or `name`, the model plays this file."""
    key: SecretStr | None = None
    """The gateway sends this API key. Give `key` or `key_file`, not both."""
    key_file: Location | None = None
    """The API key is read from this file for each request, so it can be rotated."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Requests carry these headers too. Like keys, their values are kept out of logs and errors."""
    proxy: Url | None = Field(default=None, repr=False)
    """Requests go through this HTTP proxy, in place of `network.proxy`."""
    context_window: PositiveInt = 8192
    """The model takes this many tokens. The room for tools, results and history follows from this number."""
    max_output_tokens: PositiveInt | None = None
    """A turn may have this many tokens, reasoning included. The default is a quarter of the window, and at most
    16,384."""
    max_turn_length: PositiveInt = 1_000_000
    """A turn is cut off at this many characters, even if the server does not keep to `max_output_tokens`."""
    params: dict[str, Any] = Field(default_factory=dict)
    """These fields are added to each request, such as `temperature` or `thinking`. `null` removes a field."""
    connect_timeout: Seconds = 10.0
    """Connecting may take this long."""
    first_token_timeout: Seconds = 300.0
    """The first token may take this long, since a local server may have to load the model. A server that sends each
    call whole may also be silent for this long."""
    stall_timeout: Seconds = 60.0
    """Once the model has begun to write, it may be silent for this long."""
    timeout: Seconds = 900.0
    """One attempt may take this long."""
    retries: NonNegativeInt = 2
    """A failed request to this model gets this many further attempts."""
    max_retry_wait: Seconds = 20.0
    """With a longer `Retry-After` than this, the gateway moves on to the next model."""
    quirks: Quirks = Quirks()
    """These keys say how the server departs from its API. One that is not set follows from the host and the model's
    name."""
    price: Price | None = None
    """These are the model's prices, with up to six decimals. Use one currency for all models."""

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
