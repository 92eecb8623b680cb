"""The chaos script's judge has to object to each kind of broken promise."""

from dataclasses import replace

import pytest

from benchmarks.chaos.judge import Write, message_faults, write_faults

PAID = Write("r", 500, True, True, False, True, approved_at=1, calls={"call"}, outcomes={"done"})


@pytest.mark.parametrize(
    ("changes", "effects", "exactly_once", "kinds"),
    [
        ({}, [2], True, set()),
        ({}, [2, 3], False, {"doubled"}),
        ({}, [0], False, {"unapproved"}),
        ({}, [], False, {"untrue"}),
        ({"outcomes": {"failed"}}, [2], False, {"untrue"}),
        ({"outcomes": {"failed"}}, [], True, {"lost"}),
        ({"outcomes": {"unknown"}, "noticed": True}, [2], False, set()),
        ({"outcomes": {"unknown"}, "noticed": True}, [2], True, {"lost"}),
        ({"outcomes": {"unknown"}}, [2], False, {"untold"}),
        ({"outcomes": set()}, [], False, {"inconsistent"}),
        ({"calls": {"one", "two"}}, [2], False, {"miscounted"}),
    ],
)
def test_writes(changes, effects, exactly_once, kinds):
    write = replace(PAID, **changes)
    assert {fault.split(":")[0] for fault in write_faults(write, effects, write.outcomes, exactly_once)} == kinds


@pytest.mark.parametrize(("stored", "faults"), [("ab", 0), ("a", 1), ("abb", 1), ("ba", 1)])
def test_messages(stored, faults):
    assert len(list(message_faults(["a", "b"], [{"role": "user", "content": text} for text in stored]))) == faults
