import pytest

from gateway.models.types import Reasoning, Text, joined
from gateway.runs.feed import CallBegun, Feed


async def test_a_listener_who_is_behind_gets_adjoining_pieces_as_one():
    feed, call = Feed(), CallBegun("c", "pay")
    for item in (Reasoning("a"), Reasoning("b"), Text("c"), Text("d"), call, Text("e")):
        feed.publish(item)
    batches = feed.read()
    assert await anext(batches) == [Reasoning("ab"), Text("cd"), call, Text("e")]
    feed.publish(Text("f"))
    assert await anext(batches) == [Text("f")]


def test_joining_loses_no_text_that_came_before_an_error():
    def breaking():
        yield from (Text("a"), Text("b"))
        raise OSError

    pieces = joined(breaking())
    assert next(pieces) == Text("ab")
    with pytest.raises(OSError):
        next(pieces)
