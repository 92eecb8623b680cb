"""Freeing a thousand replaced tools at once would hold up the event loop for 40 ms."""

import asyncio
import contextlib
import weakref

from gateway.calls.catalog import Catalog, Entry

TOOLS_IN_A_TURN = 25


def free_in_steps(old: Catalog, new: Catalog) -> None:
    """Keep the tools that `new` replaces until the last user of `old` lets go, then drop a few in each turn."""
    loop = asyncio.get_running_loop()
    replaced = [tools for name, tools in old.services.items() if new.services.get(name) is not tools]
    weakref.finalize(old, _drop_soon, loop, [entry for tools in replaced for entry in tools.entries]).atexit = False


def _drop_soon(loop: asyncio.AbstractEventLoop, entries: list[Entry]) -> None:
    if entries:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_drop_some, loop, entries)


def _drop_some(loop: asyncio.AbstractEventLoop, entries: list[Entry]) -> None:
    del entries[-TOOLS_IN_A_TURN:]
    _drop_soon(loop, entries)
