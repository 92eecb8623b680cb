"""Where in a reply's body its list lies."""

from typing import Any

from discovery.names import folded
from gateway.sources.paging.values import Path, at_path

_ITEMS = ("items", "results", "data", "value", "records", "content", "list", "rows", "entries", "hits", "elements")
_WRAPPERS = {"data", "result", "results", "response", "payload", "embedded"}
_NOT_ITEMS = {"links", "errors", "warnings", "messages", "included", "columns", "sort", "schemas", "facets"}


def items_path(body: Any, depth: int = 0) -> Path | None:
    """None if the body has no list, or several that are equally likely."""
    if isinstance(body, list):
        return ()
    if not isinstance(body, dict) or depth > 2:
        return None
    names = {key: folded(key) for key, value in body.items() if isinstance(value, dict | list)}
    parts = {key: body[key] for key, name in names.items() if name not in _NOT_ITEMS}
    lists: list[Path] = [(key,) for key, value in parts.items() if isinstance(value, list)]
    if usual := [path for name in _ITEMS for path in lists if names[path[0]] == name]:
        return usual[0]
    inner = [(key, *path) for key, value in parts.items() if (path := items_path(value, depth + 1)) is not None]
    inner = [path for path in inner if len(path) > 1]
    wrapped = [path for path in inner if names[path[0]] in _WRAPPERS]
    # What is a side note in most replies is the list itself in some, as `messages` is in a mailbox.
    aside = [(key,) for key, value in body.items() if key not in parts and _has_records(value) and not _is_note(value)]
    chosen = (
        [path for path in lists + wrapped if _has_records(at_path(body, path))]
        or wrapped
        or [path for path in aside if names[path[0]] == "messages"]
        or lists
        or inner
        or aside
    )
    return chosen[0] if len(chosen) == 1 else None


def _has_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_note(records: Any) -> bool:
    return "id" not in records[0] and bool(records[0].keys() & {"rel", "relation", "code", "message", "severity"})


def has_a_list(body: Any) -> bool:
    """Whether a list lies anywhere in the body. Text counts, as it may be a list in a format that is not read."""
    if not isinstance(body, dict):
        return bool(body)
    return any(
        _has_records(it) and not _is_note(it) if key in _NOT_ITEMS else has_a_list(it)
        for key, it in body.items()
        if isinstance(it, dict | list)
    )
