import asyncio

from gateway.models import turnstile
from gateway.models.turnstile import Turnstile
from gateway.models.types import Text
from tests.support.model_client import PROMPT, connected
from tests.support.scripted_model import ScriptedModel
from tests.support.sockets import eventually


async def test_a_few_streams_pass_in_each_turn_in_the_order_they_came(monkeypatch):
    monkeypatch.setattr(turnstile, "_LONGEST_WAIT_SECONDS", 3600)
    few, gate = turnstile._IN_A_TURN, Turnstile()
    turns = [gate.enter() for _ in range(4 * few)]
    assert turns[:few] == [None] * few
    turns[few].cancel()
    await asyncio.sleep(0)
    assert [turn.done() for turn in turns[few:]] == [True] * (few + 1) + [False] * (2 * few - 1)
    assert gate.enter() is not None
    for _ in range(5):
        await asyncio.sleep(0)
    assert turns[-1].done() and gate.enter() is None


async def test_streams_that_have_waited_long_all_pass(monkeypatch):
    monkeypatch.setattr(turnstile, "_LONGEST_WAIT_SECONDS", 0)
    gate = Turnstile()
    turns = [gate.enter() for _ in range(100)]
    await asyncio.sleep(0)
    assert all(turn.done() for turn in turns if turn)


async def test_a_stream_that_waits_takes_its_text_in_one_piece_as_soon_as_it_ends(monkeypatch):
    waits = []

    def never(_):
        waits.append(turn := asyncio.Future())
        return turn

    async def rest_of(chunks):
        return [chunk async for chunk in chunks]

    monkeypatch.setattr(Turnstile, "enter", never)
    second, third = asyncio.Event(), asyncio.Event()
    model = ScriptedModel(["a", second, "b", third, "c", "d"])
    async with connected(model) as models, models.stream(["m0"], PROMPT) as stream:
        chunks = aiter(stream)
        assert await anext(chunks) == Text("a")
        rest = asyncio.create_task(rest_of(chunks))
        second.set()
        await eventually(lambda: waits)
        third.set()
        assert await rest == [Text("bcd")]
