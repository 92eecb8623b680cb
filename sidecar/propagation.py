"""Passing the context on: to other threads, into log records, and to the next service."""

import contextvars
import functools
import logging
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from sidecar.admission import listed
from sidecar.context import current_context
from sidecar.token import FORWARDED_HEADER

if TYPE_CHECKING:
    import httpx

P = ParamSpec("P")
T = TypeVar("T")


def carry_context(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, made to see the context of this moment in whichever thread calls it."""
    captured = contextvars.copy_context()

    @functools.wraps(function)
    def carried(*arguments: P.args, **options: P.kwargs) -> T:
        # A copy for each call, since only one thread at a time can be inside a context.
        return captured.copy().run(function, *arguments, **options)

    return carried


class ContextFilter(logging.Filter):
    """Gives each record `trace`, `agent` and `tool`, which are "-" where there is none."""

    def filter(self, record: logging.LogRecord) -> bool:
        context = current_context()
        for name in ("trace", "agent", "tool"):
            if not hasattr(record, name):
                value = getattr(context, name, None) or "-"
                setattr(record, name, value if value.isprintable() else repr(value))
        return True


class _Done:
    """An awaitable that does nothing. httpx's async client awaits a hook's result, and its sync client ignores it."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def forward_context(origins: Iterable[str]) -> Callable[["httpx.Request"], Awaitable[None]]:
    """An httpx request hook that sends the current context to those origins, and to no other."""
    import httpx

    allowed = set()
    for origin in listed(origins):
        url = httpx.URL(origin)
        if url.scheme not in ("http", "https") or not url.host or url.raw_path != b"/" or url.userinfo:
            raise ValueError("an origin is a scheme, a host and perhaps a port, such as https://billing:8443")
        allowed.add((url.scheme, url.host, url.port))

    def hook(request: httpx.Request) -> Awaitable[None]:
        # httpx copies headers to a redirect, so remove the token first: the new origin may not be listed.
        request.headers.pop(FORWARDED_HEADER, None)
        context, url = current_context(), request.url
        if context and context.token and (url.scheme, url.host, url.port) in allowed:
            request.headers[FORWARDED_HEADER] = context.token
        return _Done()

    return hook
