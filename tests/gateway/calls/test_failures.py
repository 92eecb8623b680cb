"""Services that fail: what is retried, and what is left unknown."""

import asyncio

import pytest
from starlette.responses import JSONResponse, Response

from gateway.calls import pipeline
from tests.support.scripted_model import call
from tests.support.sockets import eventually, free_port

NEVER = {"approval": "never"}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(pipeline, "backoff", lambda *args, **options: 0)


def reply(status, mark=None, **headers):
    return Response(status_code=status, headers={**headers, **({"X-Agent-Sidecar": mark} if mark else {})})


@pytest.mark.parametrize(
    ("idempotent", "replies", "outcome", "attempts"),
    [
        (False, ["drop"], "unknown", 1),
        (False, [reply(502)], "unknown", 1),
        (False, [reply(504)], "unknown", 1),
        (False, [reply(302, Location="/payments")], "unknown", 1),
        (False, [reply(307, Location="/payments")], "failed", 1),
        (False, [reply(500)], "failed", 1),
        (False, [reply(503)], "failed", 1),
        (False, [reply(429)], "failed", 1),
        (False, [reply(401, "replayed")], "unknown", 1),
        (False, [reply(503, "upstream_unreachable")], "done", 2),
        (True, ["drop", reply(504)], "done", 3),
        (True, ["drop"] * 3, "unknown", 3),
        (True, ["drop", *[reply(409, "in_flight")] * 5], "done", 7),
        (True, ["drop", reply(409, "stored_reply")], "failed", 2),
        (True, ["drop", reply(502, "outcome_unknown")], "unknown", 2),
        (True, ["drop", reply(401), reply(503)], "unknown", 3),
        (True, [reply(409)], "failed", 1),
    ],
)
async def test_a_write_is_sent_again_only_where_that_is_safe(world, idempotent, replies, outcome, attempts):
    client = await world.start(service={**NEVER, "idempotent": idempotent})
    world.bank.replies.extend(replies)
    assert (await client.tool("pay", to="x")).json()["outcome"] == outcome
    sent = world.bank.requests
    assert len({request.claims["jti"] for request in sent}) == len(sent) == attempts
    assert len({(request.headers["idempotency-key"], request.body) for request in sent}) == 1


async def test_the_http_client_does_not_resend_a_delete_by_itself(world):
    client = await world.start(service=NEVER)
    world.bank.replies.extend([None, "drop"])
    outcomes = [(await client.tool("close_account", account_id="7")).json()["outcome"] for _ in range(2)]
    assert (outcomes, len(world.bank.requests)) == (["done", "unknown"], 2)


async def test_a_write_that_made_no_connection_has_failed(world):
    client = await world.start(service={**NEVER, "base_url": f"http://127.0.0.1:{free_port()}"})
    assert (await client.tool("pay", to="x")).json()["outcome"] == "failed"


@pytest.mark.parametrize("limit", [{"tools": {"pay": {"timeout": "300ms"}}}, {"read_timeout": "300ms"}])
async def test_a_timeout_closes_the_connection_and_leaves_a_write_unknown(world, limit):
    client = await world.start(service=NEVER | limit)
    world.bank.replies.append(asyncio.Event())
    assert (await client.tool("pay", to="x")).json()["outcome"] == "unknown"
    await eventually(lambda: world.bank.hang_ups == 1)


async def test_the_runs_budget_is_passed_on_and_ends_the_run(world):
    client = await world.start(agent={"timeout": 1})
    world.bank.replies.append(asyncio.Event())
    world.model.add(call("list_payments"))
    response = await client.post("/v1/agents/default/chat", json={"userMessage": "Look"})
    claims = world.bank.requests[0].claims
    assert response.status_code == 504 and claims["deadline"] - claims["iat"] < 2


async def test_user_and_model_hear_of_an_unknown_write_and_a_repeat_needs_approval(world):
    client = await world.start(service=NEVER)
    world.bank.replies.append("drop")
    world.model.add(call("pay", {"to": "x"}), call("pay", {"to": "x", "amount": 1}), call("pay", {"to": "x"}))
    reworded = await client.chat("Pay")
    assert world.told_model()[0]["outcome"] == "unknown" and "unknown whether pay" in reworded["agentMessage"]
    same = await client.chat("Try again")
    assert reworded["requiresConfirmation"] and "may already" in same["pendingToolCalls"][0]["confirm"]
    assert len(world.bank.writes) == 1


async def test_reads_are_retried_and_obey_retry_after(world):
    client = await world.start()
    world.bank.replies.extend(["drop", reply(429, **{"Retry-After": "0"}), None, reply(503, **{"Retry-After": "999"})])
    assert (await client.tool("list_payments")).json()["outcome"] == "done"
    assert (await client.tool("list_payments")).json()["headers"] == {"retry-after": "999"}
    assert len(world.bank.requests) == 4


@pytest.mark.parametrize(("failure", "is_paused"), [(reply(500), False), (reply(503), True), ("drop", True)])
async def test_one_failing_operation_pauses_at_most_itself(world, failure, is_paused):
    client = await world.start(service={"retries": 0})
    world.bank.replies.extend([failure] * 5)
    outcomes = [(await client.tool("get_account", account_id="1")).json()["outcome"] for _ in range(5)]
    assert outcomes == ["failed"] * 5
    assert (await client.tool("list_payments")).json()["outcome"] == "done"
    another = (await client.tool("get_account", account_id="2")).json()
    assert ("calls to get_account are paused" in another.get("error", "")) == is_paused
    assert len(world.bank.requests) == 7 - is_paused


async def test_a_service_that_cannot_be_reached_is_paused_as_a_whole(world):
    client = await world.start(service={"retries": 0, "base_url": f"http://127.0.0.1:{free_port()}"})
    errors = [(await client.tool("list_payments")).json()["error"] for _ in range(5)]
    assert all("cannot be reached" in error for error in errors)
    assert "calls to it are paused" in (await client.tool("get_account", account_id="1")).json()["error"]


async def test_a_slow_service_fills_only_its_own_slots(world):
    other = {"openapi": f"{world.bank_url}/openapi.json"}
    client, gate = await world.start(service={"max_concurrency": 2}, services={"other": other}), asyncio.Event()
    world.bank.replies.extend([gate, gate])
    slow = [asyncio.create_task(client.tool("list_payments")) for _ in range(4)]
    await eventually(lambda: len(world.bank.requests) == 2)
    assert (await client.tool("other_list_payments")).json()["outcome"] == "done"
    assert len(world.bank.requests) == 3
    gate.set()
    assert [response.json()["outcome"] for response in await asyncio.gather(*slow)] == ["done"] * 4


async def test_an_oversized_reply_fails_a_read_but_not_a_write(world):
    client = await world.start(service={**NEVER, "max_reply_size": "1KB"})
    world.bank.replies.extend([JSONResponse("x" * 2000)] * 2)
    read, write = (await client.tool("list_payments")).json(), (await client.tool("pay", to="x")).json()
    assert (read["outcome"], write["outcome"]) == ("failed", "done") and "1024 bytes" in read["error"]


async def test_a_stream_that_breaks_is_retried_and_never_passed_off_as_whole(world):
    async def breaks(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/event-stream")]})
        await send({"type": "http.response.body", "body": b"data: 1\n\n", "more_body": True})
        send.__self__.transport.close()
        await receive()

    client = await world.start(service={"retries": 1})
    world.bank.replies.extend([breaks, breaks])
    result = (await client.tool("list_payments")).json()
    assert (result["outcome"], len(world.bank.requests)) == ("failed", 2)
