"""What operators and their tools ask of the gateway itself: probes, health, metrics, keys and its own description."""

import asyncio
import hmac
import json
import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from starlette.responses import Response

from gateway.api.http import Body, RequestContext, Route, json_response
from gateway.catalog.entries import ServiceTools
from gateway.catalog.registry import Service
from gateway.domain.errors import not_found, unauthorized
from gateway.domain.identity import Caller
from gateway.domain.resilience import Bulkhead
from gateway.domain.text import moment
from gateway.store.changes import Change

_OUTCOMES = {"up": "answered", "request_failed": "error", "tool_failed": "failed", "unreachable": "unreachable"}


def _store_status(fault: str | None) -> dict[str, str]:
    return {"store": "failing", "storeFault": fault} if fault else {"store": "ok"}


def _source_status(source: Service) -> str:
    if not source.tried.is_set():
        return "loading"
    if source.error:
        return "stale" if source.tools else "failing"
    return "withholding" if source.tools and source.tools.faults else "ok"


def _calls(bulkhead: Bulkhead) -> dict[str, Any]:
    last = bulkhead.last_call
    return {
        "breaker": "open" if bulkhead.is_failing else "closed",
        "lastCall": {"outcome": _OUTCOMES[last[0]], "at": moment(last[1])} if last else None,
    }


def _instances(source: Service, operator: Caller) -> dict[str, Bulkhead]:
    return {tenant: each.bulkhead for tenant, each in source.instances.items() if operator.reaches(tenant)}


def _fault_for(operator: Caller, fault: str) -> str:
    """A fault in a tenant's entry names that tenant."""
    about = re.match(r"(services\.[\w-]+)(?:\.|: )tenants\.", fault)
    if not about or operator.tenants is None:
        return fault
    return f"{about[1]}.tenants: an entry has a fault, which the gateway's log names"


def _calls_fail(bulkhead: Bulkhead) -> bool:
    """Its document may be a file, or cached, and so look well while the service is down."""
    last = bulkhead.last_call
    return bulkhead.is_failing or (last is not None and last[0] in ("tool_failed", "unreachable"))


def _last_change(recorded: tuple[Change, bool] | None, tools: ServiceTools) -> dict[str, Any]:
    """From the store, since a process cannot tell a change from its own start."""
    if recorded is None:
        return {"changedAt": None, "change": {}}
    change, is_first = recorded
    detail = {"added": sorted(entry.name for entry in tools.entries)} if is_first else json.loads(change.detail)
    names = {kind: detail.get(kind, []) for kind in ("added", "removed", "changed")}
    found = {key: detail[key] for key in ("breaking", "differences", "unlisted") if key in detail}
    return {"changedAt": moment(change.at), "change": names, **({"diff": found} if found else {})}


async def alive(context: RequestContext) -> Response:
    return json_response({"status": "ok"})


async def ready(context: RequestContext) -> Response:
    gateway, store_fault = context.gateway, await context.gateway.probe.fault()
    is_ready = not store_fault and gateway.registry.ready and not gateway.runner.draining
    statuses = [_source_status(source) for source in gateway.registry.services.values()]
    # Anyone may ask, so sources are counted and not named.
    body = {
        "status": "ready" if is_ready else "not ready",
        **_store_status(store_fault),
        "sources": {status: statuses.count(status) for status in statuses},
    }
    return json_response(body, 200 if is_ready else 503)


async def details(context: RequestContext) -> Response:
    gateway = context.gateway
    registry, store_fault = gateway.registry, await gateway.probe.fault()
    store = not store_fault
    changes = await gateway.changes.latest("catalog") if store else {}
    offered = {name: registry.catalog.services.get(name, ServiceTools()) for name in registry.services}
    instances = {name: _instances(source, context.verified) for name, source in registry.services.items()}
    services = {
        name: {
            "status": _source_status(source),
            "error": source.error,
            "tools": len(offered[name].entries),
            "skipped": offered[name].skipped,
            "warnings": offered[name].warnings,
            "faults": offered[name].faults,
            "mock": source.settings.mock,
            **_calls(source.bulkhead),
            "tenants": {tenant: _calls(each) for tenant, each in instances[name].items()},
            **_last_change(changes.get(name), offered[name]),
        }
        for name, source in registry.services.items()
    }
    models = gateway.models.health()
    usable = store and bool(registry.catalog.entries)
    all_well = all(status == "ok" for status in (*models.values(), *map(_source_status, registry.services.values())))
    all_well &= not any(_calls_fail(source.bulkhead) for source in registry.services.values())
    all_well &= not any(_calls_fail(each) for seen in instances.values() for each in seen.values())
    namespaces = gateway.cluster.health()
    all_well &= all(namespace["status"] == "ok" and not namespace["refused"] for namespace in namespaces.values())
    webhooks = await gateway.webhooks.health() if store else []
    all_well &= all(receiver["status"] == "ok" for receiver in webhooks)
    archive = await gateway.archiver.health() if store else None
    all_well &= not (archive and archive["error"])
    faults = list(dict.fromkeys(_fault_for(context.verified, fault) for fault in gateway.settings_file.faults))
    status = "failing" if not usable else "ok" if all_well and not faults else "degraded"
    body: dict[str, Any] = {
        "status": status,
        **_store_status(store_fault),
        "models": models,
        "mockModels": [name for name, model in gateway.settings.models.items() if model.api == "mock"],
        "services": services,
    }
    body |= {"kubernetes": namespaces} if namespaces else {}
    body |= {"archive": archive} if archive else {}
    body |= {"webhooks": webhooks} if webhooks else {}
    warnings = gateway.callers.oidc.warnings if gateway.callers.oidc else []
    return json_response({**body, "settingsFaults": faults, "authWarnings": warnings}, 200 if usable else 503)


async def jwks(context: RequestContext) -> Response:
    return json_response(context.gateway.keys.jwks(), headers={"Cache-Control": "max-age=60"})


class CacheQuery(Body):
    """The service whose cached replies are to be cleared."""

    service: str | None = None


async def clear_cache(context: RequestContext) -> Response:
    services, service = context.gateway.tools.catalog.services, context.query(CacheQuery).service
    if service and service not in services:
        raise not_found("service")
    for name in [service] if service else list(services):
        await context.gateway.pipeline.cache.clear(name, context.tenants())
    return Response(status_code=204)


async def scrape(context: RequestContext) -> Response:
    if token := context.gateway.settings.metrics_token:
        scheme, _, given = context.http.headers.get("authorization", "").partition(" ")
        wanted = token.get_secret_value().strip().encode()
        if not (wanted and scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), wanted)):
            raise unauthorized("Send the `metrics_token` as a bearer token.")
    return Response(await context.gateway.metrics.scraped(), media_type="text/plain; version=0.0.4")


@cache
def _document() -> dict[str, Any]:

    folder = Path(__file__).parent
    document: dict[str, Any] = yaml.safe_load((folder / "openapi.yaml").read_bytes())
    document["components"] = yaml.safe_load((folder / "openapi_components.yaml").read_bytes())
    document["info"]["version"] = version("toolway")
    return document


async def describe(context: RequestContext) -> Response:
    document = await asyncio.to_thread(_document)
    address = context.gateway.settings.public_url or context.http.scope["root_path"] or "/"
    return json_response({**document, "servers": [{"url": address}]})


ROUTES = [
    Route("DELETE", "/v1/cache", clear_cache, "operator"),
    Route("GET", "/healthz", alive, "public"),
    Route("GET", "/readyz", ready, "public"),
    Route("GET", "/v1/health", details, "operator"),
    Route("GET", "/.well-known/jwks.json", jwks, "public"),
    Route("GET", "/metrics", scrape, "public"),
    Route("GET", "/openapi.json", describe, "public"),
]
