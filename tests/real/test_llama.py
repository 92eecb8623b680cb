"""A real model under llama.cpp, a `toolway serve` process, and the sample shop behind its middleware."""

import json
import os

import pytest

from openapi_samples import shop
from tests.support.commands import run_toolway, serving_gateway
from tests.support.harness import Client
from tests.support.llama import running_llama
from tests.support.sockets import free_port, serving

pytestmark = [pytest.mark.real, pytest.mark.alone]

PROMPT = "You help with orders. Use the tools."
# The model is small, and needs an earlier exchange to follow the `text` API's format. A rule plays it.
EXAMPLE = {
    "pattern": "Look up order (?P<order_id>43)",
    "tool": "get_order",
    "reply": "Order 43 is {{ result.status }}.",
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    with running_llama(tmp_path_factory.mktemp("llama")) as server:
        yield server


@pytest.mark.parametrize("api", ["openai-chat", "anthropic", "text"])
async def test_a_message_leads_to_a_call_that_the_shop_verifies(llama, api, tmp_path):
    port = free_port()
    async with serving(shop.create_app(f"http://127.0.0.1:{port}/.well-known/jwks.json")) as shop_url:
        service = {"openapi": shop_url, "prefix": ""}
        model = {"api": api, "url": llama.url, "name": llama.name, "context_window": llama.context_window}
        settings = {
            # The model sees one tool. The test reads the shop's record with `toolway call`.
            "services": {"shop": service | {"include": {"names": ["get_order"]}}},
            "models": {"default": model | {"max_output_tokens": 40}},
            "agents": {"default": {"prompt": PROMPT, "rules": [EXAMPLE], "max_steps": 2}},
        }
        (tmp_path / "toolway.yaml").write_text(json.dumps(settings))
        async with serving_gateway(tmp_path, "--dev", port=port) as gateway, Client(gateway.url) as client:
            client.timeout = 100
            if api == "text":
                await client.chat("Look up order 43.", userId="u1")
            reply = await client.chat("Look up order 42.", userId="u1")
            assert reply["toolCalls"], gateway.out
            made = reply["toolCalls"][0]
            assert (made["name"], made["arguments"], made["status"]) == ("get_order", {"order_id": 42}, 200)
            record = await run_toolway(
                tmp_path, "call", f"shop={shop_url}", "list_activity", "--config", os.devnull, "--data-dir", ".toolway"
            )

    seen = next(each for each in json.loads(record.out)["body"] if each["trace"] == reply["traceId"])
    assert (seen["path"], seen["user"], seen["agent"]) == ("/orders/42", "u1", "default")


async def test_the_servers_grammar_gives_an_answer_that_fits(llama, world):
    schema = {"type": "object", "properties": {"mood": {"enum": ["glad", "sad"]}}, "required": ["mood"]}
    model = {"url": llama.url, "name": llama.name, "context_window": llama.context_window, "max_output_tokens": 40}
    agent = {"prompt": "Tell the mood.", "services": [], "answer_schema": schema, "max_corrections": 0}
    client = await world.start(models={"default": model}, agent=agent)
    client.timeout = 100
    assert (await client.chat("What a lovely day!"))["answer"] in ({"mood": "glad"}, {"mood": "sad"})
