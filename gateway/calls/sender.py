"""The second half of a call's path: sign, carry out, shape."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

from gateway.calls.cache import ReadCache
from gateway.calls.executors import Outgoing
from gateway.calls.path import Prepared
from gateway.calls.signing import Issuer
from gateway.calls.values import Call, Result, idempotency_key
from gateway.extending.guards import Guards
from gateway.results.masking import Masker
from gateway.results.shaping import shape
from gateway.settings.root import Settings
from gateway.trace import span_of_call


class Sender:
    def __init__(self, issuer: Issuer, settings: Callable[[], Settings], cache: ReadCache, guards: Guards) -> None:
        self.cache = cache
        self.last_success: dict[str, dict[str, float]] = {}
        """When each tool last worked, by tenant."""
        self.observers: list[Callable[[Call], None]] = []
        """Told of each call just before it is carried out."""
        self._issuer = issuer
        self._settings = settings
        self._guards = guards

    async def send(self, prepared: Prepared, call: Call, run_deadline: float, in_doubt: bool = False) -> Result:
        for observer in self.observers:
            observer(call)
        entry, scope, started = prepared.entry, prepared.scope, time.time()
        deadline = min(started + (entry.settings.timeout or entry.service_settings.timeout), run_deadline)
        if entry.writes and entry.service_settings.caches:
            # Before as well as after, as a crash may leave no after.
            await self.cache.clear(entry.service)
            try:
                result = await self._execute(prepared, call, deadline, in_doubt)
            finally:
                await self.cache.clear(entry.service)
        elif not entry.writes and (seconds := entry.settings.cache or entry.service_settings.cache):
            result = await self._cached(prepared, call, deadline, seconds)
        else:
            result = await self._execute(prepared, call, deadline, in_doubt)
        if result.outcome == "done":
            self.last_success.setdefault(scope.caller.tenant, {})[entry.name] = started
        if not entry.builtin:
            result = await self._guards.after_call(scope, call, entry, result)
        return replace(result, seconds=time.time() - started)

    async def _cached(self, prepared: Prepared, call: Call, deadline: float, seconds: float) -> Result:
        entry, scope, caller = prepared.entry, prepared.scope, prepared.scope.caller
        generation = await self.cache.generation(entry.service)
        # A reload makes new entries, and so new keys.
        reader = (caller.tenant, caller.user, caller.roles, scope.agent)
        key = (entry, generation, reader, prepared.request_digest)
        if generation and (kept := self.cache.get(key)):
            return replace(kept, cached=True)
        result = await self._execute(prepared, call, deadline, False)
        if generation and result.outcome == "done":
            self.cache.put(key, result, seconds)
        return result

    async def _execute(self, prepared: Prepared, call: Call, deadline: float, in_doubt: bool) -> Result:
        entry, request, scope = prepared.entry, prepared.request, prepared.scope
        if entry.writes:
            request = replace(request, headers=(*request.headers, ("Idempotency-Key", idempotency_key(call.id))))
        claims = self._issuer.call_claims(entry.service, request, call, scope, deadline)
        outgoing = Outgoing(
            entry,
            call,
            scope,
            request,
            deadline,
            lambda query: self._issuer.headers(claims, query) + scope.trace.headers(span_of_call(call.id)),
            in_doubt,
        )
        result = await entry.executor.execute(outgoing)
        masking = None if entry.builtin else self._settings().mask
        if masking is None and result.outcome == "done" and not entry.settings.fields:
            return result
        return await asyncio.to_thread(shape, result, entry.settings.fields, Masker(masking) if masking else None)
