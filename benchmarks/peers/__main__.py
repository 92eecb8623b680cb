"""CPU for each operation beside FastMCP and LiteLLM: python -m benchmarks.peers [calls] [start] [chat] [convert]

One worker each, on loopback. The sides take turns, every response is checked, and the median round counts.
Needs nginx. The model is scripted. Exits with 1 if a target is missed.
"""

import compileall
import contextlib
import csv
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import uvloop

import discovery
from benchmarks import orders
from benchmarks.measuring import ROOT, Program, cpu_each, running
from benchmarks.peers.installing import OFFLINE, installed
from benchmarks.scripted_model import answer
from discovery.sources import read

ROUNDS, CONNECTIONS, CHUNKS = 5, 32, 100
FASTMCP_SIDE = Path(__file__).with_name("fastmcp_side.py")
REVISION = "2026-07-28"
ACCEPT = {"Accept": "application/json, text/event-stream"}
CALL: dict[str, Any] = {"name": "get_order", "arguments": {"order_id": 42}}

Row = tuple[str, float, float, float | None]
"""What was measured, our figure, the peer's, and the greatest ratio that meets the target, if there is one."""
Act = Callable[[aiohttp.ClientSession, str], Awaitable[None]]
Side = tuple[Program, Act, int]
_numbers = itertools.count()


async def ask_by_mcp(http: aiohttp.ClientSession, url: str, method: str, **params: Any) -> Any:
    meta = {"io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
    headers = ACCEPT | {"MCP-Protocol-Version": REVISION, "Mcp-Method": method}
    headers |= {"Mcp-Name": params["name"]} if params else {}
    message = {"jsonrpc": "2.0", "id": next(_numbers), "method": method, "params": {**params, "_meta": meta}}
    async with http.post(f"{url}/mcp", json=message, headers=headers) as response:
        return (await response.json())["result"]


def check_order(result: Any) -> None:
    content = result["structuredContent"]
    assert content.get("body", content) == orders.ORDER, content


async def call_by_mcp(http: aiohttp.ClientSession, url: str) -> None:
    check_order(await ask_by_mcp(http, url, "tools/call", **CALL))


async def find_and_call_by_mcp(http: aiohttp.ClientSession, url: str) -> None:
    """As a client does that has just connected."""
    assert REVISION in (await ask_by_mcp(http, url, "server/discover"))["supportedVersions"]
    assert "get_order" in [tool["name"] for tool in (await ask_by_mcp(http, url, "tools/list"))["tools"]]
    await call_by_mcp(http, url)


async def shake_hands(http: aiohttp.ClientSession, url: str) -> dict[str, str]:
    """Opens a 2025 session, and returns the headers of its later requests."""
    headers = ACCEPT | {"MCP-Protocol-Version": "2025-11-25"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}
    for message in ({"id": 1, "method": "initialize", "params": hello}, {"method": "notifications/initialized"}):
        async with http.post(f"{url}/mcp", json={"jsonrpc": "2.0", **message}, headers=headers) as response:
            await response.read()
        if session := response.headers.get("Mcp-Session-Id"):
            headers["Mcp-Session-Id"] = session
    return headers


async def call_in_session(headers: dict[str, str], http: aiohttp.ClientSession, url: str) -> None:
    message = {"jsonrpc": "2.0", "id": next(_numbers), "method": "tools/call", "params": CALL}
    async with http.post(f"{url}/mcp", json=message, headers=headers) as response:
        text = await response.text()
    check_order(json.loads(text[text.index("{") :])["result"])  # It may come as an event.


async def call_after_handshake(http: aiohttp.ClientSession, url: str) -> None:
    await call_in_session(await shake_hands(http, url), http, url)


async def call_by_rest(http: aiohttp.ClientSession, url: str) -> None:
    async with http.post(f"{url}/v1/tools/get_order", json={"order_id": 42}) as response:
        assert (reply := await response.json())["body"] == orders.ORDER, reply


async def complete(http: aiohttp.ClientSession, url: str) -> None:
    body = {"model": "default", "stream": True, "messages": [{"role": "user", "content": f"Hello {next(_numbers)}"}]}
    async with http.post(f"{url}/v1/chat/completions", json=body) as response:
        lines = (await response.text()).splitlines()
    choices = [choice for line in lines if line.startswith("data: {") for choice in json.loads(line[6:])["choices"]]
    assert "".join(choice["delta"].get("content") or "" for choice in choices) == answer(CHUNKS), lines[:3]


async def take_turns(*sides: Side) -> list[float]:
    async def turn(program: Program, act: Act, count: int) -> float:
        async with aiohttp.ClientSession(headers=orders.AUTHORIZATION) as http:
            return await cpu_each(program, partial(act, http, program.url), count, CONNECTIONS)

    rounds = [[await turn(*side) for side in sides] for _ in range(ROUNDS + 1)]
    return [statistics.median(side) for side in zip(*rounds[1:], strict=True)]  # The first round warms up.


def fastmcp(folder: Path) -> contextlib.AbstractAsyncContextManager[Program]:
    return running(folder, installed("fastmcp") / "python", FASTMCP_SIDE, "serve", "orders.json", "{port}", env=OFFLINE)


async def calls(folder: Path) -> list[Row]:
    async with orders.service(folder) as url, orders.gateway(folder, url) as ours, fastmcp(folder) as peer:
        async with aiohttp.ClientSession(headers=orders.AUTHORIZATION) as http:
            our_session, peers_session = await shake_hands(http, ours.url), await shake_hands(http, peer.url)
        seconds = await take_turns(
            (ours, call_by_rest, 1000),
            (ours, call_by_mcp, 1000),
            (peer, call_by_mcp, 500),
            (ours, partial(call_in_session, our_session), 1000),
            (peer, partial(call_in_session, peers_session), 500),
        )
    rest, mcp, theirs, mcp_2025, theirs_2025 = (each * 1e6 for each in seconds)
    return [
        ("MCP tools/call, µs", mcp, theirs, 1 / 3),
        ("2025 MCP tools/call, µs", mcp_2025, theirs_2025, 1 / 3),
        ("REST call, µs", rest, theirs, 1 / 3),
    ]


async def start(folder: Path) -> list[Row]:
    async def first_call(starting: contextlib.AbstractAsyncContextManager[Program], act: Act) -> tuple[float, float]:
        async with starting as program, aiohttp.ClientSession(headers=orders.AUTHORIZATION) as http:
            await act(http, program.url)
            return time.monotonic() - program.started, program.megabytes()

    rows: list[Row] = []
    async with orders.service(folder) as url:
        for door, act, peers_act in (
            ("REST", call_by_rest, call_by_mcp),
            ("MCP", find_and_call_by_mcp, find_and_call_by_mcp),
            ("2025 MCP", call_after_handshake, call_after_handshake),
        ):
            rounds = [
                (*await first_call(orders.gateway(folder, url), act), *await first_call(fastmcp(folder), peers_act))
                for _ in range(ROUNDS)
            ]
            seconds, megabytes, peer_seconds, peer_megabytes = map(statistics.median, zip(*rounds, strict=True))
            rows += [(f"start to first {door} call, s", seconds, peer_seconds, None)]
            rows += [("memory then, MB", megabytes, peer_megabytes, None)]
    return rows


async def chat(folder: Path) -> list[Row]:
    model = [sys.executable, "-m", "benchmarks.scripted_model", "{port}", CHUNKS, 0, 0]
    async with running(folder, *model, env={"PYTHONPATH": str(ROOT)}) as scripted:
        route = {"model": "openai/scripted", "api_base": f"{scripted.url}/v1", "api_key": "none"}
        settings = {
            "model_list": [{"model_name": "default", "litellm_params": route}],
            "general_settings": {"master_key": orders.KEY},
        }
        (folder / "litellm.yaml").write_text(json.dumps(settings))
        litellm = [
            installed("litellm") / "litellm",
            "--config",
            "litellm.yaml",
            "--host",
            "127.0.0.1",
            "--port",
            "{port}",
        ]
        async with (
            orders.gateway(folder, scripted.url, scripted.url) as ours,
            running(folder, *litellm, "--telemetry", "False", env=OFFLINE) as peer,
        ):
            mine, theirs = await take_turns((ours, complete, 300), (peer, complete, 64))
    return [(f"chat answer of {CHUNKS} chunks, ms", mine * 1e3, theirs * 1e3, 1 / 20)]


async def convert(folder: Path) -> list[Row]:
    corpus = ROOT.parent / "shared/corpus"
    (folder / "orders.json").write_text(json.dumps(orders.document("http://127.0.0.1")))
    times = []
    for row in csv.DictReader((corpus / "documents.tsv").read_text().splitlines(), delimiter="\t"):
        bundle = read(str(corpus / "documents" / row["file"]))
        if len(bundle.documents) > 1 or "openapi" not in bundle.documents[bundle.root] or row["operations"] == "0":
            continue  # FastMCP reads one OpenAPI 3 file.
        (folder / "document.json").write_text(json.dumps(bundle.documents[bundle.root]))
        command = [installed("fastmcp") / "python", FASTMCP_SIDE, "convert", "document.json"]
        done = subprocess.run(command, cwd=folder, env=os.environ | OFFLINE, capture_output=True, timeout=300)
        count, theirs = json.loads(done.stdout) if done.returncode == 0 else (0, 0)
        if count:
            started = time.process_time()
            schemas = [tool.compact_schema for tool in discovery.build(bundle).tools]
            times.append((time.process_time() - started, theirs))
            assert len(schemas) == int(row["operations"])
    mine, theirs = map(statistics.median, zip(*times, strict=True))
    return [(f"document to tools, median of {len(times)}, ms", mine * 1e3, theirs * 1e3, 1 / 3)]


async def main(names: list[str]) -> int:
    trials = {trial.__name__: trial for trial in (calls, start, chat, convert)}
    print(f"{'':<40}{'Toolway':>9}{'peer':>9}{'ratio':>8}{'target':>8}")
    # As pip does when it installs a wheel, and has done for the peers.
    for package in ("discovery", "parsing", "sidecar", "gateway"):
        compileall.compile_dir(ROOT / package, quiet=1)
    missed = False
    for name in names or trials:
        with tempfile.TemporaryDirectory() as folder:
            for title, mine, theirs, target in await trials[name](Path(folder)):
                verdict = "  missed" if target and mine / theirs > target else ""
                limit = f"{target:.3f}" if target else ""
                print(f"{title:<40}{mine:>9.4g}{theirs:>9.4g}{mine / theirs:>8.3f}{limit:>8}{verdict}", flush=True)
                missed |= bool(verdict)
    return int(missed)


if __name__ == "__main__":
    sys.exit(uvloop.run(main(sys.argv[1:])))
