"""The shape that each claim must have, so that a handler never meets a surprising type."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from sidecar.refusal import Refusal


def _text(value: object) -> bool:
    return isinstance(value, str)


def _time(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _texts(value: object) -> bool:
    return isinstance(value, list) and all(map(_text, value))


def _digests(value: object) -> bool:
    return isinstance(value, dict) and all(map(_text, value.values()))


def _party(value: object) -> bool:
    return isinstance(value, dict) and _text(value.get("sub"))


_REQUIRED: dict[str, Callable[[object], bool]] = {
    **dict.fromkeys(("iss", "aud", "sub", "jti", "method", "target", "body_sha256"), _text),
    **dict.fromkeys(("iat", "exp"), _time),
    "headers_sha256": _digests,
}
_OPTIONAL: dict[str, Callable[[object], bool]] = {
    **dict.fromkeys(("tenant", "conversation", "trace", "tool", "call"), _text),
    **dict.fromkeys(("roles", "unsigned_query"), _texts),
    **dict.fromkeys(("act", "approved_by"), _party),
    **dict.fromkeys(("deadline", "nbf"), _time),
}
_SHAPES = _REQUIRED | _OPTIONAL


def check_shape(claims: Mapping[str, Any]) -> None:
    for name, fits in _SHAPES.items():
        value = claims.get(name)
        if not fits(value) and (value is not None or name in _REQUIRED):
            raise Refusal("malformed_token", f"The claim {name} is missing or has the wrong type.")
