"""Models that never stop, and the bytes in flight. The model is scripted."""

import asyncio
import gzip
import json

import pytest
from starlette.responses import JSONResponse, Response

from gateway.api import http
from gateway.calls import pipeline
from gateway.models import transport
from sidecar.capacity.byte_budget import SMALL_BYTES, ByteBudget
from tests.support.scripted_model import call, raw
from tests.support.sockets import eventually

LARGE = "x" * 4 * SMALL_BYTES
TIGHT = {"bytes_in_flight": SMALL_BYTES}


def thought(text):
    return raw(b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"reasoning_content": text}}]}).encode())


@pytest.mark.parametrize("step", ["word" * 200, thought("word" * 200)], ids=["text", "reasoning"])
async def test_a_turn_is_cut_off_at_its_limit(world, step):
    client = await world.start(models={"default": {"max_turn_length": 400}})
    world.model.add([step, asyncio.Event()], "Next.")
    reply = await client.chat("Hello")
    assert reply["stopReason"] == "cut_off" and reply["agentMessage"].endswith("output limit.")
    assert reply["agentMessage"].count("word") == (100 if isinstance(step, str) else 0)
    await eventually(lambda: world.model.abandoned)
    assert (await client.chat("Again"))["agentMessage"] == "Next."


async def test_a_turn_with_endless_arguments_sends_no_write(world):
    client = await world.start(service={"approval": "never"}, models={"default": {"max_turn_length": 400}})
    world.model.add([call("pay", {"to": "a"}), call("pay", '{"to": "' + "b" * 800), asyncio.Event()], "Sorry.")
    await client.chat("Pay")
    assert not world.bank.writes
    assert ["cut off" in each["error"] for each in world.told_model()] == [True, True]


async def test_a_flood_of_keep_alives_fails_the_turn(world, monkeypatch):
    monkeypatch.setattr(transport, "MAX_OTHER_BYTES", 10_000)
    client = await world.start()
    world.model.add([raw(b": ping\n\n" * 2000), asyncio.Event()])
    assert "held no answer" in (await client.post("/v1/agents/default/chat", json={"userMessage": "Hello"})).text


async def test_unfinished_messages_cannot_deadlock_the_budget():
    budget, peaks = ByteBudget(lambda: 10 * SMALL_BYTES), []

    async def message():
        with budget.share() as share:
            for size in range(0, 9 * SMALL_BYTES, SMALL_BYTES):
                assert share.take(size) or await share.wait(size, 5)
                peaks.append(budget.used)
                await asyncio.sleep(0)

    await asyncio.gather(*(message() for _ in range(20)))
    assert (budget.used, max(peaks) <= (10 + 8) * SMALL_BYTES) == (0, True)


def filled(budget):
    share = budget.share()
    assert share.take(len(LARGE))
    return share


@pytest.mark.parametrize(("tool", "arguments"), [("list_payments", {}), ("pay", {"to": "a"})])
async def test_a_large_reply_waits_off_the_clock_and_a_small_one_passes(world, tool, arguments):
    client = await world.start(service={"approval": "never", "timeout": 0.5}, limits=TIGHT)
    packed = gzip.compress(json.dumps(LARGE).encode())
    world.bank.replies.append(Response(packed, headers={"Content-Encoding": "gzip"}, media_type="application/json"))
    with filled(budget := client.gateway.pipeline.replies):
        large = asyncio.create_task(client.tool(tool, **arguments))
        await eventually(lambda: world.bank.requests)
        assert (await client.tool("get_account", account_id="1")).status_code == 200
        assert not (await asyncio.wait([large], timeout=0.7))[0]
    assert ((await large).json()["body"], len(world.bank.requests), budget.used) == (LARGE, 2, 0)


async def test_without_room_a_read_fails_as_our_fault_and_a_write_goes_on(world, monkeypatch):
    monkeypatch.setattr(pipeline, "_ROOM_SECONDS", 0.05)
    monkeypatch.setattr(pipeline, "_WRITES_ROOM_SECONDS", 0.05)
    client = await world.start(service={"approval": "never"}, limits=TIGHT)
    world.bank.replies += [JSONResponse(LARGE), JSONResponse(LARGE)]
    with filled(client.gateway.pipeline.replies):
        assert "The gateway is busy" in (await client.tool("list_payments")).text
        assert (await client.get("/v1/health")).json()["services"]["bank"]["lastCall"] is None
        assert (await client.tool("pay", to="a")).json()["body"] == LARGE


async def test_without_room_only_a_large_request_is_refused(world, monkeypatch):
    monkeypatch.setattr(http, "_ROOM_SECONDS", 0.05)
    client = await world.start(limits=TIGHT)
    with filled(client.gateway.request_bodies):
        refused = await client.tool("pay", to=LARGE)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
        assert (await client.tool("list_payments")).status_code == 200


async def test_a_replys_head_has_a_limit(world):
    client = await world.start(service={"retries": 0})
    world.bank.replies += [JSONResponse(1, headers={"Set-Cookie": "a" * size}) for size in (30_000, 40_000)]
    assert (await client.tool("list_payments")).json()["body"] == 1
    assert "head is too large" in (await client.tool("list_payments")).text


@pytest.mark.parametrize("asked", [call("list_payments"), call("pay", {"to": "a"})], ids=["read", "write"])
async def test_a_large_result_reaches_a_model_cut_and_is_stored_whole(world, asked):
    def read_the_last(_):
        return call("read_result", {"id": world.told_model()[0]["cut"].split()[-1].rstrip("."), "pointer": "/29999"})

    client = await world.start(service={"approval": "never"})
    rows = ",".join(f'{{"id":{number},"sum":1.50}}' for number in range(30_000))
    world.bank.replies.append(Response(f"[{rows}]", media_type="application/json"))
    world.model.add(asked, read_the_last, "Done.")
    await client.chat("Look")
    assert world.told_model()[0]["body"][0] == {"id": 0, "sum": 1.5}
    assert '{"id":29999,"sum":1.50}' in world.model.requests[-1]["messages"][-1]["content"]
