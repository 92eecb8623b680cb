"""What answers a shadow's calls: the real run's replies where it has them, and else a read or an example."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace

from gateway.calls.prepared import Prepared
from gateway.domain.calls import Call, Result
from gateway.domain.experiments import Drop
from gateway.domain.secrets import Secrets
from gateway.domain.text import digest, json_text

_MOST_KEPT = 200


class Replies:
    """Takes note of the real run's replies, and is then its shadow's stand-in."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        """By the id of a shadow's call: `reused`, `read` or `simulated`."""
        self.secrets: list[Secrets | None] = []
        """Those of both runs, with the ones that scripts and functions passed."""
        self.reads: list[Call] = []
        """The shadow's own that went to a service, until they are logged."""
        self._kept: defaultdict[str, deque[Result]] = defaultdict(deque)
        self._count = 0

    def note(self, prepared: Prepared, result: Result) -> None:
        self.secrets += [prepared.secrets] if prepared.secrets else []
        if not prepared.entry.only_relays and self._count < _MOST_KEPT:
            self._count += 1
            self._kept[_request(prepared)].append(result)

    def note_own(self, prepared: Prepared, call: Call) -> None:
        if self.sources.get(call.id) == "read" and not prepared.entry.builtin:
            self.reads.append(call)

    async def answer(self, drop: Callable[[Drop], None], prepared: Prepared, call: Call) -> Result | None:
        entry = prepared.entry
        self.secrets += [prepared.secrets] if prepared.secrets else []
        if kept := self._kept.get(_request(prepared)):
            # A read that was made before and after a write gets its replies in that order.
            result = kept.popleft() if entry.writes or len(kept) > 1 else kept[0]
            self.sources[call.id] = "simulated" if entry.writes else "reused"
            await asyncio.sleep(result.seconds)  # Or the candidate would seem faster than it is.
            return replace(result, cached=True)
        if entry.writes:
            self.sources[call.id] = "simulated"
            return await asyncio.to_thread(entry.tool.example)
        if entry.bulkhead.is_failing or not entry.bulkhead.has_spare_room:
            drop("busy")
            return Result("failed", error="Not sent: the service has no room for a shadow's read.")
        self.sources[call.id] = "read"
        return None


def _request(prepared: Prepared) -> str:
    """A digest ignores the order of keys, which can change what a read gives."""
    order = "" if prepared.entry.writes else json_text(prepared.preview())
    return digest(prepared.entry.name, prepared.digest, order)
