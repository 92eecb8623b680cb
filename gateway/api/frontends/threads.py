"""A conversation as a frontend knows it: messages with ids that stay the same."""

from collections.abc import Sequence
from dataclasses import dataclass

from gateway.api import views
from gateway.api.http import RequestContext
from gateway.domain.calls import Call, Scope
from gateway.domain.errors import Problem, not_found
from gateway.domain.text import digest
from gateway.runs.run import Cursor, load
from gateway.runs.state import Conversation, Exchange
from gateway.runs.updates import closing_notices, notices_at_rest, report_notices


@dataclass(frozen=True, slots=True)
class Thread:
    """Both `conversation` and `exchanges` hold only what the agent exposes."""

    cursor: Cursor
    conversation: Conversation
    exchanges: list[Exchange]

    @property
    def status(self) -> views.Json:
        failure = views.failure(self.conversation)
        return {"running": not self.conversation.at_rest, "error": failure and failure.detail}


async def find_thread(context: RequestContext, scope: Scope, *, carry_on: bool = True) -> Thread | None:
    """The caller's own conversation with this agent. With `carry_on`, a run that waits for their token goes on."""
    conversations = context.gateway.conversations
    conversations.agent(scope.caller, scope.agent or "")
    try:
        now = await conversations.find(scope.caller, scope.conversation or "")
    except Problem as problem:
        if problem.status != 404:
            raise
        return None
    owner = now.conversation.scope
    if owner.agent != scope.agent or not owner.caller.is_same_user(scope.caller):
        return None
    if carry_on and await context.gateway.approvals.carry_on(scope.caller, scope.door, now.key):
        now = await load(conversations.store, now.key)
    return Thread(now, conversations.exposed(now.conversation), await conversations.history(now))


async def named_thread(context: RequestContext, door: str) -> Thread:
    if thread := await find_thread(context, context.scope(door, context.path("agent"), context.path("id"))):
        return thread
    raise not_found("conversation")


def question_id(exchange: Exchange) -> str:
    return exchange.asked.message_id or f"ask_{digest(exchange.asked.scope.conversation, exchange.seq)}"


def answer_id(exchange: Exchange) -> str:
    """It follows the trace, so a regenerated answer is a new message."""
    scope = exchange.asked.scope
    return f"msg_{digest(scope.conversation, exchange.seq, scope.trace.id)}"


def standing(exchanges: Sequence[Exchange]) -> list[Exchange]:
    """The log only grows, but an edited message replaces its first version and all that followed it."""
    kept: dict[str, Exchange] = {}
    for exchange in exchanges:
        message_id = question_id(exchange)
        while message_id in kept:
            kept.popitem()
        kept[message_id] = exchange
    return list(kept.values())


def last_notices(exchange: Exchange, conversation: Conversation) -> list[str]:
    is_latest = conversation.latest is not None and conversation.latest.seq == exchange.seq
    if not is_latest:
        return list(dict.fromkeys(closing_notices(exchange)))  # Its reports open the next answer.
    return list(dict.fromkeys(notices_at_rest(conversation) + report_notices(exchange.reports, exchange.asked.text)))


def approval_details(call: Call) -> views.Json:
    view = views.pending_call(call)
    keys = ("request", "expiresAt", "approverRoles", "secondPerson", "planId", "rule", "origins", "atomic", "undo")
    return {key: view[key] for key in keys}
