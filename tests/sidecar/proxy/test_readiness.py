import contextlib
import sqlite3
import time

from tests.sidecar.proxy.wire import proxying
from tests.support.sockets import eventually, free_port

UNUSED = "http://127.0.0.1:1"


async def test_expired_keys_go_with_no_traffic(tmp_path):
    async with proxying(UNUSED, jwks_url=UNUSED, dedupe=str(tmp_path / "keys.db"), dedupe_expiry=0.05):
        with contextlib.closing(sqlite3.connect(tmp_path / "keys.db")) as keys:
            with keys:
                rows = [*((str(number), 0) for number in range(70)), ("live", time.time() + 600)]
                keys.executemany("INSERT INTO idempotency_keys VALUES (?, '', NULL, ?, NULL)", rows)
            await eventually(lambda: keys.execute("SELECT key FROM idempotency_keys").fetchall() == [("live",)])


async def test_a_proxy_is_ready_unless_its_keys_cannot_be_recorded():
    for options, status in (({}, 200), ({"dedupe": f"redis://127.0.0.1:{free_port()}"}, 503)):
        async with proxying(UNUSED, jwks_url=UNUSED, **options) as client:
            assert (await client.get("/_sidecar/readyz")).status_code == status
