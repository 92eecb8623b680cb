"""The gateway's credentials for a service, as the service receives them."""

import ssl

import pytest
from starlette.responses import JSONResponse

from tests.support.bank import Bank
from tests.support.certificates import self_signed
from tests.support.sockets import serving

SECRET = "s3cret/value+1"
BASIC = {"username": "名", "password": "p:w"}


def secure(bank, alternatives, **schemes):
    bank.document |= {"security": alternatives, "components": {"securitySchemes": schemes}}


def key_scheme(location, name):
    return {"type": "apiKey", "in": location, "name": name}


@pytest.mark.parametrize(
    ("auth", "scheme", "header", "value"),
    [
        ({"bearer": SECRET + "\n"}, None, "authorization", f"Bearer {SECRET}"),
        ({"bearer": SECRET}, {"type": "http", "scheme": "bearer"}, "authorization", f"Bearer {SECRET}"),
        ({"bearer": SECRET}, key_scheme("header", "Authorization"), "authorization", f"Bearer {SECRET}"),
        ({"basic": BASIC}, None, "authorization", "Basic 5ZCNOnA6dw=="),
        ({"basic": BASIC, "bearer": "b"}, {"type": "http", "scheme": "basic"}, "authorization", "Basic 5ZCNOnA6dw=="),
        ({"api_key": SECRET}, None, "x-api-key", SECRET),
        ({"api_key": SECRET}, key_scheme("header", "X-Token"), "x-token", SECRET),
        ({"api_key": SECRET}, key_scheme("cookie", "sid"), "cookie", f"sid={SECRET}"),
        ({"api_key": {"value": SECRET, "header": "X-Mine"}}, key_scheme("query", "k"), "x-mine", SECRET),
        ({"schemes": {"main": SECRET}}, key_scheme("header", "X-App"), "x-app", SECRET),
        ({"headers": {"X-Org": 7}}, None, "x-org", "7"),
    ],
)
async def test_credentials_go_where_the_document_or_the_settings_say(world, auth, scheme, header, value):
    if scheme:
        secure(world.bank, [{"main": []}], main=scheme)
    client = await world.start(service={"auth": auth})
    await client.tool("list_payments")
    [request] = world.bank.requests
    assert (request.headers[header], request.target) == (value, "/payments")


async def test_a_query_key_is_sent_but_neither_signed_nor_shown(world):
    secure(world.bank, [{"key": []}], key=key_scheme("query", "key"))
    client = await world.start(service={"auth": {"api_key": SECRET}, "approval": "always"})
    link = {"Link": "</payments?key=s3cret%2Fvalue%2B1>; rel=next"}
    world.bank.replies.append(JSONResponse({"detail": f"bad key {SECRET}"}, 400, link))
    held = await client.tool("list_payments", owner="a")
    answer = await client.decide(held)
    [request] = world.bank.requests
    assert request.target == "/payments?owner=a&key=s3cret%2Fvalue%2B1"
    assert (request.claims["target"], request.claims["unsigned_query"]) == ("/payments?owner=a", ["key"])
    assert "s3cret" not in held.text + answer.text and answer.json()["body"] == {"detail": "bad key [redacted]"}


async def test_the_document_is_fetched_with_credentials_and_a_signature(world):
    await world.start(service={"auth": {"bearer": SECRET}})
    request = world.bank.document_requests[0]
    assert request.headers["authorization"] == f"Bearer {SECRET}"
    assert (request.claims["aud"], request.claims["target"]) == ("bank", "/openapi.json")


async def test_the_callers_token_and_all_cookies_stay_behind(world):
    client = await world.start()
    world.bank.replies.append(JSONResponse({}, headers={"Set-Cookie": "session=1"}))
    for _ in range(2):
        await client.tool("list_payments", {"Authorization": "Bearer mine", "Cookie": "a=b"})
    assert [request.headers.keys() & {"authorization", "cookie"} for request in world.bank.requests] == [set(), set()]


def oauth_scheme(url):
    return {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": url, "scopes": {}}}}


def token(value, lifetime=3600):
    return JSONResponse({"access_token": value, "expires_in": lifetime})


async def test_an_oauth_token_is_cached_and_renewed_when_it_ends_or_is_refused(world):
    secure(world.bank, [{"oauth": []}], oauth=oauth_scheme(f"{world.bank_url}/token"))
    client = await world.start(service={"auth": {"oauth2": {"client_id": "c", "client_secret": "s", "scopes": "a"}}})
    world.bank.replies.extend([token("one", 0.001), None, token("two"), None, JSONResponse({}, 401), token("three")])
    for _ in range(3):
        assert (await client.tool("list_payments")).json()["outcome"] == "done"
    assert [request.headers["authorization"].split()[1] for request in world.bank.requests] == [
        *("Yzpz", "one", "Yzpz", "two", "two", "Yzpz", "three")
    ]
    assert world.bank.requests[0].body == b"grant_type=client_credentials&scope=a"


async def test_a_fetched_document_cannot_send_the_client_secret_elsewhere(world):
    elsewhere = Bank()
    async with serving(elsewhere, lifespan="off") as url:
        secure(world.bank, [{"oauth": []}], oauth=oauth_scheme(f"{url}/token"))
        client = await world.start(service={"auth": {"oauth2": {"client_id": "c", "client_secret": "s"}}})
        assert "token_url" in (await client.tool("list_payments")).json()["error"]
    assert not elsewhere.requests and not world.bank.requests


async def test_a_private_ca_and_a_client_certificate_serve_the_document_and_calls(world, tmp_path):
    theirs, ours = self_signed(tmp_path, "server.pem"), self_signed(tmp_path, "client.pem")
    tls = {"ssl_certfile": theirs, "ssl_ca_certs": ours, "ssl_cert_reqs": ssl.CERT_REQUIRED}
    async with serving(Bank(), lifespan="off", **tls) as url:
        service = {"openapi": url.replace("http:", "https:") + "/openapi.json"}
        async with world.running(service=service) as client:
            assert await client.tool_names() == []
        async with world.running(service={**service, "tls": {"ca": theirs, "cert": ours}}) as client:
            assert (await client.tool("list_payments")).json()["outcome"] == "done"
