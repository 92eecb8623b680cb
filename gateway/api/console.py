"""What a browser needs: the console's files, signing in, and short-lived tokens in place of a backend's key."""

import re
import time
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import structlog
from pydantic import Field, StrictBool
from starlette.responses import Response

from gateway.api.admission import is_operator
from gateway.api.http import Body, RequestContext, Route, json_response
from gateway.app.gateway import Gateway
from gateway.auth.callers import browser_caller
from gateway.catalog import policy
from gateway.domain.errors import not_found
from gateway.domain.text import digest, moment
from gateway.network.fetch import FetchError
from gateway.settings.auth import Identifier

log = structlog.get_logger()

_FOLDER = Path(__file__).parent.parent / "console"
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'; connect-src 'self'"
)
# Nothing that could end a directive of the policy, or run when the page goes there.
_ENDPOINT = re.compile(r"(https?://[A-Za-z0-9._:\[\]-]+)(?:[/?].*)?")
_ENDPOINTS_MAX_AGE_SECONDS = 10


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    """Each file's content and ETag. A name from a request is only ever looked up here."""
    contents = {path.name: path.read_bytes() for path in _FOLDER.iterdir() if path.suffix in _MEDIA_TYPES}
    return {name: (content, f'"{digest(content.decode())}"') for name, content in contents.items()}


def _file_response(name: str, headers: dict[str, str], known_tags: str = "") -> Response:
    content, tag = _files()[name]
    headers = {
        "Content-Security-Policy": _POLICY,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cross-Origin-Opener-Policy": "same-origin",
        "Cache-Control": "no-cache",
        "ETag": tag,
        **headers,
    }
    if tag in known_tags:
        return Response(None, 304, headers)
    return Response(content, 200, headers, _MEDIA_TYPES[Path(name).suffix])


async def _endpoints(gateway: Gateway) -> dict[str, str]:
    """Where the page signs in, or nothing. Anyone may ask, so the provider's answer is kept for a moment."""
    oidc = gateway.callers.oidc
    if oidc is None or oidc.settings.client_id is None:
        return {}
    until, found = gateway.doors.get("console", (0.0, {}))
    if time.monotonic() < until:
        return dict(found)
    try:
        metadata = await oidc.metadata()
        found = {f"{name}Endpoint": metadata[f"{name}_endpoint"] for name in ("authorization", "token")}
        if not all(map(_ENDPOINT.fullmatch, found.values())):
            raise ValueError("an endpoint is not an HTTP address")
    except (FetchError, ValueError, KeyError, TypeError) as error:
        log.warning("cannot read the identity provider's endpoints", cause=repr(error))
        found = {}
    gateway.doors["console"] = (time.monotonic() + _ENDPOINTS_MAX_AGE_SECONDS, found)
    return dict(found)


async def page(context: RequestContext) -> Response:
    headers = {"Cache-Control": "no-store"}
    # Only the page that comes back from the provider with a code may connect to it.
    if "code" in context.http.query_params and (endpoints := await _endpoints(context.gateway)):
        origin = _ENDPOINT.sub(r"\1", endpoints["tokenEndpoint"])
        headers["Content-Security-Policy"] = f"{_POLICY} {origin}"
    return _file_response("index.html", headers)


async def file(context: RequestContext) -> Response:
    name = context.path("file")
    if name not in _files() or name == "index.html":
        raise not_found("file")
    return _file_response(name, {}, context.http.headers.get("if-none-match", ""))


async def sign_in(context: RequestContext) -> Response:
    auth = context.gateway.settings.auth
    oidc = None
    if auth and auth.oidc and auth.oidc.client_id:
        client: dict[str, object] = {
            "issuer": auth.oidc.issuer,
            "clientId": auth.oidc.client_id,
            "scopes": auth.oidc.scopes,
        }
        if auth.oidc.sign_in_params:
            client["params"] = auth.oidc.sign_in_params
        if auth.oidc.accept_id_tokens and auth.oidc.client_id in auth.oidc.audience:
            client["useIdToken"] = True
        oidc = client | await _endpoints(context.gateway)
    return json_response({"required": auth is not None, "oidc": oidc}, headers={"Cache-Control": "no-store"})


async def me(context: RequestContext) -> Response:
    settings, scope = context.gateway.settings, context.scope("rest")
    caller = scope.caller
    agents = [
        {"name": name, "examples": [rule.example for rule in agent.rules if rule.example]}
        | ({"userMemory": True} if policy.remembers(agent, caller) else {})
        for name, agent in context.gateway.conversations.agents(caller).items()
    ]
    body = {
        "user": caller.user,
        "tenant": caller.tenant,
        "roles": caller.roles,
        "kind": caller.kind,
        "operator": is_operator(settings, caller),
        "directCalls": policy.may_call_directly(settings.auth, scope),
        "agents": agents,
    }
    return json_response(body, headers={"Cache-Control": "no-store"})


class TokenRequest(Body):
    """Whom a browser token is to stand for, and for how long."""

    agent: str = "default"
    user_id: Identifier | None = None
    tenant: Identifier | None = None
    roles: list[str] = []
    claims: dict[str, Any] = {}
    approve: StrictBool = False
    expires_in: Annotated[int, Field(ge=1, le=3600)] = 900


async def mint(context: RequestContext) -> Response:
    body, gateway = await context.body(TokenRequest), context.gateway
    caller = browser_caller(
        context.verified, body.agent, body.user_id, body.roles, body.claims, body.approve, body.tenant
    )
    gateway.conversations.agent(caller, body.agent)
    token, expires_at = await gateway.callers.mint(caller, body.expires_in)
    whom = {"userId": caller.user, "tenant": caller.tenant, "agent": body.agent}
    reply = {"token": token, "expiresAt": moment(expires_at), **whom}
    return json_response(reply, headers={"Cache-Control": "no-store"})


ROUTES = [
    Route("GET", "/", page, "public"),
    Route("GET", "/console/sign-in", sign_in, "public"),
    Route("GET", "/console/{file}", file, "public"),
    Route("GET", "/v1/me", me, "chat"),
    Route("POST", "/v1/tokens", mint),
]
