"""Webhooks to a real socket, judged by the format's own library."""

import asyncio
import base64
import contextlib

import pytest
from standardwebhooks import Webhook
from starlette.responses import Response

from tests.support.bank import Bank
from tests.support.plans import NEVER, UNDOABLE, approve, pay, submit
from tests.support.scripted_model import call
from tests.support.sockets import eventually, serving

SECRET = "whsec_" + base64.b64encode(b"k" * 32).decode()


@pytest.fixture
async def receiver():
    async with contextlib.AsyncExitStack() as stack:

        async def start(**settings):
            made = Bank()
            url = await stack.enter_async_context(serving(made, lifespan="off"))
            made.settings = {"url": f"{url}/hook?token=hidden", "secret": SECRET, **settings}
            return made

        yield start


async def heard(receiver, count):
    await eventually(lambda: len(receiver.requests) >= count, 20)
    return [Webhook(SECRET).verify(request.body, request.headers) for request in receiver.requests]


async def test_a_plan_makes_one_webhook_of_each_kind_with_links_and_no_arguments(world, receiver, numbered):
    every, one = await receiver(), await receiver(events="approval.requested")
    client = await world.start(webhooks=[every.settings, one.settings], public_url="https://gateway.example")
    numbered(201, "drop")
    world.model.add(["Because private", *(call("pay", {"to": f"private {name}"}) for name in "abc")], "Unsure private")
    pending = (await client.chat("Pay private"))["pendingToolCalls"]
    await approve(client, pending[0], reason="private")

    bodies = {body["type"]: body["data"] for body in await heard(every, 5)}

    assert len(bodies) == len(every.requests) == 5 and "private" not in str(bodies)
    assert bodies["approval.requested"]["approvalUrl"] == f"https://gateway.example/v1/approvals/{pending[0]['planId']}"
    assert [(each["approval"], each["decidedBy"]) for each in bodies["approval.decided"]["calls"]] == [
        ("approved", "local")
    ] * 3
    assert bodies["call.unknown"]["callId"] == pending[1]["id"]
    assert bodies["plan.finished"]["standing"] == {"done": [0], "in_doubt": [1], "not_sent": [2]}
    assert bodies["conversation.answered"]["conversationId"] == "c"
    assert [body["type"] for body in await heard(one, 1)] == ["approval.requested"]


async def test_an_atomic_plan_has_finished_only_after_its_undos(world, receiver, numbered):
    hook = await receiver()
    numbered(201, 201, 409)
    await submit(await world.start(service=NEVER | UNDOABLE, webhooks=[hook.settings]), *map(pay, "abc"), atomic=True)
    assert [(body["type"], body["data"]["outcome"]) for body in await heard(hook, 1)] == [("plan.finished", "undone")]


async def test_an_expiry_is_announced(world, receiver):
    hook = await receiver(events="approval.expired")
    held = await (await world.start(webhooks=[hook.settings], approval_expiry="10ms")).tool("pay", to="x")
    assert (await heard(hook, 1))[0]["data"]["callId"] == held.json()["callId"]


async def test_it_is_sent_again_under_one_id_across_a_restart_and_shows_in_health(world, receiver, store_settings):
    hook = await receiver()
    hook.replies.extend([Response(status_code=307, headers={"Location": "/other"})] * 9)
    settings = {"webhooks": [hook.settings], **store_settings}

    async def status():
        return (await client.get("/v1/health")).json()["webhooks"][0]

    async def is_failing():
        return (await status())["status"] == "failing"

    async def is_empty():
        return not (await status())["waiting"]

    async with world.running(**settings) as client:
        await client.tool("pay", to="x")
        await eventually(is_failing)
        health = await client.get("/v1/health")
        assert health.json()["status"] == "degraded" and "307" in health.text and "hidden" not in health.text
    hook.replies.clear()
    client = await world.start(**settings)
    await eventually(is_empty, 20)
    assert len(await heard(hook, 2)) >= 2
    assert len({(request.headers["webhook-id"], request.target) for request in hook.requests}) == 1


async def test_a_receiver_that_hangs_holds_up_no_call_and_no_other_receiver(world, receiver):
    dead, living, never = await receiver(), await receiver(), asyncio.Event()
    dead.replies.extend([never] * 20)
    client = await world.start(webhooks=[dead.settings, living.settings])
    for number in range(20):
        await client.tool("pay", to=str(number))
    assert len(await heard(living, 20)) == 20 and 0 < len(dead.requests) <= 8
    never.set()
