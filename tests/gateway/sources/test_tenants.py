"""A service with its own address and credentials for each tenant."""

import asyncio
import json

import jwt
import pytest
import yaml
from starlette.responses import JSONResponse, RedirectResponse

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from tests.support.bank import DOCUMENT, Bank
from tests.support.commands import run_toolway
from tests.support.contract_banks import KINDS, contract_bank
from tests.support.scripted_model import call
from tests.support.sockets import serving

TENANTS = ("acme", "globex", "initech")
KEYS = [{"key": name, "user": "u", "tenant": name, "approve": True, "roles": "operator"} for name in TENANTS]
AUTH = {"api_keys": [*KEYS, {"key": "all", "user": "ops", "roles": "operator", "tenants": "*"}]}


@pytest.fixture
async def own():
    """Acme's own bank, under a path of its own."""
    bank = Bank()
    async with serving(bank, lifespan="off") as url:
        bank.url = f"{url}/acme"
        yield bank


async def start(world, **service):
    gateway = await world.start(service=service, auth=AUTH)
    return gateway, *[await world.client(gateway, name) for name in TENANTS]


async def reload(world, gateway, **service):
    await gateway.gateway.apply(load_settings(world.settings(service=service, auth=AUTH)))


def bearers(bank):
    return [request.headers.get("authorization") for request in bank.requests]


@pytest.mark.real
@pytest.mark.parametrize("kind", KINDS)
async def test_every_kind_of_source_calls_the_tenants_own_service(world, kind, tmp_path):
    for name in ("shared", "own"):
        (tmp_path / name).mkdir()
    async with contract_bank(kind, tmp_path / "shared") as shared, contract_bank(kind, tmp_path / "own") as own:
        entry = {key: own.settings[key] for key in ("mcp", "grpc", "brokers") if key in own.settings}
        entry = entry or {"base_url": own.settings["openapi"].removesuffix("/openapi.json")}
        service = shared.settings | {"tenants": {"acme": entry | {"audience": "it-acme"}}}
        async with world.running(services={"it": service}, auth=AUTH) as gateway:
            for tenant in ("acme", "globex"):
                client = await world.client(gateway, tenant)
                assert (await client.decide(await client.tool("it_pay", to=tenant))).json()["outcome"] == "done"
        for bank, tenant, audience in ((own, "acme", "it-acme"), (shared, "globex", "it")):
            [write] = bank.writes()
            claims = jwt.decode(write.token, options={"verify_signature": False})
            assert (write.arguments["to"], claims["tenant"], claims["aud"]) == (tenant, tenant, audience)


async def test_an_entry_replaces_the_keys_that_it_gives_whole(world, own):
    tenants = {"acme": {"base_url": own.url, "auth": {"bearer": "of-acme"}}, "globex": {"auth": {}}}
    _, *clients = await start(world, auth={"bearer": "shared", "headers": {"X-Shared": "s"}}, tenants=tenants)
    for client in clients:
        await client.tool("list_payments")
    world.model.add(call("run_code", {"code": "list_payments()"}), call("list_payments", {"owner": "o"}), "Done.")
    await clients[0].chat("List them")
    assert bearers(own) == ["Bearer of-acme"] * 3 and bearers(world.bank) == [None, "Bearer shared"]
    assert all("x-shared" not in it.headers and it.claims["aud"] == "bank" for it in own.requests)
    assert not own.document_requests and "of-acme" not in str(world.bank.document_requests)


async def test_a_tenants_credential_is_no_argument(world):
    _, acme, *_ = await start(world, tenants={"acme": {"auth": {"api_key": {"query": "owner", "value": "key"}}}})
    assert (await acme.tool("list_payments", owner="globex")).status_code == 422
    await acme.tool("list_payments")
    assert [request.target for request in world.bank.requests] == ["/payments?owner=key"]


@pytest.mark.parametrize("closed_by", ["the setting", "having no address"])
async def test_a_tenant_with_no_entry_can_be_left_out(world, own, closed_by):
    (document := world.folder / "bank.json").write_text(json.dumps(DOCUMENT))
    service = {"tenants_only": True} if closed_by == "the setting" else {"openapi": str(document)}
    _, acme, globex, _ = await start(world, tenants={"acme": {"base_url": own.url}}, **service)
    assert "pay" in await acme.tool_names() and await globex.tool_names() == []
    refused = await globex.tool("pay", to="a")
    assert refused.status_code == 403 and "tenant" in refused.text
    assert (await acme.tool("list_payments")).json()["outcome"] == "done"
    assert len(own.requests) == 1 and not world.bank.requests


async def test_oauth_tokens_are_kept_by_tenant_and_outlive_anothers_change(world, own):
    def entries(**secrets):
        client = {"token_url": f"{own.url}/token", "client_id": "c"}
        return {name: {"auth": {"oauth2": client | {"client_secret": secret}}} for name, secret in secrets.items()}

    own.replies.extend(JSONResponse({"access_token": token}) for token in ("a1", "g1", "a2"))
    gateway, acme, globex, initech = await start(world, tenants=entries(acme="old", globex="g"))
    for client in (acme, globex, acme, initech):
        await client.tool("list_payments")
    await reload(world, gateway, tenants=entries(acme="new", globex="g"))
    for client in (globex, acme):
        await client.tool("list_payments")
    assert bearers(world.bank) == ["Bearer a1", "Bearer g1", "Bearer a1", None, "Bearer g1", "Bearer a2"]


async def test_links_are_followed_only_under_the_tenants_address(world, own):
    _, acme, *_ = await start(world, approval="never", tenants={"acme": {"base_url": own.url}})
    for elsewhere in (f"{world.bank_url}/payments", "/globex/payments"):
        own.replies.append(RedirectResponse(elsewhere))
        assert "not followed" in (await acme.tool("list_payments")).json()["error"]
    own.replies.extend([JSONResponse({}, 202, {"Location": "/acme/jobs/1"}), JSONResponse({"status": "done"})])
    assert (await acme.tool("pay", to="a")).json()["outcome"] == "done"
    assert [it.target for it in own.requests[2:]] == ["/acme/payments", "/acme/jobs/1"] and not world.bank.requests


async def test_one_tenants_trouble_stays_its_own_and_so_does_the_news(world, own):
    tenants = {"acme": {"base_url": own.url}, "globex": {}}
    gateway, acme, globex, initech = await start(world, tenants=tenants, max_concurrency=1, retries=0)
    own.replies.extend([gate := asyncio.Event(), *[JSONResponse({}, 503)] * 5])
    stuck = asyncio.create_task(acme.tool("list_payments"))
    assert (await globex.tool("list_payments")).json()["outcome"] == "done" and not stuck.done()
    gate.set()
    await stuck
    assert "paused" in [(await acme.tool("list_payments")).json() for _ in range(6)][-1]["error"]
    assert [(await it.tool("list_payments")).json()["outcome"] for it in (globex, initech)] == ["done", "done"]

    async def health(client):
        report = (await client.get("/v1/health")).json()
        return report["status"], {name: it["breaker"] for name, it in report["services"]["bank"]["tenants"].items()}

    assert await health(acme) == ("degraded", {"acme": "open"}) and await health(initech) == ("ok", {})
    assert await health(everyones := await world.client(gateway, "all")) == (
        "degraded",
        {"acme": "open", "globex": "closed"},
    )
    metrics = (await gateway.get("/metrics")).text
    assert 'toolway_tenant_breakers_open{source="bank"} 1' in metrics and "acme" not in metrics

    with pytest.raises(SettingsError) as refusal:
        load_settings(world.settings(service={"tenants": {"acme": {"base_url": "nowhere"}}}))
    gateway.gateway.settings_file.faults = refusal.value.faults
    assert "acme" not in (await globex.get("/v1/health")).text
    assert (await everyones.get("/v1/health")).json()["settingsFaults"] == list(refusal.value.faults)


async def test_an_operator_clears_only_the_cache_of_their_tenants(world):
    gateway, acme, globex, _ = await start(world, cache="1h")

    async def misses():
        world.bank.requests.clear()
        for client in (acme, globex):
            await client.tool("list_payments")
        return [request.claims["tenant"] for request in world.bank.requests]

    assert await misses() == ["acme", "globex"]
    await acme.delete("/v1/cache")
    assert await misses() == ["acme"]
    await (await world.client(gateway, "all")).delete("/v1/cache")
    assert await misses() == ["acme", "globex"]


async def test_an_approval_outlives_a_new_secret_but_not_a_new_address_or_a_lost_entry(world, own):
    entry = {"auth": {"bearer": "old"}}
    gateway, acme, *_ = await start(world, auth={"bearer": "shared"}, tenants={"acme": entry})
    held = [await acme.tool("pay", to=payee) for payee in "abc"]
    changes = ({"acme": {"auth": {"bearer": "new"}}}, {"acme": entry | {"base_url": own.url}}, {})
    for each, tenants, outcome in zip(held, changes, ("done", "refused", "refused"), strict=True):
        await reload(world, gateway, auth={"bearer": "shared"}, tenants=tenants)
        assert (await acme.decide(each)).json()["outcome"] == outcome
    assert bearers(world.bank) == ["Bearer new"] and not own.requests


HTTP, CHILD = {"openapi": "bank.json"}, {"mcp": {"command": ["teller"]}}


@pytest.mark.parametrize(
    ("service", "entry", "fault"),
    [
        (HTTP, {"base_ur": "http://127.0.0.1"}, "acme.base_ur: unknown setting; did you mean 'base_url'"),
        (HTTP, {"approval": "never"}, "acme.approval: unknown setting"),
        (HTTP, {"base_url": None}, "acme.base_url: "),
        (HTTP, None, "acme: expected a mapping"),
        (HTTP, {"base_url": "http://127.0.0.1/?key=1"}, "acme.base_url: .* without a query"),
        (HTTP, {"tls": {"ca": "missing.pem"}}, "acme.tls: cannot load"),
        (CHILD, {"auth": {"bearer": "b"}}, "acme: `auth` and `tls` are for a URL"),
        (CHILD, {"base_url": "http://127.0.0.1"}, "acme.base_url: unknown setting"),
        ({"asyncapi": "events.yaml"}, {}, "acme: `brokers` is needed"),
    ],
)
def test_an_entry_that_cannot_work_is_refused(service, entry, fault):
    with pytest.raises(SettingsError, match=rf"services\.it(\.|: )tenants\.{fault}"):
        load_settings({"services": {"it": service | {"tenants": {"acme": entry}}}})


@pytest.mark.real
async def test_the_command_line_checks_and_calls_for_a_tenant(world, own):
    service = {"auth": {"bearer": "shared"}, "tenants": {"acme": {"base_url": own.url}}}
    (world.folder / "toolway.yaml").write_text(yaml.safe_dump(world.settings(service=service)))
    checked = await run_toolway(world.folder, "check")
    assert "tenants.acme has no `auth`" in checked.out
    await run_toolway(world.folder, "call", "bank", "pay", "--args", '{"to": "a"}', "--tenant", "acme", "--yes")
    assert [write.claims["tenant"] for write in own.writes] == ["acme"] and not world.bank.requests
    world.model.add(call("list_payments"), "One.")
    chatted = await run_toolway(world.folder, "chat", "--tenant", "acme", typed="List them\n")
    assert "One." in chatted.out and "gets the service's credentials" in chatted.err
    assert [it.claims["tenant"] for it in own.requests] == ["acme"] * 2 and not world.bank.requests


def test_a_tenant_may_be_a_number():
    settings = load_settings({"auth": {"api_keys": [{"key": "k", "user": "u", "tenants": 1001}]}})
    assert settings.auth.api_keys[0].tenants == ("1001",)
