"""Checks `toolway diff` on two versions of a document, with seeded random calls.

    python -m benchmarks.diff OLD NEW

Each call is made from the old tool's schema, and kept if that schema takes it. The new schema may refuse it only if the
tool is reported as broken.
"""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from jsonschema_rs import Draft202012Validator

import discovery
from discovery import sources

_CALLS = 200
_NUMBERS = (-1, 0, 1, 2, 200, 10**6)
_SCALARS: dict[str, tuple[Any, ...]] = {
    "null": (None,),
    "boolean": (True, False),
    "integer": _NUMBERS,
    "number": (*_NUMBERS, 0.5),
    "string": ("", "a", "a/b c", "x" * 300, "x" * 6000),
}


def made_up(schema: Any, definitions: dict[str, Any], chance: random.Random, depth: int = 0) -> Any:
    """A value that is likely to fit."""
    schema = schema if isinstance(schema, dict) else {}
    if depth > 12:
        return None
    if "$ref" in schema:
        return made_up(definitions[schema["$ref"].rpartition("/")[2]], definitions, chance, depth + 1)
    if "enum" in schema or "const" in schema:
        return chance.choice(schema.get("enum") or [schema["const"]])
    if "properties" not in schema and (parts := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
        return made_up(chance.choice(parts), definitions, chance, depth + 1)
    kinds = schema.get("type", "object" if "properties" in schema else list(_SCALARS))
    kind = chance.choice(kinds) if isinstance(kinds, list) else kinds
    if kind == "array":
        return [made_up(schema.get("items"), definitions, chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind != "object":
        return chance.choice(_SCALARS[kind])
    fields = schema.get("properties") or {"key": schema.get("additionalProperties")}
    given = [name for name in fields if name in schema.get("required", ()) or chance.random() < 0.35]
    return {name: made_up(fields[name], definitions, chance, depth + 1) for name in given}


def main(old: str, new: str) -> None:
    command = [sys.executable, "-m", "gateway.cli", "diff", old, new, "--json"]
    changes = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)["changes"]
    broken = {change["tool"] for change in changes if change["breaking"]}
    documents = (discovery.build(sources.read(str(Path(it).absolute()))) for it in (old, new))
    before, after = ({tool.name: tool.schema for tool in document.tools} for document in documents)
    counts = Counter[str]()
    for name in sorted(before.keys() & after.keys()):
        chance, schema = random.Random(name), before[name]
        calls = (made_up(schema, schema.get("$defs", {}), chance) for _ in range(_CALLS))
        valid = list(filter(Draft202012Validator(schema).is_valid, calls))
        refused = len(valid) - sum(map(Draft202012Validator(after[name]).is_valid, valid))
        group = "reported" if name in broken else "not reported"
        counts.update({f"{group}: tools": 1, f"{group}: calls": len(valid), f"{group}: calls refused": refused})
        counts.update({f"{group}: tools with a refusal": bool(refused), f"{group}: tools with no call": not valid})
    print(len(before), "tools, then", len(after), dict(Counter(change["kind"] for change in changes)))
    print(*(f"{label}: {count}" for label, count in sorted(counts.items())), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
