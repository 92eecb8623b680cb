"""The `auth` section: who may use the gateway."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from gateway.settings.base import Secret, Section, Url, Words, one_or_many
from gateway.settings.network import NetworkSettings, Outbound

DEFAULT_TENANT = "default"
ALL_TENANTS = "*"

_FLOW_PARAMS = {"response_type", "response_mode", "client_id", "redirect_uri", "scope", "state"}
_FLOW_PARAMS |= {"code_challenge", "code_challenge_method"}
_IDENTIFIER = r"^[^\x00-\x1f\x7f]{1,256}$"
Identifier = Annotated[str, Field(pattern=_IDENTIFIER)]
"""A user or a tenant, in any script."""


def is_identifier(text: str) -> bool:
    return re.fullmatch(_IDENTIFIER, text) is not None


def _no_patterns(tenants: tuple[str, ...]) -> tuple[str, ...]:
    if any(ALL_TENANTS in tenant and tenant != ALL_TENANTS for tenant in tenants):
        raise ValueError('expected whole names of tenants, or "*" alone for all; patterns are not read')
    return tenants


class CallerKey(Section):
    """An API key, and the caller that it stands for."""

    key: Secret
    """The caller sends this key as `Authorization: Bearer`."""
    user: Identifier
    """The key stands for this user."""
    tenant: Identifier = DEFAULT_TENANT
    """The key belongs to this tenant."""
    tenants: Annotated[tuple[Identifier, ...], BeforeValidator(one_or_many), AfterValidator(_no_patterns)] = ()
    """The key may also make browser tokens for these tenants, and operate on them. `*` stands for all."""
    roles: Words = ()
    """The key has these roles, and so do the users that it acts for."""
    claims: dict[str, Any] = {}
    """Prompts and `bind` can use these values as `claims.NAME`."""
    act_for_users: bool = False
    """The key may name a user with `userId`, and make browser tokens."""
    approve: bool = False
    """The key may approve held calls. Leave this off for an agent's key, so that the agent cannot approve its own
    calls."""


class ClaimNames(Section):
    """The claims of an access token that name the user, tenant and roles."""

    user: str = "sub"
    """This claim names the user."""
    tenant: str | None = None
    """This claim names the tenant."""
    roles: str = "roles"
    """This claim holds the user's roles."""


class Oidc(Outbound):
    """The identity provider whose access tokens are accepted."""

    issuer: Url
    """A token's `iss` must be this URL."""
    audience: Annotated[Words, Field(min_length=1)]
    """A token's `aud` must include one of these."""
    jwks_url: Url | None = None
    """The provider's keys are fetched here. By default the issuer's discovery document says where."""
    claims: ClaimNames = Field(default_factory=ClaimNames)
    """These keys say which of a token's claims describe the caller."""
    tenant: Identifier = DEFAULT_TENANT
    """Every user is in this tenant, unless `claims.tenant` names a claim."""
    client_id: str | None = None
    """The console signs in as this public client."""
    scopes: Words = ("openid",)
    """The console asks for these scopes."""
    sign_in_params: dict[str, str] = {}
    """The console adds these parameters to its authorization request, such as Auth0's `audience`."""
    accept_id_tokens: bool = False
    """ID tokens are accepted as well as access tokens."""

    @field_validator("sign_in_params")
    @classmethod
    def _leave_the_flow_alone(cls, params: dict[str, str]) -> dict[str, str]:
        if taken := sorted(_FLOW_PARAMS & params.keys()):
            raise ValueError(f"the console sets {', '.join(taken)} itself")
        return params


class AuthSettings(Section):
    """How callers prove who they are, and which roles reach past chat."""

    api_keys: tuple[CallerKey, ...] = ()
    """Backends call the gateway with these keys."""
    oidc: Oidc | None = None
    """Users call the gateway with JWT access tokens from this identity provider."""
    direct_call_roles: Annotated[Words, Field(min_length=1)] | None = None
    """A caller needs one of these roles to call tools without an agent. By default, API keys and MCP clients may."""
    operator_roles: Annotated[Words, Field(min_length=1)] = ("operator",)
    """A caller needs one of these roles to use the operator routes."""

    def on(self, network: NetworkSettings) -> Self:
        return self.model_copy(update={"oidc": self.oidc and self.oidc.on(network)})

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.api_keys and not self.oidc:
            raise ValueError("give `api_keys` or `oidc`, or remove `auth` to serve this machine only")
        if len({key.key for key in self.api_keys}) < len(self.api_keys):
            raise ValueError("two entries of `api_keys` have the same key")
        return self
