"""The verifier: from a token and a request to an identity, or a refusal.

It checks the signature, the claims' types, the issuer and audience, the request's head and then its body, that the
token is unused, and last that it has not expired. docs/topics/token.md gives the same steps for other languages.
"""

import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

import jwt
from jwt.types import Options

from sidecar.binding import RequestHead, check_body, check_head
from sidecar.context import AgentContext
from sidecar.keys import KeyCache
from sidecar.refusal import Refusal
from sidecar.token import ALGORITHM, LIFETIME_SECONDS, TOKEN_TYPE
from sidecar.used_tokens import UsedTokens

CLOCK_SKEW_SECONDS = 5
# PyJWT checks only the form and the signature. The claims are checked here, where each fault has its own reason.
_SIGNATURE_ONLY: Options = {
    "verify_exp": False,
    "verify_nbf": False,
    "verify_iat": False,
    "verify_aud": False,
    "verify_iss": False,
    "verify_sub": False,
    "verify_jti": False,
}


class Verifier:
    """Checks the tokens that one issuer signs for one service."""

    def __init__(self, *, audience: str, issuer: str, keys: KeyCache, used_tokens: UsedTokens) -> None:
        self._audience = audience
        self._issuer = issuer
        self._keys = keys
        self._used_tokens = used_tokens

    async def verify(self, token: str, head: RequestHead, read_body: Callable[[], Awaitable[bytes]]) -> AgentContext:
        """Use up the token, or raise Refusal. The body is read only once all else is in order."""
        claims = await self._live_claims(token, (self._audience,))
        check_head(claims, head)
        check_body(claims, await read_body())
        # The gateway sends a write again after `expired`, so a token that was admitted must get `replayed` instead.
        # The record therefore outlasts a short `exp`, and is consulted first.
        if not await self._used_tokens.claim(claims["jti"], _latest_expiry(claims) + CLOCK_SKEW_SECONDS):
            raise Refusal("replayed", "The token has been used before.")
        # Check the time last: otherwise a replay could hold its body back until the record had lapsed.
        if _is_past(claims["exp"]):
            raise expired()
        return AgentContext.from_claims(claims, token)

    async def verify_forwarded(self, token: str, audiences: Collection[str]) -> AgentContext:
        """Who asked one of those other services. It says nothing about this request, and may repeat.

        It holds for a minute from `iat`: `exp` limits only when the first service may begin its work.
        """
        return AgentContext.from_claims(await self._live_claims(token, audiences), token, forwarded=True)

    async def _live_claims(self, token: str, audiences: Collection[str]) -> dict[str, Any]:
        claims = await self.issued_claims(token, audiences)
        _check_time(claims)
        return claims

    async def issued_claims(self, token: str, audiences: Collection[str]) -> dict[str, Any]:
        """What the issuer signed for one of these audiences, however long ago."""
        claims = await self._signed_claims(token)
        _check_types(claims)
        if claims["iss"] != self._issuer:
            raise Refusal("wrong_issuer", f"The token is from {claims['iss']!r}, not {self._issuer!r}.")
        if claims["aud"] not in audiences:
            expected = " or ".join(map(repr, audiences))
            raise Refusal("wrong_audience", f"The token is for {claims['aud']!r}, not {expected}.")
        return claims

    async def _signed_claims(self, token: str) -> dict[str, Any]:
        # PyJWT would accept padding, which RFC 7515 forbids, and would crash on bytes that are not UTF-8.
        if not token.isascii() or "=" in token:
            raise Refusal("malformed_token", "The token is not a well-formed JWT.")
        try:
            key = await self._keys.get(_key_id(jwt.get_unverified_header(token)))
            return jwt.decode(token, key, [ALGORITHM], _SIGNATURE_ONLY)
        except jwt.InvalidSignatureError:
            raise Refusal("bad_signature", "The token's signature is not valid.") from None
        except jwt.InvalidTokenError:
            raise Refusal("malformed_token", "The token is not a well-formed JWT.") from None


def _key_id(header: Mapping[str, Any]) -> str:
    if "crit" in header or "b64" in header:
        raise Refusal("malformed_token", "The token's header demands an extension.")
    if header.get("alg") != ALGORITHM:
        raise Refusal("wrong_algorithm", f"The token must be signed with {ALGORITHM}.")
    if header.get("typ") != TOKEN_TYPE:
        raise Refusal("wrong_type", f"The token's typ must be {TOKEN_TYPE}.")
    if not isinstance(kid := header.get("kid"), str):
        raise Refusal("malformed_token", "The token has no kid.")
    return kid


def has_expired(context: AgentContext) -> bool:
    """Whether it is too late to begin this request. Ask again after any wait between verifying and the service."""
    claims = context.claims
    return _is_past(claims["exp"] if context.forwarded_by is None else _latest_expiry(claims))


def expired() -> Refusal:
    return Refusal("expired", "The token has expired. If it is new, compare the two hosts' clocks.")


def _latest_expiry(claims: Mapping[str, Any]) -> float:
    issued: float = claims["iat"]
    return issued + LIFETIME_SECONDS


def _is_past(expiry: float) -> bool:
    return time.time() >= expiry + CLOCK_SKEW_SECONDS


def _check_time(claims: Mapping[str, Any]) -> None:
    """The limits that hold for direct and forwarded tokens alike."""
    if _is_past(max(claims["exp"], _latest_expiry(claims))):
        raise expired()
    check_start(claims)


def check_start(claims: Mapping[str, Any]) -> None:
    if time.time() + CLOCK_SKEW_SECONDS < max(claims["iat"], claims.get("nbf") or 0):
        raise Refusal("not_yet_valid", "The token is from the future. Compare the two hosts' clocks.")
    if claims["exp"] - claims["iat"] > LIFETIME_SECONDS:
        raise Refusal("malformed_token", f"The token lives longer than {LIFETIME_SECONDS} seconds.")


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_time(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_text_list(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_text, value))


def _is_digest_map(value: object) -> bool:
    return isinstance(value, dict) and all(map(_is_text, value.values()))


def _is_party(value: object) -> bool:
    return isinstance(value, dict) and _is_text(value.get("sub"))


_REQUIRED: dict[str, Callable[[object], bool]] = {
    **dict.fromkeys(("iss", "aud", "sub", "jti", "method", "target", "body_sha256"), _is_text),
    **dict.fromkeys(("iat", "exp"), _is_time),
    "headers_sha256": _is_digest_map,
}
_OPTIONAL: dict[str, Callable[[object], bool]] = {
    **dict.fromkeys(("tenant", "conversation", "trace", "tool", "call"), _is_text),
    **dict.fromkeys(("roles", "unsigned_query"), _is_text_list),
    **dict.fromkeys(("act", "approved_by"), _is_party),
    **dict.fromkeys(("deadline", "nbf"), _is_time),
}
_SHAPES = _REQUIRED | _OPTIONAL


def _check_types(claims: Mapping[str, Any]) -> None:
    """Refuse a claim of the wrong type, so that no handler ever meets one."""
    for name, fits in _SHAPES.items():
        value = claims.get(name)
        if not fits(value) and (value is not None or name in _REQUIRED):
            raise Refusal("malformed_token", f"The claim {name} is missing or has the wrong type.")
