"""Which requests wait at the gate, and what becomes of one that is shed."""

import hashlib
from collections.abc import MutableMapping

from cachetools import LRUCache
from starlette.requests import Request

from gateway.api.admission import admit
from gateway.api.http import Route
from gateway.app.gateway import Gateway
from gateway.domain.identity import Caller
from gateway.runs.capacity import Arrival, overloaded

SPARED = {
    ("GET", "/v1/health"),
    ("GET", "/v1/me"),
    ("GET", "/v1/approvals"),
    ("GET", "/v1/approvals/{call_id}"),
    ("POST", "/v1/approvals/{call_id}"),
    ("GET", "/v1/conversations/{id}"),
    ("GET", "/v1/conversations/{id}/events"),
    ("POST", "/v1/conversations/{id}/cancel"),
    ("GET", "/v1/plans/{plan_id}"),
    ("POST", "/v1/plans/{plan_id}/cancel"),
    ("GET", "/v1/agents/{agent}/ag-ui/{id}"),
    ("GET", "/v1/agents/{agent}/ai-sdk/{id}"),
    ("GET", "/v1/agents/{agent}/ai-sdk/{id}/stream"),
    ("GET", "/mcp"),
    ("DELETE", "/mcp"),
}
"""These end or follow work that is under way. Like the public routes, they never wait."""

TOLD_BY_BODY = {"/v1/chat/completions", "/v1/agents/{agent}/ai-sdk", "/v1/agents/{agent}/ag-ui", "/mcp"}
"""On these doors only the body tells new work from a decision, a cancel or a repeat."""

_MOST_CREDENTIALS = 20_000


class Entrance:
    """Verifies a request's caller, and has new work wait its tenant's turn. No body is read here."""

    def __init__(self) -> None:
        # This only picks a queue, so that a credential which was seen before can be shed without being verified.
        self._tenants: MutableMapping[bytes, str] = LRUCache(_MOST_CREDENTIALS)

    async def admit(self, gateway: Gateway, request: Request, route: Route | None, arrival: Arrival) -> Caller:
        access = route.access if route else "public"
        if route is None or access == "public" or (route.method, route.path) in SPARED or gateway.gate.enter():
            return await admit(gateway, request, access)
        credential = hashlib.sha256(request.headers.get("authorization", "").encode()).digest()
        if (tenant := self._tenants.get(credential)) is None:
            tenant = self._tenants[credential] = (await admit(gateway, request, access)).tenant
        arrival.is_shed = not await gateway.gate.wait(tenant)
        # A repeat must not hear that nothing was begun, so it goes on as far as the rule for repeats.
        if arrival.is_shed and route.path not in TOLD_BY_BODY and "idempotency-key" not in request.headers:
            raise overloaded()
        return await admit(gateway, request, access)
