"""Streaming, retries and failover, against a scripted model on a real socket."""

import asyncio

import pytest

from gateway.models import CallStart, ModelError, Restart, Text
from tests.support.model_client import PROMPT, ask, connected
from tests.support.scripted_model import ScriptedModel, call, fail, finish, hang_up
from tests.support.sockets import eventually


async def test_text_and_calls_arrive_with_the_providers_usage():
    model = ScriptedModel(
        ["好的, one moment.", call("get_order", {"order_id": 42}), call("ping", "")],
        [call("a"), finish("length")],
    )
    async with connected(model) as models:
        answer, cut = await ask(models), await ask(models)
    assert answer.text == "好的, one moment."
    assert answer.calls == [("get_order", '{"order_id": 42}'), ("ping", "{}")]
    assert (answer.finish.reason, answer.finish.model, answer.finish.opaque) == ("complete", "m0", None)
    assert (answer.finish.usage.output_tokens, answer.finish.usage.estimated) == (11, False)
    assert cut.finish.reason == "cut_off"


async def test_leaving_early_closes_the_connection():
    model = ScriptedModel([call("get_order", '{"ord'), asyncio.Event()])
    async with connected(model) as models:
        async with models.stream(["m0"], PROMPT) as stream:
            async for chunk in stream:
                assert chunk == CallStart(0, "get_order")
                break
        await eventually(lambda: model.abandoned == 1)
    assert stream.finish.reason == "stopped"
    assert stream.finish.usage.estimated
    assert stream.finish.usage.input_tokens > 20


@pytest.mark.parametrize(
    "trouble", [hang_up, lambda: fail(500), asyncio.Event], ids=["end", "error", "stall"]
)
async def test_a_break_halfway_doubles_no_text(trouble):
    model = ScriptedModel(["Your order has shi", call("a", '{"x'), trouble()], "Your order has shipped.")
    async with connected(model, stall_timeout=0.2) as models:
        answer = await ask(models)
    assert (answer.text, answer.calls, answer.finish.reason) == ("Your order has shipped.", [], "complete")
    assert answer.chunks.count(Restart()) == 1
    assert answer.finish.usage.estimated
    assert answer.finish.usage.input_tokens > len(str(model.requests[1])) // 4 + 10
    shown, request = model.requests[1]["messages"][-2:]
    assert (shown["content"], request["role"]) == ("Your order has shi", "user")


async def test_the_next_model_answers_when_retries_run_out():
    first, second = ScriptedModel(default=fail(503)), ScriptedModel("Hi", fail(400, message="too long"))
    async with connected(first, second) as models:
        answer = await ask(models)
        assert (answer.chunks, answer.finish.model, len(first.requests)) == ([Text("Hi")], "m1", 3)
        with pytest.raises(ModelError, match=r"m0: HTTP 503.*m1: HTTP 400: too long"):
            await ask(models)
