"""What known providers need, by host, by model name, and by the refusals that give them away."""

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
    (r"(^|\.)api\.(openai|anthropic)\.com$|\.openai\.azure\.(com|us|cn)$", "", {"structured_output": "always"}),
    ("", r"^(openai/|anthropic/)?(gpt-[4-9]|o[1-9]\b|claude)", {"structured_output": "always"}),
    ("", r"^gpt-[34]", {"encrypted_reasoning": False}),
    (r"\.googleapis\.com$", "gemini", {"needs_signature": True}),
    ("", "gemini", {"schema_subset": True, "max_tools": 512, "late_signature": True}),
    ("", "gemini|grok", {"buffers_calls": True}),
    (r"(^|\.)deepseek\.com$", "", {"needs_reasoning": True}),
    (r"(^|\.)mistral\.ai$", "", {"stream_usage": False, "alternating_roles": True}),
    ("", r"(mi[sx]|minis|magis|devs|codes|pix|vox)tral", {"alternating_roles": True}),
    ("", "kimi", {"numbered_ids": True}),
    (r"(^|\.)(moonshot\.(ai|cn)|kimi\.com)$", "", {"needs_reasoning": True, "blank_reasoning": " "}),
]

_UNKNOWN = r"(?=.*(?:extra.(?:inputs|forbidden|param)|unknown|unrecogni[sz]ed|unsupported|not (?:allowed|supported)))"
# A refusal of one schema says nothing of the next.
_FORMAT = (
    r"(?!.*(?:invalid schema|format\.schema))(?=.*(?:response.(?:format|mime)|output_config|text\.format|json mode))"
)
# A proxy or a deployment's own name hides the provider. Each row: a pattern for its refusal, and what that shows.
_REFUSALS: list[tuple[str, dict[str, Any]]] = [
    (r".*use 'max_completion_tokens'", {"output_limit_field": "max_completion_tokens"}),
    (_UNKNOWN + ".*max_completion_tokens", {"output_limit_field": "max_tokens"}),
    (_UNKNOWN + ".*stream_options", {"stream_usage": False}),
    (_UNKNOWN + ".*cache_control", {"prompt_cache": False}),
    (_UNKNOWN + ".*eager_input_streaming", {"eager_arguments": False}),
    (_FORMAT + ".*(tool|function.call)", {"structured_output": "without_tools"}),
    (_FORMAT + f"({_UNKNOWN}|.*unavailable)", {"structured_output": "never"}),
    (r".*(unexpected role 'user' after|roles must alternate)", {"alternating_roles": True}),
    (r".*(function_declarations\[|functionDeclaration )", {"schema_subset": True}),
    (r".*missing a .?thought_signature", {"needs_signature": True, "late_signature": True}),
    (r".*reasoning_content is missing", {"needs_reasoning": True, "blank_reasoning": " "}),
    (r".*(reasoning_content.{0,40} must be passed back|missing .reasoning_content)", {"needs_reasoning": True}),
    (r".*encrypted content is not supported", {"encrypted_reasoning": False}),
    (
        r".*(image input is not supported|not a multimodal model|unknown variant .image_url"
        r"|(not|n't) support (image input|images|vision|multimodal)|image_url is only supported by)",
        {"images": False},
    ),
]

# The `system_fingerprint` of servers that send a call only once it is whole, wherever they run.
BUFFERING_SERVERS = ("fp_ollama",)

# What opens and closes reasoning, where a server leaves it in the text.
THOUGHT_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}


def shown_by(refusal: str) -> dict[str, Any]:
    """The quirks that a server's refusal of a request points to."""
    return next((it for pattern, it in _REFUSALS if re.match(pattern, refusal[:2000], re.IGNORECASE | re.DOTALL)), {})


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
