"""Earlier results of a caller's own conversation, for `read_result` and for scripts."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from discovery import exact_json
from gateway.domain.calls import Scope
from gateway.runs.run import Run, load
from gateway.store.conversations import ConversationStore, scope_key


@dataclass(frozen=True)
class StoredResults:
    """The scope names the conversation, so no id reaches another's results."""

    store: ConversationStore
    _unstored: dict[str | None, Run] = field(default_factory=dict)

    @contextlib.contextmanager
    def also_of(self, run: Run) -> Iterator[None]:
        """For a run with a stand-in that stores nothing, and must still find its own results."""
        self._unstored[name := run.scope.stand_in] = run
        try:
            yield
        finally:
            del self._unstored[name]

    async def whole(self, scope: Scope, call_id: str | None) -> str | None:
        """The JSON text of a result that was cut. By default the latest."""
        run = self._unstored.get(scope.stand_in)
        if run and (own := [text for call, text in run.whole_results if call_id in (None, call)]):
            return own[-1]
        return await self.store.whole_result(scope_key(scope), call_id)

    async def body(self, scope: Scope, call_id: object) -> Any:
        """Whole, whether or not it was cut."""
        if not isinstance(call_id, str) or not call_id.isprintable():
            raise TypeError("result_of takes the id of a call")
        if (text := await self.whole(scope, call_id)) is not None:
            return await asyncio.to_thread(exact_json.loads, text)
        now = (self._unstored.get(scope.stand_in) or await load(self.store, scope_key(scope))).conversation
        for exchange in filter(None, (now.latest, *reversed(now.past))):
            for call in reversed(exchange.calls):
                if call.id == call_id and call.result and call.outcome in ("done", "accepted") and not call.result.cut:
                    return call.result.body
        raise LookupError("No call with this id has a result in this conversation.")
