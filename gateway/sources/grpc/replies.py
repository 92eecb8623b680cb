"""What a gRPC reply says of a call, and whether another attempt is safe. No I/O."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from grpc import StatusCode

from gateway.domain.calls import Result
from gateway.domain.resilience import Health
from gateway.domain.text import printable, shorten
from gateway.sources.grpc.descriptors import numbered
from gateway.sources.grpc.messages import Decoder, Undecodable
from gateway.sources.interface import Attempt, CallContext
from gateway.sources.redaction import redacted, redacted_text
from gateway.sources.responses import Judgement, sidecar_refusal
from sidecar.grpc import REFUSAL_KEY

_DETAILS_KEY, _DETAILS_FIELD = "grpc-status-details-bin", 3


class _Meaning(NamedTuple):
    status: int
    """Its HTTP equivalent, so that rules and conditions hold over either transport."""
    write: Literal["done", "failed", "unknown"]
    """It is `unknown` if a library or a proxy can give this status after the handler has acted."""
    is_transient: bool = False
    health: Health = "up"


_MEANINGS = {
    StatusCode.OK: _Meaning(200, "done"),
    StatusCode.INVALID_ARGUMENT: _Meaning(400, "failed"),
    StatusCode.FAILED_PRECONDITION: _Meaning(400, "failed"),
    StatusCode.OUT_OF_RANGE: _Meaning(400, "failed"),
    StatusCode.UNAUTHENTICATED: _Meaning(401, "failed"),
    StatusCode.PERMISSION_DENIED: _Meaning(403, "failed"),
    StatusCode.NOT_FOUND: _Meaning(404, "failed"),
    StatusCode.ALREADY_EXISTS: _Meaning(409, "failed"),
    StatusCode.ABORTED: _Meaning(409, "failed"),
    StatusCode.UNIMPLEMENTED: _Meaning(501, "failed", health="request_failed"),
    StatusCode.RESOURCE_EXHAUSTED: _Meaning(429, "unknown", is_transient=True),
    StatusCode.CANCELLED: _Meaning(499, "unknown", is_transient=True, health="tool_failed"),
    StatusCode.UNKNOWN: _Meaning(500, "unknown", health="request_failed"),
    StatusCode.INTERNAL: _Meaning(500, "unknown", health="request_failed"),
    StatusCode.DATA_LOSS: _Meaning(500, "unknown", health="request_failed"),
    StatusCode.UNAVAILABLE: _Meaning(503, "unknown", is_transient=True, health="tool_failed"),
    StatusCode.DEADLINE_EXCEEDED: _Meaning(504, "unknown", is_transient=True, health="tool_failed"),
}


@dataclass(frozen=True, slots=True)
class Reply:
    """What came back from one call."""

    messages: Sequence[bytes]
    code: StatusCode = StatusCode.OK
    text: str = ""
    trailers: Mapping[str, str | bytes] = field(default_factory=dict)
    cut: str | None = None
    """Why the gateway left a stream that was still open."""

    @property
    def refusal(self) -> str:
        """The reason, if the interceptor kept the call from its handler."""
        refused = self.code is not StatusCode.OK and not self.messages
        return str(self.trailers.get(REFUSAL_KEY, "")) if refused else ""

    @property
    def is_too_large(self) -> bool:
        return self.code is StatusCode.RESOURCE_EXHAUSTED and "CLIENT: Received message larger than max" in self.text

    def without(self, secrets: Sequence[str]) -> "Reply":
        trailers = {
            key: redacted(value, secrets, same_size=True) if isinstance(value, bytes) else redacted_text(value, secrets)
            for key, value in self.trailers.items()
        }
        messages = [redacted(message, secrets, same_size=True) for message in self.messages]
        return replace(self, messages=messages, text=redacted_text(self.text, secrets), trailers=trailers)

    def problem(self, service: str) -> str:
        if self.refusal:
            return sidecar_refusal(service, self.refusal)
        if self.is_too_large:
            return f"The service {service} sent a reply of over its max_reply_size; ask for less at a time."
        if self.code is StatusCode.DEADLINE_EXCEEDED:
            return f"The service {service} did not answer in time."
        return f"The call to {service} ended with {self.code.name}."

    def as_attempt(self, service: str, method: MethodDescriptor, context: CallContext) -> Attempt:
        meaning, decoder = _MEANINGS[self.code], Decoder(method.output_type.file.pool)
        outcome, again = self._judge_write(context) if context.writes else self._judge_read()
        error = None if self.code is StatusCode.OK else self.problem(service)
        try:
            values = [decoder.decode(method.output_type, message) for message in self.messages]
        except Undecodable:
            # The status alone tells what became of a write.
            values, outcome = [], outcome if context.writes else "failed"
            error = error or f"The service {service} sent a reply that is not a valid {method.output_type.full_name}."
        body: Any = values if method.server_streaming else next(iter(values), None)
        if self.code is not StatusCode.OK:
            body = self._status(decoder) | ({"received": values} if values else {})
        warnings = [f"The type {name} is not described, so its fields are left out." for name in decoder.unknown_types]
        if self.cut:
            warnings.append(f"The stream was still open when {self.cut}. This is only what had arrived by then.")
            if outcome == "unknown":
                error = f"The service {service} had not finished when {self.cut}."
        partial = bool(self.cut or (self.messages and error))
        result = Result(outcome, meaning.status, body, error, warnings=tuple(sorted(warnings)), partial=partial)
        return Attempt(result, again, health=meaning.health)

    def _status(self, decoder: Decoder) -> dict[str, Any]:
        status: dict[str, Any] = {"code": self.code.name, "message": printable(shorten(self.text, 2000))}
        if isinstance(packed := self.trailers.get(_DETAILS_KEY), bytes):
            kind = decoder.FindMessageTypeByName("google.protobuf.Any")
            with contextlib.suppress(DecodeError, Undecodable):
                status["details"] = [decoder.decode(kind, each) for each in numbered(packed, _DETAILS_FIELD)]
        return status

    def _judge_read(self) -> Judgement:
        if self.code is StatusCode.OK:
            return "done", "no"
        return "failed", "retry" if _MEANINGS[self.code].is_transient and not self.is_too_large else "no"

    def _judge_write(self, context: CallContext) -> Judgement:
        meaning = _MEANINGS[self.code]
        if self.code is StatusCode.OK:
            return "unknown" if self.cut else "done", "no"
        if self.refusal == "replayed":
            # Something on the way sent the call twice, and the first copy was admitted.
            return "unknown", "no"
        # Libraries say RESOURCE_EXHAUSTED of a reply that is too large. Only the service's own refusal has details.
        over_quota = self.code is StatusCode.RESOURCE_EXHAUSTED and _DETAILS_KEY in self.trailers
        if self.refusal or (not self.messages and (meaning.write == "failed" or over_quota)):
            # That this attempt was turned away says nothing about an earlier one.
            return "unknown" if context.in_doubt else "failed", "retry" if self.refusal == "expired" else "no"
        return "unknown", "retry" if context.idempotent and meaning.is_transient and not self.is_too_large else "no"


def failed_reply(messages: Sequence[bytes], error: Any) -> Reply:
    """The reply that the library reports as an error, because its status is not OK."""
    return Reply(messages, error.code(), error.details() or "", dict(list(error.trailing_metadata() or ())))
