"""Who gets in, and to which routes."""

from typing import Literal

from starlette.requests import Request

from gateway.api.local import check_local
from gateway.auth.callers import is_browser_token
from gateway.core import Gateway
from gateway.errors import Problem
from gateway.identity import LOCAL, Caller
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
