"""The MCP door, and the metadata that tells its clients where to sign in."""

from starlette.requests import Request
from starlette.responses import Response

from gateway.api.admission import foreign_origin
from gateway.api.http import RequestContext, Route, json_response, link
from gateway.api.mcp.messages import INTERNAL_ERROR, INVALID_REQUEST, envelope
from gateway.api.mcp.server import Server
from gateway.domain.errors import Problem
from gateway.settings.root import Settings

_PATH = "/mcp"
_METADATA = "/.well-known/oauth-protected-resource"


async def serve(context: RequestContext) -> Response:
    gateway, headers = context.gateway, context.http.headers
    origin, settings = headers.get("origin"), gateway.settings
    listed = origin in settings.cors_origins or origin == settings.public_origin
    # The scheme is left out, as TLS usually ends at a proxy.
    if origin and origin.partition("://")[2] != headers.get("host") and not listed:
        raise foreign_origin()
    if "mcp" not in gateway.doors:
        gateway.doors["mcp"] = Server(gateway)
    server: Server = gateway.doors["mcp"]
    return await server.serve(context)


async def resource_metadata(context: RequestContext) -> Response:
    """RFC 9728: tells a client where its user signs in."""
    auth = context.gateway.settings.auth
    if auth is None or auth.oidc is None:
        raise Problem(404, "not_found", "There is no authorization server: `auth.oidc` is not set.")
    return json_response(
        {
            "resource": context.url(_PATH),
            "resource_name": "Toolway",
            "authorization_servers": [auth.oidc.issuer],
            "scopes_supported": auth.oidc.scopes,
            "bearer_methods_supported": ["header"],
        }
    )


def point_to_sign_in(problem: Problem, route: Route | None, request: Request, settings: Settings) -> None:
    if problem.status == 401 and route and route.path == _PATH and settings.auth and settings.auth.oidc:
        url = link(settings, request, _METADATA + _PATH)
        problem.headers = {**problem.headers, "WWW-Authenticate": f'Bearer resource_metadata="{url}"'}


def word_problem(problem: Problem) -> Response:
    code = INTERNAL_ERROR if problem.status >= 500 else INVALID_REQUEST
    error = {"code": code, "message": problem.detail, "data": {"code": problem.code}}
    return json_response(envelope(id=None, error=error), problem.status, problem.headers)


ROUTES = [
    *(Route(method, _PATH, serve, "member", word_problem) for method in ("POST", "GET", "DELETE")),
    Route("GET", _METADATA, resource_metadata, "public"),
    Route("GET", _METADATA + _PATH, resource_metadata, "public"),
]
