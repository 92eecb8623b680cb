"""Seeded random schemas, values and damage, judged by json.loads and jsonschema-rs."""

import json
import random

import jsonschema_rs
import pytest

from parsing import Envelope, Parsed, Schema

KEYS = ["a", "A", "b_c", "bC", "007", "", "订单", "x/y"]
SCALARS = [None, True, False, 0, 1, -3, 2.5, 1.0, 1e22, 10**30, "", "a", "A", "1", "2.5", "true", "[1]"]
SCALARS += ['{"a": "1"}', "é\n\"\\'", "😀中", "\x00"]
TYPES = ["object", "array", "string", "integer", "number", "boolean", "null"]


def some_value(rng, depth=3):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [some_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 3:
        return {key: some_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(3))}
    return rng.choice(SCALARS)


def some_schema(rng, depth=3):
    def sub():
        return some_schema(rng, depth - 1) if rng.random() < 0.9 else rng.random() < 0.5

    def below():
        return sub() if rng.random() < 0.85 else {"$ref": "#"}

    makers = [
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"type": rng.sample(TYPES, 3)},
        lambda: {"enum": [some_value(rng, 1) for _ in range(4)]},
        lambda: {rng.choice(["maxLength", "maxItems", "maxProperties", "minItems", "maximum"]): rng.randrange(3)},
        lambda: {"required": rng.sample(KEYS, 1)},
    ]
    if depth:
        makers += 2 * [
            lambda: {"properties": {key: below() for key in rng.sample(KEYS, 4)}},
            lambda: {rng.choice(["additionalProperties", "unevaluatedProperties", "items"]): below()},
            lambda: {rng.choice(["anyOf", "oneOf", "allOf", "prefixItems"]): [sub(), sub()]},
        ]
        makers += [
            lambda: {rng.choice(["not", "if", "then", "contains", "propertyNames"]): sub()},
            lambda: {"patternProperties": {"^[ab]": sub()}},
        ]
    return {key: value for _ in range(rng.randint(1, 3)) for key, value in rng.choice(makers)().items()}


def some_text(rng, value):
    return json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))


def some_cuts(rng, text):
    return [rng.randint(0, len(text)) for _ in range(4)]


@pytest.mark.parametrize("seed", range(4))
def test_verdict_and_value_agree_with_the_validator(seed, read):
    rng = random.Random(seed)
    verdicts = set()
    for _ in range(100):
        source = some_schema(rng)
        schema, judge = Schema(source), jsonschema_rs.Draft202012Validator(source)
        for value in (some_value(rng) for _ in range(12)):
            text, valid = some_text(rng, value), judge.is_valid(value)
            assert isinstance(read(schema, text, True, some_cuts(rng, text)), Parsed) == valid, (source, text)
            lenient = read(schema, text, False, some_cuts(rng, text))
            if valid:
                assert repr(lenient) == repr(Parsed(value))
            elif isinstance(lenient, Parsed):
                assert lenient.repairs and judge.is_valid(lenient.value), (source, text)
            verdicts.add((valid, isinstance(lenient, Parsed)))
    assert verdicts == {(True, True), (False, True), (False, False)}


def test_damaged_text_is_accepted_only_as_json_loads_reads_it(read):
    rng, schema = random.Random(0), Schema(True)
    for _ in range(3000):
        text = some_text(rng, some_value(rng))
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *"{}[],:\"'\\ \n-.0eu`"]) + text[at + rng.randrange(2) :]
        outcome = read(schema, text, True, some_cuts(rng, text))
        read(schema, text, False, some_cuts(rng, text))
        if isinstance(outcome, Parsed):
            assert repr(outcome.value) == repr(json.loads(text))
        elif not any(cause in outcome.message for cause in ("duplicate", "surrogate", "the number")):
            with pytest.raises(json.JSONDecodeError):
                json.loads(text)


def test_envelope_pieces_add_up_to_the_members():
    rng = random.Random(0)
    for _ in range(500):
        value = {key: some_value(rng) for key in rng.sample(KEYS, 4)}
        text, size, envelope = some_text(rng, value), rng.randint(1, 9), Envelope(raw={"a"})
        pieces = [piece for at in range(0, len(text), size) for piece in envelope.feed(text[at : at + size])]
        envelope.close()
        assert [piece.key for piece in pieces if piece.last] == list(value)
        for key, member in value.items():
            joined = "".join(piece.text for piece in pieces if piece.key == key)
            assert (joined if isinstance(member, str) and key != "a" else json.loads(joined)) == member
