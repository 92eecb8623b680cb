"""A short, seeded run of the chaos script, and the outages that it led to. The model is scripted."""

import asyncio
import time

import pytest

from benchmarks.chaos.trial import run_trial
from gateway.settings.base import SettingsError
from gateway.store.conversations import LEASE_SECONDS
from gateway.store.opening import open_store
from tests.support.sockets import eventually

pytestmark = pytest.mark.real


async def trial_that_bites(folder, scenario, faults, postgres=None):
    """Three kills can all miss a write, which proves nothing: then the next seed is tried. A breach is not retried."""
    for seed in range(1, 5):
        report = await run_trial(folder.with_suffix(f".{seed}"), scenario, [*faults, *["kill"] * 3], seed, postgres)
        if report.caught_in_doubt or report.broken:
            break
    return report


@pytest.mark.timeout(600)
async def test_faults_break_no_promise_and_the_check_fails_without_protection(tmp_path, postgres):
    on_postgres = ["long freeze", "long database link stall", "long database freeze", "database crash"]
    # Together, because each spends most of its time waiting.
    plain, dedupe, both_killed, replicas, unprotected = reports = await asyncio.gather(
        trial_that_bites(tmp_path / "plain", "queued", ["long freeze", "service link cut"]),
        trial_that_bites(tmp_path / "dedupe", "dedupe", ["short freeze"]),
        trial_that_bites(tmp_path / "both", "dedupe-killed", ["sidecar kill", "long service link stall"]),
        trial_that_bites(tmp_path / "replicas", "dedupe", on_postgres, postgres),
        trial_that_bites(tmp_path / "control", "unprotected", ["service link cut"] * 3),
    )

    assert [report.broken for report in (plain, dedupe, both_killed, replicas)] == [[]] * 4
    assert all(report.caught_in_doubt for report in (plain, dedupe, both_killed, replicas)), reports
    assert all(report.plan_outcomes for report in reports), reports
    assert plain.outcomes["unknown"] >= plain.caught_in_doubt
    assert any(broken.startswith("doubled") for broken in unprotected.broken)


async def test_a_database_outage_longer_than_a_lease_costs_living_replicas_nothing(world, postgres):
    settings = {"store": postgres.new_database(), "service": {"approval": "never"}}
    replicas = [await world.start(**settings) for _ in range(3)]
    limited = await world.start(store=postgres.new_database(), limits={"per_user": "9/minute"})
    world.bank.replies.extend([reply := asyncio.Event()] * 3)
    paying = asyncio.gather(*(replica.tool("pay", to="x") for replica in replicas))
    await eventually(lambda: len(world.bank.writes) == 3)

    await asyncio.to_thread(postgres.stop)
    await asyncio.sleep(LEASE_SECONDS)
    await asyncio.to_thread(postgres.start)
    await asyncio.sleep(LEASE_SECONDS / 2 + 0.5)
    reply.set()

    assert [response.json()["outcome"] for response in await paying] == ["done"] * 3
    async with open_store(replicas[0].gateway.settings, serving=True) as newcomer:
        assert not newcomer.exclusive
    with pytest.raises(SettingsError, match="`redis`"):
        async with open_store(limited.gateway.settings, serving=True):
            pass


async def test_only_a_replica_that_finds_itself_alone_ends_the_leases_it_finds(world, postgres):
    await world.start(store=postgres.new_database())  # A replica of another database does not count.
    async with world.running(store=postgres.new_database()) as first:
        settings = first.gateway.settings
        [(up_since,)] = await first.gateway.database.run(
            lambda transaction: transaction.rows("SELECT pg_postmaster_start_time()")
        )
        await asyncio.sleep(up_since.timestamp() + 3 - time.time())
        async with open_store(settings, serving=True) as second:
            assert not second.exclusive

    async def finds_itself_alone():
        async with open_store(settings, serving=True) as third:
            return third.exclusive

    assert await eventually(finds_itself_alone)
