"""The parent process, which starts the workers, replaces those that die, and stops them. It serves nothing itself."""

import contextlib
import multiprocessing
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

import structlog

from gateway.cli import server
from gateway.cli.terminal import say
from gateway.cli.workers.worker import Worker, socket_path
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.store.database import StoreUnavailable

log = structlog.get_logger()

_RESTART_SECONDS = 2.0  # The least between two starts in one place, so that a lasting fault does not fill a core.
_STOPS = (signal.SIGINT, signal.SIGTERM)


def check_settings(settings: Settings) -> None:
    if settings.store is None:
        raise SettingsError("--workers needs PostgreSQL, since SQLite serves one process: set `store`")
    if settings.counts_in_memory:
        raise SettingsError("--workers needs `redis` for the rate limits or caches, so that the workers share them")


@dataclass
class _Child:
    process: BaseProcess
    pipe: Connection
    is_replacement: bool
    is_serving: bool = False


class Supervisor:
    """`work` runs in each forked worker, and returns its exit status."""

    def __init__(self, count: int, listener: socket.socket, work: Callable[[Worker], int]) -> None:
        self._count, self._listener, self._work = count, listener, work
        self._folder = Path(tempfile.mkdtemp(prefix="toolway-"))
        # They outlive a worker, so what its siblings send meanwhile waits for its replacement.
        self._private = [
            socket.create_server(socket_path(self._folder, number), family=socket.AF_UNIX, backlog=2048)
            for number in range(count)
        ]
        self._children: dict[int, _Child] = {}
        self._next_start: dict[int, float] = {}
        self._is_stopping = self._has_announced = False
        self._status = 0
        self._failure: Exception | None = None

    def run(self) -> int:
        """Until every worker has ended. Raises what made the start fail."""
        for number in _STOPS:
            signal.signal(number, self._on_signal)
        try:
            while self._children or not self._is_stopping:
                for place in range(self._count):
                    is_due = place not in self._children and time.monotonic() >= self._next_start.get(place, 0)
                    if is_due and not self._is_stopping:
                        self._start(place)
                wait([child.pipe for child in self._children.values()], timeout=0.25)
                for place, child in list(self._children.items()):
                    self._look_after(place, child)
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
        if self._failure:
            raise self._failure
        return self._status

    def _start(self, number: int) -> None:
        ours, theirs = multiprocessing.Pipe()
        is_replacement = number in self._next_start
        worker = Worker(number, self._count, self._folder, self._private[number], theirs, is_replacement)
        process = multiprocessing.get_context("fork").Process(target=self._be_worker, args=(worker,))
        self._children[number] = _Child(process, ours, is_replacement)
        self._next_start[number] = time.monotonic() + _RESTART_SECONDS
        # A signal must wait until the new process has dropped our handler, which would stop its siblings.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        theirs.close()

    def _be_worker(self, worker: Worker) -> None:
        for number in _STOPS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS)
        for child in self._children.values():
            child.pipe.close()  # Only then does a worker's pipe end with the parent.
        try:
            sys.exit(self._work(worker))
        except SettingsError as error:
            worker.pipe.send(SettingsError(error.faults))
        except StoreUnavailable as error:
            worker.pipe.send(StoreUnavailable(str(error)))
        sys.exit(1)

    def _look_after(self, number: int, child: _Child) -> None:
        is_alive = child.process.is_alive()
        with contextlib.suppress(EOFError, OSError):
            while child.pipe.poll():
                self._hear(number, child, child.pipe.recv())
        if is_alive:
            return
        del self._children[number]
        child.pipe.close()
        if self._is_stopping:
            return
        if child.is_serving or child.is_replacement:
            log.warning("a worker ended, and is replaced", worker=number, status=child.process.exitcode)
        else:
            log.error("a worker ended before it could serve", worker=number, status=child.process.exitcode)
            self._stop(1)

    def _hear(self, number: int, child: _Child, message: str | Exception) -> None:
        if message == "serving":
            child.is_serving = True
            if not self._has_announced and sum(each.is_serving for each in self._children.values()) == self._count:
                self._has_announced = True
                say(f"Toolway is listening on {server.address(self._listener)}")
        elif child.is_replacement:
            log.error("a new worker could not start", worker=number, cause=str(message))
        elif not self._is_stopping:
            self._failure = message if isinstance(message, Exception) else None
            self._stop(1)

    def _on_signal(self, *_: object) -> None:
        """A second signal ends the parent at once, and the workers with it."""
        for number in _STOPS:
            signal.signal(number, signal.SIG_DFL)
        self._stop(self._status)

    def _stop(self, status: int) -> None:
        """By the pipe: a terminal or systemd signals the workers too, and a second signal would cut their drain."""
        self._is_stopping, self._status, self._has_announced = True, status, True
        self._listener.close()
        for child in self._children.values():
            with contextlib.suppress(OSError):
                child.pipe.send("stop")
