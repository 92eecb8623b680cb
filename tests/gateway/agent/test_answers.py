"""An agent's `answer_schema`, with a scripted model."""

import asyncio
import json

import pytest

import gateway
from gateway.models.endpoint import Endpoint
from gateway.models.types import Prompt, UserTurn
from gateway.settings.base import SettingsError
from gateway.settings.models import ModelSettings
from tests.gateway.api.test_frontends import Door
from tests.gateway.runs.test_recovery import interrupt, until_state
from tests.support.model_client import GET_ORDER
from tests.support.model_streams import conform
from tests.support.scripted_model import call, finish, hang_up

TOTAL = {"type": "object", "properties": {"total": {"type": "number", "minimum": 0}}, "required": ["total"]}
AGENT = {"answer_schema": TOTAL}
UNASKED = {"approval": "never"}
PAY, READ = call("pay", {"to": "bob", "amount": 5}), call("get_account", {"account_id": "7"})
GOOD = '{"total": 19.90}'


def post(client, text="Go", **options):
    return client.post("/v1/agents/default/chat", json={"userMessage": text}, **options)


async def test_only_the_valid_answer_is_shown_and_a_bad_one_is_stopped_early(world):
    client = await world.start(agent=AGENT)
    world.model.add(["Looking.", READ], ['{"total": -1, ', asyncio.Event()], f"Here:\n```json\n{GOOD}\n```")
    async with client.chat_stream("Go") as events:
        told = [it.data async for it in events]
    assert [it["text"] for it in told if it["type"] == "text"] == [GOOD]
    assert told[-1]["answer"] == {"total": 19.9} and told[-1]["agentMessage"] == GOOD
    system, *_, rejected, correction = world.model.requests[-1]["messages"]
    assert '"minimum":0' in system["content"] and "-1" in rejected["content"] and "/total" in correction["content"]
    history = (await client.get("/v1/conversations/c")).text
    assert "Looking" not in history and ": -1" not in history
    world.model.add(GOOD)
    for _ in "ab":
        assert '"answer":{"total":19.90}' in (await post(client, headers={"Idempotency-Key": "k"})).text


async def test_a_correction_repeats_no_write_and_the_last_has_the_grammar(world):
    client = await world.start(agent=AGENT | {"max_corrections": 2}, service=UNASKED)
    world.model.add(PAY, "Paid.", ["Again.", PAY], "Paid.", GOOD)
    reply = await client.chat("Go")
    assert [it["outcome"] for it in reply["toolCalls"]] == ["done", "refused"] and len(world.bank.writes) == 1
    *before, last = world.model.requests
    assert all("tools" in it and "response_format" not in it for it in before)
    assert "tools" not in last and last["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize(
    ("agent", "turns", "why"),
    [
        ({"max_corrections": 1}, ["No", '{"total": -5}'], "/total"),
        ({"max_corrections": 0}, [[GOOD, finish("length")]], "cut off"),
        ({}, [[GOOD, finish("content_filter")]], "declined"),
        ({"max_steps": 1}, [], "after 1 steps"),
        ({"max_steps": 2}, ["{}"], "total"),
        ({"max_corrections": 0, "expose": "names"}, ['{"total": -5}'], ""),
    ],
)
async def test_no_valid_answer_is_an_error_that_shows_the_calls(world, agent, turns, why):
    client = await world.start(agent=AGENT | agent, service=UNASKED)
    world.model.add(PAY, *turns)
    response = await post(client)
    problem = response.json()
    assert (response.status_code, problem["code"]) == (502, "invalid_answer") and "answer" not in problem
    assert why in problem["detail"] if why else problem["detail"].endswith("JSON Schema.")
    assert [it["outcome"] for it in problem["toolCalls"]] == ["done"] and len(world.model.requests) == 1 + len(turns)


@pytest.mark.parametrize(("turn", "code", "done"), [("No", "budget_exceeded", 0), (PAY, "invalid_answer", 1)])
async def test_a_spent_budget_ends_the_tries_and_hides_no_write(world, turn, code, done):
    client = await world.start(agent=AGENT, service=UNASKED, budgets={"per_user": {"tokens": 1, "per": "3000d"}})
    world.model.add(turn, GOOD)
    problem = (await post(client)).json()
    assert (problem["code"], len(problem["toolCalls"]), len(world.model.requests)) == (code, done, 1)


async def test_a_resumed_run_keeps_its_schema_and_its_count_of_tries(world, store_settings):
    world.model.add(PAY, "Paid.", asyncio.Event(), "Still words.")
    settings = {"service": UNASKED, **store_settings}
    await interrupt(world, lambda: len(world.model.requests) == 3, agent=AGENT, **settings)
    messages = await until_state(await world.start(agent={"max_corrections": 1}, **settings), "failed")
    assert "holds no JSON value" in messages[-1]["content"]
    assert (len(world.bank.writes), len(world.model.requests)) == (1, 4)


async def test_an_expired_approval_is_an_error(world):
    client = await world.start(agent=AGENT, approval_expiry="50ms")
    world.model.add(PAY)
    assert "answer" not in await client.chat("Go")
    await asyncio.sleep(0.06)
    await client.gateway.approvals.expire()
    assert "The approval expired" in (await until_state(client, "failed"))[-1]["content"]


async def test_a_broken_stream_begins_again(world):
    client = await world.start(agent=AGENT, models={"default": {"retries": 1, "max_retry_wait": 0.01}})
    world.model.add(['{"total": 100', hang_up()], '{"total": 1000}')
    assert (await client.chat("Go"))["answer"] == {"total": 1000}
    assert world.model.requests[0] == world.model.requests[1]


async def test_rules_and_fallbacks_must_fit(world):
    rules = [{"pattern": "^fits$", "reply": GOOD}, {"pattern": "^words$", "reply": "Hello"}]
    client = await world.start(agent=AGENT | {"rules": rules, "fallback": {"reply": "We are closed."}})
    assert (await client.chat("fits"))["answer"] == {"total": 19.9}
    assert (await post(client, "words")).json()["detail"].endswith("Hello")
    assert (await post(client, "other")).json()["code"] == "model_unavailable"


async def test_a_hook_sees_only_a_valid_answer_and_may_not_break_it(world, monkeypatch):
    source = "import gateway\nclass Hook(gateway.Hooks):\n    def check_answer(self, scope, text):\n"
    source += "        import json\n        return {1: '{\"total\": 0}', 2: 'hidden'}[json.loads(text)['total']]\n"
    (world.folder / "answer_hook.py").write_text(source)
    monkeypatch.syspath_prepend(world.folder)
    client = await world.start(agent=AGENT, hooks=["answer_hook:Hook"])
    world.model.add(["Looking.", READ], "No", 'So: {"total": 1}', '{"total": 2}')
    assert (await client.chat("Go"))["answer"] == {"total": 0}
    assert "check_answer" in (await post(client)).json()["detail"]


async def test_the_text_api_and_the_mock_can_answer(world):
    script = world.folder / "script.json"
    script.write_text(json.dumps([{"turns": [{"say": "No"}, {"say": GOOD}]}]))
    models = {"default": {"api": "text"}, "mock": {"api": "mock", "script": str(script)}}
    client = await world.start(agent=AGENT, models=models, agents={"mocked": AGENT | {"model": "mock"}})
    world.model.add(GOOD, f'{{"final_answer": {GOOD}}}', json.dumps({"final_answer": GOOD}))
    for number, agent in enumerate(["default"] * 3 + ["mocked"]):
        assert (await client.chat("Go", str(number), agent))["agentMessage"] == GOOD


@pytest.mark.parametrize("door", [Door("ai-sdk"), Door("ag-ui")], ids=lambda door: door.name)
async def test_a_frontends_text_is_the_answer_alone(world, door):
    client = await world.start(agent=AGENT | {"max_corrections": 1})

    async def text_of(body):
        events = await door.events(client, body)
        return "".join(it["delta"] for it in events if it["type"] in ("text-delta", "TEXT_MESSAGE_CONTENT")), events

    world.model.add(["Paying.", PAY], "Oops", GOOD, '{"total": 2}', READ, "Oops", "Oops")
    assert (await text_of(door.body(("1", "Pay"))))[0] == ""
    messages = ("1", "Pay"), ("2", "No, the total")
    text, events = await text_of(door.body(*messages))
    assert text == GOOD and "Oops" not in json.dumps(events)
    assert ["withdrew pay" in json.dumps(it) for it in events if it["type"] in ("data-notice", "CUSTOM")] == [True]
    assert (await text_of(door.again(*messages)))[0] == '{"total": 2}'
    text, events = await text_of(door.body(("1", "Read"), chat="other"))
    assert not text and events[-1]["type"] in ("error", "RUN_ERROR") and "get_account" in json.dumps(events)


def test_a_bad_schema_is_a_settings_error(world):
    with pytest.raises(SettingsError, match=r"answer_schema.*not a valid JSON Schema"):
        gateway.create_app(world.settings(agent={"answer_schema": {"type": "thing"}}))


def body_for(schema, tools=(GET_ORDER,), **settings):
    prompt = Prompt("", (UserTurn("Go"),), tools, answer_schema=schema)
    return Endpoint("m", ModelSettings(**{"url": "http://127.0.0.1:9", **settings})).request(prompt).body


def test_each_api_gets_its_own_field_as_its_sdk_types_it():
    from anthropic.types import OutputConfigParam
    from openai.types.responses import ResponseTextConfigParam
    from openai.types.shared_params import ResponseFormatJSONSchema

    closed = TOTAL | {"additionalProperties": False}
    chat = body_for(TOTAL, name="gpt-5")["response_format"]
    conform(ResponseFormatJSONSchema, chat)
    assert chat["json_schema"] == {"name": "answer", "schema": closed, "strict": True}
    text = body_for(TOTAL | {"required": []}, name="gpt-5", api="openai-responses")["text"]
    conform(ResponseTextConfigParam, text)
    assert text["format"]["strict"] is False and text["format"]["schema"]["required"] == []
    config = body_for(TOTAL, name="claude-opus-5", api="anthropic", params={"output_config": {"effort": "low"}})
    conform(OutputConfigParam, config := config["output_config"])
    assert config["effort"] == "low"
    assert config["format"]["schema"] == closed | {"properties": {"total": {"type": "number"}}}
    assert "output_config" not in body_for({"type": "object"}, name="claude-opus-5", api="anthropic")
    assert "response_format" not in body_for({"type": "array"}, name="gpt-5")
    assert "response_format" not in body_for(TOTAL, name="gpt-oss-20b")
    assert body_for({"type": "object"}, (), name="qwen3")["response_format"] == {"type": "json_object"}
