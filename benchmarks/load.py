"""One worker under many conversations: python -m benchmarks.load [CONVERSATIONS] [SECONDS]

The model is scripted, with 10 to 200 ms between chunks. Each message leads to one call, of which 5% fail. A 4 MB
document is reloaded once a minute. Needs ../shared for that document. Exits with 1 if a limit is passed.
"""

import asyncio
import collections
import itertools
import json
import multiprocessing
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path

import aiohttp
import uvloop
from aiohttp import web

from benchmarks import orders
from benchmarks.measuring import ROOT, Program, free_port, running
from benchmarks.scripted_model import answer

CHUNKS, CALL_CHUNKS, MESSAGES, RELOAD_SECONDS = 60, 4, 5, 60
PAUSES = (0.01, 0.2)
MOST_MEGABYTES, MOST_STALL_SECONDS = 300, 0.1


@dataclass
class Tally:
    traces_at_service: set[str] = field(default_factory=set)
    outcomes: collections.Counter[str] = field(default_factory=collections.Counter)
    faults: collections.Counter[str] = field(default_factory=collections.Counter)
    chunks: int = 0
    seconds: list[float] = field(default_factory=list)


async def send_message(http: aiohttp.ClientSession, url: str, conversation: str, tally: Tally) -> None:
    body, began = {"userMessage": "look up my order", "conversationId": conversation}, time.monotonic()
    async with http.post(f"{url}/v1/agents/default/chat", json=body) as response:
        events = [json.loads(line[6:]) async for line in response.content if line.startswith(b"data: ")]
    if response.status == 503:  # It asks again at once, which is harder on the gateway than obeying `Retry-After`.
        tally.outcomes["shed"] += 1
        return
    if not events or events[-1]["type"] != "done":
        tally.faults[f"no answer, status {response.status}"] += 1
        return
    trace, [call] = events[-1]["traceId"], events[-1]["toolCalls"]
    tally.outcomes[call["outcome"]] += 1
    tally.chunks += CHUNKS
    tally.seconds.append(time.monotonic() - began)
    tally.faults["wrong text"] += "".join(each["text"] for each in events if each["type"] == "text") != answer(CHUNKS)
    tally.faults["another trace id"] += events[0]["traceId"] != trace or trace not in tally.traces_at_service
    tally.traces_at_service.discard(trace)


async def converse(http: aiohttp.ClientSession, url: str, number: int, until: float, tally: Tally) -> None:
    await asyncio.sleep(random.Random(number).uniform(0, 7))
    for sent in itertools.takewhile(lambda _: time.monotonic() < until, itertools.count()):
        await send_message(http, url, f"{number}-{sent // MESSAGES}", tally)


def probe(port: int, until: float) -> list[tuple[float, float]]:
    """Every stream waits for the same event loop, so a probe shows its stalls. On a full core, text also queues.

    This runs in a process of its own, or it would measure the load generator's pauses too.
    """
    delays, connection = [], HTTPConnection("127.0.0.1", port)
    while (asked := time.monotonic()) < until:
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        delays.append((asked, time.monotonic() - asked))
        time.sleep(0.01)
    return delays


async def probe_apart(gateway: Program, until: float) -> list[tuple[float, float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return await asyncio.wrap_future(process.submit(probe, int(gateway.url.rpartition(":")[2]), until))


async def reload_often(http: aiohttp.ClientSession, url: str, path: Path, until: float) -> list[tuple[float, float]]:
    """When each reload began and ended."""
    original, spans = path.read_bytes(), []
    while time.monotonic() + RELOAD_SECONDS < until:
        await asyncio.sleep(RELOAD_SECONDS / 2)
        name, began = f"reloaded_{len(spans)}_times", time.monotonic()
        await asyncio.to_thread(path.write_bytes, original.replace(b"getCodeVersion", name.encode()))
        async with asyncio.timeout(300):
            while (await http.post(f"{url}/v1/tools/large_{name}", data="[]")).status != 422:
                await asyncio.sleep(0.5)
        spans.append((began, time.monotonic()))
        await asyncio.sleep(max(0, began + RELOAD_SECONDS / 2 - time.monotonic()))
    return spans


async def sample_memory(gateway: Program, until: float) -> list[float]:
    samples = []
    while time.monotonic() < until:
        await asyncio.sleep(1)
        samples.append(gateway.megabytes())
    return samples


async def main(folder: Path, conversations: int, seconds: float) -> int:
    tally, failures = Tally(), random.Random(1)

    async def service(request: web.BaseRequest) -> web.Response:
        tally.traces_at_service.add(request.headers["X-Trace-ID"])
        return web.json_response(orders.ORDER, status=500 if failures.random() < 0.05 else 200)

    server, port = web.ServerRunner(web.Server(service, access_log=None)), free_port()
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", port).start()
    large = folder / "large.json"
    large.write_bytes((ROOT.parent / "shared/corpus/documents/kubernetes.json").read_bytes())
    settings = {
        "services": {"large": {"openapi": str(large), "mock": True}},
        "agents": {"default": {"services": "orders"}},
    }
    model = [sys.executable, "-m", "benchmarks.scripted_model", "{port}", CHUNKS, *PAUSES]
    headers = {**orders.AUTHORIZATION, "Accept": "text/event-stream"}
    async with (
        running(folder, *model, env={"PYTHONPATH": str(ROOT)}) as scripted,
        orders.gateway(folder, f"http://127.0.0.1:{port}", scripted.url, **settings) as gateway,
        aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0)) as http,
    ):
        await orders.until_ready(http, gateway)
        idle, cpu, began = gateway.megabytes(), gateway.cpu_seconds(), time.monotonic()
        until = began + seconds
        reloads, memory, delays, *_ = await asyncio.gather(
            reload_often(http, gateway.url, large, until),
            sample_memory(gateway, until),
            probe_apart(gateway, until),
            *(converse(http, gateway.url, number, until, tally) for number in range(conversations)),
        )
        cores, peak = (gateway.cpu_seconds() - cpu) / (time.monotonic() - began), gateway.megabytes("VmHWM")
    await server.cleanup()
    stall = max((delay for at, delay in delays if any(start <= at <= end for start, end in reloads)), default=0)
    fifths = [max(memory[len(memory) * part // 5 : len(memory) * (part + 1) // 5]) for part in range(5)]
    print(
        f"{conversations} conversations for {seconds:g} s: calls {dict(tally.outcomes)}, faults {dict(+tally.faults)}"
    )
    print(f"CPU {cores:.2f} cores for {tally.chunks / seconds:.0f} chunks a second")
    typical, paused = statistics.median(tally.seconds), (CHUNKS + CALL_CHUNKS) * statistics.mean(PAUSES)
    print(f"a message takes {typical:.1f} s at the median, of which the model pauses for {paused:.1f}")
    print(f"memory: idle {idle:.0f} MB, peak {peak:.0f}, by fifth of the run {[round(each) for each in fifths]}")
    print(f"{len(reloads)} reloads of up to {max((end - start for start, end in reloads), default=0):.1f} s each")
    waits = sorted(delay * 1e3 for _, delay in delays)
    print(f"event loop's delay in ms: median {statistics.median(waits):.1f}, p99 {waits[len(waits) * 99 // 100]:.0f},")
    print(f"  most {waits[-1]:.0f}, most during a reload {stall * 1e3:.0f}")
    return int(bool(+tally.faults) or peak > MOST_MEGABYTES or stall > MOST_STALL_SECONDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        count, duration = (*map(int, sys.argv[1:]), *(500, 600)[len(sys.argv) - 1 :])
        sys.exit(uvloop.run(main(Path(scratch), count, duration)))
