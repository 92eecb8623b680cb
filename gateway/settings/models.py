"""The `models` section."""

from typing import Any, Literal

from pydantic import PositiveInt, SecretStr

from gateway.settings.base import Section, Url


class ModelSettings(Section):
    api: Literal["openai-chat"] = "openai-chat"
    url: Url
    name: str
    key: SecretStr | None = None
    context_window: PositiveInt = 8192
    max_output_tokens: PositiveInt | None = None
    params: dict[str, Any] = {}

    @property
    def output_tokens(self) -> int:
        """The part of the window that is kept for the model's reply."""
        return self.max_output_tokens or min(self.context_window // 4, 16384)
