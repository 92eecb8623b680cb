"""How an exchange went up to its first rest, and whether two exchanges agree. No I/O."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from discovery.ordering import sorted_keys
from gateway.calls.masks import Masker
from gateway.calls.results import fit
from gateway.domain.calls import SENT_OUTCOMES, Call
from gateway.domain.experiments import Counts, in_group
from gateway.domain.secrets import Secrets, scrubbed
from gateway.domain.text import json_text, shorten
from gateway.runs.state import Conversation

Json = dict[str, Any]

_MOST_CALLS, _ARGUMENT_TOKENS, _LONGEST_TEXT = 50, 500, 20_000


def ending(state: Conversation) -> str:
    """How a chat came to rest: its failure's code, its answer's stop, `fallback` or `awaiting_approval`."""
    exchange = state.exchange
    if state.phase == "failed" and exchange.failure:
        return exchange.failure.code
    if state.phase == "idle" and exchange.answer:
        return "fallback" if exchange.answer.fallback else exchange.answer.stop
    return state.phase


@dataclass(frozen=True, slots=True)
class Side:
    """One agent's work on a message."""

    state: Conversation
    seconds: float
    sources: Mapping[str, str] = field(default_factory=dict)
    """For a shadow, where each call's result came from."""

    @property
    def completed(self) -> bool:
        """Asking for an approval is as far as an agent can get by itself."""
        return ending(self.state) in ("complete", "awaiting_approval")

    @property
    def counts(self) -> Counts:
        usage = self.state.exchange.usage
        return Counter(
            messages=1,
            completed=int(self.completed),
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            ms=round(self.seconds * 1000),
        )


def agree(real: Side, shadow: Side, relays: Collection[str]) -> bool:
    """`relays` names the gateway's own tools that only deal in other tools."""
    ends_alike = real.completed and ending(real.state) == ending(shadow.state)
    return ends_alike and _asked_for(real, relays) == _asked_for(shadow, relays)


def _asked_for(side: Side, relays: Collection[str]) -> Counter[str]:
    """Each read counts once, and each write as often as it was asked for."""
    reads, writes = list[str](), list[str]()
    for call in side.state.exchange.calls:
        inner = call.result.calls if call.result else ()
        for each in inner if call.name in relays else (call,):
            if each.outcome in (None, *SENT_OUTCOMES):
                request = each.name + json_text(sorted_keys(each.arguments))
                (writes if call.writes else reads).append(request)
    return Counter([*set(reads), *writes])


def compared(real: Side, shadow: Side, agrees: bool) -> Counts:
    return Counter(compared=1, agreed=int(agrees)) + in_group("real", real.counts) + in_group("shadow", shadow.counts)


def comparison(real: Side, shadow: Side, secrets: Secrets | None, masker: Masker | None) -> Json:
    """What an operator is shown. Text is cut last, since half of a secret would no longer be found."""

    def text(whole: str) -> str:
        hidden = scrubbed(whole, secrets)
        return shorten(masker.text(hidden) if masker else hidden, _LONGEST_TEXT)

    def call_view(call: Call, source: str | None) -> Json:
        hidden = scrubbed(call.arguments, secrets)
        return {
            "name": call.name,
            "arguments": fit(masker.value(hidden) if masker else hidden, _ARGUMENT_TOKENS)[0],
            "writes": call.writes,
            "outcome": call.outcome or "awaiting_approval",
            "source": source,
        }

    def side_view(side: Side) -> Json:
        exchange = side.state.exchange
        said = exchange.answer or (exchange.steps[-1].spoke if exchange.steps else None)
        return {
            "agent": exchange.asked.scope.agent,
            "promptVersion": exchange.prompt_version,
            "answer": text(said.text if said else ""),
            "ending": ending(side.state),
            "completed": side.completed,
            "calls": [call_view(call, side.sources.get(call.id)) for call in exchange.calls[:_MOST_CALLS]],
            "callCount": len(exchange.calls),
            "inputTokens": exchange.usage.input_tokens,
            "outputTokens": exchange.usage.output_tokens,
            "durationMs": side.counts["ms"],
        }

    asked = real.state.exchange.asked
    sides = {"real": side_view(real), "shadow": side_view(shadow)}
    return {"traceId": asked.scope.trace.id, "message": text(asked.text), **sides}


def masked_comparison(stored: Json, masker: Masker | None) -> Json:
    if masker is None:
        return stored

    def side(view: Json) -> Json:
        calls = [call | {"arguments": masker.value(call["arguments"])} for call in view["calls"]]
        return view | {"answer": masker.text(view["answer"]), "calls": calls}

    sides = {name: side(stored[name]) for name in ("real", "shadow")}
    return stored | {"message": masker.text(stored["message"]), **sides}
