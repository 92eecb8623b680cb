"""A bank that speaks MCP and records its writes, over HTTP or as a child process."""

import asyncio
import contextlib
import json
import sys
import tempfile
import uuid
from pathlib import Path
from types import SimpleNamespace

from aiohttp import web

from tests.support import mcp_teller
from tests.support.sockets import eventually

TEXT = {"type": "string"}


def listed(name, properties=None, required=(), reads=False, **more):
    schema = {"type": "object", "properties": properties or {}, "required": list(required)}
    hints = {"readOnlyHint": reads}
    return {"name": name, "description": f"The bank's {name}.", "inputSchema": schema, "annotations": hints, **more}


def pay(**more):
    return listed("pay", {"to": TEXT, "amount": {"type": "number"}, "account": TEXT, **more}, ["to"])


GET_ACCOUNT = listed("get_account", {"id": TEXT}, ["id"], reads=True)
RECITE = listed("recite", {"members": TEXT, "fill": {"type": "integer"}, "after": {"type": "number"}}, ["members"])
"""Replies with `members` as JSON-RPC text, in which TOKEN is the signed context and FILL is `fill` letters."""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


class _Bank:
    def __init__(self, folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="mcp-bank-", dir=folder))
        self.offer(pay(), GET_ACCOUNT)

    def offer(self, *tools):
        (self.folder / "draft").write_text(json.dumps(tools))
        (self.folder / "draft").replace(self.folder / "tools")

    async def change(self):
        self.offer(pay(memo=TEXT), GET_ACCOUNT)

    def writes(self):
        return [SimpleNamespace(**write) for write in self.recorded("writes")]

    def received(self, method):
        """The text of each such message."""
        return [raw for raw in self.recorded("messages") if json.loads(raw).get("method") == method]

    def recorded(self, name):
        file = self.folder / name
        return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


class StdioBank(_Bank):
    @property
    def settings(self):
        command = [sys.executable, "-I", "-S", mcp_teller.__file__, str(self.folder)]
        return {"mcp": {"command": command}, "trust_read_only_hint": True}

    async def stop(self):
        (self.folder / "stopped").touch()
        await eventually(lambda: not any(map(is_running, self.recorded("starts"))))


class HttpBank(_Bank):
    """It keeps sessions, and answers calls as streams."""

    def __init__(self, folder):
        self.url, self.sessions, self.requests = None, set(), []
        self.intercept = None
        """An async function of a call's request. A response that it gives is sent in place of the bank's."""
        self.has_stream = True
        self._streams, self._runner = [], None
        super().__init__(folder)

    @property
    def settings(self):
        return {"mcp": self.url, "trust_read_only_hint": True}

    def offer(self, *tools):
        super().offer(*tools)
        for stream in self._streams:
            stream.put_nowait(json.dumps(mcp_teller.CHANGED))

    async def start(self, port=0, tls=None):
        app = web.Application()
        app.router.add_route("*", "/mcp", self._serve)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", port, ssl_context=tls).start()
        self.port = self._runner.addresses[0][1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/mcp"

    async def stop(self):
        self.sessions.clear()
        if runner := self._runner:
            self._runner = None
            await runner.cleanup()

    async def _serve(self, request):
        raw, session = await request.text(), request.headers.get("Mcp-Session-Id")
        method = json.loads(raw).get("method") if raw else request.method
        self.requests.append(SimpleNamespace(method=method, headers=request.headers, query=request.query))
        if method == "initialize":
            self.sessions.add(session := uuid.uuid4().hex)
        elif session not in self.sessions:
            return web.Response(status=404 if session else 400)
        if method == "DELETE":
            self.sessions.remove(session)
            return web.Response()
        if method == "GET":
            return await self._stream(request) if self.has_stream else web.Response(status=405)
        if method == "tools/call" and self.intercept and (response := await self.intercept(request)) is not None:
            return response
        try:
            reply = await asyncio.to_thread(mcp_teller.answer, self.folder, raw, request.headers.get("X-Agent-Context"))
        except mcp_teller.Vanish:
            request.transport.abort()
            return web.Response()
        if method == "tools/call":
            return web.Response(text=f"data: {reply}\n\n", content_type="text/event-stream")
        headers = {"Mcp-Session-Id": session}
        return web.json_response(text=reply, headers=headers) if reply else web.Response(status=202)

    async def _stream(self, request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        self._streams.append(events := asyncio.Queue())
        await response.prepare(request)
        while True:
            await response.write(f"data: {await events.get()}\n\n".encode())


@contextlib.asynccontextmanager
async def http_bank(folder, tls=None):
    bank = HttpBank(folder)
    await bank.start(tls=tls)
    try:
        yield bank
    finally:
        await bank.stop()


@contextlib.asynccontextmanager
async def stdio_bank(folder):
    bank = StdioBank(folder)
    try:
        yield bank
    finally:
        await bank.stop()
