"""A store that answers reads and takes no writes."""

import subprocess
import sys

import pytest

from gateway.store.database import StoreUnavailable, change, select
from tests.support.full_disk import readiness
from tests.support.manual import ROOT
from tests.support.programs import missing


@pytest.mark.real
def test_a_full_disk_is_reported_and_recovered_from(tmp_path):
    mount = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=16m tmpfs "$0" && exec "$@"', tmp_path]
    if subprocess.run([*mount, "true"], check=False).returncode:
        missing("a mount namespace")
    subprocess.run([*mount, sys.executable, "-m", "tests.support.full_disk", tmp_path], cwd=ROOT, check=True)


async def test_after_a_refusal_room_for_a_small_write_is_not_readiness(world):
    client = await world.start()
    database, [(pages,)] = client.gateway.database, await select(client.gateway.database, "PRAGMA page_count")
    await change(database, f"PRAGMA max_page_count = {pages + 5}")
    with pytest.raises(StoreUnavailable):
        await change(database, "INSERT INTO probes VALUES ('large', ?)", bytes(100_000))
    assert await readiness(client, "/readyz") == (503, "its disk is full")
    await change(database, "PRAGMA max_page_count = 1000000")
    assert await readiness(client, "/readyz") == (200, None)


@pytest.mark.real
async def test_a_read_only_postgresql_is_reported_and_recovered_from(world, postgres):
    import psycopg

    url = postgres.new_database()
    client, name = await world.start(store=url, service={"approval": "never"}), url.rpartition("/")[2]
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        theirs = "datname = %s AND application_name = 'toolway'"
        admin.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {theirs}", [name])
        assert await readiness(client, "/readyz") == (503, "it is read-only")
        refused = await client.tool("pay", to="refused")
        assert (refused.status_code, refused.json()["detail"]) == (503, "The store takes no writes: it is read-only.")
        assert (await client.get("/v1/conversations")).status_code == 200
        admin.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    assert await readiness(client, "/readyz") == (200, None)
    assert (await client.tool("pay", to="taken")).status_code == 200
    assert [each.json["to"] for each in world.bank.writes] == ["taken"]
