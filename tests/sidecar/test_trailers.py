"""uvicorn adds a request's trailers to its headers, even once the application has begun to read them."""

import asyncio
import json

from starlette.requests import Request
from starlette.responses import JSONResponse

from sidecar.http_server import BoundedHttp
from tests.sidecar.conftest import asgi_only
from tests.support.sockets import serving


@asgi_only
async def test_a_trailer_cannot_bring_in_a_header_after_the_check(guard, issuer):
    token = issuer.token("POST", "/", body=b"{}")
    head = "POST / HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\nexpect: 100-continue\r\n"
    async with guard() as client, asyncio.timeout(15):
        reader, writer = await asyncio.open_connection("127.0.0.1", client.base_url.port)
        writer.write(f"{head}x-agent-context: {token}\r\n\r\n".encode())
        # The middleware asks for the body only when it has checked the head.
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        writer.write(b"2\r\n{}\r\n0\r\nx-http-method-override: DELETE\r\n\r\n")
        seen = json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
        writer.close()
    assert seen["body"] == "{}"
    assert "x-http-method-override" not in dict(seen["headers"])


async def test_our_own_server_drops_trailers():
    async def names(scope, receive, send):
        await Request(scope, receive).body()
        await JSONResponse([name.decode() for name, _ in scope["headers"]])(scope, receive, send)

    async with serving(names, lifespan="off", http=BoundedHttp) as url, asyncio.timeout(15):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writer.write(b"POST / HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n0\r\nlate: 1\r\n\r\n")
        seen = json.loads((await reader.read()).partition(b"\r\n\r\n")[2])
        writer.close()
    assert seen == ["connection", "transfer-encoding"]
