"""Streaming in 4-character chunks, against re-parsing each prefix with jiter: python -m benchmarks.parser"""

import json
import time
from collections.abc import Callable
from functools import partial

import jiter
from jsonschema_rs import Draft202012Validator

from parsing import Schema

RECORD = {
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": 0},
        "name": {"type": "string"},
        "status": {"enum": ["open", "shipped"]},
        "price": {"type": "number"},
    },
    "required": ["id", "name"],
    "additionalProperties": False,
}
SOURCE = {
    "type": "object",
    "properties": {"records": {"type": "array", "items": RECORD}, "text": {"type": "string"}},
    "additionalProperties": False,
}
SCHEMA = Schema(SOURCE)


def records(size: int) -> str:
    rows = [{"id": i, "name": f"Item {i:05}", "status": "open", "price": 19.99} for i in range(size // 70)]
    return json.dumps({"records": rows})


def long_string(size: int) -> str:
    return json.dumps({"text": ("The order left the warehouse on Monday. " * size)[:size]})


def stream(chunks: list[str]) -> None:
    parser = SCHEMA.parser()
    for chunk in chunks:
        parser.feed(chunk)
    parser.close()


def reparse(chunks: list[str]) -> None:
    prefix = b""
    for chunk in chunks:
        prefix += chunk.encode()
        jiter.from_json(prefix, partial_mode="trailing-strings")


def seconds(work: Callable[[], object], rounds: int, repeats: int = 1) -> float:
    """The least processor time of several rounds."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(repeats):
            work()
        times.append((time.process_time() - start) / repeats)
    return min(times)


def main() -> None:
    for make in (records, long_string):
        small, large = ([t[i : i + 4] for i in range(0, len(t), 4)] for t in (make(10_000), make(100_000)))
        # The sizes take turns, so that a busy moment on the machine slows both.
        turns = [(seconds(partial(stream, small), 1, 10), seconds(partial(stream, large), 1)) for _ in range(25)]
        tenth, ours = map(min, zip(*turns, strict=True))
        peer = seconds(partial(reparse, large), 1)
        print(
            f"{make.__name__}: 100 KB in {ours * 1e3:.1f} ms, {ours / tenth:.1f} times the time of 10 KB, "
            f"{peer / ours:.0f} times faster than jiter"
        )
    text, validator = records(70), Draft202012Validator(SOURCE)
    ours = seconds(lambda: SCHEMA.parse(text), 5, 5000)
    peer = seconds(lambda: validator.is_valid(json.loads(text)), 5, 5000)
    print(f"whole call: {ours * 1e6:.1f} µs, {ours / peer:.1f} times json.loads and jsonschema-rs alone")


if __name__ == "__main__":
    main()
