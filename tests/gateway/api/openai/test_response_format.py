"""`response_format` through the `openai` package, with a scripted model."""

import re

import openai
import pydantic
import pytest

from tests.support.scripted_model import call, fail

PAY = call("pay", {"to": "bob", "amount": 5})
ASK = [{"role": "user", "content": "Pay bob"}]
UNASKED = {"service": {"approval": "never"}}


class Receipt(pydantic.BaseModel):
    paid: bool


async def parsed(chat, messages=ASK, **options):
    options = {"model": "default", "messages": messages, "response_format": Receipt} | options
    if not chat.stream:
        return (await chat.client.chat.completions.parse(**options)).choices[0].message
    async with chat.client.chat.completions.stream(**options) as stream:
        return (await stream.get_final_completion()).choices[0].message


@pytest.mark.parametrize("stream", [False, True])
async def test_an_approval_is_a_refusal_and_the_answer_follows_it(world, window, stream, store_settings):
    async with world.running(**store_settings) as first:
        world.model.add(["I will pay.", PAY])
        held = await parsed(window(first, stream=stream))
    assert held.parsed is None and not held.content and "POST" in held.refusal
    # Another process goes on, and the approval names no format.
    chat = window(await world.start(**store_settings), stream=stream)
    world.model.add("Paid!", 'Sorry: {"paid": "true"}', '{"paid": false}')
    approval = {"role": "user", "content": re.search(r"`(approve \w+)`", held.refusal)[1]}
    messages = [*ASK, {"role": "assistant", "content": None, "refusal": held.refusal}, approval]
    assert await chat.send(messages) == '{"paid":true}'
    messages += [{"role": "assistant", "content": '{"paid":true}'}, {"role": "user", "content": "And ann?"}]
    assert (await parsed(chat, messages)).parsed == Receipt(paid=False)
    assert len(world.bank.writes) == 1 and world.told_model()[0]["status"] == 200


@pytest.mark.parametrize("stream", [False, True])
async def test_an_answer_that_never_fits_is_not_retried_and_repeats_no_write(world, window, stream):
    chat = window(await world.start(**UNASKED, agent={"max_corrections": 1}), stream=stream)
    world.model.add(PAY, "Paid.", '{"paid": "maybe"}')
    with pytest.raises(openai.APIError, match=r"/paid.*pay is done") as error:
        await parsed(chat)
    assert error.value.code == "invalid_answer" and len(world.model.requests) == 3
    assert [(it["name"], it["outcome"]) for it in error.value.body["tool_calls"]] == [("pay", "done")]
    world.model.add(PAY, '{"paid": true}')
    again = await parsed(chat)
    assert again.parsed.paid and "not sent again" in again.notices[0] and len(world.bank.writes) == 1


async def test_a_repeat_is_replayed_only_in_the_format_that_it_asks_for(world, window):
    chat, key = window(await world.start(**UNASKED)), {"extra_headers": {"Idempotency-Key": "k"}}
    world.model.add(PAY, "Paid.", '{"paid": true}', '{"paid": false}')
    assert await chat.send(ASK) == "Paid."
    assert (await parsed(chat)).parsed.paid and (await parsed(chat)).parsed.paid and len(world.bank.writes) == 1
    other = [{"role": "user", "content": "And ann?"}]
    assert [(await parsed(chat, other, **key)).content for _ in "ab"] == ['{"paid": false}'] * 2
    with pytest.raises(openai.BadRequestError, match="a different request"):
        await parsed(chat, other, response_format={"type": "json_object"}, **key)


async def test_a_client_cannot_lift_the_agents_schema(world, window):
    gateway = await world.start(agent={"answer_schema": {"properties": {"paid": {"const": True}}}})
    world.model.add('{"paid": false}', '{"paid": true}', "Words", '{"a": 1}', "[1]", '{"b": 2}')
    assert (await parsed(window(gateway))).parsed.paid
    assert await window(gateway, response_format={"type": "text"}).say("One") == '{"a": 1}'
    assert await window(gateway, response_format={"type": "json_object"}).say("Two") == '{"b": 2}'


async def test_a_bad_format_is_400_and_asks_no_model(world, window):
    chat = window(await world.start())
    bad = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"$ref": f"{world.bank_url}/openapi.json"}}}
    for wanted in (bad, {"type": "yaml"}, {"type": "json_schema"}, "json"):
        with pytest.raises(openai.BadRequestError, match="response_format"):
            await chat.client.chat.completions.create(model="default", messages=ASK, response_format=wanted)
    assert not world.model.requests


async def test_a_server_that_refuses_the_field_is_asked_without_it(world, window):
    chat = window(await world.start(models={"default": {"name": "gpt-5"}}))
    one_schema = fail(400, message="Invalid schema for response_format 'answer': 'x' is not supported")
    with_tools = fail(400, message="json mode cannot be combined with tool/function calling")
    world.model.add(one_schema, '{"paid": true}', with_tools, '{"paid": true}', '{"paid": true}')
    for text in "abc":
        assert (await parsed(chat, [{"role": "user", "content": text}])).parsed.paid
    assert ["response_format" in it for it in world.model.requests] == [True, False, True, False, False]
