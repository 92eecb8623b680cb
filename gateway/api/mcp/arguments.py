"""A call's arguments as the client wrote them. Decoded, they would have lost a repeated key, a NaN or a last digit."""

import json
import re

_GAP = re.compile(r"[\s,:]*")
_read_value = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def written_arguments(message: str) -> str:
    """`message` is a `tools/call` request that a JSON decoder has accepted."""
    text = _member(_member(message, "params"), "arguments")
    return "{}" if text == "null" else text


def _member(mapping: str, name: str) -> str:
    """The text of its value. As for a decoder, the last of that name counts."""
    found, position = "null", _next(mapping, mapping.index("{") + 1)
    while mapping[position] != "}":
        key, position = _read_value(mapping, position)
        start = _next(mapping, position)
        _, end = _read_value(mapping, start)
        if key == name:
            found = mapping[start:end]
        position = _next(mapping, end)
    return found


def _next(text: str, position: int) -> int:
    gap = _GAP.match(text, position)
    assert gap
    return gap.end()
