"""`--dev`: each step of each run, for a person to read."""

import contextlib
import textwrap
from collections.abc import Iterator

from gateway.app.gateway import Gateway
from gateway.cli.terminal import say
from gateway.domain.calls import Call, Scope
from gateway.domain.text import json_text, shorten
from gateway.models.types import AssistantTurn, Prompt, ToolTurn, UserTurn
from gateway.runs import events as ev
from gateway.runs.feed import Recorded


def print_steps(gateway: Gateway) -> None:
    def print_event(record: Recorded) -> None:
        for label, text in _lines(record):
            _print(record.conversation.scope, label, text)

    def print_direct_call(scope: Scope, call: Call) -> None:
        _print(scope, "call", _call_line(call))
        _print(scope, "result", _result_line(call))

    gateway.runner.observers.append(print_event)
    gateway.pipeline.on_record.append(print_direct_call)
    gateway.agent.on_prompt.append(lambda scope, prompt: _print(scope, "prompt", _prompt_text(prompt)))


def _print(scope: Scope, label: str, text: str) -> None:
    head = f"{scope.trace.id[:6]} {label:<9}"
    # A run must not fail because whatever read this output has gone.
    with contextlib.suppress(OSError):
        say(head + textwrap.indent(shorten(text, 2000), " " * len(head)).lstrip())


def _prompt_text(prompt: Prompt) -> str:
    """In full on a conversation's first step; after that, only what is new."""
    lines = [f"{len(prompt.turns)} messages, {len(prompt.tools)} tools"]
    if len(prompt.turns) == 1:
        lines.append(f"system: {prompt.system}")
        lines.append(f"tools: {shorten(', '.join(tool.name for tool in prompt.tools), 300)}")
    last_reply = max((i for i, turn in enumerate(prompt.turns) if isinstance(turn, AssistantTurn)), default=-1)
    for turn in prompt.turns[last_reply + 1 :]:
        if isinstance(turn, UserTurn):
            lines.append(f"user: {shorten(turn.text, 300)}")
        elif isinstance(turn, ToolTurn):
            lines.append(f"{turn.name}: {shorten(turn.content, 300)}")
    return "\n".join(lines)


def _call_line(call: Call) -> str:
    arguments = call.refused_text or json_text(call.arguments)
    return "\n".join([f"{call.name} {arguments}", *(f"repaired {repair}" for repair in call.repairs)])


def _result_line(call: Call) -> str:
    result = call.result
    assert result
    head = " ".join(str(part) for part in (call.name, result.outcome, result.status) if part)
    body = shorten(json_text(result.body), 500) if result.status and result.body is not None else None
    return "\n".join(filter(None, [f"{head} in {result.seconds * 1000:.0f} ms", result.error, *result.warnings, body]))


def _lines(record: Recorded) -> Iterator[tuple[str, str]]:
    match event := record.event:
        case ev.Asked() if event.text:
            yield "user", event.text
        case ev.ModelResponded():
            if event.reasoning:
                yield "thought", event.reasoning
            counted = event.usage
            cached = f" ({counted.cached_input_tokens} cached)" if counted.cached_input_tokens else ""
            usage = (
                f"{'about ' * counted.estimated}{counted.input_tokens} tokens in{cached}, {counted.output_tokens} out"
            )
            yield "model", f"{event.seconds * 1000:.0f} ms, {usage}\n{event.text}".rstrip()
        case ev.Requested() | ev.Added():
            yield from (("call", _call_line(call)) for call in event.calls)
        case ev.Held():
            yield "held", f"{event.hold.confirm}\nPOST /v1/approvals/{event.call} to decide"
        case ev.Decided(decision=decision):
            yield "approved" if decision.approved else "denied", f"by {decision.by}"
        case ev.Finished() if call := record.conversation.call(event.call):
            yield "result", _result_line(call)
        case ev.Drafted() if event.by != "model" and event.text:
            yield event.by, event.text
        case ev.Failed():
            yield "failed", event.detail
        case ev.Resumed():
            yield "resumed", "after an interruption"
