"""How soon interrupted conversations run again after a SIGKILL. Usage: python -m benchmarks.recovery [COUNT]

Each conversation has made one write, and is waiting for the scripted model's next turn when its gateway is killed.
It counts as running again when the model is asked again. For scale, the same run gives the time that the living
gateway took to bring as many new messages to the model. Exits with 1 if a limit is passed or a write is repeated.
"""

import asyncio
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import aiohttp

from benchmarks.chaos.processes import APPROVAL_ABOVE, Postgres, cluster_in, postgres_server
from benchmarks.chaos.world import World

RESTART_LIMIT_SECONDS = 3
TAKEOVER_LIMIT_SECONDS = 10


async def until(check: Callable[[], bool], seconds: float = 60) -> None:
    async with asyncio.timeout(seconds):
        while not check():
            await asyncio.sleep(0.02)


async def say(http: aiohttp.ClientSession, url: str, conversation: int, text: str, wait: bool) -> None:
    body = {"userMessage": text, "conversationId": str(conversation)}
    headers = {} if wait else {"Accept": "text/event-stream"}
    async with http.post(f"{url}/v1/agents/default/chat", json=body, headers=headers) as response:
        response.raise_for_status()


async def measure(folder: Path, count: int, postgres: Postgres | None, replicas: int) -> bool:
    world, texts = World("recovery"), [f"anything else for {number}?" for number in range(count)]
    async with cluster_in(folder, world, postgres) as (cluster, http):
        cluster.add_gateways(replicas)
        await cluster.ready(http)
        victim = cluster.gateways[0]
        await asyncio.gather(*(say(http, victim.url, n, f"pay r{n}={APPROVAL_ABOVE}", True) for n in range(count)))

        async def asked(times: int) -> float:
            await until(lambda: all(len(world.prompted[text]) >= times for text in texts))
            return max(world.prompted[text][times - 1] for text in texts)

        world.model_may_answer.clear()
        started = time.monotonic()
        await asyncio.gather(*(say(http, victim.url, number, text, False) for number, text in enumerate(texts)))
        fresh = await asked(1) - started
        victim.kill()
        since, event, limit = time.monotonic(), "the kill", TAKEOVER_LIMIT_SECONDS
        if replicas == 1:
            victim.start()
            since, event, limit = await victim.ready(http), "ready", RESTART_LIMIT_SECONDS
        seconds = await asked(2) - since
        world.model_may_answer.set()
        await until(lambda: cluster.rows("SELECT count(*) FROM conversations WHERE state = 'idle'") == [(count,)])
    once = [len(times) for times in world.effects.values()] == [1] * count
    print(
        f"{folder.name}: {count} running again {seconds:.2f} s after {event} (limit {limit} s);"
        f" {seconds / fresh:.2f} times the {fresh:.2f} s for new messages; each write once: {once}",
        flush=True,
    )
    return once and seconds <= limit


def main(count: int) -> int:
    with tempfile.TemporaryDirectory() as folder, postgres_server() as postgres:
        cases = [("sqlite-restart", None, 1), ("postgres-restart", postgres, 1), ("postgres-takeover", postgres, 2)]
        passed = [asyncio.run(measure(Path(folder, name), count, store, replicas)) for name, store, replicas in cases]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 327))
