"""Which redirects, paging links and addresses of jobs a read follows. No I/O.

Each request is signed and carries credentials, so none may lead past the policy.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from urllib.parse import quote, unquote, unquote_plus, urljoin, urlsplit

import discovery
from discovery.paths import has_dot_segment
from discovery.servers import encode_path, same_origin
from gateway.sources import redaction

STATUSES = (301, 302, 303, 307, 308)
MOST = 5


class NotFollowed(Exception):
    """The message goes on from "a redirect that was not followed because"."""


def follow(
    request: discovery.Request,
    status: int,
    location: str,
    operation: discovery.Tool,
    open_reads: Iterable[discovery.Tool],
    query_credentials: Collection[str],
) -> discovery.Request:
    """The next request. `open_reads` are the operations that the caller may read without any further policy."""
    if status == 303 and request.method not in ("GET", "HEAD"):
        headers = tuple(pair for pair in request.headers if pair[0].lower() != "content-type")
        request = replace(request, method="GET", headers=headers, body=b"")
    elif status in (301, 302) and request.body:
        raise NotFollowed("it does not say whether the request's body goes along")
    path, query = _destination(request.url, location)
    # The credentials are added again, last, where they go unsigned.
    pairs = [pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in query_credentials]
    query = "&".join(pairs)
    stays = same_path(path, request.target)
    if operation.bound and not (stays and _decoded(query) == _decoded(request.target.partition("?")[2])):
        raise NotFollowed("it might drop or change an argument that is bound to the caller")
    if not stays:
        _check_path(path, operation, (it for it in open_reads if it.method == request.method))
    return _at(request, path, query)


def next_page(first: discovery.Request, link: str, operation: discovery.Tool) -> discovery.Request:
    """The request for a linked page. It keeps the bound arguments of the first."""

    def is_bound(pair: str) -> bool:
        name = unquote_plus(pair.partition("=")[0])
        return not operation.bound.isdisjoint({name, operation.aliases.get(name), *re.split(r"[\[\].]", name)})

    path, query = _destination(first.url, link)
    if not same_path(path, first.target):
        if operation.bound:
            raise NotFollowed("it might drop or change an argument that is bound to the caller")
        _check_path(path, operation, [operation])
    pairs = [pair for pair in _without_keys(query) if not is_bound(pair)]
    return _at(first, path, "&".join([*pairs, *filter(is_bound, first.target.partition("?")[2].split("&"))]))


def job_status(
    first: discovery.Request, link: str, operation: discovery.Tool, open_reads: Iterable[discovery.Tool]
) -> discovery.Request:
    """The request for a job's status. It keeps the first request's headers, except those about its body."""
    path, query = _destination(first.url, link)
    _check_path(path, operation, (it for it in open_reads if it.method == "GET"))
    headers = tuple(pair for pair in first.headers if not pair[0].lower().startswith(("content-", "if-")))
    return _at(replace(first, method="GET", headers=headers, body=b""), path, "&".join(_without_keys(query)))


def _without_keys(query: str) -> list[str]:
    """A key that the service echoed was taken out of its reply. It is added again when the request is sent."""
    return [pair for pair in query.split("&") if pair and redaction.MARK not in unquote(pair)]


def _at(request: discovery.Request, path: str, query: str) -> discovery.Request:
    target = f"{path}?{query}" if query else path
    return replace(request, url=request.url.removesuffix(request.target) + target, target=target)


def same_path(*targets: str) -> bool:
    """A final slash makes no other operation."""
    return len({unquote(target.partition("?")[0]).rstrip("/") for target in targets}) == 1


def _destination(url: str, location: str) -> tuple[str, str]:
    try:
        parts = urlsplit(urljoin(url, location.strip()))
        if same_origin(parts, urlsplit(url)):
            return encode_path(parts.path or "/"), quote(parts.query, safe="/?%:@!$&'()*+,;=", errors="replace")
    except ValueError:
        raise NotFollowed("its address is malformed") from None
    raise NotFollowed("it leads to another host, port or scheme")


def _check_path(path: str, operation: discovery.Tool, permitted: Iterable[discovery.Tool]) -> None:
    base = urlsplit(operation.base_url or "").path
    if has_dot_segment(path) or not f"{path}/".startswith(f"{base}/"):
        raise NotFollowed("it leads outside the service's address")
    if operation.matches_path_outside(path.removeprefix(base), permitted):
        raise NotFollowed("it leads to an operation with a policy of its own")


def _decoded(query: str) -> list[str]:
    return sorted(map(unquote_plus, query.split("&")))
