"""Each API against a real model under llama.cpp."""

import contextlib
import json
from dataclasses import replace

import pytest

from gateway.models.pool import Models
from gateway.models.types import AssistantTurn, ModelCall, ToolTurn, UserTurn
from gateway.settings.models import ModelSettings
from tests.support.llama import running_llama
from tests.support.model_client import PROMPT, ask

pytestmark = [pytest.mark.real, pytest.mark.alone]

# The model is small, and needs an example to follow the `text` API's format.
EXAMPLE = (
    UserTurn("Look up order 7."),
    AssistantTurn("", (ModelCall("example", 0, "get_order", {"order_id": 7}),)),
    ToolTurn("example", "get_order", "paid"),
    AssistantTurn("Order 7 is paid."),
)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with running_llama(tmp_path_factory.mktemp("llama")) as server:
        yield server


@pytest.mark.parametrize("api", ["openai-chat", "anthropic", "openai-responses", "text"])
async def test_a_call_and_its_result(llama, api):
    settings = ModelSettings(api=api, url=llama.url, name=llama.name, max_output_tokens=60)
    models = Models({"full": settings, "brief": settings.model_copy(update={"max_output_tokens": 3})})
    prompt = replace(PROMPT, turns=(*EXAMPLE, *PROMPT.turns)) if api == "text" else PROMPT
    try:
        first = await ask(models, prompt, ["full"])
        second = await ask(models, replace(prompt, turns=(*prompt.turns, *first.turns())), ["brief"])
    finally:
        await models.aclose()
    assert [(name, json.loads(text)) for name, text in first.calls] == [("get_order", {"order_id": 42})]
    assert (first.finish.reason, first.finish.usage.estimated) == ("complete", False)
    assert second.finish.usage.input_tokens > first.finish.usage.input_tokens
    assert second.finish.reason == "cut_off"


@pytest.mark.parametrize("api", ["openai-chat", "anthropic", "openai-responses"])
async def test_a_window_that_is_set_too_large_is_learnt_from_the_refusal(llama, api):
    settings = ModelSettings(api=api, url=llama.url, name=llama.name, context_window=100_000, max_output_tokens=5)
    long = replace(PROMPT, turns=(UserTurn("word " * 20_000), AssistantTurn("Noted."), *PROMPT.turns))
    async with contextlib.aclosing(Models({"m": settings})) as models:
        async with models.stream(["m"], long, lambda smaller: PROMPT) as stream:
            async for _ in stream:
                pass
        assert (stream.failed_attempts, stream.finish.usage.estimated) == (["m"], False)
        assert 1000 < models.sized(["m"])[0].context_window < 20_000
