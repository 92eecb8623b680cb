"""What idle streams cost: python -m benchmarks.idle_streams [--store URL] [--streams N]

Half of them follow conversations, and half the approvals. The CPU is read over one round of keep-alives, and the cost
of checking each credential every five minutes is added. Exits with 1 if the gateway takes 5% of a core.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import aiohttp
import uvloop

from benchmarks import orders
from benchmarks.measuring import Program, cpu_each
from gateway.api.sse import LIVE_KEEP_ALIVE_SECONDS
from sidecar.capacity.shortage import raise_file_limit

STREAMS_OF_A_CONVERSATION, CHECK_SECONDS, MOST_OF_A_CORE = 5, 300, 0.05


async def share_of_a_core(gateway: Program, seconds: float) -> float:
    before, began = gateway.cpu_seconds(), time.monotonic()
    await asyncio.sleep(seconds)
    return (gateway.cpu_seconds() - before) / (time.monotonic() - began)


async def main(folder: Path, store: str | None, count: int) -> bool:
    rules = [{"pattern": "hello", "reply": "Hello."}]
    settings = {"agents": {"default": {"rules": rules}}, **({"store": store} if store else {})}
    streams: list[aiohttp.ClientResponse] = []
    numbers = iter(range(count))

    async def say(conversation: int) -> None:
        body = {"userMessage": "hello", "conversationId": str(conversation)}
        async with http.post("/v1/agents/default/chat", json=body) as response:
            await response.read()

    async def open_next() -> None:
        conversation, place = divmod(next(numbers), 2 * STREAMS_OF_A_CONVERSATION)
        path = "/v1/approvals" if place % 2 else f"/v1/conversations/{conversation}/events"
        streams.append(stream := await http.get(f"{path}?live=true"))
        await stream.content.readany()

    async def get(path: str) -> None:
        async with http.get(path) as response:
            await response.read()

    async with (
        orders.gateway(folder, "http://127.0.0.1:9", **settings) as gateway,
        aiohttp.ClientSession(
            gateway.url,
            headers=orders.AUTHORIZATION,
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(),
            raise_for_status=True,
        ) as http,
    ):
        conversations = iter(range(total := count // (2 * STREAMS_OF_A_CONVERSATION) + 1))
        await cpu_each(gateway, lambda: say(next(conversations)), total, 8)
        checked, unchecked = [await cpu_each(gateway, partial(get, path), 1000, 8) for path in ("/v1/me", "/healthz")]
        checks = max(0, checked - unchecked) * count / CHECK_SECONDS
        await asyncio.sleep(2)
        alone = await share_of_a_core(gateway, 4)
        opening = await cpu_each(gateway, open_next, count, 32)
        await asyncio.sleep(4)
        idle = await share_of_a_core(gateway, LIVE_KEEP_ALIVE_SECONDS) + checks
        ended = sum(stream.content.is_eof() for stream in streams)
        print(f"With no streams: {alone:.1%} of a core. With {count}, of which {ended} ended: {idle:.1%}")
        print(f"  of that, checking credentials: {checks:.1%}. Memory: {gateway.megabytes():.0f} MB")
        print(f"Opening one: {opening * 1000:.1f} ms. Reopening all every five minutes would add", end=" ")
        print(f"{opening * count / CHECK_SECONDS:.1%}")
        for stream in streams:
            stream.close()
    return idle < MOST_OF_A_CORE and not ended


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="the URL of an empty PostgreSQL database")
    parser.add_argument("--streams", type=int, default=10_000)
    options = parser.parse_args()
    raise_file_limit()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not uvloop.run(main(Path(scratch), options.store, options.streams)))
