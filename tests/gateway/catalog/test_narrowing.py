"""When no narrowing is reported, the validator finds no value that only the old schema takes."""

import copy
import random

from jsonschema_rs import Draft202012Validator

from gateway.catalog.narrowing import narrowings

SCALARS = [None, True, False, -1, 0, 1, 2, 3, 4, 0.5, 2.5, "", "a", "b", "ab", "abc"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def keyword(rng, depth, may_refer):
    def inner(may_refer=True):
        return schema(rng, depth - 1, may_refer)

    def small():
        return rng.randrange(4)

    bounds = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minLength", "maxLength", "minItems"]
    makers = [
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"type": rng.sample(TYPES, 3)},
        lambda: {"enum": rng.sample(SCALARS, 4)},
        lambda: {rng.choice([*bounds, "maxItems", "minProperties", "maxProperties"]): small()},
        lambda: rng.choice([{"multipleOf": small() + 1}, {"pattern": rng.choice(["^a", "b$"])}, {"uniqueItems": True}]),
        lambda: {"required": rng.sample("ab", 1)},
        lambda: rng.choice([{"dependentRequired": {"a": ["b"]}}, {"propertyNames": {"maxLength": small()}}]),
    ]
    makers += [lambda: {"$ref": "#/$defs/A"}] * may_refer
    # Each object declares both fields, since one that it does not declare is taken to be unused.
    makers += [
        lambda: {"properties": {"a": inner(), "b": inner()}},
        lambda: {"additionalProperties": rng.choice([False, inner()])},
        lambda: rng.choice([{"items": inner()}, {"prefixItems": [inner()]}, {"contains": inner()}]),
        lambda: {rng.choice(["anyOf", "oneOf", "allOf"]): [inner(may_refer), inner(may_refer)]},
        lambda: {rng.choice(["anyOf", "oneOf"]): [inner(may_refer), inner(may_refer)]},
        lambda: {rng.choice(["not", "then", "else"]): inner(may_refer), "if": inner(may_refer)},
    ] * (depth > 0)
    return rng.choice(makers)()


def schema(rng, depth, may_refer):
    return {key: value for _ in range(rng.randint(1, 3)) for key, value in keyword(rng, depth, may_refer).items()}


def parts(whole):
    yield whole
    for key, value in whole.items():
        inside = value.values() if key in ("properties", "$defs") else value if isinstance(value, list) else [value]
        for each in inside:
            if isinstance(each, dict) and key != "dependentRequired":
                yield from parts(each)


def changed(rng, old):
    new = copy.deepcopy(old)
    for _ in range(rng.randint(1, 2)):
        part = rng.choice(list(parts(new)))
        if (keys := sorted(part.keys() - {"$defs"})) and rng.random() < 0.6:
            del part[rng.choice(keys)]
        else:
            part |= keyword(rng, 1, may_refer=False)
    return new


def value(rng, depth):
    kind = rng.randrange(3) if depth else 0
    if kind == 1:
        return [value(rng, depth - 1) for _ in range(rng.randrange(4))]
    return {key: value(rng, depth - 1) for key in rng.sample("abc", rng.randrange(4))} if kind else rng.choice(SCALARS)


def trial(seed):
    """Whether a narrowing is reported, and a value that proves one."""
    rng = random.Random(seed)
    old = schema(rng, 2, True) | {"$defs": {"A": schema(rng, 2, False)}}
    new = changed(rng, old)
    before, after = Draft202012Validator(old), Draft202012Validator(new)
    values = [*SCALARS, *(value(rng, 3) for _ in range(40))]
    return bool(narrowings(old, new)), [it for it in values if before.is_valid(it) and not after.is_valid(it)][:1]


def test_no_narrowing_goes_unreported():
    trials = {seed: trial(seed) for seed in range(250)}
    assert [seed for seed, (reported, proof) in trials.items() if proof and not reported] == []
    assert sum(not reported for reported, _ in trials.values()) > 100
    assert sum(bool(proof) for _, proof in trials.values()) > 10


def test_integers_overlap_with_numbers_and_an_open_object_may_have_any_field():
    assert narrowings({"type": "number"}, {"oneOf": [{"type": "number"}, {"type": "integer"}]})
    assert narrowings({"type": "object"}, {"dependentRequired": {"a": ["b"]}})


def test_alternatives_that_multiply_are_given_up_on():
    old = {"allOf": [{"anyOf": [{"minLength": size}, {"maxLength": size}]} for size in range(40)]}
    assert [it.kind for it in narrowings(old, {"maxLength": 3})] == ["unjudged"]
