"""Which headers cross the proxy. No I/O."""

from collections.abc import Iterable

from starlette.types import Scope

from sidecar.context import AgentContext
from sidecar.headers import MARK, RawHeaders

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
_ADDRESS_AND_FRAMING = frozenset({b"host", b"content-length"})


def request_headers(scope: Scope, context: AgentContext | None) -> list[tuple[str, str]]:
    headers = [(name.lower(), value) for name, value in scope["headers"]]
    dropped = _HOP_BY_HOP | {name for name in _named_by_connection(headers) if not _is_verified(name, context)}
    kept = [(name.decode(), text(value)) for name, value in headers if name not in dropped]
    if not scope.get("client"):
        return kept
    hops = [value for name, value in kept if name == "x-forwarded-for"]
    others = [pair for pair in kept if pair[0] != "x-forwarded-for"]
    return [*others, ("x-forwarded-for", ", ".join([*hops, scope["client"][0]]))]


def reply_headers(raw: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    headers = [(name.lower(), value) for name, value in raw]
    dropped = _HOP_BY_HOP | _named_by_connection(headers) | {MARK}
    return [pair for pair in headers if pair[0] not in dropped]


def text(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def _named_by_connection(headers: RawHeaders) -> set[bytes]:
    named = {word.strip().lower() for name, value in headers if name == b"connection" for word in value.split(b",")}
    return named - _ADDRESS_AND_FRAMING


def _is_verified(name: bytes, context: AgentContext | None) -> bool:
    """`Connection` is not signed, so it must have no say over a header that is."""
    if context is None:
        return False
    signed = context.claims.get("headers_sha256") or {}
    return name.startswith(b"x-agent-") or name == b"cookie" or text(name) in signed
