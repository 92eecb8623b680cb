"""What a case says, and reading a file of them."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, ValidationError, field_validator
from pydantic_core import ErrorDetails

from discovery import exact_json
from discovery.sources import SourceError, parse_text
from gateway.catalog.building import did_you_mean
from gateway.settings.auth import Identifier
from gateway.settings.base import Pattern, Section, SettingsError, Words

Place = tuple[str | int, ...]
Text = Annotated[str, Field(pattern=r"\S")]

_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_MESSAGES = {
    "missing": "this key is required",
    "model_type": "expected a mapping",
    "dict_type": "expected a mapping",
    "tuple_type": "expected a list",
    "string_type": "expected text; put it in quotes",
    "string_pattern_mismatch": "it is empty",
    "too_short": "it is empty",
}


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


class CallPattern(Section):
    """Fits the calls of a tool that have these arguments, whatever others they have."""

    tool: str
    arguments: dict[str, Any] = {}


class ExpectedCall(CallPattern):
    """A call that must, or must never, be made."""

    approval: bool | None = None


class Reply(CallPattern):
    """What a service is taken to answer."""

    result: Any = None
    status: Annotated[int, Field(ge=200, le=599)] | None = None


Calls = Annotated[
    tuple[Annotated[ExpectedCall, BeforeValidator(lambda it: {"tool": it} if isinstance(it, str) else it)], ...],
    BeforeValidator(_listed),
]


class Expectation(Section):
    """What must be true once the last message is answered."""

    calls: Calls | None = None
    exactly: bool = False
    never: Calls = ()
    approval: bool | None = None
    answer: Pattern | None = None

    @field_validator("*", mode="before")
    @classmethod
    def _is_given(cls, value: object) -> object:
        """`answer: #42` is a comment, and would drop the check in silence."""
        if value is None:
            raise ValueError("it has no value; give one, in quotes if it begins with #, or remove the key")
        return value

    @property
    def allows_other_calls(self) -> bool:
        return not self.exactly and self.calls != ()

    @property
    def checks_something(self) -> bool:
        return bool(self.calls is not None or self.exactly or self.never or self.approval is not None or self.answer)


def _by_tool(value: object) -> object:
    return [{"tool": tool, "result": it} for tool, it in value.items()] if isinstance(value, dict) else value or []


class Case(Section):
    """Messages to an agent, the replies that its calls get, and what it must do."""

    name: Text | None = None
    todo: Text | None = None
    """What is left to write. The case fails for as long as it has one."""
    say: Annotated[tuple[Text, ...], Field(min_length=1), BeforeValidator(_listed)]
    agent: str | None = None
    user: Identifier | None = None
    tenant: Identifier | None = None
    roles: Words | None = None
    claims: dict[str, Any] = {}
    approve: bool = True
    replies: Annotated[tuple[Reply, ...], BeforeValidator(_by_tool)] = ()
    expect: Annotated[Expectation, BeforeValidator(lambda it: it or {})] = Field(default_factory=Expectation)

    @property
    def title(self) -> str:
        return self.name or self.say[0]


@dataclass(frozen=True)
class Source:
    """Where a case is written."""

    file: str
    node: yaml.Node

    def line(self, place: Place = ()) -> int:
        """The line of the place, or of the nearest place above it that the file has."""
        node = mark = self.node
        for step in place:
            mark, node = _child(node, step) or (mark, node)
        return int(mark.start_mark.line) + 1

    def fault(self, place: Place, message: str) -> str:
        keys = ".".join(step for step in place if isinstance(step, str))
        return f"{self.file}, line {self.line(place)}: {keys}{': ' if keys else ''}{message}"


@dataclass(frozen=True)
class WrittenCase:
    """A case with its place in a file."""

    case: Case
    source: Source


def read_cases(paths: Sequence[Path]) -> tuple[list[WrittenCase], list[str]]:
    """The valid cases, and the faults of the others."""
    cases: list[WrittenCase] = []
    faults: list[str] = []
    for path in dict.fromkeys(paths):
        try:
            for data, source in _items(path):
                try:
                    case = Case.model_validate(data)
                except ValidationError as error:
                    faults += [source.fault(each["loc"], _describe(each)) for each in _causes(error)]
                    continue
                if not case.expect.checks_something:
                    advice = "give `calls`, `never`, `approval` or `answer`"
                    faults.append(source.fault(("expect",), f"this case checks nothing: {advice}"))
                cases.append(WrittenCase(case, source))
        except SettingsError as error:
            faults += error.faults
    return cases, faults


def _causes(error: ValidationError) -> list[ErrorDetails]:
    """A list is also reported as too short when its only item is wrong."""
    return [each for each in error.errors() if each["type"] != "too_short" or not each["input"]]


def _describe(fault: ErrorDetails) -> str:
    if fault["type"] != "extra_forbidden":
        return _MESSAGES.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")
    *outer, key = (step for step in fault["loc"] if isinstance(step, str))
    sections: dict[str, type[Section]] = {"": Case, "expect": Expectation, "replies": Reply}
    known = sections.get(outer[-1] if outer else "", ExpectedCall).model_fields
    return "unknown key" + (did_you_mean(key, known) or f"; the keys here are {', '.join(known)}")


def _items(path: Path) -> Iterator[tuple[Any, Source]]:
    try:
        content = path.read_bytes()
        data = parse_text(content, str(path), unique_keys=True)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except SourceError as error:
        raise SettingsError(str(error)) from None
    if not isinstance(data, list) or not data:
        raise SettingsError(f"{path}, line 1: expected a list of cases, each beginning with `- name:`")
    for item, node in zip(data, _nodes(content, path), strict=True):
        yield _as_written(item, node), Source(str(path), node)


def _nodes(content: bytes, path: Path) -> list[yaml.Node]:
    """The items again, for their lines and spellings. As in `parse_text`, each parser refuses some valid files."""
    for loader in (yaml.CBaseLoader, yaml.BaseLoader):
        with contextlib.suppress(yaml.YAMLError):
            documents = yaml.compose_all(content.decode(json.detect_encoding(content)), loader)
            return next(list(it.value) for it in documents if isinstance(it, yaml.SequenceNode))
    raise SettingsError(f"{path}: this JSON is not valid as YAML; indent it with spaces")


def _child(node: yaml.Node, step: str | int) -> tuple[yaml.Node, yaml.Node] | None:
    """The node that marks a member's line, which is its key if it has one, and the member's own node."""
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
        return (node.value[step],) * 2 if step < len(node.value) else None
    if not isinstance(node, yaml.MappingNode):
        return None
    merged: list[yaml.Node] = []
    for key, value in node.value:
        if key.value == step:
            return key, value
        if key.value == "<<":
            merged += value.value if isinstance(value, yaml.SequenceNode) else [value]
    return next(filter(None, (_child(each, step) for each in merged)), None)


def _as_written(value: Any, node: yaml.Node) -> Any:
    """An amount keeps all its digits, and an account such as 007 or a phone number such as +8610 stays text."""
    if isinstance(value, dict):
        own = {key.value: item for key, item in node.value}
        members = {key: own.get(key) or (_child(node, key) or (node, node))[1] for key in value}
        return {key: _as_written(item, members[key]) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_written(item, each) for item, each in zip(value, node.value, strict=True)]
    if type(value) not in (int, float):
        return value
    if _JSON_NUMBER.fullmatch(node.value):
        return exact_json.loads(node.value)
    return node.value if isinstance(value, int) else value
