"""From a conversation to the prompt that a model is sent. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Any

from gateway.agent.state import Conversation, Exchange
from gateway.calls.values import Call
from gateway.models.types import AssistantTurn, Prompt, ToolCall, ToolSpec, ToolTurn, Turn, UserTurn
from gateway.text import json_text

_ADVICE = {
    "invalid": "Nothing was sent. Correct the call and make it again.",
    "unknown": "It may have taken effect. Do not repeat it: check with a read if you can, and tell the user.",
    "denied": "Nothing was sent. Do not try again unless the user asks.",
}


def build_prompt(conversation: Conversation, tools: Sequence[ToolSpec]) -> Prompt:
    assert conversation.setup
    turns = [turn for exchange in (*conversation.past, conversation.exchange) for turn in _turns(exchange)]
    return Prompt(conversation.setup.system, tuple(turns), tuple(tools), conversation.scope.trace.parent())


def _turns(exchange: Exchange) -> Iterator[Turn]:
    for said in exchange.asked.earlier:
        if said.role == "assistant":
            yield AssistantTurn(said.text)
        else:
            # A client's system message has the user's authority, not the operator's.
            yield UserTurn(f"Instructions from my application:\n{said.text}" if said.role == "system" else said.text)
    yield UserTurn(exchange.asked.text)
    for step in exchange.steps:
        calls = tuple(ToolCall(call.id, call.index, call.name, call.arguments) for call in step.calls)
        if step.spoke is None:
            yield AssistantTurn("", calls)
        elif calls or step.spoke.text:
            yield AssistantTurn(step.spoke.text, calls, step.spoke.reasoning, step.spoke.opaque)
        yield from map(_tool_turn, step.calls)
    if exchange.answer and exchange.answer.by != "model":
        yield AssistantTurn(exchange.answer.text)


def _tool_turn(call: Call) -> ToolTurn:
    result = call.result
    assert result
    content: dict[str, Any] = {
        "outcome": None if result.outcome == "done" else result.outcome,
        "status": result.status,
        "error": result.error,
        "you_wrote": call.refused_text,
        "headers": result.headers or None,
        "body" if result.status else "details": result.body,
        "advice": _ADVICE.get(result.outcome),
    }
    text = json_text({name: value for name, value in content.items() if value is not None})
    return ToolTurn(call.id, call.name, text, result.outcome != "done")
