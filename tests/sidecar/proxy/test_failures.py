import asyncio
import contextlib

import httpx
import pytest
from starlette.responses import PlainTextResponse

from sidecar.proxy import connections
from sidecar.proxy.headers import written_head
from tests.sidecar.proxy.wire import CHUNKED, END, OK, answering, raw_service, sent
from tests.support.certificates import self_signed
from tests.support.sockets import free_port, serving


def verdict(reply):
    return reply.status_code, reply.headers.get("x-agent-sidecar")


async def test_no_connection_means_that_nothing_was_sent(front, issuer):
    async with front(contextlib.nullcontext(f"http://127.0.0.1:{free_port()}")) as client:
        reply = await client.post("/", headers=issuer.headers("POST", "/", (), b"{}"), content=b"{}")
    assert verdict(reply) == (503, "upstream_unreachable")


@pytest.mark.parametrize("reply", [b"", b"not HTTP" + END, OK[:20], b"HTTP/1.1 999 What" + END])
async def test_a_request_with_no_usable_reply_is_sent_once_and_left_in_doubt(front, reply):
    heads = []
    async with front(answering(reply, heads)) as client:
        for method in ("PUT", "DELETE", "POST", "GET"):
            assert verdict(await client.request(method, "/")) == (502, "upstream_failed")
    assert len(heads) == 4


async def test_a_kept_connection_that_drops_causes_no_silent_resend(front):
    heads = []

    async def handle(head, reader, writer):
        heads.append(head)
        if len(heads) == 1:
            writer.write(OK)
        return len(heads) == 1

    async with front(raw_service(handle)) as client:
        assert [(await client.get("/")).status_code for _ in range(2)] == [200, 502]
    assert len(heads) == 2


@pytest.mark.parametrize("size", [0, 30_000_000], ids=["never-answers", "never-reads"])
async def test_a_silent_service_times_out(front, size):
    request = b"PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: %d" % size + END + bytes(size)
    async with front(raw_service(lambda *_: asyncio.Future()), timeout=0.1) as client, sent(client, request) as ends:
        head = await ends[0].readuntil(END)
    assert head.startswith(b"HTTP/1.1 502") and b"x-agent-sidecar: upstream_failed" in head


@pytest.mark.parametrize("start", [OK[:-1], CHUNKED + b"1\r\na\r\n"])
@pytest.mark.parametrize("silent", [False, True])
async def test_a_reply_that_breaks_off_does_not_look_complete(front, start, silent):
    async def handle(head, reader, writer):
        writer.write(start)
        await asyncio.sleep(60 if silent else 0.02)

    async with front(raw_service(handle), timeout=0.3) as client:
        with pytest.raises(httpx.RemoteProtocolError, match="without sending complete"):
            await client.get("/")
        assert 'outcome="broke_off"} 1.0' in (await client.get("/_sidecar/metrics")).text


async def test_reads_share_a_connection_and_each_write_has_its_own(front, issuer):
    connections = []

    async def handle(head, reader, writer):
        connections.append(writer)
        writer.write(OK)
        return True

    async with front(raw_service(handle)) as client:
        for method, key in [("GET", {})] * 2 + [("POST", {}), ("PUT", {}), ("GET", {"Idempotency-Key": "k"})]:
            reply = await client.request(method, "/", headers=key | issuer.headers(method, "/", key.items()))
            assert reply.text == "ok"
    assert [connections.index(each) for each in connections] == [0, 0, 2, 3, 4]


@pytest.mark.parametrize("extra", [OK.replace(b"ok", b"no"), b"junk" + END])
async def test_what_a_service_sends_unasked_never_becomes_the_next_reply(front, extra):
    async def handle(head, reader, writer):
        writer.write(OK)
        await asyncio.sleep(0.01)
        writer.write(extra)
        sent_extra.set()
        return True

    sent_extra = asyncio.Event()
    async with front(raw_service(handle)) as client:
        assert (await client.get("/")).text == "ok"
        await sent_extra.wait()
        assert (await client.get("/")).text == "ok"


async def test_an_idle_connection_is_closed(front, monkeypatch):
    async def handle(head, reader, writer):
        writer.write(OK)
        rest.set_result(await reader.read())

    monkeypatch.setattr(connections, "KEEP_ALIVE_SECONDS", 0.05)
    rest = asyncio.Future()
    async with front(raw_service(handle)) as client:
        assert (await client.get("/")).text == "ok"
        assert await asyncio.wait_for(rest, 10) == b""


@pytest.mark.parametrize(("then", "status"), [(OK, 200), (b"", 502)])
async def test_an_interim_reply_is_passed_over_and_does_not_stop_the_clock(front, then, status):
    async def handle(head, reader, writer):
        writer.write(b"HTTP/1.1 103 Early Hints" + END + then)
        return True

    async with front(raw_service(handle), timeout=0.3) as client:
        assert (await client.get("/")).status_code == status


@pytest.mark.parametrize(("trusted", "expected"), [(True, (200, None)), (False, (503, "upstream_unreachable"))])
async def test_a_service_over_tls_needs_a_trusted_certificate(front, tmp_path, monkeypatch, trusted, expected):
    @contextlib.asynccontextmanager
    async def service():
        async with serving(PlainTextResponse("ok"), lifespan="off", ssl_certfile=certificate) as url:
            yield url.replace("http:", "https:")

    certificate = self_signed(tmp_path, "service.pem")
    monkeypatch.setenv("SSL_CERT_FILE", certificate if trusted else self_signed(tmp_path, "other.pem"))
    async with front(service()) as client:
        assert verdict(await client.get("/")) == expected


@pytest.mark.parametrize("text", [b"a\r\nb: c", b"a\nb", b"a\rb"])
def test_a_line_break_cannot_be_written_into_a_head(text):
    for target, headers in [(text, []), (b"/", [(text, b"1")]), (b"/", [(b"a", text)])]:
        with pytest.raises(ValueError, match="line break"):
            written_head("GET", target, headers, chunked=False, closing=False)


@pytest.mark.parametrize("expect", [b"", b"expect: 100-continue\r\n"])
async def test_a_declared_body_over_the_limit_is_refused_before_it_is_sent(front, issuer, expect):
    head = b"POST / HTTP/1.1\r\ncontent-length: 1000000000\r\nx-agent-context: %b\r\n" % issuer.token("POST").encode()
    async with front(answering(OK, heads := [])) as client, sent(client, head + expect + b"\r\n") as (reader, _):
        assert (await reader.readline()).startswith(b"HTTP/1.1 413")
    assert not heads


async def test_signed_bodies_share_a_budget_that_small_ones_pass(front, issuer, monkeypatch):
    monkeypatch.setattr("sidecar.request._ROOM_SECONDS", 0.05)
    arrived, gate = asyncio.Queue(), asyncio.Event()

    async def handle(head, reader, writer):
        if head.startswith(b"POST /large"):
            arrived.put_nowait(await reader.readexactly(2**19))
            await gate.wait()
        writer.write(OK)

    def post(target="/large", body=bytes(2**19)):
        return client.post(target, content=body, headers=issuer.headers("POST", target, (), body))

    async with front(raw_service(handle), max_body_bytes=2**19) as client, asyncio.timeout(15):
        held = []
        for _ in range(5):
            held.append(asyncio.create_task(post()))
            await arrived.get()
        assert [verdict(await post()), verdict(await post("/", b""))] == [(503, "overloaded"), (200, None)]
        gate.set()
        assert [(await each).status_code for each in (*held, post())] == [200] * 6
