"""Where the values of a held call came from. An injection shows as a value that only a result had. No I/O."""

import collections
import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from gateway.domain.calls import Call
from gateway.domain.clauses import Clauses
from gateway.domain.mentions import Mentions
from gateway.domain.plans import Origin, leaves, pointer_to
from gateway.domain.secrets import has_placeholder
from gateway.runs.state import Conversation, Exchange

_MOST_VALUES = 200


class Origins:
    """Of one conversation. `read` has the replies that only a script has seen, each with its tool's name."""

    def __init__(self, conversation: Conversation, read: Iterable[tuple[str, Any]] = ()) -> None:
        self._exchanges, self._read = (*conversation.past, conversation.exchange), read
        self.users_words = Mentions(each.asked.text for each in self._exchanges)
        self._pages = Mentions(each.asked.page for each in self._exchanges if each.asked.page)

    @cached_property
    def _results(self) -> dict[str, tuple[set[str], Mentions]]:
        """By tool, in the order of their first use: the values of its replies, and the words in those."""
        values: dict[str, set[str]] = collections.defaultdict(set)
        for tool, body in self._read:
            values[tool].update(_texts(body))
        for call in (call for each in self._exchanges for call in each.calls):
            if call.result and call.result.body is not None and call.outcome != "invalid":
                # A reply that only repeats its request is not where a value first appeared.
                values[call.name] |= set(_texts(call.result.body)) - set(_texts(call.arguments))
        return {tool: (texts, Mentions(texts)) for tool, texts in values.items()}

    def of(self, call: Call) -> tuple[Origin, ...]:
        waiting = [reference.path for reference in call.references]
        given = (
            self._origin(pointer_to(path), value)
            for path, value in leaves(call.arguments)
            if _is_word(value) and not any(path[: len(each)] == each for each in waiting)
        )
        return (*(Origin(pointer_to(path), "step") for path in waiting), *itertools.islice(given, _MOST_VALUES))

    def _origin(self, pointer: str, value: str | float) -> Origin:
        if value in self.users_words:
            return Origin(pointer, "user")
        if value in self._pages:
            return Origin(pointer, "page")
        for tool, (texts, words) in self._results.items():
            if str(value) in texts or value in words:
                return Origin(pointer, "result", tool)
        return Origin(pointer, "agent")


def only_user_shaped(conversation: Conversation, call: Call, memory_tools: Collection[str]) -> bool:
    """Whether nothing but the user's own messages can have led to this call of the latest step."""
    latest = conversation.exchange
    # A model writes a whole turn before it sees any of its results. A plan's step can use those before it.
    exchanges = (*conversation.past, latest if call.plan else replace(latest, steps=latest.steps[:-1]))
    # The exchanges that the fold has let go may have shaped those that it kept.
    is_whole = exchanges[0].seq == 1 and not latest.asked.branch
    return is_whole and not conversation.memory and not any(_has_foreign(it, memory_tools) for it in exchanges)


def vouching_words(conversation: Conversation, to_drop: bool) -> Mentions | Clauses:
    """Where a fact must be found to be kept or dropped unasked, if something foreign may have suggested it."""
    latest = conversation.exchange
    if latest.rule and len(latest.calls) == 1 and latest.steps[-1].spoke is None:
        # The operator's pattern chose this part of the message, before anything was read.
        return Mentions([latest.asked.text])
    return Clauses([each.asked.text for each in (*conversation.past, latest)], to_drop)


def has_passed_a_secret(conversation: Conversation) -> bool:
    exchanges = (*conversation.past, conversation.exchange)
    return has_placeholder([call.arguments for each in exchanges for call in each.calls])


def _has_foreign(exchange: Exchange, memory_tools: Collection[str]) -> bool:
    asked, answer = exchange.asked, exchange.answer
    brought = (asked.files, asked.page, asked.earlier, exchange.context, exchange.reports, exchange.news)
    # A memory tool that is done has a body only if a hook gave it one.
    read = (it.name not in memory_tools or (it.result and it.result.memory and it.result.body) for it in exchange.calls)
    return any(brought) or any(read) or bool(answer and answer.fallback == "recent_answer")


def _is_word(value: object) -> bool:
    return isinstance(value, str | int | float) and not isinstance(value, bool) and value != ""


def _texts(value: Any) -> Iterator[str]:
    return (str(each) for _, each in leaves(value) if _is_word(each))
