"""A uvicorn server that keeps accepting under load."""

import asyncio
import logging
import socket

import uvicorn

from sidecar.capacity.shortage import raise_file_limit, shortage_in

logger = logging.getLogger("sidecar.capacity")

_ACCEPTED_IN_A_TURN = 128
_PAUSE_SECONDS = 0.1


class AcceptingServer(uvicorn.Server):
    """Accepts on the sockets that it is given, many connections at a time.

    uvloop takes one in each turn of the loop, so on a full core a probe would wait behind every other arrival. Out of
    open files, it also drops those who wait. Here they stay in the kernel's queue until a file is free.
    """

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._opening: set[asyncio.Task[None]] = set()
        self._is_short = False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        raise_file_limit()
        await super().startup([])
        for listener in sockets or ():
            listener.setblocking(False)
            listener.listen(self.config.backlog)
            self._listen(listener)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for listener in sockets or ():
            asyncio.get_running_loop().remove_reader(listener.fileno())
            listener.close()
        await asyncio.gather(*self._opening)
        await super().shutdown()

    def _listen(self, listener: socket.socket) -> None:
        if listener.fileno() >= 0:
            asyncio.get_running_loop().add_reader(listener.fileno(), self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        for _ in range(_ACCEPTED_IN_A_TURN):
            try:
                connection, _address = listener.accept()
            except OSError as error:
                lack = shortage_in(error)
                if lack and not self._is_short:
                    logger.warning("New connections must wait, as this process %s", lack)
                if lack:
                    loop.remove_reader(listener.fileno())
                    loop.call_later(_PAUSE_SECONDS, self._listen, listener)
                self._is_short = bool(lack)
                return
            task = loop.create_task(self._open(connection))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _open(self, connection: socket.socket) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(self._protocol, connection)
        except OSError:
            connection.close()

    def _protocol(self) -> asyncio.Protocol:
        parts = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
        return self.config.http_protocol_class(**parts)
