"""What an old store costs. Usage: python -m benchmarks.old_store sqlite|postgres [CONVERSATIONS]

Two gateways in this process take turns, one with 10,000 conversations and one with a million. Then the large one is
left idle, and at last chats while retention deletes 20,000 conversations and one of 200 MB. Exits with 1 past a limit.
"""

import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import structlog

from benchmarks.chaos.processes import postgres_server
from benchmarks.measuring import Program, running
from gateway.app.settings_file import load_settings
from gateway.store.database import change, select
from gateway.store.opening import open_store
from gateway.store.retention import delete_old
from tests.support.harness import harness
from tests.support.old_store import age, lists_and_chores, seed

SMALL, EVERY, ROUNDS, IDLE_SECONDS, DELETED = 10_000, 10, 15, 20, 20_000
MOST_RATIO, MOST_IDLE_SHARE, LONGEST_STALL_SECONDS = 2, 0.02, 1


async def seconds(work: Callable[[], Awaitable[object]]) -> float:
    began = time.perf_counter()
    await work()
    return time.perf_counter() - began


async def compare(small: Any, large: Any) -> bool:
    ratios = []
    for (name, one), other in zip(lists_and_chores(small).items(), lists_and_chores(large).values(), strict=True):
        turns = [(await seconds(one), await seconds(other)) for _ in range(ROUNDS)]
        before, after = map(statistics.median, zip(*turns, strict=True))
        ratios.append(after / before)
        print(f"{name:45} {before * 1000:7.2f} ms, then {after * 1000:7.2f} ms: {ratios[-1]:.2f} times", flush=True)
    return max(ratios) <= MOST_RATIO


async def idle(folder: Path, settings: dict[str, Any]) -> bool:
    """In a process of its own, since this one also serves the model and the bank."""
    (folder / "idle.yaml").write_text(json.dumps(settings))
    command = sys.executable, "-m", "gateway.cli", "serve", "--config", "idle.yaml", "--port", "{port}"
    async with running(folder, *command) as gateway, open_store(load_settings(settings), serving=False) as database:
        await asyncio.sleep(5)
        sessions = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND usename IS NOT NULL"
        servers = [Program(pid, "", 0) for (pid,) in await select(database, sessions)] if database.shared else []
        before = sum(each.cpu_seconds() for each in (gateway, *servers))
        await asyncio.sleep(IDLE_SECONDS)
        share = (sum(each.cpu_seconds() for each in (gateway, *servers)) - before) / IDLE_SECONDS
    print(f"idle, with the database's sessions: {share:.2%} of a core", flush=True)
    return share < MOST_IDLE_SHARE


async def during_retention(world: Any, client: Any) -> bool:
    database = client.gateway.database
    oldest = "SELECT key, updated_at FROM conversations ORDER BY updated_at LIMIT 1 OFFSET ?"
    [(huge, _)], [(_, cut)] = await select(database, oldest, 0), await select(database, oldest, DELETED)
    for seq in range(3, 203):
        await change(database, "INSERT INTO events VALUES (?, ?, 0, ?)", huge, seq, "x" * 10**6)

    async def chat() -> float:
        world.model.add("Hello")
        return await seconds(lambda: client.chat("Hello", str(time.monotonic())))

    calm, busy = [await chat() for _ in range(30)], []
    deleting = asyncio.create_task(seconds(lambda: delete_old(database, time.time() - cut)))
    while not deleting.done():
        busy.append(await chat())
        await asyncio.sleep(0.05)
    print(
        f"retention took {deleting.result():.1f} s. A message took {statistics.median(busy) * 1000:.0f} ms, at worst"
        f" {max(busy) * 1000:.0f}, against {statistics.median(calm) * 1000:.0f} ms and {max(calm) * 1000:.0f} before"
    )
    return max(busy) < LONGEST_STALL_SECONDS


async def measure(folder: Path, count: int, stores: list[dict[str, str]]) -> bool:
    async with harness(folder) as world:
        old = {"retention": "3650d", "data_dir": str(folder / "large"), **stores[0]}
        async with world.running(**old) as large, world.running(retention="3650d", **stores[1]) as small:
            for client, size in ((small, SMALL), (large, count)):
                await seed(world, client)
                await age(client.gateway.database, 0, size, EVERY)
            lists_hold = await compare(small, large)
        rests = await idle(folder, world.settings(**old))
        return await during_retention(world, await world.start(**old)) and lists_hold and rests


def main(kind: str, count: int) -> int:
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("warning"))
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        server = stack.enter_context(postgres_server()) if kind == "postgres" else None
        stores = [{"store": server.new_database()} if server else {} for _ in range(2)]
        return 0 if asyncio.run(measure(Path(folder), count, stores)) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1_000_000))
