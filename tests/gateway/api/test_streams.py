"""Every door's stream: when it is quiet, behind nginx, and when its reader stops. The model is scripted."""

import asyncio
import contextlib
import json
import socket

import pytest

from gateway.api import sse
from tests.support.harness import Client
from tests.support.programs import find_program, running
from tests.support.scripted_model import event, raw
from tests.support.sockets import eventually, free_port

MESSAGE = {"id": "m", "role": "user", "content": "Hello", "parts": [{"type": "text", "text": "Hello"}]}
DOORS = {
    "/v1/agents/default/chat": {"userMessage": "Hello"},
    "/v1/chat/completions": {"model": "default", "messages": [MESSAGE], "stream": True},
    "/v1/agents/default/ai-sdk": {"id": "a", "messages": [MESSAGE], "trigger": "submit-message"},
    "/v1/agents/default/ag-ui": {"threadId": "b", "runId": "1", "messages": [MESSAGE]},
}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; {extra}
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path f; uwsgi_temp_path u; scgi_temp_path s;
    server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass {upstream}; }} }}
}}
"""


async def hears_each_door_while_the_model_waits(world, client):
    for path, body in DOORS.items():
        go_on = asyncio.Event()
        world.model.add(["One!", go_on, "Two!"])
        async with client.stream("POST", path, json=body, headers={"Accept": "text/event-stream"}) as response:
            lines = response.aiter_lines()
            async with asyncio.timeout(10):
                for awaited in ("One!", ": keep-alive", ": keep-alive"):
                    while awaited not in await anext(lines):
                        pass
            go_on.set()
            assert "Two!" in "".join([line async for line in lines]), path


async def test_a_quiet_stream_sends_keep_alives(world, monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.02)
    await hears_each_door_while_the_model_waits(world, await world.start())


@pytest.mark.real
@pytest.mark.parametrize("extra", ["", "gzip on; gzip_types *;"], ids=["defaults", "compressing"])
async def test_streams_pass_through_nginx_unbuffered(world, tmp_path, monkeypatch, extra):
    # Slow enough that keep-alives alone cannot fill nginx's buffer before the test gives up.
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.1)
    gateway, port = await world.start(), free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, upstream=gateway.url, extra=extra))
    command = [find_program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
    url = f"http://127.0.0.1:{port}"
    with contextlib.ExitStack() as stack:
        nginx = running(command, ready_url=f"{url}/healthz", log=tmp_path / "nginx.log")
        await asyncio.to_thread(stack.enter_context, nginx)
        async with Client(url) as client:
            await hears_each_door_while_the_model_waits(world, client)


async def stalled_reader(gateway, path, body):
    """A client that sends its request and reads nothing, with the least that the kernel will buffer for it."""
    loop, reader, content = asyncio.get_running_loop(), socket.socket(), json.dumps(body)
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    reader.setblocking(False)
    await loop.sock_connect(reader, ("127.0.0.1", gateway.base_url.port))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAccept: text/event-stream\r\nContent-Length: {len(content)}"
    await loop.sock_sendall(reader, f"{head}\r\n\r\n{content}".encode())
    return reader


@pytest.mark.parametrize("path", DOORS)
async def test_a_reader_who_stops_neither_holds_up_the_run_nor_has_it_queued(world, path, monkeypatch):
    gateway, pieces, size = await world.start(), 1500, 1000
    handed_over, serve = [], sse.EventStream.__call__

    async def counting(stream, scope, receive, send):
        async def count(message):
            await send(message)
            handed_over.append(len(message.get("body", b"")))

        await serve(stream, scope, receive, count)

    async def is_idle():
        return [row["state"] for row in (await gateway.get("/v1/conversations")).json()["conversations"]] == ["idle"]

    monkeypatch.setattr(sse.EventStream, "__call__", counting)
    world.model.add([raw(event({"choices": [{"index": 0, "delta": {"content": "x" * size}}]}) * pieces)])
    with await stalled_reader(gateway, path, DOORS[path]):
        await eventually(is_idle)
        assert 0 < sum(handed_over) < pieces * size / 2


async def test_a_stalled_stream_pulls_nothing_more_and_queues_no_keep_alives(monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.001)
    pulled, sent, never = [], [], asyncio.Event()

    async def chunks():
        for number in range(1000):
            pulled.append(number)
            yield b"data: 1\n\n"

    async def send(message):
        sent.append(message)
        if len(sent) == 3:
            await never.wait()

    serving = asyncio.create_task(sse.EventStream(chunks())({}, never.wait, send))
    await asyncio.sleep(0.05)
    serving.cancel()
    assert pulled == [0, 1] and len(sent) == 3
