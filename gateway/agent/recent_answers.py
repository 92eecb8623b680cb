"""Answers that are kept for `fallback.recent_answer`, and who may be given one again."""

import json
import time

from gateway.domain.text import digest, json_text
from gateway.runs import events as ev
from gateway.runs.run import Run
from gateway.runs.state import Conversation


def _alias(conversation: Conversation, anywhere: bool) -> str:
    scope, asked = conversation.scope, conversation.exchange.asked
    reader = (scope.caller.tenant, scope.caller.user, sorted(scope.caller.roles), scope.agent)
    question: list[object] = [" ".join(asked.text.casefold().split()), *asked.answer_schemas]
    # "Is this paid?" is another question on another page, or with another file.
    if asked.page or asked.files:
        question += [asked.page, [file.id for file in asked.files]]
    return digest("answer", reader, None if anywhere else scope.conversation, *question)


def keep(run: Run) -> None:
    """For the day when no model can be reached. Only a whole answer from reads that all worked is kept."""
    conversation, exchange, answer = run.conversation, run.conversation.exchange, run.conversation.exchange.answer
    only_reads = all(call.outcome == "done" and not call.intent for call in exchange.calls)
    if answer and answer.by == "model" and answer.stop == "complete" and only_reads:
        # A later question may lean on what came before it, so its answer serves this conversation only.
        alias = _alias(conversation, anywhere=not conversation.past and not exchange.asked.earlier)
        run.aliases[alias] = json_text([answer.text, time.time()])


async def find(run: Run, seconds: float) -> ev.Drafted | None:
    for anywhere in (False, True):
        if kept := await run.store.recall(_alias(run.conversation, anywhere)):
            text, at = json.loads(kept)
            if (age := time.time() - at) <= seconds:
                return ev.Drafted(text, "gateway", fallback="recent_answer", age=age)
    return None
