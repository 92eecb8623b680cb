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

    @property
    def status(self) -> HTTPStatus:
        return _STATUS.get(self.reason, HTTPStatus.UNAUTHORIZED)

    def response(self) -> JSONResponse:
        response = problem_response(self.status, self.detail, reason=self.reason)
        if self.status is HTTPStatus.UNAUTHORIZED:
            response.headers["WWW-Authenticate"] = "AgentContext"
        if self.status in (HTTPStatus.CONFLICT, HTTPStatus.SERVICE_UNAVAILABLE):
            response.headers["Retry-After"] = "1"
        return response


def problem_document(status: HTTPStatus, detail: str, reason: str) -> dict[str, object]:
    return {"type": "about:blank", "title": status.phrase, "status": status.value, "detail": detail, "reason": reason}


def problem_response(status: HTTPStatus, detail: str, *, reason: str) -> JSONResponse:
    """Its header tells the gateway that the sidecar answered, and not the service."""
    headers = {"X-Agent-Sidecar": reason, "Cache-Control": "no-store"}
    return JSONResponse(problem_document(status, detail, reason), status.value, headers, "application/problem+json")
