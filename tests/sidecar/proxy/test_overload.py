"""A proxy that has too much to do, lacks open files, or is stopping."""

import asyncio
import errno
import gc

import httpx
import pytest

from sidecar.capacity.gate import Gate
from sidecar.proxy.app import Proxy
from sidecar.proxy.connections import Connections, Unreachable
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.server import SERVER_OPTIONS
from tests.sidecar.proxy.process import sidecar_process
from tests.sidecar.proxy.wire import END, OK, answering, raw_service, sent
from tests.support.shortages import no_more_files, shed_all
from tests.support.sockets import eventually, serving


def told(response):
    return response.status_code, response.headers.get("X-Agent-Sidecar"), "Retry-After" in response.headers


async def answer(head, reader, writer):
    writer.write(OK)


async def test_it_sheds_by_tenant_before_it_verifies_and_spares_probes(issuer, monkeypatch):
    async with raw_service(answer) as upstream:
        proxy = Proxy(upstream, audience="shop", jwks_url=upstream, public=["/health"])
        parties = shed_all(monkeypatch, proxy.gate)
        async with serving(proxy, **SERVER_OPTIONS) as url, httpx.AsyncClient(base_url=url, trust_env=False) as client:
            for headers in (issuer.headers("GET", "/", tenant="acme"), {"X-Agent-Context": "a.b.c"}, {}):
                assert told(await client.get("/", headers=headers)) == (503, "overloaded", True)
            assert parties == ["acme", None, None]
            assert (await client.get("/health")).text == "ok"
            assert 'verdict="overloaded"} 3.0' in (await client.get("/_sidecar/metrics")).text


@pytest.fixture
async def flooded(monkeypatch):
    """A proxy whose queue for the tenant `acme` is full, and the heads that reach its service."""
    monkeypatch.setattr(Gate, "is_shedding", True)
    monkeypatch.setattr(Gate, "sheds", lambda gate, party: party == "acme")
    async with answering(OK, heads := []) as upstream:
        proxy = Proxy(upstream, audience="shop", jwks_url=upstream, public=["/health"])
        async with serving(proxy, **SERVER_OPTIONS) as url, httpx.AsyncClient(base_url=url, trust_env=False) as client:
            yield client, heads


async def test_a_full_queue_is_refused_at_the_head_and_its_body_is_never_read_as_a_request(flooded, issuer):
    client, heads = flooded
    token = issuer.headers("POST", "/pay", tenant="acme")["X-Agent-Context"].encode()
    start, body = b"POST /pay HTTP/1.1\r\nX-Agent-Context: %b\r\n" % token, b"GET /health?in=body HTTP/1.1" + END
    sized = start + b"Content-Length: %d" % len(body) + END + body
    chunked = start + b"Transfer-Encoding: chunked" + END + b"%x\r\n%b\r\n0" % (len(body), body) + END
    async with sent(client, sized + chunked + b"GET /health HTTP/1.1\r\nConnection: close" + END) as (reader, _):
        replies = await reader.read()
    assert [reply[:3] for reply in replies.split(b"HTTP/1.1 ")[1:]] == [b"503", b"503", b"200"]
    assert [head.split()[1] for head in heads] == [b"/health"]
    assert told(refusal := await client.get("/", headers={"X-Agent-Context": token})) == (503, "overloaded", True)
    assert refusal.json()["reason"] == "overloaded"
    assert 'verdict="overloaded"} 3.0' in (await client.get("/_sidecar/metrics")).text


async def test_a_refusal_at_the_head_never_overtakes_an_earlier_reply(flooded, issuer, monkeypatch):
    client, _ = flooded
    monkeypatch.setattr(Gate, "enter", lambda gate: False)
    monkeypatch.setattr(Gate, "wait", lambda gate, party: asyncio.sleep(0, False))
    token = issuer.headers("GET", "/", tenant="acme")["X-Agent-Context"].encode()
    call = b"GET / HTTP/1.1\r\nX-Agent-Context: %b" % token + END
    async with sent(client, b"GET /health HTTP/1.1" + END + call) as (reader, _):
        assert (await reader.readuntil(b"HTTP/1.1 503")).startswith(b"HTTP/1.1 200")


async def test_a_relayed_request_leaves_nothing_for_the_garbage_collector(front):
    """Collecting such cycles took a quarter of a flooded proxy's time."""
    async with front(answering(OK), mode="optional") as client:
        gc.collect()
        gc.disable()
        try:
            assert (await client.get("/")).text == "ok"
            await eventually(lambda: not any(type(each) is Exchange for each in gc.get_objects()))
        finally:
            gc.enable()


async def test_a_key_stays_free_when_the_proxy_lacks_a_port(front, issuer, tmp_path, monkeypatch):
    async def lacking(self, protocol):
        raise Unreachable from OSError(errno.EADDRNOTAVAIL, "")

    def signed():
        return {"Idempotency-Key": "k"} | issuer.headers("POST", "/pay", [("Idempotency-Key", "k")])

    async with front(raw_service(answer), dedupe=str(tmp_path / "keys.db")) as client:
        with monkeypatch.context() as short:
            short.setattr(Connections, "connect", lacking)
            assert told(await client.post("/pay", headers=signed())) == (503, "overloaded", True)
        assert (await client.post("/pay", headers=signed())).text == "ok"


@pytest.mark.real
async def test_a_shortage_and_the_end_of_a_drain_are_worded(tmp_path, issuer):
    arrived = []

    async def handle(head, reader, writer):
        arrived.append(head)
        await (reader.read() if b"/slow" in head else answer(head, reader, writer))

    async with (
        raw_service(handle) as upstream,
        sidecar_process(tmp_path, issuer, upstream, "--drain", 0.2, "--dedupe", "keys.db") as process,
        httpx.AsyncClient(base_url=process.url, trust_env=False, timeout=30) as client,
    ):

        def pay(key, path="/pay"):
            named = {"Idempotency-Key": key}
            return client.post(path, headers=named | issuer.headers("POST", path, named.items()))

        assert (await pay("first")).text == "ok"
        with no_more_files(process.process.pid):
            assert told(await client.post("/pay", headers=issuer.headers("POST", "/pay"))) == (503, "overloaded", True)
        assert (await pay("second")).text == "ok"
        reader, writer = await asyncio.open_connection("127.0.0.1", httpx.URL(process.url).port)
        token = issuer.headers("POST", "/pay", body=b"12")["X-Agent-Context"].encode()
        writer.write(b"POST /pay HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\nX-Agent-Context: %b\r\n\r\n1" % token)
        sent = asyncio.create_task(pay("third", "/slow"))
        await eventually(lambda: len(arrived) == 3)
        assert (await process.stop()).status == 0
        assert told(await sent) == (502, "upstream_failed", False)
        assert (await reader.read()).startswith(b"HTTP/1.1 503")
        writer.close()
