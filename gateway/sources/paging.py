"""Recognises a reply as one page of a list, and works out how to ask for the next. No I/O.

The document tells which arguments move through a list, and the reply tells whether there is more. Neither follows a
standard, so both are known by their usual names. Where they leave doubt, the page says so and is not called the last.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from discovery.names import folded
from gateway.domain.calls import Page
from gateway.domain.failure_signs import reports_failure
from gateway.settings.tools import Paging

T = TypeVar("T")
Path = tuple[str, ...]

_CURSOR = re.compile(
    r"(next|start|page)?(cursor|marker)(mark)?|(next)?(page|paging|pagination|continuation|skip)token|nexttoken"
    r"|continu(e|ation)|(page|start|starting)?after(id)?|scrollid|bookmark|next(page)?(id|key)?|xmscontinuation"
    r"|sinceid|(exclusive)?startkey"
)
_AFTER_AN_ITEM = re.compile(r".*after.*|sinceid|marker")
_NUMBER = re.compile(r"(current)?page(number|num|no|index)?|pagepage|pageablepage|current")
_OFFSET = re.compile(r"(page)?offset|skip(count)?|start(at|index|row|position)|firstresult")
_OFFSET_BESIDE_A_SIZE = re.compile(r"start|from|first")
_SIZE = re.compile(r"(page)?(limit|size|len)|(items|results|hits)?perpage|max(results|items)?|top|take|rows|count")

_ITEMS = ("items", "results", "data", "value", "records", "content", "list", "rows", "entries", "hits", "elements")
_WRAPPERS = {"data", "result", "results", "response", "payload", "embedded"}
_NOT_ITEMS = {"links", "errors", "warnings", "messages", "included", "columns", "sort", "schemas", "facets"}
_NEXT = re.compile(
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
_THIS_PAGE = re.compile(f"number|xpage|{_NUMBER.pattern}")
_SURE_PAGES = re.compile(r"x?(wp)?(total|nb)pages?|lastpage|xpaginationpagecount")
_PAGES = re.compile(f"numpages?|pages|pagecount|{_SURE_PAGES.pattern}")
_ECHO = re.compile(f"{_NUMBER.pattern}|{_OFFSET.pattern}|perpage|pagesize")
_RANGE = re.compile(r"(?!bytes)(?:\w+[ =])?\d+-\d+/(\d+)")
_TOTAL = re.compile(
    r"x?(pagination)?total(count|items|results|elements|records|rows|entries|hits|size)|x(wp)?total|odatacount|numfound"
)
_MAYBE_TOTAL = re.compile(r"total|count")
_LINK = re.compile(r'<([^<>]*)>((?:[^,"<]|"[^"]*")*)')
_RELATIONS = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^;\s]*))', re.IGNORECASE)
_NOTHING = (None, "", 0, "0", -1)


@dataclass(frozen=True)
class Control:
    """An argument that moves through a list. It may lie inside an object, as Spring's `pageable.page` does."""

    path: Path
    schema: Mapping[str, Any] = field(default_factory=dict)

    def value(self, arguments: Mapping[str, Any]) -> Any:
        return _at(arguments, self.path)

    def number(self, arguments: Mapping[str, Any]) -> int | None:
        value = self.value(arguments)
        return _whole(self.schema.get("default") if value is None else value)

    def set(self, arguments: Mapping[str, Any], value: object) -> dict[str, Any]:
        key, *inner = self.path
        value = str(value) if _is(self.schema, "string") else value
        return {**arguments, key: {**(arguments.get(key) or {}), inner[0]: value} if inner else value}


@dataclass(frozen=True)
class Controls:
    """The arguments of one operation that move through its list."""

    cursors: tuple[Control, ...] = ()
    number: Control | None = None
    offset: Control | None = None
    size: Control | None = None

    @property
    def positions(self) -> list[Control]:
        return [*self.cursors, *filter(None, (self.number, self.offset))]


def find_controls(schema: Mapping[str, Any], settings: Paging) -> Controls:
    arguments = list(_arguments(schema))

    def named(pattern: re.Pattern[str]) -> list[Control]:
        return [it for it in arguments if any(pattern.fullmatch(folded(name)) for name in _spellings(it.path))]

    def stated(name: str | None) -> Control | None:
        return next((it for it in arguments if name and folded(name) == folded("".join(it.path))), None)

    size = next(iter(named(_SIZE)), None)
    if settings.names_an_argument:
        cursor = stated(settings.cursor)
        return Controls((cursor,) if cursor else (), stated(settings.page), stated(settings.offset), size)
    offsets = named(_OFFSET) + [it for it in named(_OFFSET_BESIDE_A_SIZE) if size and _is(it.schema, "integer")]
    cursors = [it for it in named(_CURSOR) if it.schema.get("format") not in ("date", "date-time")]
    return Controls(tuple(cursors), next(iter(named(_NUMBER)), None), next(iter(offsets), None), size)


def _arguments(schema: Mapping[str, Any]) -> Iterator[Control]:
    def properties(of: Any) -> Iterator[tuple[str, Mapping[str, Any]]]:
        for name, inner in of.get("properties", {}).items():
            if isinstance(inner, dict):
                yield name, schema.get("$defs", {}).get(inner.get("$ref", "").rpartition("/")[2]) or inner

    for key, outer in properties(schema):
        if "properties" not in outer:
            yield Control((key,), outer)
        elif folded(key).startswith("pag"):
            yield from (Control((key, name), inner) for name, inner in properties(outer))


@dataclass(frozen=True)
class Reply:
    """A successful reply, and the arguments that asked for it."""

    arguments: Mapping[str, Any]
    headers: Mapping[str, str]
    body: Any
    by_link: bool = False
    """It was reached by the link in an earlier page, so its arguments do not say where it stands."""


def find_page(reply: Reply, controls: Controls, settings: Paging) -> Page | None:
    """None if the reply holds no list."""
    path = tuple(settings.items.split(".")) if settings.items else _items_path(reply.body)
    items = None if path is None else _at(reply.body, path)
    if not isinstance(items, list):
        # Many services leave an empty list out.
        if items is not None or not (controls.positions or settings.items) or _has_a_list(reply.body):
            return None
        if any(isinstance(value, dict) and "id" in value for value in (reply.body or {}).values()):
            return None  # Records that are keyed by their ids.
        path, items = None, []
    if not items and reports_failure(reply.body):
        return Page(path, 0, is_error=True)
    signs = _Signs(reply, settings)
    at_start = not reply.by_link and all(it.value(reply.arguments) in (None, "", 0) for it in controls.positions)
    total, is_sure = signs.total(len(items))
    # Beside a list that cannot be paged, `total` is as likely to be a sum of money.
    counts = is_sure or controls.positions or controls.size or signs.next_fields or signs.echoes_a_place
    page = Page(path, len(items), total if at_start and counts else None, is_sure)
    return _with_next(page, items, reply, signs, controls, settings, at_start)


def _with_next(
    page: Page, items: list[Any], reply: Reply, signs: "_Signs", on: Controls, settings: Paging, at_start: bool
) -> Page:
    arguments, more = reply.arguments, signs.more()
    if more is False:
        return page
    if (link := signs.link()) and not settings.names_an_argument:
        return replace(page, more=True, link=link)
    for name, token in signs.tokens():
        if control := _control_for(name, token, on):
            # Some services end a list by giving the same cursor back with nothing.
            ended = not items and not more and token == control.value(arguments)
            return page if ended else replace(page, more=True, arguments=control.set(arguments, token))
    more = more or bool(link or signs.tokens(sure=True))
    by_cursor = any(control.value(arguments) for control in on.cursors)
    after = _after_the_last(items, arguments, on) if more or signs.is_silent else None
    if not more and (signs.says_no_next or reply.by_link or (by_cursor and not after) or not items):
        return replace(page, more=None) if signs.has_compound_next else page
    is_counted = not more and page.total_is_sure and page.total == page.count
    if is_counted and on.size and (on.size.number(arguments) or 0) > page.count:
        return page
    pages = signs.pages(sure=on.number is None) or 0
    known: bool | None = True if more or (page.total or 0) > page.count or (at_start and pages > 1) else None
    if is_counted and not known:
        known = False
    if on.offset and items and not (on.number and on.number.value(arguments) is not None):
        return replace(
            page, more=known, arguments=on.offset.set(arguments, (on.offset.number(arguments) or 0) + len(items))
        )
    if on.number and items:
        number = _first(on.number.number(arguments), settings.first_page, signs.page_number())
        if not more and number and number == pages:
            return page
        # Where the count may begin at 0, the page before `pages` may be the last.
        if number is not None and number + (1 not in (settings.first_page, on.number.number({}))) < pages:
            known = True
        following = on.number.set(arguments, 1 if number is None else number + 1)
        return replace(page, more=known, arguments=following, may_repeat=number is None)
    if after:
        return replace(page, more=known, arguments=after)
    is_full = on.size is not None and on.size.number(arguments) == len(items)
    in_doubt = signs.unread if on.cursors else is_full or signs.has_a_cursor
    return replace(page, more=known) if known or in_doubt or signs.has_compound_next else page


def _after_the_last(items: list[Any], arguments: Mapping[str, Any], on: Controls) -> dict[str, Any] | None:
    """For a list that is paged by the id of its last item."""
    control = next((it for it in on.cursors if _AFTER_AN_ITEM.fullmatch(folded(it.path[-1]))), None)
    last = _at(items[-1], ("id",)) if items else None
    return control.set(arguments, last) if control and last is not None else None


def _control_for(field_name: str, token: object, on: Controls) -> Control | None:
    """The argument that a token belongs in: `next_page_token` goes in `page_token`."""
    for control in on.positions:
        if folded(control.path[-1]) in (field_name, field_name.removeprefix("x").removeprefix("next")):
            return control
    if on.cursors:
        return on.cursors[0]
    return (on.number or on.offset) if _NEXT.fullmatch(field_name) and _whole(token) is not None else None


class _Signs:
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
        self._fields = [(folded(name), value) for path, value in fields for name in _spellings(path)]
        self._links = _links(reply)
        self.next_fields = [("next", _field(reply.body, settings.next))] if settings.next else self._named(_NEXT)

    def _named(self, pattern: re.Pattern[str]) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in self._fields if pattern.fullmatch(name)]

    def _stated(self, path: str | bool | None, pattern: re.Pattern[str]) -> list[Any]:
        if isinstance(path, str):
            return [_field(self._body, path)]
        return [] if path is False else [value for _, value in self._named(pattern)]

    def more(self) -> bool | None:
        flags = {"true": True, "false": False}
        has_more = [flags.get(str(value).lower()) for value in self._stated(self._settings.more, _HAS_MORE)]
        has_more += [True for _, value in self.next_fields if value is True]
        has_more += [not value for _, value in self._named(_IS_LAST) if isinstance(value, bool)]
        # That a page is not truncated need not mean that it is the last.
        if not (self._settings.more or self.link() or self.tokens(sure=True)):
            has_more += [flags.get(str(value).lower()) for _, value in self._named(_IS_CUT)]
        return _first(*has_more)

    def link(self) -> str | None:
        in_body = (value for _, value in self.next_fields if _is_link(value))
        return next(in_body, None) if self._settings.next else self._links.get("next") or next(in_body, None)

    def tokens(self, sure: bool = False) -> list[tuple[str, Any]]:
        fields = self.next_fields or ([] if sure else self._named(_MAYBE_NEXT))
        return [(name, it) for name, it in fields if it not in _NOTHING and it is not True and not _is_link(it)]

    @property
    def says_no_next(self) -> bool:
        return bool(self.next_fields or self._links.keys() & {"first", "prev", "previous", "last"})

    @property
    def is_silent(self) -> bool:
        """Whether it has no place for a link or a cursor, so that their absence tells nothing."""
        return not (self._links or self.next_fields or self._named(_MAYBE_NEXT) or self.unread)

    @property
    def echoes_a_place(self) -> bool:
        return any(_whole(value) is not None for _, value in self._named(_ECHO))

    @property
    def has_a_cursor(self) -> bool:
        return any(value not in _NOTHING for _, value in self._named(_ONLY_FOR_PAGING))

    @property
    def has_compound_next(self) -> bool:
        """A cursor of several values, which we do not know how to send back."""
        values = (value for path, value in self._compound if _NEXT.fullmatch(folded(path[-1])))
        return not self.next_fields and any(any(it.values() if isinstance(it, dict) else it) for it in values)

    @property
    def unread(self) -> bool:
        """Whether a field that we do not know could be a cursor."""
        return any(value not in _NOTHING for _, value in self._named(_LIKE_A_CURSOR))

    def total(self, count: int) -> tuple[int | None, bool]:
        """And whether it surely counts the items of all pages."""
        if (sure := _first(*map(_whole, self._stated(self._settings.total, _TOTAL)))) is not None:
            return sure, True
        loose = [] if self._settings.total is False else [_whole(value) for _, value in self._named(_MAYBE_TOTAL)]
        return next((total for total in loose if total and total > count), None), False

    def pages(self, sure: bool) -> int | None:
        """A book has `pages` too."""
        return _first(*(_whole(value) for _, value in self._named(_SURE_PAGES if sure else _PAGES)))

    def page_number(self) -> int | None:
        """Only a first page is asked for with no number, and that is 0 or 1."""
        echoes = (_whole(value) for _, value in self._named(_THIS_PAGE))
        return next((number for number in echoes if number in (0, 1)), None)


def _links(reply: Reply) -> dict[str, str]:
    """By relation, from the `Link` header or a list of links in the body."""
    links: dict[str, str] = {}
    for url, parameters in _LINK.findall(reply.headers.get("link", "")):
        for quoted, bare in _RELATIONS.findall(parameters)[:1]:
            links |= dict.fromkeys((quoted or bare).lower().split(), url)
    listed = _first(_at(reply.body, ("links",)), _at(reply.body, ("link",)))
    for link in listed if isinstance(listed, list) else ():
        if isinstance(link, dict) and _is_link(url := link.get("href") or link.get("url")):
            links.setdefault(str(link.get("rel") or link.get("relation")), url)
    return links


def _items_path(body: Any, depth: int = 0) -> Path | None:
    if isinstance(body, list):
        return ()
    if not isinstance(body, dict) or depth > 2:
        return None
    names = {key: folded(key) for key, value in body.items() if isinstance(value, dict | list)}
    parts = {key: body[key] for key, name in names.items() if name not in _NOT_ITEMS}
    lists: list[Path] = [(key,) for key, value in parts.items() if isinstance(value, list)]
    if usual := [path for name in _ITEMS for path in lists if names[path[0]] == name]:
        return usual[0]
    inner = [(key, *path) for key, value in parts.items() if (path := _items_path(value, depth + 1)) is not None]
    inner = [path for path in inner if len(path) > 1]
    wrapped = [path for path in inner if names[path[0]] in _WRAPPERS]
    # What is a side note in most replies is the list itself in some, as `messages` is in a mailbox.
    aside = [(key,) for key, value in body.items() if key not in parts and _has_records(value) and not _is_note(value)]
    chosen = (
        [path for path in lists + wrapped if _has_records(_at(body, path))]
        or wrapped
        or [path for path in aside if names[path[0]] == "messages"]
        or lists
        or inner
        or aside
    )
    return chosen[0] if len(chosen) == 1 else None


def _has_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_note(records: Any) -> bool:
    return "id" not in records[0] and bool(records[0].keys() & {"rel", "relation", "code", "message", "severity"})


def _has_a_list(body: Any) -> bool:
    """Text counts: it may be a list in a format that we do not read."""
    if not isinstance(body, dict):
        return bool(body)
    return any(
        _has_records(it) and not _is_note(it) if key in _NOT_ITEMS else _has_a_list(it)
        for key, it in body.items()
        if isinstance(it, dict | list)
    )


def _members(body: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    for key, value in body.items() if isinstance(body, dict) and len(body) <= 50 else ():
        yield (*path, key), value
        if len(path) < 3:
            yield from _members(value, (*path, key))


def _spellings(path: Path) -> set[str]:
    """Both `next: {href: ...}` and `meta: {next_href: ...}` spell "next href"."""
    return {path[-1], "".join(path[-2:])}


def _at(value: Any, path: Path) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _field(body: Any, dotted: str) -> Any:
    """A dot may also be part of a name, as in `@odata.nextLink`."""
    return _first(_at(body, (dotted,)), _at(body, tuple(dotted.split("."))))


def _first(*values: T | None) -> T | None:
    return next((value for value in values if value is not None), None)


def _whole(value: object) -> int | None:
    return int(str(value)) if re.fullmatch(r"[0-9]{1,18}", str(value)) else None


def _is(schema: Mapping[str, Any], kind: str) -> bool:
    return kind in schema.get("type", ()) or any(_is(branch, kind) for branch in schema.get("anyOf", ()))


def _is_link(value: object) -> bool:
    # A token in base64 can begin with a slash too, but has no question mark, and seldom only lowercase after it.
    return isinstance(value, str) and bool(re.match(r"https?://|[^?\s]*\?\S*=|/[a-z0-9_.-]+/", value))
