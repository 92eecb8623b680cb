"""A seeded sample of the Berkeley Function Calling Leaderboard's requests, and the two judges of a call."""

import json
import random
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Not jsonschema-rs, which the gateway uses.
from jsonschema import Draft202012Validator

from benchmarks.parser_faults import first_answer, to_schema

CATEGORIES = ("simple_python", "live_simple")


@dataclass(frozen=True)
class Case:
    id: str
    system: str
    message: str
    tool: str
    description: str
    schema: dict[str, Any]
    answer: dict[str, list[Any]]
    """The accepted values of each argument, with "" for leaving it out."""

    def with_own_names(self, arguments: str) -> str:
        """The gateway shows the model `año` as `ano`, which is then no fault of the model's."""
        for name in self.schema["properties"]:
            shown = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
            arguments = arguments.replace(f'"{shown}":', f'"{name}":')
        return arguments

    def is_valid(self, arguments: Any) -> bool:
        return Draft202012Validator(self.schema).is_valid(arguments)

    def is_right(self, arguments: Any) -> bool:
        return self.is_valid(arguments) and _matches(arguments, self.answer)


def sample(folder: Path, size: int) -> list[Case]:
    """A larger sample begins with the smaller one. Requests whose own answer breaks their schema are left out."""
    cases = [case for name in CATEGORIES for case in _read(folder, name) if case.is_valid(first_answer(case.answer))]
    random.Random(0).shuffle(cases)
    return cases[:size]


def _read(folder: Path, category: str) -> Iterator[Case]:
    questions, answers = (
        map(json.loads, (place / f"BFCL_v4_{category}.json").read_bytes().splitlines())
        for place in (folder, folder / "possible_answer")
    )
    for question, answer in zip(questions, answers, strict=True):
        [messages], [function], [truth] = question["question"], question["function"], answer["ground_truth"]
        system, message = ("\n".join(it["content"] for it in messages if it["role"] == by) for by in ("system", "user"))
        tool = "_".join(re.findall(r"[A-Z]?[a-z0-9]+|[A-Z0-9]+(?![a-z])", function["name"])).lower()
        schema = to_schema(function["parameters"])
        yield Case(question["id"], system, message, tool, function["description"], schema, truth[function["name"]])


def _matches(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        options = {key: each if isinstance(each, list) else [each] for key, each in wanted.items()}
        return (
            isinstance(value, dict)
            and all(key in value or "" in each for key, each in options.items())
            and all(any(_matches(value[key], each) for each in options.get(key, ())) for key in value)
        )
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_matches, value, wanted))
    if isinstance(wanted, str):
        return isinstance(value, str) and _plain(value) == _plain(wanted)
    return value == wanted and isinstance(value, bool) == isinstance(wanted, bool)


def _plain(text: str) -> str:
    """BFCL compares text without regard to case, spaces and some punctuation."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')
