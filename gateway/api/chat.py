"""The gateway's own chat route, as JSON or as server-sent events."""

from collections.abc import AsyncGenerator, Iterable, Iterator
from dataclasses import replace
from typing import Annotated

from pydantic import Field, JsonValue
from starlette.responses import Response

from gateway.api import views
from gateway.api.http import Body, Reason, RequestContext, Route, accepted_or_problem, json_response, problem_document
from gateway.api.markdown import StreamedMarkdown, json_block
from gateway.api.sse import EventStream, event, retell
from gateway.domain.errors import OutcomeUnknown, Problem
from gateway.domain.identity import Caller
from gateway.models.adapter import is_json
from gateway.models.types import Reasoning, Text
from gateway.runs import branches
from gateway.runs.feed import CallBegun, CallDropped, CallPiece, CallProgress
from gateway.runs.run import Cursor, load
from gateway.runs.runner import Until
from gateway.runs.state import Exchange
from gateway.runs.updates import (
    BranchEnded,
    CallAccepted,
    CallDecided,
    CallEnded,
    CallReady,
    Heard,
    Narrator,
    Notice,
    Rested,
    Rewound,
    StepEnded,
    Update,
)
from gateway.settings.auth import Identifier
from gateway.store.conversations import scope_key
from gateway.store.database import StoreUnavailable

Named = tuple[str, views.Json]


class ChatRequest(Body):
    """A user's message, in a new conversation or an existing one."""

    user_message: str
    conversation_id: str | None = None
    user_id: Identifier | None = None
    files: list[str] | None = None
    reason: Reason | None = None
    context: JsonValue = None


class StreamQuery(Body):
    """What a client that keeps a whole conversation asks of its streams."""

    after: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    """The last event that it has. The stream goes on from there, and not just from this request."""
    markdown: bool = False


def check_stream_query(context: RequestContext) -> None:
    """Routes that end in `answer` call this before they begin any work. A later 422 would hide a write."""
    if context.wants_stream:
        _stream_query(context)


def _stream_query(context: RequestContext) -> StreamQuery:
    return context.query(StreamQuery, only_known=True)


async def chat(context: RequestContext) -> Response:
    body = await context.body(ChatRequest)
    scope = context.scope("chat", context.path("agent"), body.conversation_id, body.user_id)
    cursor = await context.gateway.conversations.ask(
        scope,
        body.user_message,
        request_key=context.request_key,
        attachments=body.files or (),
        reason=body.reason,
        page=body.context,
        seen=_stream_query(context).after,
    )
    return await answer(context, await branches.moved_on(context.gateway.conversations.store, cursor))


async def answer(context: RequestContext, cursor: Cursor) -> Response:
    if context.wants_stream:
        if (after := _stream_query(context).after) is None:
            return EventStream(stream(context, cursor))
        return EventStream(stream(context, await _rewound(context, cursor, after), until="end"))
    conversation = await context.gateway.conversations.rest(cursor)
    reply = views.reply(conversation, context.file_link, context.caller())
    if problem := views.failure(conversation, reply):
        raise problem
    return json_response(reply)


async def _rewound(context: RequestContext, cursor: Cursor, after: int) -> Cursor:
    """The conversation at the client's last event, even if the request's own work is in a branch."""
    scope = cursor.scope or cursor.conversation.scope
    key = scope_key(scope)
    if (key, after) == (cursor.key, cursor.conversation.seq):
        return cursor
    try:
        return replace(await load(context.gateway.conversations.store, key, after), scope=scope)
    except StoreUnavailable:
        # The request is already stored, so its client must not be told to try again.
        raise OutcomeUnknown(scope) from None


def stream(
    context: RequestContext, cursor: Cursor, text_shown: int = 0, until: Until = "rest"
) -> AsyncGenerator[bytes]:
    narrator, viewer = Narrator(cursor.conversation.seq, text_shown), context.caller()
    markdown = _Markdown(cursor.conversation.latest) if _stream_query(context).markdown else None

    def word(updates: Iterable[Update]) -> list[bytes]:
        updates = markdown.following(updates) if markdown else updates
        told = (each for update in updates for each in _events(update, context.file_link, viewer))
        events = [event({"type": name, **data}, name) for name, data in (markdown.among(told) if markdown else told)]
        # Only the last event of an item has an id, so that a client which resumes never misses the others.
        if events:
            events[-1] = f"id: {narrator.seq}.{narrator.shown}\n".encode() + events[-1]
        return events

    batches = context.gateway.conversations.follow(cursor, until)
    return retell(context, batches, narrator, word, lambda problem: event(_error(problem), "error"))


class _Markdown:
    """Adds a `markdown` event after the `text` events that it renders."""

    def __init__(self, exchange: Exchange | None) -> None:
        self._text, self._exchange = StreamedMarkdown(), exchange

    def following(self, updates: Iterable[Update]) -> Iterator[Update]:
        for update in updates:
            self._exchange = update.exchange if isinstance(update, Heard) else self._exchange
            yield update

    def among(self, events: Iterable[Named]) -> Iterator[Named]:
        for name, data in events:
            if name == "text":
                is_answer = self._exchange and self._exchange.asked.answer_schemas and is_json(data["text"])
                self._text.add(json_block(data["text"]) if is_answer else data["text"])
            elif name in ("step", "notice", "rewind", "done", "error"):
                whole, self._text = self._text.whole(), StreamedMarkdown()
                yield from [("markdown", whole)] if whole else ()
            yield name, data
        if update := self._text.so_far():
            yield "markdown", update


def _error(problem: Problem) -> views.Json:
    return {**problem_document(problem), "type": "error"}


def _events(update: Update, link: views.Link, viewer: Caller) -> Iterator[Named]:
    match update:
        case Text():
            yield "text", {"text": update.text}
        case Reasoning(text):
            yield "reasoning", {"text": text}
        case Heard(exchange):
            scope = exchange.asked.scope
            ids = {"conversationId": scope.conversation, "traceId": scope.trace.id}
            attached = views.files_member(exchange.asked.files, link, scope.caller)
            yield "start", {**ids, "userMessage": exchange.asked.text, **attached}
        case CallBegun(call_id, name):
            yield "tool_call_start", {"id": call_id, "name": name}
        case CallPiece(call_id, text):
            yield "tool_call_delta", {"id": call_id, "delta": text}
        case CallDropped(call_id):
            yield "tool_call_dropped", {"id": call_id}
        case CallProgress(call_id, latest, count, job_state):
            job = {"jobState": job_state} if job_state else {}
            yield "tool_call_progress", {"id": call_id, "call": views.nested_call(latest), "callCount": count, **job}
        case CallDecided(call):
            yield "tool_call_decided", views.call(call)
        case CallAccepted(call):
            yield "tool_call_accepted", views.call(call)
        case CallReady(call):
            yield "tool_call", views.call(call)
        case CallEnded(call):
            yield "tool_result", views.call(call)
        case StepEnded(spoke):
            yield (
                "step",
                {"model": spoke.model, "durationMs": round(spoke.seconds * 1000), "usage": views.usage(spoke.usage)},
            )
        case Notice(text):
            yield "notice", {"notice": text}
        case BranchEnded(calls, notices):
            yield "report", {"notice": " ".join(notices), "toolCalls": [views.call(call) for call in calls]}
        case Rewound():
            yield "rewind", {}
        case Rested(conversation):
            reply = views.reply(conversation, link, viewer)
            if problem := views.failure(conversation, reply):
                yield "error", _error(problem)
            else:
                yield "done", reply


ROUTES = [Route("POST", "/v1/agents/{agent}/chat", chat, "chat", accepted_or_problem)]
