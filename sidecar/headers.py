"""The plain X-Agent-* headers: dropping those that came in, and writing the verified ones."""

import re
from collections.abc import Iterable
from urllib.parse import quote

from sidecar.context import AgentContext
from sidecar.token import FORWARDED_HEADER, HEADER

RawHeaders = list[tuple[bytes, bytes]]

# Marks a reply that the sidecar made or replayed. Its value says why.
SIDECAR_HEADER = b"x-agent-sidecar"

_SEPARATOR = re.compile(r"[^a-z0-9]")


def signed_text(raw: bytes) -> str:
    """Bytes of a request's head as the text that a token binds. Those that are not UTF-8 survive the round trip."""
    return raw.decode(errors="surrogateescape")


def fold_name(name: str) -> str:
    """One spelling for all the names that CGI-style servers read as the same header."""
    return _SEPARATOR.sub("-", name.lower())


def names_identity(name: str) -> bool:
    return fold_name(name).startswith("x-agent-")


def without_identity(headers: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    return [pair for pair in headers if not names_identity(pair[0].decode("latin-1"))]


def identity_headers(context: AgentContext) -> RawHeaders:
    single = {
        b"x-agent-forwarded-by": context.forwarded_by,
        b"x-agent-user": context.user,
        b"x-agent-tenant": context.tenant,
        b"x-agent-id": context.agent,
        b"x-agent-conversation": context.conversation,
        b"x-agent-tool": context.tool,
        b"x-agent-trace": context.trace,
        b"x-agent-approved-by": context.approved_by["sub"] if context.approved_by else None,
    }
    headers = [(name, _encode(value)) for name, value in single.items() if value is not None]
    if context.token:
        name = HEADER if context.forwarded_by is None else FORWARDED_HEADER
        headers.append((name.lower().encode(), context.token.encode()))
    if context.roles:
        headers.append((b"x-agent-roles", b",".join(map(_encode, context.roles))))
    return headers


def _encode(value: str) -> bytes:
    return quote(value, safe="", errors="surrogatepass").encode()
