"""One WebSocket, relayed message by message.

Each side has a handshake of its own: uvicorn answers the client's, and the `websockets` package makes the service's.
That package reads and writes headers as Latin-1, so any bytes, such as those of a GBK cookie, pass unchanged.
"""

import asyncio
import contextlib

from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from websockets import http11
from websockets.asyncio.client import ClientConnection
from websockets.client import ClientProtocol
from websockets.datastructures import Headers
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import CloseCode
from websockets.uri import parse_uri

from sidecar.headers import RawHeaders
from sidecar.proxy.connections import Connections
from sidecar.proxy.headers import reply_headers
from sidecar.proxy.outcomes import Outcome, failure_of, failure_reply

MAX_MESSAGE_BYTES = 16 * 1024 * 1024


class _RelayedHandshake(ClientProtocol):
    """Asks for the client's own target, with the client's own headers, `Host` among them."""

    def __init__(self, target: bytes, headers: RawHeaders, scope: Scope) -> None:
        # `connect` replaces all that the library takes from this address.
        unused = parse_uri("ws://unused")
        super().__init__(unused, subprotocols=scope.get("subprotocols") or None, max_size=MAX_MESSAGE_BYTES)
        self._target = target
        self._headers = _end_to_end(headers)

    def connect(self) -> http11.Request:
        headers = Headers((name.decode("latin-1"), value.decode("latin-1")) for name, value in self._headers)
        headers.update(pair for pair in super().connect().headers.raw_items() if pair[0] != "Host")
        return http11.Request(self._target.decode("ascii"), headers)


async def relay_websocket(
    connections: Connections, target: bytes, headers: RawHeaders, scope: Scope, receive: Receive, send: Send
) -> Outcome:
    await receive()
    try:
        service = await _open(connections, _RelayedHandshake(target, headers, scope))
    except (OSError, WebSocketException) as error:
        if isinstance(error, InvalidStatus) and error.response.status_code >= 200:
            refusal = Response(bytes(error.response.body), error.response.status_code)
            refusal.raw_headers = _reply_headers(error.response)
            await refusal(scope, receive, send)
            return "answered"
        await failure_reply(failure := failure_of(error))(scope, receive, send)
        return failure
    async with service:
        assert service.response is not None
        extra = _end_to_end(_reply_headers(service.response))
        try:
            await send({"type": "websocket.accept", "subprotocol": service.subprotocol, "headers": extra})
        except OSError:
            return "client_left"
        inward = asyncio.create_task(_to_service(receive, service))
        try:
            outcome = await _to_client(service, send)
            if outcome != "broke_off":
                await inward
            elif inward.done() and inward.result():
                return "client_left"
            return outcome
        finally:
            inward.cancel()


async def _open(connections: Connections, handshake: _RelayedHandshake) -> ClientConnection:
    """`websockets.connect` is not used, since it follows redirects and sets its own `Host`."""
    # The default queue of 16 messages could hold 256 MiB for a client that reads slowly.
    service = await connections.connect(lambda: ClientConnection(handshake, ping_interval=None, max_queue=1))
    try:
        async with asyncio.timeout(connections.timeout):
            await service.handshake(user_agent_header=None)
    except BaseException:
        service.transport.abort()
        raise
    return service


async def _to_service(receive: Receive, service: ClientConnection) -> bool:
    """Returns whether it was the client that ended the connection."""
    with contextlib.suppress(ConnectionClosed):
        while (message := await receive())["type"] == "websocket.receive":
            await service.send(message["bytes"] if message.get("text") is None else message["text"])
        # uvicorn gives a reason, if only an empty one, whenever a close frame came. With none, the client dropped.
        if "reason" not in message and message["code"] != CloseCode.SERVICE_RESTART:
            service.transport.abort()
        else:
            await service.close(_sendable(message["code"]), message.get("reason") or "")
        return True
    return False


async def _to_client(service: ClientConnection, send: Send) -> Outcome:
    try:
        try:
            while True:
                data = await service.recv()
                await send({"type": "websocket.send", "text" if isinstance(data, str) else "bytes": data})
        except ConnectionClosed as closed:
            if closed.rcvd is None and closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG:
                await send({"type": "websocket.close", "code": closed.sent.code, "reason": closed.sent.reason})
            if closed.rcvd is None:
                return "broke_off"
            # If the service only answered the client's close, the client's side has ended already.
            if closed.rcvd_then_sent is not False:
                code, reason = _sendable(closed.rcvd.code), closed.rcvd.reason
                await send({"type": "websocket.close", "code": code, "reason": reason})
            return "answered"
    except OSError:
        return "client_left"


def _reply_headers(reply: http11.Response) -> RawHeaders:
    return reply_headers((name.encode("latin-1"), value.encode("latin-1")) for name, value in reply.headers.raw_items())


def _end_to_end(headers: RawHeaders) -> RawHeaders:
    return [pair for pair in headers if not pair[0].startswith(b"sec-websocket-")]


def _sendable(code: int) -> int:
    """ASGI cannot send a close frame with no code."""
    return CloseCode.NORMAL_CLOSURE if code == CloseCode.NO_STATUS_RCVD else code
