"""Noticing a proxy that the environment names and the settings do not."""

import os
from collections.abc import Iterator
from urllib.parse import urlsplit
from urllib.request import proxy_bypass

from gateway.settings.network import is_local
from gateway.settings.root import Settings


def unused_proxy(settings: Settings) -> str | None:
    """A warning, if other programs would reach one of the settings' servers through a proxy."""
    if "proxy" in settings.network.model_fields_set:
        return None
    for parts in map(urlsplit, _addresses(settings)):
        names = [name for name in (f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY") if os.environ.get(name)]
        if names and (host := parts.hostname) and not is_local(host) and not proxy_bypass(host):
            advice = f'To use it, put `network: {{proxy: "${{{names[0]}}}"}}` in the settings'
            return f"{names[0]} is not read, so {host} is reached directly. {advice}"
    return None


def _addresses(settings: Settings) -> Iterator[str]:
    for service in settings.services.values():
        for each in (service, *map(service.for_tenant, service.tenants)):
            yield from each.urls()
    yield from (model.url for model in settings.models.values() if not model.script and not model.proxy)
    if settings.auth and settings.auth.oidc:
        yield settings.auth.oidc.issuer
