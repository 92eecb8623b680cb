"""Takes the secret values out of a call as soon as it is parsed, and out of all that is said about it. No I/O.

From then on `Call.arguments` has placeholders, so whatever stores, logs or shows a call is safe without knowing of
secrets. The values travel in `Call.secrets`, which is never written as JSON.
"""

import ast
import difflib
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import discovery
import parsing
from gateway.catalog.entries import Entry
from gateway.domain.calls import Call, CallRejected, Result
from gateway.domain.plans import Path, leaves, pointer_to
from gateway.domain.secrets import Secrets, has_placeholder, scrubbed

COPIED = (
    "An argument holds a [secret:...] placeholder. It stands for a value that was kept only until its call ended, "
    "and is never sent. Give the value itself, as the user wrote it, or ask them for it again."
)
LOST = (
    "Its secret arguments cannot be decrypted: the key file was replaced, or differs between replicas. "
    "Nothing was sent. Make the call again."
)
_QUOTES_NOTHING_YET = re.compile(r"(expected|must|missing|unknown|duplicate|matches) .*?(?=, got |: |$)")


def may_hold_secrets(entries: Mapping[str, Entry], name: str, text: str) -> bool:
    """For text that is not yet a tool's arguments: a script, a `call_tool`, or a call whose name is misspelt."""
    entry = entries.get(name)
    if entry and not entry.builtin:
        return bool(entry.secret)
    names = set(re.findall(r"[A-Za-z0-9_]+", re.sub(r"\\[nrt]", " ", text)))
    if entry is None and name:
        names.update(difflib.get_close_matches(name[:100], entries, 3))
    return any(entries[each].secret for each in names if each in entries)


def hidden(call: Call, is_secret: Callable[[Path], bool], known: Secrets) -> Call:
    """The call with placeholders in place of its secret values.

    `known` has the values of the call that this one was made from, which are hidden wherever they stand.
    """
    values, waiting = dict(known.values), {reference.path for reference in call.references}

    def hide(value: Any, path: Path, all_of_it: bool = False) -> Any:
        if value is None or (path in waiting and not all_of_it):
            return value
        if isinstance(value, dict):
            return {key: hide(item, (*path, key), all_of_it) for key, item in value.items()}
        if isinstance(value, list):
            return [hide(item, (*path, index), all_of_it) for index, item in enumerate(value)]
        if not (all_of_it or is_secret(path)):
            return known.cover(value) if known.values else value
        values[placeholder := known.placeholder(value)] = value
        return placeholder

    references = tuple(
        replace(it, values=hide(it.values, (), all_of_it=True)) if is_secret(it.path) else it for it in call.references
    )
    arguments = hide(call.arguments, ())
    if not values and not has_placeholder(arguments):
        return call
    return replace(call, arguments=arguments, references=references, secrets=Secrets(known.salt, values))


def revealed(call: Call, secrets: Secrets | None = None) -> Call:
    """Only to make a request from. It must not be stored or shown."""
    if (secrets := secrets or call.secrets) is None:
        return call
    references = tuple(replace(it, values=secrets.reveal(it.values)) for it in call.references)
    return replace(call, arguments=secrets.reveal(call.arguments), references=references)


def is_sealed(call: Call) -> bool:
    """Whether the store may hold encrypted values for the call. An undo's templates may read those of its step."""
    return bool(call.undoes and call.references) or has_placeholder([call.arguments, call.references, call.undo])


def without_echoes(result: Result, secrets: Secrets | None) -> Result:
    if secrets is None or not secrets.values:
        return result
    said = {name: secrets.scrub(getattr(result, name)) for name in ("body", "error", "headers", "warnings")}
    job = result.job
    job = job and replace(job, arguments=secrets.cover_all(job.arguments), link=secrets.scrub(job.link))
    return replace(
        result, **said, job=job, files=tuple(replace(it, name=secrets.scrub(it.name)) for it in result.files)
    )


def without_literals(error: str, code: str, secrets: Secrets) -> str:
    """A script may fail before it shows which of its texts is the secret, so its error quotes none."""
    try:
        constants = (node.value for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Constant))
        texts = {secrets.placeholder(it): it for it in constants if isinstance(it, str)}
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return "The code is not valid Python."
    return str(Secrets(secrets.salt, texts).scrub(error))


def _unquoted(message: str) -> str:
    """What the parser wanted, without what it got: in text that does not parse, any part may be the secret."""
    wanted = _QUOTES_NOTHING_YET.match(message)
    return wanted[0] if wanted else "is not valid JSON, or does not fit the schema"


def invalid(error: parsing.InvalidCall, is_secret: bool) -> CallRejected:
    """The rejection of arguments that the parser has refused."""
    if is_secret:
        error = parsing.InvalidCall(error.pointer, _unquoted(error.message), error.offset, error.schema)
    details = {"pointer": error.pointer, "offset": error.offset, "schema": error.schema}
    return CallRejected(422, str(error), {name: value for name, value in details.items() if value is not None})


def repair_notes(parsed: parsing.Parsed, entry: Entry) -> tuple[str, ...]:
    """A repair's message quotes the value, so a tool with secrets gets only the kind of each."""
    return tuple(
        f"{it.pointer or '/'}: {it.kind.replace('_', ' ') if entry.secret else it.message}"
        for it in parsed.repairs[:50]
    )


def unsendable(error: discovery.InvalidArgument, call: Call) -> CallRejected:
    """The rejection of valid arguments from which no request can be made."""
    message = str(error)
    if call.secrets:
        places = (pointer_to(path) for path, value in leaves(call.arguments) if has_placeholder(value))
        if any(f"{place}/".startswith(f"{error.pointer}/") for place in places):
            message = f"{error.pointer}: this secret value cannot be written in its place in the request"
    return CallRejected(422, scrubbed(message, call.secrets), {"pointer": error.pointer})
