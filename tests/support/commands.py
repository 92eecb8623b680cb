"""The `toolway` command as a real process. Each start costs about a second, so start few."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from dataclasses import dataclass

from tests.support.harness import Client
from tests.support.sockets import eventually

TOOLWAY = (sys.executable, "-m", "gateway.cli")


@dataclass(frozen=True)
class Ended:
    status: int
    out: str
    err: str


class Command:
    """A running command. `out` and `err` hold what it has printed so far."""

    def __init__(self, process):
        self.process, self.url = process, None
        self._out, self._err = bytearray(), bytearray()
        self._reading = asyncio.gather(_collect(process.stdout, self._out), _collect(process.stderr, self._err))

    @property
    def out(self):
        return self._out.decode(errors="replace")

    @property
    def err(self):
        return self._err.decode(errors="replace")

    async def printed(self, pattern, seconds=60):
        """Wait for `pattern` on either stream, and return the match."""
        await eventually(lambda: re.search(pattern, self.out + self.err) or self._reading.done(), seconds)
        match = re.search(pattern, self.out + self.err)
        assert match, f"it ended without printing {pattern!r}:\n{self.out}\n{self.err}"
        return match

    async def ended(self, seconds=60):
        async with asyncio.timeout(seconds):
            await asyncio.shield(self._reading)
            return Ended(await self.process.wait(), self.out, self.err)

    async def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return await self.ended()


async def _collect(stream, into):
    while data := await stream.read(65536):
        into += data


@contextlib.asynccontextmanager
async def started(folder, *arguments, env=None, program=TOOLWAY):
    """Run `toolway ARGUMENTS` in `folder`, with `env` added. It is killed if it outlives the block."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLWAY_", "PYTHONPATH"))}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(
        *program, *map(str, arguments), cwd=folder, env=inherited | (env or {}), **pipes
    )
    command = Command(process)
    try:
        yield command
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        await command.ended()


async def run_toolway(folder, *arguments, typed="", **options):
    """Run a command to its end, with `typed` as its input."""
    async with started(folder, *arguments, **options) as command:
        command.process.stdin.write(typed.encode())
        command.process.stdin.close()
        return await command.ended()


@contextlib.asynccontextmanager
async def serving_gateway(folder, *arguments, port=0, **options):
    """`toolway serve` on a free port. Yields the command, with its `url`, once every source has been tried."""
    async with started(folder, "serve", "--port", port, *arguments, **options) as command:
        command.url = (await command.printed(r"listening on (\S+)\n"))[1]
        async with Client(command.url) as client:

            async def ready():
                return (await client.get("/readyz")).status_code == 200

            await eventually(ready, 60)
        yield command
