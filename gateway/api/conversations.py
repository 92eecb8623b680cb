"""Looking back at conversations: following them, ending them and rating their answers."""

import re
from functools import partial
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field
from starlette.responses import Response

from gateway.api import chat, live, views
from gateway.api.http import Body, RequestContext, Route, json_response
from gateway.api.sse import EventStream
from gateway.domain.errors import Problem, not_found
from gateway.domain.text import moment, printable
from gateway.runs.run import Cursor, load
from gateway.runs.search import search
from gateway.store import feedback


class ListQuery(Body):
    """Which page of conversations to list."""

    limit: Annotated[int, Field(ge=1, le=200)] = 50
    before: AwareDatetime | None = None
    q: Annotated[str, Field(max_length=200)] = ""


async def list_conversations(context: RequestContext) -> Response:
    query, caller = context.query(ListQuery), context.caller()
    before = query.before.timestamp() if query.before else float("inf")
    everyones = caller.kind == "local" and caller.acts_for_users
    store = context.gateway.conversations.store
    page = partial(store.of_user, caller.tenant, None if everyones else caller.user, caller.only_agent)
    found, stopped_at = await search(store, page, query.q, before, query.limit)
    rows = [
        {
            "id": row.id,
            "userId": row.owner,
            "agent": row.agent,
            "title": row.title,
            "state": row.state,
            "updatedAt": moment(row.updated_at),
            **({"excerpt": excerpt} if excerpt else {}),
        }
        for row, excerpt in found
    ]
    return json_response({"conversations": rows} | ({"searchedUntil": moment(stopped_at)} if stopped_at else {}))


async def _find(context: RequestContext) -> Cursor:
    return await context.gateway.conversations.find(context.caller(), context.path("id"))


async def get_conversation(context: RequestContext) -> Response:
    conversations, now = context.gateway.conversations, await _find(context)
    if await context.gateway.approvals.carry_on(context.caller(), "api", now.key):
        now = await load(conversations.store, now.key)
    conversation = now.conversation
    return json_response(
        {
            "id": conversation.scope.conversation,
            "agent": conversation.scope.agent,
            "state": conversation.phase,
            "messages": list(views.messages(await conversations.history(now), context.file_link)),
            "pendingToolCalls": [
                views.pending_for(context.caller(), conversation.scope.caller, call)
                for call in await conversations.waiting(conversation)
            ],
            "lastEventId": f"{conversation.seq}.0",
        }
    )


class EventsQuery(Body):
    """Whether the stream stays open while the conversation is at rest."""

    live: bool = False


async def events(context: RequestContext) -> Response:
    key = (now := await _find(context)).key
    last = re.fullmatch(r"([0-9]{1,9})(?:\.([0-9]{1,9}))?", context.http.headers.get("last-event-id") or "0")
    if not last:
        raise Problem(400, "invalid_request", "Last-Event-ID is not an id that this route gave.")
    await context.gateway.approvals.carry_on(context.caller(), "api", key)
    start = await load(context.gateway.conversations.store, key, int(last[1]))
    is_live = context.query(EventsQuery, only_known=True).live
    chunks = chat.stream(context, start, int(last[2] or 0), "stopping" if is_live else "end")
    return live.stream(context, live.conversation(context, now, chunks)) if is_live else EventStream(chunks)


async def cancel(context: RequestContext) -> Response:
    conversation = await context.gateway.conversations.cancel((await _find(context)).key)
    return json_response(views.reply(conversation, context.file_link, context.caller()))


async def delete(context: RequestContext) -> Response:
    await context.gateway.conversations.delete((await _find(context)).key)
    return Response(status_code=204)


class FeedbackRequest(Body):
    """A user's rating of an answer."""

    rating: Literal["good", "bad"]
    comment: Annotated[str, Field(max_length=2000)] | None = None
    trace_id: str | None = None


async def give_feedback(context: RequestContext) -> Response:
    body, now = await context.body(FeedbackRequest), await _find(context)
    recent = reversed((*now.conversation.past, now.conversation.exchange))
    exchange = next((each for each in recent if body.trace_id in (None, each.asked.scope.trace.id)), None)
    if exchange is None or (agent := exchange.asked.scope.agent) is None:
        raise not_found("answer")
    place = (now.key, exchange.seq, exchange.asked.scope.caller.tenant, agent, exchange.prompt_version or "")
    comment = printable(body.comment) if body.comment else None
    await feedback.give(context.gateway.database, feedback.Feedback(*place, int(body.rating == "good"), comment))
    return Response(status_code=204)


ROUTES = [
    Route("GET", "/v1/conversations", list_conversations, "chat"),
    Route("GET", "/v1/conversations/{id}", get_conversation, "chat"),
    Route("DELETE", "/v1/conversations/{id}", delete, "chat"),
    Route("GET", "/v1/conversations/{id}/events", events, "chat"),
    Route("POST", "/v1/conversations/{id}/cancel", cancel, "chat"),
    Route("POST", "/v1/conversations/{id}/feedback", give_feedback, "chat"),
]
