"""Server interceptors that put the verifier in front of gRPC handlers. They need the `grpc` extra."""

import inspect
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable, Iterator
from itertools import islice
from typing import Any, Literal

import grpc

from sidecar.admission import Middleware, ReadBody, listed
from sidecar.binding import RequestHead
from sidecar.blocking import run_blocking
from sidecar.context import AgentContext, using_context
from sidecar.refusal import Refusal
from sidecar.token import DEFAULT_ISSUER, request_claims
from sidecar.used_tokens import UsedTokens

__all__ = ["AgentContextAioInterceptor", "AgentContextInterceptor"]

REFUSAL_KEY = "x-agent-sidecar"
REFLECTION_METHODS = tuple(f"/grpc.reflection.{it}.ServerReflection/ServerReflectionInfo" for it in ("v1", "v1alpha"))

# No HTTP method has a slash, so a token for one transport never verifies for the other.
_METHOD = "RPC/GRPC"
_CODES = {401: grpc.StatusCode.UNAUTHENTICATED, 503: grpc.StatusCode.UNAVAILABLE}
_KINDS: dict[tuple[bool, bool], tuple[str, Callable[..., Any]]] = {
    (False, False): ("unary_unary", grpc.unary_unary_rpc_method_handler),
    (False, True): ("unary_stream", grpc.unary_stream_rpc_method_handler),
    (True, False): ("stream_unary", grpc.stream_unary_rpc_method_handler),
    (True, True): ("stream_stream", grpc.stream_stream_rpc_method_handler),
}
_END = object()


def message_claims(method: str, message: bytes, metadata: Iterable[tuple[str, str]] = ()) -> dict[str, Any]:
    """The claims that tie a token to one call of `/package.Service/Method`. All of `metadata` is bound."""
    return request_claims(_METHOD, method, metadata, message)


class _Guard(Middleware[None]):
    """What the two interceptors share. docs/topics/grpc.md explains each option."""

    def __init__(
        self,
        *,
        audience: str,
        jwks_url: str,
        issuer: str = DEFAULT_ISSUER,
        mode: Literal["require", "optional"] = "require",
        public: Iterable[str] = (),
        used_tokens: UsedTokens | None = None,
        redis: str | None = None,
        require_approval: bool = False,
        reads: Iterable[str] = (),
        on_verdict: Callable[[str], None] | None = None,
    ) -> None:
        super().__init__(
            None,
            audience=audience,
            jwks_url=jwks_url,
            issuer=issuer,
            mode=mode,
            public=public,
            used_tokens=used_tokens,
            redis=redis,
            require_approval=require_approval,
            on_verdict=on_verdict,
        )
        self._reads = {*REFLECTION_METHODS, *listed(reads)}

    async def _check_approval_and_contract(self, context: AgentContext, head: RequestHead, read_body: ReadBody) -> None:
        if head.path not in self._reads:
            await super()._check_approval_and_contract(context, head, read_body)

    def _guarded(self, handler: Any, details: grpc.HandlerCallDetails) -> Any:
        if handler is None:
            return None
        texts = [(key, value) for key, value in details.invocation_metadata or () if isinstance(value, str)]
        head = RequestHead(_METHOD, details.method, "", texts)

        async def admit(read_body: ReadBody) -> AgentContext | None:
            return (await self._admit(head, read_body)).context

        return _Call(handler, admit).guarded()


class AgentContextInterceptor(_Guard, grpc.ServerInterceptor):
    """Admits signed calls to a `grpc.server`, and gives their identity to `current_context()`."""

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], handler_call_details: grpc.HandlerCallDetails
    ) -> Any:
        return self._guarded(continuation(handler_call_details), handler_call_details)


class AgentContextAioInterceptor(_Guard, grpc.aio.ServerInterceptor):
    """`AgentContextInterceptor` for a `grpc.aio.server`, with the same options and refusals."""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        return self._guarded(await continuation(handler_call_details), handler_call_details)


class _Call:
    """One call. It is checked where its handler runs, so that any wait for a thread counts against the token."""

    def __init__(self, handler: Any, admit: Callable[[ReadBody], Coroutine[Any, Any, AgentContext | None]]) -> None:
        self._handler, self._admit = handler, admit
        kind, self._make_handler = _KINDS[handler.request_streaming, handler.response_streaming]
        self._behavior = getattr(handler, kind)
        self._received: deque[bytes] = deque(maxlen=2)
        self._request: Any = None

    def guarded(self) -> Any:
        """A server tells by a function's kind how to run it, so each is wrapped in one of the same kind."""
        behavior: Callable[..., Any]
        if inspect.isasyncgenfunction(self._behavior):
            behavior = self._stream_async
        elif inspect.iscoroutinefunction(self._behavior):
            behavior = self._answer_async
        else:
            behavior = self._stream if self._handler.response_streaming else self._answer
        return self._make_handler(behavior, self._deserialize, self._handler.response_serializer)

    def _deserialize(self, message: bytes) -> Any:
        # The token is bound to these bytes, which a parsed message cannot give back.
        self._received.append(message)
        parse = self._handler.request_deserializer
        return parse(message) if parse else message

    def _answer(self, request: Any, context: Any) -> Any:
        with using_context(self._identify(request, context)):
            return self._behavior(self._request, context)

    def _stream(self, request: Any, context: Any) -> Iterator[Any]:
        identity = self._identify(request, context)
        with using_context(identity):
            replies = iter(self._behavior(self._request, context))
        while True:
            # The identity must not stay in a thread that leaves the stream unfinished.
            with using_context(identity):
                reply = next(replies, _END)
            if reply is _END:
                return
            yield reply

    async def _answer_async(self, request: Any, context: Any) -> Any:
        with using_context(await self._identify_async(request, context)):
            return await self._behavior(self._request, context)

    async def _stream_async(self, request: Any, context: Any) -> AsyncIterator[Any]:
        identity = await self._identify_async(request, context)
        replies = self._behavior(self._request, context)
        while True:
            with using_context(identity):
                reply = await anext(replies, _END)
            if reply is _END:
                return
            yield reply

    def _identify(self, request: Any, context: Any) -> AgentContext | None:
        async def read_body() -> bytes:
            if self._handler.request_streaming:
                self._request = iter(list(islice(request, 2)))
            return self._only_message()

        self._request = request
        try:
            return run_blocking(self._admit(read_body))
        except Refusal as refusal:
            _abort(context, refusal)
            raise  # In a thread of an asyncio server, `abort` returns.

    async def _identify_async(self, request: Any, context: Any) -> AgentContext | None:
        async def read_body() -> bytes:
            if self._handler.request_streaming:
                messages = aiter(request)
                self._request = _only(await anext(messages, None))
                await anext(messages, None)
            return self._only_message()

        self._request = request
        try:
            return await self._admit(read_body)
        except Refusal as refusal:
            await _abort(context, refusal)
            raise

    def _only_message(self) -> bytes:
        if len(self._received) != 1:
            raise Refusal("body_mismatch", "A signed call has exactly one message.")
        return self._received[0]


async def _only(message: Any) -> AsyncIterator[Any]:
    yield message


def _abort(context: Any, refusal: Refusal) -> Any:
    context.set_trailing_metadata(((REFUSAL_KEY, refusal.reason),))
    code = _CODES.get(refusal.status, grpc.StatusCode.PERMISSION_DENIED)
    return context.abort(code, refusal.detail)
