"""Real `toolway` processes on loopback, which can be killed and started again."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, Protocol

import aiohttp
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.chaos.world import World

APPROVAL_ABOVE = 10
_ROOT = Path(__file__).resolve().parents[2]


class Postgres(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def new_database(self) -> str: ...


def postgres_server() -> contextlib.AbstractContextManager[Postgres]:
    from tests.support.postgres import running_postgres

    return running_postgres()


class Process:
    def __init__(self, folder: Path, name: str, port: int, probe: str, *arguments: str) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self._folder, self._log, self._probe = folder, folder / f"{name}.log", self.url + probe
        self._command = [sys.executable, "-m", "gateway.cli", *arguments, "--port", str(port)]
        self.start()

    def start(self) -> None:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOOLWAY_")}
        environment = inherited | {"PYTHONPATH": str(_ROOT)}
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, env=environment, stdout=log, stderr=log)

    def kill(self) -> bool:
        """False if it had already ended by itself."""
        self._process.kill()
        return self._process.wait() == -signal.SIGKILL

    async def ready(self, http: aiohttp.ClientSession) -> float:
        """The time just before the first probe that it passed."""
        async with asyncio.timeout(90):
            while True:
                if self._process.poll() is not None:
                    # A gateway does not start while its database is down. A supervisor would try again.
                    said = self._log.read_text(errors="replace")[-2000:].strip()
                    if "the store is unavailable: " not in said.rpartition("\n")[2]:
                        raise RuntimeError(f"{self._log.stem} ended by itself:\n{said}")
                    self.start()
                asked = time.monotonic()
                with contextlib.suppress(aiohttp.ClientError):
                    async with http.get(self._probe) as response:
                        if response.status == 200:
                            return asked
                await asyncio.sleep(0.02)


class Cluster:
    """Gateways that share one store, and perhaps a sidecar between them and the service."""

    def __init__(self, folder: Path, world: World, store: str | None, stack: contextlib.AsyncExitStack) -> None:
        self.gateways: list[Process] = []
        self.sidecar: Process | None = None
        self._folder, self._world, self._store, self._stack = folder, world, store, stack
        self._ports = _free_ports()

    def add_sidecar(self) -> None:
        url = self._world.url
        flags = ["--upstream", url, "--audience", "till", "--jwks", f"{url}/jwks.json", "--dedupe", "keys.db"]
        self.sidecar = self._start("sidecar", "/_sidecar/healthz", "sidecar", *flags)

    def add_gateways(self, count: int, idempotent: bool) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (self._folder / "signing.pem").touch(0o600)
        (self._folder / "signing.pem").write_bytes(key.private_bytes(*pem))
        service = {
            "openapi": f"{self._world.url}/openapi.json",
            "base_url": (self.sidecar or self._world).url,
            "prefix": "",
            "idempotent": idempotent,
            "approval": [{"when": f"amount > {APPROVAL_ABOVE}"}],
        }
        settings = {
            "services": {"till": service},
            "models": {"default": {"name": "scripted", "url": f"{self._world.url}/v1"}},
            "signing_key": "signing.pem",
        }
        (self._folder / "toolway.yaml").write_text(
            json.dumps(settings | ({"store": self._store} if self._store else {}))
        )
        for name in (f"gateway{number}" for number in range(count)):
            self.gateways.append(self._start(name, "/readyz", "serve", "--data-dir", name))

    async def ready(self, http: aiohttp.ClientSession) -> None:
        for process in filter(None, [*self.gateways, self.sidecar]):
            await process.ready(http)
        async with http.get(f"{self.gateways[0].url}/.well-known/jwks.json") as response:
            self._world.jwks = await response.json()

    def rows(self, sql: str) -> list[Any]:
        """Read the store itself, past the gateways."""
        if self._store is None:
            with contextlib.closing(sqlite3.connect(self._folder / "gateway0/toolway.db")) as file:
                return file.execute(sql).fetchall()
        import psycopg

        with psycopg.connect(self._store) as connection:
            return connection.execute(sql.encode()).fetchall()

    def _start(self, name: str, probe: str, *arguments: str) -> Process:
        process = Process(
            self._folder, name, self._stack.enter_context(next(self._ports)).getsockname()[1], probe, *arguments
        )
        self._stack.callback(process.kill)
        return process


def _free_ports() -> Iterator[socket.socket]:
    """Bound but not listening, so that a port goes to nobody else while its process is dead."""
    while True:
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield holder


@contextlib.asynccontextmanager
async def cluster_in(
    folder: Path, world: World, postgres: Postgres | None
) -> AsyncIterator[tuple[Cluster, aiohttp.ClientSession]]:
    folder.mkdir(parents=True)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(world.serving())
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
        yield Cluster(folder, world, postgres.new_database() if postgres else None, stack), http
