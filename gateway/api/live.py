"""Streams that stay open, for a page that must always show what is so."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator

from gateway.api import views
from gateway.api.http import RequestContext
from gateway.api.sse import RESTING, event
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.domain.plans import MOST_STEPS
from gateway.runs.run import Cursor, load
from gateway.store import feedback
from gateway.store.database import StoreUnavailable

# A credential is checked when a stream opens, so the client must open it again now and then.
_LIFETIME_SECONDS = 300
_LOOK_SECONDS, _LOOK_CLOSELY_SECONDS = 0.5, 10
_DECIDED_SHOWN = 50


async def conversation(context: RequestContext, now: Cursor, chunks: AsyncGenerator[bytes]) -> AsyncGenerator[bytes]:
    """Adds to a conversation's events what is not in its log: where the past ends, ratings, and its open branches."""
    conversations, state, ends = context.gateway.conversations, now.conversation, time.monotonic() + _LIFETIME_SECONDS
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
                if time.monotonic() > ends:
                    return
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
    gateway, ends = context.gateway, time.monotonic() + _LIFETIME_SECONDS
    seen, told, looked, is_undoing = None, b"", 0.0, False
    with contextlib.suppress(StoreUnavailable):
        while time.monotonic() < ends and not gateway.runner.draining:
            version = await gateway.runner.store.approvals.version(caller.tenant)
            # The version misses undos, and can miss a change by a replica whose clock is behind.
            if version != seen or is_undoing or time.monotonic() > looked + _LOOK_CLOSELY_SECONDS:
                seen, looked = version, time.monotonic()
                pending = await approvals_page(context, caller, True, None, MOST_STEPS)
                decided = await approvals_page(context, caller, False, None, _DECIDED_SHOWN)
                is_undoing = any(undo["outcome"] is None for undo in decided.get("undos", ()))
                if (news := event({"type": "approvals", "pending": pending, "decided": decided}, "approvals")) != told:
                    yield (told := news)
            await asyncio.sleep(_LOOK_SECONDS)


async def approvals_page(
    context: RequestContext, caller: Caller, waiting: bool, after: tuple[float, str] | None, limit: int
) -> views.Json:
    found, last = await context.gateway.approvals.page(caller, waiting, after, limit)
    more = {"next": f"{last[0]!r}_{last[1]}"} if last else {}
    atomic = {it.call.plan.id: it for it in found if it.call.plan and it.call.is_atomic and it.call.outcome == "done"}
    undos = [undo for name, it in atomic.items() for undo in await _undos(context, caller, name, it.scope.caller)]
    listed = [views.approval(approval, caller) for approval in found]
    return {"approvals": listed, **({"undos": undos} if undos else {}), **more}


async def _undos(context: RequestContext, viewer: Caller, name: str, requester: Caller) -> list[views.Json]:
    """An atomic plan's undos are not held, so without them its steps would still read as done."""
    try:
        undos = (await context.gateway.plans.find(requester, name)).plan.undos
        steps = (await context.gateway.approvals.of_plan(viewer, name))[1] if undos else []
    except Problem:
        return []
    return [
        {"id": undo.id, "name": undo.name, "undoes": undo.undoes, "step": undo.index, "outcome": undo.outcome}
        for step in steps
        if (undo := undos.get(step.call.id))
    ]
