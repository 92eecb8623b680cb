"""How a URL is reached on behalf of a section of the settings: through which proxy, and trusting whom."""

import ssl
from typing import NamedTuple

from discovery.sources import SourceError
from discovery.sources.access import origin_of
from gateway.network.trust import ssl_context
from gateway.settings.network import Outbound
from gateway.settings.services import ServiceSettings


class Route(NamedTuple):
    """None stands for a direct connection, and for the client's default trust."""

    proxy: str | None
    trust: ssl.SSLContext | None


def route(section: Outbound, url: str) -> Route:
    """A service's token endpoint or overlay may be on a public host, which its own CA must not shut out."""
    network = section.network
    if not isinstance(section, ServiceSettings):
        return Route(network.proxy_for(url), ssl_context(network))
    own = any(_same_origin(url, address) for address in section.urls())
    return Route((section if own else network).proxy_for(url), ssl_context(network, section.tls, own_host=own))


def _same_origin(one: str, other: str) -> bool:
    try:
        return origin_of(one) == origin_of(other)
    except SourceError:  # A file has no origin.
        return False
