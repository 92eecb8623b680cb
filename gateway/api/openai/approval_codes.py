"""What this door says in place of an approval control. No I/O."""

import collections
import re
from collections.abc import Iterable, Iterator, Sequence

from gateway.catalog import policy
from gateway.domain.calls import STANDING_OUTCOMES, Call
from gateway.domain.identity import Caller
from gateway.domain.text import digest, printable
from gateway.runs.phrases import phrase
from gateway.runs.reports import tool_names
from gateway.runs.state import Exchange

# With no vowels, a code is never a word; and none of these looks like another.
_ALPHABET = "BCDFGHJKMNPQRSTVWXZ23456789"
_CODE_LENGTH = 6
_CODE = f"([{_ALPHABET}]{{{_CODE_LENGTH}}})"
APPROVAL, WITHDRAWAL = re.compile(f"approve (?:all )?{_CODE}"), re.compile(f"withdraw {_CODE}")


def code_of(call_id: str) -> str:
    number, base = int(digest("approval code", call_id), 16), len(_ALPHABET)
    return "".join(_ALPHABET[number // base**place % base] for place in range(_CODE_LENGTH))


def coded(calls: Iterable[Call], caller: Caller, requester: Caller) -> dict[str, list[Call]]:
    """Each held call by its own code, and then by their plan's code those of a plan that the caller may approve."""
    own, plans = {}, collections.defaultdict(list)
    for call in calls:
        if call.hold:
            own[code_of(call.id)] = [call]
            if call.hold.plan and not policy.why_not_approver(caller, requester, call.hold):
                plans[code_of(call.hold.plan)].append(call)
    return own | {code: steps for code, steps in plans.items() if len(steps) > 1}


def sent_tools(exchange: Exchange) -> str:
    """The names of the writes that left for a service."""
    return ", ".join(dict.fromkeys(call.name for call in exchange.calls if call.was_sent))


def question(code: str, calls: Sequence[Call], caller: Caller, exchange: Exchange) -> str:
    """For the waiting calls that one code stands for."""
    call, hold, message = calls[0], calls[0].hold, exchange.asked.text
    assert hold
    if code != code_of(call.id):
        return phrase("how_all", message, count=len(calls), code=code)
    lines = [hold.confirm, *hold.request_lines(left_out=("Accept", "Content-Type"))]
    why = policy.why_not_approver(caller, exchange.asked.scope.caller, hold)
    stays = policy.waits_for_another(exchange.asked.scope.caller, hold)
    then = phrase("or_talk_on" if stays else "or_withdrawn", message, code=code)
    how = phrase("elsewhere" if why else "how", message, why=why, id=call.id, code=code, then=then)
    return "\n\n".join([phrase("held", message), _fenced("\n".join(lines)), how])


def write_outcomes(exchange: Exchange, *, done_too: bool) -> Iterator[str]:
    """This protocol shows no calls, so without these the user would have only the model's word."""
    tried = [it for it in exchange.calls if it.intent or (it.decision and it.decision.approved)]
    ended = [it for it in tried if it.result and not it.result.blocked_by and it.outcome != "pending"]
    if done_too and (done := [call for call in ended if call.outcome == "done"]):
        yield phrase("done", exchange.asked.text, tool=tool_names(done))
    if failed := [call for call in ended if call.outcome not in STANDING_OUTCOMES]:
        yield phrase("write_failed", exchange.asked.text, tool=tool_names(failed))


def _fenced(text: str) -> str:
    """Clients render Markdown, and arguments must not be able to hide or dress up any part of the request."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable(text)}\n{fence}"
