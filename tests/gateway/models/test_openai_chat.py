"""Chat Completions: what we send, real captures, and the ways in which servers depart from the API."""

import json
from dataclasses import replace

import pytest

from gateway.models.attempt import ModelRequest
from gateway.models.endpoint import Endpoint
from gateway.models.failure import Failure
from gateway.models.transport import EventSplitter
from gateway.models.types import AssistantTurn, Finish, ModelCall, ToolTurn, Usage
from gateway.settings.models import ModelSettings
from tests.support.model_client import PROMPT, Answer, ask, connected
from tests.support.model_streams import chat_events, conform
from tests.support.scripted_model import ScriptedModel, call, event
from tests.support.shared import SHARED, needs_shared

GEMINI = {"url": "https://generativelanguage.googleapis.com/v1beta/openai/", "name": "gemini-3-pro"}
SIGNED = {"extra_content": {"google": {"thought_signature": "c2ln"}}}


def endpoint(**settings):
    """Builds requests and reads bytes. Nothing is sent."""
    return Endpoint("m", ModelSettings(**{"url": "http://127.0.0.1/v1", "name": "m"} | settings))


def decode(stream, size=1, **settings):
    stream = stream if isinstance(stream, bytes) else b"".join(map(event, stream))
    attempt, splitter = ModelRequest(endpoint(**settings), PROMPT), EventSplitter()
    events = [it for at in range(0, len(stream), size) for it in splitter.feed(stream[at : at + size])]
    chunks = [chunk for it in events for chunk in attempt.decode(it)] + attempt.decoder.close()
    return Answer(chunks, Finish(attempt.decoder.reason, attempt.usage(), "m", attempt.decoder.opaque()))


def piece(name=None, arguments=None, **fields):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **fields}]}


def replayed(turns, **settings):
    return endpoint(**settings).request(replace(PROMPT, turns=(*PROMPT.turns, *turns))).body["messages"][2]


@needs_shared
@pytest.mark.parametrize("size", [1, 7, 100_000])
@pytest.mark.parametrize(
    ("name", "text", "calls", "reason", "usage"),
    [
        ("01-single-tool-call", "", ['{"order_id": 42}'], "complete", Usage(210, 33)),
        (
            "02-parallel-tool-calls",
            "",
            ['{"city": "Paris"}', '{"city": "Tokyo"}'],
            "complete",
            Usage(359, 63, False, 203),
        ),
        ("03-plain-text", "The capital of France is Paris.", [], "complete", Usage(27, 8)),
        ("04-chinese-argument", "", ['{"city": "北京"}'], "complete", Usage(302, 34, False, 197)),
        ("05-cut-by-max-tokens", "", ['{"order_id":'], "cut_off", Usage(210, 23, False, 197)),
        ("06-anthropic-tool-use", "", ['{"order_id": 42}'], "complete", Usage(210, 33, False, 197)),
    ],
)
def test_captures(name, text, calls, reason, usage, size):
    stream = (SHARED / "real/captures" / f"{name}.sse").read_bytes()
    answer = decode(stream, size, api="anthropic" if "anthropic" in name else "openai-chat")
    assert (answer.text, [text for _, text in answer.calls]) == (text, calls)
    assert (answer.finish.reason, answer.finish.usage) == (reason, usage)


@pytest.mark.parametrize("size", [1, 2, 1000])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_event_framing(newline, size):
    stream = '\ufeffdata:{"choices":\ndata: [{"delta":{"content":"北\u2028京"}}]}\n\n'
    stream += ": PROCESSING\n\nevent: x\ndata:\n\n"
    assert decode(stream.encode().replace(b"\n", newline), size).text == "北\u2028京"


def test_an_endless_event_is_refused():
    with pytest.raises(Failure, match="8 MB"):
        decode(b"data: " + b"x" * 9_000_000, 65536)


@pytest.mark.parametrize("amount", ["12345678901234567.89", "19.90", "1e999"])
@pytest.mark.parametrize("api", ["openai-chat", "anthropic"])
def test_arguments_that_come_as_an_object_keep_their_digits(api, amount):
    block = {"type": "tool_use", "id": "a", "name": "f", "input": "ARGUMENTS"}
    events = {
        "openai-chat": [{"choices": [{"delta": piece("f", "ARGUMENTS")}]}],
        "anthropic": [
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_stop", "index": 0},
        ],
    }[api]
    arguments = f'{{"amount":{amount}}}'
    stream = b"".join(map(event, events)).replace(b'"ARGUMENTS"', arguments.encode())
    assert decode(stream, api=api).calls == [("f", arguments)]


A, B = '{"x":1}', '{"x":2}'
TWO_CALLS = {
    "index 0 for all": [piece("f", A, index=0, id="a"), piece("f", B, index=0, id="b")],
    "no index": [piece("f", A[:3], id="a"), piece(None, A[3:]), piece("f", B, id="b")],
    "no index or id": [piece("f", A), piece("f", B)],
    "one id for all": [piece("f", A, index=0, id="a"), piece("f", B, index=1, id="a")],
    "from 1": [piece("f", A, index=1, id="a"), piece("f", B, index=2, id="b")],
    "empty id": [
        piece("f", "", index=0, id="a"),
        piece("", A, index=0, id=""),
        piece("f", B, index=1, id="b"),
    ],
    "repeated": [
        piece("f", A[:3], index=0, id="a"),
        piece("f", A[3:], index=0, id="a"),
        piece("f", B, index=1),
    ],
    "objects": [piece("f", {"x": 1}, index=0), piece("f", {"x": 2}, index=1)],
    "interleaved": [
        piece("f", index=0),
        piece("f", index=1),
        piece(None, B, index=1),
        piece(None, A, index=0),
    ],
}


@pytest.mark.parametrize("deltas", TWO_CALLS.values(), ids=TWO_CALLS)
def test_calls_are_told_apart(deltas):
    answer = decode([{"choices": []}, {"choices": [{"content_filter_results": {}}]}, *chat_events(*deltas)])
    assert (answer.calls, answer.finish.reason) == ([("f", A), ("f", B)], "complete")


def test_a_name_in_pieces_and_no_arguments():
    deltas = piece("get_", index=0, id="a"), piece("order", index=0)
    assert decode(chat_events(*deltas)).calls == [("get_order", "{}")]
    assert decode(chat_events(*deltas, reason="length")).calls == [("get_order", "")]


def test_an_emoji_cut_in_two():
    answer = decode(chat_events({"content": "a\ud83d"}, {"content": "\ude00b\ude00"}))
    assert answer.text == "a😀b\ufffd"


@pytest.mark.parametrize(
    "bad",
    [
        b"data: {not json\n\n",
        [[1]],
        [{"error": {"code": 502}}],
        [{"object": "error"}],
        chat_events(reason="error"),
    ],
)
def test_a_bad_event_fails_the_attempt(bad):
    with pytest.raises(Failure):
        decode(bad)


@pytest.mark.parametrize("late", [[piece("f", A, id="a", **SIGNED)], [piece("f", A, id="a"), SIGNED]])
def test_a_signature_returns_only_to_the_model_that_made_it(late):
    turns = decode(chat_events(*late), **GEMINI).turns()
    assert replayed(turns, **GEMINI)["tool_calls"][0]["extra_content"] == SIGNED["extra_content"]
    assert "extra_content" not in replayed(turns)["tool_calls"][0]
    assert "skip_thought" in json.dumps(replayed(turns, **GEMINI | {"name": "gemini-3-flash"}))


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_returns_in_the_field_that_it_came_in(field):
    turns = decode(chat_events({field: "Hm."}, piece("f", A))).turns()
    assert replayed(turns)[field] == "Hm."
    assert field not in replayed(turns, name="other")
    assert replayed(turns, url="https://api.deepseek.com")["reasoning_content"] == ""


def test_reasoning_details_return_whole():
    parts = [{"type": "reasoning.text", "index": 0, **it} for it in ({"text": "H"}, {"text": "m"}, {"signature": "s"})]
    turns = decode(chat_events(*({"reasoning_details": [it]} for it in parts), piece("f", A))).turns()
    assert replayed(turns)["reasoning_details"] == [parts[0] | {"text": "Hm", "signature": "s"}]


@pytest.mark.parametrize(
    ("api", "url", "expected"),
    [
        ("openai-chat", "", "/v1/chat/completions"),
        ("openai-chat", "/v1/", "/v1/chat/completions"),
        ("openai-chat", "/v1/chat/completions", "/v1/chat/completions"),
        (
            "openai-chat",
            "/openai/deployments/d?api-version=1",
            "/openai/deployments/d/chat/completions?api-version=1",
        ),
        ("openai-responses", "/v1", "/v1/responses"),
        ("anthropic", "/v1", "/v1/messages"),
        ("anthropic", "/anthropic", "/anthropic/v1/messages"),
    ],
)
def test_urls(api, url, expected):
    model = endpoint(api=api, url=f"http://127.0.0.1{url}")
    assert model.url(model.request(PROMPT)) == f"http://127.0.0.1{expected}"


def test_known_quirks_yield_to_the_settings():
    azure = {"url": "https://acme.openai.azure.com/openai/v1", "key": "secret"}
    request = endpoint(**azure).request(PROMPT)
    assert request.body["max_completion_tokens"] == 2048
    assert endpoint(**azure).headers(request, None)["api-key"] == "secret"
    body = (
        endpoint(**azure, quirks={"output_limit_field": "max_tokens"}, params={"stream_options": None})
        .request(PROMPT)
        .body
    )
    assert body.keys() == {"model", "messages", "stream", "tools", "max_tokens"}


async def test_the_official_sdk_accepts_our_request_and_the_scripted_stream():
    import openai
    from openai.types.chat import ChatCompletionChunk
    from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

    from tests.support.sockets import serving

    model = ScriptedModel(default=["Hello", call("get_order", {"order_id": 1})])
    history = (AssistantTurn("", (ModelCall("c_1", 0, "gone", {}),)), ToolTurn("c_1", "gone", "no", True))
    async with connected(model) as models:
        await ask(models, replace(PROMPT, turns=(*PROMPT.turns, *history)))
    request = model.requests[0]
    conform(CompletionCreateParamsStreaming, request)
    wire_id = request["messages"][3]["tool_call_id"]
    assert (len(wire_id), wire_id.isalnum(), request["messages"][2]["tool_calls"][0]["id"]) == (
        9,
        True,
        wire_id,
    )
    async with serving(model) as url, openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none") as client:
        chunks = [chunk.to_dict() async for chunk in await client.chat.completions.create(**request)]
    for chunk in chunks:
        conform(ChatCompletionChunk, chunk)
    assert chunks[-2]["choices"][0]["finish_reason"] == "tool_calls"
