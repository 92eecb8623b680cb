"""The gRPC interceptors, on each kind of server."""

import contextlib
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from sidecar import current_context
from sidecar.binding import RequestHead, check_head
from sidecar.grpc import AgentContextAioInterceptor, AgentContextInterceptor, message_claims
from sidecar.refusal import Refusal
from tests.support.sockets import serving

ONE, MANY, BOTH = "/shop.Orders/One", "/shop.Orders/Many", "/shop.Orders/Both"


def handlers(served, *, coroutines):
    """Each gives back its messages after the user's name. They parse to upper case, so the bytes sent are lost."""

    def one(request, context):
        served.append(identity := current_context())
        return (identity.user.encode() if identity else b"nobody") + b" " + request

    def many(request, context):
        yield from (one(request, context) for _ in range(2))

    def both(requests, context):
        yield from (one(request, context) for request in requests)

    async def one_async(request, context):
        return one(request, context)

    async def many_async(request, context):
        for reply in many(request, context):
            yield reply

    async def both_async(requests, context):
        async for request in requests:
            yield one(request, context)

    methods = {
        "One": grpc.unary_unary_rpc_method_handler(one_async if coroutines else one, bytes.upper),
        "Many": grpc.unary_stream_rpc_method_handler(many_async if coroutines else many, bytes.upper),
        "Both": grpc.stream_stream_rpc_method_handler(both_async if coroutines else both, bytes.upper),
    }
    return [grpc.method_handlers_generic_handler("shop.Orders", methods)]


@pytest.fixture(params=["threads", "asyncio", "asyncio with threads"])
def guarded(request, issuer, served):
    """Starts a server, and gives a function that calls it and returns the replies, or the refusal."""

    @contextlib.asynccontextmanager
    async def start(**options):
        async with serving(issuer, lifespan="off") as jwks_url:
            options |= {"audience": "shop", "jwks_url": jwks_url}
            methods, blocks = handlers(served, coroutines=request.param == "asyncio"), request.param == "threads"
            make = grpc.server if blocks else grpc.aio.server
            interceptor = (AgentContextInterceptor if blocks else AgentContextAioInterceptor)(**options)
            server = make(ThreadPoolExecutor(2), methods, [interceptor])
            address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
            server.start() if blocks else await server.start()
            try:
                async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
                    yield lambda *arguments, **named: _call(channel, *arguments, **named)
            finally:
                server.stop(None) if blocks else await server.stop(None)

    return start


async def _call(channel, method, token, *messages, metadata=()):
    metadata = (*metadata, *([("x-agent-context", token)] if token else []))
    # A client that streams can lose an early refusal's status, so a lone message is sent whole.
    make, sent = (channel.unary_stream, messages[0]) if len(messages) == 1 else (channel.stream_stream, iter(messages))
    call = make(method)(sent, metadata=metadata, timeout=10)
    with contextlib.suppress(grpc.RpcError):
        return [reply async for reply in call]
    return (await call.code()).name, (await call.trailing_metadata()).get("x-agent-sidecar")


@pytest.fixture
def sign(issuer):
    def token(method, message, metadata=(), expires_at=None, **claims):
        identity = {"iss": "toolway", "aud": "shop", "sub": "ann"}
        return issuer.signer.sign(identity | message_claims(method, message, metadata) | claims, expires_at)

    return token


async def test_a_signed_call_reaches_its_handler_with_its_identity(guarded, sign):
    async with guarded() as call:
        key = [("idempotency-key", "k")]
        assert await call(ONE, sign(ONE, b"a", key), b"a", metadata=[*key, ("x-bin", b"\xff")]) == [b"ann A"]
        assert await call(ONE, sign(ONE, b""), b"") == [b"ann "]
        assert await call(MANY, sign(MANY, b"a"), b"a") == [b"ann A"] * 2
        assert await call(BOTH, sign(BOTH, b"a"), b"a") == [b"ann A"]
        assert await call("/shop.Orders/None", None, b"a") == ("UNIMPLEMENTED", None)


async def test_any_other_call_is_refused_before_its_handler(guarded, sign, issuer, served):
    async with guarded() as call:
        await call(ONE, used := sign(ONE, b"a"), b"a")
        served.clear()
        for method, token, messages, refusal in [
            (ONE, None, [b"a"], ("UNAUTHENTICATED", "missing_token")),
            (MANY, None, [b"a"], ("UNAUTHENTICATED", "missing_token")),
            (BOTH, None, [b"a"], ("UNAUTHENTICATED", "missing_token")),
            (ONE, used, [b"a"], ("UNAUTHENTICATED", "replayed")),
            (ONE, sign(ONE, b"a", aud="bank"), [b"a"], ("UNAUTHENTICATED", "wrong_audience")),
            (ONE, sign(ONE, b"a", expires_at=time.time() - 10), [b"a"], ("UNAUTHENTICATED", "expired")),
            (ONE, sign(MANY, b"a"), [b"a"], ("PERMISSION_DENIED", "target_mismatch")),
            (ONE, sign(ONE, b"a"), [b"A"], ("PERMISSION_DENIED", "body_mismatch")),
            (BOTH, sign(BOTH, b"a"), [b"a", b"a"], ("PERMISSION_DENIED", "body_mismatch")),
            (BOTH, sign(BOTH, b""), [], ("PERMISSION_DENIED", "body_mismatch")),
            (ONE, sign(ONE, b"a", [("idempotency-key", "k")]), [b"a"], ("PERMISSION_DENIED", "header_mismatch")),
            (ONE, issuer.token("POST", ONE, body=b"a"), [b"a"], ("PERMISSION_DENIED", "method_mismatch")),
        ]:
            assert await call(method, token, *messages) == refusal
        assert served == []


async def test_optional_public_and_approval(guarded, sign):
    async with guarded(mode="optional", require_approval=True, reads=[MANY]) as call:
        assert await call(BOTH, None, b"a", b"b", b"c") == [b"nobody A", b"nobody B", b"nobody C"]
        assert await call(ONE, sign(ONE, b"a"), b"a") == ("PERMISSION_DENIED", "approval_required")
        assert await call(ONE, sign(ONE, b"a", approved_by={"sub": "bob"}), b"a") == [b"ann A"]
        assert await call(MANY, sign(MANY, b"a"), b"a") == [b"ann A"] * 2
    async with guarded(public=[ONE]) as call:
        assert await call(ONE, sign(ONE, b"a"), b"a") == [b"nobody A"]


def test_a_token_for_grpc_does_not_fit_the_same_request_over_http():
    with pytest.raises(Refusal, match="method"):
        check_head(message_claims(ONE, b""), RequestHead("POST", ONE, "", []))


def test_the_sidecar_needs_no_grpc():
    code = "import sidecar, sys; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
