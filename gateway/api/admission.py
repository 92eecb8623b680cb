"""Who gets in, and to which routes."""

import ipaddress
import re
from collections.abc import Collection
from typing import Literal

from starlette.requests import Request

from gateway.app.gateway import Gateway
from gateway.auth.callers import LOCAL, is_browser_token
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.settings.root import Settings

Access = Literal["public", "chat", "member", "operator"]
"""`chat` routes are the only ones that a browser token reaches."""

NOBODY = Caller("", "", kind="browser", can_approve=False, only_agent="")


async def admit(gateway: Gateway, request: Request, access: Access) -> Caller:
    settings, authorization = gateway.settings, request.headers.get("authorization")
    if settings.auth is None:
        check_local(request, settings.cors_origins)
    if access == "public":
        return NOBODY
    # With no `auth`, clients that insist on sending some key are let in, and browser tokens still work.
    if settings.auth is None and not is_browser_token((authorization or "").rpartition(" ")[2]):
        return LOCAL
    caller = await gateway.callers.verify(authorization)
    if caller.kind == "browser" and access != "chat":
        raise Problem(403, "forbidden", "A browser token reaches its agent's chat and nothing else.")
    if access == "operator" and not is_operator(settings, caller):
        raise Problem(403, "forbidden", "This needs one of the roles in `auth.operator_roles`.")
    return caller


def is_operator(settings: Settings, caller: Caller) -> bool:
    return caller.kind != "browser" and (settings.auth is None or caller.has_any(settings.auth.operator_roles))


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_local(request: Request, listed_origins: Collection[str]) -> None:
    """`Host` stops a name that was rebound to loopback, and `Origin` a page from any other site or port."""
    host = request.headers.get("host", "")
    origin = request.headers.get("origin")
    if not is_loopback(re.sub(r":\d+$", "", host)) or (request.client and not is_loopback(request.client.host)):
        raise Problem(403, "not_local", "With no `auth` in its settings, the gateway serves loopback only.")
    if origin is not None and origin not in (f"{request.url.scheme}://{host}", *listed_origins):
        raise foreign_origin()


def foreign_origin() -> Problem:
    return Problem(403, "foreign_origin", "A page from another origin may not use this gateway: see `cors_origins`.")
