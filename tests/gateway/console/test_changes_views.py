"""What a reload did, and a rollout's figures, in Chromium."""

import pytest
from playwright.async_api import expect
from starlette.responses import JSONResponse

from tests.support.axe import violations
from tests.support.console import MARKUP
from tests.support.sockets import eventually

pytestmark = pytest.mark.real


@pytest.mark.parametrize(("locale", "width", "kind"), [("en-US", 1280, "Newly required"), ("zh-CN", 360, "改为必填")])
async def test_a_breaking_reload_and_a_rollout_are_shown(world, visit, locale, width, kind):
    tools = {"get_account": {"replaces": "list_payments"}}
    client = await world.start(service={"poll": 0.05, "tools": tools})
    world.bank.replies.append(JSONResponse({}, 400))
    for account in "ab":
        await client.tool("get_account", account_id=account)
    body = world.bank.document["paths"]["/payments"]["post"]["requestBody"]["content"]["application/json"]["schema"]
    body |= {"required": ["to", "amount"], "properties": body["properties"] | {"owner": {"enum": [MARKUP]}, "note": {}}}

    async def is_recorded():
        return "diff" in (await client.get("/v1/health")).json()["services"]["bank"]

    await eventually(is_recorded)
    await client.gateway.pipeline.executions.flush()
    for view, place, texts in [
        ("services", ".finding.warn li", [f"{kind} · pay: amount is now required", MARKUP[:4]]),
        ("experiments", "[data-key='list_payments → get_account'] tbody tr", ["list_payments", "50%"]),
    ]:
        page = await visit(f"{client.url}/#/{view}", locale=locale, viewport={"width": width, "height": 900})
        await expect(page.locator(place)).to_contain_text(texts)
        assert await violations(page) == []
        assert await page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
