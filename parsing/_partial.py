"""Validating a call of which some values are still to come."""

from collections.abc import Collection

from jsonschema_rs import ValidationError

from parsing._explain import detail_of, true_path
from parsing._results import Path

# A value further in cannot change what these keywords say of the list or object around it.
_ABOUT_THE_FRAME = frozenset(
    {"type", "required", "additionalProperties", "minItems", "maxItems", "minProperties", "maxProperties"}
)


def is_certain(error: ValidationError, value: object, unknown: Collection[Path]) -> bool:
    """Whether the fault stands, whatever comes to be at the unknown places."""
    place = tuple(true_path(value, list(error.instance_path)))
    if any(place[: len(path)] == path for path in unknown):
        return False
    if error.kind.name in _ABOUT_THE_FRAME or not any(path[: len(place)] == place for path in unknown):
        return True
    options = detail_of(error) if error.kind.name in ("anyOf", "oneOf") else None
    return bool(options) and all(any(is_certain(it, value, unknown) for it in errors) for errors in options or ())
