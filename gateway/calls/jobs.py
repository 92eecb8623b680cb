"""Follows an accepted job to its end. Each poll is a read of its own, and between polls no slot is held."""

import asyncio
import itertools
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote

import discovery
from gateway.calls.job_replies import Standing, judge_end, judge_poll, not_followed, state_word
from gateway.calls.nested import NestedCalls, Progress
from gateway.calls.prepared import Prepared
from gateway.calls.results import fit, short_error
from gateway.catalog import policy
from gateway.catalog.companions import companion_tool
from gateway.catalog.entries import Entry
from gateway.domain.calls import Call, CallRejected, Job, Outcome, Result, Scope, new_call_id
from gateway.domain.resilience import backoff, retry_after
from gateway.domain.text import json_text
from gateway.settings.tools import ToolSettings, Wait

if TYPE_CHECKING:
    from gateway.calls.pipeline import Pipeline

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 10
_LAST_POLL_SECONDS = 5
_MOST_REFUSALS = 4  # Not one, since a job may be a moment late to appear at its address.
_RECEIPT_TOKENS = 500


@dataclass
class JobFollower:
    """Turns an `accepted` result into the job's own, or says why the job was not seen to end."""

    pipeline: "Pipeline"
    call: Call
    scope: Scope
    accepted: Result
    until: float
    progress: Progress | None
    _polls: int = 0
    _first: Prepared | None = None
    """The call that began the job, if the job is polled at a link."""

    async def run(self) -> Result:
        job = self.accepted.job
        assert job
        try:
            result = await self._follow(job)
        except CallRejected as rejection:
            result = not_followed(self.accepted, f"It could not be followed: {rejection}")
        return replace(result, job=None, polls=self._polls, seconds=self.accepted.seconds + time.time() - job.at)

    async def _follow(self, job: Job) -> Result:
        entry = self.pipeline.tools.find(self.call.name, self.scope)
        if (wait := entry.wait) is None:
            return not_followed(self.accepted, "Its `wait` has been turned off.")
        deadline = min(job.at + wait.timeout, self.until)
        not_before, refusals, standing = job.at + (job.after or 0), 0, Standing("running")
        try:
            # Past the deadline there is still one poll: the job may have ended while the gateway was down.
            for number in itertools.count():
                if not_before > max(deadline, time.time()):
                    later = f"The service asks not to be polled for {not_before - time.time():.0f} s."
                    return replace(self.accepted, error=f"The job is still running. {later}")
                pause = backoff(number, _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
                await asyncio.sleep(max(not_before, min(time.time() + pause, deadline)) - time.time())
                poll, standing = await self._poll(job, wait, deadline)
                if standing.stage in ("done", "failed", "ended"):
                    return self._ended(poll, standing, entry)
                refusals = refusals + 1 if _is_refusal(poll) else 0
                if refusals == _MOST_REFUSALS or time.time() >= deadline:
                    break
                not_before = time.time() + (retry_after((poll.unshaped or poll).headers) or 0)
        finally:
            if entry.writes and entry.service_settings.caches:
                await self.pipeline.cache.clear(entry.service)  # Reads may have been cached while the job ran.
        if standing.stage == "unclear":
            return not_followed(self.accepted, f"Whether it has ended is not known: {standing.why.rstrip('.')}.")
        waited = round(max(deadline - job.at, 0), 1)
        return replace(self.accepted, error=f"The job is still running after {waited:g} s.")

    async def _poll(self, job: Job, wait: Wait, deadline: float) -> tuple[Result, Standing]:
        """Raises CallRejected if the caller may not make the poll."""
        call, prepared = await self._prepare(job)
        until = min(max(deadline, time.time()) + _LAST_POLL_SECONDS, self.until)
        nested = NestedCalls(self.pipeline, self.scope, self.call.id, until, None, None, 1)
        poll, made = await nested.poll(call, prepared)
        self._polls += 1
        if self._first and self._first.entry.tool.replies_later:
            standing = _standing_of_reply(poll, wait.failed_when or self._first.entry.failed_when)
        else:
            standing = _standing(poll, wait, prepared.entry)
        if self.progress:
            word = state_word(poll.body) if poll.outcome == "done" else None
            self.progress(self.call.id, made, self._polls, word or standing.stage)
        return poll, standing

    async def _prepare(self, job: Job) -> tuple[Call, Prepared]:
        """Each poll meets the catalog and the caller's rights as they are by then."""
        pipeline, secrets = self.pipeline, self.call.secrets
        if secrets:
            link = secrets.reveal(job.link, partial(quote, safe=""))
            job = replace(job, arguments=secrets.reveal(job.arguments), link=link)
        if job.link is None:
            entry = pipeline.tools.find(self.call.name, self.scope)
            if (tool := companion_tool(job.tool or "", entry, pipeline.tools.catalog)) is None:
                raise CallRejected(404, f"There is no tool {job.tool}.")
            call, prepared = await pipeline.check(
                tool.name, json_text(job.arguments), self.scope, known=secrets, companion=True
            )
            if isinstance(prepared, CallRejected):
                raise prepared.detached()
            return call, prepared
        first = self._first = pipeline.prepare(self.call, self.scope, self._first)
        offered = pipeline.tools.usable(first.scope).values()
        open_reads = (it.tool for it in offered if policy.is_open_read(it, first.entry))
        try:
            action = first.entry.tool.poll(first.action, job.link, open_reads)
        except discovery.InvalidArgument as error:
            raise CallRejected(403, error.message) from None
        call = Call(new_call_id(), self.call.name, self.call.arguments, secrets=secrets)
        return call, replace(first, entry=_as_poll(first.entry), action=action, hold=None, by_link=True)

    def _ended(self, poll: Result, standing: Standing, entry: Entry) -> Result:
        result = replace(poll, receipt=fit(self.accepted.body, _RECEIPT_TOKENS)[0], page=None, unshaped=None)
        result = replace(result, calls=self.accepted.calls, call_count=self.accepted.call_count)
        if standing.stage == "done":
            return result
        outcome: Outcome = "unknown" if standing.stage == "ended" and entry.writes else "failed"
        what = "The job failed" if standing.stage == "failed" else "The job has ended, but how is not known"
        return replace(result, outcome=outcome, body=short_error(poll.body), error=f"{what}: {standing.why}.")


def _standing(poll: Result, wait: Wait, entry: Entry) -> Standing:
    reply = poll.unshaped or poll
    standing = judge_poll(reply, wait, entry.tool.is_unfinished(reply))
    # A 2xx that the service's own `failed_when` rejects can still tell of a failed job, but never of a success.
    if reply.outcome == "done" or (standing.stage == "failed" and (reply.status or 300) < 300):
        return standing
    return Standing("unclear", f"it could not be polled. {poll.error}")


def _standing_of_reply(poll: Result, failed_when: str | None) -> Standing:
    """A word such as `cancelled` in a service's own reply tells of an order, and not of the job."""
    reply = poll.unshaped or poll
    if reply.outcome == "done":
        return judge_end(reply, failed_when)
    return Standing("running") if reply.outcome == "accepted" else Standing("unclear", str(poll.error))


def _as_poll(entry: Entry) -> Entry:
    """The read of a job's address. Its own name keeps it out of the log rows and the breaker of the tool itself."""
    own = entry.settings
    settings = ToolSettings(effect="read", timeout=own.timeout, fields=own.fields)
    if own.failed_when is not None or entry.tool.replies_later:
        # The tool's own is about its first reply, and it has replaced the service's.
        settings = settings.model_copy(update={"failed_when": False})
    return replace(entry, tool=replace(entry.tool, name=f"{entry.name}:job"), settings=settings)


def _is_refusal(poll: Result) -> bool:
    """Waiting may mend an outage or a rate limit, but not a wrong id or key."""
    return poll.outcome != "done" and (poll.status or 500) < 500 and poll.status not in (408, 429)
