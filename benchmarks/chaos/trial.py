"""One scenario on one store: start everything, cause the faults, let it settle, and judge."""

import asyncio
import collections
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.chaos import judge, plan_judge
from benchmarks.chaos.faults import CALL_TIMEOUT_SECONDS, Striker, Target
from benchmarks.chaos.planners import Planners
from benchmarks.chaos.processes import Cluster, Postgres, cluster_in
from benchmarks.chaos.records import Plan, Seen, Stored, Strike, Write, stored_writes
from benchmarks.chaos.users import Users
from benchmarks.chaos.world import World

_SETTLING_SECONDS = 180


@dataclass(frozen=True)
class Scenario:
    sidecar: bool = False
    idempotent: bool = False
    max_concurrency: int = 64
    slow_share: float = 0
    exactly_once: bool = False
    """Every allowed write must be carried out, so the way to the service is left in peace."""

    def targets(self, postgres: bool) -> list[Target]:
        targets: list[Target] = ["gateway", "database", "database link"] if postgres else ["gateway"]
        if not self.exactly_once:
            targets += ["service link", "sidecar"] if self.sidecar else ["service link"]
        return targets


SCENARIOS = {
    "plain": Scenario(),
    "queued": Scenario(max_concurrency=1, slow_share=0.3),
    "dedupe": Scenario(sidecar=True, idempotent=True, exactly_once=True),
    "dedupe-killed": Scenario(sidecar=True, idempotent=True, max_concurrency=2, slow_share=0.3),
    # The control: a service wrongly marked idempotent. It has to fail.
    "unprotected": Scenario(idempotent=True),
}


@dataclass
class Report:
    faults: dict[str, int] = field(default_factory=dict)
    """Those that were caused, by kind."""
    messages: int = 0
    writes: int = 0
    resumes: int = 0
    caught_in_doubt: int = 0
    """Writes with an intent and no result when their run was resumed."""
    answers: dict[str, int] = field(default_factory=dict)
    outcomes: dict[str, int] = field(default_factory=dict)
    unknown_with_effect: int = 0
    held_on_the_way: int = 0
    """Writes that left in time and arrived after they were said to be over."""
    sent_late: int = 0
    """Writes that left after they were said to be over. One is a broken promise unless its expired token stopped it."""
    plans: dict[str, int] = field(default_factory=dict)
    """By how they were made and what was done with them. One plan can count several times."""
    plan_outcomes: dict[str, int] = field(default_factory=dict)
    standings: dict[str, int] = field(default_factory=dict)
    undos: dict[str, int] = field(default_factory=dict)
    """By outcome, for those of atomic plans and those asked for singly."""
    plan_writes_caught: dict[str, int] = field(default_factory=dict)
    """The steps and undos among `caught_in_doubt`."""
    broken: list[str] = field(default_factory=list)
    """The promises that were not kept."""


async def run_trial(
    folder: Path, name: str, faults: Sequence[str], seed: int, postgres: Postgres | None = None
) -> Report:
    """With `postgres`, there are two replicas. Nothing else may use that server, as it crashes and freezes."""
    scenario, label, replicas = SCENARIOS[name], f"{seed} {name}", 2 if postgres else 1
    world = World(label, scenario.slow_share, checks_expiry=not scenario.sidecar)
    async with cluster_in(folder, world, postgres) as (cluster, http):
        if scenario.sidecar:
            cluster.add_sidecar()
        await cluster.add_relays(replicas)
        cluster.add_gateways(
            replicas,
            with_staff=True,
            idempotent=scenario.idempotent,
            max_concurrency=scenario.max_concurrency,
            timeout=CALL_TIMEOUT_SECONDS,
        )
        await cluster.ready(http)
        users, planners = Users(http, cluster.addresses, label), Planners(http, cluster.addresses, label)
        striker = Striker(cluster, world, http, postgres)
        async with asyncio.TaskGroup() as paying:
            for user in range(6 * replicas):
                paying.create_task(users.keep_paying(user))
            for user in range(4 * replicas):
                paying.create_task(planners.keep_planning(user))
            async with asyncio.timeout(60):
                while not world.effects:
                    await asyncio.sleep(0.02)
            await striker.run(faults, label)
            users.stopping = planners.stopping = True
        try:
            async with asyncio.timeout(_SETTLING_SECONDS):
                await cluster.until_rest()
        except TimeoutError:
            users.faults.append(f"stuck: a run was still under way {_SETTLING_SECONDS} s after the last user left")
        async with asyncio.timeout(_SETTLING_SECONDS):
            await users.look_back()
            await planners.look_back()
        return _report(scenario, cluster, users, planners, world, striker.strikes)


def _report(
    scenario: Scenario, cluster: Cluster, users: Users, planners: Planners, world: World, strikes: Sequence[Strike]
) -> Report:
    rows = cluster.rows("SELECT conversation, at, data FROM events ORDER BY conversation, seq")
    to_monotonic = time.monotonic() - time.time()
    events = [(key, at + to_monotonic, json.loads(data)) for key, at, data in rows]
    by_call = stored_writes(events)
    stored = collections.defaultdict(Stored, {write.ref: write for write in by_call.values()})
    plans, alone = planners.plans, len(cluster.gateways) == 1
    planned = [write for plan in plans for write in plan.writes]
    seen = {
        ref: Seen(world.sent[ref], world.arrivals[ref], world.effects[ref], world.told_model[ref], world.cited[ref])
        for ref in [*users.writes, *(write.ref for write in planned)]
    }
    logged = dict(cluster.rows("SELECT call, outcome FROM executions WHERE kind IN ('call', 'write')"))
    writes, broken = users.writes.values(), [*users.faults, *planners.faults]
    for write in writes:
        faults = list(_judge(write, seen, stored, strikes, scenario, alone))
        if write.followed and {logged.get(call) for call in write.calls} != write.outcomes:
            faults.append("unlogged: the execution log does not have its outcome")
        broken += [f"{fault} ({write.ref})" for fault in faults]
    for plan in plans:
        faults = list(_judge_plan(plan, seen, world.told_model[plan.name], by_call, strikes, scenario, alone))
        if any({logged.get(call) for call in write.calls} != write.outcomes for write in plan.writes):
            faults.append("unlogged: the execution log does not have the outcome of a step or an undo")
        broken += [f"{fault} ({plan.name})" for fault in faults]
    own = [(write, seen[write.ref].between(write.since, write.until)) for write in [*writes, *planned]]
    return Report(
        faults=dict(collections.Counter(strike.kind for strike in strikes)),
        messages=sum(
            bool(text) for each in (users, planners) for texts in each.acknowledged.values() for text in texts
        ),
        writes=sum(not write.retry_of for write in writes) + sum(bool(write.calls) for write in planned),
        resumes=sum(event["type"] == "resumed" for _, _, event in events),
        caught_in_doubt=sum(write.interrupted for write in by_call.values()),
        answers=dict(users.answers),
        outcomes=dict(collections.Counter(write.outcome for write in by_call.values() if write.outcome)),
        unknown_with_effect=sum(it.outcome == "unknown" and bool(world.effects[it.ref]) for it in by_call.values()),
        held_on_the_way=sum(judge.held_on_the_way(*each) for each in own),
        sent_late=sum(judge.sent_late(*each) for each in own),
        broken=broken,
        **_plan_figures(plans, by_call),
    )


def _plan_figures(plans: Sequence[Plan], by_call: Mapping[str, Stored]) -> dict[str, dict[str, int]]:
    reports = [report for plan in plans for report in plan.reports]
    steps = [("step", step) for plan in plans for step in plan.steps]
    undos = [("atomic undo", undo) for plan in plans for undo in plan.undos]
    undos += [("single undo", undo) for plan in plans for undo in plan.single_undos]
    counted = {
        "plans": [trait for plan in plans for trait in _traits(plan)],
        "plan_outcomes": [report.outcome for report in reports],
        "standings": [standing for report in reports for standing in report.standings],
        "undos": [f"{kind} {outcome}" for kind, undo in undos for outcome in undo.outcomes],
        "plan_writes_caught": [kind for kind, write in steps + undos if _stored(write, by_call).interrupted],
    }
    return {name: dict(collections.Counter(each)) for name, each in counted.items()}


def _traits(plan: Plan) -> list[str]:
    traits = {
        "atomic": plan.atomic,
        "with references": any(step.cites for step in plan.steps),
        "approved": any(step.approved_at for step in plan.steps),
        "cancelled": plan.steps[0].cancelled,
        "moved to a branch": plan.in_branch and plan.way != "resumed",
    }
    return [plan.way, *(trait for trait, has in traits.items() if has)]


def _stored(write: Write, by_call: Mapping[str, Stored]) -> Stored:
    return next((by_call[call] for call in write.calls if call in by_call), Stored())


def _had_time(stored: Stored, strikes: Sequence[Strike]) -> bool:
    excuses = judge.frozen_too_long, judge.kept_waiting
    return not any(excuse(stored, strikes, CALL_TIMEOUT_SECONDS) for excuse in excuses)


def _judge_plan(
    plan: Plan,
    seen: Mapping[str, Seen],
    told_model: Mapping[str, float],
    by_call: Mapping[str, Stored],
    strikes: Sequence[Strike],
    scenario: Scenario,
    alone: bool,
) -> Iterator[str]:
    stored = [_stored(write, by_call) for write in plan.writes]
    exactly_once = scenario.exactly_once and all(_had_time(each, strikes) for each in stored)
    yield from plan_judge.faults(plan, seen, told_model, exactly_once)
    for write, each in zip(plan.writes, stored, strict=True) if alone else ():
        yield from judge.doubt_faults(write, each, strikes, CALL_TIMEOUT_SECONDS)


def _judge(
    write: Write,
    seen: Mapping[str, Seen],
    stored: Mapping[str, Stored],
    strikes: Sequence[Strike],
    scenario: Scenario,
    alone: bool,
) -> Iterator[str]:
    own, halted = seen[write.ref], judge.halts(stored[ref] for ref in write.after)
    yield from judge.effect_faults(write, own, [seen[ref] for ref in write.retry_of])
    yield from judge.late_faults(write, own)
    yield from judge.order_faults(own, halted)
    if alone:
        yield from judge.doubt_faults(write, stored[write.ref], strikes, CALL_TIMEOUT_SECONDS)
    if write.followed:
        had_time = _had_time(stored[write.ref], strikes)
        yield from judge.report_faults(write, own, halted)
        yield from judge.outcome_faults(write, halted, scenario.exactly_once and had_time)
