"""A real Prefect server on a free loopback port, behind Basic auth."""

import contextlib
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.programs import find_program, running
from tests.support.sockets import free_port

USER = "sample-admin"


@dataclass(frozen=True)
class Prefect:
    url: str
    user: str
    password: str = field(repr=False)


@contextlib.contextmanager
def running_prefect(folder):
    """Yield a new Prefect, whose document is at `url + "/api/openapi.json"`. Its data and log go into `folder`."""
    program = find_program("prefect")
    folder = Path(folder).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    port, password = free_port(), secrets.token_hex(12)
    url = f"http://127.0.0.1:{port}"
    # Nothing else is inherited, so a developer's own Prefect profile and database stay untouched.
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "PREFECT_HOME": str(folder),
        "PREFECT_API_URL": f"{url}/api",
        "PREFECT_SERVER_API_AUTH_STRING": f"{USER}:{password}",
        "DO_NOT_TRACK": "1",
    }
    arguments = f"server start --host 127.0.0.1 --port {port} --analytics-off --no-ui --no-services"
    with running(
        [program, *arguments.split()],
        ready_url=f"{url}/api/health",
        log=folder / "prefect.log",
        seconds=100,
        cwd=folder,
        env=environment,
    ):
        yield Prefect(url, USER, password)
