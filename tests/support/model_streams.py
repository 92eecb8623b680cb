"""Scripted streams of the Messages and Responses APIs, checked against the official SDKs' types."""

import functools
import json
from collections.abc import Iterator

from pydantic import TypeAdapter

from tests.support.scripted_model import event, hang_up, raw

_adapter = functools.cache(TypeAdapter)


def conform(sdk_type, value):
    """Fail unless `value` is of the SDK's type. Its `Iterable` fields are only checked when they are read."""
    checked = _adapter(sdk_type).validate_python(value, extra="forbid")
    _read_all(checked)


def _read_all(value):
    if isinstance(value, dict | list | Iterator):
        for item in value.values() if isinstance(value, dict) else value:
            _read_all(item)


def played(events):
    """A turn for `ScriptedModel` that sends these events and nothing else."""
    return [*(raw(event(it)) for it in events), hang_up()]


def chat_events(*deltas, reason="stop"):
    """Unchecked, since they stand for servers that depart from the API."""
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": reason}]
    return [{"choices": [choice]} for choice in choices]


def anthropic_events(*blocks, reason="end_turn"):
    from anthropic.types import RawMessageStreamEvent

    usage = {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1}
    message = {
        "id": "msg",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "content": [],
        "usage": usage,
    }
    events = [{"type": "message_start", "message": message}]
    for index, block in enumerate(blocks):
        start, deltas = dict(block), []
        for key in ("text", "thinking", "signature"):
            if key in block:
                start[key] = ""
                deltas.append({"type": f"{key}_delta", key: block[key]})
        if "input" in block:
            start["input"], text = {}, json.dumps(block["input"]) if block["input"] else ""
            deltas = [{"type": "input_json_delta", "partial_json": part} for part in ("", text[:5], text[5:])]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 7}})
    events.append({"type": "message_stop"})
    for it in events:
        conform(RawMessageStreamEvent, it)
    return events


def responses_events(*items, status="completed", **fields):
    from openai.types import responses

    events = []
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        start, deltas = dict(item), []
        if item["type"] == "function_call":
            start["arguments"] = ""
            parts = (item["arguments"][:5], item["arguments"][5:])
            deltas = [{"type": "response.function_call_arguments.delta", "delta": it} for it in parts]
        elif item["type"] == "message":
            start["content"], text = [], item["content"][0]["text"]
            deltas = [{"type": "response.output_text.delta", "delta": text, "content_index": 0, "logprobs": []}]
        else:
            start["encrypted_content"] = "unfinished"
        events.append({"type": "response.output_item.added", "output_index": index, "item": start})
        events += [delta | place for delta in deltas]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {"input_tokens": 100, "output_tokens": 7, "total_tokens": 107}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    response = {
        "id": "resp",
        "object": "response",
        "created_at": 1,
        "model": "m",
        "status": status,
        "usage": usage,
    }
    response |= {
        "output": list(items),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        **fields,
    }
    events.append({"type": f"response.{status}", "response": response})
    for number, it in enumerate(events):
        it["sequence_number"] = number
        name = it["type"].replace("output_text", "text").replace(".", "_").title().replace("_", "")
        conform(getattr(responses, f"{name}Event"), it)
    return events
