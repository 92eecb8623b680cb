"""Puts a reply's items and signs together with the operation's controls, as a `Page`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from discovery.names import folded
from discovery.signatures import Signature
from gateway.domain.calls import Page
from gateway.domain.failure_signs import reports_failure
from gateway.settings.tools import Paging
from gateway.sources.paging.controls import Control, Controls, find_controls
from gateway.sources.paging.items import has_a_list, items_path
from gateway.sources.paging.signs import NEXT, Reply, Signs
from gateway.sources.paging.values import at_path, first_given, whole_number

_AFTER_AN_ITEM = re.compile(r".*after.*|sinceid|marker")


@dataclass
class Pager:
    """Finds the pages in one tool's replies, and looks through its arguments only once for each setting."""

    signature: Signature
    _controls: dict[Paging, Controls] = field(default_factory=dict)

    def page(self, reply: Reply, settings: Paging) -> Page | None:
        if settings not in self._controls:
            self._controls[settings] = find_controls(self.signature.schema, settings)
        return find_page(reply, self._controls[settings], settings)


def find_page(reply: Reply, controls: Controls, settings: Paging) -> Page | None:
    """None if the reply holds no list."""
    path = tuple(settings.items.split(".")) if settings.items else items_path(reply.body)
    items = None if path is None else at_path(reply.body, path)
    if not isinstance(items, list):
        # Many services leave an empty list out.
        if items is not None or not (controls.positions or settings.items) or has_a_list(reply.body):
            return None
        if any(isinstance(value, dict) and "id" in value for value in (reply.body or {}).values()):
            return None  # Records that are keyed by their ids.
        path, items = None, []
    if not items and reports_failure(reply.body):
        return Page(path, 0, is_error=True)
    signs = Signs(reply, settings)
    at_start = not reply.by_link and all(it.value(reply.arguments) in (None, "", 0) for it in controls.positions)
    total, is_sure = signs.total(len(items))
    # Beside a list that cannot be paged, `total` is as likely to be a sum of money.
    counts = is_sure or controls.positions or controls.size or signs.next_fields or signs.echoes_a_place
    page = Page(path, len(items), total if at_start and counts else None, is_sure)
    return _Successor(page, items, reply, signs, controls, settings, at_start).find()


@dataclass(frozen=True)
class _Successor:
    """Works out whether another page follows `page`, and how to ask for it.

    The methods return `page` itself if it is the last. In any other, `more` is None where that is in doubt.
    """

    page: Page
    items: list[Any]
    reply: Reply
    signs: Signs
    controls: Controls
    settings: Paging
    at_start: bool
    """Whether the call asked for the first page."""

    def find(self) -> Page:
        """By the reply's link or token if it has one that can be used, and otherwise by position."""
        page, signs, arguments = self.page, self.signs, self.reply.arguments
        says_more = signs.more()
        if says_more is False:
            return page
        if (link := signs.link()) and not self.settings.names_an_argument:
            return replace(page, more=True, link=link)
        for name, token in signs.tokens():
            if control := _control_for(name, token, self.controls):
                # Some services end a list by giving the same cursor back with nothing.
                ended = not self.items and not says_more and token == control.value(arguments)
                return page if ended else replace(page, more=True, arguments=control.set(arguments, token))
        return self._by_position(says_more=bool(says_more or link or signs.tokens(sure=True)))

    def _by_position(self, says_more: bool) -> Page:
        """By an offset, a page number or the id of the last item."""
        page, signs, controls, arguments = self.page, self.signs, self.controls, self.reply.arguments
        after = _after_the_last(self.items, arguments, controls) if says_more or signs.is_silent else None
        lacks_cursor = any(control.value(arguments) for control in controls.cursors) and not after
        if not says_more and (signs.says_no_next or self.reply.by_link or lacks_cursor or not self.items):
            return replace(page, more=None) if signs.has_compound_next else page
        size = controls.size.number(arguments) if controls.size else None
        has_all = not says_more and page.total_is_sure and page.total == page.count
        if has_all and (size or 0) > page.count:
            return page
        pages = signs.pages(sure=controls.number is None) or 0
        more = False if has_all else None
        if says_more or (page.total or 0) > page.count or (self.at_start and pages > 1):
            more = True
        asked_by_number = controls.number and controls.number.value(arguments) is not None
        if controls.offset and self.items and not asked_by_number:
            offset = (controls.offset.number(arguments) or 0) + page.count
            return replace(page, more=more, arguments=controls.offset.set(arguments, offset))
        if controls.number and self.items:
            return self._by_number(controls.number, pages, says_more, more)
        if after:
            return replace(page, more=more, arguments=after)
        # No argument leads on, so all that is left to tell is whether the list may be incomplete.
        in_doubt = signs.has_unknown_cursor if controls.cursors else size == page.count or signs.has_a_cursor
        return replace(page, more=more) if more or in_doubt or signs.has_compound_next else page

    def _by_number(self, control: Control, pages: int, says_more: bool, more: bool | None) -> Page:
        arguments, first_page = self.reply.arguments, self.settings.first_page
        number = first_given(control.number(arguments), first_page, self.signs.page_number())
        if number is None:
            # The count may begin at 1, in which case this asks for the same page again.
            return replace(self.page, more=more, arguments=control.set(arguments, 1), may_repeat=True)
        if not says_more and number and number == pages:
            return self.page
        # Where the count may begin at 0, the page before `pages` may be the last.
        counts_from_one = 1 in (first_page, control.number({}))
        if number < (pages if counts_from_one else pages - 1):
            more = True
        return replace(self.page, more=more, arguments=control.set(arguments, number + 1))


def _after_the_last(items: list[Any], arguments: Mapping[str, Any], controls: Controls) -> dict[str, Any] | None:
    """The next arguments of a list that is paged by the id of its last item."""
    control = next((it for it in controls.cursors if _AFTER_AN_ITEM.fullmatch(folded(it.path[-1]))), None)
    last = at_path(items[-1], ("id",)) if items else None
    return control.set(arguments, last) if control and last is not None else None


def _control_for(field_name: str, token: object, controls: Controls) -> Control | None:
    """The argument that a token belongs in: `next_page_token` goes in `page_token`."""
    for control in controls.positions:
        if folded(control.path[-1]) in (field_name, field_name.removeprefix("x").removeprefix("next")):
            return control
    if controls.cursors:
        return controls.cursors[0]
    return (
        (controls.number or controls.offset) if NEXT.fullmatch(field_name) and whole_number(token) is not None else None
    )
