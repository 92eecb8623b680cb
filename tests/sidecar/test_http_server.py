"""The limits on a client, in the protocol that the proxy and the gateway share."""

import asyncio
import contextlib

import pytest
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, StreamingResponse

from sidecar.http_server import MAX_HEAD_BYTES, MAX_HEADERS, MAX_TARGET_BYTES, BoundedHttp
from tests.support.sockets import serving

GET = b"GET / HTTP/1.1\r\n"
POST = b"POST / HTTP/1.1\r\ncontent-length: 4\r\n"


class Impatient(BoundedHttp):
    client_timeout = 0.3


@contextlib.asynccontextmanager
async def connection(protocol=BoundedHttp):
    left = asyncio.Event()

    async def endless():
        for _ in range(2000):
            yield bytes(65536)
            await asyncio.sleep(0)

    async def app(scope, receive, send):
        if scope["path"] == "/late":
            await asyncio.sleep(0.5)
        with contextlib.suppress(ClientDisconnect):
            body = b"" if scope["path"] == "/unread" else await Request(scope, receive).body()
            reply = StreamingResponse(endless()) if scope["path"] == "/stream" else PlainTextResponse(body)
            await reply(scope, receive, send)
        left.set()

    async with serving(app, lifespan="off", http=protocol) as url, asyncio.timeout(15):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        try:
            yield reader, writer, left
        finally:
            writer.transport.abort()


def head_of(size):
    return (GET + b"cookie: ").ljust(size - 4, b"a") + b"\r\n\r\n"


def target_of(size):
    return b"GET %b HTTP/1.1\r\n\r\n" % b"/?".ljust(size, b"a")


HEADS = {
    "largest head": (head_of(MAX_HEAD_BYTES), 200),
    "a byte more": (head_of(MAX_HEAD_BYTES + 1), 431),
    "endless header": (head_of(4_000_000)[:-4], 431),
    "longest target": (target_of(MAX_TARGET_BYTES), 200),
    "longer target": (target_of(MAX_TARGET_BYTES + 1), 414),
    "endless target": (target_of(4_000_000)[:-20], 414),
    "most headers": (GET + b"a: b\r\n" * MAX_HEADERS + b"\r\n", 200),
    "a header more": (GET + b"a: b\r\n" * (MAX_HEADERS + 1) + b"\r\n", 431),
    "endless trailer": (
        b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n0\r\na: ".ljust(2 * MAX_HEAD_BYTES, b"a"),
        431,
    ),
}


@pytest.mark.parametrize("name", HEADS)
async def test_a_head_is_judged_at_its_limits(name):
    async with connection() as (reader, writer, _):
        writer.write(HEADS[name][0])
        assert int((await reader.readline()).split()[1]) == HEADS[name][1]


async def test_bodies_and_earlier_heads_do_not_count():
    async with connection() as (reader, writer, _):
        for _ in range(3):
            writer.write(
                b"POST / HTTP/1.1\r\ncontent-length: 500000\r\na: %b\r\n\r\n" % (b"a" * 100_000) + bytes(500_000)
            )
            assert b" 200 " in await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(500_000)


@pytest.mark.parametrize(("sent", "start"), [(b"", b""), (GET, b"HTTP/1.1 408"), (POST + b"\r\nab", b"HTTP/1.1 408")])
async def test_a_client_that_stalls_is_closed(sent, start):
    async with connection(Impatient) as (reader, writer, _):
        writer.write(sent)
        assert (await reader.read())[:12] == start


async def test_a_client_that_waits_for_us_or_is_idle_has_not_stalled():
    async with connection(Impatient) as (reader, writer, _):
        writer.write(POST.replace(b"/", b"/late", 1) + b"expect: 100-continue\r\n\r\n")
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        writer.write(b"abcd")
        await reader.readuntil(b"abcd")
        await asyncio.sleep(0.5)
        writer.write(GET + b"\r\n")
        assert b" 200 " in await reader.readline()


async def test_a_client_that_stops_reading_is_dropped():
    async with connection(Impatient) as (_, writer, left):
        writer.write(b"GET /stream HTTP/1.1\r\n\r\n")
        await left.wait()


async def test_the_connection_ends_if_a_body_was_never_asked_for():
    async with connection() as (reader, writer, _):
        writer.write(POST.replace(b"/", b"/unread", 1) + b"expect: 100-continue\r\n\r\n")
        assert (await reader.read()).startswith(b"HTTP/1.1 200")
