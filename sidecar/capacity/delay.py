"""How far behind the event loop is."""

import asyncio
import math
import time

_TICK_SECONDS, _HASTY_TICK_SECONDS = 0.1, 0.005
_NOTABLE_SECONDS, _STALL_SECONDS = 0.025, 0.5
_watching: set["LoopDelay"] = set()


class LoopDelay:
    """Measures how late a timer fires. It reads 0 unless `watch` is running."""

    def __init__(self) -> None:
        self._due, self._late = math.inf, 0.0
        self._stalled_at = -math.inf

    @property
    def seconds(self) -> float:
        """An overdue timer counts, so a long turn of the loop shows before it ends."""
        return max(self._late, time.monotonic() - self._due)

    @property
    def has_just_stalled(self) -> bool:
        return self.seconds > _STALL_SECONDS or time.monotonic() < self._stalled_at + _STALL_SECONDS

    async def watch(self) -> None:
        _watching.add(self)
        try:
            while True:
                # Work is held back while the delay is high, so its end must be seen soon.
                pause = _HASTY_TICK_SECONDS if self._late > _NOTABLE_SECONDS else _TICK_SECONDS
                self._due = time.monotonic() + pause
                await asyncio.sleep(pause)
                self._late = max(0.0, time.monotonic() - self._due)
                if self._late > _STALL_SECONDS:
                    self._stalled_at = time.monotonic()
        finally:
            _watching.remove(self)
            self._due, self._late = math.inf, 0.0


def has_just_stalled() -> bool:
    """Whether this process stood still a moment ago, so that a timeout says nothing of the other side."""
    return any(delay.has_just_stalled for delay in list(_watching))
