"""On every route of the gateway's own document, one tenant can neither see nor change another's data.

A new route is swept by itself. If it takes a new kind of id, the sweep fails until `seed` stores one.
"""

import pytest
from starlette.responses import JSONResponse

from gateway.domain.identity import Caller
from gateway.store import feedback
from gateway.store.database import select
from gateway.store.usage import roll_up
from tests.support.routes import operations
from tests.support.scripted_model import call
from tests.support.shadows import comparisons, rested

STRONG = {"user": "ann", "approve": True, "act_for_users": True, "roles": ["manager", "operator"]}
KEYS = [
    {"key": "owner", "tenant": "acme", **STRONG},
    {"key": "operator", "tenant": "globex", "tenants": "initech", **STRONG},
    {"key": "backend", "tenants": "*", **STRONG},
]
UNDO = {"tool": "pay", "arguments": {"to": "{{ account_id }}"}}
SERVICE = {
    "cache": "1h",
    "tools": {"close_account": {"approval": "never", "undo": UNDO}},
    "tenants": {"acme": {"auth": {"bearer": "private-credential"}}},
}
INITIALIZE = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
MCP = [
    {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": INITIALIZE},
    {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "list_payments"}},
]
NAMES = {
    "agent": ["default"],
    "name": ["list_payments"],
    "file": ["app.js"],
    "tenant": ["acme", "*"],
    **{name: ["ann"] for name in ("user", "userId", "approver")},
    **{name: ["c"] for name in ("conversationId", "threadId")},
    "approved": [True],
    "dryRun": [False, True],
    "Idempotency-Key": ["once"],
    "POST /mcp": MCP,
}
IDS = {"id", "callId", "planId", "comparison_id"}
WHOLE_GATEWAY = {"GET /metrics"}
"""Its totals move with every tenant's work."""


async def seed(world, owner):
    """Stores one of everything for the owner, all marked `private`. Returns the values that name it."""
    world.bank.replies.extend([JSONResponse({"list": "private"}), JSONResponse({"error": "private"}, 400)])
    await owner.tool("list_payments")
    await owner.tool("get_account", account_id="private")
    file = (await owner.post("/v1/files", files={"file": ("private.txt", b"private")})).json()["id"]
    world.model.add(call("remember", {"fact": "private fact"}), "private answer", call("pay", {"to": "private"}))
    await owner.chat("Remember this private fact", userId="ann")
    await owner.post("/v1/conversations/c/feedback", json={"rating": "bad", "comment": "private"})
    asked = await owner.chat("private message")
    direct = (await owner.tool("pay", {"Idempotency-Key": "once"}, to="private")).json()["callId"]
    decided = await owner.tool("pay", to="private payee")
    await owner.decide(decided, reason="private")
    done = (await owner.tool("close_account", account_id="private")).json()["callId"]
    plan = (
        await owner.post("/v1/plans", json={"steps": [{"tool": "pay", "arguments": {"to": "private plan"}}]})
    ).json()
    [fact] = (await owner.get("/v1/memory")).json()["memory"]
    session = (await owner.post("/mcp", json=MCP[0])).headers["mcp-session-id"]
    calls = [done, asked["pendingToolCalls"][0]["id"], direct, decided.json()["callId"], plan["planId"]]
    ids = {"id": ["c", direct, file, fact["id"]], "callId": calls, "planId": [plan["planId"]], "files": [[file]]}
    return NAMES | ids | {"trace": [asked["traceId"]], "Mcp-Session-Id": [session]}


async def stored(client):
    """Every row of every table, once the gateway's own background work is done."""
    gateway = client.gateway
    await gateway.pipeline.executions.flush()
    await rested(client)
    await gateway.experiments.totals.flush()
    await roll_up(database := gateway.database)
    names = "SELECT name FROM sqlite_master WHERE type = 'table'"
    if database.shared:
        names = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
    # That one row holds the archive's lease, and belongs to no tenant.
    tables = [name for (name,) in await select(database, names) if name != "archive_state"]
    return {repr((table, row)) for table in tables for row in await select(database, f"SELECT * FROM {table}")}


def send(client, request):
    return client.request(request.method, request.url, **request.options)


async def sweep(world, stranger_is="operator", **settings):
    # The candidate answers by a rule, and so takes none of the model's turns.
    agents = {"candidate": {"rules": [{"pattern": ".*", "reply": "Hello"}]}}
    agent = {"user_memory": True, "shadow": {"agent": "candidate", "share": 1}}
    gateway = await world.start(auth={"api_keys": KEYS}, service=SERVICE, agent=agent, agents=agents, **settings)
    owner, stranger, backend = [await world.client(gateway, key["key"]) for key in KEYS]
    if stranger_is == "browser":
        asked = {"tenant": "globex", "userId": "ann", "roles": STRONG["roles"], "approve": True}
        stranger = await world.client(gateway, (await backend.post("/v1/tokens", json=asked)).json()["token"])
    routes = operations((await gateway.get("/openapi.json")).json())
    by_id = [route for route in routes if IDS.intersection(route.path_names)]
    others = [route for route in routes if route not in by_id]

    async def views():
        reads = (route for route in others if route.method == "GET" and str(route) not in WHOLE_GATEWAY)
        return {repr(it): (await send(stranger, it)).text for route in reads for it in route.requests(NAMES)}

    # Counts and sums carry no mark, so they are compared with those from before the owner did anything.
    await gateway.gateway.changes.flush()
    unseeded = await views()
    known = await seed(world, owner)
    owner.gateway = gateway.gateway
    known["comparison_id"] = [(await comparisons(owner))[0]["id"]]
    before = await stored(gateway)
    for request, text in (await views()).items():
        assert text == unseeded[request], f"seen by {request}"

    world.bank.requests.clear()
    world.model.requests.clear()
    world.model.add(*["Hello"] * 100)
    # Routes with an id go first, before the stranger has a conversation "c" of their own.
    for route in (*by_id, *others):
        statuses = set()
        for request in route.requests(known):
            reply = await send(stranger, request)
            statuses.add(reply.status_code)
            assert "private" not in reply.text or route.path in ("/openapi.json", "/widget.js"), f"seen by {request}"
        assert max(statuses) < 500 and statuses != {422}, f"{route} answered {statuses}"
        # To `useChat`, a chat that does not exist has no stream to resume.
        hidden = {204} if route.path.endswith("/stream") else {403, 404}
        assert route not in by_id or statuses <= hidden, f"seen by {route}: {statuses}"

    after = await stored(gateway)
    changed = [*(before - after), *(row for row in after - before if "acme" in row)]
    assert not changed, f"changed: {changed}"
    assert "private" not in str([world.model.requests, world.bank.requests]), "seen by the model or the service"
    assert all(request.claims["tenant"] == "globex" for request in world.bank.requests)
    ping = {"jsonrpc": "2.0", "id": 3, "method": "ping"}
    assert (await owner.post("/mcp", json=ping, headers={"Mcp-Session-Id": known["Mcp-Session-Id"][0]})).is_success

    # A 404 proves nothing unless the same request finds something for the owner.
    for route in by_id:
        assert await finds_something(owner, route.requests(known)), f"{route}: nothing is seeded for it"


async def finds_something(client, requests):
    for request in requests:
        async with client.stream(request.method, request.url, **request.options) as reply:
            if reply.is_success or reply.status_code == 409:
                return True
    return False


@pytest.mark.real
async def test_no_route_shows_or_changes_another_tenants_data(world, store_settings):
    await sweep(world, **store_settings)


@pytest.mark.real
async def test_a_token_stays_in_its_tenant_though_its_key_reaches_all(world):
    await sweep(world, "browser")


@pytest.mark.real
@pytest.mark.parametrize(
    ("target", "name", "leak", "finding"),
    [
        (feedback, "tallies", lambda database, *_, tallies=feedback.tallies: tallies(database, "acme", 0), "seen by"),
        (Caller, "tenants", None, "seen by"),
        ("gateway.auth.callers", "check_reaches", lambda *_: None, "changed"),
    ],
    ids=["a count", "an operator of all", "a token for another tenant"],
)
async def test_the_sweep_finds_a_planted_leak(world, monkeypatch, target, name, leak, finding):
    monkeypatch.setattr(*([f"{target}.{name}"] if isinstance(target, str) else [target, name]), leak)
    with pytest.raises(AssertionError, match=f"^{finding}"):
        await sweep(world)


def test_a_route_that_cannot_be_filled_is_not_passed_over():
    [route] = operations({"paths": {"/v1/invoices/{number}": {"get": {}}}})
    with pytest.raises(AssertionError, match="no value is known for 'number'"):
        list(route.requests(NAMES))
