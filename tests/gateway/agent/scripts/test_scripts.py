"""`run_code` on real workers. The model is scripted."""

import asyncio
import json
import os
import signal
from pathlib import Path

import pytest
from starlette.responses import JSONResponse, Response

from tests.support import mcp_client
from tests.support.executions import find_executions
from tests.support.scripted_model import call
from tests.support.sockets import eventually

ENDLESS = "while True: pass"


def workers():
    children = b" ".join(_while_alive(f"self/task/{thread}/children") for thread in os.listdir("/proc/self/task"))
    return [pid for pid in map(int, children.split()) if b"monty" in _while_alive(f"{pid}/cmdline")]


def _while_alive(name):
    """A thread or a process can end between being listed and being read."""
    try:
        return Path("/proc", name).read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return b""


def raw_json(text):
    return Response(text, media_type="application/json")


async def test_a_scripts_calls_take_the_pipeline_and_only_its_result_reaches_the_model(world, run_code):
    client = await world.start(service={"bind": {"owner": "user"}}, mask=True)
    world.bank.replies += [JSONResponse([{"to": "a@example.com", "note": "not for the model"}])]
    ran = await run_code(client, "[it['to'] for it in list_payments()]")
    [sent] = world.bank.requests
    assert sent.target == f"/payments?owner={sent.claims['sub']}" and sent.claims["tool"] == "list_payments"
    assert world.told_model() == [{"outcome": "done", "body": ["[masked:email]"]}]
    assert [(it["name"], it["outcome"], it["status"]) for it in ran["calls"]] == [("list_payments", "done", 200)]
    await client.gateway.pipeline.executions.flush()
    logged = await find_executions(client.gateway.database, {}, 0, 10)
    assert {row.tool for row in logged} == {"run_code", "list_payments"}
    await client.delete("/v1/conversations/c")
    assert not any(row.output for row in await find_executions(client.gateway.database, {}, 0, 10))


async def test_what_the_caller_may_not_do_a_script_may_not_do(world, run_code):
    tools = {"list_payments": {"approval": "always"}, "edit_account": {"hidden": True}, "pay": {"approval": "never"}}
    client = await world.start(service={"tools": tools})
    for code, cause in {
        "all_items('pay', to='x')": "pay is a write",
        "list_payments()": "needs approval",
        "edit_account(account_id='1')": "edit_account",
        "get_account(acount='1')": "acount",
        "get_account('1')": "keyword arguments",
        "run_code(code='1')": "the gateway's own tool",
        "open('/etc/passwd').read()": "PermissionError",
        "import os\nos.environ": "not supported",
        "import socket": "No module named",
    }.items():
        ran = await run_code(client, code)
        assert ran["outcome"] == "invalid" and cause in ran["error"], code
    assert not world.bank.requests


async def test_its_calls_count_against_the_rate_limit(world, run_code):
    ran = await run_code(await world.start(limits={"per_user": "4/minute"}), "for i in range(9): list_payments()")
    assert "4/minute" in ran["error"] and len(world.bank.requests) == 3


async def test_a_mistake_goes_back_with_its_line_and_counts_as_a_correction(world):
    client = await world.start(agent={"max_corrections": 1})
    world.model.add(call("run_code", {"code": "a = 1.5\nb = {}['总额']"}), call("run_code", {"code": "a = 1\nb = ("}))
    reply = await client.chat("Go")
    first, second = (it["error"] for it in reply["toolCalls"])
    assert first.startswith("At line 2: b = {}['总额']\nKeyError") and second.startswith("At line 2: b = (\nSyntax")
    assert reply["stopReason"] == "max_corrections"


async def test_a_failed_call_can_be_caught_and_a_tool_can_be_passed_around(world, run_code):
    world.bank.replies += [JSONResponse({"detail": "gone"}, 404)]
    code = "read = get_account\ntry:\n    read(account_id='1')\nexcept RuntimeError as error:\n    print(error)"
    ran = await run_code(await world.start(), code)
    assert "answered 404" in ran["body"] and "gone" in ran["body"]
    assert ran["warnings"][0].startswith("The script went on after a call had failed: get_account")


async def test_money_keeps_its_digits(world):
    client = await world.start()
    world.bank.replies += [raw_json('[0.1, 0.20, 19.99, 12345678901234567.89, "0.07"]')]
    code = "a = list_payments()\n[a[0] + a[1], a[2] > 19.99, a[3] * 1.0, float(a[4]) * 100, 1 / 4, {1.5: 2**70}]"
    world.model.add(call("run_code", {"code": code}), "Done")
    await client.chat("Add")
    told = world.model.requests[-1]["messages"][-1]["content"]
    assert '[0.30,false,12345678901234567.890,7.00,0.25,{"1.5":1180591620717411303424}]' in told


@pytest.mark.parametrize(
    "code",
    [
        "await asyncio.gather(*[get_account(account_id='账' + i) for i in sorted('123')])",
        "await asyncio.gather(list_payments(),\n  get_account(account_id=str(2.5)), list_payments())",
        "async def one(i):\n    return await get_account(account_id=i)\nawait asyncio.gather(*[one(i) for i in '123'])",
    ],
)
async def test_independent_reads_run_side_by_side(world, run_code, code):
    world.bank.replies += [gate := asyncio.Event()] * 3
    running = asyncio.create_task(run_code(await world.start(), f"import asyncio  # 并行\n{code}"))
    await eventually(lambda: len(world.bank.requests) == 3)
    gate.set()
    assert sorted(it["served"] for it in (await running)["body"]) == sorted(it.target for it in world.bank.requests)


@pytest.mark.parametrize(
    ("limits", "code", "cause"),
    [
        ({"cpu_time": "100ms"}, ENDLESS, "scripts.cpu_time"),
        ({"timeout": "200ms"}, ENDLESS, "scripts.timeout"),
        ({"memory": "8MB"}, "a = 'x' * 10**10", "scripts.memory"),
        ({}, "print('x' * 100_000)", "printed over 65536 bytes"),
        ({"calls": 3}, "for i in range(9):\n  try: list_payments()\n  except BaseException: pass", "scripts.calls"),
        ({"read_size": 50}, "for i in range(9): list_payments()", "scripts.read_size"),
        ({"result_size": "1KB"}, "'x' * 2000", "scripts.result_size"),
        ({"result_size": "1KB"}, "a = [1]\nfor i in range(14): a = [a, a]\na", "scripts.result_size"),
    ],
)
async def test_a_limit_fails_that_one_script_and_names_its_setting(world, run_code, limits, code, cause):
    client = await world.start(scripts=limits)
    ran = await run_code(client, code)
    assert ran["outcome"] != "done" and cause in ran["error"] and len(world.bank.requests) <= 3
    assert "timeout" in limits or (await run_code(client, "1 + 1"))["body"] == 2


async def test_workers_start_when_needed_and_end_with_a_cancel_or_fail_their_script_alone(world, run_code):
    await eventually(lambda: not workers())
    client = await world.start()
    assert not workers()
    world.model.add(call("run_code", {"code": f"list_payments()\n{ENDLESS}"}))
    cancelled = asyncio.create_task(client.chat("Loop", "cancelled"))
    await eventually(lambda: world.bank.requests)
    assert (await run_code(client, "6 * 7"))["body"] == 42
    await client.post("/v1/conversations/cancelled/cancel")
    assert (await cancelled)["stopReason"] == "cancelled"
    await eventually(lambda: not workers())
    killed = asyncio.create_task(run_code(client, f"list_payments()\n{ENDLESS}"))
    await eventually(lambda: len(world.bank.requests) == 2)
    os.kill(*workers(), signal.SIGKILL)
    assert "worker died" in (await killed)["error"]


async def test_result_of_gives_a_whole_result_of_this_conversation_only(world, run_code, store_settings):
    client = await world.start(**store_settings)
    world.bank.replies += [JSONResponse(list(range(30_000)))]
    world.model.add([call("list_payments"), call("get_account", {"account_id": "1"})], "Long")
    cut, small = (await client.chat("List"))["toolCalls"]
    code = f"[sum(result_of('{cut['id']}')), result_of('{small['id']}')]"
    assert cut["cut"] and (await run_code(client, code))["body"] == [sum(range(30_000)), small["body"]]
    assert "No call with this id" in (await run_code(client, code, "another"))["error"]


async def test_a_stream_tells_each_call_as_it_ends_unless_the_agent_shows_only_names(world):
    for expose, told in (("details", [1, 2]), ("names", [])):
        async with world.running(agent={"expose": expose}) as client:
            world.model.add(call("run_code", {"code": "list_payments(owner='a'); list_payments(owner='b')"}), "Done")
            async with client.chat_stream("Go", expose) as stream:
                events = [event async for event in stream]
        assert [event.data["callCount"] for event in events if event.name == "tool_call_progress"] == told
        assert ("list_payments" in json.dumps([event.data for event in events])) is bool(told)


async def test_code_false_removes_the_tool(world, run_code):
    ran = await run_code(await world.start(agent={"code": False}), "list_payments()")
    assert "run_code" not in json.dumps(world.model.requests[0]) and not world.bank.requests
    assert ran["outcome"] == "invalid"


@pytest.mark.parametrize("allowed", [False, True])
async def test_mcp_clients_get_it_by_a_setting(world, allowed):
    gateway = await world.start(mcp={"code": allowed})
    async with mcp_client.connected(gateway, "auto") as client:
        assert ("run_code" in [tool.name for tool in (await client.list_tools()).tools]) is allowed
        if allowed:
            assert (await mcp_client.call(client, "run_code", code="list_payments()['served']"))["body"] == "/payments"
    assert (await gateway.tool("run_code", code="1")).status_code == 404


async def test_describe_tool_gives_the_shape_of_the_reply(world):
    item = {"properties": {"kind": {"enum": ["a", "b"]}, "parent": {"$ref": "#/components/schemas/Item"}}}
    schema = {
        "properties": {
            "next": {"type": ["string", "null"]},
            "results": {"items": {"$ref": item["properties"]["parent"]["$ref"]}},
        }
    }
    world.bank.document["components"] = {"schemas": {"Item": item}}
    world.bank.document["paths"]["/payments"]["get"]["responses"]["200"]["content"] = {
        "application/json": {"schema": schema}
    }
    world.model.add(call("describe_tool", {"name": "list_payments"}), "Seen")
    await (await world.start()).chat("Describe")
    assert world.told_model()[0]["body"]["reply"] == {
        "next": "string|null",
        "results": [{"kind": "'a'|'b'", "parent": "Item"}],
    }


async def test_a_beginners_script_works_or_is_told_what_to_write(world, run_code):
    client = await world.start()
    assert (await run_code(client, "len(await asyncio.gather(list_payments(), list_payments()))"))["body"] == 2
    assert "last expression" in (await run_code(client, "result = 1"))["warnings"][0]
    assert "sum(values)" in (await run_code(client, "import statistics\nstatistics.mean([1.5])"))["error"]
    assert "default=str" in (await run_code(client, "import json\njson.dumps(1.5)"))["error"]
