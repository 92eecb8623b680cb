"""The gateway and the proxy at three times their capacity: python -m benchmarks.overload [--store URL] [--seconds N]

The peak is what a fixed number of clients get done. Then one tenant's requests arrive at three times that rate,
whatever the answers, and a quiet tenant's twice a second. A probe opens a new connection ten times a second. The model
is scripted. The work done is counted for each second of the server's CPU as well, since the load may share its cores.
Needs nginx. Exits with 1 if a limit is passed.
"""

import argparse
import asyncio
import collections
import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import aiohttp
import uvloop
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks import orders
from benchmarks.measuring import ROOT, Program, running
from benchmarks.sidecar import CALL, IDENTITY
from sidecar.capacity.gate import BURST_SECONDS
from sidecar.capacity.shortage import raise_file_limit
from sidecar.token import Signer, request_claims

ROUNDS, CLIENTS, CHUNKS, PAUSES = 5, 200, 30, (0.01, 0.05)
MOST_PROBE_SECONDS, LEAST_SHARE, MOST_OPEN = 1, 0.8, 6000
Send = Callable[[str], Awaitable[str]]
"""Sends one request as a tenant, and names how it ended."""


@dataclass
class Phase:
    ends: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    open: int = 0

    async def send(self, send: Send, tenant: str) -> str:
        self.open += 1
        try:
            end = await send(tenant)
        except (aiohttp.ClientError, OSError, EOFError) as error:
            end = type(error).__name__
        self.open -= 1
        self.ends[tenant, end] += 1
        return end

    async def rates(self, server: Program, settle: float, seconds: float) -> tuple[float, float, float]:
        """The work done in a second and in a second of CPU, and the requests that ended in a second."""

        def done() -> int:
            return self.ends["flood", "done"] + self.ends["quiet", "done"]

        await asyncio.sleep(settle)
        count, ended, cpu, began = done(), self.ends.total(), server.cpu_seconds(), time.monotonic()
        await asyncio.sleep(seconds)
        work, elapsed = done() - count, time.monotonic() - began
        return work / elapsed, work / (server.cpu_seconds() - cpu), (self.ends.total() - ended) / elapsed


def ending(status: int, may_retry: bool, is_whole: bool) -> str:
    if status == 503 and may_retry:
        return "shed"
    return "done" if status == 200 and is_whole else f"status {status}"


class BareClient:
    """GETs on connections that it keeps. aiohttp costs too much to offer the proxy three times its peak."""

    def __init__(self, url: str) -> None:
        self._port = int(url.rpartition(":")[2])
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def get(self, path: str, header: str, sign: bytes) -> str:
        reader, writer = self._idle.pop() if self._idle else await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(f"GET {path} HTTP/1.1\r\nHost: shop\r\n{header}\r\n\r\n".encode())
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        self._idle.append((reader, writer))
        return ending(int(head.split()[1]), b"retry-after:" in head, sign in body)

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


async def probe(url: str, seconds: list[float]) -> None:
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True)) as http:
        while True:
            began = time.monotonic()
            async with http.get(url, raise_for_status=True):
                seconds.append(time.monotonic() - began)
            await asyncio.sleep(0.1)


async def arrive(phase: Phase, send: Send, tenant: str, rate: float, tasks: set[asyncio.Task[str]]) -> None:
    began, sent = time.monotonic(), 0
    while True:
        while sent < (time.monotonic() - began) * rate:
            sent += 1
            if phase.open < MOST_OPEN:
                tasks.add(task := asyncio.create_task(phase.send(send, tenant)))
                task.add_done_callback(tasks.discard)
            if sent % 50 == 0:
                await asyncio.sleep(0)
        await asyncio.sleep(0.01)


class Round(NamedTuple):
    share: float
    """The work done in the flood, against the peak just before it."""
    is_sound: bool
    """Whether every probe was quick, and the quiet tenant was always served."""


async def measure(name: str, server: Program, send: Send, probed: str, seconds: float) -> bool:
    """A machine's speed drifts between a peak and its flood, so the median round counts."""
    rounds = [await one_round(name, server, send, probed, seconds) for _ in range(ROUNDS)]
    share = statistics.median(each.share for each in rounds)
    print(f"{name}: a median of {share:.0%}, and at most {server.megabytes('VmHWM'):.0f} MB", flush=True)
    return share > LEAST_SHARE and all(each.is_sound for each in rounds)


async def one_round(name: str, server: Program, send: Send, probed: str, seconds: float) -> Round:
    calm, flood, probes, going = Phase(), Phase(), list[float](), True

    async def client(start: float) -> None:
        await asyncio.sleep(start)
        while going:
            if await calm.send(send, "flood") != "done":
                await asyncio.sleep(1)

    clients = asyncio.gather(*(client(2 * number / CLIENTS) for number in range(CLIENTS)))
    peak, peak_by_cpu, _ = await calm.rates(server, 5, seconds * 2 / 3)
    going = False
    await clients
    tasks: set[asyncio.Task[str]] = set()
    probing = asyncio.create_task(probe(server.url + probed, probes))
    arrivals = [asyncio.create_task(arrive(flood, send, *each, tasks)) for each in (("flood", 3 * peak), ("quiet", 2))]
    rate, by_cpu, offered = await flood.rates(server, BURST_SECONDS + 2, seconds)
    for task in arrivals:
        task.cancel()
    probes_failed = not probing.cancel()
    await asyncio.gather(*tasks)
    quiet = {end: count for (tenant, end), count in flood.ends.items() if tenant == "quiet"}
    print(f"{name}: a peak of {peak:.0f} a second; offered {offered / peak:.1f} times that")
    print(f"  done: {rate / peak:.0%} of the peak, and {by_cpu / peak_by_cpu:.0%} for each second of CPU")
    print(f"  slowest of {len(probes)} probes: {max(probes):.2f} s{', then one failed' * probes_failed}")
    print(f"  the flood: { ({end: count for (who, end), count in flood.ends.items() if who == 'flood'}) }")
    print(f"  the quiet tenant: {quiet}")
    is_responsive = max(probes) < MOST_PROBE_SECONDS and not probes_failed
    return Round(rate / peak, is_responsive and set(quiet) == {"done"})


async def main(folder: Path, store: str | None, seconds: float) -> bool:
    signer = Signer(ec.generate_private_key(ec.SECP256R1()), "benchmark")

    async def chat(tenant: str) -> str:
        headers = {"Authorization": f"Bearer {orders.KEY}-{tenant}", "Accept": "text/event-stream"}
        body = {"userMessage": "look up my order"}
        async with http.post(f"{gateway.url}/v1/agents/default/chat", json=body, headers=headers) as response:
            return ending(response.status, "Retry-After" in response.headers, b"event: done" in await response.read())

    async def relay(tenant: str) -> str:
        # Signing costs more than refusing, so a token that was shed is sent again.
        token = unused[tenant].popleft() if unused[tenant] else signer.sign(claims | {"tenant": tenant})
        if (end := await bare.get("/orders/42", f"X-Agent-Context: {token}", b"lines")) == "shed":
            unused[tenant].append(token)
        return end

    claims = IDENTITY | CALL | request_claims("GET", "/orders/42", [], b"")
    unused = collections.defaultdict[str, collections.deque[str]](collections.deque)
    keys = [{"key": f"{orders.KEY}-{tenant}", "user": "u", "tenant": tenant} for tenant in ("flood", "quiet")]
    settings = {"auth": {"api_keys": keys}, **({"store": store} if store else {})}
    model = [sys.executable, "-m", "benchmarks.scripted_model", "{port}", CHUNKS, *PAUSES]
    async with contextlib.AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(orders.service(folder, signer.public_jwk()))
        flags = ["--upstream", upstream, "--audience", "shop", "--jwks", f"{upstream}/keys", "--port", "{port}"]
        session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=aiohttp.ClientTimeout(30))
        http = await stack.enter_async_context(session)
        async with (
            running(folder, *model, env={"PYTHONPATH": str(ROOT)}) as scripted,
            orders.gateway(folder, upstream, scripted.url, **settings) as gateway,
        ):
            await chat("quiet")
            holds = await measure("Gateway", gateway, chat, "/readyz", seconds)
        async with running(folder, Path(sys.executable).with_name("toolway"), "sidecar", *flags) as proxy:
            bare = stack.enter_context(contextlib.closing(BareClient(proxy.url)))
            return await measure("Proxy", proxy, relay, "/_sidecar/healthz", seconds) and holds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", help="the URL of an empty PostgreSQL database")
    parser.add_argument("--seconds", type=float, default=6)
    options = parser.parse_args()
    raise_file_limit()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not uvloop.run(main(Path(scratch), options.store, options.seconds)))
