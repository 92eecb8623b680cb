"""Why one attempt failed, and whether another could do better."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gateway.domain.resilience import retry_after


def _any_of(*signs: str) -> re.Pattern[str]:
    return re.compile("|".join(signs), re.IGNORECASE)


# Providers agree on neither statuses nor codes, so these are looked for in an error's codes and its message.
_BAD_CALL = _any_of(
    "tool_use_failed|output_parse_failed",  # Groq
    "malformed_function_call",  # Gemini
    "error parsing tool call",  # Ollama
    "failed to parse tool call",  # llama.cpp
)
_FILTERED = _any_of(
    r"\bcontent_filter\b",  # Azure
    "prohibited_content",  # Gemini
    "data_inspection_failed",  # Qwen
)
_CONTEXT = "context[ _](window|length|size|limit)"
_TOO_LONG = _any_of(
    "exceed_context_size_error|request_too_large|too_many_prompt_tokens|too many (input )?tokens",
    r"\b(prompt|input|messages|conversation) (is |are |token length )?too (long|large)",
    r"max(imum|imum allowed)? (context|prompt|model|input|sequence) (length|window|size)|max_model_len",
    rf"(exceed\w*|greater than|longer than|larger than) [\w' ]{{0,30}}({_CONTEXT}|token limit)",
    rf"({_CONTEXT}|token limit)[\w ]{{0,12}}(exceed|overflow)|context length of only",
    r"(input|prompt) token count.{0,30} exceeds|prompt exceeds max length",
    "reduce the length of the messages|range of input length|`max_new_tokens` must be <=",
)
# A number that goes on, as in "128k", is not read: a window that is taken too small would stay so.
_SIZE = r"(\d[\d,]{2,12})(?![\w,]|\.\d)"
_WINDOW = _any_of(
    rf"maximum (?:context|prompt|model) length (?:is|of) {_SIZE}",
    rf"{_SIZE} maximum\b",
    rf"context (?:size|length|window) (?:\(|of (?:only )?){_SIZE}",
    rf"context limit: [\d +]+> {_SIZE}",
    rf"(?:tokens allowed \(?|exceeds the limit of |token limit: |input length should be \[1, ){_SIZE}",
    rf"(?:max_model_len=(?:max_total_tokens=)?|`max_new_tokens` must be <= ){_SIZE}",
)
_WRONG_KEY = _any_of("authentication_error|permission_error|invalid_api_key", "incorrect api key|api key not valid")
_WRONG_NAME = _any_of(r"not_found_error|model_not_found|invalid_model\b", "model not found|not a valid model")
_UNPAID = _any_of("insufficient_quota|billing_error")
# llama.cpp answers 500 to a request that it will never take.
_NEVER_TAKEN = _any_of("input is not supported|cannot use both|requires --jinja|roles must alternate")
_ABOUT_REQUEST = {"invalid_request_error", "invalid_prompt", "400", "413", "422"}


class Failure(Exception):
    """A failed attempt. Its message follows the model's name in what the user reads."""

    def __init__(
        self, message: str, *, retry: bool = True, wait: float | None = None, about_request: bool = False
    ) -> None:
        super().__init__(message)
        self.retry = retry
        self.wait = wait
        self.about_request = about_request
        """The server is well and refused this one prompt, so the breaker must not hold it against others."""


class Dropped(Failure):
    """The connection closed before any reply, as one that was kept alive may."""


class Unanswered(Failure):
    """The server was sent the request and said nothing in time. It may have worked on it."""


class Lacking(Failure):
    """The gateway lacked something to connect with, so the model is not to blame. The message is a whole sentence."""


class Unreadable(Failure):
    """The model ignored its format. Asked the same again it would do the same, so a reminder is added."""

    def __init__(self, message: str, reminder: str) -> None:
        super().__init__(message, about_request=True)
        self.reminder = reminder


class TooLong(Failure):
    """The prompt and the room for the reply do not fit the server's window, whose size it may have stated."""

    def __init__(self, message: str, window: int | None) -> None:
        super().__init__(message, retry=False, about_request=True)
        self.window = window


class CallWithheld(Failure):
    """The provider found fault with the model's call, and sent an error in its place."""

    def __init__(self, message: str, written: str = "") -> None:
        super().__init__(message, retry=False, about_request=True)
        self.written = written


class Filtered(Failure):
    """The provider's content filter answered with an error. That is a refusal, not an outage."""


@dataclass
class _Report:
    """What a provider says of an error."""

    message: str = ""
    codes: set[str] = field(default_factory=set)
    wait: float | None = None
    written: str = ""


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> Failure:
    if status < 400:
        return Failure(f"HTTP {status}: redirects are not followed; check the model's url", retry=False)
    report = _read_text(body.decode(errors="replace"))
    if (wait := retry_after(headers)) is not None:
        report.wait = wait
    failure = _classed(report, status, f"HTTP {status}")
    failure.retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), failure.retry)
    return failure


def from_event(event: Any) -> Failure:
    """An error that came inside a stream, after HTTP 200. Its code may be the status that it would have had."""
    report = _read(event)
    report.message = report.message or "it reported an error"
    stated = (int(code) for code in sorted(report.codes) if re.fullmatch("[45][0-9][0-9]", code))
    return _classed(report, next(stated, 400 if report.codes & _ABOUT_REQUEST else 500))


def _classed(report: _Report, status: int, label: str = "") -> Failure:
    def worded(advice: str = "") -> str:
        return ": ".join(filter(None, [label, ". ".join(filter(None, [advice, report.message]))]))

    said = " ".join([*report.codes, report.message])
    if _BAD_CALL.search(said):
        return CallWithheld(report.message, report.written)
    # A rate limit may also advise a shorter prompt, but waiting mends it.
    if status == 413 or (status != 429 and _TOO_LONG.search(said)):
        window = _WINDOW.search(report.message[:2000])
        return TooLong(worded(), window and int(window[window.lastindex or 0].replace(",", "")))
    if _FILTERED.search(said):
        return Filtered(worded(), retry=False, about_request=True)
    if status in (401, 403) or _WRONG_KEY.search(said):
        return Failure(worded("check the model's key"), retry=False)
    if status == 404 or _WRONG_NAME.search(said):
        return Failure(worded("check the model's url and name"), retry=False)
    if str(status) in _ABOUT_REQUEST or _NEVER_TAKEN.search(said):
        return Failure(worded(), retry=False, wait=report.wait, about_request=True)
    passes = status in (408, 409, 429) or status >= 500
    return Failure(worded(), retry=passes and not _UNPAID.search(said), wait=report.wait)


def _read_text(text: str) -> _Report:
    try:
        return _read(json.loads(text))
    except (ValueError, RecursionError):
        return _Report("" if text.lstrip().startswith("<") else text.strip())


def _read(error: Any) -> _Report:
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        return _Report(str(error or ""))
    report = _Report(
        str(error.get("message") or error.get("detail") or ""),
        {str(error[key]) for key in ("type", "code") if error.get(key)},
        _retry_delay(error.get("details")),
        str(error.get("failed_generation") or ""),
    )
    # OpenRouter says only "Provider returned error", and encloses what the provider said.
    if isinstance(metadata := error.get("metadata"), dict) and (raw := metadata.get("raw")):
        inner = _read_text(raw) if isinstance(raw, str) else _read(raw)
        message = ": ".join(filter(None, [report.message, inner.message]))
        return _Report(message, report.codes | inner.codes, inner.wait, inner.written)
    return report


def _retry_delay(details: Any) -> float | None:
    """Gemini states its wait in the body, as in "17s", and sends no Retry-After."""
    for detail in details if isinstance(details, list) else ():
        if isinstance(detail, dict) and isinstance(delay := detail.get("retryDelay"), str):
            return retry_after({"retry-after": delay.removesuffix("s")})
    return None
