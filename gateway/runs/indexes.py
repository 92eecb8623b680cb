"""What is stored beside a run's events, in the same transaction, so that it can be found without the log. No I/O."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.calls.secrets import is_sealed
from gateway.domain.calls import SENT_OUTCOMES, STANDING_OUTCOMES, Call, Scope
from gateway.domain.secrets import Secrets
from gateway.domain.text import digest, json_text
from gateway.runs import events as ev
from gateway.runs.feed import Recorded
from gateway.runs.reports import plans_in
from gateway.store.approvals import ApprovalRow
from gateway.store.conversations import Batch
from gateway.store.executions import decision, execution


@dataclass(frozen=True, slots=True)
class Approval:
    """A held call as it now stands."""

    scope: Scope
    call: Call
    changed_at: float | None = None


def plan_alias(plan_id: str) -> str:
    """It leads to the key of the log that has the plan."""
    return digest("plan", plan_id)


def index(batch: Batch, records: Iterable[Recorded]) -> None:
    """Adds to the batch the approvals, totals, audit records and uses of files that follow from these events."""
    for record in records:
        event, state = record.event, record.conversation
        if isinstance(event, ev.Asked):
            batch.files += [file.id for file in event.files]
        elif isinstance(event, ev.Requested | ev.Added):
            _index_new(batch, event.calls, state.scope)
            batch.aliases |= {plan_alias(plan.id): batch.key for plan in plans_in(state.calls) if plan.is_job}
        elif isinstance(event, ev.CallEvent):
            call = state.call(event.call)
            assert call
            _index_approval(batch, call, state.scope)
            _index_tally(batch, call)
            batch.has_intent |= isinstance(event, ev.Sending)
            if isinstance(event, ev.Resolved):
                batch.files += [file.id for file in call.files]
            elif isinstance(event, ev.Decided):
                said: Literal["approved", "denied"] = "approved" if event.decision.approved else "denied"
                batch.executions.append(decision(call, state.scope, batch.key, said))
            elif isinstance(event, ev.Finished):
                if call.hold and call.outcome == "expired":
                    batch.executions.append(decision(call, state.scope, batch.key, "expired"))
                batch.executions.append(execution(call, state.scope, batch.key))
        elif isinstance(event, ev.Answered | ev.Failed) and state.exchange.asked.branch:
            batch.ends_branch = True


def secrets_to_keep(records: Iterable[Recorded]) -> Iterator[tuple[str, Secrets | None]]:
    """Call ids with their secrets to store, or with None once those are to be deleted. A later pair overrides.

    A call's secrets are deleted when it ends or, if its undo may need them, when its plan does.
    """
    for record in records:
        event, state = record.event, record.conversation
        if isinstance(event, ev.Requested | ev.Added):
            yield from ((it.id, it.secrets) for it in event.calls if it.secrets and not it.result and is_sealed(it))
        elif isinstance(event, ev.Resolved | ev.Finished) and (call := state.call(event.call)):
            if isinstance(event, ev.Resolved):
                if call.secrets:
                    yield call.id, call.secrets if is_sealed(call) else None
            elif call.is_atomic and all(it.result for it in reversed(state.calls) if it.plan == call.plan):
                yield from ((it.id, None) for it in state.calls if it.plan == call.plan and is_sealed(it))
            elif not call.undo and is_sealed(call):
                yield call.id, None


def _index_new(batch: Batch, calls: Sequence[Call], scope: Scope) -> None:
    for call in calls:
        batch.files += [file.id for file in call.files]
        _index_approval(batch, call, scope)  # A branch begins with calls that are already held.


def _index_approval(batch: Batch, call: Call, scope: Scope) -> None:
    """The undo in an atomic plan has no approval of its own."""
    if (hold := call.hold) and not call.is_planned_undo:
        now = time.time()
        batch.approvals[call.id] = ApprovalRow(
            call.id,
            batch.key,
            scope.caller.tenant,
            only_for=None if hold.roles or hold.second_person else scope.caller.user,
            waits_until=hold.expires_at if call.waiting else None,
            data=json_text(Approval(scope, call, now)),
            plan=hold.plan,
            changed_at=now,
        )


def _index_tally(batch: Batch, call: Call) -> None:
    tally = call.facts and call.facts.tally
    if tally and call.outcome in STANDING_OUTCOMES:
        batch.tallies[call.id] = tally, "made"
    elif tally and call.state not in ("held", "denied", "finished"):
        batch.tallies[call.id] = tally, "open"
    elif tally or call.outcome not in (None, *SENT_OUTCOMES):
        # Also without a tally: its run may have stopped between reserving one and storing it.
        batch.tallies[call.id] = None
