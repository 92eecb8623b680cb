"""Private certificate authorities, against servers that really speak TLS."""

import ssl
from pathlib import Path

import pytest
from starlette.responses import JSONResponse, RedirectResponse

from discovery.sources import web
from gateway.app.settings_file import load_settings
from gateway.network.fetch import FetchError, fetch_json
from gateway.settings.base import SettingsError
from gateway.settings.network import NetworkSettings, Outbound
from tests.support.bank import Bank
from tests.support.certificates import Authority
from tests.support.scripted_model import call


@pytest.fixture
def public(tmp_path, monkeypatch):
    """An authority that the system trusts."""
    authority = Authority(tmp_path, "public")
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    return authority


async def test_one_ca_serves_all_traffic(world, company, authority):
    settings, token = await company("inside.test", authority)
    user = await world.client(await world.start(**settings, network={"ca": authority.file}), token)
    world.model.add(call("list_payments"), "Done")
    assert [made["outcome"] for made in (await user.chat("Look"))["toolCalls"]] == ["done"]


async def test_keys_are_not_followed_from_tls_to_plain_http(host, authority):
    section = Outbound().on(NetworkSettings(ca=authority.file))
    plain = await host(JSONResponse({"keys": []}), "keys.inside.test")
    assert (await fetch_json(section, await host(RedirectResponse(plain), "login.inside.test"), 30)).status == 200
    with pytest.raises(FetchError, match="from HTTPS to plain HTTP"):
        await fetch_json(section, await host(RedirectResponse(plain), "login.inside.test", authority), 30)


async def test_each_kind_of_traffic_refuses_another_ca_and_says_so(world, company, authority, tmp_path):
    settings, token = await company("inside.test", Authority(tmp_path, "stranger"))
    settings["auth"]["api_keys"] = [{"key": "key", "user": "admin", "roles": "operator"}]
    gateway = await world.start(**settings, network={"ca": authority.file})
    admin = await world.client(gateway, "key")
    assert (await (await world.client(gateway, token)).get("/v1/me")).status_code == 503
    chat = await admin.post("/v1/agents/default/chat", json={"userMessage": "Hi"})
    health = (await admin.get("/v1/health")).json()
    for message in (health["services"]["bank"]["error"], health["authWarnings"][0], chat.json()["detail"]):
        assert "certificate" in message
    assert not world.bank.document_requests and not world.model.requests


async def test_the_companys_ca_adds_to_the_public_ones_and_names_are_still_checked(world, host, authority, public):
    url = await host(world.bank, "bank.inside.test", public)
    services = {
        "bank": {"openapi": f"{url}/openapi.json"},
        "misnamed": {"openapi": f"{url}/openapi.json", "base_url": url.replace("bank.", "other."), "retries": 0},
    }
    client = await world.start(services=services, network={"ca": authority.file})
    assert (await client.tool("list_payments")).json()["outcome"] == "done"
    assert "Hostname mismatch" in (await client.tool("misnamed_list_payments")).json()["error"]


async def test_a_ca_that_is_installed_on_the_machine_serves_documents(world, host, authority, monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda it, *_: it.load_verify_locations(authority.file))
    monkeypatch.setattr(web, "_default_context", web._default_context.__wrapped__)
    client = await world.start(
        service={"openapi": f"{await host(world.bank, 'a.inside.test', authority)}/openapi.json"}
    )
    assert "pay" in await client.tool_names()


async def test_a_services_own_ca_leaves_its_public_token_endpoint_and_overlay_trusted(world, host, authority, public):
    action = {"target": "$.paths['/payments'].get", "update": {"operationId": "renamed"}}
    overlay = JSONResponse({"overlay": "1.0.0", "info": {"title": "t", "version": "1"}, "actions": [action]})
    token_url = await host(JSONResponse({"access_token": "granted"}), "tokens.inside.test", public)
    service = {
        "openapi": f"{await host(world.bank, 'bank.inside.test', authority)}/openapi.json",
        "overlays": f"{await host(overlay, 'files.inside.test', public)}/overlay.json",
        "auth": {"oauth2": {"token_url": token_url, "client_id": "c", "client_secret": "s"}},
        "tls": {"ca": authority.file},
    }
    assert (await (await world.start(service=service)).tool("renamed")).json()["outcome"] == "done"
    assert world.bank.requests[0].headers["authorization"] == "Bearer granted"


@pytest.mark.parametrize("part", ["calls", "document", "token"])
async def test_a_service_with_its_own_ca_accepts_no_public_one_for_its_own_hosts(world, host, authority, public, part):
    impostor = Bank()
    wrong, right = (
        await host(impostor, "bank.inside.test", public),
        await host(world.bank, "bank.inside.test", authority),
    )
    service = {"openapi": f"{wrong if part == 'document' else right}/openapi.json", "retries": 0}
    service |= {"base_url": right if part == "document" else wrong, "tls": {"ca": authority.file}}
    if part == "token":
        service["auth"] = {"oauth2": {"token_url": f"{wrong}/token", "client_id": "c", "client_secret": "s"}}
    client = await world.start(service=service)
    report = (await client.tool("list_payments")).text + (await client.get("/v1/health")).text
    assert "certificate" in report and not impostor.requests and not impostor.document_requests


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem, other: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n"),
        lambda pem, other: pem.rstrip(),
        lambda pem, other: "# 公司\n".encode() + other + b"\nsubject=CN = company\n" + pem,
    ],
    ids=["windows", "no last newline", "bundle with comments"],
)
async def test_a_ca_file_as_people_save_it(world, host, authority, tmp_path, saved):
    Path(authority.file).write_bytes(saved(authority.pem, Authority(tmp_path, "other").pem))
    service = {"openapi": f"{await host(world.bank, 'bank.inside.test', authority)}/openapi.json"}
    client = await world.start(service=service, network={"ca": authority.file})
    assert (await client.tool("list_payments")).json()["outcome"] == "done"


@pytest.mark.parametrize(("content", "cause"), [(None, "No such file"), ("", "expected PEM"), ("der", "expected PEM")])
def test_an_unusable_ca_file_stops_the_start(authority, tmp_path, content, cause):
    path = tmp_path / "ca.crt"
    if content is not None:
        path.write_bytes(ssl.PEM_cert_to_DER_cert(authority.pem.decode()) if content else b"")
    with pytest.raises(SettingsError, match=f"network.ca: cannot load {path}: {cause}"):
        load_settings({"network": {"ca": str(path)}})
