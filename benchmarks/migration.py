"""What migrating a store of release 0.1.0 costs: python -m benchmarks.migration

The store holds copies of two conversations that the release wrote, one with an approved write and one with a read. The
time runs from the start of `toolway serve` until its port opens. Exits with 1 if the audit does not verify afterwards.
"""

import asyncio
import contextlib
import json
import re
import sqlite3
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.chaos.processes import postgres_server
from benchmarks.measuring import ROOT, running
from gateway.domain.text import json_text
from gateway.store.conversations import conversation_key

SIZES = (10_000, 100_000)
RELEASED = ROOT / "tests/released/3ac4ee8"
TOOLWAY = Path(sys.executable).with_name("toolway")
_ORIGINALS = {conversation_key("acme", "ann", name): name for name in ("signed-in", "searching")}
_CALL = re.compile("(call_[0-9a-f]{24})[0-9a-f]{8}")


def copy(key: str, line: str, number: int) -> dict[str, Any]:
    name = f"{_ORIGINALS[key]}-{number}"
    line = line.replace(key, conversation_key("acme", "ann", name)).replace(f'"{_ORIGINALS[key]}"', f'"{name}"')
    row: dict[str, Any] = json.loads(_CALL.sub(lambda call: f"{call[1]}{number:08x}", line))
    if "data" in row:
        row["data"] = json_text(row["data"])
    for moment in row.keys() & {"at", "updated_at"}:
        row[moment] -= number
    return row


def fill(connection: Any, mark: str, count: int) -> None:
    for statement in (RELEASED / "schema.sql").read_text().split(";")[:-1]:
        connection.execute(statement)
    connection.execute("INSERT INTO schema_version VALUES (1)")
    for table in ("conversations", "events", "approvals", "executions"):
        lines = (RELEASED / f"rows/{table}.jsonl").read_text().splitlines()
        originals = [(key, line) for key in _ORIGINALS for line in lines if key in line]
        columns = list(json.loads(lines[0]))
        insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join([mark] * len(columns))})"
        rows = (list(copy(*each, number).values()) for number in range(count // len(_ORIGINALS)) for each in originals)
        connection.cursor().executemany(insert, rows)
    connection.commit()


def megabytes(file: Path, url: str | None) -> float:
    if url is None:
        return file.stat().st_size / 1e6
    with psycopg.connect(url) as connection:
        [(size,)] = connection.execute("SELECT pg_database_size(current_database())")
    return float(size) / 1e6


async def measure(folder: Path, url: str | None, count: int) -> bool:
    (folder / "toolway.yaml").write_text(json.dumps({"data_dir": ".", **({"store": url} if url else {})}))
    file = folder / "toolway.db"
    with contextlib.closing(psycopg.connect(url) if url else sqlite3.connect(file)) as connection:
        fill(connection, "%s" if url else "?", count)
    before = megabytes(file, url)
    async with running(folder, TOOLWAY, "serve", "--port", "{port}", patience=3600) as gateway:
        seconds, cpu, memory = time.monotonic() - gateway.started, gateway.cpu_seconds(), gateway.megabytes("VmHWM")
    print(f"{'PostgreSQL' if url else 'SQLite'}, {count:,} conversations: {seconds:.1f} s, {cpu:.1f} s of CPU")
    print(f"  a peak of {memory:.0f} MB; the store grew from {before:.0f} to {megabytes(file, url):.0f} MB", flush=True)
    verifying = await asyncio.create_subprocess_exec(TOOLWAY, "log", "--verify", cwd=folder)
    return await verifying.wait() == 0


def main() -> int:
    verified = []
    with postgres_server() as postgres:
        for count in SIZES:
            for url in (None, postgres.new_database()):
                with tempfile.TemporaryDirectory() as folder:
                    verified.append(asyncio.run(measure(Path(folder), url, count)))
    return int(not all(verified))


if __name__ == "__main__":
    sys.exit(main())
