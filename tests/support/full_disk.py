"""A gateway and a proxy on a disk that fills and empties. It runs in a mount namespace, and is given a small tmpfs."""

import asyncio
import contextlib
import sys
from pathlib import Path

import pytest

from gateway.settings.base import SettingsError
from gateway.store.sqlite import Sqlite
from sidecar.dedupe.gate import Dedupe
from sidecar.dedupe.records import Attempt
from sidecar.refusal import Refusal
from tests.sidecar.proxy.wire import proxying
from tests.support.harness import harness


@contextlib.contextmanager
def filled(disk):
    with (disk / "filler").open("wb", buffering=0) as filler, contextlib.suppress(OSError):
        while filler.write(bytes(65536)):
            pass
    yield
    (disk / "filler").unlink()


async def readiness(client, path):
    response = await client.get(path)
    return response.status_code, response.json().get("storeFault")


async def the_gateway(disk):
    async with harness(disk) as world:
        client = await world.start(service={"approval": "never"})
        await client.tool("pay", to="first")
        with filled(disk):
            assert await readiness(client, "/readyz") == (503, "its disk is full")
            # These are large, since the log may have room left for small ones.
            replies = [await client.tool("pay", to=f"{number}" + "x" * 500_000) for number in range(3)]
            assert [reply.status_code for reply in replies] == [503] * 3
            assert replies[0].json()["detail"] == "The store takes no writes: its disk is full."
            assert (await client.get("/v1/conversations")).status_code == 200
        assert await readiness(client, "/readyz") == (200, None)
        assert (await client.tool("pay", to="last")).status_code == 200
        assert [each.json["to"] for each in world.bank.writes] == ["first", "last"]


async def a_start(disk):
    await Sqlite(disk / "stopped.db", exclusive=True).aclose()
    with filled(disk), pytest.raises(SettingsError, match=r"stopped\.db: its disk is full"):
        Sqlite(disk / "stopped.db", exclusive=True)


async def the_proxy(disk):
    keys, unused = str(disk / "keys.db"), "http://127.0.0.1:1"
    async with proxying(unused, jwks_url=unused, dedupe=keys) as client:
        dedupe, attempt = Dedupe(keys, 60), Attempt("key", "x" * 100_000)
        assert await readiness(client, "/_sidecar/readyz") == (200, None)
        with filled(disk):
            assert await readiness(client, "/_sidecar/readyz") == (503, "its disk is full")
            [refusal] = await asyncio.gather(dedupe.admit(attempt), return_exceptions=True)
            assert isinstance(refusal, Refusal)
            assert refusal.reason == "dedupe_unavailable"
        assert await readiness(client, "/_sidecar/readyz") == (200, None)
        assert await dedupe.admit(attempt) is None


if __name__ == "__main__":
    for scenario in (the_gateway, a_start, the_proxy):
        asyncio.run(scenario(Path(sys.argv[1])))
