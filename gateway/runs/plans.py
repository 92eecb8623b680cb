"""What a program can ask of a whole plan: submit it, look at it, cancel it, take up its rest, or undo one call."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from discovery import exact_json
from gateway.calls import references
from gateway.calls.pipeline import Pipeline
from gateway.calls.planning import PlanDraft, StepRejected, undo_of
from gateway.calls.secrets import may_hold_secrets
from gateway.catalog import policy
from gateway.domain.calls import STANDING_OUTCOMES, Call, CallRejected, Scope
from gateway.domain.errors import Problem, busy, not_found
from gateway.domain.identity import Caller
from gateway.domain.text import digest, json_text
from gateway.runs import events as ev
from gateway.runs import exposure
from gateway.runs.approvals import MINTED_ID
from gateway.runs.conversations import Conversations
from gateway.runs.indexes import plan_alias
from gateway.runs.reports import PlanReport, plans_in
from gateway.runs.run import Cursor, Run, load
from gateway.runs.runner import RACES
from gateway.runs.state import Conversation, Exchange, exchanges


@dataclass(frozen=True)
class Found:
    """A plan, whole, with the exchange and the log that it is in."""

    now: Cursor
    exchange: Exchange
    plan: PlanReport


@dataclass
class Plans:
    """Serves the routes for plans. A method that starts a run raises CallRejected if a call fails its checks."""

    conversations: Conversations
    pipeline: Pipeline

    async def submit(
        self,
        scope: Scope,
        steps: Sequence[tuple[str, dict[str, Any]]],
        atomic: bool,
        reason: str | None,
        request_key: str | None,
    ) -> Cursor:
        await self.conversations.spend(scope)
        await self.pipeline.tools.settle()
        content, entries = digest(steps, atomic), self.pipeline.tools.catalog.entries
        if any(name in entries and may_hold_secrets(entries, name, json_text(given)) for name, given in steps):
            content = self.pipeline.vault.empty(scope.caller).digest(content)
        if request_key and (earlier := await self.conversations.repeats.by_key(scope, request_key, content)):
            return earlier
        draft = PlanDraft(self.pipeline, scope)
        try:
            for name, arguments in steps:
                await draft.add_written(name, arguments, references.is_written_marker)
            calls = draft.finish(atomic)
        except StepRejected as rejection:
            self.pipeline.record(scope, replace(rejection.call, result=rejection.result))
            raise
        await draft.count(paid=1)
        scope = replace(scope, conversation=draft.id)

        def add(run: Run) -> None:
            run.add(ev.Asked(scope, "", deliberate=request_key is not None, reason=reason), ev.Requested(calls))
            run.prepared |= draft.prepared

        return await self.conversations.begin(scope, add, request_key, content)

    async def find(self, caller: Caller, name: str) -> Found:
        """One of the caller's own plans, by its id or by that of its approval."""
        store = self.conversations.store
        if not MINTED_ID.fullmatch(name):
            raise not_found("plan")
        if key := await store.recall(plan_alias(name)):
            return await self._find(caller, key, "plan", lambda plan: plan.id == name)
        if not (held := await store.approvals.of_plan(name)):
            raise not_found("plan")
        return await self._find(caller, held[0].conversation, "plan", lambda plan: _has(plan, held[0].call))

    def exposed(self, found: Found) -> PlanReport:
        if not exposure.conceals(self.pipeline.tools.settings(), found.exchange.asked.scope):
            return found.plan
        undos = {name: exposure.concealed_call(call) for name, call in found.plan.undos.items()}
        return replace(found.plan, steps=tuple(map(exposure.concealed_call, found.plan.steps)), undos=undos)

    async def cancel(self, caller: Caller, name: str) -> Found:
        if (found := await self.find(caller, name)).plan.outcome is None:
            await self.conversations.cancel(found.now.key)
        return await self.find(caller, name)

    async def resume(self, scope: Scope, name: str, left_out: Collection[str]) -> Cursor:
        """A new plan of the steps that were not done. A plan is taken up once: asking again gives that new plan."""
        found = await self.find(scope.caller, name)
        await self.conversations.spend(scope)

        async def remaining(scope: Scope) -> tuple[Call, ...]:
            draft = PlanDraft(self.pipeline, scope)
            await _draft_the_rest(draft, found.plan, left_out, await self._undone(found.plan))
            calls = draft.finish(found.plan.steps[0].is_atomic, takes_up_from=_beginning(found.plan))
            await draft.count(paid=1)
            return calls

        return await self._once(scope, found, digest("resume", found.plan.id), remaining, lambda calls: True)

    async def undo(self, scope: Scope, call_id: str) -> Cursor:
        """Make the `undo` call of a write. While one waits, is done or is in doubt, asking again gives that one."""
        key = await self.conversations.store.key_of_call(call_id) if MINTED_ID.fullmatch(call_id) else None
        found = await self._find(scope.caller, key, "call", lambda plan: _has(plan, call_id))
        await self.conversations.spend(scope)

        async def undoing(scope: Scope) -> tuple[Call, ...]:
            call = await self._whole(found.now.key, _undoable(found.plan, call_id))
            entry = self.pipeline.tools.find(call.name, scope)
            if entry.settings.undo is None:
                raise Problem(409, "no_undo", f"{entry.name} has no `undo` in the settings.")
            undo = undo_of(self.pipeline, scope, call, entry)
            arguments = undo.secrets.reveal(undo.arguments) if undo.secrets else undo.arguments
            checked, prepared = await self.pipeline.check(undo.name, json_text(arguments), scope, companion=True)
            if isinstance(prepared, CallRejected):
                raise prepared
            return (replace(checked, undoes=call_id),)

        return await self._once(scope, found, _undo_alias(call_id), undoing, _undo_stands)

    async def _undone(self, plan: PlanReport) -> set[str]:
        """The steps that were undone one by one, or may yet be."""
        store = self.conversations.store
        steps = {_undo_alias(step.id): step.id for step in plan.steps if step.outcome == "done"}
        logs = await store.recall_all(list(steps))
        return {
            steps[alias] for alias, key in logs.items() if _undo_stands((await load(store, key)).conversation.calls)
        }

    async def _once(
        self,
        scope: Scope,
        found: Found,
        alias: str,
        make: Callable[[Scope], Awaitable[tuple[Call, ...]]],
        stands: Callable[[Sequence[Call]], bool],
    ) -> Cursor:
        """Start the calls that follow up on a plan, unless an earlier try `stands`.

        They are made under the plan's agent, in a branch of its conversation. The latest try is remembered with the
        plan, so deleting that try's own log does not allow another.
        """
        store, before = self.conversations.store, found.exchange.asked
        if before.scope.agent:
            scope = replace(scope, agent=before.scope.agent, conversation=before.scope.conversation)
        if not scope.caller.is_same_user(before.scope.caller):
            scope = replace(scope, caller=replace(scope.caller, user=before.scope.caller.user, acts_for_users=False))
        await self.pipeline.tools.settle()
        for _ in range(RACES):
            if latest := await store.recall(alias):
                if (now := await load(store, latest)).conversation.latest is None:
                    raise Problem(409, "already_written", "This was asked for before, and its record is deleted.")
                if stands(now.conversation.calls):
                    # From its start, as for any repeat: a stream that began at its end would have no event.
                    return Cursor(latest, Conversation(), scope=now.conversation.scope, through=now.conversation.seq)
            # Two requests at once derive the same key, so the store lets only one of them start.
            key = digest(alias, latest)
            cursor = await self.conversations.repeats.by_key(scope, key, "") or await self._start(
                scope, before, key, make
            )
            await store.remember(found.now.key, alias, cursor.key)
            if cursor.run:
                return cursor
        raise busy()

    async def _start(
        self, scope: Scope, before: ev.Asked, key: str, make: Callable[[Scope], Awaitable[tuple[Call, ...]]]
    ) -> Cursor:
        calls = await make(scope)
        name = calls[0].plan.id if calls[0].plan else calls[0].id
        branch = name if scope.agent else None
        scope = scope if branch else replace(scope, conversation=name)
        asked = ev.Asked(scope, before.text, reason=None if calls[0].undoes else before.reason, branch=branch)
        return await self.conversations.begin(
            scope, lambda run: run.add(asked, ev.Requested(calls)), key, branch=branch or ""
        )

    async def _find(self, caller: Caller, key: str | None, what: str, wanted: Callable[[PlanReport], bool]) -> Found:
        store = self.conversations.store
        now = await load(store, key) if key else None
        if now is None or now.conversation.latest is None:
            raise not_found(what)
        state, owner = now.conversation, now.conversation.scope
        is_theirs = caller.tenant == owner.caller.tenant and policy.is_requester(caller, owner.caller)
        if not is_theirs or caller.only_agent not in (None, owner.agent):
            raise not_found(what)

        def among(candidates: Sequence[Exchange]) -> Found | None:
            plans = (
                (each, plan) for each in reversed(candidates) for step in each.steps for plan in plans_in(step.calls)
            )
            return next((Found(now, each, plan) for each, plan in plans if wanted(plan)), None)

        if not (found := among([*state.past, state.exchange])) and state.past:
            rows = await store.events(now.key, 0, state.seq) or []
            found = among(exchanges(ev.read_event(row.data) for row in rows))
        if found is None:
            raise not_found(what)
        return found

    async def _whole(self, key: str, call: Call) -> Call:
        """With the body that was cut for the model."""
        text = await self.conversations.store.whole_result(key, call.id) if call.result and call.result.cut else None
        return replace(call, result=replace(call.result, body=exact_json.loads(text))) if text and call.result else call


def _has(plan: PlanReport, call_id: str) -> bool:
    return any(call.id == call_id for call in plan.calls)


def _undo_alias(call_id: str) -> str:
    return digest("undo", call_id)


def _undo_stands(calls: Sequence[Call]) -> bool:
    """Whether an earlier undo waits, is done or is in doubt. One whose record is deleted may have been done."""
    return not calls or calls[0].outcome in (None, *STANDING_OUTCOMES)


def _beginning(plan: PlanReport) -> float:
    """When the plan began to write. If it took up another plan, when the first of them did."""
    label = plan.steps[0].plan
    if label and label.takes_up_from is not None:
        return label.takes_up_from
    return min((step.intent.at for step in plan.steps if step.intent), default=0)


def _undoable(plan: PlanReport, call_id: str) -> Call:
    call = next(call for call in plan.calls if call.id == call_id)
    if call.outcome != "done":
        raise Problem(409, "not_done", f"Only a call that is done can be undone, and this one is {call.outcome}.")
    if call.is_atomic and plan.outcome is None:
        raise busy("Its plan is still running, and may undo it by itself.")
    if (undo := plan.undos.get(call_id)) and undo.outcome in STANDING_OUTCOMES:
        raise Problem(409, "already_written", f"Its plan has sent its undo, whose outcome is {undo.outcome}.")
    return call


async def _draft_the_rest(draft: PlanDraft, plan: PlanReport, left_out: Collection[str], undone: set[str]) -> None:
    """Steps that need the result of one that is left out are left out too."""
    by_id = {step.id: step for step in plan.steps}
    _check_may_resume(plan, by_id, left_out)
    if unnamed := [step.id for step in plan.steps if step.id in undone and step.id not in left_out]:
        detail = "A step was undone, and later ones may rest on it. Name it in `except` to go on all the same."
        raise Problem(409, "undone", detail, members={"callId": unnamed[0]})
    done = {step.id: step for step in plan.steps if step.outcome == "done" and step.id not in undone}
    renewed: dict[str, Call] = {}
    for step in plan.steps:
        assert step.result
        needs = {name for each in step.references for name in each.needs}
        if step.id in done or step.id in left_out or step.result.left_out or needs - done.keys() - renewed.keys():
            continue
        with draft.blaming(step.name):
            arguments, waiting = references.carried_over(step, done, renewed)
        renewed[step.id] = await draft.add(step.name, arguments, waiting)
    if not renewed:
        raise Problem(409, "nothing_left", "This plan has no step left to take up.")


def _check_may_resume(plan: PlanReport, by_id: Mapping[str, Call], left_out: Collection[str]) -> None:
    if plan.outcome is None:
        raise busy("This plan has not stopped.")
    if plan.undos:
        detail = "This plan was undone, in whole or in part. Check which steps stand before you submit another."
        raise Problem(409, "undone", detail)
    if undone := plan.steps[0].undoes:
        # Only that route knows whether another undo of the call has been sent.
        raise Problem(409, "nothing_left", f"This is an undo. Ask for it again at /v1/calls/{undone}/undo.")
    if not by_id.keys() >= set(left_out):
        raise Problem(422, "invalid_request", "`except` may name only steps of this plan.")
    if doubts := [it.id for it in plan.steps if plan.standing(it) == "in_doubt" and it.id not in left_out]:
        detail = "A step may have taken effect, and is never sent again. Check it, then name it in `except` to go on."
        raise Problem(409, "in_doubt", detail, members={"callId": doubts[0]})
