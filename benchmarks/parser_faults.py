"""Inject seeded faults into the BFCL calls: python -m benchmarks.parser_faults ../shared/corpus/bfcl"""

import json
import random
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jsonschema_rs import Draft202012Validator

from parsing import InvalidCall, Schema

TYPES = {"dict": "object", "float": "number", "tuple": "array"}
Call = dict[str, Any]


@dataclass
class Tally:
    repairable: bool
    cases: int = 0
    restored: int = 0
    refused: int = 0
    changed: int = 0
    characters: int = 0
    unread: int = 0


def to_schema(source: Call) -> Call:
    schema = {key: value for key, value in source.items() if key != "type"}
    if source.get("type", "any") != "any":
        schema["type"] = TYPES.get(source["type"], source["type"])
    if "items" in source:
        schema["items"] = to_schema(source["items"])
    if "properties" in source:
        schema["properties"] = {key: to_schema(value) for key, value in source["properties"].items()}
        schema["additionalProperties"] = False
    return schema


def first_answer(answer: Any) -> Any:
    """BFCL lists the accepted values of each field, with "" for leaving it out."""
    if isinstance(answer, list):
        return [first_answer(item) for item in answer]
    if not isinstance(answer, dict):
        return answer
    options = {key: value if isinstance(value, list) else [value] for key, value in answer.items()}
    return {key: first_answer(values[0]) for key, values in options.items() if values and values[0] != ""}


def load_calls(folder: Path) -> Iterator[tuple[Call, Call]]:
    """Each schema with its right call, less the calls that break their own schema."""
    for file in sorted(folder.glob("BFCL_*.json")):
        questions, answers = (
            [json.loads(line) for line in path.read_bytes().splitlines()]
            for path in (file, folder / "possible_answer" / file.name)
        )
        for question, answer in zip(questions, answers, strict=True):
            [(name, arguments)] = answer["ground_truth"][0].items()
            schema = to_schema(next(f for f in question["function"] if f["name"] == name)["parameters"])
            if Draft202012Validator(schema).is_valid(call := first_answer(arguments)):
                yield schema, call


def inject(schema: Call, call: Call, rng: random.Random) -> Iterator[tuple[str, bool, str]]:
    """Each fault's name, whether it is repairable, and the faulty text."""
    text, fields, required = json.dumps(call), schema["properties"], schema.get("required", [])
    members = [(key, json.dumps(value)) for key, value in call.items()]

    def pick(*types: str) -> list[str]:
        keys = [key for key in call if not types or fields[key].get("type") in types]
        return [rng.choice(keys)] if keys else []

    def edit(key: str, source: str | None = None, name: str | None = None) -> str:
        pairs = ((name or k, source or v) if k == key else (k, v) for k, v in members)
        return "{" + ", ".join(f"{json.dumps(k)}: {v}" for k, v in pairs) + "}"

    yield "code fence", True, f"```json\n{text}\n```"
    yield "call as a string", True, json.dumps(text)
    yield "cut off", False, text[: rng.randrange(1, len(text))]
    for key in pick():
        yield "Python syntax", True, repr(call)
        yield "unquoted keys", True, "{" + ", ".join(f"{k}: {v}" for k, v in members) + "}"
        yield "trailing comma", True, text[:-1] + ",}"
        if key.swapcase() not in fields:
            yield "key case", True, edit(key, name=key.swapcase())
        if (typo := key[:-1] + "qz") not in fields:
            yield "misspelt key", False, edit(key, name=typo)
        yield "duplicate key", False, f"{{{json.dumps(key)}: {json.dumps(call[key])}, {text[1:]}"
    for key in pick("integer", "number", "boolean"):
        yield "quoted scalar", True, edit(key, json.dumps(json.dumps(call[key])))
        yield "word for a scalar", False, edit(key, '"several"')
        yield "NaN", False, edit(key, "NaN")
    for key in pick("integer"):
        yield "fraction for an integer", False, edit(key, f'"{call[key]}.5"')
    for key in pick("array", "object"):
        yield "container as a string", True, edit(key, json.dumps(json.dumps(call[key])))
    for key in pick("string"):
        yield "array for a string", False, edit(key, json.dumps([call[key]]))
    for key in [key for key in call if isinstance(call[key], str) and "enum" in fields[key]][:1]:
        if sum(str(choice).lower() == call[key].lower() for choice in fields[key]["enum"]) == 1:
            yield "enum case", True, edit(key, json.dumps(call[key].swapcase()))
        yield "wrong enum value", False, edit(key, json.dumps("qz" + call[key]))
    for key in [key for key in fields if key not in call and "type" in fields[key]][:1]:
        yield "null for an optional field", True, json.dumps(call | {key: None})
    for key in rng.sample(required, min(1, len(required))):
        yield "missing field", False, json.dumps({k: v for k, v in call.items() if k != key})


def measure(folder: Path, every: int = 1) -> dict[str, Tally]:
    rng = random.Random(0)
    tallies: dict[str, Tally] = {}
    for source, call in list(load_calls(folder))[::every]:
        schema = Schema(source)
        for fault, repairable, text in inject(source, call, rng):
            tally = tallies.setdefault(fault, Tally(repairable))
            tally.cases += 1
            tally.characters += len(text)
            parser, at = schema.parser(), 0
            try:
                for at in range(0, len(text), 4):
                    parser.feed(text[at : at + 4])
                same = json.dumps(parser.close().value) == json.dumps(call)
            except InvalidCall:
                tally.refused += 1
                tally.unread += len(text[at + 4 :])
            else:
                tally.restored += same
                tally.changed += not same
    return tallies


def main() -> None:
    tallies = measure(Path(sys.argv[1]))
    for fault, t in sorted(tallies.items(), key=lambda item: not item[1].repairable):
        print(
            f"{fault:28}{t.cases:5} cases {t.restored:5} restored {t.refused:5} refused "
            f"{t.changed:2} changed {t.unread / t.characters:4.0%} unread"
        )
    fatal = [t for t in tallies.values() if not t.repairable]
    print(f"repairable: {sum(t.cases for t in tallies.values() if t.repairable)}")
    unread = sum(t.unread for t in fatal) / sum(t.characters for t in fatal)
    print(f"fatal: {sum(t.cases for t in fatal)}, with {unread:.0%} of their text unread")


if __name__ == "__main__":
    main()
