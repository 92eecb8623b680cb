"""The ASGI middleware that puts the verifier in front of an application."""

import logging
from collections.abc import Iterable
from typing import Literal
from urllib.parse import quote

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sidecar.binding import RequestHead
from sidecar.context import using_context
from sidecar.headers import identity_headers, without_identity
from sidecar.keys import KeyCache
from sidecar.refusal import Refusal
from sidecar.replay import UsedTokens, UsedTokensInMemory
from sidecar.token import DEFAULT_ISSUER, HEADER
from sidecar.verifier import Verifier

logger = logging.getLogger("sidecar")

_TOKEN_HEADER = HEADER.lower()
_PATH_CHARACTERS = "/:@!$&'()*+,;="


class AgentContextMiddleware:
    """Admits signed requests and gives their identity to `current_context()`.

    `mode="optional"` also admits requests with no token, which then have no identity. The exact paths in
    `public` are open to all and never have one.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        audience: str,
        jwks_url: str,
        issuer: str = DEFAULT_ISSUER,
        mode: Literal["require", "optional"] = "require",
        public: Iterable[str] = (),
        max_body_bytes: int = 32 * 1024 * 1024,
        used_tokens: UsedTokens | None = None,
    ) -> None:
        if mode not in ("require", "optional"):
            raise ValueError(f"mode must be 'require' or 'optional', not {mode!r}")
        self.app = app
        self._mode = mode
        self._public = _public_paths(public)
        self._max_body_bytes = max_body_bytes
        self._verifier = Verifier(
            audience=audience,
            issuer=issuer,
            keys=KeyCache(jwks_url),
            used_tokens=UsedTokensInMemory() if used_tokens is None else used_tokens,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
            return
        head = _request_head(scope)
        body = _HeldBody(scope, receive, self._max_body_bytes)
        headers = without_identity(scope["headers"])
        context = None
        try:
            if (token := self._token_to_verify(head)) is not None:
                context = await self._verifier.verify(token, head, body.read)
                headers += [(_TOKEN_HEADER.encode(), token.encode()), *identity_headers(context)]
        except Refusal as refusal:
            logger.info("Refused %s %r: %s", head.method, head.path, refusal.reason)
            await _refuse(refusal, scope, receive, send)
            return
        except ClientDisconnect:
            return
        with using_context(context):
            await self.app({**scope, "headers": headers}, body.receive, send)

    def _token_to_verify(self, head: RequestHead) -> str | None:
        if head.path in self._public:
            return None
        tokens = [value for name, value in head.headers if name.lower() == _TOKEN_HEADER]
        if len(tokens) > 1:
            raise Refusal("malformed_token", f"The request has more than one {HEADER} header.")
        if not tokens and self._mode == "require":
            raise Refusal("missing_token", f"The request has no {HEADER} header.")
        return tokens[0] if tokens else None


class _HeldBody:
    """Reads a body for the verifier and hands it on afterwards. One that is never read just streams."""

    def __init__(self, scope: Scope, receive: Receive, limit: int) -> None:
        self._scope = scope
        self._receive = receive
        self._limit = limit
        self._held: bytes | None = None

    async def read(self) -> bytes:
        if self._scope["type"] == "websocket":
            return b""
        body = bytearray()
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            body += message.get("body", b"")
            if len(body) > self._limit:
                raise Refusal("body_too_large", f"A signed body may have at most {self._limit} bytes.")
            if not message.get("more_body"):
                self._held = bytes(body)
                return self._held

    async def receive(self) -> Message:
        if self._held is None:
            return await self._receive()
        body, self._held = self._held, None
        return {"type": "http.request", "body": body, "more_body": False}


def _public_paths(public: Iterable[str]) -> frozenset[str]:
    # A lone string would be read letter by letter, and so open "/".
    paths = [public] if isinstance(public, str) else list(public)
    for path in paths:
        if not path.startswith("/") or "?" in path:
            raise ValueError(f"a public path starts with / and has no query, unlike {path!r}")
    return frozenset(quote(path, safe=_PATH_CHARACTERS + "%") for path in paths)


def _request_head(scope: Scope) -> RequestHead:
    raw_path = scope.get("raw_path")
    return RequestHead(
        method=scope.get("method", "GET"),
        path=_text(raw_path) if raw_path else quote(scope["path"], safe=_PATH_CHARACTERS),
        query=_text(scope.get("query_string", b"")),
        headers=[(name.decode("latin-1"), _text(value)) for name, value in scope["headers"]],
    )


def _text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


async def _refuse(refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "websocket" and "websocket.http.response" not in (scope.get("extensions") or {}):
        await send({"type": "websocket.close", "code": 1008, "reason": refusal.reason})
    else:
        await refusal.response()(scope, receive, send)
