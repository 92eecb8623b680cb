"""Whether resuming stays linear. Usage: python -m benchmarks.mass_recovery

One conversation makes a write and is waiting for the scripted model when its gateway is killed. Its log is copied by
SQL, and the time runs from a restarted gateway's readiness until the model has been asked for every copy. The model
answers at once, since only `limits.active_runs` run at a time. Exits with 1 if the limit is passed.
"""

import asyncio
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.chaos.processes import APPROVAL_ABOVE, Postgres, cluster_in, postgres_server
from benchmarks.chaos.world import World
from benchmarks.recovery import say, until
from gateway.app.settings_file import load_settings
from gateway.store.conversations import conversation_key
from gateway.store.database import Database, Transaction, insert, select
from gateway.store.opening import open_store

FEW, MANY, MOST_RATIO = 327, 10_000, 30
_FIRST = 77_700_000
"""The id of the original, which nothing else in its log is likely to hold."""
_COLUMNS = ("key", "id", "tenant", "owner", "agent", "title", "state", "seq", "updated_at", "lease", "lease_until")


async def copy(database: Database, count: int) -> None:
    [(_, _, tenant, owner, *rest)] = await select(database, f"SELECT {', '.join(_COLUMNS)} FROM conversations")
    events = await select(database, "SELECT seq, at, data FROM events")

    def add(names: Sequence[str], transaction: Transaction) -> None:
        keys = {name: conversation_key(tenant, owner, name) for name in names}
        insert(transaction, "conversations", _COLUMNS, [(keys[name], name, tenant, owner, *rest) for name in names])
        rows = [(keys[name], seq, at, data.replace(str(_FIRST), name)) for name in names for seq, at, data in events]
        insert(transaction, "events", ("conversation", "seq", "at", "data"), rows)

    names = [str(_FIRST + number) for number in range(1, count)]
    for start in range(0, len(names), 200):
        await database.run(partial(add, names[start : start + 200]))


async def measure(folder: Path, count: int, postgres: Postgres | None) -> float:
    world = World("recovery")
    async with cluster_in(folder, world, postgres) as (cluster, http):
        cluster.add_gateways(1)
        await cluster.ready(http)
        victim, text = cluster.gateways[0], f"anything else for {_FIRST}?"
        await say(http, victim.url, _FIRST, f"pay r={APPROVAL_ABOVE}", True)
        world.model_may_answer.clear()
        await say(http, victim.url, _FIRST, text, False)
        await until(lambda: bool(world.prompted[text]))
        victim.kill()
        settings = load_settings(folder / "gateway0.yaml").model_copy(update={"data_dir": folder / "gateway0"})
        async with open_store(settings, serving=False) as database:
            await copy(database, count)
        world.prompted.clear()
        world.model_may_answer.set()
        victim.start()
        ready = await victim.ready(http)
        await until(lambda: len(world.prompted) == count, 600)
        seconds = max(times[0] for times in world.prompted.values()) - ready
        await cluster.until_rest()
        assert cluster.rows("SELECT state, count(*) FROM conversations GROUP BY 1") == [("idle", count)]
    assert [len(times) for times in world.effects.values()] == [1]
    return seconds


def main() -> int:
    ratios = []
    with tempfile.TemporaryDirectory() as folder, postgres_server() as postgres:
        for name, store in (("sqlite", None), ("postgres", postgres)):
            few, many = (asyncio.run(measure(Path(folder, f"{name}{count}"), count, store)) for count in (FEW, MANY))
            ratios.append(many / few)
            print(f"{name}: {FEW} in {few:.2f} s, {MANY} in {many:.2f} s: {many / few:.1f} times", flush=True)
    return 0 if max(ratios) <= MOST_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
