"""The gateway's CPU for a plan of 1,000 steps, against one of 100: python -m benchmarks.long_plans

Each step is held, uses the result of the one before, and is approved in one decision with all the others.
The model is scripted. Exits with 1 if the long plan costs more than 12 times the short one.
"""

import asyncio
import itertools
import json
import statistics
import sys
import tempfile
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiohttp
import uvloop
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks import orders
from benchmarks.measuring import Program
from tests.support.scripted_model import ScriptedModel, call
from tests.support.sockets import serving

SHORT, LONG, ROUNDS, MOST_RATIO = 100, 1000, 5, 12
SCRIPT = """last = till_pay(amount=1, after=0)
for _ in range(%d - 1):
    last = till_pay(amount=1, after=last["id"])
"""
_users = itertools.count()


@dataclass
class Till:
    """Numbers its payments from 1, and keeps the `after` of each."""

    afters: list[int] = field(default_factory=list)

    async def pay(self, request: Request) -> JSONResponse:
        self.afters.append((await request.json())["after"])
        return JSONResponse({"id": len(self.afters)}, 201)


@dataclass
class Bench:
    http: aiohttp.ClientSession
    gateway: Program
    model: ScriptedModel
    till: Till


def document(url: str) -> dict[str, Any]:
    payment = {"type": "object", "properties": {"amount": {"type": "integer"}, "after": {"type": "integer"}}}
    body = {"required": True, "content": {"application/json": {"schema": payment}}}
    pay = {"operationId": "pay", "requestBody": body, "responses": {"201": {"description": "Paid."}}}
    return orders.document(url) | {"paths": {"/payments": {"post": pay}}}


async def submitted(bench: Bench, size: int, user: str) -> None:
    afters = [0, *({"$step": number, "pointer": "/id"} for number in range(size - 1))]
    steps = [{"tool": "till_pay", "arguments": {"amount": 1, "after": after}} for after in afters]
    async with bench.http.post("/v1/plans", json={"steps": steps, "userId": user}) as response:
        path = approval_path(bench, await response.json(), size)
    async with bench.http.post(path, json={"approved": True, "userId": user}) as response:
        assert (await response.json())["outcome"] == "done"


async def scripted(bench: Bench, size: int, user: str) -> None:
    bench.model.add(call("run_code", {"code": SCRIPT % size}), "All are paid.")
    held = await streamed(bench, "/v1/agents/default/chat", {"userMessage": "Pay them all", "userId": user})
    ended = await streamed(bench, approval_path(bench, held[-1], size), {"approved": True, "userId": user})
    results = [event for event in ended if event["type"] == "tool_result"]
    assert [(each["outcome"], each["body"]) for each in results] == [("done", None)] * size


async def streamed(bench: Bench, path: str, body: dict[str, Any]) -> list[dict[str, Any]]:
    async with bench.http.post(path, json=body, headers={"Accept": "text/event-stream"}) as response:
        return [json.loads(line[6:]) for line in (await response.text()).splitlines() if line.startswith("data: ")]


def approval_path(bench: Bench, reply: dict[str, Any], size: int) -> str:
    assert len(reply["pendingToolCalls"]) == size and not bench.till.afters
    return f"/v1/approvals/{reply['pendingToolCalls'][0]['planId']}"


async def cpu_for(bench: Bench, way: Callable[[Bench, int, str], Awaitable[None]], size: int, plans: int) -> float:
    """For one plan. Each has a user of its own, so that its totals begin at nothing."""
    before = bench.gateway.cpu_seconds()
    for _ in range(plans):
        bench.till.afters.clear()
        await way(bench, size, f"user{next(_users)}")
        assert bench.till.afters == list(range(size))
    await asyncio.sleep(0.1)  # Until a script's worker has ended.
    return (bench.gateway.cpu_seconds() - before) / plans


async def compare(bench: Bench, title: str, way: Callable[[Bench, int, str], Awaitable[None]]) -> float:
    """The sizes take turns, and do as many steps in a round, so that a busy machine slows both alike."""
    await cpu_for(bench, way, SHORT, 1)
    rounds = [[await cpu_for(bench, way, size, LONG // size) for size in (SHORT, LONG)] for _ in range(ROUNDS)]
    short, long = map(statistics.median, zip(*rounds, strict=True))
    ratios = [large / small for small, large in rounds]
    ratio = statistics.median(ratios)
    print(f"{title}: {short:.2f} and {long:.2f} s, ratio {ratio:.1f} ({min(ratios):.1f} to {max(ratios):.1f})")
    return ratio


async def main(folder: Path) -> int:
    till, model = Till(), ScriptedModel()
    settings = {
        "services": {"till": {"openapi": "till.json", "approval": [{"when": "total('amount', '24h') > 0"}]}},
        "agents": {"default": {"expose": "names"}},
        "auth": {"api_keys": [{"key": orders.KEY, "user": "benchmark", "approve": True, "act_for_users": True}]},
    }
    async with (
        serving(Starlette(routes=[Route("/payments", till.pay, methods=["POST"])]), lifespan="off") as url,
        serving(model, lifespan="off") as model_url,
    ):
        (folder / "till.json").write_text(json.dumps(document(url)))
        async with (
            orders.gateway(folder, url, model_url, **settings) as gateway,
            aiohttp.ClientSession(gateway.url, headers=orders.AUTHORIZATION) as http,
        ):
            bench = Bench(http, gateway, model, till)
            ways = {"POST /v1/plans": submitted, "A script in a streamed chat": scripted}
            ratios = [await compare(bench, title, way) for title, way in ways.items()]
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(uvloop.run(main(Path(scratch))))
