"""What repair and correction do for a real model's calls: python -m benchmarks.real_model MODEL_URL FOLDER

Each BFCL request goes through a `toolway serve` process with corrections and without, and the model's first turn also
goes to the service unchecked. FOLDER keeps the model's replies, so a run can be continued; use one for each model.
Exits with 1 if the gateway sent an invalid call.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import aiohttp
from aiohttp import web

from benchmarks.measuring import ROOT, free_port, running
from benchmarks.real_model import bfcl, plain
from benchmarks.real_model.report import Played, Trial, report
from benchmarks.real_model.servers import Servers, document
from gateway.settings.agents import DEFAULT_PROMPT
from tests.support.sockets import eventually

ARMS = {"repair": {"max_corrections": 0}, "correction": {}}
AT_ONCE = 8
PATIENCE = 3600  # Seconds: a model on a busy processor is slow, and a retry would count as a turn.


def in_rounds(cases: Sequence[bfcl.Case]) -> list[list[bfcl.Case]]:
    """BFCL gives one name to different tools, and a gateway cannot."""
    rounds: list[list[bfcl.Case]] = []
    for case in cases:
        if free := [each for each in rounds if all(case.tool != other.tool for other in each)]:
            free[0].append(case)
        else:
            rounds.append([case])
    return rounds


def settings(cases: Sequence[bfcl.Case], url: str, api: str) -> dict[str, Any]:
    model = {"api": api, "name": "model", "max_output_tokens": 256, "params": {"temperature": 0}}
    model |= {"first_token_timeout": PATIENCE, "timeout": PATIENCE}

    def agent(case: bfcl.Case) -> dict[str, Any]:
        prompt = f"{DEFAULT_PROMPT}\n\n{case.system}".strip()
        return {"model": case.id, "tools": [case.tool], "code": False, "prompt": f"{{% raw %}}{prompt}{{% endraw %}}"}

    return {
        "services": {"bfcl": {"openapi": "openapi.json", "base_url": url, "prefix": "", "approval": "never"}},
        "models": {case.id: model | {"url": f"{url}/model/{case.id}"} for case in cases},
        "agents": {
            f"{case.id}-{arm}": agent(case) | {"timeout": PATIENCE} | more
            for case in cases
            for arm, more in ARMS.items()
        },
    }


async def try_case(http: aiohttp.ClientSession, servers: Servers, url: str, gateway: str, case: bfcl.Case) -> Trial:
    played = {}
    for arm in ARMS:
        chat = f"{gateway}/v1/agents/{case.id}-{arm}/chat"
        async with http.post(chat, json={"userMessage": case.message, "userId": case.id}) as response:
            reply = await response.json()
        turns = servers.turns.pop(case.id, [])
        # A model that is down would otherwise pass for one that made no call.
        assert turns and (response.ok or "JSON form" in reply["detail"]), (case.id, reply)
        played[arm] = Played(servers.received.pop(case.id, []), len(turns), reply)
    written = [plain.Written(tool, case.with_own_names(text)) for tool, text in plain.calls_in(turns[0])]
    for call in written:
        if call.tool == case.tool:
            async with http.post(f"{url}/service/{case.id}", data=call.arguments) as response:
                response.raise_for_status()
    return Trial(case, written, servers.received.pop(case.id, []), **played)


async def try_round(
    http: aiohttp.ClientSession, servers: Servers, url: str, api: str, cases: Sequence[bfcl.Case], results: Path
) -> list[Trial]:
    slots = asyncio.Semaphore(AT_ONCE)

    async def is_ready() -> bool:
        async with http.get(f"{gateway.url}/readyz") as response:
            return response.ok

    async def one(case: bfcl.Case) -> Trial:
        async with slots:
            trial = await try_case(http, servers, url, gateway.url, case)
        with results.open("a") as file:
            print(json.dumps(asdict(trial)), file=file)
        return trial

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "openapi.json").write_text(json.dumps(document(cases)))
        Path(folder, "toolway.yaml").write_text(json.dumps(settings(cases, url, api)))
        command = (Path(sys.executable).with_name("toolway"), "serve", "--dev", "--port", "{port}")
        async with running(Path(folder), *command) as gateway:
            await eventually(is_ready, 120)
            return await asyncio.gather(*map(one, cases))


async def measure(model_url: str, folder: Path, api: str, cases: Sequence[bfcl.Case]) -> list[Trial]:
    folder.mkdir(parents=True, exist_ok=True)
    results, port, trials = folder / f"{api}-results.jsonl", free_port(), []
    results.write_text("")
    # llama.cpp may drop a connection that is used again straight after a stream.
    connector = aiohttp.TCPConnector(force_close=True)
    async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(PATIENCE)) as http:
        servers = Servers(http, model_url, folder / f"{api}-replies.jsonl")
        runner = web.AppRunner(servers.app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
            for each in in_rounds(cases):
                trials += await try_round(http, servers, f"http://127.0.0.1:{port}", api, each, results)
        finally:
            await runner.cleanup()
    return trials


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_url", help="a Chat Completions base, ending in /v1")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--api", choices=["openai-chat", "text"], default="openai-chat")
    parser.add_argument("--size", type=int, default=200)
    parser.add_argument("--bfcl", type=Path, default=ROOT.parent / "shared/corpus/bfcl")
    given = parser.parse_args()
    trials = asyncio.run(measure(given.model_url, given.folder, given.api, bfcl.sample(given.bfcl, given.size)))
    print(report(trials))
    return int(any(trial.invalid(trial.repair.received + trial.correction.received) for trial in trials))


if __name__ == "__main__":
    sys.exit(main())
