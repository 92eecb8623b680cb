"""Calls of which some values are still to come."""

import json

import pytest

from parsing import InvalidCall, Schema

LINE = {"type": "object", "properties": {"id": {"type": "string"}, "count": {"type": "integer"}}, "required": ["id"]}
SCHEMA = Schema(
    {
        "type": "object",
        "properties": {
            "amount": {"type": "integer", "minimum": 1},
            "lines": {"type": "array", "items": LINE, "maxItems": 2, "uniqueItems": True},
            "line": {"anyOf": [LINE, {"type": "null"}]},
        },
        "required": ["amount"],
        "additionalProperties": False,
    }
)
LATER = {"anything": True}


@pytest.mark.parametrize(
    ("value", "unknown"),
    [
        ({"amount": LATER}, [("amount",)]),
        ({"amount": 1, "line": {"id": LATER}}, [("line", "id")]),
        ({"amount": 1, "lines": [LATER, LATER]}, [("lines", 0), ("lines", 1)]),
    ],
)
def test_anything_passes_at_an_unknown_place(value, unknown):
    assert SCHEMA.parse_partly(json.dumps(value), unknown).value == value
    with pytest.raises(InvalidCall):
        SCHEMA.parse(json.dumps(value))


@pytest.mark.parametrize(
    ("value", "unknown", "pointer"),
    [
        ({"amount": 0, "line": LATER}, ("line",), "/amount"),
        ({"line": LATER}, ("line",), ""),
        ({"amount": 1, "line": {"count": LATER}}, ("line", "count"), "/line"),
        ({"amount": 1, "lines": [LATER, {"id": "a"}, {"id": "b"}]}, ("lines", 0), "/lines"),
        ({"amount": 1, "lines": [{"id": LATER, "count": "2"}]}, ("lines", 0, "id"), "/lines/0/count"),
    ],
)
def test_a_fault_that_no_later_value_can_mend_is_raised(value, unknown, pointer):
    with pytest.raises(InvalidCall) as raised:
        SCHEMA.parse_partly(json.dumps(value), [unknown])
    assert raised.value.pointer == pointer


def test_other_keys_are_repaired_unless_it_is_strict():
    text = json.dumps({"amount": "2", "line": LATER})
    assert SCHEMA.parse_partly(text, [("line",)]).value["amount"] == 2
    with pytest.raises(InvalidCall):
        SCHEMA.parse_partly(text, [("line",)], strict=True)
