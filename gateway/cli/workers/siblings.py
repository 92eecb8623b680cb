"""What makes several workers answer as one gateway: an MCP session's requests reach its worker, and metrics add up."""

import asyncio
import contextlib
import json
import re
import socket
from collections.abc import AsyncIterator, Callable

from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from yarl import URL

from gateway.api.app import App
from gateway.app.metrics import Metrics
from gateway.cli import server
from gateway.cli.workers.totals import MetricFiles
from gateway.cli.workers.worker import Worker, socket_path
from sidecar.proxy.connections import Connections, P, Unreachable
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.headers import request_headers

_SESSION = b"mcp-session-id"
_PEER = b"x-toolway-peer"
_SAVE = "/save-metrics"
_SAVE_SECONDS = 10
_SCRAPE_SECONDS = 2
_SILENCE_SECONDS = 24 * 3600  # A call has its own timeout, and a client that hangs up ends the relay.


@contextlib.asynccontextmanager
async def serving_as(worker: Worker, app: App, listener: socket.socket, stop: asyncio.Event) -> AsyncIterator[None]:
    siblings = _Siblings(app, (await app.open()).metrics, worker)
    saving = asyncio.create_task(siblings.keep_saving_metrics())
    try:
        async with server.serving(siblings, listener, worker.private, stop=stop):
            worker.pipe.send("serving")
            yield
    finally:
        saving.cancel()
        await siblings.save_metrics()


class _ToSibling(Connections):
    def __init__(self, path: str) -> None:
        super().__init__(URL("http://localhost"), _SILENCE_SECONDS)
        self.path = path

    async def connect(self, protocol: Callable[[], P]) -> P:
        try:
            return (await asyncio.get_running_loop().create_unix_connection(protocol, self.path))[1]
        except OSError as error:
            raise Unreachable from error


class _Siblings:
    """The ASGI app of one worker. It puts the worker's number before the id of each session that it opens."""

    def __init__(self, app: ASGIApp, metrics: Metrics, worker: Worker) -> None:
        self._app, self._number = app, worker.number
        self._files = MetricFiles(worker.folder, worker.number, metrics.collect)
        others = (number for number in range(worker.count) if number != worker.number)
        self._others = {number: _ToSibling(socket_path(worker.folder, number)) for number in others}
        metrics.of_workers = self._summed_metrics
        if worker.is_replacement:
            metrics.worker_restarts.inc()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_from_sibling = scope["server"][1] is None
        if is_from_sibling and scope["path"] == _SAVE:
            await self.save_metrics()
            await Response()(scope, receive, send)
        elif scope["path"] in ("/mcp", "/mcp/"):
            if is_from_sibling:
                scope["client"], scope["scheme"] = json.loads(dict(scope["headers"])[_PEER])
            await self._serve_mcp(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    async def save_metrics(self) -> None:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(self._files.save)

    async def keep_saving_metrics(self) -> None:
        """So that a worker which dies between two scrapes takes little with it."""
        while True:
            await self.save_metrics()
            await asyncio.sleep(_SAVE_SECONDS)

    async def _serve_mcp(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_numbered(message: Message) -> None:
            if message["type"] == "http.response.start":
                number = b"%d-" % self._number
                message["headers"] = [
                    (name, number + it if name == _SESSION else it) for name, it in message["headers"]
                ]
            await send(message)

        if numbered := re.fullmatch(rb"(\d{1,4})-(.+)", dict(scope["headers"]).get(_SESSION, b"")):
            if owner := self._others.get(int(numbered[1])):
                await _relay(owner, scope, receive, send)
                return
            scope["headers"] = [(name, numbered[2] if name == _SESSION else it) for name, it in scope["headers"]]
        await self._app(scope, receive, send_numbered)

    async def _summed_metrics(self) -> bytes:
        asked = asyncio.gather(*(_ask_to_save(each.path) for each in self._others.values()))
        _, answered = await asyncio.gather(self.save_metrics(), asked)
        self._files.silent = answered.count(False)
        return await asyncio.to_thread(self._files.text)


async def _relay(owner: Connections, scope: Scope, receive: Receive, send: Send) -> None:
    async def send_undated(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [pair for pair in message["headers"] if pair[0] != b"date"]  # Our server adds one.
        await send(message)

    headers = [pair for pair in request_headers(scope, None, b"") if pair[0] != _PEER]
    headers.append((_PEER, json.dumps([scope["client"], scope["scheme"]]).encode()))
    await Exchange(scope, receive, send_undated, owner).run(scope["raw_path"] + b"?" + scope["query_string"], headers)


async def _ask_to_save(path: str) -> bool:
    """Whether the worker answered in time. One that did not counts with what it saved last."""
    with contextlib.suppress(OSError):
        async with asyncio.timeout(_SCRAPE_SECONDS):
            reader, writer = await asyncio.open_unix_connection(path)
            with contextlib.closing(writer):
                writer.write(f"GET {_SAVE} HTTP/1.0\r\n\r\n".encode())
                return bool(await reader.read())
    return False
