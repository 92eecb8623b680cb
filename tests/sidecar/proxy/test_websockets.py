import asyncio
import contextlib
import json

import pytest
import websockets

from tests.sidecar.proxy.wire import END, answering, raw_service, sent
from tests.support.sockets import free_port

HANDSHAKE = b"GET / HTTP/1.1\r\nhost: shop\r\nconnection: upgrade\r\nupgrade: websocket\r\n"
HANDSHAKE += b"sec-websocket-version: 13\r\nsec-websocket-key: " + b"A" * 22 + b"==\r\n"


def connect(client, target="/", **options):
    return websockets.connect(f"ws://127.0.0.1:{client.base_url.port}{target}", proxy=None, **options)


@contextlib.asynccontextmanager
async def echo_service(ended):
    async def handle(socket):
        with contextlib.suppress(websockets.ConnectionClosed):
            async for message in socket:
                if message == "close":
                    await socket.close(4001, "再见")
                elif message[:5] == "send ":
                    await socket.send(message_of(*json.loads(message[5:])))
                elif message == "drop":
                    socket.transport.abort()
                else:
                    await socket.send(message)
        await socket.wait_closed()
        ended.put_nowait(socket)

    def set_cookie(socket, request, reply):
        reply.headers["Set-Cookie"] = "a=1"

    def last_offered(socket, offered):
        return offered[-1] if offered else None

    options = {"select_subprotocol": last_offered, "process_response": set_cookie}
    async with websockets.serve(handle, "127.0.0.1", 0, max_size=None, **options) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def test_the_handshake_the_messages_and_the_clients_close_pass(front):
    ended, headers = asyncio.Queue(), [("X-A", "1"), ("x-a", "2"), ("X-Agent-User", "admin")]
    async with front(echo_service(ended)) as client:
        async with connect(client, "/a%2Fb?x=%7e", subprotocols=["v1", "v2"], additional_headers=headers) as socket:
            assert (socket.subprotocol, socket.response.headers["Set-Cookie"]) == ("v2", "a=1")
            for message in ("茶", "", b"", bytes(500_000)):
                await socket.send(message)
                assert await socket.recv() == message
            await socket.close(4000, "done")
        far = await asyncio.wait_for(ended.get(), 10)
    assert (far.close_code, far.close_reason, far.request.path) == (4000, "done", "/a%2Fb?x=%7e")
    assert (far.request.headers.get_all("X-A"), far.request.headers.get("X-Agent-User")) == (["1", "2"], None)


@pytest.mark.parametrize(("order", "closed"), [("close", (4001, "再见")), ("drop", (1006, ""))])
async def test_the_client_sees_how_the_service_ended(front, order, closed):
    async with front(echo_service(asyncio.Queue())) as client, connect(client) as socket:
        await socket.send(order)
        await asyncio.wait_for(socket.wait_closed(), 10)
    assert (socket.close_code, socket.close_reason) == closed


async def test_the_service_sees_a_client_drop(front):
    ended = asyncio.Queue()
    async with front(echo_service(ended)) as client:
        (await connect(client)).transport.abort()
        assert (await asyncio.wait_for(ended.get(), 10)).close_code == 1006
        assert "broke_off" not in (await client.get("/_sidecar/metrics")).text


async def test_a_refusal_is_passed_on_and_its_redirect_is_not_followed(front):
    heads = []
    async with front(answering(b"HTTP/1.1 302 Found\r\nlocation: /in\r\ncontent-length: 2" + END + b"no", heads)) as c:
        handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
        reply = await c.get("/", headers=handshake | {"Sec-WebSocket-Key": "A" * 22 + "=="})
    assert (reply.status_code, reply.headers["location"], reply.text, len(heads)) == (302, "/in", "no", 1)


async def test_a_service_that_is_down_gives_503(front):
    async with front(contextlib.nullcontext(f"http://127.0.0.1:{free_port()}")) as client:
        with pytest.raises(websockets.InvalidStatus, match="503"):
            await connect(client)


async def test_a_handshake_in_mixed_case_loses_its_hop_headers_and_repeats_none(front):
    ended, headers = asyncio.Queue(), {"X-Forwarded-For": "127.0.0.9", "Proxy-Authorization": "secret"}
    async with front(echo_service(ended)) as client:
        async with connect(client, additional_headers=headers):
            pass
        far = (await asyncio.wait_for(ended.get(), 10)).request.headers
    assert far.get_all("X-Forwarded-For") == ["127.0.0.9, 127.0.0.1"]
    assert far.get_all("Host") == [f"127.0.0.1:{client.base_url.port}"]
    assert "Proxy-Authorization" not in far and len(far.get_all("Sec-WebSocket-Key")) == 1


async def test_a_handshake_keeps_bytes_that_are_not_utf8(front):
    cookie, heads = b"cookie: city=%b; b=%b\r\n" % ("上海".encode("gbk"), "茶".encode()), []
    reply = b"HTTP/1.1 403 Forbidden\r\nset-" + cookie + b"content-length: 0" + END
    async with front(answering(reply, heads)) as client, sent(client, HANDSHAKE + cookie + b"\r\n") as (reader, _):
        assert b"set-" + cookie in await reader.readuntil(END)
    assert cookie in heads[0]


@pytest.mark.parametrize("reply", [b"", b"junk" + END, b"HTTP/1.1 101 OK" + END, b"HTTP/1.1 100 Continue" + END, None])
async def test_a_handshake_with_no_usable_reply_gives_502(front, reply):
    service = raw_service(lambda *_: asyncio.Event().wait()) if reply is None else answering(reply)
    async with front(service, timeout=0.3) as client, sent(client, HANDSHAKE + b"\r\n") as (reader, _):
        assert b"upstream_failed" in await reader.readuntil(END)


def message_of(size, in_fragments):
    return [bytes(2**23), bytes(size - 2**23 - 1), bytes(1)] if in_fragments else bytes(size)


@pytest.mark.real
@pytest.mark.parametrize("in_fragments", [False, True])
@pytest.mark.parametrize("sender", ["client", "service"])
async def test_a_message_may_have_16_mib_and_both_sides_hear_of_a_larger_one(front, sender, in_fragments):
    async def send(size):
        order = f"send {json.dumps([size, in_fragments])}"
        await socket.send(message_of(size, in_fragments) if sender == "client" else order)
        return len(await socket.recv())

    ended = asyncio.Queue()
    async with front(echo_service(ended)) as client, connect(client, max_size=None) as socket, asyncio.timeout(30):
        assert [await send(2**24 - 1), await send(2**24)] == [2**24 - 1, 2**24]
        with pytest.raises(websockets.ConnectionClosed):
            await send(2**24 + 1)
        await socket.wait_closed()
        assert (socket.close_code, (await ended.get()).close_code) == (1009, 1009)
