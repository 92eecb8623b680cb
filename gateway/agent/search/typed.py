"""Finds tools for a person who is still typing, so that the start of a word is enough."""

from collections.abc import Iterable, Sequence

from gateway.agent.search.words import characters, normal, pieces
from gateway.catalog.entries import Entry

_MOST_WORDS = 8


def with_word_starts(query: str, ranked: Sequence[Entry], offered: Iterable[Entry]) -> list[Entry]:
    """Adds to `ranked` the tools in which each word of the query starts a word. Those with such a title go first."""
    words = set(pieces(query))
    if not 0 < len(words) <= _MOST_WORDS:
        return list(ranked)
    titled, described = [], []
    for entry in offered:
        tool = entry.tool
        title = f"{tool.name} {tool.path} {tool.summary}"
        if _starts(words, title):
            titled.append(entry)
        elif _starts(words, f"{title} {tool.method} {tool.description}"):
            described.append(entry)
    places = {entry: place for place, entry in enumerate(ranked)}
    titled.sort(key=lambda entry: (not _starts(words, entry.name), places.get(entry, len(places)), len(entry.name)))
    return list(dict.fromkeys([*titled, *ranked, *described]))


def _starts(words: set[str], text: str) -> bool:
    lowered = normal(text).lower()
    # Most texts fail this test, which costs far less than splitting them.
    if not all(word in lowered for word in words):
        return False
    # A name such as GitHub is typed as one word, and a path's `getOrder` as two.
    spaced = " ".join(["", *pieces(text), *pieces(lowered)])
    # Chinese does not mark where a word starts.
    return all(characters(word) or f" {word}" in spaced for word in words)
