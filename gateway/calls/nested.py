"""The calls that a script or a function makes, and a job's polls. Each takes the pipeline as the same caller."""

import asyncio
import contextlib
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

import discovery
from gateway.calls.prepared import Prepared
from gateway.calls.results import fit
from gateway.calls.secrets import may_hold_secrets
from gateway.domain.calls import STANDING_OUTCOMES, Call, CallRejected, NestedCall, Result, Scope, new_call_id
from gateway.domain.errors import Problem
from gateway.domain.files import File
from gateway.domain.secrets import Secrets
from gateway.domain.text import json_text
from gateway.sources.interface import Json
from gateway.store.conversations import scope_key
from gateway.store.database import StoreUnavailable

if TYPE_CHECKING:
    from gateway.calls.pipeline import Fence, Pipeline

_DEEPEST = 4
_MOST_SHOWN = 100
_ARGUMENT_TOKENS = 100


class Progress(Protocol):
    """Told the outer call's id, a call that it has made, and how many it has made so far."""

    def __call__(self, call_id: str, latest: NestedCall, count: int, job_state: str | None = None) -> None: ...


@dataclass
class NestedCalls:
    """Makes the calls within one outer call. None outlives the outer call, and none can wait for a person.

    A write is possible only inside a write, whose stored intent and lease then cover it.
    """

    pipeline: "Pipeline"
    scope: Scope
    outer_id: str
    until: float
    fence: "Fence | None"
    progress: Progress | None
    depth: int
    known: Secrets | None = None
    """The secrets of the outer call, which it may hand on."""
    secrets: list[Secrets] = field(default_factory=list)
    """The secrets of the calls that were made, which the outer call's result may repeat."""
    _shown: list[NestedCall] = field(default_factory=list)
    _writes: list[NestedCall] = field(default_factory=list)
    _files: list[File] = field(default_factory=list)
    _count: int = 0
    _under_way: set[asyncio.Task[Result]] = field(default_factory=set)
    _stopped: bool = False

    async def call(self, name: str, arguments: Json, link: str | None) -> Result:
        if self._stopped:
            return Result("refused", error="The call that this one belongs to has ended.")
        task = asyncio.create_task(self._call(name, arguments, link))
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        return await task

    async def poll(self, call: Call, prepared: Prepared) -> tuple[Result, NestedCall]:
        """The gateway sets the pace of polls, so they do not use up the caller's rate. Raises CallRejected."""
        if why := self._obstacle(prepared):
            raise CallRejected(403, f"{prepared.entry.name} {why}.")
        result = await self.pipeline.send(replace(prepared, is_poll=True), call, self.until, depth=self.depth)
        if prepared.by_link:
            call = replace(call, name=prepared.entry.name, arguments={})  # Or the log would seem to repeat a write.
        return result, self._note(replace(call, result=result), writes=False)

    async def stop(self) -> None:
        """A function's thread cannot be stopped, but what it calls can."""
        self._stopped = True
        for task in self._under_way:
            task.cancel()
        if self._under_way:
            await asyncio.wait(self._under_way)
            if self._writes:
                await self._store_records()

    def told_in(self, result: Result) -> Result:
        """The outer call's result. It cannot have simply failed once a write inside it has left."""
        if not self._count:
            return result
        result = replace(result, calls=tuple(self._shown), call_count=self._count)
        if self._files:
            # A file that was only read along the way is no part of the result.
            said = json_text(result.body)
            result = replace(result, files=(*result.files, *(file for file in self._files if file.id in said)))
        left = [it for it in self._writes if it.outcome in STANDING_OUTCOMES]
        doubts = [it for it in left if it.outcome == "unknown" or result.outcome != "done"]
        if not (unsettled := doubts or [it for it in left if it.outcome == "accepted"]):
            return result
        error = f"It called {unsettled[0].name}, whose outcome is {unsettled[0].outcome}. {result.error or ''}"
        return replace(result, outcome="unknown" if doubts else "accepted", error=error.strip())

    async def _call(self, name: str, arguments: Json, link: str | None) -> Result:
        text = json_text(arguments)
        is_secret = self.known or may_hold_secrets(self.pipeline.tools.catalog.entries, name, text)
        call, writes = Call(new_call_id(), name, {} if is_secret else arguments), False
        result = Result("failed", error="Stopped: the call that it belongs to has ended.")
        try:
            await self.pipeline.spend(self.scope)
            call, prepared = await self.pipeline.check(name, text, self.scope, known=self.known)
            if call.secrets:
                self.secrets.append(call.secrets)
            prepared = self._admit(prepared, link)
            if writes := prepared.entry.writes:
                result = replace(result, outcome="unknown")  # Stands if it is stopped on its way.
            fence = self.fence if writes else None
            result = await self.pipeline.send(prepared, call, self.until, fence, depth=self.depth)
            result = await self.pipeline.follow(call, self.scope, result, self.until)
        except CallRejected as rejection:
            result = rejection.result
        except Problem as problem:
            result = Result("refused", error=problem.detail)
        finally:
            self._note(replace(call, result=result), writes)
        if writes:
            await self._store_records()
        return result

    async def _store_records(self) -> None:
        """A write's audit record is on disk before its caller goes on. If the store is down, the record waits."""
        with contextlib.suppress(StoreUnavailable):
            await self.pipeline.executions.flush()

    def _admit(self, prepared: Prepared | CallRejected, link: str | None) -> Prepared:
        if isinstance(prepared, CallRejected):
            raise prepared.detached()
        if why := self._obstacle(prepared):
            raise CallRejected(403, f"{prepared.entry.name} {why}. It was not sent: call it directly.")
        if link is None:
            return prepared
        try:
            return replace(prepared, action=prepared.entry.tool.follow(prepared.action, link), by_link=True)
        except discovery.InvalidArgument as error:
            raise CallRejected(403, error.message) from None

    def _obstacle(self, prepared: Prepared) -> str | None:
        entry = prepared.entry
        if entry.builtin or self.depth > _DEEPEST:
            return "is the gateway's own tool" if entry.builtin else f"would be over {_DEEPEST} calls deep"
        if entry.writes and self.fence is None:
            return "is a write, and only reads are possible here"
        if prepared.hold:
            return "needs approval"
        return "needs the user to sign in again" if prepared.lacks_user_token else None

    def _note(self, call: Call, writes: bool) -> NestedCall:
        assert call.result
        scope, arguments = self.scope, fit(call.arguments, _ARGUMENT_TOKENS)[0]
        made = NestedCall(
            call.id,
            call.name,
            arguments if isinstance(arguments, dict) else {},
            call.result.outcome,
            call.result.status,
        )
        self._count += 1
        self._files += call.result.files
        if writes:
            self._writes.append(made)
        if writes or self._count <= _MOST_SHOWN:
            self._shown.append(made)
        if self.progress:
            self.progress(self.outer_id, made, self._count)
        key = scope.conversation and scope_key(scope)
        self.pipeline.record(scope, replace(call, writes=writes), key, self.outer_id)
        return made
