"""Admission control: new work begins only as fast as the process keeps up, and is shed once a queue stands.

Holding work back is harmless, so one late turn of the loop is enough for that. Shedding is not, so it follows the idea
of CoDel: a burst may queue, but a queue that does not go away is kept short.
"""

import asyncio
import math
import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from sidecar.capacity.delay import LoopDelay

BURST_SECONDS = 5.0
# Pressure can grow this much further, so that a moment's relief does not let a long queue build up again.
_MARGIN_SECONDS = 2.0
_TARGET_DELAY_SECONDS = 0.05
_STANDING_SECONDS, _LONGEST_WAIT_SECONDS = 0.25, 0.5
# What was admitted costs nothing until later turns, so only a few may begin in each.
_ADMITTED_IN_A_TURN = 16
# Refusing a whole backlog in one turn would hold up the probes.
_SHED_IN_A_TURN = 64
_RETRY_SECONDS = 0.005
# Waits are timed by a clock that skips most of a stall.
_LONGEST_STEP_SECONDS = 0.2
_HALF_LIFE_SECONDS = 1.0
_MOST_QUEUES, _FEW = 256, 16


def retry_after() -> dict[str, str]:
    """It varies, so that those who were shed together do not return together."""
    return {"Retry-After": str(random.randint(1, 3))}


class _Waiter(NamedTuple):
    since: float
    admitted: asyncio.Future[bool]


@dataclass
class _Queue:
    waiters: deque[_Waiter] = field(default_factory=deque)
    announced: int = 0
    """How many requests have been read in this turn of the loop. They can join only in the next."""
    served: float = 0
    """How many of its waiters were admitted lately. The count halves each second."""

    @property
    def patience(self) -> float:
        """How long a waiter may wait while work is shed. A party with few waiters is not the cause of the load."""
        return _LONGEST_WAIT_SECONDS if len(self.waiters) > _FEW else BURST_SECONDS

    @property
    def room(self) -> float:
        """How many more can join and wait under a third of a second, at the rate at which it has moved lately."""
        return max(_FEW + 1, self.served / 4) - len(self.waiters)


class Gate:
    """Each party, such as a tenant, has a queue of its own, and whoever was served least lately goes first.

    `is_backed_up` tells of a backlog that the loop's delay does not show. `least_rate` requests a second begin
    however late the loop is, since the cause may be a crowded machine, or the refusals themselves. With
    `most_waiting` in the queues, shedding begins without waiting for the burst to end.
    """

    def __init__(
        self,
        burst_seconds: Callable[[], float] = lambda: BURST_SECONDS,
        is_backed_up: Callable[[], bool] = lambda: False,
        least_rate: float = 10,
        most_waiting: float = math.inf,
    ) -> None:
        self.delay = LoopDelay()
        self.waiting = 0
        self._burst_seconds, self._is_backed_up, self._least_rate = burst_seconds, is_backed_up, least_rate
        self._most_waiting = most_waiting
        self._queues = defaultdict[Hashable, _Queue](_Queue)
        self._room, self._admitted_at = _ADMITTED_IN_A_TURN, 0.0
        self._next_turn: asyncio.Handle | None = None
        self._clock = self._stepped_at = self._joined = 0.0
        self._pressure = 0.0
        """Grows by the second while the queue stands, and falls likewise while it does not."""

    @property
    def is_pressed(self) -> bool:
        """Whether work has had to wait lately. This is so well before any is shed."""
        return self._pressure > (0 if self.waiting else time.monotonic() - self._stepped_at)

    @property
    def is_shedding(self) -> bool:
        return self.waiting > 0 and self._pressure >= self._burst_seconds()

    def enter(self) -> bool:
        """Admit at once if nobody need wait. Otherwise, `wait`."""
        if self.waiting or not self._take_room():
            return False
        self._schedule()
        return True

    async def wait(self, party: Hashable) -> bool:
        """False if the work is shed. That is never at once, which slows down a client that asks again at once."""
        if not self.waiting:
            now = time.monotonic()
            self._pressure, self._stepped_at = max(0.0, self._pressure - (now - self._stepped_at)), now
        if self.waiting >= self._most_waiting:
            self._pressure = self._burst_seconds() + _MARGIN_SECONDS
        waiter = _Waiter(self._clock, asyncio.get_running_loop().create_future())
        self._queue_of(party).waiters.append(waiter)
        self.waiting, self._joined = self.waiting + 1, self._clock
        self._schedule()
        return await waiter.admitted

    def sheds(self, party: Hashable) -> bool:
        """While the gate `is_shedding`, whether a request that has only just been read can be refused at once."""
        queue, self._joined = self._queue_of(party), self._clock
        queue.announced += 1
        return queue.announced > queue.room

    def _queue_of(self, party: Hashable) -> _Queue:
        if party not in self._queues and len(self._queues) >= _MOST_QUEUES:
            party = None
        return self._queues[party]

    def _take_room(self) -> bool:
        now = time.monotonic()
        is_late, due = self.delay.seconds > _TARGET_DELAY_SECONDS, self._admitted_at + 1 / self._least_rate
        if not self._room or (is_late and now < due) or self._is_backed_up():
            return False
        self._room -= 1
        self._admitted_at = max(due, now - _LONGEST_STEP_SECONDS) if is_late else now
        return True

    def _schedule(self) -> None:
        if self._next_turn is None:
            pause = _RETRY_SECONDS if self._room == _ADMITTED_IN_A_TURN else 0
            self._next_turn = asyncio.get_running_loop().call_later(pause, self._turn)

    def _turn(self) -> None:
        self._next_turn, self._room = None, _ADMITTED_IN_A_TURN
        if not self.waiting:
            return
        self._step()
        while self.waiting and self._take_room():
            queue = min((it for it in self._queues.values() if it.waiters), key=lambda it: it.served)
            queue.served += 1
            self._answer(queue, True)
        if self.is_shedding:
            self._shed_overdue()
        if self.waiting or self._room < _ADMITTED_IN_A_TURN:
            self._schedule()

    def _shed_overdue(self) -> None:
        left = _SHED_IN_A_TURN
        for queue in self._queues.values():
            while left and self._wait_in(queue) > queue.patience:
                self._answer(queue, False)
                left -= 1

    def _step(self) -> None:
        now = time.monotonic()
        step, self._stepped_at = min(now - self._stepped_at, _LONGEST_STEP_SECONDS), now
        self._clock += step
        stands = any(self._wait_in(queue) > _STANDING_SECONDS for queue in self._queues.values())
        # A queue that nobody joins is going away by itself, and gets longer to do so.
        growth = step if self._clock < self._joined + _LONGEST_WAIT_SECONDS else step / 3
        most = self._burst_seconds() + _MARGIN_SECONDS
        self._pressure = min(max(0.0, self._pressure + (growth if stands else -step)), most)
        for party, queue in list(self._queues.items()):
            queue.announced = 0
            queue.served *= 0.5 ** (step / _HALF_LIFE_SECONDS)
            if not queue.waiters and queue.served < 1:
                del self._queues[party]

    def _wait_in(self, queue: _Queue) -> float:
        return self._clock - queue.waiters[0].since if queue.waiters else 0

    def _answer(self, queue: _Queue, admitted: bool) -> None:
        self.waiting -= 1
        if not (future := queue.waiters.popleft().admitted).done():
            future.set_result(admitted)
