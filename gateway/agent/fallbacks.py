"""Recent answers, kept for the day when no model can be reached."""

import json
import time

from gateway.agent import events as ev
from gateway.agent.state import Conversation
from gateway.store import aliases
from gateway.store.database import Database
from gateway.text import digest, json_text


def _alias(conversation: Conversation, anywhere: bool) -> str:
    scope, question = conversation.scope, " ".join(conversation.exchange.asked.text.casefold().split())
    reader = (scope.caller.tenant, scope.caller.user, sorted(scope.caller.roles), scope.agent)
    return digest("answer", reader, None if anywhere else scope.conversation, question)


async def keep_answer(database: Database, key: str, conversation: Conversation) -> None:
    """Only a whole answer from reads that all worked. A later question may lean on what came before it."""
    exchange = conversation.exchange
    answer = exchange.answer
    only_reads = all(call.result and call.result.outcome == "done" and not call.intent for call in exchange.calls)
    if answer and answer.by == "model" and answer.stop == "complete" and only_reads:
        alias = _alias(conversation, anywhere=not conversation.past and not exchange.asked.earlier)
        await aliases.remember(database, alias, key, json_text([answer.text, time.time()]))


async def recent_answer(database: Database, conversation: Conversation, seconds: float) -> ev.Drafted | None:
    for anywhere in (False, True):
        if kept := await aliases.recall(database, _alias(conversation, anywhere)):
            text, at = json.loads(kept)
            if (age := time.time() - at) <= seconds:
                return ev.Drafted(text, "gateway", fallback="recent_answer", age=age)
    return None
