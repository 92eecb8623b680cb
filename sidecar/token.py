"""The X-Agent-Context format: what is signed, and how. docs/topics/token.md is its specification."""

import hashlib
import math
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from jwt.algorithms import ECAlgorithm
from jwt.utils import base64url_encode

HEADER = "X-Agent-Context"
FORWARDED_HEADER = "X-Agent-Context-Forwarded"
TOKEN_TYPE = "agent-context+jwt"
ALGORITHM = "ES256"
DEFAULT_ISSUER = "toolway"
LIFETIME_SECONDS = 60


class Signer:
    """Signs tokens with one P-256 key, given as a key object or as PEM."""

    def __init__(self, private_key: ec.EllipticCurvePrivateKey | bytes | str, kid: str) -> None:
        source = private_key.encode() if isinstance(private_key, str) else private_key
        key = load_pem_private_key(source, password=None) if isinstance(source, bytes) else source
        if not isinstance(key, ec.EllipticCurvePrivateKey) or not isinstance(key.curve, ec.SECP256R1):
            raise ValueError(f"{ALGORITHM} needs a private key on the P-256 curve")
        self._key = key
        self.kid: Final = kid

    def sign(self, claims: Mapping[str, Any], expires_at: float | None = None) -> str:
        """Return a token that is good for one request, for a minute or until the Unix time `expires_at` if sooner."""
        now = int(time.time())
        latest = now + LIFETIME_SECONDS
        expiry = latest if expires_at is None else math.floor(min(expires_at, latest))
        payload = {**claims, "iat": now, "exp": expiry, "jti": secrets.token_urlsafe(16)}
        return jwt.encode(payload, self._key, ALGORITHM, {"kid": self.kid, "typ": TOKEN_TYPE})

    def public_jwk(self) -> dict[str, Any]:
        """This key's entry in the published key set."""
        jwk = ECAlgorithm.to_jwk(self._key.public_key(), as_dict=True)
        return {**jwk, "kid": self.kid, "alg": ALGORITHM, "use": "sig"}


def request_claims(method: str, target: str, headers: Iterable[tuple[str, str]], body: bytes) -> dict[str, Any]:
    """The claims that tie a token to one request.

    `target` is the path and query as sent, without query credentials. All of `headers` are bound.
    """
    path, _, query = target.partition("?")
    return {
        "method": method.upper(),
        "target": join_target(path, query),
        "body_sha256": digest(body),
        "headers_sha256": header_digests(headers),
    }


def join_target(path: str, query: str) -> str:
    # Servers do not tell "/orders?" from "/orders", so the format does not either.
    return f"{path}?{query}" if query else path


def digest(data: bytes) -> str:
    return base64url_encode(hashlib.sha256(data).digest()).decode()


def header_digests(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name: values_digest(values) for name, values in header_values(headers).items()}


def header_values(headers: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """By lower-case header name, and for each cookie as `cookie:NAME`."""
    values: dict[str, list[str]] = {}
    for name, value in _fields(headers):
        values.setdefault(name, []).append(value.strip(" \t"))
    return values


def values_digest(values: Iterable[str]) -> str:
    # No value can hold a line feed, so a repeated header never digests like a single one.
    return digest("\n".join(values).encode(errors="surrogateescape"))


def _fields(headers: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for name, value in headers:
        if name.lower() != "cookie":
            yield name.lower(), value
            continue
        for cookie in value.split(";"):
            cookie_name, _, cookie_value = cookie.partition("=")
            if cookie_name := cookie_name.strip():
                yield f"cookie:{cookie_name}", cookie_value
