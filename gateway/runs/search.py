"""Finding conversations by what their user wrote. Calls and reasoning are never read, since `expose` may hide them."""

import asyncio
import json
import unicodedata
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

from gateway.domain.text import printable, shorten
from gateway.store.conversations import ConversationStore, Summary

Found = tuple[Summary, str | None]
"""A conversation, and a piece of the message that matched if its title and id were not enough."""

_ASKED_BEGINS = '{"scope":'  # How the JSON of an `Asked` event begins, so that the store can pass over most others.
_AT_ONCE = 100
MOST_SEARCHED = 2000
"""No index serves a search, so one request reads only this many conversations."""
_LEAD, _EXCERPT = 20, 120


async def search(
    store: ConversationStore,
    page: Callable[[float, int], Awaitable[list[Summary]]],
    text: str,
    before: float,
    limit: int,
) -> tuple[list[Found], float | None]:
    """Those from `page(before, limit)` that hold every word of `text`, and if it stopped early, where to go on.

    The comparing is done here, because SQLite, and PostgreSQL in some locales, know the case of ASCII letters only.
    """
    if not (words := _folded(text).split()):
        return [(summary, None) for summary in await page(before, limit)], None
    found: list[Found] = []
    for _ in range(MOST_SEARCHED // _AT_ONCE):
        summaries = await page(before, _AT_ONCE)
        if not summaries:
            return found, None
        events = await store.events_beginning([summary.key for summary in summaries], _ASKED_BEGINS)
        found += await asyncio.to_thread(list, _matching(summaries, events, words))
        if len(found) >= limit or len(summaries) < _AT_ONCE:
            return found[:limit], None
        before = summaries[-1].updated_at
    return found, before


def _folded(text: str) -> str:
    """A Chinese keyboard can give letters and digits in full width."""
    return unicodedata.normalize("NFKC", text).casefold()


def _matching(summaries: Sequence[Summary], events: Mapping[str, list[str]], words: list[str]) -> Iterator[Found]:
    for summary in summaries:
        heading = _folded(f"{summary.id} {summary.title}")
        missing = [word for word in words if word not in heading]
        said = [event["text"] for event in map(json.loads, events.get(summary.key, ())) if event["type"] == "asked"]
        holders = [next((message for message in said if word in _folded(message)), "") for word in missing]
        if all(holders):
            yield summary, _excerpt(holders[0], missing[0]) if missing else None


def _excerpt(message: str, word: str) -> str:
    at = message.lower().find(word)
    start = max(0, at - _LEAD)
    if start:
        start = max(start, message.find(" ", start, at))
    return printable(shorten(("…" if start else "") + " ".join(message[start:].split()), _EXCERPT))
