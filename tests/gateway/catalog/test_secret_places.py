"""Which of a tool's arguments are secret."""

from discovery.signatures import ObjectSignature
from gateway.catalog.secret_places import SecretPlaces
from tests.support.accounts import PASSWORD, TEXT


def test_places_are_found_at_any_depth():
    node = {"type": "object", "properties": {"key": PASSWORD, "name": TEXT, "next": {"$ref": "#/$defs/node"}}}
    fields = {
        "tree": {"$ref": "#/$defs/node"},
        "list": {"type": "array", "items": {"oneOf": [{"type": "integer"}, {"$ref": "#/$defs/node"}]}},
        "map": {"type": "object", "additionalProperties": PASSWORD},
        "free": {"type": "object"},
        "密码": TEXT,
    }
    signature = ObjectSignature({"type": "object", "properties": fields, "$defs": {"node": node}})
    places = SecretPlaces(signature, ["free.token", "密码", "list.name", "tree.nope", "密码.x"])
    secret = [("tree", "next", "next", "key"), ("list", 3, "key"), ("list", 0, "name"), ("map", "a")]
    secret += [("free", "token", 0), (signature.aliases["密码"],)]
    assert all(path in places for path in secret)
    assert not any(path in places for path in [("tree", "name"), ("list", 0), ("free", "other")])
    assert list(places.unknown()) == ["tree.nope", "密码.x"]
