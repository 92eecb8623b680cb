import pytest

from parsing import Envelope, InvalidCall, Piece


def test_members_come_while_they_arrive():
    envelope = Envelope(raw={"action_input"})
    assert envelope.feed("```json\n{thought: 'a\\u4e") == [Piece("thought", "a", False)]
    assert envelope.feed("2d', action_input: {'id': '}") == [
        Piece("thought", "中", True),
        Piece("action_input", "{'id': '}", False),
    ]
    assert envelope.feed("',}, n: 1}\n```") == [Piece("action_input", "',}", True), Piece("n", "1", True)]
    assert envelope.complete
    envelope.close()


def test_a_raw_string_keeps_its_quotes():
    assert Envelope(raw={"a"}).feed('{"a": "{\\"b\\": 1}"}') == [Piece("a", '"{\\"b\\": 1}"', True)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [('{"a": "b"', "cut off"), ("", "empty"), ("Sure!", "a JSON object"), ('{"a": 1, "a": 2}', "duplicate")],
)
def test_errors(text, cause):
    envelope = Envelope()
    with pytest.raises(InvalidCall, match=cause):
        envelope.feed(text)
        envelope.close()
