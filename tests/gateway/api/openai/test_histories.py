"""Histories that are sent again, trimmed, edited or cut short, with a scripted model."""

import asyncio

import openai
import pytest

from tests.support.scripted_model import call, fail
from tests.support.sockets import eventually

PAY = call("pay", {"to": "bob"})
UNASKED = {"approval": "never"}


def user(text):
    return {"role": "user", "content": text}


def prompt(world):
    return str(world.model.requests[-1]["messages"])


async def test_a_trimmed_history_keeps_its_results_across_a_restart(world, window):
    world.model.add(call("get_account", {"account_id": "7"}), "Open.", "Two.", "Three.", "Four.")
    async with world.running() as gateway:
        before = window(gateway)
        await before.say("Account 7?")
        await before.say("Second")
    chat = window(await world.start())
    chat.messages = before.messages
    for kept in (2, 1):
        chat.messages = [{"role": "system", "content": f"Time {kept}"}, *chat.messages[-kept:]]
        await chat.say(f"Keep {kept}")
        assert world.told_model() and f"Time {kept}" in prompt(world)


async def test_chats_with_the_same_words_stay_apart(world, window):
    gateway = await world.start()
    one, two, three = window(gateway), window(gateway), window(gateway)
    world.model.add("First.", "Second.", "Done.", "Done.", "Ok.", "Ok.")
    assert [await one.say("Hello"), await two.say("Hello")] == ["First.", "Second."]
    await one.say("Apples")
    await two.say("Pears")
    await one.say("More")
    assert "Apples" in prompt(world) and "Pears" not in prompt(world) and "Second." not in prompt(world)
    assert len((await gateway.get("/v1/conversations")).json()["conversations"]) == 2

    three.messages = [user("Hello"), {"role": "assistant", "content": "From elsewhere."}]
    await three.say("More")
    assert "From elsewhere." in prompt(world) and "Pears" not in prompt(world)


async def test_regenerating_answers_anew_and_an_edit_drops_what_followed(world, window):
    chat = window(await world.start())
    world.model.add("Hi.", "One.", "Two.", "Three.", PAY, "Fine.")
    await chat.say("Hello")
    assert [await chat.say("Apples"), await chat.regenerate()] == ["One.", "Two."]
    assert prompt(world).count("Apples") == 1
    del chat.messages[2:]
    await chat.say("Pears")
    assert "Apples" not in prompt(world)
    await chat.say("Pay bob")
    del chat.messages[4:]
    assert "withdrew pay" in await chat.say("Pay nobody")


async def test_regenerating_around_an_approval_writes_once(world, window):
    chat = window(await world.start())
    world.model.add("Hi.", PAY, "Paid.")
    await chat.say("Hello")
    assert await chat.say("Pay bob") == await chat.regenerate()
    approving = [*chat.messages, user(chat.approval)]
    assert await asyncio.gather(*(chat.send(approving) for _ in range(3))) == ["Paid."] * 3
    assert await chat.send(approving) == "Paid."
    assert "not sent again" in await chat.regenerate()
    assert len(world.bank.writes) == 1


async def test_a_new_chat_with_the_words_of_an_approved_write_gets_its_own_approval(world, window):
    gateway = await world.start()
    world.model.add(PAY, "Paid.", PAY, "Paid.")
    for count in (1, 2):
        chat = window(gateway)
        assert ("already sent" in await chat.say("Pay bob")) == (count == 2)
        await chat.say(chat.approval)
        assert len(world.bank.writes) == count


async def test_a_write_that_needs_no_approval_is_repeated_only_when_plainly_asked_for(world, window):
    gateway = await world.start(service=UNASKED)
    world.model._default = lambda body: "Paid." if body["messages"][-1]["role"] == "tool" else PAY
    chat = window(gateway)
    replies = await asyncio.gather(*(chat.send([user("Pay bob")]) for _ in range(4)))
    assert all(reply.endswith("Paid.") for reply in replies)
    chat.messages = [{"role": "system", "content": "It is later now"}]
    assert "not sent again" in await chat.say("Pay bob")
    assert len(world.bank.writes) == 1

    await chat.say("Once more")
    await chat.regenerate()
    assert len(world.bank.writes) == 2
    chat.messages = []
    await chat.say("Pay bob")
    await chat.say("Once more")
    assert len(world.bank.writes) == 3
    for count, headers in enumerate([{"X-Chat-Id": "a"}, {"X-OpenWebUI-Chat-Id": "b"}, {"Idempotency-Key": "k"}], 4):
        named = window(gateway, extra_headers=headers)
        assert await named.say("Pay bob") == "Paid."
        await named.regenerate()
        assert len(world.bank.writes) == count
    with pytest.raises(openai.BadRequestError, match="different request"):
        await named.say("Pay ann")


async def test_a_request_sent_again_with_less_history_is_still_known(world, window):
    chat = window(await world.start(service=UNASKED))
    world.model.add("Hi.", PAY, "Paid.", PAY, "Paid.")
    await chat.say("Hello")
    await chat.say("Pay bob")
    del chat.messages[0]
    assert "not sent again" in await chat.regenerate()
    assert len(world.bank.writes) == 1


async def test_chats_that_begin_together_run_apart_where_every_write_needs_approval(world, window):
    chat, both = window(await world.start()), asyncio.Event()
    world.model.add([both, "One."], [both, "Two."])
    replies = asyncio.gather(chat.send([user("Hello")]), chat.send([user("Hello")]))
    await eventually(lambda: len(world.model.requests) == 2)
    both.set()
    assert sorted(await replies) == ["One.", "Two."]


async def test_the_clients_own_retry_joins_the_run(world, window):
    chat = window(await world.start(service=UNASKED), timeout=0.2)
    chat.client._calculate_retry_timeout = lambda *_, **__: 0
    chat.client.max_retries = 20
    attempts, slow = [], asyncio.Event()

    async def count(request):
        attempts.append(request)

    chat.client._client.event_hooks["request"].append(count)
    world.model.add(PAY, "Paid.")
    world.bank.replies.append(slow)
    reply = asyncio.create_task(chat.say("Pay bob"))
    await eventually(lambda: len(attempts) > 1)
    slow.set()
    assert (await reply).endswith("Paid.") and len(world.bank.writes) == 1


async def test_an_error_after_a_write_says_so_and_trying_again_does_not_repeat_it(world, window):
    chat = window(await world.start(service=UNASKED))
    world.model.add(PAY, fail(500), PAY, "Paid.")
    with pytest.raises(openai.InternalServerError, match="pay is done"):
        await chat.send([user("Pay bob")])
    assert (await chat.send([user("Pay bob")])).endswith("Paid.")
    assert len(world.bank.writes) == 1


async def test_a_message_after_the_stop_button_finds_its_conversation(world, window):
    chat, go_on = window(await world.start()), asyncio.Event()
    world.model.add(["Wait", go_on, PAY], "Fine.")
    async with await chat.client.chat.completions.create(model="default", messages=[user("Pay")], stream=True) as parts:
        async for part in parts:
            if part.choices[0].delta.content:
                break
    chat.messages = [user("Pay"), {"role": "assistant", "content": "Wait"}]
    asyncio.get_running_loop().call_later(0.05, go_on.set)
    assert "withdrew pay" in await chat.say("Never mind")
