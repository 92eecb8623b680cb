"""For operators: how each replacement tool has done beside the tool that it replaces."""

import time

from starlette.responses import Response

from gateway.api.http import Body, Instant, RequestContext, Route, json_response
from gateway.api.views import Json
from gateway.settings.auth import Identifier
from gateway.store.executions import Selection
from gateway.store.tool_figures import MOST_CALLS, Sample, figures, latest_calls

_USUAL_PERIOD_SECONDS = 7 * 86400


class RolloutsQuery(Body):
    """Whose calls to count, and since when."""

    tenant: Identifier | None = None
    since: Instant | None = None


async def rollouts(context: RequestContext) -> Response:
    query, gateway = context.query(RolloutsQuery), context.gateway
    since = time.time() - _USUAL_PERIOD_SECONDS if query.since is None else max(query.since, 0)
    wanted, listed = Selection(since=since, tenants=context.tenants(query.tenant)), []
    for old, new in gateway.tools.catalog.replacements.items():
        sides = {name: await latest_calls(gateway.database, name, wanted) for name in (old, new.name)}
        by_tenant: dict[str, dict[str, list[Sample]]] = {}
        for name, samples in sides.items():
            for sample in samples:
                by_tenant.setdefault(sample.tenant, {each: [] for each in sides})[name].append(sample)
        listed.append(
            {
                "service": new.service,
                "share": new.settings.share,
                **_side_by_side(sides),
                "onlyLatest": MOST_CALLS if MOST_CALLS in map(len, sides.values()) else None,
                "tenants": {tenant: _side_by_side(own) for tenant, own in sorted(by_tenant.items())},
            }
        )
    return json_response({"rollouts": listed})


def _side_by_side(sides: dict[str, list[Sample]]) -> Json:
    old, new = (_side(name, samples) for name, samples in sides.items())
    return {"old": old, "new": new}


def _side(tool: str, samples: list[Sample]) -> Json:
    calls, outcomes, success, median, p95 = figures(samples)
    return {"tool": tool, "calls": calls, "outcomes": outcomes, "success": success, "medianMs": median, "p95Ms": p95}


ROUTES = [Route("GET", "/v1/rollouts", rollouts, "operator")]
