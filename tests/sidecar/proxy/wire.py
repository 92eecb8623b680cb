"""Clients and services that speak raw bytes, so that no library tidies what a test sends or sees."""

import asyncio
import contextlib

import httpx

from sidecar.proxy.app import Proxy
from sidecar.proxy.server import SERVER_OPTIONS
from tests.support.sockets import serving

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
END = b"\r\n\r\n"


@contextlib.asynccontextmanager
async def proxying(upstream, **options):
    async with (
        serving(Proxy(upstream, audience="shop", **options), **SERVER_OPTIONS) as url,
        httpx.AsyncClient(base_url=url, verify=False, trust_env=False) as client,
    ):
        yield client


@contextlib.asynccontextmanager
async def raw_service(handle):
    """Call `handle(head, reader, writer)` for each request. The connection is kept if it returns true."""
    tasks = []

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(EOFError, ConnectionError, asyncio.CancelledError):
            while await handle(await reader.readuntil(END), reader, writer):
                pass

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        try:
            yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            for task in tasks:
                task.cancel()


def answering(reply, heads=None):
    async def handle(head, reader, writer):
        if heads is not None:
            heads.append(head)
        writer.write(reply)

    return raw_service(handle)


@contextlib.asynccontextmanager
async def sent(client, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
    try:
        writer.write(request)
        async with asyncio.timeout(15):
            yield reader, writer
    finally:
        writer.transport.abort()
