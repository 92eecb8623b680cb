"""Makes a server on loopback seem far away: python -m benchmarks.capacity.relay PORT SERVER_PORT SECONDS"""

import asyncio
import collections
import socket
import sys
from functools import partial
from typing import cast

import uvloop


class _End(asyncio.Protocol):
    """Passes what it receives to the other end, in order, after a delay."""

    def __init__(self, delay: float, other: "_End | None" = None) -> None:
        self.other = other or self
        self._delay, self._held = delay, collections.deque[bytes]()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._held.append(data)
        if self._delay:
            asyncio.get_running_loop().call_later(self._delay, self._pass_on)
        else:
            self._pass_on()

    def connection_lost(self, error: Exception | None) -> None:
        self.other.transport.close()

    def _pass_on(self) -> None:
        data = self._held.popleft()
        if not self.other.transport.is_closing():
            self.other.transport.write(data)


async def main(listener: socket.socket, server_port: int, seconds: float) -> None:
    loop = asyncio.get_running_loop()
    listener.setblocking(False)
    while True:
        client, _ = await loop.sock_accept(listener)
        # The whole round trip is spent on the way back, which takes one timer and not two.
        _, far = await loop.create_connection(partial(_End, seconds), "127.0.0.1", server_port)
        _, far.other = await loop.connect_accepted_socket(partial(_End, 0, far), client)


if __name__ == "__main__":
    uvloop.run(main(socket.create_server(("127.0.0.1", int(sys.argv[1]))), int(sys.argv[2]), float(sys.argv[3])))
