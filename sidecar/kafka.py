"""Verifies the X-Agent-Context header of a Kafka record. It works with any Kafka library, and imports none."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

from sidecar.binding import check_body
from sidecar.blocking import run_blocking
from sidecar.context import AgentContext
from sidecar.keys import KeyCache
from sidecar.refusal import Refusal
from sidecar.token import DEFAULT_ISSUER, HEADER, digest
from sidecar.used_tokens import UsedTokens, choose_used_tokens
from sidecar.verifier import CLOCK_SKEW_SECONDS, Verifier, check_start

__all__ = ["RecordVerifier", "Refusal"]

# No HTTP method can hold a colon, so a record's token fits no request.
_METHOD = "kafka:send"
# After a crash, the gateway may send a call to an `idempotent` service again for this long.
_RESEND_SECONDS = 3600

Headers = Iterable[tuple[str, bytes | None]]


def record_claims(topic: str, key: bytes | None, value: bytes, headers: Sequence[tuple[str, bytes]]) -> dict[str, Any]:
    """The claims that tie a token to one record. All of `headers` are bound."""
    return {
        "method": _METHOD,
        "target": topic,
        "key_sha256": _key_digest(key),
        "body_sha256": digest(value),
        "headers_sha256": {name: digest(content) for name, content in headers},
    }


class RecordVerifier:
    """Admits each call's record once, for `max_age` seconds from its signing. See docs/topics/kafka.md."""

    def __init__(
        self,
        *,
        audience: str,
        jwks_url: str,
        issuer: str = DEFAULT_ISSUER,
        max_age: float = 15 * 60,
        require_approval: bool = False,
        used_tokens: UsedTokens | None = None,
        redis: str | None = None,
    ) -> None:
        used_tokens = choose_used_tokens(used_tokens, redis)
        self._verifier = Verifier(audience=audience, issuer=issuer, keys=KeyCache(jwks_url), used_tokens=used_tokens)
        self._audience, self._max_age, self._used = audience, max_age, used_tokens
        self._require_approval = require_approval

    async def verify(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Headers | None,
        appended_at: float | None = None,
    ) -> AgentContext:
        """Use up the record, or raise Refusal. `appended_at` is the broker's own time for it, in Unix seconds."""
        received = [(name, content or b"") for name, content in headers or ()]
        token = _token(received)
        claims = await self._verifier.issued_claims(token, (self._audience,))
        check_start(claims)
        _check_record(claims, topic, key, value, received)
        context = AgentContext.from_claims(claims, token)
        if self._require_approval and context.approved_by is None:
            raise Refusal("approval_required", "This service takes a record only if someone has approved it.")
        if appended_at is not None and appended_at >= claims["exp"] + CLOCK_SKEW_SECONDS:
            raise Refusal("expired", "The record reached the broker after its token had expired.")
        # The call is used up, and not the token, since each attempt at a call has a token of its own.
        once = f"{self._audience}:{context.call or claims['jti']}"
        too_old_at = claims["iat"] + self._max_age + CLOCK_SKEW_SECONDS
        if not await self._used.claim(once, too_old_at + _RESEND_SECONDS):
            raise Refusal("replayed", "A record of this call has been read before.")
        # The time is checked last, so that the record of a use cannot lapse between the two checks.
        if time.time() >= too_old_at:
            raise Refusal("expired", f"The record was signed more than {self._max_age:g} seconds ago.")
        return context

    def verify_blocking(
        self,
        topic: str,
        key: bytes | None,
        value: bytes | None,
        headers: Headers | None,
        appended_at: float | None = None,
    ) -> AgentContext:
        """As `verify`, for a consumer with no event loop."""
        return run_blocking(self.verify(topic, key, value, headers, appended_at))


def _key_digest(key: bytes | None) -> str | None:
    return None if key is None else digest(key)


def _token(headers: Sequence[tuple[str, bytes]]) -> str:
    tokens = [content for name, content in headers if name.lower() == HEADER.lower()]
    if not tokens:
        raise Refusal("missing_token", f"The record has no {HEADER} header.")
    if len(tokens) > 1:
        raise Refusal("malformed_token", f"The record has more than one {HEADER} header.")
    return tokens[0].decode(errors="replace")


def _check_record(
    claims: dict[str, Any], topic: str, key: bytes | None, value: bytes | None, headers: Sequence[tuple[str, bytes]]
) -> None:
    if claims["method"] != _METHOD:
        raise Refusal("method_mismatch", "The token was not signed for a Kafka record.")
    if (claims["target"], claims.get("key_sha256")) != (topic, _key_digest(key)):
        raise Refusal("target_mismatch", "The topic or the key is not the one that was signed.")
    for signed, expected in claims["headers_sha256"].items():
        found = [(name, digest(content)) for name, content in headers if name.lower() == signed.lower()]
        if found != [(signed, expected)]:
            raise Refusal("header_mismatch", f"The header {signed} is missing, repeated or changed.")
    check_body(claims, value or b"")
