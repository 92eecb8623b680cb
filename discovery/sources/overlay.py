"""OpenAPI Overlay 1.0 to 1.2: changes to a document that its user does not own."""

import re
from typing import Any
from urllib.parse import unquote

from discovery.sources.errors import SourceError
from discovery.sources.values import Copier, Location, clone, locate, pointer_to, value_at

_VERSION = re.compile(r"1\.[012](\.[0-9]+)?")
_ACTION_FIELDS = {"target", "description", "update", "copy", "remove", "$ref"}


def apply_overlay(document: Any, overlay: Any, name: str) -> tuple[Any, list[str]]:
    """A changed copy of `document`, and warnings. An action that cannot be applied is an error."""
    if not isinstance(overlay, dict) or not _VERSION.fullmatch(str(overlay.get("overlay"))):
        raise SourceError(f"{name} is not an Overlay document: it needs an 'overlay' version from 1.0 to 1.2")
    if not isinstance(overlay.get("actions"), list):
        raise SourceError(f"{name} has no list of 'actions'")
    document, copier, warnings = clone(document), Copier(), []
    # Version 1.0 does not forbid replacing a value with one of another kind.
    strict = not str(overlay["overlay"]).startswith("1.0")
    for number, given in enumerate(overlay["actions"], 1):
        try:
            action = _complete(given, overlay)
            targets = _select(action["target"], document)
            if not targets:
                warnings.append(f"{name}, action {number}: the target {action['target']} matches nothing")
            elif action.get("remove"):
                _remove(document, targets)
            elif "update" in action or "copy" in action:
                change = _change(action, document)
                for target in targets:
                    _update(document, target, copier.copy(change, len(target)), strict)
            else:
                warnings.append(f"{name}, action {number}: it has no update, copy or remove, so does nothing")
        except ValueError as error:
            raise SourceError(f"{name}, action {number}: {error}") from None
    return document, warnings


def _complete(action: Any, overlay: dict[str, Any]) -> dict[str, Any]:
    """The action, checked, with the fields of the reusable action that it names."""
    if not isinstance(action, dict) or not isinstance(action.get("target"), str):
        raise ValueError("an action needs a 'target'")
    if "$ref" in action:
        reference = unquote(str(action["$ref"]))
        inside = reference.startswith("#/components/actions/")
        location = locate(overlay, reference[1:] + "/fields") if inside else None
        if location is None or not isinstance(fields := value_at(overlay, location), dict):
            raise ValueError(f"{reference} is not a reusable action with 'fields' in this overlay")
        action = fields | action
    # A misspelt `remove` must not leave an operation on offer.
    if unknown := [key for key in action if key not in _ACTION_FIELDS and not key.startswith("x-")]:
        raise ValueError(f"{unknown[0]!r} is not a field of an action")
    if not isinstance(action.get("remove", False), bool):
        raise ValueError("'remove' must be true or false")
    return dict(action)


def _select(query: Any, document: Any) -> list[Location]:
    import jsonpath

    if not isinstance(query, str) or not query.strip().startswith("$"):
        raise ValueError(f"{query!r} is not a JSONPath query, which starts with $")
    try:
        try:
            path = jsonpath.compile(query.strip(), strict=True)
        except jsonpath.JSONPathError:  # Many overlays predate RFC 9535, with names like .x-internal.
            path = jsonpath.compile(query.strip())
        locations = list(dict.fromkeys(tuple(match.parts) for match in path.finditer(document)))
    except (jsonpath.JSONPathError, RecursionError, re.error) as error:
        raise ValueError(f"{query} is not valid JSONPath: {str(error).splitlines()[0]}") from None
    # The library's extensions can also select keys, which are not values of the document.
    found = [locate(document, pointer_to(location)) for location in locations]
    if None in found:
        raise ValueError(f"{query} selects something other than values")
    return [location for location in found if location is not None]


def _change(action: dict[str, Any], document: Any) -> Any:
    if "copy" not in action:
        return action["update"]
    if "update" in action:
        raise ValueError("an action takes 'update' or 'copy', not both")
    sources = _select(action["copy"], document)
    if len(sources) != 1:
        raise ValueError(f"'copy' must select one value, but {action['copy']} selects {len(sources)}")
    return clone(value_at(document, sources[0]))


def _remove(document: Any, targets: list[Location]) -> None:
    if () in targets:
        raise ValueError("the whole document cannot be removed")
    # From the end, and children before parents, so that each location still holds when its turn comes.
    for target in sorted(targets, reverse=True):
        del value_at(document, target[:-1])[target[-1]]


def _update(document: Any, target: Location, change: Any, strict: bool) -> None:
    try:
        node = value_at(document, target)
    except (LookupError, TypeError):
        raise ValueError(f"the update replaces a parent of its own target {pointer_to(target)}") from None
    if isinstance(node, list):
        node.extend(change if isinstance(change, list) else [change])
    elif isinstance(node, dict):
        if not isinstance(change, dict):
            raise ValueError(f"the object at {pointer_to(target) or '/'} can only be updated with an object")
        _merged(node, change, target, strict)
    else:
        value_at(document, target[:-1])[target[-1]] = _merged(node, change, target, strict)


def _merged(node: Any, change: Any, location: Location, strict: bool) -> Any:
    if isinstance(node, dict) and isinstance(change, dict):
        for key, value in change.items():
            node[key] = _merged(node[key], value, (*location, key), strict) if key in node else value
        return node
    if isinstance(node, list) and isinstance(change, list):
        node.extend(change)
        return node
    if isinstance(node, dict | list) and change is None:  # An empty key, as in the specification's example.
        return node
    if strict and node is not None and (isinstance(node, dict | list) or isinstance(change, dict | list)):
        raise ValueError(f"the value at {pointer_to(location)} and its update are of different kinds")
    return change
