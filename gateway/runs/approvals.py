"""Held calls: who sees them, deciding on them, and what ends the wait."""

import contextlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from discovery import exact_json
from gateway.catalog import policy
from gateway.catalog.tools import Tools
from gateway.domain.calls import Call, Decision, Result, Scope, dropped_by
from gateway.domain.errors import Problem, busy, not_found
from gateway.domain.identity import Caller
from gateway.domain.text import printable, shorten
from gateway.runs import events as ev
from gateway.runs import exposure
from gateway.runs.answers import held_to_schemas
from gateway.runs.indexes import Approval
from gateway.runs.phrases import phrase
from gateway.runs.plan import abandon_calls
from gateway.runs.reports import plan_id, tool_names
from gateway.runs.run import Cursor, Run, load
from gateway.runs.runner import RACES, Runner
from gateway.runs.steps import EXPIRED
from gateway.store.approvals import ApprovalRow
from gateway.store.conversations import Conflict, branch_key

_APPROVAL = TypeAdapter(Approval)
# The gateway mints these, so other text need not reach the store.
MINTED_ID = re.compile(r"\w{1,128}", re.ASCII)
_MOST_DECIDED_READ = 1000

Place = tuple[float, str]


@dataclass(frozen=True)
class Verdict:
    """What a person says of one held call."""

    approved: bool
    reason: str | None = None


@dataclass
class Approvals:
    """Shows held calls to those who may see them, and takes their decisions."""

    tools: Tools
    runner: Runner

    async def find(self, caller: Caller, call_id: str) -> tuple[str, Approval]:
        """A held call that this caller may see, with its conversation's key."""
        [found] = await self._find_all(caller, [call_id])
        return found

    async def of_plan(self, caller: Caller, name: str) -> tuple[str, list[Approval]]:
        """The calls that were held together, as far as this caller may see them, with their conversation's key."""
        rows = await self.runner.store.approvals.of_plan(name) if MINTED_ID.fullmatch(name) else []
        if not (found := [approval for row in rows if (approval := self._shown(caller, row))]):
            raise not_found("approval")
        return rows[0].conversation, sorted(found, key=lambda approval: approval.call.index)

    async def page(
        self, caller: Caller, waiting: bool, after: Place | None, limit: int
    ) -> tuple[list[Approval], Place | None]:
        """A page of the approvals that this caller may see, with the place to go on from if there may be more.

        No index knows who may see a call. A page of decided ones is therefore cut short once it has read its share.
        """
        found: list[tuple[Approval, Place]] = []
        user, size = None if caller.acts_for_users else caller.user, max(limit + 1, 100)
        read = 0
        while len(found) <= limit:
            if not waiting and read >= _MOST_DECIDED_READ:
                return [approval for approval, _ in found], after
            rows = await self.runner.store.approvals.page(caller.tenant, user, waiting, after, size)
            found += [(approval, row.place) for row in rows if (approval := self._shown(caller, row))]
            if len(rows) < size:
                break
            after, read = rows[-1].place, read + size
        return [approval for approval, _ in found[:limit]], found[limit - 1][1] if len(found) > limit else None

    async def decide_plan(
        self,
        caller: Caller,
        door: str,
        name: str,
        verdict: Verdict,
        left_out: Collection[str] = (),
        only: Collection[str] | None = None,
    ) -> tuple[Cursor, list[str]]:
        """One decision on the waiting calls that `of_plan` shows, or on `only` some. Also returns their ids."""
        calls = {approval.call.id: approval.call for approval in (await self.of_plan(caller, name))[1]}
        if stray := next((each for each in only or () if each not in calls), None):
            raise _not_in_plan("only", stray)
        chosen = [call for call in calls.values() if (call.waiting if only is None else call.id in only)]
        chosen = chosen or list(calls.values())[-1:]  # `decide` then says what became of it.
        if left_out and (not verdict.approved or chosen[0].is_atomic):
            detail = "An atomic plan is approved whole or not at all." if verdict.approved else "A denial covers all."
            raise Problem(422, "invalid_request", f"`except` cannot be used here. {detail}")
        left_out = set(left_out)
        verdicts = {call.id: replace(verdict, approved=False) if call.id in left_out else verdict for call in chosen}
        ends_plan = only is None and not verdict.approved
        return await self.decide(caller, door, verdicts, left_out - verdicts.keys(), ends_plan), list(verdicts)

    async def decide(
        self,
        caller: Caller,
        door: str,
        verdicts: Mapping[str, Verdict],
        also_left_out: Collection[str] = (),
        ends_plan: bool | None = None,
    ) -> Cursor:
        """Approve or deny held calls of one conversation. Of several who try at once, one succeeds.

        Unless `ends_plan` says otherwise, a plan ends once each of its held steps is denied.
        """
        for _ in range(RACES):
            found = await self._find_all(caller, list(verdicts))
            for _, approval in found:
                _check_verdict(caller, approval, verdicts[approval.call.id])
            if len(keys := {key for key, _ in found}) != 1:
                raise Problem(422, "invalid_request", "Decide on calls of one conversation at a time.")
            await self.tools.settle()
            now = await load(self.runner.store, keys.pop())
            calls = [now.conversation.call(call_id) for call_id in verdicts]
            if not all(call and call.waiting for call in calls):
                continue
            if not now.conversation.at_rest:
                await self.runner.wait_for_turn(now)
                continue
            run = self.runner.new_run(now)
            if _signed_in_again(caller, door, run.scope):
                run.add(ev.CallerReturned(caller))
            first = found[0][1].call
            if ends_plan is None:
                ending = _last_denials(now.conversation.calls, verdicts)
            else:
                ending = [first] if ends_plan else []
            _add_decisions(run, caller, door, verdicts, {plan_id(run.conversation.calls, call) for call in ending})
            for call in ending or [first]:
                _drop_other_steps(run, caller, call, also_left_out, bool(ending))
            with contextlib.suppress(Conflict):
                return await self.runner.start(run, is_new=False)
        raise busy()

    async def carry_on(self, caller: Caller, door: str, key: str) -> Cursor | None:
        """If the run or one of its branches waits for this caller's own token, go on with it."""
        if caller.token is None:
            return None
        now = await load(self.runner.store, key)
        for name in now.conversation.branches:
            await self.carry_on(caller, door, branch_key(name))
        if not now.conversation.waits_for_token or not _signed_in_again(caller, door, now.conversation.scope):
            return None
        await self.tools.settle()
        run = self.runner.new_run(now)
        run.add(ev.CallerReturned(caller))
        try:
            return await self.runner.start(run, is_new=False)
        except Conflict:
            return None

    async def expire(self) -> None:
        for key in await self.runner.store.approvals.expired_conversations():
            run = self.runner.new_run(await load(self.runner.store, key))
            statuses = [call.approval for call in run.conversation.calls if call.waiting]
            if run.conversation.phase == "awaiting_approval" and "expired" in statuses:
                names = tool_names(run.conversation.open_calls)
                abandon_calls(run, "expired", EXPIRED)
                text = phrase("expired", run.conversation.exchange.asked.text, tool=names)
                run.add(ending := held_to_schemas(run.conversation.exchange, ev.Drafted(text, "gateway", "expired")))
                if isinstance(ending, ev.Drafted):
                    run.add(ev.Answered())
                with contextlib.suppress(Conflict):
                    await run.begin()

    async def _find_all(self, caller: Caller, call_ids: Sequence[str]) -> list[tuple[str, Approval]]:
        rows = await self.runner.store.approvals.of_calls(list(filter(MINTED_ID.fullmatch, call_ids)))
        found = [(row.conversation, approval) for row in rows if (approval := self._shown(caller, row))]
        if len(found) < len(call_ids):
            raise not_found("approval")
        return found

    def _shown(self, caller: Caller, row: ApprovalRow) -> Approval | None:
        approval = _APPROVAL.validate_python(exact_json.loads(row.data))
        scope, hold = approval.scope, approval.call.hold
        assert hold
        for_others = caller.approves_for_others and not policy.is_requester(caller, scope.caller)
        reaches_agent = for_others or caller.only_agent in (None, scope.agent)
        if not reaches_agent or not policy.may_see(caller, scope.caller, hold):
            return None
        if exposure.conceals(self.tools.settings(), scope):
            return replace(approval, call=exposure.concealed_call(approval.call))
        return approval


def _check_verdict(caller: Caller, approval: Approval, verdict: Verdict) -> None:
    call = approval.call
    assert call.hold
    # Whoever can see a call can stop it; running it takes more.
    if verdict.approved and (why := policy.why_not_approver(caller, approval.scope.caller, call.hold)):
        raise Problem(403, "may_not_approve", why, members={"callId": call.id})
    if (status := call.approval) == "expired":
        raise Problem(410, "expired", "This approval has expired. Ask for the call again.")
    if status != "pending":
        raise Problem(409, "already_decided", f"This call is already {status}.", members={"approval": status})


def _last_denials(calls: Sequence[Call], verdicts: Mapping[str, Verdict]) -> list[Call]:
    """A step of each plan that these verdicts leave with nothing approved and nothing to approve."""
    denied = {call.id for call in calls if (said := verdicts.get(call.id, call.decision)) and not said.approved}
    alive = {call.plan for call in calls if call.id not in denied and (call.waiting or call.decision)}
    return list({it.plan: it for it in calls if it.id in verdicts and it.plan and it.plan not in alive}.values())


def _add_decisions(run: Run, caller: Caller, door: str, verdicts: Mapping[str, Verdict], ending: set[str]) -> None:
    """`ending` has the ids of the plans that do not go on without their denied steps."""
    who = "The user" if policy.is_requester(caller, run.scope.caller) else f"The approver {caller.user}"
    for call_id, verdict in verdicts.items():
        run.add(ev.Decided(call_id, Decision(verdict.approved, caller.user, door, verdict.reason, caller.roles)))
        if not verdict.approved:
            why = f"{who} denied this call" + (f": {verdict.reason}" if verdict.reason else ".")
            call = run.conversation.call(call_id)
            assert call
            left_out = not call.is_atomic and plan_id(run.conversation.calls, call) not in ending
            run.add(ev.Finished(call_id, Result("denied", error=why, left_out=left_out)))


def _drop_other_steps(run: Run, caller: Caller, decided: Call, left_out: Collection[str], ends_plan: bool) -> None:
    """Steps that the decision covers though they are not held: those left out, or on a denial all that remain."""
    if not (left_out or ends_plan):
        return
    calls, is_requester = run.conversation.calls, policy.is_requester(caller, run.scope.caller)
    name = plan_id(calls, decided)
    steps = {
        call.id: call for call in calls if plan_id(calls, call) == name and (call.plan or call.writes or call.hold)
    }
    for call_id in left_out:
        if (call := steps.get(call_id)) is None or call.intent or not (call.result or is_requester):
            raise _not_in_plan("except", call_id)
    for call in steps.values():
        if not call.result and not call.intent and (ends_plan or call.id in left_out):
            why = dropped_by(caller.user) + ("denied its plan." if ends_plan else "left it out of its plan.")
            blocked_by = decided.name if ends_plan else None
            run.add(ev.Finished(call.id, Result("withdrawn", error=why, blocked_by=blocked_by, left_out=not ends_plan)))


def _not_in_plan(member: str, call_id: str) -> Problem:
    detail = f"{member}: {printable(shorten(call_id, 60))} is not a step of this plan that you can decide on."
    return Problem(422, "invalid_request", detail)


def _signed_in_again(caller: Caller, door: str, scope: Scope) -> bool:
    """A token given to the MCP door stays there, as it must never be forwarded."""
    both_oidc = caller.kind == scope.caller.kind == "oidc"
    return both_oidc and caller.is_same_user(scope.caller) and (door != "mcp" or scope.door == "mcp")
