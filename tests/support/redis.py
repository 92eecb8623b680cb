"""A real Valkey on a free loopback port. It speaks the Redis protocol."""

import contextlib
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import find_program
from tests.support.sockets import free_port


@dataclass(frozen=True)
class Redis:
    url: str
    port: int
    process: subprocess.Popen

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def running_redis(folder, port=None):
    """Yield a server with its data and log in `folder`. The same folder and port bring a killed one back."""
    program = find_program("valkey-server", "valkey")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    port, log = port or free_port(), folder / "valkey.log"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--dir", folder, "--save", ""]
    command += ["--appendonly", "yes", "--appendfsync", "always"]
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    server = Redis(f"redis://127.0.0.1:{port}/0", port, process)
    try:
        deadline = time.monotonic() + 30
        while not _answers(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Valkey did not start:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.01)
        yield server
    finally:
        server.kill()


def _answers(port):
    try:
        with socket.create_connection(("127.0.0.1", port), timeout=2) as connection:
            connection.sendall(b"PING\r\n")
            return connection.recv(64).startswith(b"+PONG")
    except OSError:
        return False
