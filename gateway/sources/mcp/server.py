"""The sessions with one server, each opened when it is first needed and again when it is lost."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import cachetools

from gateway.auth.issuer import Issuer
from gateway.settings.sources import Command, McpService
from gateway.sources.http_client import Client
from gateway.sources.interface import REPLACED
from gateway.sources.mcp.child import Launcher
from gateway.sources.mcp.http import HttpLink
from gateway.sources.mcp.link import Link, Refused, Unanswered
from gateway.sources.mcp.session import Listing, Session, open_session
from gateway.sources.mcp.stdio import StdioLink

T = TypeVar("T")

_LEAST_PATIENCE_SECONDS = 30
_MOST_USER_SESSIONS = 1000


class Server:
    """One server's sessions. Sources share them across a reload, so that a new policy does not restart a child."""

    def __init__(self, name: str, settings: McpService, issuer: Issuer | None) -> None:
        self.changed = asyncio.Event()
        """Set when the tools may have changed."""
        self._name, self._issuer, self._holders = name, issuer, 1
        self._transport = Launcher(settings.mcp) if isinstance(settings.mcp, Command) else Client(name, settings)
        self._patience = max(settings.timeout, _LEAST_PATIENCE_SECONDS)
        self._own = _Slot()
        self._of_users = cachetools.LRUCache[str, _Slot](_MOST_USER_SESSIONS)

    async def session(self, user_token: str | None = None) -> Session:
        """Servers tie a session to whoever opened it, so each user's token has its own. Raises Unanswered."""
        if not self._holders:
            raise Unanswered(REPLACED, final=True)
        slot = self._of_users.setdefault(user_token, _Slot()) if user_token else self._own
        return await slot.get(lambda: self._open(user_token))

    async def checked_session(self, user_token: str | None) -> Session:
        """A session known to be alive, since a write cannot be sent again if its session is gone. Raises Unanswered."""
        return (await self._with_renewal(user_token, Session.check))[0]

    async def list_tools(self) -> tuple[Session, Listing]:
        """Raises Unanswered."""
        try:
            async with asyncio.timeout(self._patience):
                return await self._with_renewal(None, Session.list_tools)
        except TimeoutError:
            raise Unanswered("did not answer in time") from None

    def share(self) -> "Server":
        self._holders += 1
        return self

    async def release(self) -> None:
        self._holders -= 1
        if not self._holders:
            try:
                await asyncio.gather(*(slot.aclose() for slot in (self._own, *self._of_users.values())))
            finally:
                if isinstance(self._transport, Client):
                    await self._transport.aclose()

    async def _with_renewal(self, user_token: str | None, use: Callable[[Session], Awaitable[T]]) -> tuple[Session, T]:
        """Use a session, and once more if that found it or its access token stale. Never for a tool's call."""
        session = None
        try:
            session = await self.session(user_token)
            return session, await use(session)
        except Unanswered as error:
            lost = session is not None and not session.link.is_open
            if not lost and not (isinstance(error, Refused) and error.is_stale):
                raise
        session = await self.session(user_token)
        return session, await use(session)

    async def _open(self, user_token: str | None) -> Session:
        transport = self._transport
        link: Link = (
            HttpLink(transport, self._issuer, user_token, self.changed.set)
            if isinstance(transport, Client)
            else StdioLink(self._name, await transport.start(), self.changed.set)
        )
        try:
            async with asyncio.timeout(self._patience):
                # No session is best over HTTP. An older child may end on a first request that it does not know.
                return await open_session(link, stateless_first=isinstance(transport, Client))
        except BaseException as error:
            await link.aclose()
            if isinstance(error, TimeoutError):
                raise Unanswered("did not answer in time", "unreachable") from None
            raise


class _Slot:
    """One session. It opens in a task of its own, which a call that runs out of time leaves to the next."""

    def __init__(self) -> None:
        self._session: Session | None = None
        self._opening: asyncio.Task[Session] | None = None

    async def get(self, opener: Callable[[], Awaitable[Session]]) -> Session:
        if self._session and self._session.link.is_open:
            return self._session
        if self._opening is None or self._opening.done():
            self._opening = asyncio.create_task(self._replace(opener))
            # Nobody may be left to take its failure.
            self._opening.add_done_callback(lambda task: task.cancelled() or task.exception())
        opening = self._opening
        await asyncio.wait([opening])
        if opening.cancelled():
            raise Unanswered("is being closed", final=True)
        return opening.result()

    async def aclose(self) -> None:
        if self._opening and self._opening.cancel():
            await asyncio.wait([self._opening])
        if self._session:
            await self._session.link.aclose()

    async def _replace(self, opener: Callable[[], Awaitable[Session]]) -> Session:
        if self._session:
            await self._session.link.aclose()
        self._session = await opener()
        return self._session
