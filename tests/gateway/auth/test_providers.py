"""The manual's recipes, against mocks that give each provider's documented tokens and replies."""

import base64
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

import httpx
import jwt
import pytest
import respx
import yaml

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from tests.support.identity_provider import KEY
from tests.support.manual import sections

TENANT, GATEWAY, CONSOLE, BANK = (f"{digit * 8}-0000-4000-8000-{digit * 12}" for digit in "1234")
SECRET = "s3cret~value"
VARIABLES = {"TENANT_ID": TENANT, "GATEWAY_APP_ID": GATEWAY, "CONSOLE_APP_ID": CONSOLE, "BANK_APP_ID": BANK}
VARIABLES |= {"CONSOLE_CLIENT_ID": "console", "GATEWAY_CLIENT_ID": "gateway", "USER_POOL_ID": "eu-west-1_pool"}
VARIABLES |= {"CLIENT_SECRET": SECRET}
USERS_TOKEN = object()


@dataclass(frozen=True)
class Provider:
    issuer: str
    endpoints: dict
    access: dict
    """The claims of an access token for the user `u-1`, who is an operator."""
    identity: dict
    """The claims of that user's ID token, as it would be if its audience were the gateway's."""
    foreign: dict
    """What differs in an access token for something else."""
    grant: dict
    """The form that its token endpoint expects."""
    refusal: tuple
    reason: str
    basic_user: str | None = None
    key: dict = field(default_factory=lambda: {"alg": "RS256"})
    params: dict | None = None

    def token(self, claims):
        now = int(time.time())
        return jwt.encode({"iss": self.issuer, "iat": now, "exp": now + 300, **claims}, KEY, "RS256", {"kid": "one"})


def endpoints(authorization, token, keys):
    return {"authorization_endpoint": authorization, "token_endpoint": token, "jwks_uri": keys}


REALM, ENTRA = "https://login.example.com/realms/shop", f"https://login.microsoftonline.com/{TENANT}"
AUTH0, API = "https://shop.eu.auth0.com", "https://gateway.example.com"
POOL, DOMAIN = (
    "https://cognito-idp.eu-west-1.amazonaws.com/eu-west-1_pool",
    "https://shop.auth.eu-west-1.amazoncognito.com",
)
ENTRA_USER = {"aud": GATEWAY, "oid": "u-1", "sub": "pairwise", "tid": TENANT, "ver": "2.0", "roles": ["operator"]}
COGNITO_USER = {"sub": "u-1", "cognito:groups": ["operator"], "auth_time": 1}

PROVIDERS = {
    "keycloak": Provider(
        REALM,
        endpoints(*(f"{REALM}/protocol/openid-connect/{name}" for name in ("auth", "token", "certs"))),
        access={"typ": "Bearer", "sub": "u-1", "aud": ["toolway", "account"], "azp": "toolway-console"}
        | {"scope": "openid", "realm_access": {"roles": ["operator"]}},
        identity={"typ": "ID", "sub": "u-1", "aud": ["toolway-console", "toolway"], "azp": "toolway-console"},
        foreign={"aud": "account"},
        basic_user="toolway",
        grant={
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "subject_token": USERS_TOKEN,
            "subject_token_type": "urn:ietf:params:oauth:token-type:access_token",
            "audience": "bank",
        },
        refusal=(403, {"error": "access_denied", "error_description": "Client is not within the token audience"}),
        reason="403 (access_denied: Client is not within the token audience)",
    ),
    "entra": Provider(
        f"{ENTRA}/v2.0",
        endpoints(f"{ENTRA}/oauth2/v2.0/authorize", f"{ENTRA}/oauth2/v2.0/token", f"{ENTRA}/discovery/v2.0/keys"),
        access=ENTRA_USER | {"azp": CONSOLE, "azpacr": "0", "scp": "access"},
        identity=ENTRA_USER,
        foreign={"aud": BANK},
        key={"x5t": "one", "issuer": f"{ENTRA}/v2.0"},
        grant={
            "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
            "client_id": GATEWAY,
            "client_secret": SECRET,
            "assertion": USERS_TOKEN,
            "scope": f"api://{BANK}/.default",
            "requested_token_use": "on_behalf_of",
        },
        refusal=(
            400,
            {"error": "interaction_required", "error_codes": [50079], "claims": '{"access_token":{}}'}
            | {"error_description": "AADSTS50079: A second factor is needed.\r\nTrace ID: 7"},
        ),
        reason="400 (interaction_required: AADSTS50079: A second factor is needed. Trace ID: 7)",
    ),
    "auth0": Provider(
        f"{AUTH0}/",
        endpoints(f"{AUTH0}/authorize", f"{AUTH0}/oauth/token", f"{AUTH0}/.well-known/jwks.json"),
        access={"sub": "u-1", "aud": [API, f"{AUTH0}/userinfo"], "azp": "console", "scope": "openid"}
        | {"permissions": ["operator"]},
        identity={"sub": "u-1", "aud": API, "nonce": "n", "sid": "s"},
        foreign={"aud": [f"{AUTH0}/api/v2/", f"{AUTH0}/userinfo"]},
        params={"audience": API},
        grant={"grant_type": "client_credentials", "client_id": "gateway", "client_secret": SECRET}
        | {"audience": "https://bank.example.com"},
        refusal=(403, {"error": "access_denied", "error_description": "Client is not authorized to access the API"}),
        reason="403 (access_denied: Client is not authorized to access the API)",
    ),
    "cognito": Provider(
        POOL,
        endpoints(f"{DOMAIN}/oauth2/authorize", f"{DOMAIN}/oauth2/token", f"{POOL}/.well-known/jwks.json"),
        access=COGNITO_USER | {"token_use": "access", "client_id": "console", "scope": "openid", "username": "u"},
        identity=COGNITO_USER | {"token_use": "id", "aud": "console", "cognito:username": "u"},
        foreign={"client_id": "another"},
        basic_user="gateway",
        grant={"grant_type": "client_credentials", "scope": "bank/payments"},
        refusal=(400, {"error": "invalid_client"}),
        reason="400 (invalid_client)",
    ),
}
GRANTED = {"access_token": "for-the-bank", "token_type": "Bearer", "expires_in": 3600}


@pytest.fixture
def internet():
    """Only loopback is real. A request to any other host that has no mock fails."""
    with respx.mock(assert_all_called=False) as router:
        router.route(host="127.0.0.1").pass_through()
        yield router


@pytest.fixture
def start(world, internet, monkeypatch):
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)

    async def with_recipe(name):
        provider = PROVIDERS[name]
        [text] = [token.content for token in sections("docs/guides/sign-in.md")[name] if token.type == "fence"]
        recipe = yaml.safe_load(text)
        key = jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True) | {"kid": "one", "use": "sig"}
        keys = [key | {"use": "enc", "alg": "RSA-OAEP"}, key | provider.key]
        discovery = f"{provider.issuer.rstrip('/')}/.well-known/openid-configuration"
        internet.get(discovery).respond(json={"issuer": provider.issuer, **provider.endpoints})
        internet.get(provider.endpoints["jwks_uri"], name="keys").respond(json={"keys": keys})
        internet.post(provider.endpoints["token_endpoint"], name="token").respond(json=GRANTED)
        # The document is a file, so that the first request for a token is a call's.
        (world.folder / "bank.yaml").write_text(yaml.safe_dump(world.bank.document))
        service = recipe["services"]["bank"] | {"openapi": str(world.folder / "bank.yaml"), "base_url": world.bank_url}
        auth = recipe["auth"] | {"direct_call_roles": "operator"}
        gateway = await world.start(auth=auth, service=service | {"approval": "never"})
        return provider, gateway, await world.client(gateway, provider.token(provider.access))

    return with_recipe


@pytest.mark.parametrize("name", PROVIDERS)
async def test_a_recipe_admits_the_access_token_and_no_other(world, start, name):
    provider, gateway, user = await start(name)
    me = (await user.get("/v1/me")).json()
    assert (me["user"], me["roles"]) == ("u-1", ["operator"])
    for claims, cause in (
        (provider.identity, "This is an ID token"),
        (provider.access | provider.foreign, "`auth.oidc.audience`"),
        (provider.access | {"iss": "https://sts.example.com/"}, "its issuer, https://sts.example.com/, is not"),
        (provider.access | {"iss": provider.issuer[:-1]}, "is not `auth.oidc.issuer`"),
    ):
        refused = await (await world.client(gateway, provider.token(claims))).get("/v1/me")
        assert refused.status_code == 401 and cause in refused.json()["detail"]
    assert (await user.get("/v1/health")).json()["authWarnings"] == []

    sign_in = (await gateway.get("/console/sign-in")).json()["oidc"]
    assert sign_in["authorizationEndpoint"] == provider.endpoints["authorization_endpoint"]
    assert (sign_in.get("params"), sign_in.get("useIdToken")) == (provider.params, None)


@pytest.mark.parametrize("name", PROVIDERS)
async def test_a_recipe_gets_the_services_token_or_the_providers_reason(world, internet, start, name):
    provider, _, user = await start(name)
    endpoint, (status, body) = internet["token"], provider.refusal
    endpoint.side_effect = [httpx.Response(status, json=body), httpx.Response(200, json=GRANTED)]
    refused = (await user.tool("pay", to="x")).json()
    assert (refused["outcome"], endpoint.call_count, world.bank.requests) == ("failed", 1, [])
    assert provider.reason in refused["error"]

    for _ in range(2):
        await user.tool("list_payments")
    assert [request.headers["authorization"] for request in world.bank.requests] == ["Bearer for-the-bank"] * 2
    request, token = endpoint.calls.last.request, user.headers["authorization"].split()[1]
    expected = {key: token if value is USERS_TOKEN else value for key, value in provider.grant.items()}
    assert dict(parse_qsl(request.content.decode())) == expected
    pair = base64.b64encode(f"{provider.basic_user}:{SECRET}".encode()).decode()
    assert request.headers.get("authorization") == (provider.basic_user and f"Basic {pair}")


async def test_a_token_endpoints_odd_replies(world, internet, start):
    _, _, user = await start("entra")
    token = user.headers["authorization"].split()[1]
    for reply, error in (
        (httpx.Response(401, json={"error_description": f"{SECRET} or {token}?"}), "401 ([redacted] or [redacted]?)"),
        (httpx.Response(200, json={"error": "bad_code"}), "200 (bad_code)"),
        (httpx.Response(200, text="<html>Sign in to the guest network"), "holds no access token"),
        (httpx.Response(400, json={"error": {"code": 7}}), "answered 400."),
        (httpx.Response(307, headers={"Location": "https://elsewhere.example.com/token"}), "answered 307."),
    ):
        internet["token"].side_effect = [reply] * 3
        assert error in (await user.tool("list_payments")).json()["error"]
    assert not world.bank.requests
    internet["token"].side_effect = [httpx.Response(503), httpx.Response(200, json=GRANTED | {"expires_in": "3599"})]
    assert (await user.tool("pay", to="x")).json()["outcome"] == "done"


async def test_keys_are_followed_through_a_redirect(internet, start):
    _, _, user = await start("keycloak")
    internet.get(f"{REALM}/moved").mock(internet["keys"].return_value)
    internet["keys"].respond(301, headers={"Location": "/realms/shop/moved"})
    assert (await user.get("/v1/me")).status_code == 200


def exchanging(**client):
    client |= {"flow": "on_behalf_of", "token_url": "https://a.test", "client_id": "c", "client_secret": "s"}
    return {"services": {"bank": {"openapi": "bank.yaml", "auth": {"token_exchange": client}}}}


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        (exchanging(), "needs `scopes`"),
        (exchanging(scopes="a", audience="bank"), "takes no `audience`"),
        ({"auth": {"oidc": {"issuer": REALM, "audience": "a", "sign_in_params": {"state": "1"}}}}, "sets state itself"),
    ],
)
def test_settings_that_could_not_work_are_refused(settings, fault):
    with pytest.raises(SettingsError, match=fault):
        load_settings(settings)
