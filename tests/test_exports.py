"""An exported name must work in every later release, so adding or removing one is a decision made here."""

import importlib
import subprocess
import sys

import pytest

EXPORTS = {
    "discovery": "Catalog InvalidArgument Options Request Response SecurityScheme Skipped SourceError Tool"
    " build decode_reply load",
    "discovery.sources": "Access SourceError parse_text read watch",
    "gateway": "CallFailed Context Event Hooks Refused ToolCall create_app tool",
    "parsing": "Envelope InvalidCall InvalidSchema Parsed Parser Piece Repair Schema match_name",
    "sidecar": "AgentContext AgentContextMiddleware AgentContextWSGIMiddleware ContextFilter"
    " carry_context current_context forward_context",
    "sidecar.grpc": "AgentContextAioInterceptor AgentContextInterceptor",
    "sidecar.kafka": "RecordVerifier Refusal",
}


@pytest.mark.parametrize("name", EXPORTS)
def test_a_package_exports_exactly_these_names(name):
    package = importlib.import_module(name)
    assert sorted(package.__all__) == EXPORTS[name].split()
    assert [export for export in package.__all__ if not hasattr(package, export)] == []


def test_the_sidecar_loads_none_of_the_other_packages():
    code = "import sidecar, sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.partition(".")[0] for name in loaded} & {*EXPORTS, "grpc"} == {"sidecar"}
