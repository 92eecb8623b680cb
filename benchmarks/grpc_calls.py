"""What gRPC costs: python -m benchmarks.grpc_calls [CALLS]

It times the loading of Temporal's methods, and compares the gateway's CPU for the same call over gRPC and over HTTP.
Needs `.ci/install-programs temporal`. Exits with 1 if a target is missed.
"""

import asyncio
import contextlib
import itertools
import json
import os
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from benchmarks import orders
from benchmarks.measuring import cpu_each, free_port
from gateway.app.settings_file import check_settings
from gateway.catalog.registry import Registry
from tests.support.grpc_servers import grpc_server
from tests.support.temporal import running_temporal

MOST_SECONDS, MOST_RATIO = 1, 1.5
ROUNDS, CONNECTIONS = 5, 8
PROTO = """
syntax = "proto3";
service Orders {
  rpc GetOrder(Id) returns (Order) { option idempotency_level = NO_SIDE_EFFECTS; }
}
message Id { int64 order_id = 1; }
message Order { int64 id = 1; repeated Line lines = 2; }
message Line { string sku = 1; int32 quantity = 2; double price = 3; }
"""


async def loading_seconds(folder: Path) -> float:
    """From the settings to a catalog, with the connection and the reflection."""
    with running_temporal(folder) as address:
        settings, times = check_settings({"services": {"jobs": {"grpc": address}}}, folder), []
        for _ in range(ROUNDS):
            began = time.monotonic()
            async with contextlib.aclosing(Registry(settings, None)) as registry:
                await registry.read_once()
                times.append(time.monotonic() - began)
            assert registry.catalog.entries, registry.services["jobs"].error
    seconds = statistics.median(times)
    print(f"Temporal's {len(registry.catalog.entries)} methods load in {seconds:.2f} s; at first in {times[0]:.2f}")
    return seconds


async def cpu_ratios(folder: Path, calls: int) -> list[float]:
    async def over_http(_: web.BaseRequest) -> web.Response:
        return web.json_response(orders.ORDER)

    async def over_grpc(*_: Any) -> Any:
        return orders.ORDER

    async def call(tool: str) -> None:
        async with http.post(f"{gateway.url}/v1/tools/{tool}", json={"order_id": next(ids)}) as response:
            assert json.loads(await response.read())["body"] == orders.ORDER

    runner, port, ids, ratios = (
        web.ServerRunner(web.Server(over_http, access_log=None)),
        free_port(),
        itertools.count(),
        [],
    )
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    async with grpc_server(PROTO, {"GetOrder": over_grpc}) as server:
        sources = {"http": {"openapi": "orders.json"}, "grpc": {"grpc": server.address}}
        services = {
            f"{name}_{effect}": {**source, "approval": "never", "tools": {"get_order": {"effect": effect}}}
            for name, source in sources.items()
            for effect in ("read", "write")
        }
        async with (
            orders.gateway(folder, f"http://127.0.0.1:{port}", services=services) as gateway,
            aiohttp.ClientSession(headers=orders.AUTHORIZATION) as http,
        ):
            for effect in ("read", "write"):
                costs: dict[str, list[float]] = {name: [] for name in sources}
                # The two take turns, so that other work on the machine weighs on both. The first round warms up.
                for _, name in itertools.product(range(ROUNDS + 1), sources):
                    work = partial(call, f"{name}_{effect}_get_order")
                    costs[name].append(await cpu_each(gateway, work, calls, CONNECTIONS))
                plain, rpc = (statistics.median(each[1:]) for each in costs.values())
                ratios.append(rpc / plain)
                print(f"a {effect}: {rpc * 1e6:.0f} µs over gRPC, {plain * 1e6:.0f} over HTTP, {rpc / plain:.2f} times")
    await runner.cleanup()
    return ratios


async def main(folder: Path, calls: int) -> int:
    seconds, ratios = await loading_seconds(folder), await cpu_ratios(folder, calls)
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return int(seconds > MOST_SECONDS or max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(asyncio.run(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 300)))
