"""One set of checks for servers with an event loop, and for servers with none.

The checks are coroutines, and all of their waits go through this module. Under ASGI a wait leaves the event loop free.
Under `run_blocking` it blocks the request's own thread, so the coroutine never suspends and needs no loop. A loop in
the background would not survive a fork, and under gevent it would make Django refuse every query.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar, cast

T = TypeVar("T")

_may_block: ContextVar[bool] = ContextVar("may_block", default=False)
# An event loop keeps only weak references to its tasks.
_detached: set[asyncio.Task[None]] = set()


def run_blocking(steps: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end in this thread. It may wait only through `Workers` and `sleep`."""
    previous = _may_block.set(True)
    try:
        steps.send(None)
    except StopIteration as end:
        return cast(T, end.value)
    finally:
        steps.close()
        _may_block.reset(previous)
    raise RuntimeError("Under WSGI there is no event loop, so `used_tokens.claim` must block instead of awaiting.")


async def sleep(seconds: float) -> None:
    if _may_block.get():
        time.sleep(seconds)
    else:
        await asyncio.sleep(seconds)


def detach(steps: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
    """On an event loop, start work that must reach its end even if its request is cancelled."""
    task = asyncio.create_task(steps)
    _detached.add(task)
    task.add_done_callback(_detached.discard)
    return task


class Workers:
    """Runs blocking work, at most `count` pieces at once. It has its own threads, as a service may fill the loop's."""

    def __init__(self, count: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix=f"sidecar-{name}")
        self._turns = threading.Semaphore(count)

    async def run(self, work: Callable[[], T]) -> T:
        if _may_block.get():
            with self._turns:
                return work()
        return await asyncio.get_running_loop().run_in_executor(self._pool, work)
