"""What becomes of a call: its status, its deadline, its credentials, and that a write leaves once."""

import asyncio
import contextlib
import itertools

import grpc
import jwt
import pytest
from google.protobuf import any_pb2, duration_pb2
from google.rpc import status_pb2
from starlette.responses import JSONResponse

from gateway.calls import pipeline
from sidecar import current_context
from sidecar.grpc import AgentContextAioInterceptor
from tests.support.grpc_bank import grpc_bank
from tests.support.grpc_servers import compiled
from tests.support.sockets import eventually, free_port, serving

PROTO = """
syntax = "proto3";
service Notes {
  rpc Read(Note) returns (Note) { option idempotency_level = NO_SIDE_EFFECTS; }
  rpc Write(Note) returns (Note);
  rpc Follow(Note) returns (stream Note) { option idempotency_level = NO_SIDE_EFFECTS; }
  rpc Work(Note) returns (stream Note);
}
message Note { string text = 1; int32 count = 2; }
"""
REFUSALS = "INVALID_ARGUMENT FAILED_PRECONDITION OUT_OF_RANGE UNAUTHENTICATED PERMISSION_DENIED NOT_FOUND"
REFUSALS += " ALREADY_EXISTS ABORTED UNIMPLEMENTED"
PASSING = "RESOURCE_EXHAUSTED CANCELLED UNAVAILABLE DEADLINE_EXCEEDED"


async def answer(request, context):
    """Ends with the status that the text names."""
    if request.text in grpc.StatusCode.__members__.keys() - {"OK"}:
        await context.abort(grpc.StatusCode[request.text], "As asked.")
    return request


async def count(request, context):
    for number in range(request.count):
        yield {"count": number}
    if request.text == "stay":
        await asyncio.Event().wait()
    await answer(request, context)


ANSWERS = {"Read": answer, "Write": answer, "Follow": count, "Work": count}


@pytest.fixture
async def server(serve):
    return await serve(PROTO, dict(ANSWERS))


@pytest.fixture
def descriptors(tmp_path):
    (tmp_path / "set").write_bytes(compiled(PROTO))
    return str(tmp_path / "set")


@pytest.fixture(autouse=True)
def _no_back_off(monkeypatch):
    monkeypatch.setattr(pipeline, "backoff", lambda *_, **__: 0)


async def test_every_status_of_a_read_and_of_a_write(server, connect):
    client = await connect(server.address, retries=1)
    for code in grpc.StatusCode:
        server.calls.clear()
        read, write = [await client.result(tool, text=code.name) for tool in ("read", "write")]
        expected = "done" if code.name == "OK" else "failed" if code.name in REFUSALS.split() else "unknown"
        assert (write["outcome"], len(server.called("Write"))) == (expected, 1), code
        tries = 2 if code.name in PASSING.split() else 1
        assert (read["outcome"], len(server.called("Read"))) == (expected.replace("unknown", "failed"), tries), code
        assert code.name == "OK" or write["body"] == {"code": code.name, "message": "As asked."}
    assert (await client.result("read", text="NOT_FOUND"))["status"] == 404


async def test_a_quota_refusal_with_details_is_a_failure(server, connect):
    async def over_quota(request, context):
        detail = any_pb2.Any()
        detail.Pack(duration_pb2.Duration(seconds=3))
        trailers = (("grpc-status-details-bin", status_pb2.Status(code=8, details=[detail]).SerializeToString()),)
        await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "Slow down.", trailers)

    server.answers["Write"] = over_quota
    result = await (await connect(server.address)).result("write")
    assert result["outcome"] == "failed"
    assert result["body"]["details"] == [{"@type": "type.googleapis.com/google.protobuf.Duration", "value": "3s"}]


async def test_an_idempotent_service_is_asked_again_and_a_later_refusal_settles_nothing(server, connect):
    codes = iter(["UNAVAILABLE", "OK", "UNAVAILABLE", "ALREADY_EXISTS"])

    async def in_turn(request, context):
        request.text = next(codes)
        return await answer(request, context)

    server.answers["Write"] = in_turn
    client = await connect(server.address, idempotent=True)
    assert [(await client.result("write", count=it))["outcome"] for it in (1, 2)] == ["done", "unknown"]
    keys = [metadata["idempotency-key"] for metadata in server.called("Write")]
    assert keys[0] == keys[1] != keys[2] == keys[3]


async def test_a_write_whose_connection_breaks_is_unknown_and_one_with_no_connection_failed(connect, tmp_path):
    async with grpc_bank(tmp_path) as bank:
        client = await connect(bank.settings["grpc"])
        assert (await client.result("pay", to="vanish", amount=5))["outcome"] == "unknown"
        assert (await client.result("pay", to="reject"))["outcome"] == "failed"
        assert (await client.result("get_account", id="a"))["body"] == {"id": "a", "email": "ann@example.com"}
        await bank.stop()
        result = await client.result("pay", to="bob")
        assert (result["outcome"], result["error"]) == ("failed", "The service bank cannot be reached (no connection).")
        assert [write.arguments for write in bank.writes()] == [{"to": "vanish", "amount": 5}]


@contextlib.asynccontextmanager
async def refusing_streams():
    """An HTTP/2 server that answers each stream with a GOAWAY that disowns it. Yields its address and the streams."""
    streams, settings, headers, go_away = [], 4, 1, 7

    def frame(kind, flags=0, payload=b""):
        return len(payload).to_bytes(3) + bytes([kind, flags]) + bytes(4) + payload

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, OSError):
            await reader.readexactly(24)
            writer.write(frame(settings) + frame(settings, flags=1))
            while head := await reader.readexactly(9):
                await reader.readexactly(int.from_bytes(head[:3]))
                if head[3] == headers:
                    streams.append(head[5:])
                    writer.write(frame(go_away, payload=bytes(8)))

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listener:
        yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}", streams


async def test_the_library_does_not_resend_a_write_where_by_default_it_would(connect, descriptors):
    async with refusing_streams() as (address, streams):
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as usual:
            with pytest.raises(grpc.RpcError):
                await usual.unary_unary("/Notes/Write")(b"", timeout=10)
        assert len(streams) > 1
        streams.clear()
        result = await (await connect(address, descriptors=descriptors)).result("write")
        assert (result["outcome"], len(streams)) == ("unknown", 1)


async def test_a_write_is_not_sent_on_a_connection_lost_while_its_intent_was_stored(server, connect, monkeypatch):
    client, begin = await connect(server.address), pipeline._Delivery.begin

    async def slow_begin(context):
        await begin(context)
        await server.stop()
        await asyncio.sleep(0.3)

    monkeypatch.setattr(pipeline._Delivery, "begin", slow_begin)
    assert (await client.result("write"))["outcome"] == "failed"


async def test_a_write_does_not_leave_after_its_lease(server, connect, monkeypatch):
    client, begin = await connect(server.address, timeout=0.3), pipeline._Delivery.begin

    async def lose_the_lease(context):
        await begin(context)
        context._lease_ends = 0

    monkeypatch.setattr(pipeline._Delivery, "begin", lose_the_lease)
    assert ((await client.result("write"))["outcome"], server.called("Write")) == ("failed", [])


async def test_the_deadline_reaches_the_server_and_a_late_write_is_unknown(server, connect):
    left = []

    async def never(request, context):
        left.append(context.time_remaining())
        await asyncio.Event().wait()

    server.answers["Write"] = never
    result = await (await connect(server.address, timeout=0.5)).result("write")
    assert (result["outcome"], result["error"]) == ("unknown", "The service bank did not answer in time.")
    assert len(left) == 1 and left[0] < 0.6


async def test_a_stream_is_collected_up_to_its_limits(server, connect):
    client = await connect(server.address, max_stream_messages=3, tools={"follow": {"timeout": 0.7}})
    for tool, arguments, outcome, size, cut in [
        ("follow", {"count": 3}, "done", 3, None),
        ("follow", {"count": 9}, "done", 3, "passed 3 messages"),
        ("follow", {"count": 2, "text": "stay"}, "done", 2, "the time ran out"),
        ("work", {"count": 2}, "done", 2, None),
        ("work", {"count": 9}, "unknown", 3, "passed 3 messages"),
    ]:
        result = await client.result(tool, **arguments)
        assert (result["outcome"], [it["count"] for it in result["body"]]) == (outcome, list(range(size)))
        assert cut in result["warnings"][0] if cut else not result.get("warnings")
    assert (await client.result("work", text="NOT_FOUND"))["outcome"] == "failed"
    begun = await client.result("work", count=1, text="NOT_FOUND")
    assert (begun["outcome"], len(begun["body"]["received"])) == ("unknown", 1)


async def test_replies_that_are_too_large_or_malformed(server, connect):
    client = await connect(server.address, max_reply_size=50)
    read, write = [await client.result(tool, text="x" * 100) for tool in ("read", "write")]
    assert (read["outcome"], write["outcome"], len(server.called("Read"))) == ("failed", "unknown", 1)
    assert "max_reply_size" in read["error"]
    assert "passed 50 bytes" in (await client.result("follow", count=90))["warnings"][0]

    async def nonsense(request, context):
        return b"\xff"

    server.answers |= {"Read": nonsense, "Write": nonsense}
    read, write = [await client.result(tool) for tool in ("read", "write")]
    assert (read["outcome"], write["outcome"]) == ("failed", "done")
    assert "not a valid Note" in write["error"]
    judged = await connect(server.address, failed_when="result.count > 0")
    assert (await judged.result("write"))["outcome"] == "unknown"


async def test_a_long_reply_is_decoded_whole(server, connect):
    text = "x" * 100_000
    assert (await (await connect(server.address)).result("write", text=text))["body"]["text"] == text


async def test_an_access_token_that_is_refused_is_renewed_once(server, connect, stack, descriptors):
    numbers = itertools.count(1)

    async def token_endpoint(scope, receive, send):
        await JSONResponse({"access_token": f"token-{next(numbers)}"})(scope, receive, send)

    url = await stack.enter_async_context(serving(token_endpoint, lifespan="off"))
    auth = {"oauth2": {"token_url": url, "client_id": "gateway", "client_secret": "secret"}}
    client = await connect(server.address, descriptors=descriptors, auth=auth)
    assert (await client.result("write", text="UNAUTHENTICATED"))["outcome"] == "failed"
    assert [metadata["authorization"] for metadata in server.called("Write")] == ["Bearer token-1", "Bearer token-2"]


async def test_credentials_go_as_metadata_and_never_come_back(server, connect):
    async def tell(request, context):
        said = " ".join(f"{value}" for _, value in context.invocation_metadata())
        return await context.abort(grpc.StatusCode.NOT_FOUND, said) if request.count else {"text": said}

    server.answers["Read"] = tell
    auth = {"bearer": "the-bearer-secret", "api_key": {"value": "the-key-secret", "header": "X-Key"}}
    client = await connect(server.address, auth=auth)
    replies = [(await client.tool("read", count=number)).text for number in (0, 1)]
    for metadata in (server.called("ServerReflectionInfo")[0], *server.called("Read")):
        assert (metadata["authorization"], metadata["x-key"]) == ("Bearer the-bearer-secret", "the-key-secret")
    for text in replies:
        assert "Bearer [redacted]" in text and "-secret" not in text and "eyJ" not in text


async def test_a_credential_that_metadata_cannot_carry_fails_a_write_unsent(server, connect, descriptors):
    result = await (await connect(server.address, descriptors=descriptors, auth={"bearer": "clé"})).result("write")
    assert (result["outcome"], server.calls) == ("failed", [])
    assert "authorization is not valid as gRPC metadata" in result["error"]


async def test_the_interceptor_admits_the_gateway_and_its_refusal_is_a_failure(serve, connect, descriptors):
    async def who(request, context):
        return {"text": current_context().tool}

    port = free_port()
    options = {"jwks_url": f"http://127.0.0.1:{port}/.well-known/jwks.json"}
    guards = [AgentContextAioInterceptor(audience=name, **options) for name in ("bank", "other")]
    ours, theirs = [await serve(PROTO, ANSWERS | {"Write": who}, interceptors=[guard]) for guard in guards]
    client = await connect(ours.address, port=port, poll=0.1)
    await eventually(client.tool_names)
    assert (await client.result("write"))["body"]["text"] == "write"
    claims = jwt.decode(ours.called("Write")[0]["x-agent-context"], options={"verify_signature": False})
    assert (claims["target"], list(claims["headers_sha256"])) == ("/Notes/Write", ["idempotency-key"])

    result = await (await connect(theirs.address, port=port, descriptors=descriptors)).result("write")
    assert result["outcome"] == "failed" and "refused the signed call (wrong_audience)" in result["error"]


@pytest.mark.parametrize(
    ("reason", "code", "outcome", "tries"),
    [
        ("keys_unavailable", "UNAVAILABLE", "failed", 1),
        ("expired", "UNAUTHENTICATED", "failed", 3),
        ("replayed", "UNAUTHENTICATED", "unknown", 1),
    ],
)
async def test_refusals_that_say_more_than_their_status(server, connect, reason, code, outcome, tries):
    async def refuse(request, context):
        await context.abort(grpc.StatusCode[code], "No.", (("x-agent-sidecar", reason),))

    server.answers["Write"] = refuse
    result = await (await connect(server.address)).result("write")
    assert (result["outcome"], len(server.called("Write"))) == (outcome, tries)
