"""`/openapi.json` against the real routes and their real replies."""

import asyncio
import copy
import json
import re
from subprocess import PIPE, STDOUT

import jsonschema_rs
import pytest
from openapi_spec_validator import validate
from starlette.responses import JSONResponse

from gateway.api.app import ROUTES
from gateway.domain.identity import Caller
from tests.support.programs import find_program
from tests.support.scripted_model import call, fail
from tests.support.shadows import rested

AUTH = {"api_keys": [{"key": "k", "user": "u", "roles": ["operator"], "approve": True, "act_for_users": True}]}
PAY = call("pay", {"to": "bob"})
PAY_STEP = {"tool": "pay", "arguments": {"to": "bob"}}
HELLO = {"id": "m", "role": "user", "content": "Hello", "parts": [{"type": "text", "text": "Hello"}]}


def operations(document):
    for path, item in document["paths"].items():
        yield from ((method.upper(), path, item[method]) for method in item if method != "parameters")


def shape(path):
    return re.sub(r"\{\w+\}", "{}", path)


def closed(document):
    """The document with no room for members that it does not name, in the replies that it describes in full."""
    document = copy.deepcopy(document)
    schemas = document["components"]["schemas"]
    for name, base in (("HeldCall", "Call"), ("Approval", "HeldCall")):
        schemas[name]["properties"] |= schemas[base]["properties"]
        schemas[name]["required"] += schemas[base]["required"]
        del schemas[name]["allOf"]
    for name in ("ChatReply", "Result", "Call", "HeldCall", "Approval", "Conversation", "Tool", "Plan"):
        schemas[name]["additionalProperties"] = False
    return document


class Judge:
    """Sends requests, and holds each one and its reply to the document."""

    def __init__(self, client, document):
        self.client, self.document, self.succeeded = client, closed(document), set()

    async def __call__(self, method, url, body=None, status=200, files=None, **headers):
        response = await self.client.request(method, url, json=body, files=files, headers=headers)
        assert response.status_code == status, response.text
        operation = next(
            operation
            for verb, path, operation in operations(self.document)
            if verb == method and re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", path), url)
        )
        described = operation["responses"].get(str(status) if status < 400 else "default")
        if "$ref" in described:
            described = self.document["components"]["responses"][described["$ref"].rpartition("/")[2]]
        if status < 400:
            self.succeeded.add(operation["operationId"])
            if body is not None:
                self._check(operation["requestBody"]["content"]["application/json"], body)
        if "content" not in described:
            return None
        content = described["content"]
        media = content["*/*" if "*/*" in content else response.headers["content-type"].partition(";")[0]]
        return self._check(media, response.json()) if "schema" in media else None

    def _check(self, media, value):
        jsonschema_rs.validate({**media["schema"], "components": self.document["components"]}, value)
        return value


async def test_the_document_is_valid_and_has_exactly_the_routes(world):
    document = (await (await world.start()).get("/openapi.json")).json()
    validate(document)
    described = {(method, shape(path), each.get("security") == []) for method, path, each in operations(document)}
    assert described == {(route.method, shape(route.path), route.access == "public") for route in ROUTES}


async def test_real_replies_fit_the_document(world, provider):
    undoable = {"tools": {"pay": {"undo": {"tool": "close_account", "arguments": {"account_id": "{{ to }}"}}}}}
    agents = {"default": {"shadow": {"agent": "new", "share": 1}}, "new": {"rules": [{"pattern": ".*", "reply": "Hi"}]}}
    gateway = await world.start(auth={**AUTH, "oidc": provider.settings()}, service=undoable, agents=agents)
    document = (await gateway.get("/openapi.json")).json()
    send = Judge(await world.client(gateway, "k"), document)
    agent = "/v1/agents/default"

    world.model.add(call("list_payments"), PAY, "Paid.", PAY, "Withdrawn.", fail(500), *["Hello."] * 5)
    file = await send("POST", "/v1/files", status=201, files={"file": ("a.txt", b"a")})
    await send("GET", f"/v1/files/{file['id']}")
    held = await send("POST", f"{agent}/chat", {"userMessage": "Pay", "conversationId": "c", "files": [file["id"]]})
    approval = f"/v1/approvals/{held['pendingToolCalls'][0]['id']}"
    for url in ("/v1/approvals", approval, "/v1/conversations/c"):
        await send("GET", url)
    await send("POST", approval, {"approved": True})
    await send("POST", approval, {"approved": True}, 409)
    for status in (200, 200, 502):
        await send("POST", f"{agent}/chat", {"userMessage": "Again", "conversationId": "c"}, status)
    await send("POST", f"{agent}/chat", {"userMessage": "Hello"}, accept="text/event-stream")
    for url in (approval, "/v1/conversations", "/v1/conversations/c", "/v1/conversations/c/events"):
        await send("GET", url)
    await send("POST", "/v1/conversations/c/cancel")
    await send("POST", "/v1/conversations/c/feedback", {"rating": "bad", "comment": "Slow"}, 204)
    await send("GET", "/v1/conversations/c/case")
    await rested(gateway)
    compared = (await send("GET", "/v1/shadows/comparisons"))["comparisons"][0]
    await send("POST", f"/v1/shadows/comparisons/{compared['id']}/rating", {"rating": "same"}, 204)
    await send("DELETE", f"/v1/files/{file['id']}", status=204)
    await gateway.gateway.user_memory.keep(Caller("u", "default"), "Likes tea")
    [fact] = (await send("GET", "/v1/memory"))["memory"]
    await send("DELETE", f"/v1/memory/{fact['id']}", status=204)
    await send("DELETE", "/v1/cache", status=204)
    await send("POST", "/v1/erasures", {"user": "nobody"})
    await send("DELETE", "/v1/conversations/c", status=204)

    world.bank.replies.append(JSONResponse({"detail": "no"}, 404))
    await send("POST", "/v1/tools/list_payments", {})
    await send("GET", "/v1/tools/pay")
    await send("POST", "/v1/tools/pay", {}, 422)
    direct = await send("POST", "/v1/tools/pay", {"to": "bob"}, 202)
    await send("POST", f"/v1/approvals/{direct['callId']}", {"approved": False, "reason": "No"})
    steps = [{"tool": "pay", "arguments": {"to": to}} for to in ("ann", {"$step": 0, "pointer": "/served"})]
    plan = (await send("POST", "/v1/plans", {"steps": steps, "atomic": True, "reason": "Why not"}, 202))["planId"]
    for method, url in (("GET", "approvals/{}"), ("GET", "plans/{}"), ("POST", "plans/{}/cancel")):
        await send(method, f"/v1/{url.format(plan)}")
    again = await send("POST", f"/v1/plans/{plan}/resume", {"except": []}, 202)
    done = await send("POST", f"/v1/approvals/{again['planId']}", {"approved": True})
    await send("POST", f"/v1/calls/{done['steps'][0]['callId']}/undo", status=202)
    await send("POST", "/v1/tokens", {"userId": "ann", "expiresIn": 60})

    for stream in (False, True):
        await send("POST", "/v1/chat/completions", {"model": "default", "messages": [HELLO], "stream": stream})
    await send("GET", "/v1/models/none", status=404)
    await send("POST", f"{agent}/ai-sdk", {"id": "a", "messages": [HELLO], "trigger": "submit-message"})
    await send("GET", f"{agent}/ai-sdk/a/stream", status=204)
    await send("POST", f"{agent}/ag-ui", {"threadId": "b", "runId": "1", "messages": [HELLO]})
    for url in (f"{agent}/ai-sdk/a", f"{agent}/ag-ui/b", "/v1/models/default", "/console/app.js"):
        await send("GET", url)
    for method, path, _ in operations(document):
        if method == "GET" and "{" not in path and path != "/mcp":
            await send("GET", path)

    # MCP's replies are its SDK's own, and its official client judges them.
    assert send.succeeded == {each["operationId"] for _, path, each in operations(document) if path != "/mcp"}


async def test_values_that_a_fuzzer_seldom_draws_cause_no_server_error(world):
    world.model._default = "Hello."
    gateway = await world.start(auth=AUTH)
    client = await world.client(gateway, "k")
    message = {"id": "m", "role": "user", "content": "@", "parts": [{"type": "text", "text": "@"}]}
    bodies = [
        ("/v1/agents/default/chat", {"userMessage": "@", "conversationId": "@"}),
        ("/v1/chat/completions", {"model": "default", "messages": [message, HELLO], "user": "@", "seed": "@"}),
        ("/v1/chat/completions", {"model": "default", "messages": [message, message], "n": "@"}),
        ("/v1/chat/completions", {"model": "default", "messages": [message, message]}),
        ("/v1/agents/default/ai-sdk", {"id": "a", "messages": [message]}),
        ("/v1/agents/default/ag-ui", {"threadId": "b", "runId": "@", "messages": [message]}),
        ("/v1/plans", {"steps": [{"tool": "pay", "arguments": {"to": "@"}}], "reason": "@"}),
        ("/v1/plans", {"steps": [{"tool": "@"}]}),
        ("/v1/plans", {"steps": [PAY_STEP, {"tool": "pay", "arguments": {"to": {"$step": 0, "pointer": "@"}}}]}),
        ("/v1/plans", {"steps": [PAY_STEP, {"tool": "pay", "arguments": {"to": {"$step": "@"}, "amount": "@"}}]}),
        ("/v1/tokens", {"claims": {"exp": "@"}}),
        ("/v1/tools/pay", {"to": "@", "amount": "@"}),
    ]
    for value in (r'"a\u0000"', r'"\ud800"', "NaN", "1e999", "9" * 5000, "[" * 150 + "]" * 150, "[" * 5000):
        for path, body in bodies:
            response = await client.post(path, content=json.dumps(body).replace('"@"', value))
            assert response.status_code < 500, (path, value[:20])
    for query in (
        "before=0001-01-01T00:00:00%2B23:59",
        "before=9999-12-31T23:59:59-23:59",
        "userId=%00",
        "limit=1e999",
    ):
        assert (await client.get(f"/v1/conversations?{query}")).status_code < 500, query


@pytest.mark.real
async def test_schemathesis_finds_no_server_error(world, tmp_path):
    # It needs an older jsonschema-rs than the gateway does, and so an environment of its own.
    program = find_program("schemathesis")
    world.model._default = lambda body: "Hello." if len(json.dumps(body)) % 2 else PAY
    gateway = await world.start(auth=AUTH)
    owner = await world.client(gateway, "k")
    await owner.chat("Hello")
    held = (await owner.tool("pay", to="bob")).json()["callId"]
    # Most random names are 404 at once, so real ones are mixed in to reach what lies behind.
    (tmp_path / "schemathesis.toml").write_text(f"""
        [dictionaries]
        agents.values = ["default"]
        tools.values = ["pay", "get_account"]
        conversations.values = ["c"]
        calls.values = ["{held}"]
        roles.values = ["user"]
        [parameters]
        "body.messages[*].role" = {{dictionary = "roles", probability = 0.7}}
        "path.agent" = {{dictionary = "agents", probability = 0.9}}
        "body.model" = {{dictionary = "agents", probability = 0.9}}
        "path.name" = {{dictionary = "tools", probability = 0.8}}
        "path.id" = {{dictionary = "conversations", probability = 0.5}}
        "path.callId" = {{dictionary = "calls", probability = 0.5}}
        "query.live" = false  # Such a stream stays open for minutes.
    """)
    options = (
        "--checks not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        " --phases examples,coverage,fuzzing --max-examples 10 --seed 1 --generation-database none --max-redirects 0"
        " --request-timeout 20 --suppress-health-check all --no-color"
    )
    command = [program, "run", f"{gateway.url}/openapi.json", "-H", "Authorization: Bearer k"]
    process = await asyncio.create_subprocess_exec(
        *command, *options.split(), cwd=tmp_path, stdout=PIPE, stderr=STDOUT, env={"NO_PROXY": "*"}
    )
    try:
        output = (await process.communicate())[0].decode()
    finally:
        if process.returncode is None:
            process.kill()
    print(output)
    assert process.returncode == 0
    assert int(re.search(r"Tested: (\d+)", output)[1]) >= len(ROUTES) - 1 and len(world.model.requests) > 5
