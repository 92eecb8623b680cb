"""Words for what is wrong, chosen so that a model can mend it in one try."""

from collections.abc import Sequence
from typing import Any

from jsonschema_rs import ValidationError

from parsing._names import nearest, suggest
from parsing._results import Path, shorten, show, show_some
from parsing._shapes import Branch, Shape

_TYPE_WORDS = {
    "object": "an object",
    "array": "an array",
    "string": "a string",
    "number": "a number",
    "integer": "an integer",
    "boolean": "true or false",
    "null": "null",
}
_LIMITS = {
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "pattern": "must match the pattern {}",
    "minLength": "must have at least {} character(s)",
    "maxLength": "must have at most {} character(s)",
    "minItems": "must have at least {} item(s)",
    "maxItems": "must have at most {} item(s)",
    "minProperties": "must have at least {} field(s)",
    "maxProperties": "must have at most {} field(s)",
}


def past_limit(keyword: str, limit: Any) -> str:
    return _LIMITS[keyword].format(show(limit, 200))


def wrong_type(branches: Sequence[Branch], got: str) -> str:
    types = {name for branch in branches for name in branch.types}
    if not types:
        return "no value is allowed here"
    if all(branch.choices is not None for branch in branches):
        return f"expected {_one_of([c for branch in branches for c in branch.choices or ()])}, got {got}"
    if "number" in types:
        types.discard("integer")
    return f"expected {' or '.join(words for name, words in _TYPE_WORDS.items() if name in types)}, got {got}"


def unknown_key(key: str, branches: Sequence[Branch], top_level: bool, given: Sequence[str] = ()) -> str:
    names = dict.fromkeys(name for b in branches for name in b.declared if b.member(name).branches)
    for branch in branches:
        if (name := branch.respelt_key(key, top_level)) in given:
            return f"duplicate of {show(name)}; give it once"
    names.pop(key, None)
    return f"unknown {'argument' if top_level else 'field'}{suggest(key, names)}"


def wrong_choice(value: Any, choices: list[Any], unfinished: bool = False) -> str:
    message = f"expected {_one_of(choices)}, got {'text starting ' if unfinished else ''}{show(value)}"
    words = [choice for choice in choices if isinstance(choice, str)]
    if isinstance(value, str) and len(choices) > 1 and (close := nearest(value, words)) is not None:
        return f"{message}; did you mean {show(close, 80)}?"
    return message


def refusal(value: Any, branches: Sequence[Branch]) -> str:
    """Why none of the branches allows the value."""
    fitting = [branch for branch in branches if branch.allows_type(value)]
    if not fitting:
        return wrong_type(branches, show(value))
    if all(branch.choices is not None for branch in fitting):
        choices = [choice for branch in fitting for choice in branch.choices or ()]
        if value not in choices:
            return wrong_choice(value, choices)
    reasons = (_local_fault(value, branch) for branch in fitting[:4])
    return "; or ".join(dict.fromkeys(reasons))


def explain(error: ValidationError, value: Any, root: Shape) -> tuple[Path, str, list[Shape]]:
    """Place and word a fault that only the final validation found."""
    error = _most_telling(error)
    path: Path = ()
    shapes = [root]
    for step in true_path(value, list(error.instance_path)):
        branches = [branch for shape in shapes for branch in shape.branches if branch.allows_type(value)]
        inner = (b.member(step) if isinstance(step, str) else b.item(step) for b in branches)
        path, value, shapes = (*path, step), value[step], list(dict.fromkeys(inner))
    if error.kind.name in ("additionalProperties", "unevaluatedProperties"):
        key = str(detail_of(error)[0])
        branches = [branch for shape in shapes for branch in shape.branches]
        return (*path, key), unknown_key(key, branches, not path, list(value)), shapes
    return path, _describe(error), shapes


def _one_of(choices: list[Any]) -> str:
    return show(choices[0]) if len(choices) == 1 else f"one of {show_some(choices)}"


def _local_fault(value: Any, branch: Branch) -> str:
    if isinstance(value, dict):
        missing = [name for name in branch.declared if name in branch.required and name not in value]
        if missing:
            return f"missing required field{'s' if len(missing) > 1 else ''} {show_some(missing)}"
    error = next(branch.validator.iter_errors(value), None) if branch.validator else None
    return _describe(error) if error else "does not match the schema"


def detail_of(error: ValidationError) -> Any:
    return next(iter(error.kind.as_dict().values()), None)


def _describe(error: ValidationError) -> str:
    kind, detail = error.kind.name, detail_of(error)
    if kind in _LIMITS:
        got = error.instance
        return f"{past_limit(kind, detail)}, got {len(got) if isinstance(got, list | dict) else show(got)}"
    if kind == "required":
        return f"missing required field {show(detail, 80)}"
    if kind in ("enum", "const"):
        return wrong_choice(error.instance, detail if kind == "enum" else [detail])
    if kind == "type":
        return f"expected {' or '.join(_TYPE_WORDS[name] for name in detail)}, got {show(error.instance)}"
    if kind == "uniqueItems":
        return "must not hold the same item twice"
    if kind == "contains":
        return 'must hold an item that matches the "contains" schema'
    if kind == "not":
        return f"must not match {show(detail, 200)}"
    if kind in ("anyOf", "oneOf"):
        if not all(detail):
            return "matches more than one of the oneOf alternatives, and must match exactly one"
        reasons = dict.fromkeys(_with_place(errors[0], len(error.instance_path)) for errors in detail[:4])
        return shorten("matches none of the alternatives: " + "; or ".join(reasons), 600)
    message = error.message
    return message if len(message) <= 200 else f"{shorten(message)} {shorten(message[-120:], 120)}"


def _with_place(error: ValidationError, depth: int) -> str:
    place = "/".join(map(str, error.instance_path[depth:]))
    return f"{shorten(place)} {_describe(error)}".lstrip()


def _most_telling(error: ValidationError) -> ValidationError:
    """Step into a union when only one alternative has the value's type and discriminator."""
    while error.kind.name in ("anyOf", "oneOf") and all(options := detail_of(error)):
        depth = len(error.instance_path)
        meant = [
            errors
            for errors in options
            if not any((e.kind.name, len(e.instance_path) - depth) in _WRONG_OPTION for e in errors)
        ]
        if len(meant) != 1:
            break
        error = meant[0][0]
    return error


_WRONG_OPTION = {("type", 0), ("const", 1), ("enum", 1)}


def true_path(value: Any, reported: list[str | int]) -> list[str | int]:
    """The true path: the validator reports the key "007" as 7, and leaves out empty keys."""
    steps: list[str | int] = []
    while reported:
        step = reported[0]
        if isinstance(value, dict):
            if str(step) in value:
                step = str(step)
            else:
                step = next((k for k in value if k and (k.lstrip("+0") or "0") == str(step)), "")
            if step not in value:
                break
        elif not (isinstance(value, list) and isinstance(step, int) and step < len(value)):
            break
        steps.append(step)
        value = value[step]
        reported = reported if step == "" else reported[1:]
    return steps
