"""With no `auth`, being on this machine is the only credential. A web page must not be able to borrow it."""

import ipaddress
import re
from collections.abc import Collection

from starlette.requests import Request

from gateway.errors import Problem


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
        raise Problem(403, "foreign_origin", "A page from another origin may not use this gateway: see `cors_origins`.")
