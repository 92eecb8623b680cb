"""A run, its store and its pipeline as a shadow has them: they decide as the real ones do, and keep nothing."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from gateway.auth.vault import Vault
from gateway.calls.pipeline import Pipeline
from gateway.calls.prepared import Prepared
from gateway.domain.calls import Call, Result, Scope
from gateway.domain.plans import Tally
from gateway.domain.usage import ERASED, SHADOW
from gateway.runs.run import Cursor, Run
from gateway.runs.state import Conversation
from gateway.store import audit, tallies
from gateway.store.conversations import ConversationStore
from gateway.store.database import Database, Transaction
from gateway.store.executions import execution
from gateway.store.experiments import Origin, is_stored
from gateway.store.files import UnsavedFiles
from gateway.store.usage import insert_usage


class UnloggedPipeline(Pipeline):
    """It has no observers, logs no call and saves no file."""

    _on_result: Callable[[Prepared, Call], None]

    @classmethod
    def like(cls, real: Pipeline, on_result: Callable[[Prepared, Call], None]) -> "UnloggedPipeline":
        parts: dict[str, Any] = {field.name: getattr(real, field.name) for field in fields(real) if field.init}
        parts["files"] = UnsavedFiles(real.files)
        made = cls(**parts)
        made._on_result = on_result
        return made

    async def send(self, prepared: Prepared, call: Call, *args: Any, **options: Any) -> Result:
        result = await super().send(prepared, call, *args, **options)
        self._on_result(prepared, replace(call, result=result))
        return result

    def record(self, scope: Scope, call: Call, conversation_key: str | None = None, parent: str | None = None) -> None:
        pass


class StoreBefore(ConversationStore):
    """Judges a shadow's writes as if the real run had made none, or each would look like a repeat of the real one."""

    def __init__(self, database: Database, real_calls: Collection[str]) -> None:
        super().__init__(database)
        self._real_calls = real_calls
        self._own: dict[str, Tally] = {}

    async def recall(self, alias: str) -> str | None:
        return None

    async def recall_all(self, aliases: Sequence[str]) -> dict[str, str]:
        return {}

    async def reserve(self, key: str, lease: str, calls: Mapping[str, Tally]) -> tallies.Stored:
        found = await self.database.run(lambda transaction: tallies.counted(transaction, calls, self._real_calls))
        for call, tally in self._own.items():
            if call not in calls and tally.account in found:
                found[tally.account].append((0, tally.amounts))
        self._own |= calls
        return found


class ShadowRun(Run):
    """Its events reach no store, observer or webhook. Only its usage and the reads that it sent are stored."""

    purpose = SHADOW

    def __init__(
        self,
        store: StoreBefore,
        asked: Conversation,
        origin: Origin,
        vault: Vault,
        before_request: Callable[[bool], None],
        reads: list[Call],
    ) -> None:
        """`asked` is the state just after the message. `before_request` is told whether that is still stored."""
        super().__init__(store, Cursor(origin.conversation, asked), (), "", lambda _: [], vault)
        self._origin, self._before_request, self._reads = origin, before_request, reads

    async def commit(self) -> None:
        self._added.clear()

    async def secure_lease(self) -> float:
        return math.inf

    async def store_usage(self) -> None:
        self._before_request(await self.settle())

    async def settle(self) -> bool:
        """Stores its usage and reads, and says whether the message is still stored."""
        records = list(self.usage)
        scope = replace(self.scope, door=SHADOW)
        reads = [execution(call, scope, self._origin.conversation) for call in self._reads]

        def work(transaction: Transaction) -> bool:
            # The conversation may have gone in an erasure, after which no row may name its user.
            kept = is_stored(transaction, self._origin)
            insert_usage(transaction, records if kept else [it._replace(caller=ERASED, trace="") for it in records])
            if kept and reads:
                audit.append(transaction, reads)
            return kept

        kept = await self.store.database.run(work)
        self._usage_stored(records)
        del self._reads[: len(reads)]
        return kept
