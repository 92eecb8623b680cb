"""The gateway's own credentials for a service, and where a request carries them."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import cachetools

from discovery import SecurityScheme
from gateway.auth.issuer import Headers, Issuer
from gateway.domain.text import digest
from gateway.domain.trace import new_trace
from gateway.network.fetch import basic
from gateway.settings.services import ServiceSettings
from gateway.sources.interface import Attempt, CallContext
from gateway.sources.oauth import CLIENT_GRANT, CredentialsError, TokenRefused, exchange_grant, request_token

_NO_SCHEMES: Mapping[str, SecurityScheme] = MappingProxyType({})


@dataclass(frozen=True)
class Placed:
    """A secret, and where in a request it goes."""

    location: str
    name: str
    secret: str = field(repr=False)
    prefix: str = ""


def apply(
    credentials: Sequence[Placed], url: str, headers: Sequence[tuple[str, str]]
) -> tuple[str, list[tuple[str, str]]]:
    """The URL and headers with the credentials added. Query credentials come last, where they go unsigned."""
    merged = {name.lower(): (name, value) for name, value in headers}
    for item in credentials:
        if item.location == "header":
            merged[item.name.lower()] = (item.name, item.prefix + item.secret)
        elif item.location == "cookie":
            earlier = f"{merged['cookie'][1]}; " if "cookie" in merged else ""
            merged["cookie"] = ("Cookie", f"{earlier}{item.name}={item.secret}")
        else:
            url += ("&" if "?" in url else "?") + urlencode({item.name: item.secret}, quote_via=quote)
    return url, list(merged.values())


def unsigned_claims(credentials: Sequence[Placed]) -> dict[str, list[str]]:
    """Names the query credentials, which the token leaves out of its target so as not to disclose them."""
    names = [item.name for item in credentials if item.location == "query"]
    return {"unsigned_query": names} if names else {}


def secrets_in(credentials: Sequence[Placed]) -> list[str]:
    """Each secret as a reply may echo it: as it is, and percent-encoded."""
    return [form for item in credentials for form in {item.secret, quote(item.secret, safe="")}]


def sign_own_request(issuer: Issuer | None, service: str, claims: Mapping[str, Any]) -> Headers:
    """The identity headers of a request that is part of no call, such as one for a service's description."""
    return issuer.headers(service, {**claims, "trace": new_trace().id}) if issuer else []


def without_credentials(context: CallContext, error: CredentialsError) -> Attempt:
    """The attempt that got no credentials. A provider that is away may come back, but a refusal is final."""
    attempt = context.no_reply(f"cannot be called: {error}")
    return replace(attempt, again="no") if isinstance(error, TokenRefused) else attempt


class Credentials:
    """Chooses a service's credentials for each operation, and keeps its OAuth tokens fresh."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._auth = settings.auth
        self._source = urlsplit(settings.origin)
        self._settings = settings
        self._token = ""
        self._token_expires = 0.0
        self._renewing = asyncio.Lock()
        self._exchanged: cachetools.TLRUCache[str, tuple[str, float]] = cachetools.TLRUCache(
            10_000, ttu=lambda _key, value, now: now + value[1]
        )

    async def for_call(
        self,
        user_token: str | None,
        security: Sequence[Sequence[str]] = (),
        schemes: Mapping[str, SecurityScheme] = _NO_SCHEMES,
    ) -> list[Placed]:
        """The gateway's own credentials, and the user's token if the settings ask for it."""
        placed = await self.for_gateway(security, schemes)
        return [*placed, await self._for_user(user_token)] if self._auth.needs_user_token else placed

    async def for_gateway(
        self, security: Sequence[Sequence[str]] = (), schemes: Mapping[str, SecurityScheme] = _NO_SCHEMES
    ) -> list[Placed]:
        """The first of an operation's `security` alternatives that the settings can meet, or else what they give."""
        auth, placed = self._auth, self._fixed_headers()
        if auth.api_key and auth.api_key.place:
            placed.append(Placed(*auth.api_key.place, auth.api_key.value.get_secret_value()))
        for names in security:
            if names and all(name in schemes and self._meets(name, schemes[name]) for name in names):
                placed += [await self._for_scheme(name, schemes[name]) for name in names]
                break
        else:
            placed += await self._by_default(schemes)
        return list({(item.location, item.name.lower()): item for item in placed}.values())

    async def for_document(self, schemes: Mapping[str, SecurityScheme]) -> list[Placed]:
        """Before the first read there are no schemes, so only what the settings place can be sent."""
        if self._auth.oauth2 and not self._token_url(schemes):
            return self._fixed_headers()
        return await self.for_gateway((), schemes)

    def forget(self, rejected: Sequence[Placed], user_token: str | None) -> bool:
        """Drop an access token that the service refused. True if a new one is worth trying."""
        if self._auth.needs_user_token and user_token:
            return self._exchanged.pop(digest(user_token), None) is not None
        if self._token and any(item.secret == self._token for item in rejected):
            self._token_expires = 0
        return self._auth.oauth2 is not None

    async def _for_user(self, user_token: str | None) -> Placed:
        """The user's own token, or what the provider gives in exchange for it."""
        if user_token is None:
            raise CredentialsError("the user's token is missing")
        client = self._auth.token_exchange
        if client is None:
            return _as_bearer(user_token)
        key = digest(user_token)
        if (exchanged := self._exchanged.get(key)) is None:
            grant = exchange_grant(client, user_token)
            exchanged = self._exchanged[key] = await request_token(self._settings, str(client.token_url), client, grant)
        return _as_bearer(exchanged[0])

    def _fixed_headers(self) -> list[Placed]:
        return [Placed("header", name, value.get_secret_value()) for name, value in self._auth.headers.items()]

    def _meets(self, name: str, scheme: SecurityScheme) -> bool:
        auth = self._auth
        if scheme.kind == "api_key":
            return name in auth.schemes or (auth.api_key is not None and auth.api_key.place is None)
        if scheme.kind == "basic":
            return auth.basic is not None
        return scheme.kind in ("bearer", "oauth2") and bool(name in auth.schemes or auth.bearer or auth.oauth2)

    async def _for_scheme(self, name: str, scheme: SecurityScheme) -> Placed:
        auth = self._auth
        if scheme.kind == "basic":
            return self._basic()
        if scheme.kind == "api_key":
            key = auth.schemes.get(name) or (auth.api_key and auth.api_key.value)
            assert key and scheme.location and scheme.name
            return Placed(scheme.location, scheme.name, key.get_secret_value())
        if name in auth.schemes:
            return _as_bearer(auth.schemes[name].get_secret_value())
        return await self._bearer({name: scheme})

    async def _by_default(self, schemes: Mapping[str, SecurityScheme]) -> list[Placed]:
        """For an operation that asks for no credentials, or for none that the settings have."""
        auth = self._auth
        placed = [await self._for_scheme(name, schemes[name]) for name in auth.schemes if name in schemes]
        if auth.api_key and auth.api_key.place is None:
            # Many documents define a scheme and forget to apply it to their operations.
            name = next((name for name, scheme in schemes.items() if scheme.kind == "api_key"), None)
            usual = Placed("header", "X-API-Key", auth.api_key.value.get_secret_value())
            placed.append(await self._for_scheme(name, schemes[name]) if name else usual)
        if auth.bearer or auth.oauth2:
            placed.append(await self._bearer(schemes))
        elif auth.basic:
            placed.append(self._basic())
        return placed

    def _basic(self) -> Placed:
        assert self._auth.basic
        secret = basic(self._auth.basic.username, self._auth.basic.password.get_secret_value())
        return Placed("header", "Authorization", secret, "Basic ")

    def _token_url(self, schemes: Mapping[str, SecurityScheme]) -> str | None:
        assert self._auth.oauth2
        declared = (scheme.token_url for scheme in schemes.values() if scheme.token_url)
        if self._source.scheme in ("http", "https"):
            # A fetched document does not get to send the client secret to another host.
            declared = (url for url in declared if urlsplit(url)[:2] == self._source[:2])
        return self._auth.oauth2.token_url or next(declared, None)

    async def _bearer(self, schemes: Mapping[str, SecurityScheme]) -> Placed:
        if not self._auth.oauth2:
            assert self._auth.bearer
            return _as_bearer(self._auth.bearer.get_secret_value())
        async with self._renewing:
            if time.monotonic() >= self._token_expires:
                if not (url := self._token_url(schemes)):
                    raise CredentialsError("set auth.oauth2.token_url: the document names none on its own origin")
                self._token, seconds = await request_token(self._settings, url, self._auth.oauth2, CLIENT_GRANT)
                self._token_expires = time.monotonic() + seconds
        return _as_bearer(self._token)


def _as_bearer(token: str) -> Placed:
    return Placed("header", "Authorization", token, "Bearer ")
