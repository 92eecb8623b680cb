"""The console's routes. tests/gateway/console drives the page itself."""

import re
from pathlib import Path

import pytest

import gateway
from tests.support.identity_provider import CLIENT_ID
from tests.support.sockets import free_port

FILES = Path(gateway.__file__).with_name("console")


async def test_every_file_is_served_under_the_policy_and_nothing_else_is(world):
    client = await world.start(auth={"api_keys": [{"key": "k", "user": "u"}]})
    page = await client.get("/")
    policy = page.headers["content-security-policy"]
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert policy.startswith("default-src 'none'") and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    named = set(re.findall(r'"console/([^"]+)"', page.text))
    for script in FILES.glob("*.js"):
        named |= set(re.findall(r'from "\./([^"]+)"', script.read_text("utf-8")))
    assert named == {path.name for path in FILES.iterdir()} - {"index.html", "widget.js"}
    for name in named:
        response = await client.get(f"/console/{name}")
        assert response.content == (FILES / name).read_bytes()
        assert response.headers["content-security-policy"] == policy
    assert (
        await client.get(f"/console/{name}", headers={"If-None-Match": response.headers["etag"]})
    ).status_code == 304
    for name in ("missing.js", "..%2Fcore.py", "%00", "index.html"):
        assert (await client.get(f"/console/{name}")).status_code == 404


async def test_the_widget_is_one_small_script(world):
    client = await world.start(auth={"api_keys": [{"key": "k", "user": "u"}]})
    script = await client.get("/widget.js")
    assert script.headers["content-encoding"] == "gzip" and int(script.headers["content-length"]) < 40_000
    assert "customElements.define" in script.text and not re.search(r"^(import|export) ", script.text, re.M)
    assert (await client.get("/widget.js", headers={"Accept-Encoding": "identity"})).text == script.text
    assert (await client.get("/widget.js", headers={"If-None-Match": script.headers["etag"]})).status_code == 304


def test_every_error_code_has_its_chinese():
    source = "".join(path.read_text("utf-8") for path in FILES.parent.rglob("*.py"))
    codes = set(re.findall(r'Problem\(\s*[\w.]+,\s*"(\w+)"', source))
    assert "busy" in codes and codes <= set(
        re.findall(r"^  (\w+): ", (FILES / "errors-zh.js").read_text("utf-8"), re.M)
    )


def test_both_languages_have_the_same_words():
    english, chinese = (
        re.findall(r"^ +(\w+): ", (FILES / f"words-{code}.js").read_text("utf-8"), re.M) for code in ("en", "zh")
    )
    used = {word for path in FILES.glob("*.js") for word in re.findall(r"\bt\.(\w+)", path.read_text("utf-8"))}
    assert english == chinese and used and used <= set(english)


async def test_only_the_page_with_a_code_may_reach_the_provider(world, provider):
    client = await world.start(auth={"oidc": provider.settings(client_id=CLIENT_ID)})
    assert (await client.get("/console/sign-in")).json() == {
        "required": True,
        "oidc": {
            "issuer": provider.url,
            "clientId": CLIENT_ID,
            "scopes": ["openid"],
            "authorizationEndpoint": f"{provider.url}/authorize",
            "tokenEndpoint": f"{provider.url}/token",
        },
    }
    assert (await client.get("/")).headers["content-security-policy"].endswith("connect-src 'self'")
    assert (await client.get("/?code=1")).headers["content-security-policy"].endswith(f"'self' {provider.url}")


@pytest.mark.parametrize("endpoint", ["javascript:void(0)", "http://127.0.0.1; script-src *", None, "unreachable"])
async def test_a_provider_without_usable_endpoints_leaves_the_page_working(world, endpoint):
    issuer = f"http://127.0.0.1:{free_port()}"
    client = await world.start(auth={"oidc": {"issuer": issuer, "audience": "toolway", "client_id": CLIENT_ID}})

    async def metadata():
        return {"authorization_endpoint": endpoint, "token_endpoint": endpoint}

    if endpoint != "unreachable":
        client.gateway.callers.oidc.metadata = metadata
    assert set((await client.get("/console/sign-in")).json()["oidc"]) == {"issuer", "clientId", "scopes"}
    assert (await client.get("/?code=1")).headers["content-security-policy"].endswith("connect-src 'self'")


async def test_me_tells_each_caller_what_they_can_use(world, provider):
    key = {"key": "k", "user": "ops", "tenant": "acme", "roles": ["operator"], "act_for_users": True}
    agents = {
        "default": {"rules": [{"pattern": "hi", "reply": "Hello", "example": "hi"}]},
        "ops": {"roles": "operator"},
    }
    client = await world.start(auth={"api_keys": [key], "oidc": provider.settings()}, agents=agents)
    backend = await world.client(client, "k")
    token = (await backend.post("/v1/tokens", json={"agent": "ops", "roles": ["operator"]})).json()["token"]

    async def me(credential):
        found = (await (await world.client(client, credential)).get("/v1/me")).json()
        return found["kind"], found["operator"], found["directCalls"], found["agents"]

    default, ops = {"name": "default", "examples": ["hi"]}, {"name": "ops", "examples": []}
    assert await me("k") == ("key", True, True, [default, ops])
    assert await me(provider.token("ann")) == ("oidc", False, False, [default])
    assert await me(token) == ("browser", False, False, [ops])
    assert (await client.get("/console/sign-in")).json() == {"required": True, "oidc": None}
