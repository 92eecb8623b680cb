"""From a bearer credential to a caller: an API key, a browser token or an OIDC access token."""

import hashlib
import json
import secrets
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from gateway.auth.oidc import OidcVerifier
from gateway.domain.errors import Problem, unauthorized
from gateway.domain.identity import Caller
from gateway.domain.text import digest, json_text
from gateway.settings.auth import ALL_TENANTS, DEFAULT_TENANT, AuthSettings, CallerKey

LOCAL = Caller("local", DEFAULT_TENANT, acts_for_users=True, other_tenants=None)
"""Whoever is on this machine, when no `auth` is set."""

_BROWSER_PREFIX = "twb_"


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()


def _key_caller(key: CallerKey) -> Caller:
    return Caller(
        user=key.user,
        tenant=key.tenant,
        roles=key.roles,
        kind="key",
        # The id is stored and must survive a key rotation, so it is not derived from the key.
        key_id=digest(key.tenant, key.user),
        key_user=key.user,
        claims=key.claims,
        acts_for_users=key.act_for_users,
        can_approve=key.approve,
        other_tenants=None if ALL_TENANTS in key.tenants else frozenset(key.tenants),
    )


class TokenStore(Protocol):
    """Keeps the callers of browser tokens, by each token's digest."""

    async def add(self, digest: str, caller: str, seconds: float) -> None: ...

    async def find(self, digest: str) -> str | None: ...


class Callers:
    """Verifies credentials, and says what rights a stored caller has now."""

    def __init__(self, settings: AuthSettings | None, tokens: TokenStore) -> None:
        self._tokens = tokens
        self.oidc: OidcVerifier | None = None
        self.configure(settings)

    def configure(self, settings: AuthSettings | None) -> None:
        # Look the key up by its digest, so that timing reveals nothing about the real keys.
        keys = settings.api_keys if settings else ()
        self._by_digest = {_hashed(key.key.get_secret_value()): _key_caller(key) for key in keys}
        oidc = settings.oidc if settings else None
        if oidc != (self.oidc and self.oidc.settings):
            self.oidc = OidcVerifier(oidc) if oidc else None
        self._local = settings is None

    async def verify(self, authorization: str | None) -> Caller:
        scheme, _, credential = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer" or not (credential := credential.strip()):
            raise unauthorized("Send a credential as `Authorization: Bearer ...`.")
        if caller := self._by_digest.get(_hashed(credential)):
            return caller
        if is_browser_token(credential):
            if data := await self._tokens.find(_hashed(credential)):
                fields = json.loads(data)
                if caller := self.current_rights(Caller(**{**fields, "roles": tuple(fields["roles"])})):
                    return caller
            raise unauthorized("The browser token has expired or been revoked.")
        if self.oidc:
            return await self.oidc.caller(credential)
        raise unauthorized("The credential is not valid.")

    def current_rights(self, caller: Caller) -> Caller | None:
        """A stored caller as the settings now have them, or None if their access is gone."""
        if caller.kind == "oidc":
            return caller if self.oidc else None
        if caller.key_id is None:
            return caller if self._local else None
        keys = [
            key
            for key in self._by_digest.values()
            if key.key_id == caller.key_id
            and (key.reaches(caller.tenant) if key.acts_for_users else key.is_same_user(caller))
        ]
        if not keys:
            return None
        if caller.kind == "browser":
            roles = tuple(role for role in caller.roles if any(role in key.roles for key in keys))
            approves = caller.approves_for_others and any(key.can_approve for key in keys)
            return replace(caller, roles=roles, approves_for_others=approves)
        same = any((key.roles, key.claims) == (caller.roles, caller.claims) for key in keys)
        return caller if same else replace(caller, roles=keys[0].roles, claims=keys[0].claims)

    async def mint(self, caller: Caller, seconds: float) -> tuple[str, float]:
        token, expires_at = _BROWSER_PREFIX + secrets.token_urlsafe(32), time.time() + seconds
        await self._tokens.add(_hashed(token), json_text(caller), seconds)
        return token, expires_at


def is_browser_token(credential: str) -> bool:
    return credential.startswith(_BROWSER_PREFIX)


def check_reaches(caller: Caller, tenant: str) -> None:
    if not caller.reaches(tenant):
        raise Problem(403, "forbidden", "Another tenant is reached only by an API key that lists it in `tenants`.")


def browser_caller(
    backend: Caller,
    agent: str,
    user: str | None,
    roles: Sequence[str],
    claims: dict[str, Any],
    approve: bool = False,
    tenant: str | None = None,
) -> Caller:
    if not backend.acts_for_users:
        raise Problem(403, "forbidden", "Browser tokens are made with an API key that has `act_for_users: true`.")
    if tenant == ALL_TENANTS:
        raise Problem(422, "invalid_request", "A token is for one tenant: give its name as `tenant`.")
    if tenant:
        check_reaches(backend, tenant)
    if backend.kind != "local" and (beyond := set(roles) - set(backend.roles)):
        raise Problem(403, "forbidden", f"This key cannot give a role that it lacks: {', '.join(sorted(beyond))}.")
    if approve and not backend.can_approve:
        raise Problem(403, "forbidden", "A token that approves is made with an API key that has `approve: true`.")
    if approve and not user:
        raise Problem(422, "invalid_request", "A token that approves needs a `userId`, to record who did.")
    return replace(
        backend,
        user=user or f"guest-{uuid.uuid4()}",
        tenant=tenant or backend.tenant,
        other_tenants=frozenset(),
        roles=tuple(roles),
        kind="browser",
        claims=claims,
        acts_for_users=False,
        only_agent=agent,
        approves_for_others=approve,
    )
