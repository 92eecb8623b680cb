"""Runs that send no write: a stand-in answers their calls in place of the services."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from gateway.calls.prepared import Prepared
from gateway.domain.calls import Call, Result, Scope

StandIn = Callable[[Prepared, Call], Awaitable[Result | None]]
"""Gives the reply to a call that is valid, permitted and approved. None has a read sent to its service after all.

A reply that is marked `cached` has been shaped already.
"""

_NO_WRITES = Result("refused", error="Not sent: this run sends no writes.")
_GONE = Result("refused", error="Not sent: this run's calls were being answered by a stand-in, which has gone.")


class StandIns:
    """The stand-ins of this process. A scope stores the name, so a run that outlives its stand-in sends nothing."""

    def __init__(self) -> None:
        self._by_name: dict[str, StandIn] = {}

    @contextlib.contextmanager
    def answering(self, scope: Scope, stand_in: StandIn) -> Iterator[Scope]:
        """A scope whose calls go to the stand-in, with those that its scripts and functions make."""
        name = uuid.uuid4().hex
        self._by_name[name] = stand_in
        try:
            yield replace(scope, stand_in=name)
        finally:
            del self._by_name[name]

    async def reply(self, prepared: Prepared, call: Call) -> Result | None:
        """None if the call is to be carried out. The built-ins that only deal in other tools always are."""
        name, entry = prepared.scope.stand_in, prepared.entry
        if name is None or entry.only_relays:
            return None
        if name not in self._by_name:
            return _GONE
        return await self._by_name[name](prepared, call) or (_NO_WRITES if entry.writes else None)
