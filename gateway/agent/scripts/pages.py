"""`all_items`: walks a list from page to page. It gives every item or raises, and never a part as the whole."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from gateway.domain.calls import Page, Result
from gateway.domain.text import digest, json_text, shorten
from gateway.sources.interface import Json

Fetch = Callable[[Json, str | None], Awaitable[Result]]
"""Calls the tool with these arguments, or at this link."""

_ADVICE = "An operator can describe it with the tool's `paging` setting."


class Incomplete(Exception):
    """The list cannot be read whole. `result` is that of a page which failed."""

    def __init__(self, why: str, result: Result | None = None) -> None:
        super().__init__(why)
        self.result = result


async def pages(fetch: Fetch, arguments: Json) -> AsyncIterator[list[Any]]:
    """The new items of each page."""
    link: str | None = None
    first: Page | None = None
    before: Page | None = None
    places: set[tuple[str, ...] | None] = set()  # Where in a reply the items stood.
    asked = {digest(arguments, None)}  # These three hold digests: of the requests, the pages and the items so far.
    contents: set[str] = set()
    records: set[str] = set()
    count = 0
    is_counted = False  # The service's total is reached. One more page is read, in case that total is too low.
    while True:
        result = await fetch(arguments, link)
        if before and before.more is None and result.status in (404, 416):
            break  # Some services say so of a page past the end.
        if is_counted and (result.outcome != "done" or not (result.page and result.page.count)):
            break
        page, items = _read(result)
        if before and before.more and result.body is None and result.status != 204:
            raise Incomplete("the service promised another page, and then sent an empty reply.")
        places.update([page.items] if items else [])
        if len(places) > 1:
            raise Incomplete(f"its replies have several lists, and it is not clear which is meant. {_ADVICE}")
        first = first or page
        marks, content = [digest(item) for item in items], _content(items)
        # A row that is added meanwhile pushes another onto the next page, where it comes again.
        fresh = [item for item, mark in zip(items, marks, strict=True) if _id(item) is None or mark not in records]
        if before and items and (content in contents or not (fresh or before.more)):
            if before.may_repeat and content in contents:
                fresh = []
            elif is_counted or (before.more is None and before.count < first.count and content in contents):
                break  # Past the end, some services give their last page again.
            elif content not in contents:
                raise Incomplete(f"the service gave only items that it had given before. {_ADVICE}")
            elif before.link is None or _id(items[0]) is not None:
                raise Incomplete(f"the service gave the same page twice. {_ADVICE}")
        contents.add(content)
        records.update(marks)
        count += len(fresh)
        yield fresh
        is_counted = not page.more and first.total_is_sure and count == first.total
        if is_counted and page.count < first.count:
            break
        if page.arguments is None and page.link is None:
            if is_counted or page.more is False:
                break
            raise Incomplete(f"the list {'goes' if page.more else 'may go'} on, with no known way to page. {_ADVICE}")
        before, arguments, link = page, page.arguments or arguments, page.link
        if (request := digest(arguments, link)) in asked:
            raise Incomplete("the service repeats a cursor or a link, so its list never ends.")
        asked.add(request)
    if first and count < (first.total or 0):
        raise Incomplete(f"the service counts {first.total} items, but gave {count}. The list may have changed.")


def _read(result: Result) -> tuple[Page, list[Any]]:
    if result.outcome != "done":
        raise Incomplete("a page could not be read.", result)
    if result.partial:
        raise Incomplete("a reply was not read to its end.")
    if result.polls:
        raise Incomplete("it starts a job, whose result has no pages to follow. Call it without all_items.")
    page, items = result.page, result.body
    if page is None and isinstance(items, list):
        return Page((), len(items)), items
    if page is None:
        raise Incomplete(f"the reply has no single list. {_ADVICE}")
    if page.is_error:
        raise Incomplete(f"a page reports a failure in place of its items: {shorten(json_text(result.body), 500)}")
    if page.items is None:
        return page, []
    for key in page.items:
        items = items.get(key) if isinstance(items, dict) else None
    if not isinstance(items, list):
        raise Incomplete(result.error or "the tool's `fields` or a hook has left the list out of the reply.")
    return page, items


def _content(items: list[Any]) -> str:
    """By ids where they tell items apart, since a field such as a signed URL differs in every reply."""
    ids = [json_text(_id(item)) for item in items]
    return digest(ids if "null" not in ids and len(set(ids)) == len(ids) else items)


def _id(item: object) -> object:
    """Two equal items without an id can both be real, as two sales of the same amount are."""
    ids = (item.get(key) for key in ("id", "_id", "uuid")) if isinstance(item, dict) else ()
    return next((it for it in ids if it is not None), None)
