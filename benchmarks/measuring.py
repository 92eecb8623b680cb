"""Running a program on loopback, and reading what it costs from /proc. Linux only."""

import asyncio
import contextlib
import os
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Program:
    pid: int
    url: str
    started: float

    def cpu_seconds(self) -> float:
        """With that of the children that have ended."""
        ticks = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str = "VmRSS") -> float:
        """Resident now, or with `VmHWM` at its peak."""
        return int(Path(f"/proc/{self.pid}/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


@contextlib.asynccontextmanager
async def running(
    folder: Path, *command: object, port: int | None = None, env: Mapping[str, str] | None = None, patience: float = 120
) -> AsyncIterator[Program]:
    """Yields once the program listens. `{port}` in its arguments is a free one. Its output goes to `folder`."""
    port = port or free_port()
    words = [str(word).replace("{port}", str(port)) for word in command]
    log, started = folder / f"{port}.log", time.monotonic()
    with (
        log.open("wb") as output,
        subprocess.Popen(words, cwd=folder, env={**os.environ, **(env or {})}, stdout=output, stderr=output) as process,
    ):
        try:
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > started + patience:
                    raise RuntimeError(f"{words[0]} did not start:\n{log.read_text(errors='replace')[-3000:]}")
                await asyncio.sleep(0.01)
            yield Program(process.pid, f"http://127.0.0.1:{port}", started)
        finally:
            process.terminate()


def _listens(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


async def cpu_each(program: Program, operation: Callable[[], Awaitable[None]], count: int, connections: int) -> float:
    """The program's CPU seconds for each of `count` operations."""
    waiting = iter(range(count))

    async def work() -> None:
        for _ in waiting:
            await operation()

    before = program.cpu_seconds()
    await asyncio.gather(*(work() for _ in range(connections)))
    return (program.cpu_seconds() - before) / count
