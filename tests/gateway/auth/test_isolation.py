"""No route shows one user's work to another user of their tenant. test_tenant_isolation.py is about other tenants."""

import re

from gateway.api.app import ROUTES
from tests.support.scripted_model import call

OWNER = {"key": "owner", "user": "u", "tenant": "acme", "approve": True}
STRANGER = {"key": "stranger", "user": "v", "tenant": "acme", "approve": True}
OPEN = {"/", "/healthz", "/readyz", "/metrics", "/openapi.json", "/widget.js"}
UNDO = {"tool": "pay", "arguments": {"to": "{{ account_id }}"}}
SERVICE = {"approval": {"roles": "manager"}, "tools": {"close_account": {"approval": "never", "undo": UNDO}}}
# Requests that name the owner or their conversation.
BODIES = [{"approved": True, "userId": "u"}, {"userMessage": "Go on", "conversationId": "c", "userId": "u"}, {}]


async def test_every_route_keeps_strangers_out(world):
    gateway = await world.start(auth={"api_keys": [OWNER, STRANGER]}, service=SERVICE)
    owner, other = await world.client(gateway, "owner"), await world.client(gateway, "stranger")
    world.model.add(call("pay", {"to": "private payee"}), *["Hello"] * 50)
    call_id = (await owner.chat("private message"))["pendingToolCalls"][0]["id"]
    direct_id = (await owner.tool("pay", to="private payee")).json()["callId"]
    plan = {"steps": [{"tool": "pay", "arguments": {"to": "private payee"}}]}
    plan_id = (await owner.post("/v1/plans", json=plan)).json()["planId"]
    done_id = (await owner.tool("close_account", account_id="private")).json()["callId"]
    world.bank.requests.clear()
    before = (await owner.get("/v1/conversations/c")).json()
    world.model.requests.clear()

    # Routes that name the owner's work go first, before the stranger has a conversation "c" of their own.
    for route in sorted(ROUTES, key=lambda route: not re.search(r"\{(id|call_id|plan_id)\}", route.path)):
        for ids in (
            {"id": "c", "call_id": call_id},
            {"id": direct_id, "call_id": direct_id},
            {"id": done_id, "call_id": plan_id},
        ):
            names = {"agent": "default", "name": "list_payments", "file": "app.js", "comparison_id": "c"}
            path = route.path.format(plan_id=plan_id, **names, **ids)
            for body in BODIES if route.method == "POST" else [None]:
                response = await other.request(route.method, path, json=body, params={"userId": "u"})
                assert "private" not in response.text, path
                assert response.status_code != 500, path
                if re.search(r"\{(id|call_id|plan_id)\}", route.path):
                    # To `useChat`, a chat that does not exist has no stream to resume.
                    absent = (204,) if path.endswith("/stream") else (404, 422)
                    assert response.status_code in absent + (403,) * (route.access == "operator"), path

    assert "private" not in str(world.model.requests) and not world.bank.writes
    assert (await owner.get("/v1/conversations/c")).json() == before
    assert len((await owner.get("/v1/approvals")).json()["approvals"]) == 3


async def test_every_route_but_the_public_ones_needs_a_credential(world):
    gateway = await world.start(auth={"api_keys": [OWNER]})
    open_routes = {
        route.path
        for route in ROUTES
        if (await gateway.request(route.method, re.sub(r"\{\w+\}", "x", route.path))).status_code != 401
    }
    assert {path for path in open_routes if not path.startswith(("/console/", "/.well-known/"))} <= OPEN
