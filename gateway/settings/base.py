"""Value types that every section of the settings shares."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SIZES = {"b": 1, "kb": 1024, "mb": 1024**2, "gb": 1024**3}


def _with_unit(value: object, units: dict[str, float] | dict[str, int], example: str) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
    if not match or (match[2] and match[2] not in units):
        raise ValueError(f"expected a value such as {example}")
    return float(match[1]) * units.get(match[2], 1)


def _http_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("expected a URL that starts with http:// or https://")
    return value


Seconds = Annotated[
    float, Field(gt=0), BeforeValidator(lambda value: _with_unit(value, _UNITS, "500ms, 10s, 5m, 2h or 30d"))
]
Bytes = Annotated[int, Field(gt=0), BeforeValidator(lambda value: _with_unit(value, _SIZES, "64KB or 8MB"))]
Url = Annotated[str, AfterValidator(_http_url)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True
    )
