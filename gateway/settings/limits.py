"""The `limits` and `scripts` sections: how much callers and scripts may use."""

import re
from typing import Annotated

from pydantic import AfterValidator, PositiveInt

from gateway.settings.base import Bytes, Seconds, Section

RATE = "[1-9][0-9]*/(second|minute|hour|day)"


def checked_rate(rate: str) -> str:
    if not re.fullmatch(RATE, rate):
        raise ValueError("expected a rate such as 60/minute: per second, minute, hour or day")
    return rate


class Limits(Section):
    """How much callers may ask of the gateway."""

    per_user: Annotated[str, AfterValidator(checked_rate)] | None = None
    """Each user may send messages and direct calls at this rate, such as `60/minute`. The window slides, and each step
    of a plan counts as one."""
    per_tenant: Annotated[str, AfterValidator(checked_rate)] | None = None
    """All users of a tenant together may send messages and direct calls at this rate."""
    body_size: Bytes = 8 * 1024**2
    """The body of a request, other than an upload, may be this large."""
    bytes_in_flight: Bytes = 32 * 1024**2
    """All large replies in memory may take this much at once, and all large request bodies as much again."""
    file_size: Bytes = 256 * 1024**2
    """A file may be this large, whether a user uploads it or a service sends it."""
    file_expiry: Seconds = 24 * 3600
    """A file that no conversation uses is kept for this long."""
    message_length: PositiveInt = 32_000
    """A user's message may have this many characters."""
    active_runs: PositiveInt = 1000
    """With this many runs under way, new work gets 503, unless its tenant holds few of them."""
    queue_time: Seconds = 5
    """New work may stand in a queue for this long before the gateway turns it away."""
    active_shadows: PositiveInt = 8
    """Each replica runs this many shadows at once, and drops any others."""


class ScriptSettings(Section):
    """What one script may use."""

    cpu_time: Seconds = 10
    """A script may spend this long in its own code."""
    timeout: Seconds = 120
    """A script may take this long in all, including its waits for calls and for a worker."""
    memory: Bytes = 256 * 1024**2
    """A script's values may take this much memory."""
    calls: PositiveInt = 2000
    """A script may make this many calls. Each page of a list counts as one."""
    read_size: Bytes = 32 * 1024**2
    """All the replies that a script reads may add up to this size."""
    result_size: Bytes = 1024**2
    """A script's result may be this large, and so may the arguments of one of its calls."""
    workers: PositiveInt = 4
    """One gateway runs this many scripts at once. Allow `memory` for each."""
