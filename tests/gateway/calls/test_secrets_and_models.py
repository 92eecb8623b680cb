"""A secret argument that a model writes is in no stream, and in no later prompt. The model is scripted."""

import json

import pytest

from tests.support.accounts import CORE, GIVEN, PLACEHOLDER, VALUE, assert_clean
from tests.support.doors import CHAT_DOORS, ask_to_pay, told
from tests.support.mcp_client import modern_call
from tests.support.model_streams import anthropic_events, conform, played, responses_events
from tests.support.scripted_model import call


async def pieces_of(client, conversation="c"):
    async with client.chat_stream("Go", conversation) as events:
        return [str(value) async for event in events for key, value in event.data.items() if key != "id"]


async def test_a_models_calls_are_hidden_and_a_copied_placeholder_is_not_sent(world, accounts):
    def copy(request):
        return call("reset", {"user": "bob", "password": PLACEHOLDER.search(json.dumps(request))[0]})

    world.model.add(call("reset", {"password": CORE}), call("reset", GIVEN), copy, "Done.")
    client = await world.start(**accounts.settings(approval="never"))
    pieces = "".join(await pieces_of(client))
    assert accounts.bodies == [GIVEN]
    assert "is never sent" in json.dumps(world.model.requests[-1])
    await assert_clean(world, accounts, client, pieces, world.model.requests)


async def test_every_door_shows_a_held_call_and_its_end_without_the_value(world, accounts):
    client, shown = await world.start(**accounts.settings()), []
    for door in CHAT_DOORS:
        given = GIVEN | {"user": door}
        world.model.add(call("reset", given), "Done.")
        shown.append(told(await ask_to_pay(client, door, "nobody")))
        assert PLACEHOLDER.search(shown[-1]), door
        [held] = (await client.get("/v1/approvals")).json()["approvals"]
        shown.append(await client.decide(held["id"]))
        assert accounts.bodies[-1] == given
    await assert_clean(world, accounts, client, *shown, world.model.requests)


async def test_mcp_scripts_and_call_tool(world, accounts):
    client = await world.start(**accounts.settings(approval="never"))
    code = f"word = {VALUE!r}\nreset(user='script', password=word)\nword"
    world.model.add(
        *(call("run_code", {"code": code + end}) for end in (f"\nraise ValueError({VALUE!r})", "")), "Done."
    )
    world.model.add(call("call_tool", {"name": "reset", "arguments": GIVEN}), "Done.")
    shown = [await client.post("/mcp", **modern_call("reset", GIVEN | {"user": "mcp"}))]
    for conversation in "ab":
        shown.append("".join(await pieces_of(client, conversation)))
    assert accounts.bodies == [GIVEN | {"user": user} for user in ("mcp", "script", "ann")]
    await assert_clean(world, accounts, client, *shown, world.model.requests)


async def test_a_script_is_streamed_to_a_caller_who_has_no_tool_with_secrets(world):
    tools = {"pay": {"secret": ["to"]}}
    agents = {"default": {"tools": ["get_account"]}, "all": {}}
    client = await world.start(service={"tools": tools}, agents=agents)
    for agent, is_streamed in (("default", True), ("all", False)):
        world.model.add(call("run_code", {"code": "1 + 2 + 3"}), "Six.")
        said = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Add"}]}
        reply = await client.post(f"/v1/agents/{agent}/ai-sdk", json={"id": agent, "messages": [said]})
        assert "1 + 2 + 3" in reply.text and (reply.text.count("tool-input-delta") > 1) == is_streamed


async def test_a_model_can_retry_a_failed_call_with_the_value(world, accounts):
    def copy(request):
        return call("fail", {"user": PLACEHOLDER.search(json.dumps(request))[0]})

    client = await world.start(**accounts.settings(approval="never", tools={"fail": {"secret": ["user"]}}))
    world.model.add(call("fail", {"user": VALUE}), copy, call("fail", {"user": VALUE}), "Sorry.")
    assert (await client.chat("Try"))["agentMessage"] == "Sorry."
    assert [it["outcome"] for it in world.told_model()] == ["failed", "invalid", "failed"]
    assert accounts.bodies == [{"user": VALUE}] * 2


@pytest.mark.real
async def test_a_providers_record_of_the_turn_is_replayed_without_the_value(world, accounts):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    thinking = {"type": "thinking", "thinking": "Reset it.", "signature": "c2ln"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "reset", "input": GIVEN}
    model = {"api": "anthropic", "params": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
    client = await world.start(**accounts.settings({"models": {"default": model}}, approval="never"))
    turns = {
        "plain": ([thinking, use], ["thinking", "tool_use"]),
        "invalid": ([thinking, use | {"input": {"password": CORE}}], ["thinking", "tool_use"]),
        "interleaved": ([thinking, use, thinking], ["tool_use"]),
    }
    for name, (blocks, replayed) in turns.items():
        world.model.add(played(anthropic_events(*blocks, reason="tool_use")))
        world.model.add(played(anthropic_events({"type": "text", "text": "Done."})))
        await client.chat("Go", name)
        conform(MessageCreateParamsStreaming, request := world.model.requests[-1])
        _, said, results = (message["content"] for message in request["messages"])
        assert [block["type"] for block in said] == replayed, name
        assert ("thinking" in request) == ("thinking" in replayed)
        assert said[-1]["id"] == results[0]["tool_use_id"] == "toolu_1"
    await assert_clean(world, accounts, client, world.model.requests)


@pytest.mark.real
async def test_reasoning_items_stay_before_a_call_with_secrets(world, accounts):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    made = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "reset"}
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    done = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
    client = await world.start(
        **accounts.settings({"models": {"default": {"api": "openai-responses"}}}, approval="never")
    )
    for name, given in {"valid": GIVEN, "unknown field": GIVEN | {"user": {"a": 1}}}.items():
        world.model.add(played(responses_events(reasoning, made | {"arguments": json.dumps(given)})))
        world.model.add(played(responses_events(done)))
        await client.chat("Go", name.split()[0])
        _, thought, said, result = world.model.requests[-1]["input"]
        assert thought["encrypted_content"] == "c2ln" and said["call_id"] == result["call_id"]
    assert accounts.bodies == [GIVEN]
    await assert_clean(world, accounts, client, world.model.requests)
