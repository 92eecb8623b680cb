"""How a client that checks nothing reads a model's stream. It shares no code with the gateway."""

import json
from typing import Any, NamedTuple


class Written(NamedTuple):
    tool: str | None
    """None if the model began a call that cannot be read."""
    arguments: str


def decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return None


def calls_in(stream: str) -> list[Written]:
    text, calls = "", dict[int, Written]()
    for line in stream.split("\n"):
        for choice in json.loads(line[6:]).get("choices", ()) if line.startswith("data: {") else ():
            text += choice["delta"].get("content") or ""
            for piece in choice["delta"].get("tool_calls", ()):
                tool, arguments = calls.get(piece["index"], (piece["function"].get("name"), ""))
                calls[piece["index"]] = Written(tool, arguments + piece["function"].get("arguments", ""))
    return list(calls.values()) or _calls_in_text(text)


def _calls_in_text(text: str) -> list[Written]:
    reply = decoded(text)
    if isinstance(reply, dict) and "action" in reply:
        return [Written(str(reply["action"]), json.dumps(reply.get("action_input", {})))]
    return [Written(None, text)] if any(mark in text for mark in ('"action"', '"arguments"', "<tool_call>")) else []
