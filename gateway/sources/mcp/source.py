"""Follows one MCP server's tools."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator
from dataclasses import replace
from pathlib import Path

from gateway.auth.issuer import Issuer
from gateway.domain.resilience import backoff
from gateway.settings.sources import Command, McpService
from gateway.sources.following import Follower
from gateway.sources.interface import Snapshot, Tool, ToolSource
from gateway.sources.mcp.link import Unanswered
from gateway.sources.mcp.listing import snapshot_of
from gateway.sources.mcp.server import Server
from gateway.sources.mcp.session import Listing, Session
from gateway.sources.mcp.tool import McpTool, Service

_LATEST_RECONNECT_SECONDS = 5
_SHORTEST_PAUSE_SECONDS = 0.1
_STEADY_SECONDS = 10


class Source:
    """The `ToolSource` of an MCP server."""

    def __init__(self, name: str, settings: McpService, issuer: Issuer | None, cache: Path | None) -> None:
        self._service = Service(name, settings, Server(name, settings, issuer))
        self._follower = Follower(name, Listing, self._build, cache, self._service.identity)
        self._is_closed = False

    def watch(self) -> AsyncGenerator[Snapshot]:
        return self._follower.snapshots(self._readings())

    async def inherit(self, previous: ToolSource) -> Snapshot | None:
        mcp = self._service.settings.mcp
        if not isinstance(previous, Source) or previous._service.settings.mcp != mcp:
            return None
        if (listing := previous._follower.last_good) is None:
            return None
        if isinstance(mcp, Command):
            unused = self._service.server
            self._service = replace(self._service, server=previous._service.server.share())
            await unused.release()
        return await self._follower.inherit(listing)

    def adopt(self, tool: Tool) -> Tool:
        assert isinstance(tool, McpTool)
        return replace(tool, service=self._service)

    async def aclose(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            await self._service.server.release()

    def _build(self, listing: Listing) -> Snapshot:
        return snapshot_of(listing, self._service)

    async def _readings(self) -> AsyncGenerator[Listing | str]:
        """The server is asked at each poll, and as soon as it tells of a change."""
        server, poll = self._service.server, self._service.settings.poll
        failures = 0
        async with contextlib.aclosing(_Listener(server, poll)) as listener:
            while True:
                server.changed.clear()
                try:
                    session, listing = await server.list_tools()
                except Unanswered as error:
                    yield f"The MCP server of {self._service.name} {error}."
                    await asyncio.sleep(backoff(failures, cap=min(poll, _LATEST_RECONNECT_SECONDS)))
                    failures += 1
                    continue
                yield listing
                failures = 0
                listener.follow(session)
                # A server that tells of changes without end is still asked only so often.
                await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(poll):
                        await server.changed.wait()


class _Listener:
    """Listens for changes on the latest session, and has the tools read again when it loses the server."""

    def __init__(self, server: Server, poll: float) -> None:
        self._server, self._poll = server, poll
        self._session: Session | None = None
        self._task: asyncio.Task[None] | None = None
        self._short_streams = 0

    def follow(self, session: Session) -> None:
        if self._task is None or self._task.done() or session is not self._session:
            if self._task:
                self._task.cancel()
            self._session, self._task = session, asyncio.create_task(self._listen(session))

    async def aclose(self) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task])

    async def _listen(self, session: Session) -> None:
        started = time.monotonic()
        with contextlib.suppress(Unanswered):
            await session.listen()
        # Where the server offers no stream, the pause soon grows to `poll`.
        self._short_streams = self._short_streams + 1 if time.monotonic() - started < _STEADY_SECONDS else 0
        await asyncio.sleep(backoff(self._short_streams, base=_SHORTEST_PAUSE_SECONDS, cap=self._poll))
        self._server.changed.set()
