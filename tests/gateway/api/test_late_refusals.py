"""A request is refused before its write is begun, and never after. The model is scripted."""

from unittest.mock import AsyncMock

import pytest
from starlette.responses import JSONResponse

from gateway.api import chat
from gateway.store.database import StoreUnavailable
from tests.support.plans import NEVER, pay, sent, submit
from tests.support.scripted_model import call
from tests.support.sockets import eventually

STREAM = {"Accept": "text/event-stream"}


@pytest.mark.parametrize("query", ["after=-1", "markdown=perhaps", "userId="])
async def test_a_decision_with_a_bad_query_decides_nothing(world, query):
    client = await world.start()
    world.model.add(call("pay", {"to": "Bo"}), "Paid.")
    [held] = (await client.chat("Pay", userId="ann"))["pendingToolCalls"]
    path = f"/v1/approvals/{held['id']}"

    refused = await client.post(f"{path}?{query}", json={"approved": True, "userId": "ann"}, headers=STREAM)

    assert refused.status_code == 422
    assert (await client.get(path)).json()["approval"] == "pending"


async def test_a_plan_or_message_with_a_bad_query_begins_nothing(world):
    client = await world.start(service=NEVER)
    world.bank.replies.append(JSONResponse({}, 409))
    failed = await submit(client, pay("a"))
    before = (await client.get("/v1/conversations")).json()

    for path, body in {
        "/v1/plans?markdown=perhaps": {"steps": [pay("b")]},
        f"/v1/plans/{failed['planId']}/resume?after=-1": {},
        "/v1/agents/default/chat?userId=": {"userMessage": "Pay", "userId": "ann"},
    }.items():
        assert (await client.post(path, json=body, headers=STREAM)).status_code == 422, path
        assert (await client.get("/v1/conversations")).json() == before, path
    await client.gateway.runner.drain(10)
    assert sent(world.bank) == ["a"]


async def test_a_store_that_fails_once_the_decision_is_stored_leaves_the_outcome_open(world, monkeypatch):
    client = await world.start()
    world.model.add(call("pay", {"to": "Bo"}), "Paid.")
    [held] = (await client.chat("Pay"))["pendingToolCalls"]
    monkeypatch.setattr(chat, "load", AsyncMock(side_effect=StoreUnavailable("timed out")))

    reply = await client.post(f"/v1/approvals/{held['id']}?after=0", json={"approved": True}, headers=STREAM)

    await eventually(lambda: sent(world.bank) == ["Bo"])
    assert (reply.status_code, reply.json()["code"]) == (202, "outcome_unknown")
