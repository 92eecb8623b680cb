"""An ASGI request's head and body, in the form that the checks need."""

from urllib.parse import quote

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from sidecar.binding import RequestHead
from sidecar.capacity.byte_budget import Share
from sidecar.headers import signed_text
from sidecar.refusal import Refusal

_ROOM_SECONDS = 20
PATH_CHARACTERS = "/:@!$&'()*+,;="


class BufferedBody:
    """Reads a body for the verifier and hands it on afterwards. One that is never read just streams."""

    def __init__(self, scope: Scope, receive: Receive, limit: int, share: Share) -> None:
        self._share = share
        self._scope = scope
        self._receive = receive
        self._limit = limit
        self._held: bytes | None = None

    async def read(self) -> bytes:
        if self._scope["type"] == "websocket":
            return b""
        if self._held is not None:
            return self._held
        # Before the first `receive`, which would tell a client that expects `100 Continue` to send it.
        stated = dict(self._scope["headers"]).get(b"content-length", b"")
        if stated.isdigit() and int(stated) > self._limit:
            raise too_large(self._limit)
        body = bytearray()
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message.get("body", b"")
            if len(body) > self._limit:
                raise too_large(self._limit)
            if not (self._share.take(len(body)) or await self._share.wait(len(body), _ROOM_SECONDS)):
                raise Refusal("overloaded", "Too many large requests are under way. Nothing was passed on.")
            if not message.get("more_body"):
                self._held = bytes(body)
                return self._held

    async def receive(self) -> Message:
        if self._held is None:
            return await self._receive()
        body, self._held = self._held, None
        return {"type": "http.request", "body": body, "more_body": False}


def request_head(scope: Scope) -> RequestHead:
    raw_path = scope.get("raw_path")
    return RequestHead(
        method=scope.get("method", "GET"),
        path=signed_text(raw_path) if raw_path else quote(scope["path"], safe=PATH_CHARACTERS),
        query=signed_text(scope.get("query_string", b"")),
        headers=[(name.decode("latin-1"), signed_text(value)) for name, value in scope["headers"]],
        path_is_raw=bool(raw_path),
    )


def too_large(limit: int) -> Refusal:
    return Refusal("body_too_large", f"A signed body may have at most {limit} bytes.")
