"""Drives the runs that this process owns, keeps their leases, and takes over those of dead processes."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

import structlog

from gateway.auth.vault import Vault
from gateway.calls.nested import Progress
from gateway.domain.calls import Scope
from gateway.domain.errors import OutcomeUnknown, busy, not_found
from gateway.runs import announcements
from gateway.runs import events as ev
from gateway.runs.capacity import Shares, arrival, note_work, overloaded
from gateway.runs.feed import CallProgress, Item, Recorded
from gateway.runs.plan import WAS_CANCELLED, abandon_calls, is_half_done
from gateway.runs.run import Cursor, HandedOver, Observer, Run, Stopped, load, new_lease
from gateway.runs.state import Conversation, apply
from gateway.settings.root import Settings
from gateway.store.conversations import TAKEOVER_SECONDS, Conflict, ConversationStore, RequestRow
from gateway.store.database import StoreUnavailable
from gateway.store.notices import Watch
from gateway.store.outbox import Message
from sidecar.capacity.gate import Gate

log = structlog.get_logger()

RACES = 20
"""Requests can race to add to one conversation. One that loses loads it afresh and tries again, this many times."""
CANCELLED = ev.Failed("cancelled", WAS_CANCELLED)
_GIVEN_UP = ev.Failed("interrupted", "The run was interrupted too many times, and was given up.")
# No notice tells that the store is down, and a client that waits for another replica's run must hear of that.
_CHECK_STORE_SECONDS = 2
_RESUMED_AT_ONCE = 16
_RESUMING = object()  # At the gate, the runs that are taken over queue as if they were one more tenant.
_WAIT_FOR_REST_SECONDS = 60
_RESTS = ev.Paused | ev.Answered | ev.Failed

Until = Literal["rest", "end", "stopping"]
"""How long to follow: to the next rest, to the last one, or on through every rest until this process stops.

With `stopping`, an empty batch comes at each rest, and when a branch may have moved.
"""


class Runner:
    """Starts runs, and has `take_step` move each one on until it rests. Anyone can follow a run through it."""

    def __init__(
        self,
        store: ConversationStore,
        settings: Callable[[], Settings],
        take_step: Callable[[Run], Awaitable[None]],
        vault: Vault,
    ) -> None:
        self.store, self._vault = store, vault
        self.observers: list[Observer] = []
        self.on_commit: list[Callable[[Sequence[Recorded]], None]] = []
        """Each is given the events of one commit together, and must not raise."""
        self._settings, self._take_step = settings, take_step
        self._live: dict[str, Run] = {}
        self.gate = Gate(lambda: settings().limits.queue_time, store.is_backed_up)
        self._shares = Shares()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._reading = self._following = 0
        self._stop_by, self._stopped = math.inf, False
        self._seen_lapsed: dict[tuple[str, float], float] = {}

    @property
    def active(self) -> int:
        """How many runs are starting or under way."""
        return self._shares.total - self._reading

    @property
    def draining(self) -> bool:
        return self._stop_by < math.inf

    @contextlib.contextmanager
    def admitted(self, scope: Scope) -> Iterator[None]:
        """For a direct read, which has no run but counts against capacity and is waited for at shutdown."""
        self.check_room(scope)
        self._reading += 1
        self._shares.add(scope, 1)
        try:
            yield
        finally:
            self._reading -= 1
            self._shares.add(scope, -1)

    def new_run(self, start: Cursor, lease: str | None = None) -> Run:
        return Run(self.store, start, self.observers, lease or new_lease(), self._announce, self._vault, self.on_commit)

    def _announce(self, records: Sequence[Recorded]) -> list[Message]:
        return announcements.messages(self._settings(), records)

    async def start(self, run: Run, request: RequestRow | None = None, *, is_new: bool = True) -> Cursor:
        """Store the events added to `run`, and carry on with it whether or not the caller stays.

        A run that only carries out a decision is not new, and is refused by nothing but a drain.
        """
        scope = run.scope
        self.check_room(scope, is_new)

        async def begin() -> None:
            try:
                await run.begin(request)
            except Conflict:
                note_work(None)
                raise
            except StoreUnavailable as error:
                raise OutcomeUnknown(run.scope) if error.in_doubt else error from None
            finally:
                self._shares.add(scope, -1)
            self._launch(run)

        self._shares.add(scope, 1)
        note_work(scope)
        await asyncio.shield(self._spawn(begin()))
        return replace(run.start, run=run, scope=run.scope)

    def cancel(self, key: str) -> None:
        if run := self._live.get(key):
            run.cancel()

    async def stop(self, now: Cursor) -> None:
        """Withdraw the calls that wait, or ask whoever has the run to stop it. Look again to see whether it has."""
        if not now.conversation.at_rest:
            await self.store.ask_to_cancel(now.key)
            self.cancel(now.key)
        elif now.conversation.phase == "awaiting_approval":
            fail(run := self.new_run(now), CANCELLED)
            with contextlib.suppress(Conflict):
                await run.begin()

    async def follow(self, cursor: Cursor, until: Until = "rest") -> AsyncIterator[list[Item]]:
        """What happens after the cursor."""
        self._following += 1
        watch = self.store.notices.watch()
        try:
            async for batch in self._follow(cursor, until, watch):
                yield batch
        finally:
            watch.close()
            self._following -= 1

    async def _follow(self, cursor: Cursor, until: Until, watch: Watch) -> AsyncIterator[list[Item]]:
        """Reads a run's feed while this process has the run, and the store at other times."""
        state, run, finished_with = cursor.conversation, cursor.run, None
        while True:
            live = self._live.get(cursor.key)
            run = run or (live if live is not finished_with else None)
            if run and (seen := run.start.conversation.seq) <= state.seq:
                async for batch in run.feed.read():
                    fresh = []
                    for item in batch:
                        # Signals count from the cursor's own event on: they are the start of what follows it.
                        if seen >= state.seq:
                            fresh.append(item)
                        if isinstance(item, Recorded):
                            seen = item.conversation.seq
                            state = item.conversation if seen > state.seq else state
                    if fresh:
                        yield fresh
                if state.at_rest and until != "stopping":
                    return
                finished_with = run
            run = None
            records: list[Item] = []
            self.store.notices.expect_log(watch, cursor.key)
            rows = await self._stored_after(cursor, state)
            for at, event in rows:
                state = apply(state, event)
                if state.seq >= cursor.through or not isinstance(event, _RESTS):
                    records.append(Recorded(event, state, at))
                if state.seq == cursor.through and state.at_rest and not isinstance(event, _RESTS):
                    # A new message withdrew the calls that waited. No event ends that exchange, so one is made up.
                    event = ev.Paused()
                    records.append(Recorded(event, state, at))
                if until == "rest" and state.seq >= cursor.through and isinstance(event, _RESTS):
                    yield records
                    return
            if records:
                yield records
            elif rows:
                continue
            elif state.at_rest and (until != "stopping" or self.draining):
                return
            elif state.at_rest:
                yield []
                await watch.wait()
                if self.draining and cursor.key not in self._live:
                    return
            else:
                await watch.wait(_CHECK_STORE_SECONDS)

    async def rest(self, cursor: Cursor, progress: Progress | None = None) -> Conversation:
        """The state at the next rest."""
        state = cursor.conversation
        async for batch in self.follow(cursor):
            for item in batch:
                if progress and isinstance(item, CallProgress):
                    progress(item.id, item.latest, item.count, item.job_state)
            state = next((item.conversation for item in reversed(batch) if isinstance(item, Recorded)), state)
        return state

    async def wait_for_turn(self, cursor: Cursor) -> None:
        """For a request that has done nothing yet, and needs the conversation to rest first."""
        try:
            await asyncio.wait_for(self.rest(cursor), _WAIT_FOR_REST_SECONDS)
        except (TimeoutError, OutcomeUnknown):
            raise busy() from None

    async def renew_leases(self) -> None:
        if runs := list(self._live.values()):
            asked_at = time.monotonic()
            held = await self.store.renew([(run.key, run.lease) for run in runs])
            for run in runs:
                run.renewed(asked_at, held)

    async def take_over(self) -> None:
        """Resume the runs that were released, and those whose lease has stayed lapsed for a while.

        The wait lets a living owner renew after a stall, its own or the store's. It lets a frozen one's tokens expire.
        """
        if not (room := self._room_to_resume()):
            return
        lapsed = await self.store.lapsed(room + len(self._live))
        due = self._due_for_takeover(lapsed)[:room]
        for start in range(0, len(due), _RESUMED_AT_ONCE):
            some = due[start : start + _RESUMED_AT_ONCE]
            # They take turns with new work. What is not claimed now is left for the next round, or another replica.
            turns = await asyncio.gather(*(self.gate.wait(_RESUMING) for _ in some if not self.gate.enter()))
            if not (room := self._room_to_resume()):
                return
            lease, let_in = new_lease(), len(some) - turns.count(False)
            claimed = await self.store.claim(lease, some[: min(room, let_in)])
            await asyncio.gather(*(self._resume(key, lease, cancelled) for key, cancelled in claimed))

    def _room_to_resume(self) -> int:
        return 0 if self.draining else max(0, self._settings().limits.active_runs - self.active)

    def _due_for_takeover(self, lapsed: Sequence[tuple[str, float]]) -> list[tuple[str, float]]:
        """Each lapsed lease is a log's key and the lease's end, which is 0 if its owner released it."""
        now = time.monotonic()
        self._seen_lapsed = {
            (key, end): self._seen_lapsed.get((key, end), now) for key, end in lapsed if key not in self._live
        }
        return [
            (key, end) for (key, end), since in self._seen_lapsed.items() if end == 0 or now - since >= TAKEOVER_SECONDS
        ]

    async def drain(self, seconds: float) -> None:
        """Let running work end. What outlasts the wait, or would, is left for another process to resume."""
        self._stop_by = time.monotonic() + seconds
        for run in self._live.values():
            run.stop_by = self._stop_by
        self.store.notices.wake_all()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                # With replicas, a waiting client can still get its answer from whoever has the run.
                while self._tasks or self._reading or (self._following and self.store.database.shared):
                    await asyncio.sleep(0.02)
        self._stopped, runs = True, list(self._live.values())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self.store.notices.wake_all()
        if runs:
            with contextlib.suppress(StoreUnavailable):
                await self.store.release([(run.key, run.lease) for run in runs])

    def check_room(self, scope: Scope, is_new: bool = True) -> None:
        request, limit = arrival.get(), self._settings().limits.active_runs
        is_full = (request and request.is_shed) or not self._shares.has_room(scope, limit)
        if self.draining or (is_new and is_full):
            raise overloaded()

    async def _stored_after(self, cursor: Cursor, state: Conversation) -> list[tuple[float, ev.Event]]:
        """The run goes on without its follower, who must therefore never be told to try again."""
        scope = cursor.scope or (state.scope if state.latest else None)
        try:
            rows = await self.store.events(cursor.key, state.seq)
        except StoreUnavailable as error:
            raise OutcomeUnknown(scope, state.accepted_call) if scope else error from None
        if rows is None:
            raise not_found("conversation")
        if self._stopped and scope and not rows and not state.at_rest:
            raise OutcomeUnknown(scope, state.accepted_call)
        return [(row.at, ev.read_event(row.data)) for row in rows]

    async def _resume(self, key: str, lease: str, cancelled: bool) -> None:
        try:
            run = self.new_run(await load(self.store, key), lease)
            resumes_left = self._settings().max_resumes - run.conversation.resumes
            if resumes_left > 0:
                run.add(ev.Resumed())
            elif resumes_left == 0 and is_half_done(run.conversation):
                # The run is resumed once more as a cancelled one, which sends nothing but the undos of its plan.
                run.add(ev.Resumed())
                run.given_up, cancelled = _GIVEN_UP, True
            else:
                fail(run, _GIVEN_UP)
        except Exception:
            log.exception("a run could not be resumed", key=key)
        else:
            run.cancelled = cancelled
            self._launch(run)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _launch(self, run: Run) -> None:
        self.cancel(run.key)  # An older run of this conversation has lost its lease, and may not know yet.
        self._live[run.key] = run
        run.stop_by = self._stop_by
        self._shares.add(run.conversation.scope, 1)
        self._spawn(self._drive(run))

    async def _drive(self, run: Run) -> None:
        scope = run.scope
        structlog.contextvars.bind_contextvars(trace=scope.trace.id, agent=scope.agent, conversation=scope.conversation)
        try:
            await run.commit()
            await self.advance(run)
            await run.commit()
            if not run.conversation.at_rest:
                await self.store.release([(run.key, run.lease)])
        except (Conflict, StoreUnavailable) as error:
            log.warning("run left for another to resume", cause=str(error) or "its lease was lost")
        finally:
            for read in run.early_reads.values():
                read.cancel()
            run.feed.close()
            self._shares.add(scope, -1)
            if self._live.get(run.key) is run:
                del self._live[run.key]
            try:
                await run.store_usage()
            except StoreUnavailable as error:
                log.error("usage rows lost", rows=len(run.usage), cause=str(error))

    async def advance(self, run: Run) -> None:
        """Take steps until the run rests, within its agent's time."""
        budget = self._settings().agent(run.scope.agent).timeout
        run.deadline = time.time() + budget
        try:
            # A little past the deadline, so that a read which meets it reports its own outcome.
            async with asyncio.timeout(budget + 0.25) as run.timer:
                while not run.conversation.at_rest:
                    is_late = time.time() >= run.deadline and run.conversation.phase != "answering"
                    if (run.cancelled or is_late) and not is_half_done(run.conversation):
                        raise Stopped
                    await self._take_step(run)
        except (TimeoutError, Stopped):
            timed_out = ev.Failed("timeout", f"The run passed its {budget:g} s.")
            fail(run, run.given_up or (CANCELLED if run.cancelled else timed_out))
        except HandedOver:
            log.info("run left for another to resume", cause="its next write could outlast this process")
        except (Conflict, StoreUnavailable):
            raise
        except Exception:
            log.exception("a run failed")
            fail(run, ev.Failed("internal", "The gateway failed; its log has the cause under this trace id."))
        finally:
            run.timer = None


def fail(run: Run, failure: ev.Failed) -> None:
    """Ends the exchange and its open calls, unless it has ended already."""
    if not run.conversation.has_ended:
        abandon_calls(run, "withdrawn", failure.detail)
        run.add(failure)
