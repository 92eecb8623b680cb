"""Finding a JSON answer in a model's text, and which schemas a client may send."""

import pytest

from gateway.agent.answer_text import AnswerWatch, find_answer
from gateway.settings.answer_schema import usable_from_a_client
from parsing import InvalidCall

ONE = {"type": "object", "properties": {"n": {"type": "number"}}, "required": ["n"]}
NUMBERS = {"type": "array", "items": {"type": "integer"}}
TREE = {"type": "object", "properties": {"left": {"$ref": "#"}, "right": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}


@pytest.mark.parametrize(
    ("schema", "text", "found"),
    [
        (ONE, ' {"n": 19.90}\n', '{"n": 19.90}'),
        (ONE, 'Here\'s {your} total [1]:\n```json\n{"n": 19.90}\n```\nAnything else?', '{"n": 19.90}'),
        (ONE, '结果：{"n": 1, "note": "a } b"}。', '{"n": 1, "note": "a } b"}'),
        (ONE, "{n: '12345678901234567890123',}", '{"n":12345678901234567890123}'),
        (ONE, '"Sure", here it is: {"n": 1}', '{"n": 1}'),
        (NUMBERS, "As [7] says, they are: [1, 2]", "[1, 2]"),
        (NUMBERS, "[]", "[]"),
        (ONE, "{n: 19.90, all: [1.0e2, 0.10]}", '{"n":19.90,"all":[1.0e2,0.10]}'),
        (ONE, '{"n": "19.90"}', '{"n":19.90}'),
        (ONE, '{"n": 0.12345678901234567890123}', '{"n": 0.12345678901234567890123}'),
        (ONE, "{n: 90071992547409.931}", '{"n":90071992547409.931}'),
        ({"type": "array", "items": ONE}, 'They are [{"n": 1}, {"n": 2}].', '[{"n": 1}, {"n": 2}]'),
        ({"type": "integer"}, "It is\n```json\n42\n```", "42"),
        ({"enum": ["yes", "no"]}, '"Yes"', '"yes"'),
        ({}, '"a: [1]"', '"a: [1]"'),
        ({"type": "null"}, "null", "null"),
    ],
)
def test_the_one_value_is_found_and_never_stopped_early(schema, text, found):
    assert find_answer([schema], text) == found
    for offers_tools in (False, True):
        for pieces in (text, [text]):
            assert all(map(AnswerWatch(schema, offers_tools).feed, pieces))


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (ONE, ""),
        (ONE, "It is 5."),
        (ONE, '{"n": 1} or rather {"n": 2}'),
        (ONE, '{"n": 1} or rather {"n": "two"}'),
        (ONE, 'So: {"outer": {"n": 1}}'),
        (ONE, 'So: {"outer": {"n": 1}, "cut'),
        (ONE, 'So: [{"n": 1}]'),
        (ONE, '{"n": 1}, "more": 2}'),
        (ONE, '{"n": 1e400}'),
        (NUMBERS, "[90071992547409931.5]"),
        ({"items": {"maximum": 100}}, "[100.000000000000000001]"),
        ({"items": {"multipleOf": 0.01}}, "[90071992547409.931]"),
        (NUMBERS, "I cannot find order [7]."),
    ],
)
def test_nothing_is_guessed(schema, text):
    assert isinstance(find_answer([schema], text), InvalidCall)


def test_prose_may_lead_to_a_call_only_where_tools_are_offered():
    assert AnswerWatch(ONE, offers_tools=True).feed('I will send {"n": true, ')
    assert not AnswerWatch(ONE, offers_tools=False).feed('I will send {"n": true, ')
    assert not AnswerWatch(ONE, offers_tools=True).feed('```json\n{"n": true, ')


def doubling(levels):
    chain = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"} for _ in "ab"]} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": chain | {f"d{levels}": {}}}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "thing"}, "not a valid JSON Schema"),
        ({"properties": 3, "patternProperties": 3}, "not a valid JSON Schema"),
        ({"description": "x" * 70_000}, "64,000"),
        ({"anyOf": [{} for _ in range(2100)]}, "subschemas"),
        ({"$ref": "http://127.0.0.1:9/schema"}, "must point into"),
        ({"$ref": "#/$defs/gone"}, "leads nowhere"),
        ({"$ref": "#"}, "back to itself"),
        ({"pattern": r"^(a*)*\1$"}, "backreference"),
        ({"patternProperties": {"(?=a+)+b": {}}}, "lookaround"),
        ({"pattern": "((a{100}){100}){100}"}, "too large"),
        ({"pattern": "^(?=a)b|a*c"}, "lookaround"),
        ({"pattern": "^(?=(?=a)b)"}, "lookaround"),
        ({"pattern": "^(?=a)(a*)*(?!b)"}, "lookaround"),
        ({"pattern": "^" + "(?=a)" * 200}, "too many lookaheads"),
        (doubling(40), "multiply"),
        ({"allOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]}, "multiply"),
    ],
)
def test_a_clients_schema_is_refused_with_the_cause(schema, cause):
    with pytest.raises(ValueError, match=cause):
        usable_from_a_client(schema)


@pytest.mark.parametrize("schema", [TREE, doubling(3), {"properties": {"pattern": {"pattern": r"^[\w.]{1,255}@\S+$"}}}])
def test_ordinary_schemas_pass(schema):
    assert usable_from_a_client(schema) == schema


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^(?!\.)(?!.*\.\.)([\w'+\-.]*)[\w+-]@([a-z0-9][a-z0-9\-]*\.)+[a-z]{2,}$", "a.b@c.de", "a..b@c.de"),
        (r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$", "19.90", "-"),
        (r"^(?=.*[)|])(a|b|\))+$", "a)", "ab"),
        (r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$", "P1D", "P"),
    ],
)
def test_the_usual_lookaheads_are_taken_and_hold(pattern, good, bad):
    schemas = [usable_from_a_client({"type": "string", "pattern": pattern})]
    assert find_answer(schemas, f'"{good}"') == f'"{good}"'
    assert isinstance(find_answer(schemas, f'"{bad}"'), InvalidCall)


def test_any_json_value_is_a_schema_that_passes():
    kinds = [{"type": "array", "items": {"$ref": "#"}}, {"type": "object", "additionalProperties": {"$ref": "#"}}]
    schema = usable_from_a_client({"anyOf": [{"type": "number"}, *kinds]})
    assert find_answer([schema], "{a: [{b: 1}]}") == '{"a":[{"b":1}]}'
