"""CPU for one chat message at ten times the size, and the answer past capacity: python -m benchmarks.growth

The model is scripted. Exits with 1 if a cost grows more than tenfold, or an overloaded gateway queues.
"""

import asyncio
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import orders
from benchmarks.measuring import ROOT, Program, cpu_each, running

CHUNKS, CONNECTIONS, SAMPLE = 10, 10, 300
_numbers = itertools.count()


async def say(http: aiohttp.ClientSession, gateway: Program, conversation: int | None = None) -> int:
    name = f"new {next(_numbers)}" if conversation is None else f"long {conversation}"
    body = {"userMessage": "Count the widgets of kind 7", "conversationId": name}
    async with http.post(f"{gateway.url}/v1/agents/default/chat", json=body) as response:
        await response.read()
        return response.status


async def new_chats(http: aiohttp.ClientSession, gateway: Program, count: int) -> float:
    async def one() -> None:
        assert await say(http, gateway) == 200

    return await cpu_each(gateway, one, count, CONNECTIONS)


async def go_on(http: aiohttp.ClientSession, gateway: Program, messages: int) -> float:
    """Adds that many messages to each of a few conversations."""
    before = gateway.cpu_seconds()
    for _ in range(messages):
        assert set(await asyncio.gather(*(say(http, gateway, each) for each in range(CONNECTIONS)))) == {200}
    return (gateway.cpu_seconds() - before) / messages / CONNECTIONS


async def with_tools(http: aiohttp.ClientSession, folder: Path, model: str, count: int) -> float:
    paths = {f"/widgets/kind{number}": {"get": {"summary": "Count the widgets"}} for number in range(count)}
    (folder / "widgets.json").write_text(json.dumps({**orders.document(model), "paths": paths}))
    async with orders.gateway(folder, model, model, services={"widgets": {"openapi": "widgets.json"}}) as gateway:
        await orders.until_ready(http, gateway)
        await new_chats(http, gateway, CONNECTIONS)
        return await new_chats(http, gateway, SAMPLE)


async def past_capacity(http: aiohttp.ClientSession, folder: Path, model: str) -> bool:
    async def timed(gateway: Program) -> tuple[int, float]:
        started = time.monotonic()
        return await say(http, gateway), time.monotonic() - started

    async with orders.gateway(folder, model, model, limits={"active_runs": 50}) as gateway:
        await say(http, gateway)
        answers = await asyncio.gather(*(timed(gateway) for _ in range(500)))
    refused = [seconds for status, seconds in answers if status == 503]
    print(f"500 messages at once, room for 50: {len(refused)} got 503, the last after {max(refused, default=0):.2f} s")
    return len(refused) == 450


async def main(folder: Path) -> int:
    model, env = [sys.executable, "-m", "benchmarks.scripted_model", "{port}", CHUNKS], {"PYTHONPATH": str(ROOT)}
    async with (
        running(folder, *model, 0, 0, env=env) as quick,
        running(folder, *model, 0.3, 0.3, env=env) as slow,
        aiohttp.ClientSession(headers=orders.AUTHORIZATION, connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        async with orders.gateway(folder, quick.url, quick.url) as gateway:
            _, few, _, many = [await new_chats(http, gateway, n) for n in (1000, SAMPLE, 9000 - SAMPLE, SAMPLE)]
            _, short, _, long = [await go_on(http, gateway, n) for n in (15, 10, 170, 10)]
        rows = {
            "1,000 and 10,000 conversations stored": (few, many),
            "20 and 200 messages of history": (short, long),
            "500 and 5,000 tools": tuple([await with_tools(http, folder, quick.url, n) for n in (500, 5000)]),
        }
        for title, (small, large) in rows.items():
            print(f"{title}: {small * 1e3:.1f} and {large * 1e3:.1f} ms, ratio {large / small:.1f}")
        refuses = await past_capacity(http, folder, slow.url)
    return int(not refuses or any(large > 10 * small for small, large in rows.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(uvloop.run(main(Path(scratch))))
