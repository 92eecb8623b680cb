"""The chat route, with a scripted model."""

import asyncio

import jwt
import pytest
from starlette.responses import JSONResponse, Response

from tests.support.scripted_model import call, fail


async def test_a_message_leads_to_a_signed_call_and_an_answer(world):
    client = await world.start()
    world.model.add(call("get_account", {"account_id": "账户 7"}), "It is open.")
    parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    client.headers["traceparent"] = parent

    reply = await client.chat("Is it open?", userId="u1")

    assert reply["agentMessage"] == "It is open."
    assert reply["requiresConfirmation"] is False
    assert reply["traceId"] == "0af7651916cd43dd8448eb211c80319c"
    assert reply["usage"]["inputTokens"] > 0
    [made], [request] = reply["toolCalls"], world.bank.requests
    assert (made["name"], made["outcome"], made["status"]) == ("get_account", "done", 200)
    keys = jwt.PyJWKSet.from_dict((await client.get("/.well-known/jwks.json")).json())
    token = request.headers["x-agent-context"]
    claims = jwt.decode(token, keys[jwt.get_unverified_header(token)["kid"]], audience="bank", issuer="toolway")
    assert claims["exp"] - claims["iat"] <= 60 and claims["deadline"] > claims["iat"] and claims["jti"]
    assert {name: claims[name] for name in claims.keys() - {"iat", "exp", "jti", "deadline", "iss", "aud"}} == {
        "sub": "u1",
        "tenant": "default",
        "roles": [],
        "act": {"sub": "default"},
        "conversation": "c",
        "trace": reply["traceId"],
        "tool": "get_account",
        "call": made["id"],
        "method": "GET",
        "target": "/accounts/%E8%B4%A6%E6%88%B7%207",
        "body_sha256": "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU",
        "headers_sha256": {},
    }
    assert request.headers["x-trace-id"] == reply["traceId"] and request.headers["x-request-id"]
    assert request.headers["traceparent"].split("-")[1] == reply["traceId"]
    assert request.headers["traceparent"] != parent
    assert all(sent["stream"] for sent in world.model.requests)


async def test_text_arrives_while_the_model_is_still_writing(world):
    client, gate = await world.start(), asyncio.Event()
    world.model.add(["你好, ", gate, "world"])
    async with client.chat_stream("Hello") as events:
        assert (await anext(events)).name == "start"
        assert (await anext(events)).data["text"] == "你好, "
        gate.set()
        rest = [event async for event in events]
    assert "".join(event.data["text"] for event in rest if event.name == "text") == "world"
    assert (rest[-1].name, rest[-1].data["agentMessage"]) == ("done", "你好, world")


async def test_a_conversation_and_its_held_call_go_on_after_a_restart(world):
    world.model.add("First answer", call("pay", {"to": "x", "amount": 2**63 + 1}), "Paid")
    async with world.running() as client:
        await client.chat("First")
        held = await client.chat("Second")
        keys = (await client.get("/.well-known/jwks.json")).json()
    client = await world.start()

    assert await client.state() == "awaiting_approval"
    assert (await client.decide(held)).json()["agentMessage"] == "Paid"
    assert [request.json for request in world.bank.writes] == [{"to": "x", "amount": 2**63 + 1}]
    said = [message["content"] for message in world.model.requests[-1]["messages"][1:4]]
    assert said == ["First", "First answer", "Second"]
    assert (await client.get("/.well-known/jwks.json")).json() == keys


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (Response(status_code=204), {"status": 204}),
        (JSONResponse({"detail": "没有"}, 404), {"outcome": "failed", "status": 404, "body": {"detail": "没有"}}),
        (Response("boom", 500, media_type="text/plain"), {"outcome": "failed", "status": 500, "body": "boom"}),
        (Response(b'"half \\ud83d"', media_type="application/json"), {"status": 200}),
    ],
)
async def test_the_model_hears_what_the_service_said(world, reply, told):
    client = await world.start()
    world.bank.replies.append(reply)
    world.model.add(call("get_account", {"account_id": "7"}), "So.")
    assert (await client.chat("Look"))["agentMessage"] == "So."
    [result] = world.told_model()
    assert told.items() <= result.items() and ("outcome" in result) == ("outcome" in told)


async def test_max_steps_bounds_a_run(world):
    client = await world.start(agent={"max_steps": 2})
    world.model.add(*[call("list_payments")] * 3)
    reply = await client.chat("Go on forever")
    assert (reply["stopReason"], len(world.model.requests), len(world.bank.requests)) == ("max_steps", 2, 2)


async def test_a_model_failure_still_reports_the_write_before_it(world):
    client = await world.start(service={"approval": "never"})
    world.model.add(call("pay", {"to": "x"}), fail(500), "Back again")
    response = await client.post("/v1/agents/default/chat", json={"userMessage": "Pay", "conversationId": "c"})
    assert (response.status_code, response.headers["content-type"]) == (502, "application/problem+json")
    assert [made["outcome"] for made in response.json()["toolCalls"]] == ["done"]
    assert await client.state() == "failed"
    assert (await client.chat("Hello?"))["agentMessage"] == "Back again"
    assert len(world.bank.writes) == 1


async def test_with_no_model_tools_work_and_chat_says_how_to_set_one(world):
    client = await world.start(models={})
    assert (await client.tool("list_payments")).json()["outcome"] == "done"
    response = await client.post("/v1/agents/default/chat", json={"userMessage": "Hello"})
    assert response.status_code == 503 and "--model-url" in response.json()["detail"]


async def test_a_second_message_is_refused_while_the_first_runs(world):
    client, gate = await world.start(), asyncio.Event()
    world.model.add([gate, "Done"])
    async with client.chat_stream("One") as events:
        await anext(events)
        response = await client.post("/v1/agents/default/chat", json={"userMessage": "Two", "conversationId": "c"})
        gate.set()
    assert (response.status_code, response.json()["code"]) == (409, "busy")


@pytest.mark.parametrize(
    ("agent", "body", "status", "cause"),
    [
        ("default", b"{", 422, "JSON"),
        ("default", b"\xff", 400, "UTF-8"),
        ("default", b"{}", 422, "userMessage"),
        ("default", b'{"userMessage": " "}', 422, "empty"),
        ("default", b'{"userMessage": "a", "conversation": "c"}', 422, "conversation"),
        ("default", b'{"userMessage": "a", "conversationId": "a/b"}', 422, "slash"),
        ("default", b'{"userMessage": "a", "userId": "a\\nb"}', 422, "userId"),
        ("default", b'{"userMessage": "%s"}' % (b"a" * 101), 413, "100 characters"),
        ("default", b" " * 1025, 413, "1024 bytes"),
        ("other", b'{"userMessage": "a"}', 404, "agent"),
    ],
)
async def test_a_bad_request_names_its_cause(world, agent, body, status, cause):
    client = await world.start(limits={"message_length": 100, "body_size": "1KB"})
    response = await client.post(f"/v1/agents/{agent}/chat", content=body)
    assert response.status_code == status and cause in response.json()["detail"]
    assert not world.model.requests
