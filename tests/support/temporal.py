"""Temporal's development server, on loopback and in memory."""

import contextlib

from tests.support.programs import find_program, running
from tests.support.sockets import free_port


@contextlib.contextmanager
def running_temporal(folder):
    """Yields its gRPC address."""
    port, web = free_port(), free_port()
    command = [find_program("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
    command += ["--port", str(port), "--http-port", str(web)]
    command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
    env = {"HOME": str(folder), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    ready = f"http://127.0.0.1:{web}/api/v1/namespaces/default"
    with running(command, ready_url=ready, log=folder / "temporal.log", env=env):
        yield f"127.0.0.1:{port}"
