"""Reading values out of arguments and replies whose shape is not known."""

import re
from typing import Any, TypeVar

T = TypeVar("T")
Path = tuple[str, ...]


def spellings(path: Path) -> set[str]:
    """Both `next: {href: ...}` and `meta: {next_href: ...}` spell "next href"."""
    return {path[-1], "".join(path[-2:])}


def at_path(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def first_given(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)


def whole_number(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,18}", str(value)) else None
