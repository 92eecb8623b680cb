"""What a worker knows of its parent and its siblings."""

import asyncio
import contextlib
import os
import shutil
import socket
import threading
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path


def socket_path(folder: Path, number: int) -> str:
    return str(folder / f"{number}.socket")


@dataclass(frozen=True)
class Worker:
    """One worker's place. A replacement has the number of the worker that it replaces."""

    number: int
    count: int
    folder: Path
    """Only this account can enter it. It has each worker's socket and latest metrics."""
    private: socket.socket
    """Where its siblings reach it."""
    pipe: Connection
    is_replacement: bool

    @property
    def checks_start(self) -> bool:
        """One worker judges the sources, so that a fault or a warning is printed once."""
        return self.number == 0 and not self.is_replacement

    def obey_parent(self, stop: asyncio.Event) -> None:
        """Set `stop` when the parent says so, and end at once when it is gone, as after any crash."""
        loop = asyncio.get_running_loop()

        def listen() -> None:
            with contextlib.suppress(EOFError, OSError):
                while self.pipe.recv():
                    with contextlib.suppress(RuntimeError):  # The loop has closed.
                        loop.call_soon_threadsafe(stop.set)
            shutil.rmtree(self.folder, ignore_errors=True)
            os._exit(1)

        # On a thread, so that a worker whose loop is stuck ends too.
        threading.Thread(target=listen, daemon=True).start()
