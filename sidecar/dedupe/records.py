"""The values kept for an Idempotency-Key, and the interface of their stores. No I/O."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Protocol, Self

from sidecar.binding import RequestHead
from sidecar.context import AgentContext
from sidecar.headers import RawHeaders
from sidecar.token import digest, header_digests, join_target

_KEY_HEADER = "idempotency-key"
_NOT_PAYLOAD = frozenset({_KEY_HEADER, "traceparent", "tracestate", "baggage", "x-request-id", "x-trace-id"})


@dataclass(frozen=True)
class Attempt:
    """One request that carries an Idempotency-Key. `key` and `payload` are digests."""

    key: str
    payload: str
    id: str = field(default_factory=lambda: secrets.token_hex(16))


@dataclass(frozen=True)
class Record:
    """What an earlier attempt left. With no reply and nobody at work on it, its outcome is unknown."""

    payload: str
    reply: bytes | None
    in_flight: bool


@dataclass(frozen=True)
class StoredReply:
    """The service's reply to the first request with a key, which every repeat gets too."""

    status: int
    headers: RawHeaders
    body: bytes

    def pack(self) -> bytes:
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self.headers]
        return json.dumps([self.status, headers]).encode() + b"\n" + self.body

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        head, _, body = packed.partition(b"\n")
        status, headers = json.loads(head)
        return cls(status, [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers], body)


class RecordStore(Protocol):
    """Keeps a record for each key, which only the attempt that took it can change. Async methods raise StoreDown."""

    async def take(self, attempt: Attempt) -> Record | None:
        """Durably take the key and return None, or return the record that holds it."""

    async def finish(self, attempt: Attempt, reply: bytes | None) -> None:
        """End the attempt, with None if its outcome is unknown. The key's expiry counts from now."""

    async def free(self, attempt: Attempt) -> None:
        """Forget the key, since nothing was sent."""

    async def check(self) -> None:
        """Raises StoreDown unless a key could be taken now."""

    async def sweep(self) -> bool:
        """Remove a few expired keys. False once there are none to remove."""

    def release(self, attempt: Attempt) -> None:
        """Stop showing the attempt as alive, just as the death of this process would."""


def idempotency_key(head: RequestHead) -> str:
    # The IETF draft puts the key in quotes, and most clients do not.
    return ",".join(value.strip('" \t') for name, value in head.headers if name.lower() == _KEY_HEADER)


def attempt_for(audience: str, context: AgentContext, head: RequestHead, body: bytes) -> Attempt:
    claims = context.claims
    if context.forwarded_by is None:
        target, body_digest, headers = claims["target"], claims["body_sha256"], claims["headers_sha256"]
    else:
        # A forwarded token describes the first hop's request, not this one.
        target, body_digest = join_target(head.path, head.query), digest(body)
        headers = header_digests(pair for pair in head.headers if pair[0].lower() == "content-type")
    arguments = {name: value for name, value in headers.items() if name not in _NOT_PAYLOAD}
    return Attempt(
        key=_digest_of(audience, context.forwarded_by, context.tenant, context.user, idempotency_key(head)),
        payload=_digest_of(head.method, target, body_digest, arguments),
    )


def _digest_of(*parts: object) -> str:
    return digest(json.dumps(parts, sort_keys=True).encode())
