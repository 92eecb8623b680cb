"""ASGI apps on real loopback sockets."""

import asyncio
import contextlib
import socket

import uvicorn


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()

    async def main_loop(self):
        # The usual loop looks ten times a second, which adds up over hundreds of servers.
        await self.on_tick(0)
        while not self.should_exit:
            await asyncio.sleep(0.005)


@contextlib.asynccontextmanager
async def serving(app, port=0, lifespan="auto", **options):
    """Run `app` in the test's own event loop, and yield its URL."""
    config = uvicorn.Config(
        app, host="127.0.0.1", port=port, log_config=None, lifespan=lifespan, timeout_graceful_shutdown=1, **options
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve())
    while not server.started:
        if task.done():
            await task
            raise RuntimeError("the server did not start")
        await asyncio.sleep(0.005)
    try:
        yield f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"
    finally:
        server.should_exit = True
        await task


async def eventually(check, seconds=10):
    """Wait until `check()`, plain or async, is true, and return its value."""
    async with asyncio.timeout(seconds):
        while True:
            value = check()
            if value := (await value if asyncio.iscoroutine(value) else value):
                return value
            await asyncio.sleep(0.02)
