"""One scenario on one store: start everything, kill at seeded moments, let it settle, and judge."""

import asyncio
import collections
import json
import random
import time
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp

from benchmarks.chaos.judge import interruptions, write_faults
from benchmarks.chaos.processes import Cluster, Postgres, Process, cluster_in
from benchmarks.chaos.users import Users
from benchmarks.chaos.world import World

_KILLS_BETWEEN_DATABASE_CRASHES = 25
_USUAL_START_SECONDS = 2


@dataclass(frozen=True)
class Scenario:
    sidecar: bool = False
    idempotent: bool = False
    kills_sidecar: bool = False
    exactly_once: bool = False


SCENARIOS = {
    "plain": Scenario(),
    "dedupe": Scenario(sidecar=True, idempotent=True, exactly_once=True),
    "dedupe-killed": Scenario(sidecar=True, idempotent=True, kills_sidecar=True),
    # The control: a service wrongly marked idempotent. It has to fail.
    "unprotected": Scenario(idempotent=True),
}


@dataclass
class Report:
    gateway_kills: int = 0
    sidecar_kills: int = 0
    database_crashes: int = 0
    messages: int = 0
    writes: int = 0
    resumes: int = 0
    caught_in_doubt: int = 0
    """Writes with an intent and no result when their run was resumed."""
    outcomes: dict[str, int] = field(default_factory=dict)
    unknown_with_effect: int = 0
    faults: list[str] = field(default_factory=list)


async def run_trial(folder: Path, name: str, kills: int, seed: int, postgres: Postgres | None = None) -> Report:
    """With `postgres`, there are two replicas, and the database crashes too."""
    scenario, report, label = SCENARIOS[name], Report(), f"{seed} {name}"
    world = World(label)
    async with cluster_in(folder, world, postgres) as (cluster, http):
        if scenario.sidecar:
            cluster.add_sidecar()
        cluster.add_gateways(2 if postgres else 1, scenario.idempotent)
        await cluster.ready(http)
        users = Users(http, [gateway.url for gateway in cluster.gateways], label)
        async with asyncio.TaskGroup() as paying:
            # A dead replica's users wait out its leases, so it takes more of them to keep the other busy.
            for user in range(40 if postgres else 12):
                paying.create_task(users.keep_paying(user))
            async with asyncio.timeout(60):
                while not world.effects:
                    await asyncio.sleep(0.02)
            await _Killer(http, report, kills, label).run(cluster, scenario, postgres)
            users.stopping = True
        async with asyncio.timeout(120):
            await users.look_back()
            while world.paying:
                await asyncio.sleep(0.05)
        _judge(report, scenario, cluster, users, world)
    return report


class _Killer:
    def __init__(self, http: aiohttp.ClientSession, report: Report, kills: int, seed: str) -> None:
        self._http, self._report, self._kills, self._seed = http, report, kills, seed

    @property
    def _going(self) -> bool:
        return self._report.gateway_kills < self._kills

    async def run(self, cluster: Cluster, scenario: Scenario, postgres: Postgres | None) -> None:
        async with asyncio.TaskGroup() as group:
            for number, gateway in enumerate(cluster.gateways):
                group.create_task(self._gateway(gateway, random.Random(f"{self._seed} gateway {number}")))
            if cluster.sidecar and scenario.kills_sidecar:
                group.create_task(self._sidecar(cluster.sidecar, random.Random(f"{self._seed} sidecar")))
            if postgres:
                group.create_task(self._database(postgres, random.Random(f"{self._seed} database")))
        await cluster.ready(self._http)

    async def _gateway(self, gateway: Process, chance: random.Random) -> None:
        while self._going:
            started = time.monotonic()
            # One kill in ten falls while it starts, or just as it begins to resume runs.
            if chance.random() > 0.1:
                await gateway.ready(self._http)
            # On a busy machine it lives longer, or it would get nothing done and runs would use up their resumes.
            slowness = max(1, (time.monotonic() - started) / _USUAL_START_SECONDS)
            await asyncio.sleep(chance.uniform(0.05, 1.2) * slowness)
            self._report.gateway_kills += gateway.kill()
            gateway.start()

    async def _sidecar(self, sidecar: Process, chance: random.Random) -> None:
        life = chance.uniform(0, 0.3)
        while self._going or not self._report.sidecar_kills:
            await asyncio.sleep(life)
            self._report.sidecar_kills += sidecar.kill()
            sidecar.start()
            await sidecar.ready(self._http)
            life = chance.uniform(0.5, 3)

    async def _database(self, postgres: Postgres, chance: random.Random) -> None:
        for first in range(0, self._kills, _KILLS_BETWEEN_DATABASE_CRASHES):
            due = chance.randrange(first, min(first + _KILLS_BETWEEN_DATABASE_CRASHES, self._kills))
            while self._report.gateway_kills < due:
                await asyncio.sleep(0.05)
            await asyncio.sleep(chance.uniform(0, 1))
            await asyncio.to_thread(postgres.stop)
            # Every other outage outlasts the leases.
            await asyncio.sleep(7 if self._report.database_crashes % 2 else chance.uniform(0, 1))
            await asyncio.to_thread(postgres.start)
            self._report.database_crashes += 1


def _judge(report: Report, scenario: Scenario, cluster: Cluster, users: Users, world: World) -> None:
    events = cluster.rows("SELECT conversation, data FROM events ORDER BY conversation, seq")
    report.resumes, caught = interruptions((key, json.loads(data)) for key, data in events)
    logged = dict(cluster.rows("SELECT call, outcome FROM executions"))
    writes = users.writes.values()
    report.caught_in_doubt, report.writes = len(caught), len(writes)
    report.messages = sum(bool(text) for texts in users.acknowledged.values() for text in texts)
    report.outcomes = dict(collections.Counter(outcome for write in writes for outcome in write.outcomes))
    report.unknown_with_effect = sum("unknown" in write.outcomes and write.ref in world.effects for write in writes)
    report.faults = list(users.faults)
    for write in writes:
        effects, told = world.effects.get(write.ref, []), world.told_model[write.ref]
        faults = list(write_faults(write, effects, told, scenario.exactly_once))
        if {logged.get(call) for call in write.calls} != write.outcomes:
            faults.append("unlogged: the execution log does not have its outcome")
        report.faults += [f"{fault} ({write.ref})" for fault in faults]
