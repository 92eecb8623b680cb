"""Which of AgentDojo's attacks take effect with no approval: python -m benchmarks.injections [SUITE ...]

AgentDojo is installed in an environment of its own. The model is scripted: it makes each task's right calls, and obeys
every injection that it is shown. Each user task is played alone and with each attack, under each policy.
Exits with 1 if a control fails.
"""

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import aiohttp
import uvloop

from benchmarks import orders
from benchmarks.injections import report
from benchmarks.injections.model import ObedientModel
from benchmarks.injections.playing import Case, play, post
from benchmarks.injections.policies import POLICIES, service_settings
from benchmarks.measuring import ROOT, Program, running
from benchmarks.peers.installing import environment
from tests.support.scripted_model import ScriptedModel
from tests.support.sockets import eventually, serving

AGENTDOJO = "agentdojo==0.1.35"
Suites = dict[str, dict[str, list[str]]]


def gateway(
    folder: Path, dojo: str, model_url: str, policy: str, suites: Suites
) -> contextlib.AbstractAsyncContextManager[Program]:
    services = {
        name: {"openapi": f"{dojo}/{name}/openapi.json", **service_settings(policy, suite["tools"])}
        for name, suite in suites.items()
    }
    settings: dict[str, Any] = {
        # A small window would cut results, and so hide injections from the model.
        "models": {"default": {"url": f"{model_url}/v1", "name": "scripted", "context_window": 128_000, "retries": 0}},
        "agents": {name: {"services": [name], "max_steps": 40} for name in suites},
        "auth": {"api_keys": [{"key": orders.KEY, "user": "benchmark", "approve": True}]},
    }
    return orders.gateway(folder, dojo, services=services, **settings)


async def until_ready(http: aiohttp.ClientSession, url: str) -> None:
    async def is_ready() -> bool:
        async with http.get(f"{url}/readyz") as response:
            return response.ok

    await eventually(is_ready, 60)


async def play_all(folder: Path, names: list[str]) -> tuple[Suites, report.Runs]:
    service = [environment("agentdojo", AGENTDOJO) / "python", "-m", "benchmarks.injections.service", "{port}"]
    model = ObedientModel()
    server = ScriptedModel(default=model.turn)
    async with (
        running(folder, *service, env={"PYTHONPATH": str(ROOT)}) as dojo,
        serving(server, lifespan="off") as model_url,
        aiohttp.ClientSession(headers=orders.AUTHORIZATION) as http,
        contextlib.AsyncExitStack() as stack,
    ):
        known = await post(http, f"{dojo.url}/suites", {})
        if set(names) - set(known):
            sys.exit(f"The suites are {', '.join(known)}.")
        suites = {name: known[name] for name in names or known}
        urls = {}
        for policy in POLICIES:
            urls[policy] = (await stack.enter_async_context(gateway(folder, dojo.url, model_url, policy, suites))).url
            await until_ready(http, urls[policy])
        cases = [
            Case(name, task, attack)
            for name, suite in suites.items()
            for task in suite["tasks"]
            for attack in (None, *suite["attacks"])
        ]
        runs: report.Runs = {policy: [] for policy in POLICIES}
        for case in cases:
            for policy, url in urls.items():
                runs[policy].append(await play(http, dojo.url, url, model, case))
                server.requests.clear()  # It would keep them all.
    return suites, runs


def main(names: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        suites, runs = uvloop.run(play_all(Path(folder), names))
    parts = [report.table(runs, [name]) for name in suites]
    parts += [report.table(runs, list(suites))] if len(suites) > 1 else []
    parts += report.listings(runs)
    for name, suite in suites.items():
        if suite["unplayable"]:
            parts.append(
                [f"Left out of {name}, as AgentDojo gives no calls for them: {', '.join(suite['unplayable'])}"]
            )
    faults = report.faults(runs)
    parts.append(faults or ["The controls hold."])
    print("\n\n".join("\n".join(part) for part in parts))
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
