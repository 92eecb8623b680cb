"""Why a request was turned away, as an RFC 9457 problem document."""

from http import HTTPStatus
from typing import Literal

from starlette.responses import JSONResponse

Reason = Literal[
    "missing_token",
    "malformed_token",
    "wrong_algorithm",
    "wrong_type",
    "unknown_key",
    "bad_signature",
    "wrong_issuer",
    "wrong_audience",
    "expired",
    "not_yet_valid",
    "replayed",
    "method_mismatch",
    "target_mismatch",
    "header_mismatch",
    "body_mismatch",
    "body_too_large",
    "overloaded",
    "keys_unavailable",
    "replay_store_unavailable",
    "approval_required",
    "unknown_operation",
    "invalid_request",
    "in_flight",
    "key_reused",
    "outcome_unknown",
    "dedupe_unavailable",
]

# Any other reason means that the token itself is no good: 401.
_STATUS: dict[Reason, HTTPStatus] = {
    "method_mismatch": HTTPStatus.FORBIDDEN,
    "target_mismatch": HTTPStatus.FORBIDDEN,
    "header_mismatch": HTTPStatus.FORBIDDEN,
    "body_mismatch": HTTPStatus.FORBIDDEN,
    "body_too_large": HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    "overloaded": HTTPStatus.SERVICE_UNAVAILABLE,
    "keys_unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
    "replay_store_unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
    "approval_required": HTTPStatus.FORBIDDEN,
    "unknown_operation": HTTPStatus.FORBIDDEN,
    "invalid_request": HTTPStatus.BAD_REQUEST,
    "in_flight": HTTPStatus.CONFLICT,
    "key_reused": HTTPStatus.UNPROCESSABLE_ENTITY,
    "outcome_unknown": HTTPStatus.BAD_GATEWAY,
    "dedupe_unavailable": HTTPStatus.SERVICE_UNAVAILABLE,
}


class Refusal(Exception):
    """Raised by any check. The middleware answers with `response()`, and the service never sees the request."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail

    def response(self) -> JSONResponse:
        status = _STATUS.get(self.reason, HTTPStatus.UNAUTHORIZED)
        headers = {"X-Agent-Sidecar": self.reason, "Cache-Control": "no-store"}
        if status is HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "AgentContext"
        if status in (HTTPStatus.CONFLICT, HTTPStatus.SERVICE_UNAVAILABLE):
            headers["Retry-After"] = "1"
        problem = {
            "type": "about:blank",
            "title": status.phrase,
            "status": status.value,
            "detail": self.detail,
            "reason": self.reason,
        }
        return JSONResponse(problem, status.value, headers, media_type="application/problem+json")
