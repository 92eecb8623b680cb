"""Streaming conversations on one core: python -m benchmarks.capacity [EARLIER_CHECKOUT]

Finds the most conversations at which the median message is at most 20% slower than the scripted model: for the earlier
checkout, for this one, and for this one on PostgreSQL with 2 ms of round trip. The gateway has one core, and all else
the other. Shedding stays on, and a refused message fails its step. Exits with 1 if a target is missed.
"""

import asyncio
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import uvloop

from benchmarks import orders
from benchmarks.capacity.crowd import MODEL_SECONDS, Backend, Crowd
from benchmarks.measuring import ROOT, Program, running
from sidecar.capacity.shortage import raise_file_limit
from tests.support.postgres import running_postgres

SLOWEST, ROUND_TRIP_SECONDS = 1.2, 0.002
FIRST_SIZE, STEPS, SETTLE_SECONDS, MEASURE_SECONDS = 300, 4, 13, 5
TIMES_THE_EARLIER, SHARE_ON_POSTGRES = 3, 0.7
OTHER_CORE, *_, GATEWAYS_CORE = sorted(os.sched_getaffinity(0))


class Step(NamedTuple):
    size: int
    slowness: float
    """The median message's time, against the model's."""
    cores: float
    faults: int

    @property
    def is_carried(self) -> bool:
        return self.slowness <= SLOWEST and not self.faults


def next_size(steps: list[Step]) -> int:
    """On a full core, a message's time grows with the crowd. Once the answer is enclosed, the gap is halved."""
    last = steps[-1]
    low = max((step.size for step in steps if step.is_carried), default=0)
    high = min((step.size for step in steps if not step.is_carried and step.size > low), default=0)
    if low and high:
        return (low + high) // 2
    if low:
        return round(last.size * max(SLOWEST / last.slowness / last.cores, 1.1))
    return round(last.size * min(max(SLOWEST / last.slowness, 0.5), 0.9))


async def measure(gateway: Program, crowd: Crowd, size: int) -> Step:
    crowd.resize(size)
    await asyncio.sleep(SETTLE_SECONDS)
    crowd.seconds, crowd.pieces, crowd.faults = [], 0, 0
    cpu, own_cpu = gateway.cpu_seconds(), time.process_time()
    await asyncio.sleep(MEASURE_SECONDS)
    cpu, own_cpu = gateway.cpu_seconds() - cpu, time.process_time() - own_cpu
    times = sorted(each / MODEL_SECONDS for each in crowd.seconds) or [float("inf")]
    step, count = Step(size, statistics.median(times), cpu / MEASURE_SECONDS, crowd.faults), len(times)
    print(
        f"{size:>8}{step.slowness:>8.2f}{times[count * 95 // 100]:>8.2f}{step.cores:>8.2f}{cpu / count * 1e3:>8.1f}"
        f"{crowd.pieces / count:>8.0f}{step.faults:>8}{own_cpu / MEASURE_SECONDS:>8.2f}",
        flush=True,
    )
    return step


async def capacity(title: str, folder: Path, url: str, checkout: Path, first_size: int, **settings: Any) -> int:
    print(title, flush=True)
    async with orders.gateway(folder, url, url, checkout, limits={"active_runs": 10_000}, **settings) as gateway:
        async with aiohttp.ClientSession() as http:
            await orders.until_ready(http, gateway)
        for thread in os.listdir(f"/proc/{gateway.pid}/task"):
            os.sched_setaffinity(int(thread), {GATEWAYS_CORE})
        crowd = Crowd(urlsplit(gateway.url).port or 0)
        steps = [await measure(gateway, crowd, first_size)]
        while len(steps) < STEPS:
            steps.append(await measure(gateway, crowd, next_size(steps)))
        crowd.disperse()
        os.kill(gateway.pid, signal.SIGKILL)  # It would otherwise finish every run first.
    return max((step.size for step in steps if step.is_carried), default=0)


async def main(folder: Path, database: str, earlier: Path | None) -> int:
    backend = await asyncio.get_running_loop().create_server(Backend, "127.0.0.1", 0, backlog=4096)
    url = f"http://127.0.0.1:{backend.sockets[0].getsockname()[1]}"
    print("".join(f"{it:>8}" for it in ("size", "median", "p95", "cores", "CPU ms", "pieces", "faults", "crowd")))
    before = await capacity(str(earlier), folder, url, earlier, FIRST_SIZE) if earlier else 0
    now = await capacity("This checkout", folder, url, ROOT, before or FIRST_SIZE)
    port = urlsplit(database).port
    relay = [sys.executable, "-m", "benchmarks.capacity.relay", "{port}", port, ROUND_TRIP_SECONDS]
    async with running(folder, *relay, env={"PYTHONPATH": str(ROOT)}) as far:
        store = database.replace(f"127.0.0.1:{port}", urlsplit(far.url).netloc)
        shared = await capacity("On PostgreSQL", folder, url, ROOT, round(now * SHARE_ON_POSTGRES), store=store)
    if before:
        print(f"The earlier checkout carries {before}, and this one {now / before:.2f} times as many")
    print(f"SQLite carries {now}, and PostgreSQL {shared}, or {shared / max(now, 1):.0%}")
    return int(now < TIMES_THE_EARLIER * before or shared < SHARE_ON_POSTGRES * now or not now)


if __name__ == "__main__":
    raise_file_limit()
    os.sched_setaffinity(0, {OTHER_CORE})
    with tempfile.TemporaryDirectory() as scratch, running_postgres() as postgres:
        checkout = Path(sys.argv[1]).resolve() if sys.argv[1:] else None
        sys.exit(uvloop.run(main(Path(scratch), postgres.new_database(), checkout)))
