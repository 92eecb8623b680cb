"""Real `toolway` processes on loopback, which can be frozen, cut off, killed and started again."""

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
from yarl import URL

from benchmarks.chaos.world import World
from tests.support.relay import Relay, relay_to

APPROVAL_ABOVE = 10
MANAGER_ABOVE = 1000
UNDO = "-undo"
"""A refund's ref is its payment's with this added."""
CLERK, MANAGER = "clerk", "manager"
"""Each is a user, their role and their key."""
AT_REST = ("idle", "failed", "awaiting_approval")
# Many trials at once on a small machine make a start take over a minute.
_START_SECONDS = 300
_ROOT = Path(__file__).resolve().parents[2]
_HELD = {"when": f"amount > {APPROVAL_ABOVE}"}
_REFUND = {"ref": "{{ ref }}" + UNDO, "amount": "{{ amount }}", "receipt": "{{ result.receipt }}"}
_PAY = {
    "approval": [{"when": f"amount > {MANAGER_ABOVE}", "roles": [MANAGER]}, _HELD],
    "undo": {"tool": "refund", "arguments": _REFUND},
}


class Postgres(Protocol):
    def start(self) -> None: ...
    def stop(self) -> None: ...
    def frozen(self) -> contextlib.AbstractContextManager[None]: ...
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
        self.was_ready = False
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOOLWAY_")}
        # Without cached bytecode, each of hundreds of starts would compile the gateway again.
        environment = inherited | {"PYTHONPATH": str(_ROOT), "PYTHONDONTWRITEBYTECODE": ""}
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(self._command, cwd=self._folder, env=environment, stdout=log, stderr=log)

    def kill(self) -> bool:
        """False if it had already ended by itself."""
        self._process.kill()
        return self._process.wait() == -signal.SIGKILL

    async def drain(self) -> None:
        """SIGTERM, and the wait for its end."""
        self._process.terminate()
        while self._process.poll() is None:
            await asyncio.sleep(0.05)

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    async def ready(self, http: aiohttp.ClientSession) -> float:
        """The time just before the first probe that it passed."""
        async with asyncio.timeout(_START_SECONDS):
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
                            self.was_ready = True
                            return asked
                await asyncio.sleep(0.02)


class Cluster:
    """Gateways that share one store, and perhaps a sidecar between them and the service."""

    def __init__(self, folder: Path, world: World, store: str | None, stack: contextlib.AsyncExitStack) -> None:
        self.gateways: list[Process] = []
        self.sidecar: Process | None = None
        self.service_relay: Relay | None = None
        self.database_relays: list[Relay] = []
        self._folder, self._world, self._store, self._stack = folder, world, store, stack
        self._ports = _free_ports()

    def add_sidecar(self) -> None:
        url = self._world.url
        flags = ["--upstream", url, "--audience", "till", "--jwks", f"{url}/jwks.json", "--dedupe", "keys.db"]
        self.sidecar = self._start("sidecar", "/_sidecar/healthz", "sidecar", *flags)

    async def add_relays(self, gateways: int) -> None:
        """One before the service or its sidecar, and one before PostgreSQL for each gateway that is yet to be added."""
        self.service_relay = await self._relay((self.sidecar or self._world).url)
        self.service_relay.watch = lambda link, data: self._world.see_sent(data)
        if self._store:
            self.database_relays = [await self._relay(self._store) for _ in range(gateways)]

    def add_gateways(self, count: int, with_staff: bool = False, **service_settings: Any) -> None:
        """`with_staff` makes callers use the clerk's or the manager's key, and gives a payment its undo."""
        key = ec.generate_private_key(ec.SECP256R1())
        pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (self._folder / "signing.pem").touch(0o600)
        (self._folder / "signing.pem").write_bytes(key.private_bytes(*pem))
        service = {
            "openapi": f"{self._world.url}/openapi.json",
            "base_url": _through(self.service_relay, (self.sidecar or self._world).url),
            "prefix": "",
            "approval": [_HELD],
            "tools": {"pay": _PAY} if with_staff else {},
        }
        keys = [{"key": name, "user": name, "roles": [name], "approve": True} for name in (CLERK, MANAGER)]
        settings = {
            "services": {"till": service | service_settings},
            "models": {"default": {"name": "scripted", "url": f"{self._world.url}/v1"}},
            "signing_key": "signing.pem",
            **({"auth": {"api_keys": keys}} if with_staff else {}),
        }
        for number, relay in enumerate(self.database_relays or [None] * count):
            name, store = f"gateway{number}", {"store": _through(relay, self._store)} if self._store else {}
            (self._folder / f"{name}.yaml").write_text(json.dumps(settings | store))
            self.gateways.append(self._start(name, "/readyz", "serve", "--config", f"{name}.yaml", "--data-dir", name))

    async def ready(self, http: aiohttp.ClientSession) -> None:
        for process in filter(None, [*self.gateways, self.sidecar]):
            await process.ready(http)
        async with http.get(f"{self.gateways[0].url}/.well-known/jwks.json") as response:
            self._world.jwks = await response.json()

    def addresses(self) -> list[str]:
        """As a load balancer has them: a gateway joins once it is ready, and a freeze is not noticed."""
        return [gateway.url for gateway in self.gateways if gateway.was_ready]

    def rows(self, sql: str) -> list[Any]:
        """Read the store itself, past the gateways."""
        if self._store is None:
            with contextlib.closing(sqlite3.connect(self._folder / "gateway0/toolway.db")) as file:
                return file.execute(sql).fetchall()
        import psycopg

        with psycopg.connect(self._store) as connection:
            return connection.execute(sql.encode()).fetchall()

    async def until_rest(self) -> None:
        """Until the store has no run under way, and the service no payment."""
        running = f"SELECT 1 FROM conversations WHERE state NOT IN {AT_REST}"
        while await asyncio.to_thread(self.rows, running) or self._world.paying:
            await asyncio.sleep(0.5)

    async def _relay(self, url: str) -> Relay:
        return await self._stack.enter_async_context(relay_to(URL(url).port or 0))

    def _start(self, name: str, probe: str, *arguments: str) -> Process:
        process = Process(
            self._folder, name, self._stack.enter_context(next(self._ports)).getsockname()[1], probe, *arguments
        )
        self._stack.callback(process.kill)
        return process


def _through(relay: Relay | None, url: str) -> str:
    return str(URL(url).with_port(relay.port)) if relay else url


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
