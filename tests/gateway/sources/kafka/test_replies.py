"""Waiting for a reply by its correlation id."""

import asyncio
import json
import signal
from functools import partial

import pytest

from openapi_samples.shop import create_app, kafka_face
from tests.support import scripted_model
from tests.support.commands import serving_gateway
from tests.support.harness import Client
from tests.support.kafka import mock_broker
from tests.support.kafka_bank import PAYMENTS, REPLIES, document
from tests.support.sockets import eventually

slow = partial(pytest.param, marks=pytest.mark.real)


async def vanished(client, bank):
    """A call that is waiting for its reply, and what the bank received."""
    call = asyncio.create_task(client.tool("k_pay", to="vanish"))
    await eventually(bank.writes)
    return call, bank.writes()[0]


async def test_a_reply_ends_the_call_and_failed_when_judges_it(start):
    client = await start()
    paid, rejected = [(await client.tool("k_pay", to=to)).json() for to in ("ann", "reject")]
    assert (paid["outcome"], paid["body"], paid["receipt"]["topic"]) == ("done", {"id": "p1"}, PAYMENTS)
    assert (rejected["outcome"], rejected["body"]) == ("failed", {"error": "rejected"})


@pytest.mark.parametrize(
    ("settings", "reply", "outcome"),
    [
        ({}, b'{"status": "cancelled"}', "done"),
        ({}, b"not JSON", "unknown"),
        slow({"max_reply_size": 5}, b'{"id": "p1"}', "unknown"),
        slow({"wait": {"failed_when": "result.id == 'p0'"}}, b'{"id": "p0"}', "failed"),
        slow({"tools": {"pay": {"failed_when": False}}}, b'{"error": "none"}', "done"),
    ],
)
async def test_only_a_condition_makes_a_reply_a_failure(start, bank, settings, reply, outcome):
    call, write = await vanished(await start(**settings), bank)
    bank.broker.send(REPLIES, b'{"error": "of another call"}', [("correlation_id", b"other")], partition=0)
    bank.reply(write, reply)
    assert (await call).json()["outcome"] == outcome


@pytest.mark.real
async def test_two_gateways_each_hear_their_own_replies(start):
    clients = [await start(), await start()]
    replies = await asyncio.gather(*(clients[n % 2].tool("k_get_account", id=f"a{n}") for n in range(8)))
    assert [reply.json()["body"]["id"] for reply in replies] == [f"a{n}" for n in range(8)]


@pytest.mark.real
async def test_a_reply_keeps_its_digits(start, bank):
    call, write = await vanished(await start(), bank)
    bank.reply(write, b'{"fee": 1.234567890123456780}')
    assert "1.234567890123456780" in (await call).text


@pytest.mark.real
async def test_a_wait_can_poll_a_read_of_another_service(start):
    wait = {"tool": "list_payments", "arguments": {"owner": "{{ arguments.to }}"}, "until": "result.served"}
    result = (await (await start(tools={"pay": {"wait": wait}})).tool("k_pay", to="vanish")).json()
    assert (result["outcome"], result["body"]) == ("done", {"served": "/payments?owner=vanish"})


async def test_with_wait_off_the_brokers_word_is_the_result(start):
    result = (await (await start(wait=False)).tool("k_pay", to="ann")).json()
    assert (result["outcome"], result["body"]["topic"], result["body"]["offset"]) == ("accepted", PAYMENTS, 0)


@pytest.mark.real
async def test_no_reply_in_time_leaves_it_accepted(start, bank):
    result = (await (await start(wait={"timeout": 0.1})).tool("k_pay", to="vanish")).json()
    assert (result["outcome"], len(bank.writes())) == ("accepted", 1)
    assert "still running" in result["error"]


@pytest.mark.real
async def test_a_reply_is_found_after_the_broker_was_away(start, bank):
    call, write = await vanished(await start(), bank)
    await asyncio.sleep(0.3)
    await bank.stop()
    bank.reply(write, b'{"id": "late"}')
    await bank.front.start()
    assert (await call).json()["body"] == {"id": "late"}


@pytest.mark.real
async def test_the_next_process_finds_a_reply_that_came_while_none_ran(world, services, bank):
    settings = world.settings(services=services())
    (world.folder / "toolway.yaml").write_text(json.dumps(settings))
    world.model.add(scripted_model.call("k_pay", {"to": "vanish"}), "Paid.")
    async with (
        serving_gateway(world.folder) as process,
        Client(process.url) as client,
        client.chat_stream("pay") as events,
    ):
        await anext(event async for event in events if event.name == "tool_call_progress")
        await process.stop(signal.SIGKILL)
    bank.reply(bank.writes()[0], b'{"id": "late"}')
    async with serving_gateway(world.folder):
        await eventually(lambda: len(world.model.requests) == 2, 60)
    assert [(told["status"], told["body"]) for told in world.told_model()] == [(200, {"id": "late"})]
    assert len(bank.broker.records(PAYMENTS)) == 1


@pytest.mark.real
async def test_a_reply_in_the_requests_own_topic_on_several_brokers_with_its_id_in_the_payload(world):
    described = document(requestId={"type": "string"})
    described["channels"]["pay"]["messages"]["only"]["correlationId"]["location"] = "$message.payload#/requestId"
    described["operations"]["pay"]["reply"] = {"channel": {"$ref": "#/channels/pay"}}
    (file := world.folder / "own.json").write_text(json.dumps(described))
    with mock_broker(3) as broker:
        broker.create(PAYMENTS)
        service = {"asyncapi": str(file), "brokers": broker.address, "approval": "never"}
        call = asyncio.create_task((await world.start(services={"k": service})).tool("k_pay", to="ann"))
        await eventually(lambda: broker.records(PAYMENTS))
        reply = {"requestId": json.loads(broker.records(PAYMENTS)[0].value())["requestId"], "paid": True}
        broker.send(PAYMENTS, json.dumps(reply))
        assert (await call).json()["body"] == reply


async def test_the_shop_cancels_an_order_once_and_knows_who_approved(world):
    shop = create_app(None, past_refunds=0).state.shop
    with mock_broker() as broker:
        service = {"asyncapi": str(kafka_face.DOCUMENT), "brokers": broker.address}
        client = await world.start(services={"shop": service | {"failed_when": kafka_face.FAILED_WHEN}})
        async with kafka_face.serving(shop, broker.address, f"{client.url}/.well-known/jwks.json") as callers:
            broker.send("shop.cancellations", b'{"order_id": 44}')
            first, second = [
                (await client.decide(await client.tool("shop_cancel_order", order_id=42))).json() for _ in range(2)
            ]
    assert (first["outcome"], first["body"]["status"], second["outcome"]) == ("done", "cancelled", "failed")
    assert (shop.order(42).status, shop.order(44).status) == ("cancelled", "paid")
    assert [(caller.tool, bool(caller.approved_by)) for caller in callers] == [("shop_cancel_order", True)] * 2
