"""The ASGI middleware that puts the verifier in front of an application."""

from functools import cached_property

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from sidecar.admission import Middleware
from sidecar.capacity.byte_budget import ByteBudget
from sidecar.context import using_context
from sidecar.dedupe.asgi import forward
from sidecar.headers import identity_headers, without_identity
from sidecar.refusal import Refusal
from sidecar.request import BufferedBody, request_head

_LARGEST_BODIES_AT_ONCE = 4


class AgentContextMiddleware(Middleware[ASGIApp]):
    """Admits signed requests to an ASGI application, and gives their identity to `current_context()`.

    `mode="optional"` also admits requests with no token, which then have no identity. The exact paths in
    `public` are open to all and never have one. docs/topics/sidecar.md explains each option.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
            return
        # uvicorn adds trailers to its list while the body is read, which is after the headers have been checked.
        scope = {**scope, "headers": list(scope["headers"])}
        with self._bodies.share() as share:
            await self._serve(scope, receive, send, BufferedBody(scope, receive, self._max_body_bytes, share))

    @cached_property
    def _bodies(self) -> ByteBudget:
        return ByteBudget(lambda: _LARGEST_BODIES_AT_ONCE * self._max_body_bytes)

    async def _serve(self, scope: Scope, receive: Receive, send: Send, body: BufferedBody) -> None:
        try:
            admitted = await self._admit(request_head(scope), body.read, has_reply=scope["type"] == "http")
        except Refusal as refusal:
            await _refuse(refusal, scope, receive, send)
            return
        except ClientDisconnect:
            return
        identity = identity_headers(admitted.context) if admitted.context else []
        scope = {**scope, "headers": without_identity(scope["headers"]) + identity}
        with using_context(admitted.context):
            if stored := admitted.stored:
                await send({"type": "http.response.start", "status": stored.status, "headers": stored.headers})
                await send({"type": "http.response.body", "body": stored.body})
            elif admitted.recording:
                await forward(admitted.recording, self.app, scope, await body.read(), send)
            else:
                await self.app(scope, body.receive, send)


async def _refuse(refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket" and "websocket.http.response" not in (scope.get("extensions") or {}):
        await send({"type": "websocket.close", "code": 1008, "reason": refusal.reason})
    else:
        await refusal.response()(scope, receive, send)
