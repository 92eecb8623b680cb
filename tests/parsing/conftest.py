from itertools import pairwise

import pytest

from parsing import InvalidCall


def _stream(schema, chunks, strict):
    parser = schema.parser(strict)
    for chunk in chunks:
        parser.feed(chunk)
    return parser.close()


@pytest.fixture(scope="session")
def read():
    """Read text whole and in chunks, check that all ways agree, and give the `Parsed` or the error."""

    def read(schema, text, strict=False, cuts=()):
        edges = [0, *sorted(cuts), len(text)]
        splits = [text, [text[a:b] for a, b in pairwise(edges)]]
        outcomes = []
        for chunks in [None, *splits]:
            try:
                outcomes.append(schema.parse(text, strict) if chunks is None else _stream(schema, chunks, strict))
            except InvalidCall as error:
                outcomes.append(error)
        seen = {(o.pointer, o.offset) if isinstance(o, InvalidCall) else repr(o) for o in outcomes}
        assert len(seen) == 1, (text, outcomes)
        return outcomes[0]

    return read
