"""When to try again, and when to leave a failing peer alone."""

import asyncio
import math
import random
import sys
import time
from collections.abc import Callable, Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Literal


class Breaker:
    """Opens after `failures` failures in a row, then lets one probe through every `cooldown` seconds."""

    def __init__(self, failures: int = 5, cooldown: float = 30.0, clock: Callable[[], float] = time.monotonic) -> None:
        self._limit = failures
        self._cooldown = cooldown
        self._clock = clock
        self._failures = 0
        self._next_probe = 0.0

    @property
    def is_open(self) -> bool:
        """True until a probe succeeds. Asking does not use up the probe."""
        return self._failures >= self._limit

    def allow(self) -> bool:
        if not self.is_open:
            return True
        if self._clock() < self._next_probe:
            return False
        # Let one call through and restart the pause. If that call never reports, another is let through later.
        self._next_probe = self._clock() + self._cooldown
        return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self) -> None:
        self._failures += 1
        self._next_probe = self._clock() + self._cooldown


Health = Literal["up", "request_failed", "tool_failed", "unreachable"]
"""What an attempt says of its service. A request can fail for its arguments alone, as with a 500 for an unknown id."""


class Bulkhead:
    """Keeps one service's trouble to itself: a cap on calls at once, and breakers. By default it limits nothing.

    Each tool has a breaker of its own. Towards the service's, a tool that answers badly counts only once in a row, so
    that one broken operation cannot pause the others.
    """

    def __init__(self, slots: int = sys.maxsize, failures: int = sys.maxsize) -> None:
        self.slots = asyncio.Semaphore(slots)
        self._size = slots
        self.calls = 0
        """Those under way, whether or not they have a slot."""
        self.last_call: tuple[Health, float] | None = None
        """What the latest call said of the service, and its Unix time."""
        self._new_breaker = partial(Breaker, failures, cooldown=10)
        self._service = self._new_breaker()
        self._tools: dict[str, Breaker] = {}
        self._failed_in_a_row: set[str] = set()

    @property
    def is_failing(self) -> bool:
        """Whether the service or one of its tools is paused, and no call has succeeded since."""
        tools = (self._tools[tool] for tool in self._failed_in_a_row if tool in self._tools)
        return self._service.is_open or any(breaker.is_open for breaker in tools)

    @property
    def has_spare_room(self) -> bool:
        """Whether one more call would still leave half of the slots free."""
        return 2 * (self.calls + 1) <= self._size

    def paused(self, tool: str) -> Literal["tool", "service"] | None:
        """None lets the call through, perhaps as a probe."""
        if tool in self._tools and not self._tools[tool].allow():
            return "tool"
        return None if self._service.allow() else "service"

    def report(self, tool: str, health: Health) -> None:
        self.last_call = health, time.time()
        if health == "tool_failed":
            self._tools.setdefault(tool, self._new_breaker()).failed()
        elif health != "unreachable":
            self._tools.pop(tool, None)
        if health == "up":
            self._service.succeeded()
            self._failed_in_a_row.clear()
        elif health == "unreachable" or tool not in self._failed_in_a_row:
            self._service.failed()
            self._failed_in_a_row.add(tool)


def backoff(attempt: int, base: float = 0.25, cap: float = 8.0) -> float:
    """Seconds to wait after try number `attempt`, counted from 0: half to all of a ceiling that doubles."""
    return min(cap, base * 2.0 ** min(attempt, 32)) * random.uniform(0.5, 1.0)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait in seconds that a response asks for, by `retry-after-ms` or `Retry-After`."""
    named = {name.lower(): value for name, value in headers.items()}
    if (milliseconds := _amount(named.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    value = named.get("retry-after", "")
    if (seconds := _amount(value)) is not None:
        return seconds
    try:
        moment = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return None
    return max(0.0, moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time())


def _amount(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) and number >= 0 else None
