"""One backend's key for many tenants."""

import pytest

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from tests.support.scripted_model import call

BACKEND = {"key": "backend", "user": "backend", "act_for_users": True, "approve": True, "roles": "manager"}
MANAGER = {"key": "manager", "user": "max", "tenant": "acme", "approve": True, "roles": "manager"}


def auth(tenants):
    return {"api_keys": [BACKEND | {"tenants": tenants}, MANAGER]}


async def page(world, backend, **fields):
    return await world.client(backend, (await backend.post("/v1/tokens", json=fields)).json()["token"])


@pytest.mark.parametrize(
    ("tenants", "allowed"),
    [([], ""), ("acme", "acme"), (["acme", 42], "acme 42"), ("*", "acme 42 北京"), (["*"], "acme 42 北京")],
)
async def test_a_key_mints_for_its_own_tenant_and_those_that_it_lists(world, tenants, allowed):
    backend = await world.client(await world.start(auth=auth(tenants)), "backend")
    for tenant in ("default", "acme", "42", "北京"):
        minted = await backend.post("/v1/tokens", json={"tenant": tenant})
        assert minted.status_code == (200 if tenant in ("default", *allowed.split()) else 403)
        if minted.is_success:
            me = (await backend.get("/v1/me", headers={"Authorization": f"Bearer {minted.json()['token']}"})).json()
            assert me["tenant"] == minted.json()["tenant"] == tenant and me["user"].startswith("guest-")
    assert [(await backend.post("/v1/tokens", json={"tenant": it})).status_code for it in ("*", "")] == [422, 422]


def test_a_pattern_is_not_taken_for_a_name():
    with pytest.raises(SettingsError, match="patterns are not read"):
        load_settings({"auth": auth("acme-*")})


async def test_approving_stays_in_one_tenant_and_ends_when_it_leaves_the_list(world, store_settings):
    settings = {"service": {"approval": {"roles": "manager"}}, **store_settings}
    gateway = await world.start(auth=auth(["acme", "globex"]), **settings)
    backend, manager = await world.client(gateway, "backend"), await world.client(gateway, "manager")
    ann = await page(world, backend, tenant="acme", userId="ann")
    approver = {"userId": "bo", "roles": ["manager"], "approve": True}
    of_acme, of_globex = [await page(world, backend, tenant=it, **approver) for it in ("acme", "globex")]
    world.model.add(call("pay", {"to": "a"}), "Paid.", call("pay", {"to": "b"}), "Not paid.")

    held = await ann.chat("Pay")
    assert [(await it.decide(held)).status_code for it in (backend, of_globex, of_acme)] == [404, 404, 200]
    held = await ann.chat("Pay another")
    await gateway.gateway.apply(load_settings(world.settings(auth=auth("globex"), **settings)))
    assert [(await it.get("/v1/me")).status_code for it in (ann, of_acme, of_globex)] == [401, 401, 200]
    assert (await manager.decide(held)).is_success
    assert "access has been withdrawn" in (await manager.get(f"/v1/approvals/{held['pendingToolCalls'][0]['id']}")).text
    assert [(write.json["to"], write.claims["tenant"]) for write in world.bank.writes] == [("a", "acme")]


async def test_an_operator_reads_the_feedback_of_a_listed_tenant(world):
    gateway = await world.start(auth=auth("acme") | {"operator_roles": "manager"})
    backend = await world.client(gateway, "backend")
    ann = await page(world, backend, tenant="acme")
    world.model.add("Hello")
    await ann.chat("Hi")
    await ann.post("/v1/conversations/c/feedback", json={"rating": "good"})
    own, listed, other = [await backend.get(f"/v1/feedback{query}") for query in ("", "?tenant=acme", "?tenant=globex")]
    assert (own.json()["versions"], listed.json()["versions"][0]["good"], other.status_code) == ([], 1, 403)
