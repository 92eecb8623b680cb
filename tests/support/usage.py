"""Callers of two tenants, and a scripted turn with chosen token counts."""

import json

from tests.support.scripted_model import hang_up, raw

KEYS = {
    "operator_roles": ["ops"],
    "api_keys": [
        {"key": "ann", "user": "ann", "tenant": "acme"},
        {"key": "backend", "user": "backend", "tenant": "acme", "act_for_users": True, "roles": ["ops"]},
        {"key": "operator", "user": "operator", "tenant": "acme", "roles": ["ops"]},
        {"key": "other", "user": "ann", "tenant": "zenith"},
        {"key": "all", "user": "root", "tenants": ["*"], "roles": ["ops"], "act_for_users": True},
    ],
}


def counted(sent, written, tool=None, arguments="{}", cached=0):
    calls = [{"index": 0, "id": "1", "type": "function", "function": {"name": tool, "arguments": arguments}}]
    choice = {"index": 0, "delta": {"tool_calls": calls} if tool else {"content": "Hello."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": sent, "completion_tokens": written, "prompt_tokens_details": {"cached_tokens": cached}}
    return [raw(f"data: {json.dumps({'choices': [choice], 'usage': usage})}\n\ndata: [DONE]\n\n".encode()), hang_up()]
