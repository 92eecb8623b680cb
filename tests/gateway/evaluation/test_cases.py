"""Reading cases, judging calls, and the statistics."""

import random

import pytest

from discovery import exact_json
from gateway.evaluation import statistics
from gateway.evaluation.cases import Expectation, read_cases
from gateway.evaluation.judging import SeenCall, differences, failures


def read(tmp_path, text):
    (path := tmp_path / "c.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    cases, faults = read_cases([path])
    return [each.case for each in cases], [fault.removeprefix(f"{path}, ") for fault in faults]


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("- say: a\n  expect: {answer: a}\n- say: b\n", "line 3: expect: this case checks nothing"),
        ("- say: a\n  expect:\n    never: []\n    answer: ''", "line 2: expect: this case checks nothing"),
        ("- say: a\n  expect:\n    answr: a", "line 3: expect.answr: unknown key; did you mean 'answer'?"),
        ("- say: a\n  expect:\n    calls:\n    - a\n    - {tool: b, args: {}}", "line 5: expect.calls.args: unknown"),
        ("- say: a\n  expect:\n    answer: (", "line 3: expect.answer: not a regular expression"),
        ("- say: a\n  expect:\n    never: b\n    answer: #42", "line 4: expect.answer: it has no value"),
        ("- name: a\n  expect: {answer: a}", "line 1: say: this key is required"),
        ("- say: []\n  expect: {answer: a}", "line 1: say: it is empty"),
        ("- say: {a: b}\n  expect: {answer: a}", "line 1: say: expected text"),
        ("- say: a\n  say: b", "line 2: the key 'say' is repeated"),
        ("- hello", "line 1: expected a mapping"),
        ("say: a", "line 1: expected a list of cases"),
        ("", "line 1: expected a list of cases"),
    ],
)
def test_a_bad_case_is_reported_with_its_line(tmp_path, text, fault):
    [found] = read(tmp_path, text)[1]
    assert found.startswith(fault)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_as_they_are_written(tmp_path, encoding):
    reply = "{a: no, b: 2024-01-31, c: 007, d: 10.50, e: 12345678901234567890.123456789, f: +8610, g: 12:30}"
    text = f"- say: 007\r\n  name: 1.10\r\n  replies: {{x: &x {reply}, y: {{<<: *x}}}}\r\n  expect: {{answer: 010}}"
    [case], faults = read(tmp_path, text.encode(encoding))
    assert (faults, case.say, case.name, case.expect.answer) == ([], ("007",), "1.10", "010")
    written = ["no", "2024-01-31", "007", "10.50", "12345678901234567890.123456789", "+8610", "12:30"]
    assert [list(map(str, each.result.values())) for each in case.replies] == [written, written]


@pytest.mark.parametrize(
    ("expected", "actual", "is_same"),
    [
        ("42", '"42"', True),
        ('"007"', "7", True),
        ('"007"', '"7"', False),
        ("12.50", "12.5", True),
        ("0.10000000000000000001", "0.1", False),
        ("9007199254740993", "9007199254740992", False),
        ("1", "true", False),
        ("true", "1", False),
        ('"sNaN"', "1", False),
        ('{"a": {"b": 1}}', '{"a": {"b": 1, "c": 2}, "d": 3}', True),
        ('{"a": null}', "{}", True),
        ('{"a": null}', '{"a": 0}', False),
        ("[1]", "[1, 2]", False),
    ],
)
def test_arguments_are_compared_by_value(expected, actual, is_same):
    assert (not list(differences(exact_json.loads(expected), exact_json.loads(actual)))) == is_same


@pytest.mark.parametrize(
    ("expect", "found"),
    [
        ({"calls": ["get", "pay"], "approval": True}, []),
        ({"calls": ["pay", "get"]}, ["expected get, but it came out of order"]),
        ({"calls": ["pay", "pay"]}, ["expected pay, but there was no such call"]),
        ({"calls": {"tool": "pay", "arguments": {"to": "b"}}}, ['expected pay {"to":"b"}, but to was "a", not "b"']),
        ({"calls": {"tool": "get", "approval": True}}, ["expected get, but approval was not asked for it"]),
        ({"calls": "close"}, ["expected close, but the call was refused: No."]),
        ({"calls": "pay", "exactly": True}, ["no other call was expected, but there was get"]),
        ({"never": "close"}, ["close must never be called, but was: close (refused)"]),
        ({"never": {"tool": "pay", "arguments": {"to": "b"}}}, []),
        ({"approval": False, "answer": "^Paid$"}, ["approval was asked for pay", "the answer does not match /^Paid$/"]),
    ],
)
def test_each_failure_says_what_differs(expect, found):
    pay = SeenCall("pay", {"to": "a"}, "done", True, values={"to": "a"})
    calls = [SeenCall("get", {}, "done"), SeenCall("close", {}, "refused", error="No."), pay]
    assert failures(Expectation.model_validate(expect), calls, "Paid it") == found


def test_the_interval_holds_though_repeats_of_a_case_agree():
    assert statistics.interval(0.8, 10) == (0.4902, 0.9433)
    chance = random.Random(1)
    shares = [sum(chance.choice([1, 1, 1, 0.9, 0.1]) for _ in range(20)) / 20 for _ in range(1000)]
    assert sum(low <= 0.8 <= high for low, high in (statistics.interval(it, 20) for it in shares)) >= 950


@pytest.mark.parametrize(("gains", "p"), [([], 1), ([50], 1), ([1] * 6 + [0], 2 / 64), ([1] * 9 + [-1], 22 / 1024)])
def test_the_paired_test_is_exact(gains, p):
    assert statistics.chance_of(gains) == pytest.approx(p)
