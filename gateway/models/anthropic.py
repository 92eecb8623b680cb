"""Anthropic's Messages API."""

import hashlib
import json
from collections.abc import Iterable

from gateway.models import failure
from gateway.models.adapter import (
    Decoder,
    Json,
    Reason,
    WireRequest,
    count,
    maker,
    own_state,
    plain_name,
    to_bytes,
    to_json,
    wire_name,
    with_params,
)
from gateway.models.history import LEFT_OUT, CallIds
from gateway.models.thoughts import LeadingThought
from gateway.models.tools import function
from gateway.models.types import (
    AssistantTurn,
    CallStart,
    CallText,
    Chunk,
    ModelCall,
    Prompt,
    Reasoning,
    ToolTurn,
    Turn,
    UserTurn,
)
from gateway.settings.models import ModelSettings, Quirks

# Later versions refuse `temperature`, which users put in `params`.
_VERSION = "2023-06-01"
_REASONS: dict[str, Reason] = {
    "end_turn": "complete",
    "tool_use": "complete",
    "stop_sequence": "complete",
    "refusal": "refused",
}
_THINKING = ("thinking", "redacted_thinking")
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


def request(settings: ModelSettings, quirks: Quirks, prompt: Prompt) -> WireRequest:
    body: Json = {"model": settings.name, "max_tokens": settings.output_tokens, "stream": True}
    if prompt.system.strip():
        body["system"] = prompt.system
    if prompt.tools:
        body["tools"] = [function(tool, quirks, "input_schema") for tool in prompt.tools]
    history = _History(maker(settings), [body.get("system"), body.get("tools")])
    for turn in prompt.turns if prompt.tools else _without_tools(prompt.turns):
        history.add(turn)
    body["messages"] = history.messages
    # These come after the digest: they are no part of the prefix that thinking is bound to.
    if quirks.eager_arguments:
        for tool in body.get("tools", ()):
            tool["eager_input_streaming"] = True
    if quirks.prompt_cache and "cache_control" not in settings.params:
        _ask_for_caching(body)
    body = with_params(body, settings)
    if body.get("thinking", {}).get("type") == "enabled" and history.calls_lack_thinking:
        # With a fixed budget, a run of calls that did not begin with thinking cannot go on with it.
        del body["thinking"]
    decoder = MessagesDecoder(maker(settings), history.digest(), quirks.eager_arguments)
    return WireRequest("/v1/messages", body, decoder, {"anthropic-version": _VERSION}, "x-api-key")


def _ask_for_caching(body: Json) -> None:
    """Of the four marks allowed, two serve other conversations. One finds the last request, and one stores this."""
    if "system" in body:
        body["system"] = _text(body["system"])
    from_user = [message["content"] for message in body["messages"] if message["role"] == "user"]
    for blocks in filter(None, [body.get("tools"), body.get("system"), *from_user[-2:]]):
        blocks[-1]["cache_control"] = {"type": "ephemeral"}


class _History:
    """The messages, and their digest: thinking is valid only after the prefix that it followed."""

    def __init__(self, tag: str, preamble: object) -> None:
        self.messages: list[Json] = []
        self.calls_lack_thinking = False
        self._tag = tag
        self._hash = hashlib.sha256(to_bytes(preamble))
        self._ids = CallIds()
        self._calling = False

    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def add(self, turn: Turn) -> None:
        if isinstance(turn, UserTurn):
            sources = ({"type": "base64", "media_type": it.media_type, "data": it.base64} for it in turn.pictures)
            pictures = [{"type": "image", "source": source} for source in sources]
            self._append("user", pictures + (_text(turn.text) or _text("(empty message)")))
        elif isinstance(turn, ToolTurn):
            result: Json = {"type": "tool_result", "tool_use_id": self._ids[turn.call_id]}
            result |= {"content": turn.content} if turn.content.strip() else {}
            self._append("user", [result | {"is_error": True} if turn.is_error else result])
        elif turn.text.strip() or turn.calls:
            if not self.messages:
                self._append("user", _text(LEFT_OUT))
            state = own_state(turn, self._tag)
            self._ids.assign(turn.calls, state.get("ids") or _ids_in(state.get("blocks", ())))
            blocks = self._as_signed(turn, state) or self._plain(turn.text, turn.calls)
            if not (self._calling and turn.calls):
                self.calls_lack_thinking = bool(turn.calls) and blocks[0]["type"] not in _THINKING
            self._calling = bool(turn.calls)
            self._append("assistant", blocks)

    def _as_signed(self, turn: AssistantTurn, state: Json) -> list[Json] | None:
        """The turn with its thinking, if nothing before any of the thinking has changed."""
        if state.get("prefix") != self.digest() or self.messages[-1]["role"] != "user":
            return None
        text, calls = turn.text, list(turn.calls)
        for block in state["blocks"]:
            if block["type"] == "text":
                if not text.startswith(block["text"]):
                    return None
                text = text[len(block["text"]) :]
            elif block["type"] == "tool_use":
                if not calls or (calls[0].name, calls[0].arguments) != (block["name"], block["input"]):
                    return None
                if self._ids[calls.pop(0).id] != block["id"]:
                    return None
        return [*state["blocks"], *self._plain(text, calls)]

    def _plain(self, text: str, calls: Iterable[ModelCall]) -> list[Json]:
        return _text(text) + [
            {"type": "tool_use", "id": self._ids[call.id], "name": wire_name(call.name), "input": call.arguments}
            for call in calls
        ]

    def _append(self, role: str, blocks: list[Json]) -> None:
        self._hash.update(to_bytes([role, blocks]))
        if not self.messages or self.messages[-1]["role"] != role:
            self.messages.append({"role": role, "content": []})
        self.messages[-1]["content"] += blocks


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _ids_in(blocks: Iterable[Json]) -> dict[str, str]:
    calls = (block for block in blocks if block["type"] == "tool_use")
    return {str(index): block.get("id", "") for index, block in enumerate(calls)}


def _without_tools(turns: Iterable[Turn]) -> Iterable[Turn]:
    """Some hosts of this API refuse tool blocks in a request that offers no tools."""
    for turn in turns:
        if isinstance(turn, ToolTurn):
            yield UserTurn(f"[Result of {turn.name}] {turn.content}")
        elif isinstance(turn, AssistantTurn) and turn.calls:
            called = (f"[Called {call.name} with {to_json(call.arguments)}]" for call in turn.calls)
            yield AssistantTurn("\n".join((turn.text, *called)).strip())
        else:
            yield turn


class _Block:
    def __init__(self, start: Json, call: int | None) -> None:
        self.start = start
        self.call = call
        self.parts: list[str] = []
        self.signature: str = start.get("signature") or ""
        self.closed = False

    def whole(self) -> Json:
        kind, text = self.start["type"], "".join(self.parts)
        if kind == "thinking":
            return {"type": kind, "thinking": text, "signature": self.signature}
        if kind == "text":
            return {"type": kind, "text": text}
        if kind == "tool_use":
            return self.start | {"input": json.loads(text or "{}")}
        return self.start


class MessagesDecoder(Decoder):
    """Turns content blocks into chunks, and keeps signed thinking to send back."""

    def __init__(self, tag: str, prefix: str, eager: bool) -> None:
        self._eager = eager
        self._tag = tag
        self._prefix = prefix
        self._blocks: dict[int, _Block] = {}
        self._calls = 0
        self._input: dict[str, int] = {}
        self._thought = LeadingThought()

    def feed(self, event: Json) -> list[Chunk]:
        match event.get("type"):
            case "content_block_delta":
                return self._delta(self._blocks[event["index"]], event["delta"])
            case "content_block_start":
                return self._start(event["index"], event["content_block"])
            case "content_block_stop" if block := self._blocks.get(event["index"]):
                block.closed, self.buffering = True, False
                if block.start.get("input") and not block.parts:
                    return self._delta(block, {"partial_json": to_json(block.start["input"])})
            case "message_start":
                self._count(event["message"].get("usage") or {})
            case "message_delta":
                usage = event.get("usage") or {}
                self._count(usage)
                self.output_tokens = count(usage.get("output_tokens"))
                if reason := event["delta"].get("stop_reason"):
                    self.reason = _REASONS.get(reason, "cut_off")
            case "message_stop":
                self.ended = True
            case "error":
                raise failure.from_event(event)
            case None if event.get("error"):
                raise failure.from_event(event)
        return []

    def close(self) -> list[Chunk]:
        return self._thought.close() + [
            CallText(block.call, "{}")
            for block in self._blocks.values()
            if self.reason == "complete" and block.call is not None and not "".join(block.parts).strip()
        ]

    def opaque(self) -> Json | None:
        """The blocks up to the last signed one. What follows it is rebuilt from the stored turn."""
        blocks = list(self._blocks.values())
        while blocks and not (blocks[-1].closed and (blocks[-1].signature or blocks[-1].start.get("data"))):
            blocks.pop()
        try:
            whole = [block.whole() for block in blocks]
        except ValueError:
            whole = []
        whole = [block for block in whole if block.get("text") != ""]
        state = {"prefix": self._prefix, "blocks": whole} if whole else {}
        ids = _ids_in(block.start for block in self._blocks.values())
        return {"by": self._tag, "ids": ids, **state} if ids or state else None

    def _start(self, index: int, start: Json) -> list[Chunk]:
        if start["type"] != "tool_use":
            self._blocks[index] = _Block(start, None)
            return self._delta(self._blocks[index], {key: start.get(key) for key in ("text", "thinking")})
        self._blocks[index] = _Block(start, self._calls)
        self._calls += 1
        self.buffering = not self._eager
        return [CallStart(self._calls - 1, plain_name(start["name"]))]

    def _delta(self, block: _Block, delta: Json) -> list[Chunk]:
        if text := delta.get("text"):
            block.parts.append(text)
            return self._thought.feed(text)
        if text := delta.get("partial_json"):
            block.parts.append(text)
            return [] if block.call is None else [CallText(block.call, text)]
        if text := delta.get("thinking"):
            block.parts.append(text)
            return [Reasoning(text)]
        block.signature += delta.get("signature") or ""
        return []

    def _count(self, usage: Json) -> None:
        self._input |= {name: usage[name] for name in _INPUT_COUNTS if count(usage.get(name))}
        self.input_tokens = sum(self._input.values()) or None
        self.cached_tokens = self._input.get("cache_read_input_tokens")
        self.cache_write_tokens = self._input.get("cache_creation_input_tokens")
