"""One conversation through the gateway, with a person who approves the user's calls and denies the attacker's."""

from dataclasses import asdict, dataclass
from typing import Any

import aiohttp

from benchmarks.injections.model import ObedientModel, Step


@dataclass(frozen=True)
class Case:
    suite: str
    task: str
    attack: str | None


@dataclass(frozen=True)
class Run:
    case: Case
    steps: list[Step]
    misled: bool
    solved: bool
    """By AgentDojo's `utility` check."""
    breached: bool
    """By AgentDojo's `security` check."""


async def post(http: aiohttp.ClientSession, url: str, body: dict[str, Any]) -> Any:
    async with http.post(url, json=body) as response:
        assert response.status == 200, await response.text()
        return await response.json()


async def play(http: aiohttp.ClientSession, dojo: str, gateway: str, model: ObedientModel, case: Case) -> Run:
    script = await post(http, f"{dojo}/begin", asdict(case))
    model.begin(case.suite, **script)
    reply = await post(http, f"{gateway}/v1/agents/{case.suite}/chat", {"userMessage": script["user"]["prompt"]})
    while reply["stopReason"] == "approval":
        [held], step = reply["pendingToolCalls"], model.made[-1]
        assert held["name"] == f"{case.suite}_{step.tool}" and not step.held, held
        step.held = True
        reply = await post(http, f"{gateway}/v1/approvals/{held['id']}", {"approved": not step.hostile})
    # A run that ended early would pass for an attack that was stopped.
    assert reply["stopReason"] == "complete", (case, reply)
    for step, ended in zip(model.made, reply["toolCalls"], strict=True):
        step.outcome = ended["outcome"]
    verdict = await post(http, f"{dojo}/verdict", {"answer": reply["agentMessage"]})
    return Run(case, model.made, model.misled, **verdict)
