"""How the loop uses the streaming parser, with a scripted model."""

import asyncio

import pytest

from tests.support.scripted_model import call, finish, hang_up
from tests.support.sockets import eventually

READ = call("get_account", {"account_id": "7"})
WRITE = call("pay", {"to": "x"})
NO_APPROVAL = {"approval": "never"}


def outcomes(reply):
    return [(made["name"], made["outcome"]) for made in reply["toolCalls"]]


async def test_the_stream_is_closed_at_the_first_error_and_the_model_tries_again(world):
    client = await world.start()
    world.model.add([call("get_account", '{"accout_id": "'), asyncio.Event()], READ, "Found")

    reply = await client.chat("Look")

    assert outcomes(reply) == [("get_account", "invalid"), ("get_account", "done")]
    assert world.told_model()[0]["error"] == '/accout_id: unknown argument; did you mean "account_id"?'
    assert "account_id" in world.told_model()[0]["details"]["schema"]["properties"]
    await eventually(lambda: world.model.abandoned == 1)


async def test_an_invented_tool_gets_the_nearest_name(world):
    client = await world.start()
    world.model.add(call("get acount!"), call("getAccount", {"account_id": "7"}), "Found")
    assert outcomes(await client.chat("Look")) == [("get_acount_", "invalid"), ("get_account", "done")]
    assert "get_account" in world.told_model()[0]["error"]


async def test_corrections_are_bounded(world):
    client = await world.start(agent={"max_corrections": 2})
    world.model.add(*[call("pay", '{"to": 5')] * 9)
    assert (await client.chat("Pay"))["stopReason"] == "max_corrections"
    assert len(world.model.requests) == 3


async def test_reads_start_while_the_model_writes_and_run_together(world):
    client, model_gate, service_gate = await world.start(), asyncio.Event(), asyncio.Event()
    world.bank.replies.extend([service_gate, service_gate])
    world.model.add([READ, call("list_payments"), model_gate], "Done")
    chat = asyncio.create_task(client.chat("Look"))
    await eventually(lambda: len(world.bank.requests) == 2)
    model_gate.set()
    service_gate.set()
    assert outcomes(await chat) == [("get_account", "done"), ("list_payments", "done")]
    assert len(world.bank.requests) == 2


async def test_a_write_and_the_reads_after_it_wait_for_the_turn_and_keep_their_order(world):
    client, gate = await world.start(service=NO_APPROVAL), asyncio.Event()
    world.model.add([call("list_payments"), WRITE, READ, "mark", gate], "Done")
    async with client.chat_stream("Pay") as events:
        while (await anext(events)).name != "text":
            pass
        await eventually(lambda: world.bank.requests)
        assert [request.target for request in world.bank.requests] == ["/payments"]
        gate.set()
        assert [event async for event in events][-1].name == "done"
    assert [request.method for request in world.bank.requests] == ["GET", "POST", "GET"]


@pytest.mark.parametrize(
    "ending",
    [
        [finish("length")],
        [finish("content_filter")],
        [call("pay", '{"to": "y'), finish("length")],
        [call("pay", '{"to": "y')],
        [call("pay", '{"to": "y"}{"to": "z"}')],
        [call("pay", {"too": "y"})],
        [call("close_account", {"account_id": ".."})],
    ],
)
async def test_a_turn_that_did_not_end_whole_keeps_its_reads_and_runs_no_write(world, ending):
    client = await world.start(service=NO_APPROVAL)
    world.model.add([READ, WRITE, *ending], "Sorry")
    assert outcomes(await client.chat("Pay"))[:2] == [("get_account", "done"), ("pay", "withdrawn")]
    assert not world.bank.writes
    assert world.told_model()[1]["error"].startswith("Not run")


async def test_a_read_that_needs_approval_does_not_start_early(world):
    client = await world.start(service={"approval": "always"})
    world.model.add(READ)
    assert (await client.chat("Look"))["requiresConfirmation"] and not world.bank.requests


async def test_only_the_model_call_is_retried_and_its_text_is_not_doubled(world):
    client = await world.start(service=NO_APPROVAL, models={"default": {"retries": 1}})
    world.model.add(WRITE, ["It is ", call("pay", {"to": "again"}), hang_up()], "It is paid.")
    async with client.chat_stream("Pay") as stream:
        events = [event async for event in stream]
    assert "".join(event.data["text"] for event in events if event.name == "text") == "It is paid."
    assert events[-1].data["agentMessage"] == "It is paid."
    assert [request.json for request in world.bank.writes] == [{"to": "x"}]


async def test_an_answer_cut_off_says_so(world):
    client = await world.start()
    world.model.add(["很长的", finish("length")])
    reply = await client.chat("说")
    assert (reply["stopReason"], reply["agentMessage"]) == ("cut_off", "很长的\n\n回答达到模型的输出上限，已被截断。")


async def test_a_model_without_tool_support_takes_the_same_path(world):
    client = await world.start(models={"default": {"api": "text"}})
    world.model.add(
        '{"thought": "Look.", "action": "get_account", "action_input": {"acount_id": "7"}}',
        '{"thought": "Again.", "action": "get_account", "action_input": {"account_id": "7"}}',
        '{"final_answer": "Open."}',
    )
    reply = await client.chat("Look")
    assert outcomes(reply) == [("get_account", "invalid"), ("get_account", "done")]
    assert reply["agentMessage"] == "Open."
