"""One WebSocket, relayed message by message."""

import asyncio
import contextlib

import aiohttp
from aiohttp import http_writer
from multidict import CIMultiDict
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from yarl import URL

from sidecar.headers import RawHeaders
from sidecar.proxy.client import CONNECT_SECONDS, MAX_HEADER_BYTES, MAX_HEADERS
from sidecar.proxy.headers import reply_headers, text
from sidecar.proxy.outcomes import UPSTREAM_ERRORS, Outcome, failure_of, failure_reply

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
_MAX_REFUSAL_BYTES = 1024 * 1024
_NO_CODE = (0, 1005)
_RESTARTING = 1012
_serialize_utf8 = http_writer._serialize_headers


class _Declined(Exception):
    def __init__(self, reply: Response) -> None:
        self.reply = reply


def open_session(timeout: float) -> aiohttp.ClientSession:
    """Sends a handshake once and as given. Tests pin each private name used here."""
    http_writer._serialize_headers = _serialize_any_bytes
    session = aiohttp.ClientSession(
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=timeout),
        skip_auto_headers=("Accept", "Accept-Encoding", "User-Agent"),
        auto_decompress=False,
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
        middlewares=[_keep_refusals],
    )
    session._retry_connection = False
    return session


def _serialize_any_bytes(status_line: str, headers: CIMultiDict[str]) -> bytes:
    """aiohttp silently leaves out bytes that are not UTF-8, such as those of a GBK cookie."""
    checked = _serialize_utf8(status_line, headers)
    if status_line.isascii() and all(map(str.isascii, headers.values())):
        return checked
    lines = [status_line, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode(errors="surrogateescape")


async def _keep_refusals(request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """A client middleware. Left alone, `ws_connect` follows a redirect and discards the body of a refusal."""
    reply = await handler(request)
    if reply.status == 101:
        return reply
    async with reply:
        body = bytearray()
        async for chunk in reply.content.iter_any():
            body += chunk
            if len(body) > _MAX_REFUSAL_BYTES:
                raise aiohttp.ClientPayloadError("the refusal is too long")
    refusal = Response(bytes(body), reply.status)
    refusal.raw_headers = reply_headers(reply.raw_headers)
    raise _Declined(refusal)


async def relay_websocket(
    session: aiohttp.ClientSession, url: URL, headers: RawHeaders, scope: Scope, receive: Receive, send: Send
) -> Outcome:
    await receive()
    try:
        service = await session.ws_connect(
            url,
            # Each side has a handshake of its own.
            headers=[(text(name), text(value)) for name, value in headers if not name.startswith(b"sec-websocket-")],
            protocols=scope.get("subprotocols", ()),
            max_msg_size=MAX_MESSAGE_BYTES,
        )
    except _Declined as declined:
        await declined.reply(scope, receive, send)
        return "answered"
    except UPSTREAM_ERRORS as error:
        await failure_reply(failure := failure_of(error))(scope, receive, send)
        return failure
    handshake = service._response
    async with service:
        extra = [pair for pair in reply_headers(handshake.raw_headers) if not pair[0].startswith(b"sec-websocket-")]
        try:
            await send({"type": "websocket.accept", "subprotocol": service.protocol, "headers": extra})
        except OSError:
            return "client_left"
        inward = asyncio.create_task(_to_service(receive, service))
        try:
            outcome = await _to_client(service, send)
            if outcome != "broke_off":
                await inward
            return outcome
        finally:
            inward.cancel()


async def _to_service(receive: Receive, service: aiohttp.ClientWebSocketResponse) -> None:
    with contextlib.suppress(*UPSTREAM_ERRORS):
        while (message := await receive())["type"] == "websocket.receive":
            if message.get("text") is not None:
                await service.send_str(message["text"])
            else:
                await service.send_bytes(message["bytes"])
        # uvicorn gives a reason, if only an empty one, whenever a close frame came.
        if "reason" not in message and message["code"] != _RESTARTING:
            service._response.close()
        else:
            await service.close(code=_sendable(message["code"]), message=(message.get("reason") or "").encode())


async def _to_client(service: aiohttp.ClientWebSocketResponse, send: Send) -> Outcome:
    try:
        while True:
            message = await service.receive()
            if message.type is aiohttp.WSMsgType.TEXT:
                await send({"type": "websocket.send", "text": message.data})
            elif message.type is aiohttp.WSMsgType.BINARY:
                await send({"type": "websocket.send", "bytes": message.data})
            elif message.type is aiohttp.WSMsgType.CLOSE:
                await send({"type": "websocket.close", "code": _sendable(message.data), "reason": message.extra})
                return "answered"
            else:
                return "answered" if message.type is aiohttp.WSMsgType.CLOSING else "broke_off"
    except OSError:
        return "client_left"


def _sendable(code: int) -> int:
    """Neither library can write a close frame with no code."""
    return 1000 if code in _NO_CODE else code
