"""Whether there is room for new work, and what a request has set going. No I/O."""

from collections import Counter
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass

from gateway.domain.calls import Scope
from gateway.domain.errors import Problem
from sidecar.capacity.gate import retry_after


@dataclass(slots=True)
class Arrival:
    """One request at a door."""

    is_shed: bool = False
    """It may decide, cancel or attach to work that is under way, but may begin nothing."""
    retry_after: Mapping[str, str] | None = None
    """The `Retry-After` header, if the request was refused for lack of room."""
    work: Scope | None = None
    """The scope of the run that it has begun or attached to. From then on it must not be told to try again."""


arrival: ContextVar[Arrival | None] = ContextVar("arrival", default=None)


def note_work(scope: Scope | None) -> None:
    if request := arrival.get():
        request.work = scope


def overloaded(detail: str = "The gateway can take no more work now.") -> Problem:
    request = arrival.get() or Arrival()
    request.retry_after = retry_after() if request.is_shed else {"Retry-After": "1"}
    return Problem(503, "overloaded", detail, headers=request.retry_after)


class Shares:
    """Counts the runs and direct reads that are under way in this process, for each tenant and in all."""

    def __init__(self) -> None:
        self.total = 0
        self._held: Counter[str] = Counter()

    def add(self, scope: Scope, count: int) -> None:
        tenant = scope.caller.tenant
        self.total += count
        self._held[tenant] += count
        if not self._held[tenant]:
            del self._held[tenant]

    def has_room(self, scope: Scope, limit: int) -> bool:
        """One tenant may use the whole limit. A margin beyond it is kept for those with less than an even share."""
        tenant = scope.caller.tenant
        tenants = len(self._held) + (tenant not in self._held)
        is_modest = tenants > 1 and self._held[tenant] < limit / tenants
        return self.total < limit * (1.25 if is_modest else 1)
