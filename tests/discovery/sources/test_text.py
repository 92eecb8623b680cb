import json

import pytest

from discovery.sources import SourceError, parse_text


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, text) for text in ("on", "NO", "15:00", "2026-01-02", "1_000", "1.2.3", ".inf", "1e999", "=")],
        *[("~", None), ("", None), ("True", True), ("010", 10), ("0o17", 15), ("0x1F", 31), ("-3", -3)],
        *[("1e3", 1000.0), (".5", 0.5), ("'1'", "1"), ("!!str 1", "1"), ("!!int '1'", 1), ("|\n  1", "1")],
        ("123456789012345678901234567890", 123456789012345678901234567890),
    ],
)
def test_scalars_are_yaml_1_2(text, value):
    parsed = parse_text(f"a: {text}".encode(), "f")["a"]
    assert (parsed, type(parsed)) == (value, type(value))


@pytest.mark.parametrize(
    ("text", "value"),
    [("{b:[ ], c: on}", {"b": [], "c": "on"}), ("|\n  \t\n  x", "\t\nx"), (r'"\ud83d\ude00"', "😀")],
)
def test_yaml_that_libyaml_alone_refuses(text, value):
    assert parse_text(f"a: {text}".encode(), "f") == {"a": value}


def test_prose_and_quoted_text_may_hold_any_space():
    text = "description: Note:\xa0this\na: 10\xa0kg\nb: '\xa0'\nc: |\n  ```\n  \xa0d\n  ```"
    assert list(parse_text(text.encode(), "f").values()) == ["Note:\xa0this", "10\xa0kg", "\xa0", "```\n\xa0d\n```"]


def test_a_stray_space_in_a_name_is_refused_only_in_the_users_own_files():
    assert parse_text("name: Pets\xa0".encode(), "f") == {"name": "Pets\xa0"}
    with pytest.raises(SourceError, match="line 1 has a no-break"):
        parse_text("name: Pets\xa0".encode(), "f", unique_keys=True)


def test_keys_are_the_text_as_written():
    assert list(parse_text(b"200: a\n1.10: b\ntrue: c\nnull: d\n'<<': e", "f")) == [
        "200",
        "1.10",
        "true",
        "null",
        "<<",
    ]


def test_merges_yield_to_own_keys_and_aliases_are_copies():
    text = b"a: &a {x: 1, y: [1]}\nb: &b {x: 2, z: 2}\nc: {z: 3, <<: [*a, *b]}"
    data = parse_text(text, "f", unique_keys=True)
    assert data["c"] == {"x": 1, "y": [1], "z": 3}
    assert data["c"]["y"] is not data["a"]["y"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", ['{\r\n\t"a": "订单"}', "---\r\na: 订单\r\n---\r\n", "{a: 订单}"])
def test_files_as_people_save_them(text, encoding):
    assert parse_text(text.encode(encoding), "f") == {"a": "订单"}


def test_json_gives_only_what_json_can_hold():
    data = parse_text(rb'[NaN, 1e999, "\ud83d\ude00", "\ud83d", "\\ud83d", 9007199254740993]', "f")
    assert data == ["NaN", "1e999", "😀", "\ufffd", r"\ud83d", 9007199254740993]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
FAULTS = {
    "line 2, column 7: invalid JSON": b'{"a": 1,\n "b": tru}',
    "line 2, column 10: invalid YAML": b"a: 1\nb: s3cret: x",
    "line 2: the text is not UTF-8": "a: 1\nb: 订单".encode("gbk"),
    "line 2: invalid YAML: control": b"a: 1\nb: \x01",
    "line 2 is indented with a tab": b"a:\n\tb: 1",
    "line 1 is a Markdown fence": b"```yaml\na: 1\n```",
    "line 3 is a Markdown fence": b'Here it is:\n\n```json\n{"a": 1}\n```',
    "line 1 is a comment": b"// note: this\na: 1",
    "line 1 has a comment": b'// note\n{\n"a": 1}',
    "line 2 has a comment": b'{"a": 1,\n"b": 2 /* s3cret */}',
    "line 2 closes an object or a list after a comma": b'{"a": 1,\n}',
    "line 2 has a no-break": "a:\n\xa0\xa0b: s3cret".encode(),
    "line 3 has a no-break": "a:\n  - b\n  - c:\xa0s3cret".encode(),
    "line 4 has a no-break": "a: 1\nb: 2\n\nc: true\xa0".encode(),
    "line 5 has a no-break": '{\n\n\n\n\xa0"a": 1}'.encode(),
    "line 1 has a no-break": "a:\xa01\nb: 2".encode(),
    "line 2 has a full-width colon": "a: 1\nb：2\nc: 3".encode(),
    "line 2 has a variable inside braces": b"a: 1\nauth: {bearer: ${s3cret}}",
    "line 1 has a variable inside braces": "a: [订单, http://${s3cret}/x]".encode(),
    "line 3 has a variable inside braces": b'a: {\r\n  b: "${B}",\r\n  c: ${file:s3cret}}',
    "line 1, column 15: invalid YAML": b'a: {b: "${B}" c: 1}',
    "an HTML page": b"\n<!DOCTYPE html><html>",
    "line 2: a second YAML document": b"a: 1\n---\nb: 2",
    "line 1: a YAML tag": b"a: !s3cret x",
    "line 1: an alias names no earlier anchor": b"a: &a [*a]",
    "line 1: a key is a mapping": b"a: {{s3cret}}",
    "line 1: a merge key": b"<<: 1",
    "line 1: an integer has too many digits": b"a: " + b"9" * 5000,
    "f: an integer has too many digits": b"[" + b"9" * 5000 + b"]",
    "line 129: nesting": b"[\n" * 100_000,
    "line 1: nesting": b"a: " + b"[" * 500,
    "nesting": b"a: " + b"[" * 100_000,
    "line 1, column 7: invalid YAML: an escape": rb'a: "\UFFFFFFFF"',
    "line 2: nesting": b"a: &a " + b"[" * 100 + b"]" * 100 + b"\nb: " + b"[" * 50 + b"*a" + b"]" * 50,
    "expand past the limit": BOMB.encode(),
    "values or 64 MB": b"a: &a " + b"x" * 100_000 + b"\nb: [" + b"*a," * 1000 + b"]",
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_cause_and_line_but_no_value(message):
    with pytest.raises(SourceError, match=message) as caught:
        parse_text(FAULTS[message], "f")
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("prefix", ["", "# YAML\n"])
def test_the_nesting_limit_is_exact(prefix):
    text = "[" * 128 + "]" * 128
    assert parse_text((prefix + text).encode(), "f") == json.loads(text)
    with pytest.raises(SourceError, match="128 levels"):
        parse_text(f"{prefix}[{text}]".encode(), "f")


@pytest.mark.parametrize("text", [b"a: 1\nb: {a: 1}\na: 2", b'{"a": 1,\n"b": {"a": "}"},\n"\\u0061": 2}'])
def test_repeated_keys(text):
    assert parse_text(text, "f")["a"] == 2
    with pytest.raises(SourceError, match="line 3: the key 'a' is repeated"):
        parse_text(text, "f", unique_keys=True)
