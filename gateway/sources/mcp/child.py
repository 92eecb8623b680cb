"""Starting a server's process, and ending it with all that it started."""

import asyncio
import contextlib
import os
import shutil
import signal
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from dataclasses import dataclass

from gateway.domain.resilience import backoff
from gateway.settings.sources import Command
from gateway.sources.mcp.link import Unanswered

_GRACE_SECONDS = 2
_LONGEST_PAUSE_SECONDS = 30
_STEADY_SECONDS = 60
# A shell that ends the server's process group when its own input ends, as it does even if the gateway is killed.
_GUARD = f'read _; kill -s TERM -- "-$0" && sleep {_GRACE_SECONDS} && kill -s KILL -- "-$0"'
_NO_SECRETS = frozenset({"PATH", "PYTHONPATH", "LANG", "LC_ALL", "TZ", "NODE_ENV"})


@dataclass(frozen=True)
class Child:
    """A server that leads its own process group."""

    process: Process
    guard: Process
    secrets: tuple[str, ...]

    async def end(self) -> None:
        """Its input is closed first, which is how MCP asks a server to leave."""
        assert self.process.stdin
        self.process.stdin.close()
        try:
            await _wait(self.process)
            _signal(self.process, signal.SIGTERM)
            await _wait(self.process)
        finally:
            _signal(self.process, signal.SIGKILL)
            _signal(self.guard, signal.SIGKILL)
        await _wait(self.process)
        await _wait(self.guard)


class Launcher:
    """Starts one command, ever less often while it keeps ending."""

    def __init__(self, command: Command) -> None:
        self._command = command
        self._starts = 0
        self._not_before = 0.0

    async def start(self) -> Child:
        """Raises Unanswered."""
        wait = self._not_before - time.monotonic()
        if wait > _GRACE_SECONDS:
            raise Unanswered("keeps ending, and is waiting to be started again", "unreachable")
        await asyncio.sleep(max(wait, 0))
        try:
            child = await _spawn(self._command)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its command or `env` is not valid"
            raise Unanswered(f"cannot be started ({cause})", "unreachable") from None
        self._starts = 0 if -wait > _STEADY_SECONDS else self._starts + 1
        self._not_before = time.monotonic() + backoff(self._starts, cap=_LONGEST_PAUSE_SECONDS)
        return child


async def _spawn(command: Command) -> Child:
    env = {name: value.get_secret_value() for name, value in command.env.items()}
    name, *arguments = command.command
    if not os.path.isdir(command.cwd):
        raise Unanswered("cannot be started (its `cwd` is not a folder)", "unreachable")
    program = shutil.which(os.path.join(command.cwd, name) if os.sep in name else name, path=env.get("PATH"))
    if program is None:
        raise Unanswered(f"cannot be started (there is no program {name})", "unreachable")
    # In a session of its own, it does not get the Ctrl-C that tells the gateway to finish its writes.
    process = await asyncio.create_subprocess_exec(
        os.path.abspath(program),
        *arguments,
        env=env,
        cwd=command.cwd,
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        start_new_session=True,
    )
    try:
        guard = await asyncio.create_subprocess_exec(
            *("/bin/sh", "-c", _GUARD, str(process.pid)),
            env={"PATH": os.defpath},
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            start_new_session=True,
        )
    except BaseException:
        _signal(process, signal.SIGKILL)
        raise
    secrets = [value for key, value in env.items() if _may_be_secret(key, value)]
    # The log takes a line at a time, so each line of a secret counts as one too.
    return Child(process, guard, tuple(dict.fromkeys([*secrets, *"\n".join(secrets).splitlines()])))


def _may_be_secret(name: str, value: str) -> bool:
    return name not in _NO_SECRETS and not (os.path.isabs(value) and os.path.exists(value))


def _signal(leader: Process, number: signal.Signals) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader.pid, number)


async def _wait(process: Process) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
