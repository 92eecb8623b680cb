"""Streams that stay open, so that a page can keep a conversation or the list of approvals up to date."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator

from gateway.api import views
from gateway.api.admission import admit
from gateway.api.approval_lists import approvals_page
from gateway.api.http import RequestContext
from gateway.api.sse import RESTING, EventStream, event
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.domain.plans import MOST_STEPS
from gateway.runs.run import Cursor, load
from gateway.store import feedback
from gateway.store.database import StoreUnavailable
from gateway.store.notices import ALL_APPROVALS, approvals_topic

_CHECK_SECONDS = 300
_LEAST_PAUSE_SECONDS, _READING_AT_ONCE = 0.2, 4
_DECIDED_SHOWN = 50


async def conversation(context: RequestContext, now: Cursor, chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Adds to a conversation's events what is not in its log: where the past ends, ratings, and its open branches."""
    conversations, state = context.gateway.conversations, now.conversation
    told: dict[str, int] = {}
    async with contextlib.aclosing(chunks):
        with contextlib.suppress(StoreUnavailable):
            good = await feedback.ratings(context.gateway.database, now.key)
            rated = (each for each in (*state.past, state.exchange) if each.seq in good)
            ratings = {each.asked.scope.trace.id: "good" if good[each.seq] else "bad" for each in rated}
            facts = {"agent": state.scope.agent, "lastEventId": f"{state.seq}.0", "ratings": ratings}
            yield event({"type": "live", **facts}, "live")
            async for chunk in chunks:
                yield chunk
                if chunk != RESTING:
                    continue
                branches = await conversations.store.open_branches(now.key)
                for key in (key for key, seq in branches.items() if told.get(key) != seq):
                    yield await _branch(context, key)
                told = branches


async def _branch(context: RequestContext, key: str) -> bytes:
    conversations, viewer = context.gateway.conversations, context.caller()
    state = conversations.exposed((await load(conversations.store, key)).conversation)
    calls = [views.pending_for(viewer, state.scope.caller, it) if it.waiting else views.call(it) for it in state.calls]
    return event({"type": "branch", "toolCalls": calls}, "branch")


async def approvals(context: RequestContext, caller: Caller) -> AsyncGenerator[bytes]:
    """The waiting calls and the latest decided ones, at first and after each change."""
    gateway, tenant = context.gateway, caller.tenant
    told = b""
    watched: frozenset[str] = frozenset()
    theirs = [approvals_topic(tenant), approvals_topic(tenant, caller.user)]
    topics = [ALL_APPROVALS, *([approvals_topic(tenant, of_all=True)] if caller.acts_for_users else theirs)]
    # One change can wake every stream of a tenant, and they must not all ask the store at once.
    turns: asyncio.Semaphore = gateway.doors.setdefault("approvals", asyncio.Semaphore(_READING_AT_ONCE))
    with contextlib.suppress(StoreUnavailable), contextlib.closing(gateway.runner.store.notices.watch()) as watch:
        while True:
            async with turns:
                if gateway.runner.draining:
                    return
                watch.expect([*topics, *watched])
                pending = await approvals_page(context, caller, True, None, MOST_STEPS)
                decided = await approvals_page(context, caller, False, None, _DECIDED_SHOWN)
            lists = {"pending": pending.view, "decided": decided.view}
            if (news := event({"type": "approvals", **lists}, "approvals")) != told:
                yield (told := news)
            if not decided.unfinished <= watched:
                watch.wake()  # Such a plan may have moved on before it was watched.
            watched = decided.unfinished
            await asyncio.sleep(_LEAST_PAUSE_SECONDS)
            await watch.wait()


def stream(context: RequestContext, chunks: AsyncGenerator[bytes]) -> EventStream:
    """The stream ends once its credential no longer gives the same rights. A check costs less than reconnecting."""
    check_at = time.monotonic() + _CHECK_SECONDS

    async def may_go_on() -> bool:
        nonlocal check_at
        if time.monotonic() < check_at:
            return True
        check_at = time.monotonic() + _CHECK_SECONDS
        try:
            return await admit(context.gateway, context.http, "chat") == context.verified
        except (Problem, StoreUnavailable):
            return False

    return EventStream(chunks, may_go_on=may_go_on)
