"""A service as one tenant reaches it. Its tools are the service's own, and only the way there differs."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog

from gateway.auth.issuer import Issuer
from gateway.domain.resilience import Bulkhead
from gateway.settings.services import ServiceSettings
from gateway.sources.interface import ToolSource, open_source

log = structlog.get_logger()

_FAILURES_THAT_PAUSE = 5


@dataclass(frozen=True, eq=False)
class Instance:
    """One tenant's connections, tokens, slots and breakers. Its source is never watched, and connects when called."""

    tenant: str
    audience: str
    settings: ServiceSettings
    source: ToolSource
    bulkhead: Bulkhead


def new_bulkhead(settings: ServiceSettings) -> Bulkhead:
    return Bulkhead(settings.max_concurrency, _FAILURES_THAT_PAUSE)


def open_instances(
    name: str, service: ServiceSettings, issuer: Issuer | None, earlier: Mapping[str, Instance]
) -> dict[str, Instance]:
    """An `earlier` one with the same settings is kept, so that a change for one tenant disturbs no other."""
    instances = {}
    for tenant, entry in service.tenants.items():
        audience, settings, kept = entry.audience or name, service.for_tenant(tenant), earlier.get(tenant)
        if kept and (kept.audience, kept.settings) == (audience, settings):
            instances[tenant] = kept
        else:
            if service.lends_credentials(tenant):
                log.warning("an entry with no `auth` gets the service's credentials", source=name, tenant=tenant)
            source = open_source(audience, settings, issuer, None)
            instances[tenant] = Instance(tenant, audience, settings, source, new_bulkhead(settings))
    return instances
