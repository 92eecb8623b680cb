"""The `calling` phase: hold what needs approval, then run the step's calls in order."""

import asyncio
import time
from typing import Literal

from gateway.agent import events as ev
from gateway.agent.phrases import phrase
from gateway.agent.run import Run
from gateway.calls.path import CallPath, Prepared
from gateway.calls.values import Call, Intent, Refusal, Result

# Services keep idempotency keys for a day or so. Long after that, the same key would be a new write.
_RESEND_WINDOW_SECONDS = 3600

_IN_DOUBT = Result("unknown", error="The run was interrupted while this call was being sent.")
_VOID = "The approval is void: the tool, its policy or the caller's rights changed after it was asked for."
_ALREADY_SENT = "This write was already sent for this message. Answer from its result."
EXPIRED = Result("expired", error="The approval expired before the call was run.")


async def run_calls(run: Run, path: CallPath, approval_expiry: float) -> None:
    """Ends with every call finished, or with the run paused before one that waits for a person or their token."""
    together = _hold_or_refuse(run, path, approval_expiry)
    await run.commit()
    await _read_together(run, path, together)
    for call in run.conversation.open_calls:
        result = None if call.waiting else await _run_one(run, path, call)
        if result is None:
            run.add(ev.Paused())
            return
        run.add(ev.Finished(call.id, result))
        await run.commit()


def abandon_calls(run: Run, outcome: Literal["withdrawn", "expired"], why: str) -> None:
    for call in run.conversation.open_calls:
        run.add(ev.Finished(call.id, _IN_DOUBT if call.intent else Result(outcome, error=why)))


def _hold_or_refuse(run: Run, path: CallPath, approval_expiry: float) -> list[Call]:
    """Returns the reads that may run at once: those that need no approval and follow no write."""
    together = []
    after_write = False
    for call in run.conversation.open_calls:
        if call.id in run.early_reads:
            together.append(call)
            continue
        if call.hold or call.intent:
            after_write = True
            continue
        try:
            prepared = path.prepare_again(call, run.scope)
        except Refusal as refusal:
            run.add(ev.Finished(call.id, refusal.result))
            continue
        if _repeats_on_redo(run, call):
            run.add(ev.Finished(call.id, Result("refused", error=_ALREADY_SENT)))
            continue
        after_write |= prepared.entry.writes
        repeats = _repeats_unknown(run, call, prepared)
        if prepared.rule or repeats:
            warning = phrase("repeat", run.conversation.exchange.asked.text) if repeats else ""
            run.add(ev.Held(call.id, prepared.hold(approval_expiry, warning)))
        elif not after_write and not prepared.lacks_user_token:
            together.append(call)
    return together


def _repeats_on_redo(run: Run, call: Call) -> bool:
    exchange = run.conversation.exchange
    kept = (earlier for step in exchange.steps[: exchange.steps_kept] for earlier in step.calls)
    return any(earlier.name == call.name and earlier.intent for earlier in kept)


def _repeats_unknown(run: Run, call: Call, prepared: Prepared) -> bool:
    """The very same request at any time, or the same tool in this exchange, where a model may reword it."""
    conversation = run.conversation
    return prepared.entry.writes and (
        prepared.request_digest in conversation.doubts
        or any(
            earlier.name == call.name and earlier.result and earlier.result.outcome == "unknown"
            for earlier in conversation.exchange.calls
        )
    )


async def _read_together(run: Run, path: CallPath, calls: list[Call]) -> None:
    for call in calls:
        if call.id not in run.early_reads:
            run.early_reads[call.id] = asyncio.create_task(_run_one(run, path, call, only_read=True))
    for call in calls:
        if result := await run.early_reads[call.id]:
            run.add(ev.Finished(call.id, result))
        del run.early_reads[call.id]
        await run.commit()


async def _run_one(run: Run, path: CallPath, call: Call, only_read: bool = False) -> Result | None:
    """None if the call must wait for the requester's token."""
    try:
        prepared = path.prepare_again(call, run.scope)
    except Refusal as refusal:
        return _IN_DOUBT if call.intent else refusal.result
    if call.intent:
        may_resend = (
            prepared.entry.service_settings.idempotent
            and prepared.request_digest == call.intent.digest
            and time.time() - call.intent.at < _RESEND_WINDOW_SECONDS
        )
        if not may_resend:
            return _IN_DOUBT
    elif call.hold:
        if prepared.approval_digest != call.hold.digest:
            return Result("refused", error=_VOID)
        if time.time() > call.hold.expires_at:
            return EXPIRED
    elif prepared.rule or _repeats_unknown(run, call, prepared) or (only_read and prepared.entry.writes):
        return Result("refused", error="This call has come to need approval. Make it again to ask for it.")
    if prepared.lacks_user_token:
        return None
    if prepared.entry.writes and not call.intent:
        run.add(ev.Sending(call.id, Intent(prepared.request_digest, time.time())))
        await run.commit()
    return await path.send(prepared, call, run.deadline, in_doubt=call.intent is not None)
