"""What /v1/health says of a service, beyond its document."""

import json

from gateway.app.settings_file import check_settings
from tests.support.bank import DOCUMENT
from tests.support.sockets import eventually, serving


async def health(client):
    return (await client.get("/v1/health")).json()


async def last_change(client):
    bank = (await health(client))["services"]["bank"]
    return bank["changedAt"], bank["change"]


async def test_a_service_that_is_down_shows_although_its_document_is_a_file(world):
    (document := world.folder / "bank.json").write_text(json.dumps(DOCUMENT))

    async def state():
        report = await health(client)
        bank = report["services"]["bank"]
        return report["status"], bank["status"], bank["lastCall"] and bank["lastCall"]["outcome"]

    async with serving(world.bank, lifespan="off") as url:
        client = await world.start(service={"openapi": str(document), "base_url": url, "retries": 0})
        assert await state() == ("ok", "ok", None)
    await client.tool("list_payments")
    assert await state() == ("degraded", "ok", "unreachable")
    async with serving(world.bank, int(url.rpartition(":")[2]), lifespan="off"):
        await client.tool("list_payments")
    assert await state() == ("ok", "ok", "answered")


async def test_the_last_change_moves_only_with_the_tools(world, store_settings):
    service = {"poll": "50ms"}

    async def reload(**changes):
        service.update(changes)
        await client.gateway.apply(check_settings(world.settings(service=service, **store_settings), world.folder))

    async def has_one_tool():
        return len(await client.tool_names()) == 1

    async with world.running(service=service, **store_settings) as client:
        first = await last_change(client)
        assert first[0] and len(first[1]["added"]) == 5
        await reload(retries=0)
        assert await last_change(client) == first
    async with world.running(service=service, **store_settings) as client:
        assert await last_change(client) == first
        await reload(include={"paths": "/payments"})
        second = await last_change(client)
        assert second[0] > first[0] and second[1]["removed"] == ["close_account", "edit_account", "get_account"]
    async with world.running(service=service, **store_settings) as client:
        assert await last_change(client) == second
        del world.bank.document["paths"]["/payments"]["post"]
        await eventually(has_one_tool)
        third = await last_change(client)
        assert third[0] > second[0] and third[1] == {"added": [], "removed": ["pay"], "changed": []}
    assert await last_change(await world.start(service=service, **store_settings)) == third
