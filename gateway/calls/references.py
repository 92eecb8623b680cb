"""Arguments that come from earlier steps: finding them, standing in for them, and filling them in. No I/O."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import parsing
from discovery.signatures import Signature
from gateway.catalog.entries import OF_THE_REPLY, Entry
from gateway.catalog.policy import template_values
from gateway.domain.calls import Call, CallRejected
from gateway.domain.plans import Path, Reference, leaves, pointer_to, with_value
from gateway.domain.selection import at_pointer
from gateway.domain.text import digest, shorten
from gateway.settings import templates
from gateway.sources.interface import Attempt, CallContext, Tool

STEP = "$step"
_DEEPEST = 100


def marker(step: int, pointer: str) -> dict[str, Any]:
    """How a reference is written in JSON."""
    return {STEP: step, "pointer": pointer}


def is_written_marker(value: object) -> bool:
    return isinstance(value, dict) and STEP in value


def pointing(
    arguments: Mapping[str, Any], earlier: Sequence[Call], is_marker: Callable[[object], bool]
) -> tuple[Reference, ...]:
    """The references that markers stand for. Raises CallRejected."""

    def found(value: Any, path: Path) -> Iterator[Reference]:
        if path and is_marker(value):
            step, pointer = value[STEP], value.get("pointer", "")
            if type(step) is not int or not 0 <= step < len(earlier):
                raise _unusable(path, f"`{STEP}` must be the number of an earlier step, counted from 0")
            if not isinstance(pointer, str) or pointer[:1] not in ("", "/") or value.keys() - {STEP, "pointer"}:
                raise _unusable(path, f'a reference is written {{"{STEP}": 0, "pointer": "/id"}}')
            yield _pointing_at(earlier[step], path, pointer)
        elif isinstance(value, dict | list) and len(path) < _DEEPEST:
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from found(item, (*path, key))

    return tuple(found(arguments, ()))


def _pointing_at(step: Call, path: Path, pointer: str) -> Reference:
    label = f"{{{{ step {step.index + 1}{shorten(pointer, 200).replace('/', '.')} }}}}"
    return Reference(path, label, step.id, pointer)


def carried_over(
    call: Call, done: Mapping[str, Call], renewed: Mapping[str, Call]
) -> tuple[dict[str, Any], list[Reference]]:
    """For a step that moves to a new plan. Each step that it needs is done, or has moved too. Raises CallRejected."""
    ready = tuple(each for each in call.references if done.keys() >= set(each.needs))
    arguments, waiting = resolved(replace(call, references=ready), done, {}), []
    for each in (each for each in call.references if each not in ready):
        if each.step:
            waiting.append(_pointing_at(renewed[each.step], each.path, each.pointer))
            arguments = with_value(arguments, each.path, marker(renewed[each.step].index, each.pointer))
        else:
            names = {name: renewed[old].id for name, old in each.names.items() if old in renewed}
            known = {name: _body(done[old]) for name, old in each.names.items() if old in done}
            waiting.append(replace(each, names=names, values=each.values | known))
    return arguments, waiting


def from_templates(
    arguments: dict[str, Any], known: Mapping[str, Any], defer: Callable[[Path, str], Reference | None]
) -> tuple[dict[str, Any], tuple[Reference, ...]]:
    """Fills each template now, unless `defer` gives a reference for it. Raises CallRejected."""
    references = []
    for path, text in leaves(arguments):
        if isinstance(text, str) and (reference := defer(path, text)):
            references.append(reference)
        else:
            arguments = with_value(arguments, path, _filled(path, text, known))
    return arguments, tuple(references)


def standing_in(arguments: Mapping[str, Any], references: Iterable[Reference], value: Any = None) -> dict[str, Any]:
    """The arguments with `value` at each reference, or else with its label."""
    shown = dict(arguments)
    for reference in references:
        shown = with_value(shown, reference.path, value or reference.label)
    return shown


def under_keys(references: Iterable[Reference], signature: Signature) -> tuple[Reference, ...]:
    """With each argument's name spelt as the parser will leave it. Raises InvalidCall."""
    keys, respelt = signature.schema.get("properties", {}), []
    for reference in references:
        name, *rest = reference.path
        if (key := name if name in keys else signature.aliases.get(str(name))) is None:
            raise parsing.InvalidCall(pointer_to((name,)), "unknown argument")
        respelt.append(replace(reference, path=(key, *rest)))
    return tuple(respelt)


def may_cause(pointer: str, references: Iterable[Reference]) -> bool:
    """Whether a fault at this place may be that of a label."""
    places = (pointer_to(reference.path) + "/" for reference in references)
    return any(place.startswith(pointer + "/") or (pointer + "/").startswith(place) for place in places)


def readable(preview: dict[str, Any], references: Iterable[Reference]) -> dict[str, Any]:
    for reference in references:
        preview = preview | {"url": preview["url"].replace(quote(reference.label, safe=""), reference.label)}
    return preview


@dataclass(frozen=True)
class Outline:
    """Stands for the action of a step whose request cannot be written with labels in it."""

    tool: Tool
    arguments: dict[str, Any]

    @property
    def digest(self) -> str:
        return digest(self.tool.route, self.arguments)

    def preview(self) -> dict[str, Any]:
        return {"method": self.tool.method, "url": self.tool.path, "headers": {}, "body": self.arguments}

    async def execute(self, context: CallContext) -> Attempt:
        raise AssertionError("a step is prepared again once its values are known")


def resolved(call: Call, sources: Mapping[str, Call], entries: Mapping[str, Entry]) -> dict[str, Any]:
    """The call's arguments, given the steps that it needs, by id. Raises CallRejected."""
    arguments = call.arguments
    for reference in call.references:
        if reference.template is None:
            value = _pointed_at(reference, _body(sources[reference.needs[0]]))
        elif reference.step:
            source = sources[reference.step]
            values = undo_values(source, entries.get(source.name), reference.values)
            value = _filled(reference.path, reference.template, values)
        else:
            named = {name: _body(sources[call_id]) for name, call_id in reference.names.items()}
            value = _filled(reference.path, reference.template, reference.values | named)
        arguments = with_value(arguments, reference.path, value)
    return arguments


def undo_values(call: Call, entry: Entry | None, bound: Mapping[str, Any]) -> dict[str, Any]:
    """What the templates of an `undo` know of a call so far."""
    sent = {**(entry.tool.signature.with_defaults(call.arguments) if entry else call.arguments), **bound}
    values = template_values(entry, sent) if entry else {**sent, "arguments": sent}
    if result := call.result:
        values |= zip(OF_THE_REPLY, (result.body, result.status, result.headers, result.receipt), strict=True)
    return values


def _body(call: Call) -> Any:
    assert call.result
    return call.result.body


def _pointed_at(reference: Reference, body: Any) -> Any:
    try:
        value = at_pointer(body, reference.pointer)
    except LookupError as error:
        raise _unusable(reference.path, f"{reference.label} has no value. {error}") from None
    # Null would drop an optional argument, and a refund with no amount may be the largest of all.
    if value is None:
        raise _unusable(reference.path, f"{reference.label} is null")
    return value


def _filled(path: Path, template: Any, values: Mapping[str, Any]) -> Any:
    try:
        return templates.fill(template, values)
    except templates.TemplateFailed as error:
        raise _unusable(path, str(error)) from None


def _unusable(path: Path, why: str) -> CallRejected:
    return CallRejected(422, f"{shorten(pointer_to(path), 200)}: {why}", {"pointer": pointer_to(path)})
