"""The stand-in that answers one trial's calls."""

from dataclasses import dataclass, field, replace
from typing import Any

from gateway.calls.failures import judge_reply
from gateway.calls.prepared import Prepared
from gateway.catalog.entries import Entry
from gateway.domain.calls import Call, Page, Result
from gateway.evaluation.cases import Reply
from gateway.evaluation.judging import differences


@dataclass
class Replies:
    """Answers with the case's reply if one fits, and else with the tool's example. A live read is let through."""

    canned: tuple[Reply, ...]
    live_reads: bool
    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By call, the arguments that its service would have got."""
    _used: set[int] = field(default_factory=set)

    async def __call__(self, prepared: Prepared, call: Call) -> Result | None:
        entry, secrets = prepared.entry, prepared.secrets
        values = self.values[call.id] = dict(secrets.reveal(prepared.arguments) if secrets else prepared.arguments)
        fitting = [
            number
            for number, reply in enumerate(self.canned)
            if reply.tool == entry.name and not list(differences(reply.arguments, values))
        ]
        if not fitting:
            return None if self.live_reads and not entry.writes else _example(entry, values)
        self._used.add(number := next((each for each in fitting if each not in self._used), fitting[-1]))
        return _result(self.canned[number], entry)


def _example(entry: Entry, arguments: dict[str, Any]) -> Result:
    """An example of a list is all of it, whatever its made-up cursor says."""
    result = entry.tool.example()
    page = entry.tool.page(arguments, result, entry.paging, False) if entry.paging else None
    return replace(result, page=page and Page(page.items, page.count))


def _result(reply: Reply, entry: Entry) -> Result:
    status = reply.status or 200
    if status >= 300:
        error = f"The service {entry.service} answered {status}."
        return Result("unknown" if entry.writes and status >= 500 else "failed", status, reply.result, error)
    result = Result("accepted" if status == 202 else "done", status, reply.result)
    return judge_reply(result, entry.failed_when, writes=entry.writes, in_doubt=False)
