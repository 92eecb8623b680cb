"""Values as JSON text, and foreign text made fit to show."""

import dataclasses
import hashlib
import json
import re
from datetime import UTC, datetime
from functools import cache
from typing import Any

import orjson

from discovery.exact_json import ExactEncoder, ExactNumber

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@cache
def _field_names(kind: type) -> list[str]:
    """A field that is kept out of `repr` lives only in memory, and is kept out of JSON too."""
    return [field.name for field in dataclasses.fields(kind) if field.repr]


def _fields(value: object) -> dict[str, Any]:
    kind: type = type(value)
    return {name: getattr(value, name) for name in _field_names(kind)}


def _for_orjson(value: object) -> object:
    return orjson.Fragment(repr(value)) if isinstance(value, ExactNumber) else _fields(value)


_encode = ExactEncoder(ensure_ascii=False, separators=(",", ":"), default=_fields).encode


def json_bytes(value: object, half_pairs: str = "backslashreplace") -> bytes:
    """Half a surrogate pair has no UTF-8 form; escaped, it is still valid JSON."""
    try:
        return orjson.dumps(value, _for_orjson, orjson.OPT_PASSTHROUGH_DATACLASS)
    except TypeError:
        # orjson is many times as fast, but refuses lone surrogates, integers past 64 bits and deep nesting.
        return _encode(value).encode(errors=half_pairs)


def json_text(value: object) -> str:
    return json_bytes(value).decode()


def tagged(tag: str, data: str) -> str:
    """JSON text, fenced for a model. With its brackets escaped, it cannot close the tag around it."""
    escaped = data.replace("<", "\\u003c")
    return f"<{tag}>\n{escaped}\n</{tag}>"


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=_fields).encode()).hexdigest()[:32]


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """Escape whatever a terminal would obey or a database refuse. Line feeds and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
