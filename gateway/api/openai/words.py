"""What this door says in place of an approval control. No I/O."""

import re
from collections.abc import Iterator

from gateway.agent.phrases import phrase
from gateway.agent.state import Exchange
from gateway.calls import policy
from gateway.calls.values import Call
from gateway.identity import Caller
from gateway.text import digest, json_text, printable

# With no vowels, a code is never a word; and none of these looks like another.
_ALPHABET = "BCDFGHJKMNPQRSTVWXZ23456789"
_CODE_LENGTH = 6
APPROVAL = re.compile(f"approve ([{_ALPHABET}]{{{_CODE_LENGTH}}})")

_PHRASES = {
    "held": ("This needs approval:", "此操作需要审批："),
    "how": (
        "To run it, reply exactly `approve {code}`. Any other reply withdraws it.",
        "如需执行，请原样回复 `approve {code}`。其他任何回复都会撤回该操作。",
    ),
    "elsewhere": (
        "{why} It waits at `/v1/approvals/{id}`. Once it is approved there, reply `approve {code}` for the result."
        " Any other reply before that withdraws it.",
        "您无法在此批准（{why}）。该操作在 `/v1/approvals/{id}` 等待审批，获批后回复 `approve {code}` 查看结果。"
        "在此之前，其他任何回复都会撤回该操作。",
    ),
    "no_code": (
        "No call is waiting under that code, so this message ran nothing.",
        "该审批码没有对应的待审批操作，本条消息未执行任何操作。",
    ),
    "not_again": (
        "This same message was answered before, so {tools} was not sent again ({at}). To do it once more, say so.",
        "相同的消息此前已处理，{tools} 未再次发送（{at}）。如需再执行一次，请直接说明。",
    ),
    "sent_before": (
        "Note: {tools} was already sent for an earlier message with the same words.",
        "注意：此前内容相同的消息已发送过 {tools}。",
    ),
    "not_done": ("{tool} did not succeed.", "{tool} 未成功。"),
}


def say(key: str, user_message: str, **values: object) -> str:
    english, chinese = _PHRASES[key]
    in_chinese = phrase("refused", user_message) != phrase("refused", "")
    return (chinese if in_chinese else english).format(**values)


def code_of(call_id: str) -> str:
    number, base = int(digest("approval code", call_id), 16), len(_ALPHABET)
    return "".join(_ALPHABET[number // base**place % base] for place in range(_CODE_LENGTH))


def sent_tools(exchange: Exchange) -> str:
    """The names of the writes that left for a service."""
    return ", ".join(dict.fromkeys(call.name for call in exchange.calls if call.intent))


def held_call(call: Call, caller: Caller, exchange: Exchange) -> str:
    hold, message, code = call.hold, exchange.asked.text, code_of(call.id)
    assert hold
    request = hold.request
    lines = [hold.confirm, f"{request['method']} {request['url']}"]
    lines += [
        f"{name}: {value}" for name, value in request["headers"].items() if name not in ("Accept", "Content-Type")
    ]
    lines += [json_text(request["body"])] if request["body"] not in (None, "") else []
    why = policy.why_not_approver(caller, exchange.asked.scope.caller, hold)
    how = say("elsewhere", message, why=why, id=call.id, code=code) if why else say("how", message, code=code)
    return "\n\n".join([say("held", message), _fenced("\n".join(lines)), how])


def write_outcomes(exchange: Exchange, *, done_too: bool) -> Iterator[str]:
    """This protocol shows no calls, so without these the user would have only the model's word."""
    for call in exchange.calls:
        if call.result and (call.intent or (call.decision and call.decision.approved)):
            if call.result.outcome not in ("done", "unknown"):
                yield say("not_done", exchange.asked.text, tool=call.name)
            elif call.result.outcome == "done" and done_too:
                yield phrase("done", exchange.asked.text, tool=call.name)


def _fenced(text: str) -> str:
    """Clients render Markdown, and arguments must not be able to hide or dress up any part of the request."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{printable(text)}\n{fence}"
