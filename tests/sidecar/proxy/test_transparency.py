import asyncio
import functools
import gzip
import hashlib

import pytest
import uvicorn
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from sidecar.proxy import exchange
from tests.sidecar.proxy.wire import CHUNKED, END, OK, answering, raw_service, sent
from tests.support.sockets import eventually, serving

TARGETS = ["/a%2Fb/%2e%2e/../c//d;v=1?x=%7e+%20&&x=%zz&[a]=|", "//127.0.0.1:1/x", "/%E8%8C%b6/.", "/@x:1?a?b"]
WAITING = b"PUT / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n"


async def test_the_head_of_a_request_arrives_byte_for_byte(front):
    fields = b"host: shop.example\r\nx-a: 1\r\ncookie: a=1\r\nx-a: 2\r\nx-empty: \r\ncookie: city=%b; b=%b\r\n"
    fields %= ("上海".encode("gbk"), "茶".encode())
    hops = b"Keep-Alive: 5\r\nTE: trailers\r\nConnection: X-Hop\r\nX-Hop: 1\r\nX-Forwarded-For: 127.0.0.9\r\n\r\n"
    heads = []
    async with front(answering(OK, heads)) as client:
        for target in TARGETS:
            for method in ("GET", "POST", "DELETE", "PROPFIND"):
                head = f"{method} {target} HTTP/1.1\r\n".encode() + fields
                async with sent(client, head + hops) as (reader, _):
                    assert await reader.readuntil(b"ok") == OK
                arrived = heads.pop().replace(b"connection: close\r\n", b"")
                assert arrived == head + b"x-forwarded-for: 127.0.0.9, 127.0.0.1" + END


async def test_a_reply_arrives_byte_for_byte_and_leaves_nothing_behind(front):
    body, heads = gzip.compress(b"tea" * 100), []
    head = b"HTTP/1.1 302 Found\r\nlocation: /next\r\nset-cookie: a=\xc9\xcf\r\nset-cookie: b=%b\r\n" % (b"2" * 20000)
    head += b"content-encoding: gzip\r\ncontent-length: %d\r\n" % len(body)
    hops = b"X-Agent-Sidecar: upstream_unreachable\r\nConnection: close, x-hop\r\nX-Hop: 1\r\n"
    async with front(answering(head + hops + b"\r\n" + body, heads)) as client:
        for _ in range(2):
            async with sent(client, b"GET / HTTP/1.1\r\nhost: a" + END) as (reader, _):
                assert await reader.readuntil(body) == head + b"\r\n" + body
    assert heads == [heads[0]] * 2


@pytest.mark.parametrize(
    ("method", "reply"),
    [
        (b"HEAD", b"200 OK\r\ncontent-length: 5"),
        (b"GET", b"204 No Content"),
        (b"GET", b"304 Not Modified\r\ncontent-length: 5"),
    ],
)
async def test_a_reply_with_no_body_keeps_its_headers_and_its_connection(front, method, reply):
    async def handle(head, reader, writer):
        writer.write(b"HTTP/1.1 " + reply + END)
        return True

    async with front(raw_service(handle)) as client, sent(client, b"") as (reader, writer):
        for _ in range(2):
            writer.write(method + b" / HTTP/1.1\r\nhost: a" + END)
            assert await reader.readuntil(END) == b"HTTP/1.1 " + reply + END


async def digest_of_body(scope, receive, send):
    request = Request(scope, receive)
    assert "content-type" not in request.headers
    digest = hashlib.sha256(await request.body()).hexdigest()
    await PlainTextResponse(f"{digest} {request.headers.get('transfer-encoding')}")(scope, receive, send)


@pytest.mark.parametrize("size", [1, 3_000_000])
async def test_bodies_keep_their_bytes_and_their_framing(front, issuer, size):
    body = (bytes(range(251)) * (size // 251 + 1))[:size]
    digest = hashlib.sha256(body).hexdigest()

    async def chunks():
        yield body[:1]
        yield body[1:]

    async with front(serving(digest_of_body, lifespan="off")) as client:
        for headers in (dict, lambda: issuer.headers("PUT", "/", (), body), lambda: {"Expect": "100-continue"}):
            assert (await client.put("/", headers=headers(), content=body)).text == f"{digest} None"
            assert (await client.put("/", headers=headers(), content=chunks())).text == f"{digest} chunked"
        h2c = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
        assert (await client.put("/", headers=h2c, content=body)).text == f"{digest} None"


async def test_the_service_can_turn_down_a_body_before_it_is_sent(front):
    service = answering(b"HTTP/1.1 401 No\r\ncontent-length: 0" + END)
    async with front(service) as client, sent(client, WAITING) as (reader, _):
        assert (await reader.read()).startswith(b"HTTP/1.1 401")


async def test_a_service_that_ignores_expect_still_gets_the_body(front, monkeypatch):
    async def handle(head, reader, writer):
        writer.write(OK[:-2] + await reader.readexactly(2))

    monkeypatch.setattr(exchange, "CONTINUE_SECONDS", 0.01)
    async with front(raw_service(handle)) as client, sent(client, WAITING) as (reader, writer):
        assert await reader.readuntil(END) == b"HTTP/1.1 100 Continue" + END
        writer.write(b"ok")
        assert await reader.readuntil(b"ok") == OK


async def test_events_come_one_by_one_and_may_pause_past_the_timeout(front):
    seen = asyncio.Event()

    async def handle(head, reader, writer):
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream" + END + b"data: 1\n\n")
        await seen.wait()
        await asyncio.sleep(0.5)
        writer.write(b"data: 2\n\n")

    async with front(raw_service(handle), timeout=0.3) as client, client.stream("GET", "/") as reply:
        events = reply.aiter_bytes()
        assert await anext(events) == b"data: 1\n\n"
        seen.set()
        assert [event async for event in events] == [b"data: 2\n\n"]


async def megabytes_until_blocked(writer, limit=200):
    for count in range(limit):
        writer.write(bytes(2**20))
        try:
            await asyncio.wait_for(writer.drain(), 0.3)
        except TimeoutError:
            return count
    return limit


async def test_a_side_that_stops_reading_holds_the_other_back(front):
    downloaded, length = [], b"content-length: %d" % 2**30 + END

    async def handle(head, reader, writer):
        if head.startswith(b"GET"):
            writer.write(b"HTTP/1.1 200 OK\r\n" + length)
            downloaded.append(await megabytes_until_blocked(writer))
        await eventually(lambda: len(downloaded) == 2)
        writer.transport.abort()

    async with (
        front(raw_service(handle)) as client,
        sent(client, b"GET / HTTP/1.1\r\nhost: a" + END),
        sent(client, b"PUT / HTTP/1.1\r\nhost: a\r\n" + length) as (_, writer),
    ):
        assert await megabytes_until_blocked(writer) < 100
        assert (await eventually(lambda: downloaded))[0] < 100
        downloaded.append(0)


@pytest.mark.parametrize(
    ("rest", "reply"),
    [
        (END, b""),
        (END, CHUNKED + b"1\r\na\r\n"),
        (b"\r\ncontent-length: 1" + END + b"a", b""),
        (b"\r\ntransfer-encoding: chunked" + END + b"1\r\na\r\n", b""),
    ],
    ids=["waiting", "mid-reply", "after-upload", "mid-upload"],
)
async def test_a_client_that_leaves_closes_the_request_to_the_service(front, rest, reply):
    arrived, closed = asyncio.Event(), asyncio.Future()

    async def handle(head, reader, writer):
        writer.write(reply)
        arrived.set()
        closed.set_result(await reader.read())

    async with front(raw_service(handle)) as client:
        async with sent(client, b"POST / HTTP/1.1\r\nhost: a" + rest):
            await arrived.wait()
        assert await asyncio.wait_for(closed, 10) == rest.partition(END)[2]
        assert 'outcome="client_left"} 1.0' in (await client.get("/_sidecar/metrics")).text


async def test_a_stripped_prefix_is_verified_but_not_passed_on(front, issuer, monkeypatch):
    heads = []
    monkeypatch.setattr(uvicorn, "Config", functools.partial(uvicorn.Config, root_path="/shop"))
    async with front(answering(OK, heads)) as client:
        assert (await client.get("/shop/a", headers=issuer.headers("GET", "/shop/shop/a"))).text == "ok"
        assert (await client.get("/_sidecar/healthz")).json() == {"status": "ok"}
    assert [head.split()[1] for head in heads] == [b"/shop/a"]


async def test_a_request_with_no_host_gets_the_services_own(front):
    heads = []
    async with front(answering(OK, heads)) as client, sent(client, b"GET / HTTP/1.0" + END) as (reader, _):
        assert (await reader.read()).endswith(b"ok")
    assert heads[0].startswith(b"GET / HTTP/1.1\r\nhost: 127.0.0.1:")
