"""A stored conversation as the text of a case."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import yaml

from discovery import exact_json
from gateway.auth.vault import Vault
from gateway.domain.calls import SENT_OUTCOMES, Call, Result, Scope
from gateway.domain.errors import not_found
from gateway.domain.identity import claim
from gateway.domain.text import printable, shorten
from gateway.domain.user_memory import FORGET, REMEMBER
from gateway.evaluation.anonymizing import Anonymizer
from gateway.runs import events as ev
from gateway.runs.state import Exchange, exchanges
from gateway.settings.auth import DEFAULT_TENANT
from gateway.settings.root import Settings
from gateway.sources import builtins
from gateway.store import feedback
from gateway.store.conversations import ConversationStore
from gateway.store.executions import outputs_of

_RELAYS = (builtins.SEARCH, builtins.DESCRIBE, builtins.CALL, builtins.READ, builtins.CODE)
_ALL_EVENTS = 2**31 - 1
_TODO = "Change expect to what the agent should have done, then remove this line."


async def case_of(
    store: ConversationStore, key: str, settings: Settings, vault: Vault, only_if_bad: bool = False
) -> str:
    """The case as YAML. It ends with the last answer that was rated bad, if any was. Raises Problem."""
    # One reading decides both whether and how much is given, since the user may change a rating at any time.
    bad = await feedback.last_bad(store.database, key)
    if only_if_bad and not bad:
        raise not_found("conversation")
    rows = await store.events(key, 0, _ALL_EVENTS) or []
    whole = await asyncio.to_thread(lambda: exchanges(ev.read_event(row.data) for row in rows))
    chosen = [it for it in whole if not it.is_direct and it.asked.text.strip() and (not bad or it.seq <= bad.seq)]
    if not chosen:
        raise not_found("conversation")
    outputs = await outputs_of(store.database, key)
    for call in (call for each in chosen for call in each.calls if call.result and call.result.cut):
        if text := await store.whole_result(key, call.id):
            outputs[call.id] = text

    def write() -> str:
        scope, calls = chosen[-1].asked.scope, list(_calls(chosen, outputs))
        # A secret may have been typed here, and passed only after the answer that was rated.
        data = [[it.arguments, it.result and it.result.body] for it in (*calls, *_calls(whole, {}, relays=True))]
        comment = (bad and bad.comment) or ""
        texts = [comment, *(each.asked.text for each in chosen)]
        anonymizer = Anonymizer(settings.mask, vault.empty(scope.caller), texts, data)
        notes = _notes(chosen, bool(bad), anonymizer.clean(comment))
        case = _case(chosen, calls, _claims(scope, settings), anonymizer, bool(bad))
        return "".join(f"# {note}\n" for note in notes) + _as_yaml([case])

    return await asyncio.to_thread(write)


def _calls(chosen: Sequence[Exchange], outputs: dict[str, str], relays: bool = False) -> Iterator[Call]:
    """With whole results, and a script's reads in place of the script: another model will write another."""
    for call in (call for each in chosen for call in each.calls):
        result = call.result
        if result and result.cut and call.id in outputs:
            call = replace(call, result=replace(result, body=exact_json.loads(outputs[call.id])))
        if relays or call.name not in _RELAYS:
            yield call
        for made in result.calls if result and (relays or call.name in _RELAYS) else ():
            body = exact_json.loads(outputs[made.id]) if made.id in outputs else None
            # Long arguments were stored cut, so only short ones are sure to be whole.
            short = {key: it for key, it in made.arguments.items() if relays or _is_short(it)}
            yield Call(made.id, made.name, short, result=Result(made.outcome, made.status, body))


def _is_short(value: Any) -> bool:
    return not isinstance(value, dict | list) and len(str(value)) <= 40 and "…" not in str(value)


def _case(
    chosen: Sequence[Exchange], calls: Sequence[Call], claims: dict[str, Any], anonymizer: Anonymizer, is_bad: bool
) -> dict[str, Any]:
    scope, messages = chosen[-1].asked.scope, [anonymizer.clean(each.asked.text) for each in chosen]
    made = [call for call in calls if call.hold or call.outcome in SENT_OUTCOMES]
    held = [call for call in made if call.hold]
    # With `approve: false`, nothing that needs approval is sent.
    denies = any(it.outcome == "denied" for it in held) and not any(it.intent for it in held)

    case = {
        "name": shorten(" ".join(messages[-1].split()), 60),
        "agent": scope.agent if scope.agent != "default" else None,
        "tenant": scope.caller.tenant if scope.caller.tenant != DEFAULT_TENANT else None,
        "roles": list(scope.caller.roles) or None,
        "claims": anonymizer.clean(claims) or None,
        "say": messages if len(messages) > 1 else messages[0],
        "approve": False if denies else None,
        "replies": _replies(made, anonymizer) or None,
        # It expects the very thing that the user disliked, so it must not pass as it is.
        "todo": _TODO if is_bad else None,
        "expect": {"calls": [_pattern(it, anonymizer) | ({"approval": True} if it.hold else {}) for it in made]},
    }
    return {key: value for key, value in case.items() if value is not None}


def _pattern(call: Call, anonymizer: Anonymizer) -> dict[str, Any]:
    waiting = {each.path[0] for each in call.references}
    arguments = {key: it for key, it in anonymizer.kept(call.arguments).items() if key not in waiting}
    return {"tool": call.name, **({"arguments": arguments} if arguments else {})}


def _replies(made: Sequence[Call], anonymizer: Anonymizer) -> object:
    """In the short form, by tool, if each tool was called once and succeeded. Otherwise as a list."""
    answered = [
        (call, call.result)
        for call in made
        if call.result and call.name not in (REMEMBER, FORGET) and call.outcome in SENT_OUTCOMES
    ]
    replies = [
        _pattern(call, anonymizer) | _status(result) | {"result": anonymizer.clean(result.body)}
        for call, result in answered
        if result.body is not None or result.outcome != "done"
    ]
    if len({it["tool"] for it in replies}) == len(answered) and not any("status" in it for it in replies):
        return {it["tool"]: it["result"] for it in replies}
    return replies


def _status(result: Result) -> dict[str, int]:
    if result.outcome == "done":
        return {}
    return {"status": 202 if result.outcome == "accepted" else result.status or 503}


def _claims(scope: Scope, settings: Settings) -> dict[str, Any]:
    """Only those without which a call would be refused."""
    sources = (str(source) for service in settings.services.values() for source in service.bind.values())
    names = (source.removeprefix("claims.") for source in sources if source.startswith("claims."))
    return {name: value for name in names if (value := claim(scope.caller.claims, name)) is not None}


def _notes(chosen: Sequence[Exchange], is_bad: bool, comment: str) -> Iterator[str]:
    if is_bad:
        said = "".join(each if each.isprintable() else " " for each in " ".join(comment.split()))
        yield f"The user rated the last answer bad{f': {said}' if said else '.'}"
    yield "`expect` has what the agent did."
    if any(each.asked.files or each.asked.page or each.asked.earlier for each in chosen):
        yield "The files, page or earlier messages that came with the conversation are left out."


class _Dumper(yaml.SafeDumper):
    """Writes what YAML 1.2 reads back the same. The library's own quoting follows 1.1, where 089 and 1e3 are text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_plain = re.fullmatch(r"[A-Za-z][\w ,.?!'@/-]*", data, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", data, None if is_plain else '"')

    def represent_exact(self, data: exact_json.ExactNumber) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:float", repr(data))


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(exact_json.ExactNumber, _Dumper.represent_exact)


def _as_yaml(value: Any) -> str:
    # Text that is not plain is in double quotes, where such an escape reads back as its character.
    return printable(yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=120))
