"""A real model, granite-4.0-350m, under llama.cpp on a free loopback port. It tests protocols, not judgement."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from tests.support.programs import find_model, find_program, running
from tests.support.sockets import free_port


@dataclass(frozen=True)
class Llama:
    url: str
    name: str = "granite"
    context_window: int = 4096


@contextlib.contextmanager
def running_llama(folder):
    """Yield a server whose `url` is the Chat Completions base, ending in /v1. Its log goes into `folder`."""
    program, model = find_program("llama-server", "llama"), find_model()
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    port = free_port()
    llama = Llama(f"http://127.0.0.1:{port}/v1")
    command = [
        *(program, "--model", model, "--alias", llama.name, "--host", "127.0.0.1", "--port", str(port)),
        *("--offline", "--no-ui", "--jinja"),
        *("--ctx-size", str(llama.context_window), "--parallel", "1"),
        # Repeatable, and short even when the model rambles, unless a request says otherwise.
        *("--temp", "0", "--n-predict", "200"),
    ]
    with running(command, ready_url=f"http://127.0.0.1:{port}/health", log=folder / "llama.log"):
        yield llama
