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
    user: Identifier
    tenant: Identifier = DEFAULT_TENANT
    tenants: Annotated[tuple[Identifier, ...], BeforeValidator(one_or_many), AfterValidator(_no_patterns)] = ()
    """The other tenants that it may mint tokens for and operate on, or `*` for all."""
    roles: Words = ()
    claims: dict[str, Any] = {}
    act_for_users: bool = False
    approve: bool = False


class ClaimNames(Section):
    """The claims of an access token that name the user, tenant and roles."""

    user: str = "sub"
    tenant: str | None = None
    roles: str = "roles"


class Oidc(Outbound):
    """The identity provider whose access tokens are accepted."""

    issuer: Url
    audience: Annotated[Words, Field(min_length=1)]
    jwks_url: Url | None = None
    claims: ClaimNames = Field(default_factory=ClaimNames)
    tenant: Identifier = DEFAULT_TENANT
    """Everyone's tenant, unless `claims.tenant` names a claim."""
    client_id: str | None = None
    """The public client that the console signs in as."""
    scopes: Words = ("openid",)
    sign_in_params: dict[str, str] = {}
    """More parameters for the console's authorization request, such as Auth0's `audience`."""
    accept_id_tokens: bool = False

    @field_validator("sign_in_params")
    @classmethod
    def _leave_the_flow_alone(cls, params: dict[str, str]) -> dict[str, str]:
        if taken := sorted(_FLOW_PARAMS & params.keys()):
            raise ValueError(f"the console sets {', '.join(taken)} itself")
        return params


class AuthSettings(Section):
    """How callers prove who they are, and which roles reach past chat."""

    api_keys: tuple[CallerKey, ...] = ()
    oidc: Oidc | None = None
    direct_call_roles: Annotated[Words, Field(min_length=1)] | None = None
    operator_roles: Annotated[Words, Field(min_length=1)] = ("operator",)

    def on(self, network: NetworkSettings) -> Self:
        return self.model_copy(update={"oidc": self.oidc and self.oidc.on(network)})

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.api_keys and not self.oidc:
            raise ValueError("give `api_keys` or `oidc`, or remove `auth` to serve this machine only")
        if len({key.key for key in self.api_keys}) < len(self.api_keys):
            raise ValueError("two entries of `api_keys` have the same key")
        return self
