"""Gateways whose store is behind a real PgBouncer."""

import asyncio
import threading

import psycopg
import pytest

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from gateway.store.database import StoreUnavailable
from gateway.store.opening import open_store
from gateway.store.postgres import Postgres

pytestmark = pytest.mark.real

# Each transaction gets another session.
TRANSACTIONS = {"pool_mode": "transaction", "default_pool_size": 4, "server_round_robin": 1}


@pytest.mark.parametrize("pooling", [TRANSACTIONS, {"pool_mode": "session"}], ids=["transaction", "session"])
async def test_two_replicas_hold_and_send_each_write_once(world, postgres, pooling):
    with postgres.behind_pgbouncer(**pooling) as url:
        async with world.running(store=url) as first, world.running(store=url) as second:
            held = await asyncio.gather(*(first.tool("pay", to=str(number)) for number in range(30)))
            decided = await asyncio.gather(*map(second.decide, held))
    assert [response.json()["outcome"] for response in decided] == ["done"] * 30
    assert sorted(int(write.json["to"]) for write in world.bank.writes) == list(range(30))


async def test_settings_reach_each_transaction_and_stay_out_of_the_shared_sessions(postgres):
    show = "SELECT current_setting('idle_in_transaction_session_timeout'), current_setting('synchronous_commit')"
    with postgres.behind_pgbouncer(**TRANSACTIONS) as url, psycopg.connect(url, autocommit=True) as other:
        other.prepare_threshold = None
        other.execute("SET synchronous_commit = off")
        async with open_store(load_settings({"store": url}), serving=True) as store:
            seen = await asyncio.gather(*(store.run(lambda transaction: transaction.rows(show)) for _ in range(20)))
            assert seen == [[("5s", "on")]] * 20
            assert {other.execute(show).fetchone()[0] for _ in range(8)} == {"0"}
            snapshots = "SELECT backend_xmin, backend_xid FROM pg_stat_activity WHERE state = 'idle in transaction'"
            assert other.execute(f"{snapshots} AND datname = current_database()").fetchall() == [(None, None)]


async def test_a_replica_counts_for_as_long_as_it_lives_and_no_longer(postgres):
    with postgres.behind_pgbouncer(**TRANSACTIONS) as url:
        plain, limited = (
            load_settings({"store": url}),
            load_settings({"store": url, "limits": {"per_user": "9/minute"}}),
        )
        async with open_store(plain, serving=True):
            await asyncio.sleep(5.5)  # Longer than any other transaction may stay idle.
            with pytest.raises(SettingsError, match="`redis`"):
                async with open_store(limited, serving=True):
                    pass
        await asyncio.sleep(0.5)
        async with open_store(limited, serving=True) as alone:
            assert alone.exclusive


@pytest.mark.parametrize(
    ("pooling", "error", "cause"),
    [
        ({**TRANSACTIONS, "default_pool_size": 1}, SettingsError, "the pool must be larger"),
        ({"pool_mode": "statement"}, StoreUnavailable, "statement pooling mode"),
    ],
)
async def test_a_pool_that_cannot_work_is_refused_at_the_start(postgres, pooling, error, cause, monkeypatch):
    def join_on_a_new_connection(database, alone, join=Postgres.join):
        database._local = threading.local()  # As when the work falls to another thread, which is the harder case.
        return join(database, alone)

    monkeypatch.setattr(Postgres, "join", join_on_a_new_connection)
    with postgres.behind_pgbouncer(**pooling) as url, pytest.raises(error, match=cause):
        async with open_store(load_settings({"store": url}), serving=True):
            pass
