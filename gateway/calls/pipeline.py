"""The one path of every call, from top to bottom. Doors, rules and a model's turns all enter here.

    Preparer:  find → validate → bind → authorize → decide
    Pipeline:  wait for a slot → record the intent → sign → send → shape → follow a job → record

A held call is stored between the two halves, and is prepared again when it is approved.

A write passes a fence. Its intent is stored after every wait, by the owner of the run's lease, and the lease is checked
once more just before the first byte. A process that was frozen or cut off therefore sends nothing after another has
taken over. Should it freeze between that check and the socket, its token expires before the takeover.
"""

import asyncio
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import discovery
import parsing
from gateway.auth.issuer import Headers, Issuer, call_claims
from gateway.auth.rates import Rates
from gateway.auth.vault import Vault
from gateway.calls import references, secrets
from gateway.calls.cache import ReadCache
from gateway.calls.envelope import unwrap
from gateway.calls.failures import judge_reply
from gateway.calls.files import CallFiles, named_files
from gateway.calls.hooks import HookRunner
from gateway.calls.job_replies import with_job
from gateway.calls.jobs import JobFollower
from gateway.calls.masks import Masker, has_placeholder
from gateway.calls.nested import NestedCalls, Progress
from gateway.calls.prepared import Prepared, with_placeholders
from gateway.calls.results import packed, shape, with_page
from gateway.calls.stand_ins import StandIns
from gateway.catalog import facts, policy
from gateway.catalog.entries import Entry
from gateway.catalog.policy import Allow, Deny
from gateway.catalog.tools import Tools
from gateway.domain.calls import Call, CallRejected, Intent, Outcome, Result, Scope, new_call_id
from gateway.domain.extensions import Refused
from gateway.domain.files import File
from gateway.domain.identity import Caller
from gateway.domain.plans import Reference
from gateway.domain.resilience import Health, backoff
from gateway.domain.secrets import Secrets, joined, scrubbed
from gateway.domain.secrets import has_placeholder as has_secret_placeholder
from gateway.domain.text import json_text, shorten
from gateway.domain.trace import span_of_call
from gateway.settings.comparisons import Blank
from gateway.settings.conditions import Ask
from gateway.sources.interface import Attempt, Json, NotSent, Tool, UserFiles
from gateway.store.audit import ExecutionLog
from gateway.store.conversations import TAKEOVER_SECONDS
from gateway.store.executions import execution
from gateway.store.files import Files
from sidecar.capacity.byte_budget import ByteBudget, Share
from sidecar.capacity.shortage import shortage_in, shortage_on_connecting
from sidecar.verifier import CLOCK_SKEW_SECONDS

_ROOM_SECONDS = 60.0  # The longest that one call waits, in all, for room for its reply.
_WRITES_ROOM_SECONDS = 5.0  # Well within a drain, whose end would leave a waiting write in doubt.
_LONG_ARGUMENTS = 10_000  # Repairing more than this on the event loop would hold up other streams.


@dataclass
class Preparer:
    """The first half of the pipeline, which sends and stores nothing."""

    tools: Tools
    hooks: HookRunner
    current_rights: Callable[[Caller], Caller | None]
    files: Files | None
    vault: Vault

    async def check(
        self,
        name: str,
        text: str,
        scope: Scope,
        waiting: Sequence[Reference] = (),
        known: Secrets | None = None,
        companion: bool = False,
    ) -> tuple[Call, Prepared | CallRejected]:
        """Checks a call whose arguments come whole. Even a rejected call is returned, for the log.

        `known` has the secrets of the call that this one is made from. A `companion` is a poll or an undo: it finishes
        what was begun, whatever has become of a rollout's share.
        """
        is_secret = bool(known) or secrets.may_hold_secrets(self.tools.catalog.entries, name, text)
        call = Call(new_call_id(), name, {}, refused_text=None if is_secret else shorten(text, 1000))
        try:
            entry = self._find(name, scope)
            if entry.wraps_a_call:
                name, text = unwrap(text)
                entry = self.tools.find(name, scope)
            if not companion and (why := self.tools.why_withdrawn(entry, scope)):
                raise CallRejected(403, why)
            read = partial(_parsed, call.id, entry, text if text.strip() else "{}", waiting)
            parsed = await asyncio.to_thread(read) if len(text) > _LONG_ARGUMENTS else read()
            call = self.hide(parsed, entry, scope, known)
            return await self.complete(call, self._prepare(entry, call, scope))
        except parsing.InvalidCall as error:
            return call, secrets.invalid(error, is_secret)
        except CallRejected as rejection:
            return call, rejection.detached()

    def validate(
        self, name: str, text: str, scope: Scope, waiting: Sequence[Reference], known: Secrets | None
    ) -> tuple[Call, Prepared]:
        """As `check`, without `complete`: for a call that may never be made. Raises CallRejected."""
        entry = self._find(name, scope)
        try:
            call = self.hide(_parsed(new_call_id(), entry, text, waiting), entry, scope, known)
        except parsing.InvalidCall as error:
            raise secrets.invalid(error, bool(known or entry.secret)) from None
        return call, self._prepare(entry, call, scope)

    def hide(self, call: Call, entry: Entry, scope: Scope, known: Secrets | None = None) -> Call:
        """A call that was just parsed, with placeholders for its secret arguments. Only this may be kept."""
        code = call.arguments.get("code") if entry.is_script else None
        # No reading of a script can tell which of its parts will become the secret.
        hides_code = isinstance(code, str) and secrets.may_hold_secrets(self.tools.catalog.entries, "", code)
        if not (known or hides_code or entry.secret or has_secret_placeholder(call.arguments)):
            return call
        places = [("code",)] if hides_code else entry.secret
        return secrets.hidden(call, lambda path: path in places, known or self.vault.empty(scope.caller))

    def _find(self, name: str, scope: Scope) -> Entry:
        if scope.agent is None and not policy.may_call_directly(self.tools.settings().auth, scope):
            raise CallRejected(403, "This caller may not call tools directly: see `auth.direct_call_roles`.")
        return self.tools.find(name, scope)

    async def complete(self, call: Call, prepared: Prepared) -> tuple[Call, Prepared]:
        """The steps that must wait for something: the hooks, and looking up the files that the call names."""
        call, prepared = await self._run_hooks(call, prepared)
        if not prepared.lacks_files:
            return call, prepared
        pointers = prepared.entry.tool.file_pointers(
            references.standing_in(secrets.revealed(call).arguments, call.references)
        )
        call = replace(call, files=await named_files(self.files, prepared.scope, pointers))
        return call, self.prepare(call, prepared.scope)

    async def _run_hooks(self, call: Call, prepared: Prepared) -> tuple[Call, Prepared]:
        """The call as the `before_call` hooks leave it. They see it once, as soon as all its values are known."""
        if prepared.entry.only_relays or call.references or not self.hooks.hooks["before_call"]:
            return call, prepared
        given = secrets.revealed(call)
        try:
            arguments = await self.hooks.before_call(prepared.scope, given, prepared.entry)
        except Refused as refused:
            raise CallRejected(403, scrubbed(str(refused), call.secrets)) from None
        if arguments is not given.arguments:
            call = self.hide(replace(call, arguments=arguments), prepared.entry, prepared.scope, call.secrets)
        return call, self.prepare(call, prepared.scope)

    def prepare(self, call: Call, scope: Scope, earlier: Prepared | None = None, ask: Ask | None = None) -> Prepared:
        """Checks a parsed call against the present catalog, policy and rights. If none changed, `earlier` stands."""
        if (caller := self.current_rights(scope.caller)) is None:
            raise CallRejected(403, "The caller's access has been withdrawn.")
        scope = replace(scope, caller=caller)
        entry = self.tools.find(call.name, scope)
        if earlier and earlier.entry is entry and earlier.scope.caller == caller:
            return replace(earlier, scope=scope)
        if call.secrets is None and has_secret_placeholder(call.arguments):
            raise CallRejected(409, secrets.LOST)
        try:
            parsed = _parsed(call.id, entry, json_text(secrets.revealed(call).arguments), call.references, strict=True)
        except parsing.InvalidCall as error:
            raise secrets.invalid(error, bool(call.secrets)) from None
        if call.secrets:
            parsed = replace(parsed, arguments=call.arguments, secrets=call.secrets)
        ask = ask or (partial(facts.recall, call.facts, call.secrets) if call.facts else None)
        return self._prepare(entry, parsed, scope, call.files, ask)

    def _prepare(
        self, entry: Entry, call: Call, scope: Scope, known: Sequence[File] = (), ask: Ask | None = None
    ) -> Prepared:
        """Bind, authorize and decide, for arguments that have just passed the schema."""
        waiting = call.references
        arguments = references.standing_in(secrets.revealed(call).arguments, waiting)
        if call.secrets and not entry.only_relays and has_secret_placeholder(arguments):
            raise CallRejected(422, secrets.COPIED)
        if self.tools.settings().mask and not entry.only_relays and has_placeholder(json_text(arguments)):
            advice = "Leave it out, or ask the user for the value."
            raise CallRejected(422, f"An argument holds a [masked:...] placeholder. {advice}")
        bound = policy.bound_values(entry, scope)
        filled = {**entry.tool.signature.with_defaults(arguments), **bound}
        decision = policy.decide(entry, scope, references.standing_in(filled, waiting, Blank.PENDING), ask)
        if isinstance(decision, Deny):
            raise CallRejected(403, decision.reason)
        found, named = {file.id: file for file in known}, entry.tool.file_pointers(arguments)
        # A blank stands in for a file that is not known yet. No content has its digest, so it is never sent.
        files = {each: found.get(each) or File(each, "", "", 0, "") for each in named}
        try:
            action = entry.tool.prepare(arguments, bound, files)
        except discovery.InvalidArgument as error:
            if not references.may_cause(error.pointer, waiting):
                raise secrets.unsendable(error, call) from None
            action = references.Outline(entry.tool, filled)
        hold = None if isinstance(decision, Allow) else decision
        lacks_files = bool(named.keys() - found.keys())
        prepared = Prepared(entry, scope, filled, action, hold, lacks_files, references=waiting)
        if entry.secret.bound or (call.secrets and has_secret_placeholder(call.arguments)):
            return with_placeholders(prepared, call, call.secrets or self.vault.empty(scope.caller), bound, files)
        return prepared


def _parsed(call_id: str, entry: Entry, text: str, waiting: Sequence[Reference], strict: bool = False) -> Call:
    """Raises InvalidCall."""
    if found := waiting and references.under_keys(waiting, entry.tool.signature):
        parsed = entry.schema.parse_partly(text, [each.path for each in found], strict)
    else:
        parsed = entry.schema.parse(text, strict)
    notes = secrets.repair_notes(parsed, entry)
    return Call(
        call_id,
        entry.name,
        parsed.value,
        repairs=notes,
        writes=entry.writes,
        references=tuple(found),
        replaces=entry.old_name,
    )


class Fence(Protocol):
    """The run that a write belongs to, as the pipeline sees it."""

    sent: bool
    """Set by the pipeline once any attempt has left."""
    accepted: Result | None
    """Set as soon as the write is known to have begun a job, before the waits for shaping and hooks."""

    async def enter(self, intent: Intent, seconds: float) -> float:
        """Store the intent of a write that may take this long. Returns the lease's end, by the monotonic clock."""


@dataclass
class Pipeline(Preparer):
    """Adds the second half: carrying out a prepared call."""

    files: Files
    issuer: Issuer
    cache: ReadCache
    executions: ExecutionLog
    rates: Rates

    def __post_init__(self) -> None:
        self.last_success: dict[str, dict[str, float]] = {}
        """When each tool last worked, by tenant."""
        self.stand_ins = StandIns()
        self.replies = ByteBudget(lambda: self.tools.settings().limits.bytes_in_flight)
        self.on_send: list[Callable[[Call], None]] = []
        self.on_reply: list[Callable[[Prepared, Result], None]] = []
        """Told of each shaped result, before any hook has seen it."""
        self.on_record: list[Callable[[Scope, Call], None]] = []

    async def spend(self, scope: Scope, requests: int = 1) -> None:
        """Count a run's further calls against its caller's rate limits, unless it has a stand-in. Raises Problem."""
        if not scope.stand_in:
            await self.rates.spend(self.tools.settings().limits, scope.caller, requests)

    async def send(
        self,
        prepared: Prepared,
        call: Call,
        until: float = math.inf,
        fence: Fence | None = None,
        progress: Progress | None = None,
        depth: int = 0,
        packs: bool = False,
    ) -> Result:
        """Carries out the call and shapes its result, which the caller then passes to `follow`.

        Nothing begins after `until`, and a read ends by then. A write needs a fence. `depth` counts the calls that this
        one is nested in. With `packs`, a large body comes `Packed`, since its share of the bytes in flight ends here.
        """
        entry, scope, started = prepared.entry, prepared.scope, time.time()
        assert (fence or not entry.writes) and not prepared.references
        for observer in self.on_send:
            observer(call)
        if (stood_in := await self.stand_ins.reply(prepared, call)) and fence:
            # The run goes on as it would after a real write.
            await fence.enter(Intent(prepared.digest, time.time()), 0)
            fence.sent = True

        async def carry_out() -> Result:
            if stood_in and stood_in.cached:
                return stood_in
            nested = NestedCalls(self, scope, call.id, until, fence, progress, depth + 1, call.secrets)
            try:
                result = stood_in or await _Delivery(prepared, call, self, until, fence, nested, share).run()
            finally:
                await nested.stop()
            result = _read_reply(result, prepared, call, nested, is_real=not stood_in)
            if fence and not depth and result.outcome == "accepted":
                fence.accepted = Result("accepted", result.status, job=result.job)
            masking = None if entry.builtin else self.tools.settings().mask
            if masking is None and result.outcome == "done" and not entry.settings.fields:
                return result
            return await asyncio.to_thread(shape, result, entry.settings.fields, Masker(masking) if masking else None)

        # Polls and the calls of a stand-in neither use the cache nor count as a success of their tool.
        is_apart = prepared.is_poll or scope.stand_in is not None
        with self.replies.share() as share:
            result = await (carry_out() if is_apart else self.cache.through(entry, scope, prepared.action, carry_out))
            if result.outcome in ("done", "accepted") and not is_apart:
                self.last_success.setdefault(scope.caller.tenant, {})[entry.name] = started
            for listener in self.on_reply:
                listener(prepared, replace(result, seconds=time.time() - started))
            if not entry.only_relays:
                result = await self.hooks.after_call(scope, call, entry, result)
            if packs and share.size:
                result = packed(result)
        return replace(result, seconds=time.time() - started)

    async def follow(
        self, call: Call, scope: Scope, result: Result, until: float = math.inf, progress: Progress | None = None
    ) -> Result:
        """How the job ended, if the result of `send` began one. It is a step apart, so that a run can store that."""
        return await JobFollower(self, call, scope, result, until, progress).run() if result.job else result

    def record(self, scope: Scope, call: Call, conversation_key: str | None = None, parent: str | None = None) -> None:
        """Log an ended call that is in no event, such as a direct read. A run logs its own calls with their events."""
        self.executions.record(execution(call, scope, conversation_key, parent))
        for observer in self.on_record:
            observer(scope, call)


def _read_reply(result: Result, prepared: Prepared, call: Call, nested: NestedCalls, is_real: bool) -> Result:
    """Adds the nested calls, and the job or page that the reply tells of. Then takes out the secrets that it echoes."""
    entry, arguments = prepared.entry, secrets.revealed(call).arguments
    result = nested.told_in(result)
    if prepared.is_poll:
        result = replace(result, unshaped=result)
    elif is_real:
        result = with_job(result, entry, arguments)
    if entry.paging and result.outcome == "done":
        page = result.page or entry.tool.page(arguments, result, entry.paging, prepared.by_link)
        result = with_page(result, page)
    inner = (*nested.secrets, *(step.secrets for step in result.steps))
    return secrets.without_echoes(result, joined([prepared.secrets, call.secrets, *inner]))


class _NoRoom(Exception):
    """A read's reply has waited too long for its share of the bytes in flight."""


class _Delivery:
    """The attempts at one call, and the `CallContext` that its action gets.

    A call may spend its `timeout` waiting to begin, and then gets all of it again. A queue therefore never leaves a
    write with so little time that it ends in doubt.
    """

    def __init__(
        self,
        prepared: Prepared,
        call: Call,
        pipeline: Pipeline,
        until: float,
        fence: Fence | None,
        nested: NestedCalls,
        share: Share,
    ) -> None:
        self.call, self.scope = call, prepared.scope
        self.writes = prepared.entry.writes
        self.idempotent = prepared.entry.service_settings.idempotent
        self.in_doubt = call.intent is not None
        self.known: Attempt | None = None
        self._prepared, self._entry = prepared, prepared.entry
        self._tools, self._issuer = pipeline.tools, pipeline.issuer
        self._until, self._fence, self._nested, self._share = until, fence, nested, share
        shaped = self._tools.settings().mask or self._entry.settings.fields
        self.files: UserFiles = CallFiles(pipeline.files, self.scope, keeps_replies=not shaped)
        self._begin_by = min(time.time() + self._entry.timeout, until)
        self._end_by = math.inf if self.writes else until  # A write that was cut short would be in doubt.
        self._deadline: float | None = None
        self._lease_ends = math.inf
        self._patience = _WRITES_ROOM_SECONDS if self.writes else _ROOM_SECONDS
        self._departed = self._over = self._kept_waiting = False

    async def run(self) -> Result:
        bulkhead, retries, tries = self._entry.bulkhead, 0, 0
        if paused := bulkhead.paused(self._entry.name):
            what = "it" if paused == "service" else self._entry.name
            return self.no_reply(f"has been failing, so calls to {what} are paused").result
        failed_when = self._entry.failed_when
        bulkhead.calls += 1
        try:
            while True:
                attempt = await self._attempt()
                result = judge_reply(attempt.result, failed_when, writes=self.writes, in_doubt=self.in_doubt)
                self.in_doubt = result.outcome == "unknown"
                if self.writes and not self.in_doubt:
                    self._deadline = None  # Nothing has happened, so the next attempt gets its whole time.
                wait = backoff(tries, cap=2) if attempt.after is None else max(attempt.after, 0.05)
                tries += 1
                if attempt.again == "retry":
                    retries += 1
                spent = retries > self._entry.service_settings.retries
                if attempt.again == "no" or spent or time.time() + wait >= (self._deadline or self._begin_by):
                    break
                self._share.release()
                await asyncio.sleep(wait)
        finally:
            bulkhead.calls -= 1
        # A service may well hang up on a reply that we did not read.
        is_our_fault = self._kept_waiting and attempt.health == "tool_failed"
        if attempt.health and not self.scope.stand_in and not is_our_fault:
            bulkhead.report(self._entry.name, attempt.health)
        return result

    async def _attempt(self) -> Attempt:
        self.known = None
        self._departed = self._over = has_slot = False
        try:
            async with (
                asyncio.timeout((self._deadline or self._begin_by) - time.time()) as self._timer,
                self._entry.bulkhead.slots,
            ):
                has_slot = True
                try:
                    return await self._prepared.action.execute(self)
                finally:
                    self._over = True
        except _NoRoom:
            busy = f"The gateway is busy with other large replies, and had no room for that of {self._entry.service}."
            return Attempt(Result("failed", error=busy))
        except NotSent:
            return replace(self.no_reply("could not be called in time"), again="wait", after=0)
        except TimeoutError:
            if not self._departed:
                return self.no_reply("could not be called in time" if has_slot else "has too many calls under way")
            attempt = self.known or self.no_reply("did not answer in time", "tool_failed")
            # A read that its run cut short says nothing of the service's health.
            return replace(attempt, health=None) if self._deadline == self._until else attempt
        except (OSError, RuntimeError, MemoryError) as error:
            if not shortage_in(error):
                raise
            return self.known or self.no_reply("could not be called")

    async def begin(self) -> None:
        timeout = self._entry.timeout
        if self._fence:
            self._lease_ends = await self._fence.enter(
                Intent(self._prepared.digest, time.time(), self.idempotent), timeout
            )
        if self._deadline is None and not self._timer.expired():
            self._set_deadline(min(time.time() + timeout, self._end_by))

    def _set_deadline(self, deadline: float) -> None:
        self._deadline = deadline
        self._timer.reschedule(asyncio.get_running_loop().time() + deadline - time.time())

    def time_left(self) -> float:
        return max(0.0, (self._deadline or self._begin_by) - time.time())

    def sign(self, request_claims: Mapping[str, Any]) -> Headers:
        # A sidecar allows for clock skew. Even so, it must refuse the token before another replica takes over.
        expires_at = time.time() + (self._lease_ends - time.monotonic()) + TAKEOVER_SECONDS - CLOCK_SKEW_SECONDS
        claims = call_claims(self.call, self.scope, self._deadline or self._begin_by) | dict(request_claims)
        trace = self.scope.trace.headers(span_of_call(self.call.id))
        return self._issuer.headers(self._entry.audience, claims, expires_at) + trace

    def depart(self) -> None:
        if self._over or (not self._departed and time.monotonic() >= self._lease_ends):
            raise NotSent
        self._departed = True
        if self._fence:
            self._fence.sent = True

    async def make_room(self, size: int) -> None:
        if self._share.take(size) or self._timer.expired():
            return
        # The wait is not the service's doing, so the call's timeout stands still meanwhile.
        left, since = self.time_left(), time.time()
        self._kept_waiting = True
        self._timer.reschedule(None)
        has_room = await self._share.wait(size, min(self._patience, self._end_by - since))
        # A write whose patience is spent goes on without room: its reply cannot be asked for again.
        if not has_room and not self.writes:
            raise _NoRoom
        self._patience -= time.time() - since
        self._set_deadline(min(time.time() + left, self._end_by))

    def open_reads(self) -> Iterator[Tool]:
        return (it.tool for it in self._tools.usable(self.scope).values() if policy.is_open_read(it, self._entry))

    async def call_tool(self, name: str, arguments: Json, link: str | None = None) -> Result:
        return await self._nested.call(name, arguments, link)

    def no_reply(self, reason: str, health: Health | None = None) -> Attempt:
        lost = self.writes and self._departed
        outcome: Outcome = "unknown" if lost or self.in_doubt else "failed"
        result = Result(outcome, error=f"The service {self._entry.service} {reason}.")
        # Every kind of source comes here while it handles the error, so none need know of shortages.
        if lack := (shortage_on_connecting if health == "unreachable" else shortage_in)(sys.exception()):
            error = f"The gateway {lack}, so its call to {self._entry.service} failed. The service is not at fault."
            result, health = Result(outcome, error=error, is_shortage=True), None
        return Attempt(result, "no" if lost and not self.idempotent else "retry", health=health)
