"""Carries out the open calls of a turn, a script, a rule or a program: reads ahead, holds, sends in order, undoes.

Everything that it decides follows from the stored events, so whoever resumes the run goes on from the same place.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from gateway.calls.job_replies import not_followed
from gateway.calls.planning import undo_call
from gateway.domain.calls import Call, CallRejected, Result
from gateway.runs import events as ev
from gateway.runs import repeats
from gateway.runs.holds import Judge
from gateway.runs.run import Run, Stopped
from gateway.runs.state import Conversation
from gateway.runs.steps import IN_DOUBT, Steps

WAS_CANCELLED = "The run was cancelled."
_TURN_BROKE = "Its writes were not sent, since your turn did not end whole. Run it again if they are still needed."
_OUTGROWN = "Other calls have raised its totals, so it now needs another approver. Make it again to ask for that."
_PATIENCE_IN_A_TURN_SECONDS = 3


def abandon_calls(run: Run, outcome: Literal["withdrawn", "expired"], why: str) -> None:
    for call in run.conversation.open_calls:
        _end(run, call, _abandoned(run, call, Result(outcome, error=why)))


def is_half_done(conversation: Conversation) -> bool:
    """Whether an atomic plan has begun to write, and so must be undone before its run may stop."""
    begun = {call.plan for call in conversation.calls if call.is_atomic and call.intent}
    return bool(begun) and any(call.plan in begun for call in conversation.open_calls)


@dataclass
class Plan:
    """Carries out a run's open calls in order. It sends no write after one that is not known to be done."""

    run: Run
    steps: Steps
    _is_judged: bool = False
    _read_by_scripts: list[tuple[str, Any]] = field(default_factory=list)
    _free_to_start: set[str] = field(default_factory=set)

    async def proceed(self) -> None:
        """Ends with every call finished, or paused before one that waits for a person or their token."""
        run, place = self.run, 0
        await run.recover_secrets()
        await self._read_ahead()
        while place < len(run.conversation.calls):
            call = run.conversation.calls[place]
            try:
                if call.result:
                    place += 1
                elif not self._is_judged and not self._is_free_read(call):
                    await self._judge()
                elif self._must_wait(call) or not await self._take(call):
                    run.add(ev.Paused())
                    return
            except Stopped:
                if not is_half_done(run.conversation):
                    raise
                call = run.conversation.calls[place]
                why = run.given_up.detail if run.given_up else WAS_CANCELLED
                self._conclude(call, _abandoned(run, call, Result("withdrawn", error=why)))
            finally:
                run.undoing = False

    async def _read_ahead(self) -> None:
        """A turn's reads run side by side if they need no approval and follow no write."""
        run, together = self.run, []
        for call in run.conversation.open_calls:
            if call.id in run.early_reads or (call.plan is None and self._is_free_read(call)):
                together.append(call)
            elif call.plan or call.state != "requested" or self._may_write(call):
                break
        await run.commit()
        for call in together:
            if call.id not in run.early_reads:
                run.early_reads[call.id] = asyncio.create_task(self.steps.send(call, only_read=True))
        for call in together:
            if result := await run.early_reads[call.id]:
                await self._finish(call, result, is_read=True)
            del run.early_reads[call.id]

    def _is_free_read(self, call: Call) -> bool:
        try:
            prepared = self.steps.prepare(call)
        except CallRejected:
            return False
        return call.state == "requested" and prepared.is_plain_read and not prepared.lacks_user_token

    async def _judge(self) -> None:
        """A plan is judged once, after its first reads, so that its approver sees their results in its writes."""
        run = self.run
        self._is_judged = True
        self._drop_dependents_of_denials()
        await self._refuse_what_outgrew_its_approval()
        judged = {call.plan for call in run.conversation.calls if call.plan and (call.hold or call.intent)}
        fresh = [call for call in run.conversation.open_calls if call.state == "requested" and call.plan not in judged]
        for call in fresh:
            try:
                if self._is_open(call):
                    await self._check(call)
            except CallRejected as rejection:
                self._conclude(call, rejection.result)
        still_open = [now for call in fresh if (now := run.conversation.call(call.id)) and not now.result]
        verdicts = await Judge(run, self.steps.pipeline, self._read_by_scripts).judge(still_open)
        for call, verdict in verdicts:
            if isinstance(verdict, CallRejected) and self._is_open(call):
                self._conclude(call, verdict.result)
        for call, verdict in verdicts:
            if not isinstance(verdict, CallRejected) and self._is_open(call):
                run.add(ev.Held(call.id, verdict))

    async def _refuse_what_outgrew_its_approval(self) -> None:
        run = self.run
        # A plan that is taken over halfway has passed this check before its first write.
        if run.start.conversation.at_rest or not any(call.intent for call in run.conversation.calls):
            for call in await Judge(run, self.steps.pipeline).outgrown():
                if self._is_open(call):
                    self._conclude(call, Result("refused", error=_OUTGROWN))

    async def _check(self, call: Call) -> None:
        sources = [self.run.conversation.call(name) for each in call.references for name in each.needs]
        if sources and all(source and source.outcome == "done" for source in sources):
            await self.steps.resolve(call, is_judged=False)
        else:
            self.steps.prepare(call)

    def _drop_dependents_of_denials(self) -> None:
        """A denial takes with it the steps that need that step's result, and the whole of an atomic plan."""
        run = self.run
        denied = {call.plan: call for call in run.conversation.calls if call.is_atomic and call.outcome == "denied"}
        for call in run.conversation.open_calls:
            sources = (run.conversation.call(name) for each in call.references for name in each.needs)
            if first := denied.get(call.plan):
                why = f"Not sent: its plan is atomic, and {first.name} was denied."
                _end(run, call, Result("withdrawn", error=why, blocked_by=first.name))
            elif lost := next((it for it in sources if it and it.result and it.result.left_out), None):
                why = f"Not sent: it needs the result of {lost.name}, which was left out."
                _end(run, call, Result("withdrawn", error=why, blocked_by=lost.name, left_out=True))

    def _must_wait(self, call: Call) -> bool:
        """A plan writes nothing before its first approval, and an atomic one nothing before its last."""
        if call.waiting:
            return True
        if call.plan is None or not self._is_judged or call.plan.id in self._free_to_start:
            return False
        steps = [each for each in self.run.conversation.calls if each.plan == call.plan]
        has_approval = any(each.decision and each.decision.approved for each in steps)
        if any(each.waiting for each in steps) and (call.is_atomic or not has_approval):
            return True
        self._free_to_start.add(call.plan.id)
        return False

    async def _take(self, call: Call) -> bool:
        """False if the call must wait for the requester's token."""
        run = self.run
        run.undoing = call.is_planned_undo
        with self._timing(call):
            if (result := await self.steps.send(call)) is not None:
                await self._finish(call, result)
        return result is not None

    def _timing(self, call: Call) -> contextlib.AbstractContextManager[None]:
        """Cancelling stops a plan between steps. A turn's write, which its user is watching, gets only a moment."""
        if call.plan:
            return self.run.off_the_clock(patience=None)
        if not self._may_write(call):
            return contextlib.nullcontext()
        return self.run.overtime(_PATIENCE_IN_A_TURN_SECONDS if len(self.run.conversation.calls) > 1 else 0)

    async def _finish(self, call: Call, result: Result, is_read: bool = False) -> None:
        planned = result.steps
        result = await self.steps.complete(call, result)
        if planned and call.reads_only:
            planned, result = (), Result("withdrawn", error=_TURN_BROKE)
        self._conclude(call, replace(result, steps=(), read=()) if planned else result)
        if planned:
            self._add_plan(call, planned)
            self._read_by_scripts += result.read
        # The result of a step's last read goes with the next commit, which follows at once.
        if not is_read or any(it.result is None for it in reversed(self.run.conversation.calls)):
            await self.run.commit()

    def _add_plan(self, script: Call, planned: tuple[Call, ...]) -> None:
        run = self.run
        self._is_judged = False
        before = run.conversation.calls[: run.conversation.place(script.id)]
        run.add(ev.Added(script.id, planned))
        stops = (it for it in before if it.result and it.outcome != "done" and not it.result.left_out)
        if stop := next((it for it in stops if it.plan or it.writes), None):
            self._block(stop, stop.outcome)

    def _conclude(self, call: Call, result: Result) -> None:
        """Ends the call. Unless it is done, this withdraws the writes after it, and adds an atomic plan's undos."""
        run = self.run
        call = run.conversation.call(call.id) or call
        _end(run, call, result)
        if result.outcome == "done" or not (call.plan or self._may_write(call)):
            return
        self._block(call, result.outcome)
        # A step in doubt may have been done, and undoing those before it could then make things worse.
        if call.is_atomic and not call.undoes and result.outcome not in ("unknown", "accepted"):
            steps = [each for each in run.conversation.calls if each.plan == call.plan]
            done = [each for each in reversed(steps) if each.intent and each.outcome == "done"]
            # Only the last write may lack an undo. Once that one is done, there is no way back.
            if done and all(each.undo for each in done):
                run.add(ev.Added(steps[-1].id, tuple(map(undo_call, done))))

    def _block(self, stop: Call, outcome: str | None) -> None:
        """A later write may rest on an earlier one, as a shipment does on its charge, so it falls with it."""
        run, place = self.run, self.run.conversation.place(stop.id) or 0
        for number, other in enumerate(run.conversation.calls):
            same_plan = other.plan is not None and other.plan == stop.plan
            if not other.result and (same_plan or (number > place and (other.plan or self._may_write(other)))):
                relation = "follows" if number > place else "is in one plan with"
                error = f"Not sent: it {relation} {stop.name}, whose outcome is {outcome}. Tell the user."
                _end(run, other, _abandoned(run, other, Result("withdrawn", error=error, blocked_by=stop.name)))

    def _is_open(self, call: Call) -> bool:
        now = self.run.conversation.call(call.id)
        return now is not None and now.result is None

    def _may_write(self, call: Call) -> bool:
        """A tool that has left the catalog counts as a write."""
        known = self.run.prepared.get(call.id)
        entry = known.entry if known else self.steps.pipeline.tools.catalog.entries.get(call.name)
        return entry is None or entry.writes


def _abandoned(run: Run, call: Call, unsent: Result) -> Result:
    """The result of a call that is given up: `unsent` only if it never left."""
    if call.accepted:
        return not_followed(call.accepted, f"It is no longer followed. {unsent.error}")
    return IN_DOUBT if call.intent and call.id not in run.unsent else unsent


def _end(run: Run, call: Call, result: Result) -> None:
    run.add(ev.Finished(call.id, result))
    if (ended := run.conversation.call(call.id)) and ended.intent:
        run.aliases |= repeats.write_record(run.scope, ended, result.outcome)
