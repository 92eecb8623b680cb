"""No step of a reload keeps the interpreter from the event loop for long."""

import json
import sys

from discovery import pacing, sources
from gateway.catalog.building import service_tools, withhold_new
from gateway.catalog.diff import changed_names
from gateway.settings.sources import OpenApiService
from gateway.sources.openapi.source import Source

OPERATIONS = 1000


def longest_stretch(work):
    """The most function calls between two chances to give way, and where they ended."""
    stretches, calls = [], 0

    def count(frame, event, _):
        nonlocal calls
        if event == "call" and frame.f_code is pacing.give_way.__code__:
            stretches.append((calls, frame.f_back.f_back.f_code.co_qualname))
            calls = 0
        calls += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return max([*stretches, (calls, "the end")])


async def test_each_long_loop_of_a_reload_gives_way(tmp_path):
    parameters = [{"name": "id", "in": "path", "required": True, "schema": {"type": "integer"}}]
    paths = {
        f"/kind{number}/{{id}}": {"get": {"operationId": f"getKind{number}", "parameters": parameters}}
        for number in range(OPERATIONS)
    }
    file = tmp_path / "openapi.json"
    file.write_text(json.dumps({"openapi": "3.1.0", "servers": [{"url": "http://127.0.0.1"}], "paths": paths}))
    settings = OpenApiService(openapi=str(file), exclude={"tags": ["internal"]})

    source = Source("large", settings, None, None)
    await source.aclose()

    def load():
        return service_tools("large", settings, source._build(sources.read(str(file))), None)

    before = load()
    assert len(before.entries) == OPERATIONS
    calls, place = longest_stretch(lambda: changed_names(before, withhold_new(load(), before)))
    # A pass that only gathers names or keys is quick enough as it is.
    assert calls < 5 * OPERATIONS, place
