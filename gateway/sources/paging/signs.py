"""What a reply says beside its items: whether there are more, how many in all, and how to ask for them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from discovery.names import folded
from gateway.settings.tools import Paging
from gateway.sources.paging.controls import OFFSET, PAGE_NUMBER
from gateway.sources.paging.values import Path, at_path, first_given, spellings, whole_number

NEXT = re.compile(
    r"(odata|x)?next(page|records|results?|forward|continuation)?"
    r"(url|uri|link|href|token|cursor|cursormark|marker|offset|id|key|number|num|start|after|startingafter)?"
    r"|lastevaluatedkey"
)
# These may as well repeat what was sent, so they count only where no field says "next".
_MAYBE_NEXT = re.compile(r"(end|after)?cursor|(page|continuation|skip)token|continu(e|ation)|after|scrollid|bookmark")
_ONLY_FOR_PAGING = re.compile(r"(end|after)?cursor|(page|continuation|skip)token")
_LIKE_A_CURSOR = re.compile(r"(?!.*(prev|before|start|sync|csrf)).*(next|cursor|token|marker|contin|scroll|resume).*")
_HAS_MORE = re.compile(r"x?(has)?more(items|results|pages|data)?|hasnext(page)?")
_IS_CUT = re.compile(r"(is)?truncated")
_IS_LAST = re.compile(r"(is)?last(page)?")
_THIS_PAGE = re.compile(f"number|xpage|{PAGE_NUMBER.pattern}")
_SURE_PAGES = re.compile(r"x?(wp)?(total|nb)pages?|lastpage|xpaginationpagecount")
_PAGES = re.compile(f"numpages?|pages|pagecount|{_SURE_PAGES.pattern}")
_ECHO = re.compile(f"{PAGE_NUMBER.pattern}|{OFFSET.pattern}|perpage|pagesize")
_RANGE = re.compile(r"(?!bytes)(?:\w+[ =])?\d+-\d+/(\d+)")
_TOTAL = re.compile(
    r"x?(pagination)?total(count|items|results|elements|records|rows|entries|hits|size)|x(wp)?total|odatacount|numfound"
)
_MAYBE_TOTAL = re.compile(r"total|count")
_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"[^"]*")*)')
_RELATIONS = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^;\s]*))', re.IGNORECASE)
_NOTHING = (None, "", 0, "0", -1)


@dataclass(frozen=True)
class Reply:
    """A successful reply, and the arguments that asked for it."""

    arguments: Mapping[str, Any]
    headers: Mapping[str, str]
    body: Any
    by_link: bool = False
    """It was reached by the link in an earlier page, so its arguments do not say where it stands."""


class Signs:
    """What a reply says beside its items, in its fields and its headers."""

    def __init__(self, reply: Reply, settings: Paging) -> None:
        self._body, self._settings = reply.body, settings
        # The outermost come first, since an inner object may have a list and paging of its own.
        found = sorted(_members(reply.body, ()), key=lambda member: len(member[0]))
        self._compound = [(path, value) for path, value in found if isinstance(value, dict | list)]
        fields = [(path, value) for path, value in found if not isinstance(value, dict | list)]
        fields += [((name,), value) for name, value in reply.headers.items()]
        if counted := _RANGE.fullmatch(reply.headers.get("content-range", "")):
            fields.append((("x-total",), counted[1]))
        self._fields = [(folded(name), value) for path, value in fields for name in spellings(path)]
        self._links = _links(reply)
        self.next_fields = [("next", _field(reply.body, settings.next))] if settings.next else self._named(NEXT)

    def _named(self, pattern: re.Pattern[str]) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self._fields if pattern.fullmatch(name)]

    def _stated(self, path: str | bool | None, pattern: re.Pattern[str]) -> list[Any]:
        if isinstance(path, str):
            return [_field(self._body, path)]
        return [] if path is False else [value for _, value in self._named(pattern)]

    def more(self) -> bool | None:
        """What the reply's flags say, or None if it has none."""
        flags = {"true": True, "false": False}
        has_more = [flags.get(str(value).lower()) for value in self._stated(self._settings.more, _HAS_MORE)]
        has_more += [True for _, value in self.next_fields if value is True]
        has_more += [not value for _, value in self._named(_IS_LAST) if isinstance(value, bool)]
        # That a page is not truncated need not mean that it is the last.
        if not (self._settings.more or self.link() or self.tokens(sure=True)):
            has_more += [flags.get(str(value).lower()) for _, value in self._named(_IS_CUT)]
        return first_given(*has_more)

    def link(self) -> str | None:
        in_body = (value for _, value in self.next_fields if _is_link(value))
        return next(in_body, None) if self._settings.next else self._links.get("next") or next(in_body, None)

    def tokens(self, sure: bool = False) -> list[tuple[str, Any]]:
        """The names and values of fields that may lead to the next page. With `sure`, only those that say "next"."""
        fields = self.next_fields or ([] if sure else self._named(_MAYBE_NEXT))
        return [(name, it) for name, it in fields if it not in _NOTHING and it is not True and not _is_link(it)]

    @property
    def says_no_next(self) -> bool:
        return bool(self.next_fields or self._links.keys() & {"first", "prev", "previous", "last"})

    @property
    def is_silent(self) -> bool:
        """Whether the reply has no place for a link or a cursor, so that their absence tells nothing."""
        return not (self._links or self.next_fields or self._named(_MAYBE_NEXT) or self.has_unknown_cursor)

    @property
    def echoes_a_place(self) -> bool:
        return any(whole_number(value) is not None for _, value in self._named(_ECHO))

    @property
    def has_a_cursor(self) -> bool:
        return any(value not in _NOTHING for _, value in self._named(_ONLY_FOR_PAGING))

    @property
    def has_compound_next(self) -> bool:
        """A cursor of several values, which we do not know how to send back."""
        values = (value for path, value in self._compound if NEXT.fullmatch(folded(path[-1])))
        return not self.next_fields and any(any(it.values() if isinstance(it, dict) else it) for it in values)

    @property
    def has_unknown_cursor(self) -> bool:
        """Whether a field that we do not know could be a cursor."""
        return any(value not in _NOTHING for _, value in self._named(_LIKE_A_CURSOR))

    def total(self, count: int) -> tuple[int | None, bool]:
        """The number of items in all pages, and whether the field that gives it surely means that."""
        if (sure := first_given(*map(whole_number, self._stated(self._settings.total, _TOTAL)))) is not None:
            return sure, True
        loose = [] if self._settings.total is False else [whole_number(value) for _, value in self._named(_MAYBE_TOTAL)]
        return next((total for total in loose if total and total > count), None), False

    def pages(self, sure: bool) -> int | None:
        """The number of pages. `sure` leaves out names that may mean something else: a book has `pages` too."""
        return first_given(*(whole_number(value) for _, value in self._named(_SURE_PAGES if sure else _PAGES)))

    def page_number(self) -> int | None:
        """The number that the reply gives a page that was asked for without one. That is the first, so 0 or 1."""
        echoes = (whole_number(value) for _, value in self._named(_THIS_PAGE))
        return next((number for number in echoes if number in (0, 1)), None)


def _links(reply: Reply) -> dict[str, str]:
    """The links by their relation, from the `Link` header or a list of links in the body."""
    links: dict[str, str] = {}
    for url, parameters in _LINK.findall(reply.headers.get("link", "")):
        for quoted, bare in _RELATIONS.findall(parameters)[:1]:
            links |= dict.fromkeys((quoted or bare).lower().split(), url)
    listed = first_given(at_path(reply.body, ("links",)), at_path(reply.body, ("link",)))
    for link in listed if isinstance(listed, list) else ():
        if isinstance(link, dict) and _is_link(url := link.get("href") or link.get("url")):
            links.setdefault(str(link.get("rel") or link.get("relation")), url)
    return links


def _members(body: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    for key, value in body.items() if isinstance(body, dict) and len(body) <= 50 else ():
        yield (*path, key), value
        if len(path) < 3:
            yield from _members(value, (*path, key))


def _field(body: Any, dotted: str) -> Any:
    """A dot may also be part of a name, as in `@odata.nextLink`."""
    return first_given(at_path(body, (dotted,)), at_path(body, tuple(dotted.split("."))))


def _is_link(value: object) -> bool:
    # A token in base64 can begin with a slash too, but has no question mark, and seldom only lowercase after it.
    return isinstance(value, str) and bool(re.match(r"https?://|[^?\s]*\?\S*=|/[a-z0-9_.-]+/", value))
