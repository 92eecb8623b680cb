"""Sessions, credentials and statuses over Streamable HTTP, and servers made with the SDK."""

import ssl

import mcp_types as types
import pytest
from aiohttp import web
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import ToolsListChanged
from starlette.responses import Response

from sidecar.context import current_context
from sidecar.middleware import AgentContextMiddleware
from tests.support.certificates import Authority
from tests.support.forward_proxy import forward_proxy
from tests.support.mcp_bank import http_bank
from tests.support.sockets import eventually, free_port, serving


def calls(bank):
    return [request for request in bank.requests if request.method == "tools/call"]


async def test_a_lost_session_and_a_restarted_server_cost_no_call(remote, start):
    client = await start(remote.settings | {"retries": 0})
    remote.sessions.clear()
    assert (await client.tool("pay", to="bob")).json()["outcome"] == "done"
    assert len(calls(remote)) == 1
    remote.sessions.clear()
    assert (await client.tool("get_account", id="1")).json()["outcome"] == "done"
    await remote.stop()
    await remote.change()
    await remote.start(remote.port)
    await eventually(
        lambda: "memo" in client.gateway.registry.catalog.entries["pay"].tool.signature.schema["properties"]
    )
    assert (await client.tool("pay", to="eve", memo="rent")).json()["outcome"] == "done"


async def test_no_status_makes_a_write_done_or_sends_it_again(remote, start):
    client = await start(remote.settings)
    outcomes = {200: "unknown", 202: "unknown", 303: "unknown", 307: "failed", 404: "failed", 500: "unknown"}
    for status, outcome in (outcomes | {502: "unknown", 429: "failed"}).items():

        async def answer(request, status=status):
            return web.Response(status=status, headers={"Location": remote.url})

        remote.intercept = answer
        assert (await client.tool("pay", to=str(status))).json()["outcome"] == outcome, status
        remote.intercept = None
        await client.tool("pay", to=f"after {status}")
    assert len(calls(remote)) == 16


async def test_an_idempotent_server_gets_the_same_bytes_and_key_again(remote, start):
    client = await start(remote.settings | {"idempotent": True, "retries": 1})
    assert (await client.tool("pay", to="vanish")).json()["outcome"] == "unknown"
    first, second = remote.received("tools/call")
    assert first == second
    assert len({request.headers["Idempotency-Key"] for request in calls(remote)}) == 1


async def test_credentials_are_sent_and_their_echo_is_redacted(remote, start):
    async def echo(request):
        return web.Response(status=403, text=f"{request.headers['Authorization']} {request.query['key']}")

    auth = {"bearer": "a-bearer-secret", "api_key": {"value": "a-query-secret", "query": "key"}}
    client, remote.intercept = await start(remote.settings | {"auth": auth}), echo
    assert (await client.tool("get_account", id="1")).json()["body"] == "Bearer [redacted] [redacted]"
    assert {request.headers["Authorization"] for request in remote.requests} == {"Bearer a-bearer-secret"}


async def test_each_user_calls_with_their_own_token_in_their_own_session(remote, start, provider):
    service = remote.settings | {"auth": {"forward_user_token": True}}
    client = await start(service, auth={"oidc": provider.settings(), "direct_call_roles": ["teller"]})
    ann, bob = (f"Bearer {provider.token(user, roles=['teller'])}" for user in ("ann", "bob"))
    for token in (ann, bob, ann):
        assert (await client.tool("pay", {"Authorization": token}, to="eve")).json()["outcome"] == "done"
    assert [request.headers["Authorization"] for request in calls(remote)] == [ann, bob, ann]
    owners = {(it.headers.get("Mcp-Session-Id"), it.headers.get("Authorization")) for it in remote.requests}
    assert len([session for session, _ in owners if session]) == len(remote.sessions) == 3


async def test_a_refused_access_token_is_renewed_once(remote, start, provider):
    async def refuse(request):
        return web.Response(status=401)

    exchange = {"token_url": f"{provider.url}/token", "client_id": "c", "client_secret": "s"}
    auth, remote.intercept = {"oidc": provider.settings(), "direct_call_roles": ["teller"]}, refuse
    client = await start(remote.settings | {"auth": {"token_exchange": exchange}}, auth=auth)
    ann = {"Authorization": f"Bearer {provider.token('ann', roles=['teller'])}"}
    assert (await client.tool("pay", ann, to="eve")).json()["outcome"] == "failed"
    assert [request.headers["Authorization"] for request in calls(remote)] == ["Bearer exchanged-for-ann"] * 2
    assert len(provider.exchanges) == 2


async def test_tls_and_the_proxy_are_used(tmp_path, stack, start):
    authority, tls = Authority(tmp_path, "company"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(authority.issue("bank.test"))
    bank = await stack.enter_async_context(http_bank(tmp_path, tls))
    distrustful = await start(bank.settings)
    assert "certificate is not trusted" in distrustful.gateway.registry.services["bank"].error
    await distrustful.stop()
    proxy = await stack.enter_async_context(forward_proxy())
    service = {"mcp": f"https://bank.test:{bank.port}/mcp", "tls": {"ca": authority.file}}
    client = await start(service, network={"proxy": proxy.url})
    assert (await client.tool("pay", to="bob")).json()["outcome"] == "done"
    assert set(proxy.seen) == {("CONNECT", "bank.test")}


@pytest.mark.parametrize("stateless", [True, False], ids=["2026", "2025"])
async def test_a_server_of_the_sdk_behind_the_sidecar(stack, start, tmp_path, stateless):
    bus, names, seen, port = InMemorySubscriptionBus(), ["pay"], [], free_port()
    schema = {"type": "object", "properties": {"to": {"type": "string", "x-mcp-header": "To"}}}

    async def list_tools(context, params):
        return types.ListToolsResult(tools=[types.Tool(name=name, input_schema=schema) for name in names])

    async def call_tool(context, params):
        seen.append((context.protocol_version, context.request.headers.get("mcp-param-to")))
        return types.CallToolResult(content=[], structured_content={"paid": params.arguments["to"]})

    server = Server("b", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(bus))
    app, signed_tools = server.streamable_http_app(), []

    async def versioned(scope, receive, send):
        if scope["type"] == "http":
            signed_tools.append(current_context().tool)
            if not stateless and (b"mcp-method", b"server/discover") in scope["headers"]:
                return await Response(status_code=400)(scope, receive, send)
        return await app(scope, receive, send)

    keys = f"http://127.0.0.1:{port}/.well-known/jwks.json"
    sidecar = AgentContextMiddleware(versioned, audience="bank", jwks_url=keys, dedupe=str(tmp_path / "keys.db"))
    url = await stack.enter_async_context(serving(sidecar))
    client = await start({"mcp": f"{url}/mcp", "poll": "1h"}, port)
    await eventually(lambda: "pay" in client.gateway.registry.catalog.entries)
    assert (await client.tool("pay", to="bob")).json()["body"] == {"paid": "bob"}
    assert seen == [("2026-07-28", "bob") if stateless else ("2025-11-25", None)]
    assert signed_tools.count("pay") == 1
    if stateless:
        names.append("refund")

        async def told():
            await bus.publish(ToolsListChanged())
            return "refund" in client.gateway.registry.catalog.entries

        await eventually(told)
