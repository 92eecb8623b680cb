"""Functions and hooks as people write them."""

import asyncio
import sys
import threading
from typing import Annotated

import pydantic
import pytest

import gateway
from gateway.settings.base import SettingsError
from gateway.sources.invocation import invoke
from tests.support.sockets import eventually

read = gateway.tool(effect="read")


async def test_a_context_is_never_the_models_to_write(world):
    @read
    def who(first: Annotated[gateway.Context, "note"], second: gateway.Context | None = None):
        seen = dict(first.claims)
        first.claims["left_by"] = first.user
        return [first.user, second.user, seen]

    client = await world.start()
    assert [(await client.tool("who")).json()["body"] for _ in range(2)] == [["local", "local", {}]] * 2
    assert (await client.tool("who", second={"user": "admin"})).status_code == 422


async def test_a_context_inside_an_argument_is_an_error_at_start(world):
    class Request(pydantic.BaseModel):
        context: gateway.Context

    @read
    def who(request: Request):
        return request.context.user

    with pytest.raises(SettingsError, match="parameter of its own"):
        await gateway.create_app(world.settings()).open()


async def test_a_name_that_models_cannot_call_is_named_with_its_fix(world):
    @read
    def 查询订单():
        return 1

    with pytest.raises(SettingsError, match=r"查询订单.*name="):
        await gateway.create_app(world.settings()).open()


async def test_generators_run_and_a_result_that_is_not_json_is_still_done(world):
    @read
    async def stream():
        yield 1

    @read
    def broken():
        yield 1 / 0

    @gateway.tool
    def receipt():
        return b"\xff"

    client = await world.start()
    assert (await client.tool("stream")).json()["body"] == [1]
    assert (await client.tool("broken")).json()["error"] == "broken failed with ZeroDivisionError."
    reply = (await client.decide(await client.tool("receipt"))).json()
    assert reply["outcome"] == "done" and "cannot be shown" in reply["error"]


async def test_a_validator_that_breaks_fails_the_call(world):
    @read
    def look(key: Annotated[str, pydantic.AfterValidator(lambda key: {}[key])]):
        return key

    client = await world.start()
    assert (await client.tool("look", key="a")).json()["error"] == "look failed with KeyError."


async def _awaits_a_cancelled_task():
    task = asyncio.create_task(asyncio.sleep(1))
    task.cancel()
    await task


@pytest.mark.parametrize("code", [sys.exit, lambda: next(iter(())), _awaits_a_cancelled_task])
async def test_every_failure_is_an_ordinary_exception(code):
    with pytest.raises(RuntimeError):
        await asyncio.wait_for(invoke(code), 5)


async def test_running_out_of_time_is_still_a_timeout():
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await invoke(asyncio.sleep, 5)


async def test_slow_functions_leave_the_gateways_threads_free():
    release, started = threading.Event(), []
    slow = asyncio.gather(*(invoke(lambda: started.append(1) or release.wait(20)) for _ in range(40)))
    try:
        await eventually(lambda: len(started) == 40)
        assert await asyncio.to_thread(release.is_set) is False
    finally:
        release.set()
        await slow


async def test_hooks_and_policy_know_an_argument_by_its_chinese_name(world, monkeypatch):
    @gateway.tool
    def transfer(金额: int):
        return 金额

    class Limit(gateway.Hooks):
        def before_call(self, context, call):
            if call.arguments.get("金额", 0) > 1000:
                raise gateway.Refused("Too much")
            return {"金额": call.arguments["金额"] + 1}

    monkeypatch.setattr(gateway, "Limit", Limit, raising=False)
    tools = {"transfer": {"approval": [{"when": "arguments['金额'] > 100"}]}}
    client = await world.start(hooks="gateway:Limit", functions={"tools": tools})
    assert (await client.tool("transfer", 金额=5000)).status_code == 403
    assert (await client.tool("transfer", 金额=5)).json()["body"] == 6
    assert (await client.tool("transfer", 金额=500)).json()["confirm"] == 'Run transfer with {"金额":501}?'


async def test_a_rule_reads_full_width_digits_as_a_number(world):
    @read
    def order(number: int):
        return number

    rule = {"pattern": r"查订单(?P<number>\d+)", "tool": "order", "reply": "{{ result + 1 }}"}
    client = await world.start(agent={"rules": [rule]})
    assert (await client.chat("查订单４２。"))["agentMessage"] == "43"
