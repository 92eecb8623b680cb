"""Fuzz the parser (needs atheris): python -m benchmarks.parser_fuzz -max_total_time=60"""

import json
import sys
from contextlib import suppress

import atheris  # type: ignore[import-not-found, import-untyped, unused-ignore]

with atheris.instrument_imports(include=["parsing"]):
    from parsing import Envelope, InvalidCall, Schema

SOURCE = {
    "type": ["object", "array"],
    "properties": {
        "n": {"type": "integer", "maximum": 99},
        "x": {"type": "number", "multipleOf": 0.01},
        "e": {"enum": ["a_b", "ß", 1, None]},
        "s": {"type": "string", "maxLength": 3},
        "o": {"$ref": "#"},
    },
    "additionalProperties": False,
    "items": {"oneOf": [{"$ref": "#"}, {"type": "boolean"}, {"type": "number", "not": {"const": 0}}]},
}
SCHEMAS = [Schema(True), Schema(SOURCE, {"$n": "n"}, keep_nulls=["o"])]


def outcome(schema: Schema, text: str, strict: bool, size: int) -> str:
    try:
        if not size:
            parsed = schema.parse(text, strict)
        else:
            parser = schema.parser(strict)
            for at in range(0, len(text), size):
                parser.feed(text[at : at + size])
            parsed = parser.close()
    except InvalidCall as error:
        str(error).encode()
        return f"{error.pointer} at {error.offset}"
    if not parsed.repairs and text.isascii():
        assert repr(parsed.value) == repr(json.loads(text))
    assert schema.parse(json.dumps(parsed.value), strict=True).value == parsed.value
    return repr(parsed)


def check(data: bytes) -> None:
    try:
        text = data.decode(errors="surrogatepass")
    except UnicodeDecodeError:
        return
    for schema in SCHEMAS:
        for strict in (False, True):
            outcomes = {outcome(schema, text, strict, size) for size in (0, 1, 3)}
            assert len(outcomes) == 1, outcomes
    with suppress(InvalidCall):
        Envelope(raw={"o"}).feed(text)


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
