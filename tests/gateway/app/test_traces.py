"""Spans as a collector receives them, from a gateway and a sidecar on real sockets. The model is scripted."""

import asyncio
import contextlib
import os
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from starlette.requests import Request
from starlette.responses import Response

from sidecar.proxy.app import Proxy
from sidecar.proxy.spans import open_exporter
from tests.support.scripted_model import call, fail
from tests.support.sockets import eventually, free_port, serving

TRACE, FRONTEND = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Collector:
    def __init__(self):
        self.received, self.spans, self.services = b"", [], {}

    async def __call__(self, scope, receive, send):
        assert scope["path"] == "/v1/traces"
        body = await Request(scope, receive).body()
        self.received += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            for span in (span for group in batch.scope_spans for span in group.spans):
                self.spans.append(span)
                self.services[span.name] = attributes(batch.resource)["service.name"]
        await Response(media_type="application/x-protobuf")(scope, receive, send)

    def named(self, name):
        return sorted((span for span in self.spans if span.name == name), key=lambda span: span.start_time_unix_nano)


def attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def naming(span):
    return f"00-{span.trace_id.hex()}-{span.span_id.hex()}-01"


@pytest.fixture(autouse=True)
def no_inherited_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
async def collector(monkeypatch):
    async with serving(made := Collector(), lifespan="off") as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        yield made


@contextlib.asynccontextmanager
async def behind_a_sidecar(world):
    """A gateway whose calls pass a sidecar. Both have sent their spans once the block is left."""
    port = free_port()
    async with world.running(service={"base_url": f"http://127.0.0.1:{port}"}) as gateway:
        proxy = Proxy(world.bank_url, audience="bank", jwks_url=f"{gateway.url}/.well-known/jwks.json")
        async with serving(proxy, port):
            yield gateway


async def test_one_trace_runs_from_the_frontend_to_the_service(world, collector):
    go_on = asyncio.Event()
    read = [call("get_account", {"account_id": "private"}), go_on]
    world.model.add(read, call("pay", {"to": "private"}), "A private answer.")
    async with behind_a_sidecar(world) as gateway:
        gateway.headers["traceparent"] = f"00-{TRACE}-{FRONTEND}-01"
        chat = asyncio.create_task(gateway.chat("A private message"))
        await eventually(lambda: world.bank.requests)
        go_on.set()
        held = await chat
        del gateway.headers["traceparent"]
        await gateway.decide(held)

    assert len({span.span_id for span in collector.spans}) == len(collector.spans) == 8
    assert {span.trace_id.hex() for span in collector.spans} == {TRACE}
    assert not any(span.status.code for span in collector.spans) and b"private" not in collector.received
    [agent], turns = collector.named("invoke_agent default"), collector.named("chat scripted")
    assert agent.parent_span_id.hex() == FRONTEND
    assert [headers["traceparent"] for headers in world.model.headers] == list(map(naming, turns))
    assert {(turn.parent_span_id, turn.kind) for turn in turns} == {(agent.span_id, agent.SPAN_KIND_CLIENT)}
    said = attributes(turns[0])
    assert [
        said[f"gen_ai.{key}"] for key in ("operation.name", "provider.name", "request.model", "conversation.id")
    ] == [*("chat", "openai", "scripted", "c")]
    assert said["gen_ai.usage.input_tokens"] > 0
    for name, received in zip(("get_account", "pay"), world.bank.requests, strict=True):
        [tool], [hop] = collector.named(f"execute_tool {name}"), collector.named(received.method)
        assert (tool.parent_span_id, hop.parent_span_id) == (agent.span_id, tool.span_id)
        assert received.headers["traceparent"] == naming(hop)
        assert tool.start_time_unix_nano < hop.start_time_unix_nano < tool.end_time_unix_nano
        assert attributes(tool)["gen_ai.tool.call.id"] == received.claims["call"]
        assert attributes(hop)["toolway.sidecar.verdict"] == "verified"
    assert (collector.services["chat scripted"], collector.services["POST"]) == ("toolway", "toolway-sidecar")


async def test_roots_errors_and_unsampled_traces(world, collector, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "mine")
    unsampled = f"00-{'1' * 32}-{FRONTEND}-00"
    world.model.add(call("madeup"), fail(500, message="private"))
    async with behind_a_sidecar(world) as gateway:
        await gateway.tool("list_payments", {"traceparent": unsampled})
        await gateway.tool("list_payments", {"traceparent": f"00-{TRACE}-{FRONTEND}-01"})
        await gateway.tool("list_payments", {"traceparent": "nonsense"})
        await gateway.post("/v1/agents/default/chat", json={"userMessage": "Hi"})

    assert world.bank.requests[0].headers["traceparent"].endswith("-00")
    assert "1" * 32 not in {span.trace_id.hex() for span in collector.spans}
    assert [span.parent_span_id.hex() for span in collector.named("execute_tool list_payments")] == [FRONTEND, ""]
    assert collector.named("invoke_agent default")[0].parent_span_id == b""
    assert {span.name: attributes(span)["error.type"] for span in collector.spans if span.status.code} == {
        "execute_tool (unknown)": "invalid",
        "chat scripted": "failed",
        "invoke_agent default": "model_unavailable",
    }
    assert b"private" not in collector.received and set(collector.services.values()) == {"mine"}


@pytest.mark.parametrize(
    "variable", ["OTEL_SDK_DISABLED=true", "OTEL_TRACES_EXPORTER=none", "OTEL_EXPORTER_OTLP_PROTOCOL=grpc"]
)
def test_the_standard_variables_switch_it_off(monkeypatch, variable):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv(*variable.split("="))
    assert open_exporter("toolway") is None


def test_a_missing_extra_is_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setitem(sys.modules, "sidecar.proxy.otlp", None)
    assert open_exporter("toolway") is None and "`otel` extra" in caplog.text


@pytest.mark.real
def test_opentelemetry_is_not_imported_unless_switched_on(tmp_path):
    program = """
import asyncio, sys, gateway, sidecar.proxy.app
async def main():
    async with gateway.create_app({"data_dir": sys.argv[1]}).lifespan():
        print("gateway.app.telemetry" in sys.modules, "opentelemetry" in sys.modules)
asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "True False"


async def test_no_span_has_a_secret_argument(world, collector):
    world.model.add(call("pay", {"to": ["Zq7hunter"]}), call("pay", {"to": "Zq7hunter"}), "Paid.")
    async with world.running(service={"approval": "never", "tools": {"pay": {"secret": ["to"]}}}) as client:
        await client.chat("Pay")
    assert "Zq7hunter" in repr(world.bank.requests)
    assert b"pay" in collector.received and b"Zq7hunter" not in collector.received
