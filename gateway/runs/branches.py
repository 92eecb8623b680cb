"""Branches: calls that belong to a conversation but do not hold it up.

A call that waits for someone else moves to a branch when its user talks on, and an undo begins in one. A branch is a
log of its own, with its own lease, so it is approved, resumed and taken over as a direct call is. When it has ended,
its calls are reported to the conversation.
"""

import uuid
from dataclasses import replace

from gateway.calls.results import fit
from gateway.catalog import policy
from gateway.domain.calls import Call
from gateway.domain.text import digest
from gateway.runs import events as ev
from gateway.runs.run import Cursor, Run, load
from gateway.runs.runner import Runner
from gateway.runs.state import Conversation
from gateway.store.conversations import Conflict, ConversationStore, RequestRow, branch_key, scope_key

_REPORT_TOKENS, _LEAST_TOKENS = 4000, 50


def outlives_a_message(conversation: Conversation) -> bool:
    """Whether the open calls wait for someone else, or were approved by them. They stay or go together."""
    holds = (call.hold for call in conversation.open_calls if call.hold)
    return any(policy.waits_for_another(conversation.scope.caller, hold) for hold in holds)


def detach(runner: Runner, run: Run) -> None:
    """Moves the run's open calls to a new branch, which is stored with the run's first commit."""
    name, state = uuid.uuid4().hex, run.conversation
    branch = run.branch = runner.new_run(Cursor(branch_key(name), Conversation()))
    branch.add(replace(state.exchange.asked, earlier=(), files=(), branch=name), ev.Requested(state.calls))
    branch.scope.memory.update(state.memory)
    branch.add(ev.Paused())
    run.add(ev.Detached(name))


async def moved_on(store: ConversationStore, repeated: Cursor) -> Cursor:
    """Where a repeated request's answer now is: in a branch, if its exchange ended by moving its calls there."""
    rows = await store.events(repeated.key, repeated.through - 1, repeated.through) if repeated.through else None
    if rows and isinstance(event := ev.read_event(rows[0].data), ev.Detached):
        now = await load(store, branch_key(event.branch))
        if now.conversation.latest:
            return Cursor(now.key, Conversation(), scope=now.conversation.scope, through=now.conversation.seq)
    return repeated


async def report(runner: Runner, key: str) -> None:
    """Tell a branch's conversation how it ended, once. If that conversation is busy, `report_all` does it later."""
    store = runner.store
    ended = (await load(store, key)).conversation
    if ended.latest is None or not ended.has_ended or not (name := ended.exchange.asked.branch):
        return
    now = await load(store, scope_key(ended.scope))
    if not now.conversation.at_rest:
        return
    if now.conversation.latest:
        tokens = max(_REPORT_TOKENS // len(ended.calls), _LEAST_TOKENS)
        # The store takes a request's key only once, so two replicas cannot both report.
        once = RequestRow(digest("report", key), now.key, now.conversation.seq, "")
        run = runner.new_run(now)
        run.add(ev.Reported(name, tuple(_in_short(call, tokens) for call in ended.calls)))
        try:
            await run.begin(once)
        except Conflict:
            if await store.request(once.key) is None:
                return
    await store.mark_reported(key)


async def report_all(runner: Runner) -> None:
    for key in await runner.store.unreported():
        await report(runner, key)


def _in_short(call: Call, tokens: int) -> Call:
    assert call.result
    body, is_cut = fit(call.result.body, tokens)
    return replace(call, result=replace(call.result, body=body, cut="It is shown in part.")) if is_cut else call
