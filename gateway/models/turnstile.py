"""Shares a full core between text that is under way and everything else.

Passing a piece of text on costs nearly the same whatever its length. So only a few streams pass in each turn of the
event loop, and each takes along all that has come meanwhile. Nobody waits while the loop has nothing else to do.
"""

import asyncio
import collections

_IN_A_TURN = 2
_LONGEST_WAIT_SECONDS = 0.25


class Turnstile:
    """Lets streams pass in the order in which they came."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: collections.deque[tuple[float, asyncio.Future[None]]] = collections.deque()
        self._passed = 0
        """In this turn. While it is not 0, the next turn is scheduled."""

    def enter(self) -> asyncio.Future[None] | None:
        """None to pass at once, or else what to wait for."""
        if not self._passed:
            self._loop.call_soon(self._turn)
        if self._passed < _IN_A_TURN and not self._queue:
            self._passed += 1
            return None
        self._queue.append((self._loop.time() + _LONGEST_WAIT_SECONDS, turn := self._loop.create_future()))
        return turn

    def _turn(self) -> None:
        queue, now, self._passed = self._queue, self._loop.time(), 0
        while queue and (self._passed < _IN_A_TURN or queue[0][0] <= now):
            if not (turn := queue.popleft()[1]).done():
                turn.set_result(None)
                self._passed += 1
        if self._passed:
            self._loop.call_soon(self._turn)
