"""Budgets, through the doors. The model is scripted."""

import asyncio
import json
import time
from datetime import datetime
from pathlib import Path

import openai
import pytest

from gateway.app.settings_file import check_settings
from gateway.settings.base import SettingsError
from tests.support.doors import CHAT_DOORS, ask_to_pay, told
from tests.support.scripted_model import call, fail, hang_up
from tests.support.usage import KEYS, counted

CHAT = "/v1/agents/default/chat"
PER = "3000d"
ONE_REQUEST = {"per_user": {"tokens": 1, "per": PER}}


def say(client, message="Hi", headers=None, **fields):
    return client.post(CHAT, json={"userMessage": message, **fields}, headers=headers)


async def test_a_spent_budget_is_429_on_every_door_and_no_model_is_asked(world, store_settings):
    client = await world.start(budgets=ONE_REQUEST, **store_settings)
    world.model.add("Hello.")
    await client.chat("Hi")
    assert (await client.delete("/v1/conversations/c")).status_code == 204
    renews = (await say(client)).json()["renewsAt"]
    for door in CHAT_DOORS:
        response = await ask_to_pay(client, door, "bo")
        assert (response.status_code, response.json().get("error", response.json())["code"]) == (429, "budget_exceeded")
        wait = datetime.fromisoformat(renews).timestamp() - time.time()
        assert int(response.headers["Retry-After"]) == pytest.approx(wait, abs=30)
        assert renews[:10] in response.text
    assert "额度已用完" in (await say(client, "你好")).json()["detail"]
    async with openai.AsyncOpenAI(base_url=f"{client.url}/v1", api_key="any") as sdk:
        with pytest.raises(openai.RateLimitError) as refusal:
            await sdk.chat.completions.create(model="default", messages=[{"role": "user", "content": "Hi"}])
    assert refusal.value.request.headers["x-stainless-retry-count"] == "0"
    assert len(world.model.requests) == 1
    assert 'toolway_budget_refusals_total{budget="user"} 9.0' in (await client.get("/metrics")).text


async def test_a_write_that_was_sent_is_told_on_every_door(world):
    client = await world.start(budgets=ONE_REQUEST, service={"approval": "never"})
    for door in CHAT_DOORS:
        await client.gateway.database.run(
            lambda store: [store.change(f"DELETE FROM {it}") for it in ("model_requests", "user_usage")]
        )
        world.model.add(call("pay", {"to": door}))
        response = await ask_to_pay(client, door, door)
        assert response.status_code == 200
        assert "pay is done. Your usage budget is spent." in told(response), door
        assert "pay is done.\n\npay is done." not in told(response)
    assert len(world.model.requests) == len(CHAT_DOORS)


async def test_a_plan_outlasts_the_budget_and_a_refused_message(world, store_settings):
    client = await world.start(budgets=ONE_REQUEST, **store_settings)
    world.model.add([call("pay", {"to": "bo"}), call("pay", {"to": "cy"})])
    held = await client.chat("Pay both")
    assert (await say(client, conversationId="c")).status_code == 429
    decided = await client.decide(held["pendingToolCalls"][0]["planId"])
    assert (decided.status_code, decided.json()["stopReason"]) == (200, "budget_exceeded")
    assert [each["outcome"] for each in decided.json()["toolCalls"]] == ["done", "done"]


async def test_what_needs_no_model_still_works(world):
    rules = [
        {"pattern": "hours", "reply": "Nine to five."},
        {"pattern": "help", "reply": "Call.", "only_as_fallback": True},
    ]
    client = await world.start(budgets=ONE_REQUEST, agent={"rules": rules})
    world.model.add("Hello.")
    first = await say(client, headers={"Idempotency-Key": "k"})
    assert (await say(client)).status_code == 429
    assert (await say(client, headers={"Idempotency-Key": "k"})).json() == first.json()
    assert (await client.chat("hours"))["agentMessage"] == "Nine to five."
    assert (await client.chat("help"))["agentMessage"].startswith("Call.")
    assert (await client.decide(await client.tool("pay", to="bo"))).json()["outcome"] == "done"


@pytest.mark.parametrize("turn", [call("no_such_tool"), ["Half an ans", hang_up()]], ids=["next turn", "retry"])
async def test_a_run_is_stopped_before_its_next_request(world, turn):
    client = await world.start(budgets=ONE_REQUEST, models={"default": {"retries": 2, "max_retry_wait": "1s"}})
    world.model.add(turn, "Never asked.")
    response = await say(client)
    assert (response.status_code, response.json()["stopReason"]) == (429, "budget_exceeded")
    assert int(response.headers["Retry-After"]) > 0
    assert len(world.model.requests) == 1


async def test_a_refused_request_spends_nothing_and_a_budget_renews(world):
    client = await world.start(budgets=ONE_REQUEST)
    world.model.add(fail(503), "Hello.", "Again.")
    assert [(await say(client)).status_code for _ in range(3)] == [502, 200, 429]
    start = datetime.now().astimezone().isoformat()
    await asyncio.sleep(0.01)
    await client.gateway.apply(check_settings(world.settings(budgets=ONE_REQUEST | {"start": start}), world.folder))
    assert [(await say(client)).status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize("accept", ["application/json", "text/event-stream"])
async def test_a_retry_with_the_same_key_gets_on_once_the_budget_allows(world, store_settings, accept):
    client = await world.start(budgets=ONE_REQUEST, **store_settings)
    world.model.add(call("list_payments"), "None so far.", "Never asked.")
    headers = {"Idempotency-Key": "k", "Accept": accept}
    assert "budget_exceeded" in (await say(client, headers=headers)).text
    assert (await say(client, headers=headers)).status_code == 429
    more = {"per_user": {"tokens": 10**6, "per": PER}}
    await client.gateway.apply(check_settings(world.settings(budgets=more, **store_settings), world.folder))
    replies = await asyncio.gather(*(say(client, headers=headers) for _ in range(3)))
    for reply in (*replies, await say(client, headers=headers)):
        assert reply.status_code == 200 and "None so far." in reply.text and "budget_exceeded" not in reply.text
    assert len(world.model.requests) == 2


async def test_a_retry_never_answers_a_later_message_again(world):
    client = await world.start(budgets=ONE_REQUEST)
    world.model.add(call("list_payments"), "Hello.")
    assert (await say(client, headers={"Idempotency-Key": "k"}, conversationId="c")).status_code == 429
    await client.gateway.apply(check_settings(world.settings(), world.folder))
    await client.chat("Something else")
    await say(client, headers={"Idempotency-Key": "k"}, conversationId="c")
    assert len(world.model.requests) == 2


def test_a_start_with_no_offset_is_in_utc():
    assert check_settings({"budgets": {"start": "2026-01-01"}}, Path()).budgets.start.timestamp() == 1767225600


@pytest.mark.parametrize(
    ("budgets", "statuses"),
    [
        (ONE_REQUEST, [200, 429, 200, 429, 200, 200]),
        (ONE_REQUEST | {"per_tenant": {"tokens": 250, "per": PER}}, [200, 200, 200, 429, 429, 200]),
    ],
)
async def test_guests_share_and_tenants_do_not(world, budgets, statuses):
    gateway = await world.start(budgets=budgets, auth=KEYS)
    backend = await world.client(gateway, "backend")
    guests = [(await backend.post("/v1/tokens", json={})).json()["token"] for _ in range(2)]
    world.model.add(*[counted(90, 10)] * 6)
    keys = [*guests, "ann", "ann", "operator", "other"]
    assert [(await say(await world.client(gateway, key))).status_code for key in keys] == statuses


async def test_runs_at_once_overshoot_by_one_request_each_at_most(world, store_settings):
    runs, limit, arrived = 6, 8, asyncio.Event()
    settings = {
        "budgets": {"per_tenant": {"cost": limit, "per": PER}},
        "models": {"default": {"price": {"input": 10_000, "output": 0}}},
        "agent": {"max_steps": 50},
        **store_settings,
    }
    replicas = [await world.start(**settings) for _ in range(2 if store_settings else 1)]

    def endless(_):
        if len(world.model.requests) == runs:
            arrived.set()
        return [arrived, *counted(100, 1, "search_tools", json.dumps({"query": "pay"}))]

    world.model.add(*[endless] * 100)
    replies = await asyncio.gather(*(say(replicas[n % len(replicas)], userId=f"user-{n}") for n in range(runs)))
    assert {reply.status_code for reply in replies} == {429}
    total = (await replicas[0].get("/v1/usage")).json()["total"]
    assert total["cost"] == total["calls"] == len(world.model.requests)
    assert limit <= total["cost"] < limit + runs


@pytest.mark.parametrize(
    ("budget", "fault"),
    [
        ({"cost": 5, "per": "1d"}, "models.default.price: budgets.per_user.cost needs a price"),
        ({"per": "1d"}, "set `tokens`, `cost` or both"),
        ({"cost": float("nan"), "per": "1d"}, "budgets.per_user.cost"),
        ({"tokens": 5}, "budgets.per_user.per"),
    ],
)
def test_a_budget_that_cannot_hold_is_a_settings_error(budget, fault, tmp_path):
    settings = {"models": {"default": {"url": "http://127.0.0.1:1", "name": "m"}}, "budgets": {"per_user": budget}}
    with pytest.raises(SettingsError, match=fault):
        check_settings(settings, tmp_path)


async def test_a_regenerate_after_a_write_still_tells_of_it(world):
    client = await world.start(budgets=ONE_REQUEST, service={"approval": "never"})
    world.model.add(call("pay", {"to": "bo"}))
    said = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Pay bo"}]}
    for trigger in ("submit-message", "regenerate-message"):
        body = {"id": "c", "messages": [said], "trigger": trigger}
        response = await client.post("/v1/agents/default/ai-sdk", json=body)
        assert "pay is done. Your usage budget is spent." in response.text
    assert len(world.model.requests) == 1


async def test_a_mock_model_spends_a_budget(world):
    (script := world.folder / "script.yaml").write_text("- turns: [{say: Hello.}]")
    client = await world.start(budgets=ONE_REQUEST, models={"default": {"api": "mock", "script": str(script)}})
    assert [(await say(client)).status_code for _ in range(2)] == [200, 429]
