"""Asking the client's user to approve a held call or a plan, by elicitation."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from gateway.api.mcp.messages import Json, Params
from gateway.domain.calls import Call
from gateway.domain.text import printable
from gateway.runs.approvals import Verdict
from gateway.runs.phrases import phrase
from gateway.runs.reports import tool_names

Ask = Callable[[Json], Awaitable[object]]
"""Sends a request to the client, and returns its result."""

_QUESTION = "approval"
# With a required field, a client that accepts empty forms unseen approves nothing.
_FORM = {
    "type": "object",
    "properties": {"approved": {"type": "boolean", "title": "Approve this call"}},
    "required": ["approved"],
}


@dataclass(frozen=True)
class Elicitation:
    """One request's way to its user. A 2025 session can `ask`; in 2026 the client repeats the request to answer."""

    capabilities: Json
    params: Params
    ask: Ask | None = None

    @property
    def _is_possible(self) -> bool:
        modes = self.capabilities.get("elicitation")
        return isinstance(modes, dict) and (modes.get("form") is not None or modes.get("url") is None)

    def question(self, calls: Sequence[Call], state: str) -> Json | None:
        """In the 2026 revision, the result that asks. Its state needs no seal: the store says whose call it is."""
        if self.ask or self.params.request_state or not self._is_possible:
            return None
        return {"resultType": "input_required", "inputRequests": {_QUESTION: _request(calls)}, "requestState": state}

    async def verdict(self, calls: Sequence[Call]) -> Verdict | None:
        """None if the user gave no clear answer, which leaves the call waiting."""
        if not self._is_possible:
            return None
        if self.ask is None:
            return _verdict((self.params.input_responses or {}).get(_QUESTION))
        try:
            async with asyncio.timeout(min(call.hold.expires_at for call in calls if call.hold) - time.time()):
                return _verdict(await self.ask(_request(calls)))
        except TimeoutError:
            return None


def _request(calls: Sequence[Call]) -> Json:
    holds = [call.hold for call in calls if call.hold]
    message = printable("\n\n".join("\n".join([hold.confirm, "", *hold.request_lines()]) for hold in holds))
    if len(holds) > 1:
        message = f"{phrase('plan_held', '', count=len(holds), tools=tool_names(calls))}\n\n{message}"
    return {"method": "elicitation/create", "params": {"mode": "form", "message": message, "requestedSchema": _FORM}}


def _verdict(answer: object) -> Verdict | None:
    match answer:
        case {"action": "decline"}:
            return Verdict(False)
        case {"action": "accept", "content": {"approved": bool(approved)}}:
            return Verdict(approved)
    return None
