"""The probes for liveness and readiness, and the operators' report on each part's health."""

import json
import re
from typing import Any

from starlette.responses import Response

from gateway.api.http import RequestContext, Route, json_response
from gateway.catalog.entries import ServiceTools
from gateway.catalog.registry import Service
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
    """A service's document may be a file, or cached, and so look well while the service is down."""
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


def _service(
    source: Service, offered: ServiceTools, operator: Caller, change: tuple[Change, bool] | None
) -> dict[str, Any]:
    return {
        "status": _source_status(source),
        "error": source.error,
        "tools": len(offered.entries),
        "skipped": offered.skipped,
        "warnings": offered.warnings,
        "faults": offered.faults,
        "mock": source.settings.mock,
        **_calls(source.bulkhead),
        "tenants": {tenant: _calls(each) for tenant, each in _instances(source, operator).items()},
        **_last_change(change, offered),
    }


def _is_well(source: Service, operator: Caller) -> bool:
    bulkheads = [source.bulkhead, *_instances(source, operator).values()]
    return _source_status(source) == "ok" and not any(map(_calls_fail, bulkheads))


async def details(context: RequestContext) -> Response:
    gateway, operator = context.gateway, context.verified
    registry, store_fault = gateway.registry, await gateway.probe.fault()
    changes = {} if store_fault else await gateway.changes.latest("catalog")
    webhooks = [] if store_fault else await gateway.webhooks.health()
    archive = None if store_fault else await gateway.archiver.health()
    models, namespaces = gateway.models.health(), gateway.cluster.health()
    faults = list(dict.fromkeys(_fault_for(operator, fault) for fault in gateway.settings_file.faults))
    usable = not store_fault and bool(registry.catalog.entries)
    all_well = (
        all(status == "ok" for status in models.values())
        and all(_is_well(source, operator) for source in registry.services.values())
        and all(namespace["status"] == "ok" and not namespace["refused"] for namespace in namespaces.values())
        and all(receiver["status"] == "ok" for receiver in webhooks)
        and not (archive and archive["error"])
        and not faults
    )
    body: dict[str, Any] = {
        "status": "failing" if not usable else "ok" if all_well else "degraded",
        **_store_status(store_fault),
        "models": models,
        "mockModels": [name for name, model in gateway.settings.models.items() if model.api == "mock"],
        "services": {
            name: _service(source, registry.catalog.services.get(name, ServiceTools()), operator, changes.get(name))
            for name, source in registry.services.items()
        },
    }
    body |= {"kubernetes": namespaces} if namespaces else {}
    body |= {"archive": archive} if archive else {}
    body |= {"webhooks": webhooks} if webhooks else {}
    warnings = gateway.callers.oidc.warnings if gateway.callers.oidc else []
    return json_response({**body, "settingsFaults": faults, "authWarnings": warnings}, 200 if usable else 503)


ROUTES = [
    Route("GET", "/healthz", alive, "public"),
    Route("GET", "/readyz", ready, "public"),
    Route("GET", "/v1/health", details, "operator"),
]
