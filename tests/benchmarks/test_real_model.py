"""The judges of the real model's benchmark, and its arms with a scripted model."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from benchmarks.real_model.__main__ import measure
from benchmarks.real_model.bfcl import Case
from benchmarks.real_model.report import ARMS, share

SCHEMA = {
    "type": "object",
    "properties": {"order": {"type": "integer"}, "city": {"type": "string"}},
    "required": ["order"],
    "additionalProperties": False,
}


def case(name):
    return Case(name, "", name, name, "Ship an order.", SCHEMA, {"order": [1], "city": ["New York", ""]})


@pytest.mark.parametrize(
    ("arguments", "valid", "right"),
    [
        ({"order": 1}, True, True),
        ({"order": 1, "city": "new-york"}, True, True),
        ({"order": 1, "city": "York"}, True, False),
        ({"order": 2}, True, False),
        ({"order": "1"}, False, False),
        ({"order": 1, "town": "York"}, False, False),
        (None, False, False),
    ],
)
def test_a_call_is_judged_valid_and_right_apart(arguments, valid, right):
    assert (case("ship").is_valid(arguments), case("ship").is_right(arguments)) == (valid, right)


def test_a_name_that_the_gateway_respelt_is_not_held_against_the_model():
    spanish = Case("a", "", "", "a", "", {"properties": {"año": {}}}, {})
    assert spanish.with_own_names('{"ano": "ano"}') == '{"año": "ano"}'


def test_a_share_has_wilsons_interval():
    assert share([True] * 5 + [False] * 5) == "5 of 10 (23.7% to 76.3%)"
    assert share([False] * 200) == "0 of 200 (0.0% to 1.9%)"


@pytest.mark.real
async def test_each_arm_gets_its_own_result_from_one_recorded_turn(tmp_path):
    scripts = {"good": ['{"order": 1}'], "quoted": ['{"order": "1"}'], "missing": ["{}", '{"order": 2}']}

    async def complete(request):
        tool = (await request.json())["tools"][0]["function"]["name"]
        call = {"index": 0, "id": "a", "function": {"name": tool, "arguments": scripts[tool].pop(0)}}
        choice = {"index": 0, "delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        text = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    async with TestServer(app) as server:
        trials = await measure(str(server.make_url("/v1")), tmp_path, "openai-chat", list(map(case, scripts)))

    assert [trial.began_invalid for trial in trials] == [False, True, True]
    assert {arm: [list(map(json.loads, got(trial))) for trial in trials] for arm, got in ARMS.items()} == {
        "unchecked": [[{"order": 1}], [{"order": "1"}], [{}]],
        "checks alone": [[{"order": 1}], [], []],
        "with repair": [[{"order": 1}], [{"order": 1}], []],
        "with repair and correction": [[{"order": 1}], [{"order": 1}], [{"order": 2}]],
    }
