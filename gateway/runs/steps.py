"""One step of a plan: filling in its values, checking that its approval still covers it, and sending it."""

import asyncio
import contextlib
import math
import time
from dataclasses import dataclass, replace
from functools import partial

from gateway.calls import references
from gateway.calls.pipeline import Pipeline
from gateway.calls.prepared import Prepared
from gateway.calls.results import Packed, fit, unpacked
from gateway.calls.secrets import revealed
from gateway.catalog import facts, policy
from gateway.domain.calls import Call, CallRejected, Intent, Result
from gateway.domain.plans import Facts
from gateway.domain.text import json_text
from gateway.runs import events as ev
from gateway.runs import repeats
from gateway.runs.earlier_holds import still_covers
from gateway.runs.run import HandedOver, Run, patiently
from gateway.sources.builtins import READ

# Services keep idempotency keys for a day or so. Long after that, the same key would be a new write.
_RESEND_WINDOW_SECONDS = 3600

EXPIRED = "The approval expired before the call was run."
IN_DOUBT = Result("unknown", error="The run was interrupted while this call was being sent.")
_VOID = "The approval is void: the tool, its policy or the caller's rights changed after it was asked for."
_NOW_HELD = "This call has come to need approval. Make it again to ask for it."
_NOT_COVERED = "Now that its values are known, it needs an approval that it does not have. Make it again to ask for it."
_CUT = "The reply that accepted the job was too long, and is shown in part."


@dataclass
class Steps:
    """Carries out one call at a time, for the run that holds them."""

    run: Run
    pipeline: Pipeline
    result_tokens: int | None
    """None where no model will read the results."""

    def prepare(self, call: Call) -> Prepared:
        known = self.run.prepared
        known[call.id] = self.pipeline.prepare(call, self.run.scope, known.get(call.id))
        return known[call.id]

    async def send(self, call: Call, only_read: bool = False) -> Result | None:
        """Checks the call once more, and sends it. Returns None if it must wait for the requester's token."""
        if call.accepted:
            return call.accepted
        try:
            prepared = self.prepare(call)
        except CallRejected as rejection:
            return IN_DOUBT if call.intent else rejection.result
        if call.intent and not _may_resend(call.intent, prepared):
            return IN_DOUBT
        if not call.intent and (refusal := self._refusal(call, prepared, only_read)):
            return refusal
        if prepared.lacks_user_token:
            return None
        if not call.intent and (call.references or call.is_planned_undo):
            try:
                call = await self.resolve(call, is_judged=True)
            except CallRejected as rejection:
                return rejection.result
            prepared = self.run.prepared[call.id]
        fence = _Fence(self.run, call.id, sent=call.intent is not None) if prepared.entry.writes else None
        until = math.inf if call.plan else self.run.deadline
        packs = bool(self.result_tokens and not call.plan)
        try:
            return await self.pipeline.send(prepared, call, until, fence, self.run.progress, packs=packs)
        except asyncio.CancelledError:
            if fence and fence.accepted:
                self.run.add(ev.Accepted(call.id, fence.accepted))
            raise
        finally:
            if fence and not fence.sent:
                self.run.unsent.add(call.id)

    def _refusal(self, call: Call, prepared: Prepared, only_read: bool) -> Result | None:
        """Why a call that was judged earlier may not be sent now, if there is a reason."""
        if not call.undoes and (why := self.pipeline.tools.why_withdrawn(prepared.entry, prepared.scope)):
            return Result("refused", error=why)
        if call.hold is None:
            needs_approval = prepared.hold or (only_read and prepared.entry.writes)
            return Result("refused", error=_NOW_HELD) if needs_approval else None
        caller = self.run.scope.caller
        if prepared.approval_digest != call.hold.digest and not still_covers(call.hold, prepared, caller):
            return Result("refused", error=_VOID)
        is_late = self.run.began > call.hold.expires_at and not self._has_begun(call)
        return Result("expired", error=EXPIRED) if is_late else None

    def _has_begun(self, call: Call) -> bool:
        """A plan that was begun in time runs to its end, also after a takeover, and so does undoing it."""
        return call.plan is not None and any(it.intent and it.plan == call.plan for it in self.run.conversation.calls)

    async def resolve(self, call: Call, is_judged: bool) -> Call:
        """Fill in the results of earlier steps, and check the call again from the top. Raises CallRejected."""
        run, pipeline = self.run, self.pipeline
        sources = {name: it for each in call.references for name in each.needs if (it := run.conversation.call(name))}
        sources = {name: revealed(it, call.secrets) if call.undoes else it for name, it in sources.items()}
        text = json_text(references.resolved(revealed(call), sources, pipeline.tools.catalog.entries))
        filled, prepared = pipeline.validate(call.name, text, self.prepare(call).scope, (), call.secrets)
        hooked, _ = await pipeline.complete(replace(filled, id=call.id), prepared)
        is_changed = hooked.arguments != filled.arguments and not call.undoes
        known = replace(call, arguments=hooked.arguments, files=hooked.files, references=(), secrets=hooked.secrets)
        if call.facts and is_changed:
            known = replace(known, facts=Facts())
        prepared = pipeline.prepare(known, run.scope)
        if is_judged:
            if (is_changed and call.hold) or not policy.covers(call.hold, call.decision, prepared.hold):
                raise CallRejected(403, _NOT_COVERED)
            if prepared.entry.writes and not call.undoes and await self._may_repeat(known, prepared):
                raise CallRejected(409, _NOT_COVERED)
            if tally := facts.tally_of(prepared.entry, prepared.scope, prepared.arguments):
                known = replace(known, facts=replace(known.facts or Facts(), tally=tally))
        run.add(
            ev.Resolved(call.id, known.arguments, prepared.approval_digest, known.files, known.facts, known.secrets)
        )
        run.prepared[call.id] = prepared
        return run.conversation.call(call.id) or known

    async def _may_repeat(self, call: Call, prepared: Prepared) -> bool:
        """With its values unknown, the rule for repeats could not see that this write is one that is in doubt."""
        last = await patiently(partial(self.run.store.recall, repeats.write_alias(self.run.scope, call)))
        return repeats.is_in_doubt(self.run.conversation, prepared.digest, last)

    async def complete(self, call: Call, result: Result) -> Result:
        """Follows the job that the call began, if any, and cuts the result to what its reader can take."""
        # Later steps need a result whole, and a model reads only the plan's report.
        tokens = None if call.plan else self.result_tokens
        call = self.run.conversation.call(call.id) or call
        if result.job:
            result = await self._follow(call, result, tokens)
        if result.outcome == "done" and (known := self.run.prepared.get(call.id)) and known.entry.settings.undo:
            result = replace(result, undoable=True)
        body, is_cut = fit(unpacked(result.body), tokens) if tokens else (unpacked(result.body), False)
        if not is_cut:
            return replace(result, body=body) if isinstance(result.body, Packed) else result
        reader = self.pipeline.tools.builtins[READ].name
        if call.name == reader:
            return replace(result, body=body, cut="Ask for fewer items or fields, or give a pointer.")
        whole = str(result.body) if isinstance(result.body, Packed) else await asyncio.to_thread(json_text, result.body)
        self.run.whole_results.append((call.id, whole))
        return replace(result, body=body, cut=f"The whole is stored: use {reader} with id {call.id}.")

    async def _follow(self, call: Call, accepted: Result, tokens: int | None) -> Result:
        run = self.run
        if not call.accepted:
            body, is_cut = fit(accepted.body, tokens) if tokens else (accepted.body, False)
            warnings = (*accepted.warnings, _CUT) if is_cut else accepted.warnings
            accepted = replace(accepted, body=body, warnings=warnings)
            run.add(ev.Accepted(call.id, accepted))
        # An atomic plan can be undone only once its job has ended, so cancelling waits for that as for any step.
        with contextlib.nullcontext() if call.is_atomic else run.off_the_clock():
            await run.commit()
            return await self.pipeline.follow(call, run.scope, accepted, progress=run.progress)


@dataclass
class _Fence:
    """Stores a write's intent under the run's lease."""

    run: Run
    call_id: str
    sent: bool
    accepted: Result | None = None

    async def enter(self, intent: Intent, seconds: float) -> float:
        call = self.run.conversation.call(self.call_id)
        if call and not call.intent:
            if time.monotonic() + seconds > self.run.stop_by:
                raise HandedOver
            self.run.add(ev.Sending(call.id, intent))
        return await self.run.secure_lease()


def _may_resend(intent: Intent, prepared: Prepared) -> bool:
    """Whether a write that a crash left in doubt can be sent again under its key."""
    honours_keys = intent.idempotent and prepared.entry.service_settings.idempotent
    return honours_keys and prepared.digest == intent.digest and time.time() - intent.at < _RESEND_WINDOW_SECONDS
