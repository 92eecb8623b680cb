"""How a request to the service ended, and the replies that tell the gateway whether it may have arrived."""

from http import HTTPStatus
from typing import Literal

import aiohttp
from starlette.responses import JSONResponse

from sidecar.capacity.gate import retry_after
from sidecar.capacity.shortage import shortage_on_connecting
from sidecar.proxy.connections import Unreachable
from sidecar.refusal import problem_response

Failure = Literal["upstream_unreachable", "upstream_failed", "overloaded"]
Outcome = Literal["answered", "broke_off", "client_left"] | Failure

UPSTREAM_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_PROBLEMS: dict[Failure, tuple[HTTPStatus, str]] = {
    "upstream_unreachable": (HTTPStatus.SERVICE_UNAVAILABLE, "No connection to the service. Nothing was sent."),
    "upstream_failed": (HTTPStatus.BAD_GATEWAY, "The service gave no reply. The request may have taken effect."),
    "overloaded": (HTTPStatus.SERVICE_UNAVAILABLE, "The sidecar can take no more work now. Nothing was sent."),
}


def failure_of(error: Exception) -> Failure:
    if not isinstance(error, Unreachable):
        return "upstream_failed"
    return "overloaded" if shortage_on_connecting(error) else "upstream_unreachable"


def failure_reply(failure: Failure) -> JSONResponse:
    reply = problem_response(*_PROBLEMS[failure], reason=failure)
    if failure == "overloaded":
        reply.headers.update(retry_after())
    return reply
