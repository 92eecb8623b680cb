"""Getting access tokens from an OAuth 2 token endpoint."""

from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote_plus

import jwt

from gateway.auth.token_kinds import token_kind
from gateway.domain.text import printable, shorten
from gateway.network.fetch import FetchError, JsonReply, basic, fetch_json
from gateway.settings.credentials import OAuthClient, TokenExchange
from gateway.settings.services import ServiceSettings
from gateway.sources import redaction

CLIENT_GRANT = {"grant_type": "client_credentials"}

_PATIENCE_SECONDS = 10
_USUAL_LIFETIME_SECONDS = 300


class CredentialsError(Exception):
    """The credentials for a call could not be had. The message holds no secret."""


class TokenRefused(CredentialsError):
    """The token endpoint said no, and would say so again."""


def exchange_grant(client: TokenExchange, user_token: str) -> dict[str, str]:
    """The request for a service's token in exchange for the user's, which has been verified."""
    if client.flow == "on_behalf_of":
        return {
            "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
            "assertion": user_token,
            "requested_token_use": "on_behalf_of",
        }
    token = jwt.decode_complete(user_token, options={"verify_signature": False})
    kind = "id_token" if token_kind(token["header"], token["payload"]) == "id" else "access_token"
    return {
        "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
        "subject_token": user_token,
        "subject_token_type": f"urn:ietf:params:oauth:token-type:{kind}",
    }


async def request_token(
    service: ServiceSettings, url: str, client: OAuthClient, grant: Mapping[str, str]
) -> tuple[str, float]:
    """An access token, and for how many seconds to use it."""
    secret = client.client_secret.get_secret_value()
    pair = basic(quote_plus(client.client_id), quote_plus(secret))
    form = {**grant, "scope": " ".join(client.scopes), "audience": client.audience or ""}
    headers = {}
    if client.client_auth == "basic":
        headers["Authorization"] = f"Basic {pair}"
    else:
        form |= {"client_id": client.client_id, "client_secret": secret}
    form = {name: value for name, value in form.items() if value}
    try:
        reply = await fetch_json(service, url, _PATIENCE_SECONDS, form=form, headers=headers)
    except FetchError as error:
        raise CredentialsError(f"the token endpoint cannot be reached ({error})") from None
    token = reply.members.get("access_token")
    if reply.status != 200 or not token or not isinstance(token, str):
        raise _refusal(reply, (grant.get("assertion"), grant.get("subject_token"), pair, secret, quote_plus(secret)))
    lifetime = _lifetime(reply.members.get("expires_in"))
    return token, lifetime - min(30, lifetime / 4)


def _lifetime(expires_in: Any) -> float:
    try:
        return float(expires_in or _USUAL_LIFETIME_SECONDS)
    except (ValueError, TypeError):
        return _USUAL_LIFETIME_SECONDS


def _refusal(reply: JsonReply, secrets: Iterable[str | None]) -> CredentialsError:
    """The error, with the endpoint's own reason. That may quote what it was sent, so the secrets are taken out."""
    said = (reply.members.get(name) for name in ("error", "error_description"))
    reason = ": ".join(text for text in said if text and isinstance(text, str))
    if reply.status == 200 and not reason:
        return CredentialsError("the token endpoint's reply holds no access token")
    for secret in secrets:
        # A shorter one would be found inside ordinary words.
        if secret and len(secret) >= 4:
            reason = reason.replace(secret, redaction.MARK)
    reason = printable(shorten(" ".join(reason.split()), 500))
    final = reply.status < 500 and reply.status not in (408, 429)
    message = f"the token endpoint answered {reply.status}" + (f" ({reason})" if reason else "")
    return TokenRefused(message) if final else CredentialsError(message)
