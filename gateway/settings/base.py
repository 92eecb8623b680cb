"""Value types that every section of the settings shares."""

import importlib.util
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, SecretStr, ValidationInfo

from gateway.settings import templates

TIME_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
SIZE_UNITS = {"b": 1, "kb": 1024, "mb": 1024**2, "gb": 1024**3}


class SettingsError(Exception):
    """Faults in the settings or the command line, all found together."""

    def __init__(self, faults: str | Iterable[str]) -> None:
        self.faults = (faults,) if isinstance(faults, str) else tuple(faults)
        super().__init__("\n".join(self.faults))


def _with_unit(value: object, units: dict[str, float] | dict[str, int], example: str) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", value.lower())
    if not match or (match[2] and match[2] not in units):
        raise ValueError(f"expected a value such as {example}")
    return float(match[1]) * units.get(match[2], 1)


def need_extra(extra: str, module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise ValueError(f"this needs the `{extra}` extra: pip install '.[{extra}]'")


def http_url(value: str) -> str:
    try:
        parts = urlsplit(value)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("expected a URL that starts with http:// or https://, with a valid host and port")
    return value


def duration(value: object) -> object:
    return _with_unit(value, TIME_UNITS, "500ms, 10s, 5m, 2h or 30d")


def size(value: object) -> object:
    return _with_unit(value, SIZE_UNITS, "64KB or 8MB")


Seconds = Annotated[float, Field(gt=0), BeforeValidator(duration)]
Bytes = Annotated[int, Field(gt=0), BeforeValidator(size)]
Url = Annotated[str, AfterValidator(http_url)]


class Section(BaseModel):
    """A part of the settings. It is frozen, and refuses keys that it does not know.

    The docstring below each field is its description in the JSON Schema and in the manual.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True
    )


def path_from(folder: Path, written: str) -> Path:
    """A path as the settings write it. `Path.expanduser` would expand `./~` too, and crash on an unknown `~name`."""
    return folder / os.path.expanduser(written)


def _beside_settings(value: str, info: ValidationInfo) -> str:
    if "://" in value:
        return value if value.startswith("file://") else http_url(value)
    if not info.context:
        return value
    return str(path_from(info.context["folder"], value))


def _compiles(template: str) -> str:
    templates.variables(template)
    return template


def _all_compile(values: dict[str, JsonValue]) -> dict[str, JsonValue]:
    templates.variables_in(values)
    return values


def _regular_expression(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def as_secret(value: object) -> object:
    # A secret mounted from a file usually ends in a line break, which no header can carry.
    return str(value).strip() if isinstance(value, str | int) else value


def one_or_many(value: object) -> object:
    return [value] if type(value) in (str, int) else value


def path_as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


@dataclass(frozen=True)
class ShortFor:
    """A shorthand for a section: its main key's value, written alone."""

    key: str

    def __call__(self, value: object) -> object:
        return {self.key: value} if isinstance(value, str | int) else value


Location = Annotated[str, Field(min_length=1), BeforeValidator(path_as_text), AfterValidator(_beside_settings)]
"""A URL, or a path that counts from the settings file's folder."""
Pattern = Annotated[str, AfterValidator(_regular_expression)]
Template = Annotated[str, AfterValidator(_compiles)]
Templates = Annotated[dict[str, JsonValue], AfterValidator(_all_compile)]
Words = Annotated[tuple[str, ...], BeforeValidator(one_or_many)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,39}$")]
Secret = Annotated[SecretStr, Field(min_length=1), BeforeValidator(as_secret)]
