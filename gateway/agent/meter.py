"""Holds a run's requests to its budgets, and notes what each one used."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gateway.domain.calls import Scope
from gateway.domain.usage import ANSWER, UsageRecord, account_of
from gateway.models.metering import Charge
from gateway.runs.budgets import Budgets
from gateway.runs.run import Run, patiently


@dataclass(frozen=True, slots=True)
class RunMeter:
    """Stores each request's usage before it admits the next, so at most one request of a run is uncounted."""

    run: Run
    budgets: Budgets
    observers: Sequence[Callable[[Scope, UsageRecord], None]]

    async def admit(self) -> None:
        # Only a retry finds anything to store: a turn begins with a commit.
        await patiently(self.run.store_usage)
        if self.budgets.are_set and self.run.purpose == ANSWER:
            await patiently(partial(self.budgets.check, self.run.scope.caller))

    def charge(self, charge: Charge) -> None:
        scope, now = self.run.scope, int(time.time() * 1000)
        who = scope.caller.tenant, account_of(scope.caller), scope.agent or ""
        # An id that begins with the time keeps the store's index growing at one end.
        name = f"{now:011x}{secrets.token_hex(8)}"
        what = charge.model, self.run.purpose, charge.used
        record = UsageRecord(name, now, scope.trace.id, charge.outcome, *who, *what)
        self.run.usage.append(record)
        for observer in self.observers:
            observer(scope, record)
