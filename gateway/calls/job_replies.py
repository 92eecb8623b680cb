"""What a reply says of a job: that one has begun, and where it now stands. No I/O."""

import re
import time
from dataclasses import dataclass, replace
from typing import Any, Literal

from gateway.calls.failures import reply_data, reply_meets
from gateway.catalog.entries import Entry
from gateway.domain.calls import Job, Result
from gateway.domain.failure_signs import reports_failure
from gateway.domain.resilience import retry_after
from gateway.domain.text import printable, shorten
from gateway.settings import templates
from gateway.settings.comparisons import Unjudged
from gateway.settings.tools import Wait
from gateway.sources.interface import Json

_NOT_FOLLOWED = "The service has accepted this request. It has not said that the work is finished."
_STATE_FIELDS = ("status", "state", "phase", "jobstatus", "jobstate", "taskstatus", "taskstate", "runtimestatus")
_ENVELOPES = ("data", "job", "task", "operation")
_END_FLAGS = ("done", "complete", "completed", "finished", "ready", "isdone", "iscomplete", "isfinished")
_VERDICTS = ("conclusion", "outcome", "result")
_PERCENTAGES = ("progress", "percent", "percentage", "percentcomplete")
_WORD = r"[A-Za-z][A-Za-z _-]{0,29}"
_XML_STATE = re.compile(rf"<(?:\w+:)?(?:{'|'.join(_STATE_FIELDS)})>({_WORD})</", re.IGNORECASE)
_SUCCEEDED = "succeeded success successful complete completed done finished ready"
_FAILED = "failed failure error errored canceled cancelled aborted rejected revoked terminated expired timedout"
_RUNNING = "accepted enqueued queued pending waiting scheduled submitted notstarted started running inprogress"
_RUNNING += " processing retrying"

Stage = Literal["running", "done", "failed", "unclear", "ended"]
"""`unclear`: the reply does not tell whether the job has ended. `ended`: it has, but the reply does not tell how."""

_STAGES: tuple[tuple[Stage, str], ...] = (("done", _SUCCEEDED), ("failed", _FAILED), ("running", _RUNNING))
_WORDS = {word: stage for stage, words in _STAGES for word in words.split()}


@dataclass(frozen=True, slots=True)
class Standing:
    """Where a job stands. `why` quotes nothing of the reply, since it is not masked."""

    stage: Stage
    why: str = ""


def with_job(result: Result, entry: Entry, arguments: Json) -> Result:
    """A success that only begins the work is `accepted`, with a `job` if there is a way to follow it."""
    own = entry.settings.wait
    # A tool's own `wait` says that all its successes begin a job. A service's cannot say that of every tool.
    always = bool(own and own.tool and entry.wait)
    unfinished = result.outcome in ("done", "accepted") and entry.tool.is_unfinished(result)
    if not (unfinished or (always and result.outcome == "done")):
        return result
    accepted, wait = replace(result, outcome="accepted", job=None), entry.wait
    job = Job(time.time(), after=retry_after(result.headers))
    if wait and wait.tool:
        values = {"result": reply_data(result.body), "status": result.status, "headers": result.headers}
        try:
            filled = templates.fill(wait.arguments, values | {"arguments": arguments})
        except templates.TemplateFailed as error:
            return not_followed(accepted, f"`wait.arguments` cannot be filled from the reply: {error}.")
        return replace(accepted, job=replace(job, tool=wait.tool, arguments=filled))
    if wait and (link := entry.tool.job_link(result)):
        return replace(accepted, job=replace(job, link=link))
    return replace(accepted, warnings=(*result.warnings, _NOT_FOLLOWED))


def not_followed(accepted: Result, why: str) -> Result:
    return replace(accepted, job=None, error=f"The job was accepted and may still be running. {why}")


def judge_poll(reply: Result, wait: Wait, unfinished: bool) -> Standing:
    """For a successful reply, before any shaping. `unfinished` says that its status is itself an acceptance."""
    usual = _by_usual_words(reply)
    if usual.stage == "failed" and not (wait.until and wait.failed_when):
        return usual
    standing = _by_until(reply, wait.until) if wait.until else Standing("running") if unfinished else usual
    has_ended = standing.stage == "done"
    if wait.failed_when is None or not (has_ended or _seeks_a_mark(wait.failed_when)):
        return standing
    verdict = judge_end(reply, wait.failed_when)
    return verdict if has_ended or verdict.stage == "failed" else standing


def judge_end(reply: Result, failed_when: str | None) -> Standing:
    """How a job ended, if this reply is its last."""
    try:
        failed = failed_when is not None and reply_meets(reply, failed_when)
    except Unjudged as unjudged:
        return Standing("ended", f"`{failed_when}` cannot be judged, as {unjudged}")
    return Standing("failed", f"`{failed_when}` is true") if failed else Standing("done")


def state_word(body: Any) -> str | None:
    """The service's own word for where the job stands, to show as progress."""
    states = _states(_job_object(body))
    return printable(shorten(states[0], 40)) if states else None


def _by_until(reply: Result, until: str) -> Standing:
    try:
        return Standing("done" if reply_meets(reply, until) else "running")
    except Unjudged as unjudged:
        return Standing("unclear", f"`{until}` cannot be judged, as {unjudged}")


def _seeks_a_mark(failed_when: str) -> bool:
    """As `state == 'failed'` does. One such as `state != 'ok'` is true of a running job too, so it must wait."""
    try:
        return not reply_meets(Result("done", 200, {}), failed_when)
    except Unjudged:
        return False


def _by_usual_words(reply: Result) -> Standing:
    job = _job_object(reply.body)
    stages = {_stage(state) for state in _states(job)} | {"done" if it else "running" for it in _flags(job)}
    ended_badly = any(_stage(job.get(key)) == "failed" for key in _VERDICTS)
    # A job that says it is done may count bad rows as `errors`, and a result may have a `code` of its own.
    signs = {key: value for key, value in job.items() if not (key == "errors" and stages) and key != "code"}
    if "failed" in stages or (stages <= {"done"} and (ended_badly or reports_failure(signs))):
        return Standing("failed", "its reply says so")
    if "running" in stages:
        return Standing("running")
    if "unclear" in stages or reply.partial or (not stages and _may_have_a_state(job)):
        return Standing("unclear", "its state is none of the usual words. An operator can set `wait.until`")
    return Standing("done")


def _job_object(body: Any) -> Json:
    """An envelope's own "status: success" speaks of the request, so the object inside it then decides."""
    data = reply_data(body)
    if isinstance(data, list) and len(data) == 1:
        # The one row may be the job or its result, so its state can only cast doubt.
        return {"row": data[0]}
    if not isinstance(data, dict):
        text = data.strip() if isinstance(data, str) else ""
        words = [text] if re.fullmatch(_WORD, text) else _XML_STATE.findall(text)
        return {"status": words[0]} if len(words) == 1 else {}
    if any(_stage(state) != "done" for state in _states(data)) or _flags(data):
        return data
    inner = (each for name in _ENVELOPES if isinstance(each := data.get(name), dict))
    return next((each for each in inner if _states(each) or _flags(each) or each.get("error")), data)


def _may_have_a_state(job: Json, depth: int = 0) -> bool:
    """A reply with no state is taken for the job's result, so one in an unusual place must not be missed."""
    for key, value in job.items():
        name = _folded(key)
        if name in _STATE_FIELDS and depth == 0:
            return True
        if name.endswith(_STATE_FIELDS) and _stage(value) in ("running", "failed"):
            return True
        if name in _PERCENTAGES and isinstance(value, int | float) and value < 100 and value != 1:
            return True
        if isinstance(value, dict) and depth < 2 and _may_have_a_state(value, depth + (key not in _ENVELOPES)):
            return True
    return False


def _stage(word: object) -> Stage:
    return _WORDS.get(_folded(word), "unclear") if isinstance(word, str) else "unclear"


def _flags(job: Json) -> list[bool]:
    return [value for key, value in job.items() if isinstance(value, bool) and _folded(key) in _END_FLAGS]


def _states(job: Json) -> list[str]:
    return [value for key, value in job.items() if isinstance(value, str) and _folded(key) in _STATE_FIELDS]


def _folded(word: str) -> str:
    return re.sub(r"[\s_-]", "", word.lower())
