"""A service's `auth`: the credentials that the gateway calls it with."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from gateway.settings.base import Secret, Section, ShortFor, Url, Words

HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")]


class ApiKey(Section):
    """A service's API key, and where in a request it goes."""

    value: Secret
    """This is the key itself."""
    header: HeaderName | None = None
    """The key goes in this header, whatever the document says. Give only one of `header`, `query` and `cookie`."""
    query: str | None = None
    """The key goes in this query parameter."""
    cookie: HeaderName | None = None
    """The key goes in this cookie."""

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if sum(map(bool, (self.header, self.query, self.cookie))) > 1:
            raise ValueError("give only one of header, query and cookie")
        return self

    @property
    def place(self) -> tuple[str, str] | None:
        places = (("header", self.header), ("query", self.query), ("cookie", self.cookie))
        return next(((location, name) for location, name in places if name), None)


class Basic(Section):
    """HTTP Basic credentials."""

    username: str
    """The gateway signs in as this user."""
    password: Secret
    """This is that user's password."""


class OAuthClient(Section):
    """An OAuth client that fetches tokens for a service."""

    token_url: Url | None = None
    """Tokens are fetched here. Only `oauth2` on an OpenAPI service may leave it out, to use the document's
    `tokenUrl`."""
    client_id: str
    """The gateway has this id at the token endpoint."""
    client_secret: Secret
    """This is the client's secret."""
    client_auth: Literal["basic", "body"] = "basic"
    """The client's id and secret travel as HTTP Basic credentials, or in the request's body."""
    scopes: Words = ()
    """The gateway asks for these scopes."""
    audience: str | None = None
    """The gateway asks for a token for this audience."""


class TokenExchange(OAuthClient):
    """An OAuth client that trades the user's token for a service's."""

    flow: Literal["rfc8693", "on_behalf_of"] = "rfc8693"
    """`on_behalf_of` is Microsoft Entra's flow. It needs `scopes`, takes no `audience`, and makes `body` the default of
    `client_auth`."""

    @model_validator(mode="before")
    @classmethod
    def _entra_takes_the_secret_in_the_body(cls, data: Any) -> Any:
        on_behalf_of = isinstance(data, dict) and data.get("flow") == "on_behalf_of"
        return {"client_auth": "body", **data} if on_behalf_of else data

    @model_validator(mode="after")
    def _entra_names_the_service_by_scopes(self) -> Self:
        if self.flow == "on_behalf_of" and (self.audience or not self.scopes):
            raise ValueError("on_behalf_of takes no `audience`, and needs `scopes`, such as api://SERVICE/.default")
        return self


class ServiceAuth(Section):
    """The credentials that a service is called with."""

    bearer: Secret | None = None
    """This token is sent as `Authorization: Bearer`."""
    basic: Basic | None = None
    """These credentials are sent as `Authorization: Basic`."""
    oauth2: OAuthClient | None = None
    """The gateway fetches a token with these client credentials, and sends it as `Authorization: Bearer`."""
    api_key: Annotated[ApiKey, BeforeValidator(ShortFor("value"))] | None = None
    """This key goes where the document says, or else in `X-API-Key`. Text alone is taken as the `value`."""
    schemes: dict[str, Secret] = {}
    """These keys are named after the document's security schemes, for a service that wants several."""
    headers: dict[HeaderName, Secret] = {}
    """These headers are always sent."""
    token_exchange: TokenExchange | None = None
    """The gateway trades the token of a caller who signed in with OIDC for one that is meant for the service."""
    forward_user_token: bool = False
    """The token of a caller who signed in with OIDC is sent as it is. An MCP client's token never is."""

    @property
    def needs_user_token(self) -> bool:
        return self.forward_user_token or self.token_exchange is not None

    @model_validator(mode="after")
    def _one_way_for_the_user(self) -> Self:
        if self.token_exchange and (self.forward_user_token or not self.token_exchange.token_url):
            raise ValueError("token_exchange needs a token_url, and excludes forward_user_token")
        return self
