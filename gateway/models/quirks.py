"""What known providers need, by host and by model name."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from gateway.settings.models import ModelSettings, Quirks

# Each row: a pattern for the host, a pattern for the model's name, and what holds where both match.
_KNOWN: list[tuple[str, str, dict[str, Any]]] = [
    (
        r"(^|\.)api\.openai\.com$",
        "",
        {"output_limit_field": "max_completion_tokens", "max_description": 1024},
    ),
    (
        r"\.(openai|cognitiveservices)\.azure\.(com|us|cn)$",
        "",
        {"output_limit_field": "max_completion_tokens", "max_description": 1024, "key_header": "api-key"},
    ),
    ("", r"^(gpt-[5-9]|o[1-9]\b)", {"output_limit_field": "max_completion_tokens"}),
    ("", r"^gpt-[34]", {"encrypted_reasoning": False}),
    (r"\.googleapis\.com$", "gemini", {"needs_signature": True}),
    ("", "gemini", {"schema_subset": True, "max_tools": 512}),
    (r"(^|\.)deepseek\.com$", "", {"needs_reasoning": True}),
    (r"(^|\.)mistral\.ai$", "", {"stream_usage": False}),
]


def quirks_of(settings: ModelSettings) -> Quirks:
    stated = settings.quirks
    return _quirks(settings.url, settings.name, **{name: getattr(stated, name) for name in stated.model_fields_set})


@lru_cache(maxsize=256)
def _quirks(url: str, model: str, **stated: Any) -> Quirks:
    host = urlsplit(url).hostname or ""
    found: dict[str, Any] = {}
    for host_pattern, name_pattern, quirks in _KNOWN:
        if re.search(host_pattern, host) and re.search(name_pattern, model.lower()):
            found |= quirks
    return Quirks(**found | stated)
