"""Results made up from a document's examples and schemas, for mocks and evaluations that call no service."""

from typing import Any

from discovery import Response
from gateway.domain.calls import Result

_DEEPEST = 5
_FORMATS = {
    "date": "2020-01-01",
    "date-time": "2020-01-01T00:00:00Z",
    "email": "user@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def example_result(response: Response | None) -> Result:
    if response is None:
        return Result("done", 200)
    if response.example is not None or response.schema is None:
        return Result("done", response.status, response.example)
    return Result("done", response.status, sample_of(response.schema))


def sample_of(schema: dict[str, Any]) -> Any:
    return _sample(schema, schema.get("$defs", {}), ())


def _sample(schema: Any, definitions: dict[str, Any], trail: tuple[str, ...]) -> Any:
    """A value from the examples of its parts, or else the plainest of its type."""
    if not isinstance(schema, dict):
        return None
    for listed in ("examples", "enum"):
        if schema.get(listed):
            return schema[listed][0]
    for given in ("const", "default"):
        if given in schema:
            return schema[given]
    if isinstance(reference := schema.get("$ref"), str):
        if reference in trail or len(trail) >= _DEEPEST:
            return None
        return _sample(definitions.get(reference.rpartition("/")[2]), definitions, (*trail, reference))
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return _sample(branches[0], definitions, trail)
    parts = [_sample(part, definitions, trail) for part in schema.get("allOf", ())]
    if parts and not isinstance(parts[0], dict):
        return parts[0]
    kind = schema["type"][0] if isinstance(schema.get("type"), list) else schema.get("type")
    if parts or kind == "object" or "properties" in schema:
        inherited = {key: value for part in parts if isinstance(part, dict) for key, value in part.items()}
        return inherited | {
            key: _sample(part, definitions, trail) for key, part in schema.get("properties", {}).items()
        }
    if kind == "array":
        return [] if (item := _sample(schema.get("items"), definitions, trail)) is None else [item]
    plainest = {"string": _FORMATS.get(schema.get("format", ""), "string"), "boolean": True}
    return schema.get("minimum", 1) if kind in ("integer", "number") else plainest.get(str(kind))
