"""Which headers cross the proxy, and how they are written. No I/O."""

from collections.abc import Iterable

from starlette.types import Scope

from sidecar.context import AgentContext
from sidecar.headers import SIDECAR_HEADER, RawHeaders, signed_text

_HOP_BY_HOP = frozenset(
    {
        b"connection",
        b"keep-alive",
        b"proxy-authenticate",
        b"proxy-authorization",
        b"proxy-connection",
        b"te",
        b"trailer",
        b"transfer-encoding",
        b"upgrade",
    }
)
_NOT_RELAYED = _HOP_BY_HOP | {SIDECAR_HEADER}
_FORWARDED_FOR = b"x-forwarded-for"
_ADDRESS_AND_FRAMING = frozenset({b"host", b"content-length"})


def request_headers(scope: Scope, context: AgentContext | None, default_host: bytes) -> RawHeaders:
    """The headers to send to the service. Names must be in lower case, as uvicorn gives them."""
    headers: RawHeaders = scope["headers"]
    names = dict(headers)
    named = _named_by_connection(headers) if b"connection" in names else ()
    dropped = _HOP_BY_HOP.union(name for name in named if not _is_verified(name, context)) if named else _HOP_BY_HOP
    kept = [pair for pair in headers if pair[0] not in dropped]
    if b"host" not in names:
        kept.insert(0, (b"host", default_host))
    if not scope.get("client"):
        return kept
    hops = []
    if _FORWARDED_FOR in names:
        hops = [value for name, value in kept if name == _FORWARDED_FOR]
        kept = [pair for pair in kept if pair[0] != _FORWARDED_FOR]
    return [*kept, (_FORWARDED_FOR, b", ".join([*hops, scope["client"][0].encode()]))]


def written_head(method: str, target: bytes, headers: RawHeaders, *, chunked: bool, closing: bool) -> bytes:
    lines = [b"%b %b HTTP/1.1" % (method.encode(), target), *map(b": ".join, headers)]
    if chunked:
        lines.append(b"transfer-encoding: chunked")
    if closing:
        lines.append(b"connection: close")
    head = b"\r\n".join(lines)
    if not head.count(b"\r") == head.count(b"\n") == len(lines) - 1:
        raise ValueError("a header or the target holds a line break")
    return head + b"\r\n\r\n"


def reply_headers(raw: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    headers = [(name.lower(), value) for name, value in raw]
    named = _named_by_connection(headers)
    return [pair for pair in headers if pair[0] not in _NOT_RELAYED and pair[0] not in named]


def _named_by_connection(headers: RawHeaders) -> set[bytes]:
    named = {word.strip().lower() for name, value in headers if name == b"connection" for word in value.split(b",")}
    return named - _ADDRESS_AND_FRAMING


def _is_verified(name: bytes, context: AgentContext | None) -> bool:
    """`Connection` is not signed, so naming a signed or verified header in it must not remove that header."""
    if context is None:
        return False
    signed = context.claims.get("headers_sha256") or {}
    return name.startswith(b"x-agent-") or name == b"cookie" or signed_text(name) in signed
