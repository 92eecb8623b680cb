"""The tool routes, probes and the loopback guard."""

import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

import gateway
from tests.support.sockets import serving


async def test_a_read_runs_at_once_and_reports_its_repairs(world):
    client = await world.start()
    reply = (await client.post("/v1/tools/getAccount", content="{'account_id': '7',}")).json()
    assert (reply["outcome"], reply["status"], reply["body"]) == ("done", 200, {"served": "/accounts/7"})
    assert reply["repairs"]


async def test_a_write_waits_for_its_approval(world):
    client = await world.start()
    held = await client.tool("close_account", account_id="7")
    assert held.status_code == 202 and not world.bank.requests
    assert (await client.get(held.json()["approvalUrl"])).json()["request"]["url"] == f"{world.bank_url}/accounts/7"

    assert (await client.decide(held)).json()["outcome"] == "done"
    [request] = world.bank.requests
    assert request.claims["approved_by"] == {"sub": "local", "via": "api"}
    assert request.claims["headers_sha256"].keys() == {"idempotency-key"}


@pytest.mark.parametrize(
    ("tool", "arguments", "status", "cause"),
    [
        ("get_account", {"accout_id": "7"}, 422, 'did you mean "account_id"'),
        ("close_account", {"account_id": ".."}, 422, "account_id"),
        ("edit_account", {"account_id": "7", "note": None}, 422, "note"),
        ("get_acount", {}, 404, "get_account"),
    ],
)
async def test_an_invalid_call_reaches_no_service(world, tool, arguments, status, cause):
    client = await world.start()
    response = await client.tool(tool, **arguments)
    assert response.status_code == status and cause in response.json()["detail"]
    assert not world.bank.requests


async def test_tools_are_listed_best_match_first(world):
    client = await world.start()
    [tool] = (await client.get("/v1/tools", params={"q": "close account", "limit": 1})).json()["tools"]
    assert (tool["name"], tool["method"], tool["path"]) == ("close_account", "DELETE", "/accounts/{account_id}")
    assert tool["inputSchema"]["required"] == ["account_id"]


async def test_the_start_of_a_word_finds_a_tool(world):
    cancel = {"operationId": "cancel_order", "summary": "取消订单", "description": "Refunds the buyer."}
    world.bank.document["paths"]["/shop/openOrders"] = {"post": cancel}
    client = await world.start()

    async def found(query):
        return [tool["name"] for tool in (await client.get("/v1/tools", params={"q": query})).json()["tools"]]

    for query in ("can", "CANC", "cancel_o", "ord canc", "openord", "消", "消订", "refu"):
        assert (await found(query))[0] == "cancel_order", query
    assert (await found("clo account"))[0] == "close_account"
    assert (await found("pay"))[0] == "pay"
    assert await found("ancel") == await found("(") == []


async def test_one_tool_is_read_with_its_full_schema_and_without_what_is_bound_or_hidden(world):
    client = await world.start(service={"bind": {"owner": "user"}, "tools": {"get_account": {"hidden": True}}})
    schema = (await client.get("/v1/tools/pay")).json()["fullSchema"]
    assert (list(schema["properties"]), schema["additionalProperties"]) == (["to", "amount"], False)
    assert (await client.get("/v1/tools/get_account")).status_code == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.example"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
async def test_a_web_page_cannot_drive_a_gateway_without_auth(world, headers, status):
    client = await world.start()
    assert (await client.tool("list_payments", headers)).status_code == status
    assert len(world.bank.requests) == (status == 200)


async def test_probes_and_unknown_routes(world):
    client = await world.start()
    assert [(await client.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    assert (await client.get("/nothing")).json()["status"] == 404
    assert (await client.put("/v1/tools")).headers["allow"] == "GET"


async def test_it_mounts_in_another_app(world):
    inner = gateway.create_app(world.settings())
    outer = Starlette(routes=[Mount("/agent", inner)], lifespan=inner.lifespan)
    async with serving(outer) as url, httpx.AsyncClient(trust_env=False) as client:
        held = await client.post(f"{url}/agent/v1/tools/pay", json={"to": "x"})
        assert (await client.post(held.json()["approvalUrl"], json={"approved": True})).json()["outcome"] == "done"
