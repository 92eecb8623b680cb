"""Calls and their outcomes, over both transports."""

import base64
import json

import jwt
import pytest

from gateway.calls import pipeline
from gateway.domain.calls import idempotency_key
from sidecar.token import digest
from tests.support.mcp_bank import GET_ACCOUNT, RECITE, StdioBank, pay
from tests.support.sockets import eventually


async def recite(client, more=None, **members):
    return (await client.tool("recite", members=json.dumps(members)[1:-1], **(more or {}))).json()


def text(words):
    return {"type": "text", "text": words}


async def test_a_write_waits_for_approval_and_is_sent_once_with_its_bound_argument(bank, start):
    client = await start(bank.settings | {"approval": "writes", "bind": {"account": {"value": "a1"}}})
    assert (await client.tool("get_account", id="7")).json()["body"] == {"id": "7", "email": "ann@example.com"}
    held = await client.tool("pay", to="bob", amount=5)
    assert (held.status_code, bank.writes()) == (202, [])
    await client.decide(held)
    [write] = await eventually(bank.writes)
    claims = jwt.decode(write.token, options={"verify_signature": False})
    assert write.arguments == {"to": "bob", "amount": 5, "account": "a1"}
    assert (claims["aud"], claims["tool"], "approved_by" in claims) == ("bank", "pay", True)
    assert [json.loads(raw)["params"]["capabilities"] for raw in bank.received("initialize")] == [{}]


async def test_a_refused_write_fails_and_a_lost_one_is_unknown_and_not_sent_again(bank, start):
    client = await start(bank.settings)
    refused = (await client.tool("pay", to="reject")).json()
    assert (refused["outcome"], refused["body"]) == ("failed", "No such payee.")
    assert (await client.tool("pay", to="vanish")).json()["outcome"] == "unknown"
    assert (await client.tool("pay", to="bob")).json()["outcome"] == "done"
    assert [write.arguments["to"] for write in bank.writes()] == ["vanish", "bob"]


async def test_a_write_to_a_server_that_is_away_fails_and_the_tools_stay(bank, start):
    client = await start(bank.settings | {"retries": 0})
    await bank.stop()
    assert (await client.tool("pay", to="bob")).json()["outcome"] == "failed"
    await eventually(lambda: client.gateway.registry.services["bank"].error)
    assert {"pay", "get_account"} <= set(await client.tool_names())


async def test_only_a_servers_clear_word_settles_a_write(bank, start):
    bank.offer(RECITE)
    client = await start(bank.settings | {"max_reply_size": "2KB"})
    for members, outcome in [
        ({"error": {"code": -32602, "message": "Bad arguments."}}, "failed"),
        ({"error": {"code": -32603, "message": "It broke."}}, "unknown"),
        ({"result": {"resultType": "input_required"}}, "unknown"),
        ({"result": None}, "unknown"),
        ({"result": {"content": []}}, "done"),
    ]:
        client.headers["Idempotency-Key"] = digest(json.dumps(members).encode())
        assert (await recite(client, **members))["outcome"] == outcome, members
    del client.headers["Idempotency-Key"]
    large = await recite(client, {"fill": 3000}, result={"content": [text("FILL")]})
    assert (large["outcome"], "over 2048 bytes" in large["error"]) == ("unknown", True)
    assert len(bank.received("tools/call")) == 6


async def test_content_becomes_a_body_and_files_with_exact_numbers_and_no_token(bank, start):
    bank.offer(RECITE, pay())
    client = await start(bank.settings)
    await client.post("/v1/tools/pay", content='{"to": "bob", "amount": 12345678901234567891}')
    assert '"amount":12345678901234567891' in bank.received("tools/call")[0]
    exact = '"result":{"content":[{"type":"text","text":"Hi"}],"structuredContent":{"sum":10.50,"by":["TOKEN"]}}'
    assert '"body":{"sum":10.50,"by":["[redacted]"]}' in (await client.tool("recite", members=exact)).text

    link = {"type": "resource_link", "uri": "bank://terms", "name": "terms"}
    blocks = [
        text('{"a": 1}'),
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG").decode()},
        {"type": "resource", "resource": {"uri": "bank://notes/may.txt", "text": "by TOKEN"}},
        {"type": "audio", "mimeType": "audio/wav", "data": "?"},
        link,
    ]
    result = await recite(client, result={"content": blocks})
    assert result["body"][:3] == [{"a": 1}, "[binary data: image/png, 4 bytes]", "by [redacted]"]
    assert (result["body"][4], result["files"][1]["name"]) == (link, "may.txt")
    stored = [(await client.get(f"/v1/files/{file['id']}")).content for file in result["files"]]
    assert stored == [b"\x89PNG", b"by [redacted]"]
    assert result["warnings"] == ["A file of the reply is not valid base64, and was left out."]


async def test_no_file_gets_around_fields(child, start):
    child.offer(RECITE)
    client = await start(child.settings | {"tools": {"recite": {"fields": "id"}}})
    blocks = [{"type": "resource", "resource": {"uri": "bank://a", "text": '{"id": 1, "pin": 1234}'}}]
    result = await recite(client, result={"content": blocks})
    assert (result["body"], result.get("files")) == ({"id": 1}, None)


async def test_a_servers_ping_is_answered_and_its_other_requests_are_refused(bank, start):
    bank.offer(RECITE)
    between = '}\n{"jsonrpc":"2.0",' if isinstance(bank, StdioBank) else '}\n\ndata: {"jsonrpc":"2.0",'
    members = ['"method":"ping","id":1', '"method":"sampling/createMessage","id":2', '"result":{}']
    client = await start(bank.settings)
    assert (await client.tool("recite", members=between.join(members))).json()["outcome"] == "done"
    await eventually(lambda: len(bank.received(None)) == 2)
    pong, refusal = map(json.loads, bank.received(None))
    assert (pong["result"], refusal["id"], refusal["error"]["code"]) == ({}, 2, -32601)


@pytest.mark.real
async def test_a_late_read_is_cancelled_and_a_late_write_is_left_to_finish(bank, start):
    bank.offer(RECITE)
    for effect, outcome in [("write", "unknown"), ("read", "failed")]:
        client = await start(bank.settings | {"tools": {"recite": {"effect": effect, "timeout": 0.4}}})
        assert (await recite(client, {"after": 0.6}, result={}))["outcome"] == outcome
        if effect == "read":
            await eventually(lambda: bank.received("notifications/cancelled"))
        await client.stop()
    [cancelled], read = bank.received("notifications/cancelled"), bank.received("tools/call")[1]
    assert json.loads(cancelled)["params"]["requestId"] == json.loads(read)["id"]


async def test_a_write_whose_lease_has_run_out_does_not_leave(bank, start, monkeypatch):
    client, begin = await start(bank.settings | {"timeout": 0.3}), pipeline._Delivery.begin

    async def begin_too_late(delivery):
        await begin(delivery)
        delivery._lease_ends = 0

    monkeypatch.setattr(pipeline._Delivery, "begin", begin_too_late)
    assert (await client.tool("pay", to="bob")).json()["outcome"] == "failed"
    assert bank.received("tools/call") == []


async def test_a_childs_token_is_bound_to_the_tool_and_its_arguments(child, start):
    await (await start(child.settings)).tool("pay", to="bob")
    claims = jwt.decode(child.writes()[0].token, options={"verify_signature": False})
    assert (claims["method"], claims["target"], claims["body_sha256"]) == ("MCP", "pay", digest(b'{"to":"bob"}'))
    meta = json.loads(child.received("tools/call")[0])["params"]["_meta"]
    assert meta["dev.toolway/idempotency-key"] == idempotency_key(claims["call"])
    assert claims["trace"] in meta["traceparent"]


async def test_a_mock_answers_from_the_output_schema(remote, start):
    output = {"type": "object", "properties": {"id": {"$ref": "#/$defs/Id"}}, "$defs": {"Id": {"const": "p0"}}}
    remote.offer(pay() | {"outputSchema": output}, GET_ACCOUNT)
    client = await start(remote.settings | {"mock": True})
    assert (await client.tool("pay", to="bob")).json()["body"] == {"id": "p0"}
    assert remote.received("tools/call") == []


async def test_a_write_whose_output_broke_its_schema_is_unknown(remote, start):
    remote.offer(RECITE)
    client = await start(remote.settings)
    said = "MCP error -32602: Output validation error: Invalid structured content for tool pay: id is missing"
    for members, outcome in [
        ({"result": {"isError": True, "content": [text(said)]}}, "unknown"),
        ({"error": {"code": -32602, "message": said}}, "unknown"),
        ({"result": {"isError": True, "content": [text("Error executing tool pay")]}}, "failed"),
        ({"result": {"isError": True, "content": [text("Error executing tool pay: No such payee.")]}}, "failed"),
        ({"result": {"isError": True, "content": [text(said.replace("Output", "Input"))]}}, "failed"),
    ]:
        client.headers["Idempotency-Key"] = digest(json.dumps(members).encode())
        assert (await recite(client, **members))["outcome"] == outcome, members
