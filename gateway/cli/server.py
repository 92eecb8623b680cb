"""Running the gateway's app on a socket, from start-up checks to a drained shutdown."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gateway.app.gateway import Gateway
from gateway.app.settings_file import settings_faults
from gateway.settings.base import SettingsError
from sidecar.capacity.accepting import AcceptingServer
from sidecar.http_server import BoundedHttp


class _Server(AcceptingServer):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The command handles signals, as it may run two servers.


def run(main: Coroutine[Any, Any, int]) -> int:
    with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
        return runner.run(main)


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else str(error)
        raise SettingsError(
            f"cannot listen on {host} port {port}: {cause.rstrip('.')}. Choose another with --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _closing_after(stop: asyncio.Event, app: ASGIApp) -> ASGIApp:
    """A connection that is kept open would bring its client back here, whatever the load balancer has been told."""

    async def closing(scope: Scope, receive: Receive, send: Send) -> None:
        async def marking(message: Message) -> None:
            if stop.is_set() and message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), (b"connection", b"close")]}
            await send(message)

        await app(scope, receive, marking)

    return closing


@contextlib.asynccontextmanager
async def serving(app: ASGIApp, *listeners: socket.socket, stop: asyncio.Event | None = None) -> AsyncIterator[None]:
    """Once `stop` is set, each reply ends its connection."""
    config = uvicorn.Config(
        _closing_after(stop, app) if stop else app,
        http=BoundedHttp,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve(list(listeners)))
    try:
        yield
    finally:
        server.should_exit = True
        await task


async def check_start(gateway: Gateway) -> None:
    """Once every source has been tried, raise for settings that do not fit the documents."""
    registry = gateway.registry
    await registry.until_ready()
    if faults := settings_faults(gateway.settings, registry.catalog):
        raise SettingsError(faults)
