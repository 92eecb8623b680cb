"""What is recorded of each request, and who may read it. The model is scripted."""

import asyncio
import json
import signal
from decimal import Decimal

import pytest
import yaml

from gateway.store.database import select
from tests.support.commands import serving_gateway
from tests.support.harness import Client
from tests.support.scripted_model import call, fail, hang_up, raw
from tests.support.sockets import eventually
from tests.support.usage import KEYS, counted

PRICED = {"default": {"price": {"input": 0.1, "cached_input": 0.01875, "output": 0.7}}}


async def report(client, **query):
    response = await client.get("/v1/usage", params=query)
    assert response.status_code == 200, response.text
    return json.loads(response.text, parse_float=Decimal)


async def test_costs_add_up_exactly_and_outlive_the_conversation(world, store_settings):
    client = await world.start(models=PRICED, **store_settings)
    world.model.add(*[counted(1001, 3, cached=1)] * 3)
    for _ in range(3):
        await client.chat("Hi")
    await client.delete("/v1/conversations/c")
    counts = {"inputTokens": 3003, "cachedInputTokens": 3, "outputTokens": 9, "cost": Decimal("0.00030635625")}
    counts |= {"calls": 3, "estimatedCalls": 0, "unpricedCalls": 0}
    for by in ("tenant", "agent", "model"):
        found = await report(client, by=by, since="1h")
        assert (found["usage"], found["total"]) == ([{"key": "default", **counts}], counts)
    assert sum(day["calls"] for day in found["days"]) == 3
    assert 'toolway_model_cost_total{agent="default",model="default"} 0.000306' in (await client.get("/metrics")).text
    for since, calls in {
        "2020-02-29": 3,
        "2020-01-01T08:00:00+08:00": 3,
        "9999-12-31": 0,
        "99999w": 3,
        "": 3,
        "0": 3,
        "20200229": 3,
        "21000101": 0,
        "4102444800": 0,
        "1582934400.5": 3,
        "4102444800000": 0,
    }.items():
        assert (await report(client, since=since))["total"]["calls"] == calls
    for query in ({"since": "soon"}, {"since": "-1d"}, {"since": "2020-13-01"}, {"by": "id"}, {"user": "\0"}):
        assert (await client.get("/v1/usage", params=query)).status_code == 422
    assert (await client.get("/v1/usage?since=soon")).json()["detail"].startswith("since: expected a time")


async def test_anthropics_cache_counts_are_added_to_the_input_and_priced_apart(world):
    price = {"input": 3, "output": 15, "cached_input": 0, "cache_write": 3.75}
    client = await world.start(models={"default": {"api": "anthropic", "price": price}})
    sent = {"input_tokens": 100, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 200}
    events = [
        {"type": "message_start", "message": {"usage": sent}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hello."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]
    world.model.add([*(raw(f"data: {json.dumps(event)}\n\n".encode()) for event in events), hang_up()])
    await client.chat("Hi")
    total = (await report(client))["total"]
    assert (total["inputTokens"], total["cachedInputTokens"], total["cost"]) == (1000, 700, Decimal("0.0012"))


async def test_each_attempt_is_recorded_under_its_own_model(world):
    spare = {"name": "spare", "url": f"{world.model_url}/v1", "retries": 0}
    slow = spare | {"first_token_timeout": "300ms"}
    models, never = {"slow": slow, "spare": spare, "last": spare}, asyncio.Event()
    client = await world.start(models=PRICED | models, agent={"model": ["default", *models]})
    world.model.add(fail(401), never, ["Half an ans", hang_up()], [call("no_such_tool"), never], counted(50, 5))
    await client.chat("Hi")
    world.model.add(never)
    asking = asyncio.create_task(client.chat("Again"))
    async with asyncio.timeout(10):
        while len(world.model.requests) < 6:
            await asyncio.sleep(0.01)
    await client.post("/v1/conversations/c/cancel")
    await asking
    sql = "SELECT model, outcome, input_tokens > 0, output_tokens > 0, cost_micros > 0, estimated FROM model_requests"
    assert await select(client.gateway.database, f"{sql} ORDER BY rowid") == [
        ("default", "failed", 0, 0, 0, 0),
        ("slow", "failed", 1, 0, 0, 1),
        ("spare", "failed", 1, 1, 0, 1),
        ("last", "stopped", 1, 1, 0, 1),
        ("default", "complete", 1, 1, 1, 0),
        ("default", "cancelled", 1, 0, 1, 1),
    ]


async def test_a_request_that_a_shutdown_cuts_short_is_recorded(world):
    async with world.running() as client:
        world.model.add(["Half", asyncio.Event()])
        async with client.chat_stream("Hi") as events:
            await anext(event async for event in events if event.name == "text")
            await client.gateway.runner.drain(0)
        assert await select(client.gateway.database, "SELECT outcome FROM model_requests") == [("cancelled",)]


async def test_users_see_their_own_and_operators_their_tenants(world, store_settings):
    budgets = {"per_user": {"tokens": 100, "per": "3000d"}, "per_tenant": {"tokens": 900, "cost": 5, "per": "3000d"}}
    gateway = await world.start(auth=KEYS, budgets=budgets, models=PRICED, **store_settings)
    clients = {key["key"]: await world.client(gateway, key["key"]) for key in KEYS["api_keys"]}
    guest = await world.client(gateway, (await clients["backend"].post("/v1/tokens", json={})).json()["token"])
    for tokens, client in ((400, clients["ann"]), (300, guest), (200, clients["other"]), (50, clients["operator"])):
        world.model.add(counted(tokens, 1))
        await client.chat("Hi")

    async def seen(key, **query):
        return [(row.get("tenant"), row["key"]) for row in (await report(clients[key], **query))["usage"]]

    acme = [("acme", "ann"), ("acme", "guests"), ("acme", "operator")]
    assert await seen("ann") == await seen("backend", userId="ann") == await seen("operator", user="ann") == acme[:1]
    assert await seen("operator") == await seen("all", tenant="acme") == acme
    assert await seen("all", by="tenant") == [(None, "acme"), (None, "zenith")]
    assert (await report(clients["all"], limit=3))["more"]
    own = await report(clients["ann"], by="tenant")
    assert own["usage"][0]["inputTokens"] == 400
    standings = [(it["of"], it["spent"], it.get("tokens"), it.get("cost")) for it in own["budgets"]]
    assert standings == [("user", True, {"used": 401, "limit": 100}, None), ("tenant", False, None, None)]
    fullest = [(it["key"], it["tokens"]["used"]) for it in (await report(clients["operator"]))["budgets"]]
    assert fullest == [("acme", 753), ("ann", 401), ("operator", 51)]
    for client, query in ((clients["ann"], "user=operator"), (clients["operator"], "tenant=zenith"), (guest, "")):
        assert (await client.get(f"/v1/usage?{query}")).status_code == 403


@pytest.mark.real
async def test_a_killed_gateway_loses_only_the_request_under_way(world):
    (world.folder / "toolway.yaml").write_text(yaml.safe_dump(world.settings()))
    world.model.add(counted(100, 10, "list_payments"), [asyncio.Event()], counted(200, 20))
    asked = {"json": {"userMessage": "Hi"}, "headers": {"Idempotency-Key": "k"}}
    async with serving_gateway(world.folder) as first, Client(first.url) as client:
        lost = asyncio.create_task(client.post("/v1/agents/default/chat", **asked))
        await eventually(lambda: len(world.model.requests) == 2, 30)
        await first.stop(signal.SIGKILL)
        await asyncio.gather(lost, return_exceptions=True)
    async with serving_gateway(world.folder) as second, Client(second.url) as client:
        assert (await client.post("/v1/agents/default/chat", **asked)).json()["agentMessage"] == "Hello."
        total = (await report(client))["total"]
    assert (total["calls"], total["inputTokens"], total["outputTokens"]) == (2, 300, 30)
