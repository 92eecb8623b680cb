"""What an HTTP response says of a call, and whether another attempt is safe. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from discovery import media
from discovery.replies import Decoded, describe, read_reply
from gateway.domain.calls import Outcome, Result
from gateway.domain.files import File
from gateway.domain.resilience import Health, retry_after
from gateway.domain.text import printable, shorten
from gateway.network.failures import proxy_refusal
from gateway.sources.interface import Attempt, CallContext
from gateway.sources.redaction import redacted, redacted_headers

SIDECAR_MARK = "X-Agent-Sidecar"
_KEPT_HEADERS = frozenset(
    {"link", "location", "retry-after", "etag", "x-total-count", "x-total", "x-total-pages", "x-next-page"}
    | {"x-page", "x-per-page", "x-hasmore", "x-next-cursor", "content-range", "content-disposition"}
    | {"x-has-more", "x-next-page-token", "x-next-token", "x-continuation-token", "x-ms-continuation"}
    | {"x-wp-total", "x-wp-totalpages", "x-pagination-total-count", "x-pagination-page-count"}
)
_LONGEST_LINKS = 16_384  # A link that was cut would end its list early.
# What a proxy or a router may say with no look at the key, as while a service is being deployed.
_TURNED_AWAY = (401, 403, 404, 405, 407, 408, 409, 410, 421, 425, 429)
_BINARY = "`body` has only the type and size of this binary reply, not its content."

Judgement = tuple[Outcome, Literal["no", "retry", "wait"]]


@dataclass(frozen=True, slots=True)
class Response:
    """What a service answered."""

    status: int
    headers: Mapping[str, str]
    body: bytes = b""
    end: Literal["whole", "too_large", "late", "broken"] = "whole"
    """How reading the body ended."""
    flaw: str | None = None
    """What is wrong beyond the status. It goes on from "The service NAME"."""
    warnings: tuple[str, ...] = ()
    relayed: bool = False
    """It came through a forward proxy with no tunnel, so it may be the proxy's own."""
    file: File | None = None
    """The body as it was stored."""

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "")

    @property
    def broke_off(self) -> bool:
        """Whether the reply ended early. A stream that the gateway left while it was still open does not count."""
        return self.end in ("late", "broken") and self.flaw is not None

    def cut_short(self, body: bytes, end: Literal["too_large", "late", "broken"], limit: int) -> "Response":
        """Only whole lines are kept: half a number would mislead, and half a secret would not be redacted."""
        lines = body[: body.rfind(b"\n", 0, limit) + 1]
        if media.is_stream(self.content_type) and self.status < 300 and end != "broken":
            when = "the time ran out" if end == "late" else f"it passed {limit} bytes"
            held = "This is only what had arrived by then." if lines else "No whole line had arrived."
            return replace(self, body=lines, end=end, warnings=(f"The stream was still open when {when}. {held}",))
        if end == "too_large":
            return replace(self, end=end, flaw=f"sent a reply of over {limit} bytes; ask for less at a time")
        flaw = "broke off after its status" if end == "broken" else "did not finish its reply in time"
        if not lines or not (media.is_text(self.content_type) or media.is_json(self.content_type)):
            return replace(self, end=end, flaw=flaw)
        return replace(self, body=lines, end=end, flaw=flaw, warnings=("This is only the start of the reply.",))

    def as_attempt(self, service: str, context: CallContext) -> Attempt:
        outcome, again = (
            judge_write(self, idempotent=context.idempotent, in_doubt=context.in_doubt)
            if context.writes
            else _judge_read(self)
        )
        error, kept = self._error(service, outcome), _kept_headers(self.headers)
        body = read_reply(self.content_type, self.body)
        if self.file and not self.body:
            body = Decoded(describe(self.content_type, self.file.size), is_binary=True)
        warnings = (*self.warnings, *filter(None, [_BINARY if body.is_binary and not self.file else body.loss]))
        partial, files = self.end != "whole", (self.file,) if self.file else ()
        result = Result(outcome, self.status, body.value, error, kept, warnings=warnings, partial=partial, files=files)
        return Attempt(result, again, None if again == "no" else retry_after(self.headers), self._health(outcome))

    def _error(self, service: str, outcome: Outcome) -> str | None:
        reason = self.headers.get(SIDECAR_MARK)
        if self.status in (401, 403) and reason and reason != "stored_reply":
            return sidecar_refusal(service, reason)
        if self.status == 407:
            return f"The service {service} cannot be reached ({proxy_refusal(407)})."
        if self.flaw or outcome != "done":
            return f"The service {service} {self.flaw or f'answered {self.status}'}."
        return None

    def _health(self, outcome: Outcome) -> Health | None:
        if self.headers.get(SIDECAR_MARK) == "overloaded":
            return None
        if self.headers.get(SIDECAR_MARK) == "upstream_unreachable":
            return "unreachable"
        if self.status > 501 or (self.broke_off and outcome != "done"):
            return "tool_failed"
        return "up" if self.status < 500 else "request_failed"

    def without(self, secrets: Sequence[str]) -> "Response":
        body, headers = redacted(self.body, secrets), redacted_headers(self.headers, secrets)
        return self if body == self.body and headers is self.headers else replace(self, body=body, headers=headers)


def _kept_headers(headers: Mapping[str, str]) -> dict[str, str]:
    kept: dict[str, str] = {}
    for key, value in headers.items():
        if (key := key.lower()) in _KEPT_HEADERS:
            # A header may come on several lines, as `Link` often does.
            longest = _LONGEST_LINKS if key == "link" else 2000
            kept[key] = printable(shorten(f"{kept[key]}, {value}" if key in kept else value, longest))
    return kept


def sidecar_refusal(service: str, reason: str) -> str:
    error = f"The sidecar of {service} refused the signed call ({printable(shorten(reason, 40))})."
    if reason in ("wrong_audience", "unknown_key"):
        error += f" It must have the audience {service!r} and this gateway's keys."
    return error


def _judge_read(response: Response) -> Judgement:
    if response.status in (429, 502, 503, 504) or response.broke_off:
        return "failed", "retry"
    return "done" if response.status < 300 and not response.flaw else "failed", "no"


def judge_write(response: Response, *, idempotent: bool, in_doubt: bool) -> Judgement:
    """`in_doubt` says that an earlier attempt may have taken effect."""
    status, mark = response.status, response.headers.get(SIDECAR_MARK)
    # After `replayed`, something on the way has sent the request twice, and the first copy was admitted.
    if mark in ("in_flight", "outcome_unknown", "replayed"):
        return "unknown", "wait" if mark == "in_flight" else "no"
    if mark in ("upstream_unreachable", "expired", "overloaded"):
        # The sidecar did not pass this attempt on.
        return "unknown" if in_doubt else "failed", "retry"
    # Some forward proxies answer 503 when the service hangs up on a request that it has received.
    if status in (502, 504) or (status == 503 and response.relayed and not mark):
        return "unknown", "retry" if idempotent else "no"
    if status < 300 or status == 303:
        return "done", "no"
    if status == 302:
        # Services answer 302 both after acting and to send a stranger to their sign-in page.
        return "unknown", "no"
    if in_doubt and mark != "stored_reply" and (mark or status in _TURNED_AWAY or not 400 <= status < 500):
        # This attempt was turned away, which says nothing about the earlier one.
        return "unknown", "retry"
    return "failed", "no"
