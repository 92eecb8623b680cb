import json

import pytest

from parsing import InvalidSchema, Parsed, Schema
from tests.support.shared import SHARED, needs_shared

pytestmark = needs_shared
FILES = sorted((SHARED / "corpus/json-schema-suite").glob("*.json"))
REMOTE = "localhost:1234"


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_verdicts_equal_the_suite(file, read):
    for group in json.loads(file.read_text(encoding="utf-8")):
        source = group["schema"]
        if isinstance(source, dict) and REMOTE in source.get("$schema", ""):
            continue
        try:
            schema = Schema(source)
        except InvalidSchema as error:
            assert REMOTE in str(error), group["description"]
            continue
        for case in group["tests"]:
            text, name = json.dumps(case["data"]), (group["description"], case["description"])
            assert isinstance(read(schema, text, strict=True), Parsed) == case["valid"], name
            lenient = read(schema, text)
            if case["valid"]:
                assert lenient == Parsed(case["data"]), name
            elif isinstance(lenient, Parsed):
                assert lenient.repairs, name
                assert schema.parse(json.dumps(lenient.value), strict=True).value == lenient.value
