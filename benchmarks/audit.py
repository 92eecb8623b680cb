"""The log's views and its export, with 100,000 audit records and with a million.

    python -m benchmarks.audit [POSTGRESQL_URL POSTGRESQL_URL]

The two databases must be empty. Without them, the stores are SQLite.
"""

import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import httpx

from benchmarks.measuring import Program, running
from gateway.app.settings_file import load_settings
from gateway.store.database import Transaction
from gateway.store.opening import open_store

SIZES = (100_000, 1_000_000)
BEGAN, STEP = 1_700_000_000, 10_000
VIEWS = (
    *("", "?kind=audit", "?kind=decision", "?kind=removal", "?tenant=t3", "?user=u77", "?user=nobody", "?tool=tool7"),
    *("?outcome=failed", "?outcome=unknown", "?agent=agent1", "?approver=boss3", "?trace=trace500", "?fingerprint=f3"),
    *("?tool=tool7&outcome=failed", "?user=u77&outcome=done", f"?after={BEGAN + 50_000}:x", "?until=2023-11-15T12:00"),
    *("/errors", "/errors?tenant=t3", "/errors?tool=tool7", "/errors?user=u77"),
)
KEYS = [
    {"key": name, "user": name, "tenant": "t3", "roles": ["operator"], "tenants": tenants}
    for name, tenants in {"all": ["*"], "one": [], "several": ["t1", "t2"]}.items()
]


def fill(first: int, transaction: Transaction) -> None:
    """The database makes the rows itself, to save time. Their hashes have the right size, but would not verify."""

    def among(count: int) -> str:
        return f"(n - n / {count} * {count})"

    failed = f"{among(11)} = 0"
    columns = {
        "call": "'call_' || n",
        "at": f"{BEGAN} + n",
        "trace": "'trace' || (n / 2)",
        "seq": "n",
        "door": "'chat'",
        "tenant": f"'t' || {among(4)}",
        "caller": f"'u' || {among(997)}",
        "tool": f"'tool' || {among(23)}",
        "agent": f"'agent' || {among(3)}",
        "approver": f"'boss' || {among(7)}",
        "duration_ms": "12.5",
        "kind": f"CASE WHEN {among(5)} = 0 THEN 'decision' ELSE 'write' END",
        "outcome": f"CASE WHEN {failed} THEN 'failed' ELSE 'done' END",
        "fingerprint": f"CASE WHEN {failed} THEN 'f' || {among(13)} END",
        "input": """'{"to":"张三","amount":' || n || '}'""",
        "output": """'{"ok":true}'""",
        "output_cut": "0",
        **dict.fromkeys(("input_sha256", "previous", "hash"), f"'{'0' * 64}'"),
    }
    last = first + STEP - 1
    transaction.change(
        f"WITH RECURSIVE numbers (n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM numbers WHERE n < {last})"
        f" INSERT INTO executions ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM numbers"
    )


async def prepare(folder: Path, size: int, url: str | None) -> None:
    folder.mkdir()
    settings = {"data_dir": str(folder), "auth": {"api_keys": KEYS}, **({"store": url} if url else {})}
    (folder / "toolway.yaml").write_text(json.dumps(settings))
    async with open_store(load_settings(settings), serving=False) as database:
        for first in range(1, size, STEP):
            await database.run(partial(fill, first))
        if url:  # As autovacuum soon would.
            await database.run(lambda transaction: transaction.change("ANALYZE executions"))


async def compare_views(client: httpx.AsyncClient, gateways: list[Program]) -> None:
    for key in KEYS:
        for view in VIEWS:
            times: list[list[float]] = [[], []]
            for _ in range(7):
                for gateway, taken in zip(gateways, times, strict=True):
                    began = time.perf_counter()
                    reply = await client.get(f"{gateway.url}/v1/log{view}", headers=_as(key["key"]))
                    taken.append(1000 * (time.perf_counter() - began))
                    reply.raise_for_status()
            small, large = map(statistics.median, times)
            print(f"{key['key']:8} {view:34} {small:7.1f} ms {large:7.1f} ms {large / small:5.1f} x", flush=True)


async def measure_export(client: httpx.AsyncClient, gateway: Program, form: str) -> None:
    Path(f"/proc/{gateway.pid}/clear_refs").write_text("5")  # Resets the peak.
    before, cpu, lines = gateway.megabytes(), gateway.cpu_seconds(), 0
    async with client.stream("GET", f"{gateway.url}/v1/log/export?format={form}", headers=_as("all")) as reply:
        async for piece in reply.aiter_raw():
            lines += piece.count(b"\n")
    assert lines == SIZES[1] + (form == "csv")
    print(f"{form}: {gateway.megabytes('VmHWM') - before:.1f} MB more, {gateway.cpu_seconds() - cpu:.0f} s of CPU")


def _as(key: object) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"}


async def main(urls: list[str]) -> None:
    async with contextlib.AsyncExitStack() as stack:
        home, gateways = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for size, url in zip(SIZES, urls or (None, None), strict=True):
            await prepare(folder := home / str(size), size, url)
            serve = running(folder, sys.executable, "-m", "gateway.cli", "serve", "--port", "{port}")
            gateways.append(await stack.enter_async_context(serve))
        client = await stack.enter_async_context(httpx.AsyncClient(trust_env=False, timeout=60))
        await compare_views(client, gateways)
        for form in ("jsonl", "csv"):
            await measure_export(client, gateways[1], form)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
