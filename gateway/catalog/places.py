"""Walks the arguments of two tools side by side, at every depth. No I/O."""

from collections import deque
from collections.abc import Iterator

from discovery.pacing import give_way
from gateway.catalog.narrowing import ITEM, OTHER, Place
from gateway.catalog.secret_places import SecretPlaces, applying
from gateway.sources.interface import Json

_FREE: Json = {}


def dotted(place: Place) -> str:
    return ".".join(place).replace(".[", "[")


def is_password(forms: list[Json]) -> bool:
    return any(it.get("format") == "password" for it in forms)


def is_secret(secret: SecretPlaces, place: Place) -> bool:
    return bool(place) and tuple(0 if step == ITEM else step for step in place) in secret


def side_by_side(old: Json, new: Json) -> Iterator[tuple[Place, list[Json], list[Json]]]:
    """Each place in the arguments, with all the forms that it has in either tool. A shared schema is entered once."""
    pending = deque[tuple[Place, list[Json], list[Json]]]([((), [old], [new])])
    entered: set[object] = set()
    while pending:
        give_way()
        place, old_parts, new_parts = pending.popleft()
        was, now = applying(old_parts, old), applying(new_parts, new)
        yield place, was, now
        before, after = _inside(was), _inside(now)
        key = tuple(frozenset(id(it) for parts in side.values() for it in parts) for side in (before, after))
        if was and now and key not in entered:
            entered.add(key)
            # An object that declares no fields takes any, so it has neither gained nor lost one.
            both_declare = not place or all(side.keys() - {ITEM, OTHER} for side in (before, after))
            for step in before | after:
                if (step in before and step in after) or (both_declare and step not in (ITEM, OTHER)):
                    pending.append(((*place, step), before.get(step, []), after.get(step, [])))
                elif step in before:
                    pending.append(((*place, step), before[step], [_FREE]))


def _inside(forms: list[Json]) -> dict[str, list[Json]]:
    inside: dict[str, list[Json]] = {}
    for form in forms:
        rest = {ITEM: form.get("items"), OTHER: form.get("additionalProperties")}
        for step, schema in (*form.get("properties", {}).items(), *rest.items()):
            if isinstance(schema, dict):
                inside.setdefault(step, []).append(schema)
    return inside
