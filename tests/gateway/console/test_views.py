"""Chromium drives History's list and Services."""

import base64
import json

import pytest
from playwright.async_api import expect
from starlette.responses import Response

import gateway
from tests.support.axe import violations
from tests.support.harness import Client
from tests.support.sockets import serving

pytestmark = pytest.mark.real
expect.set_options(timeout=10_000)

PHONE = {"locale": "zh-CN", "color_scheme": "dark", "viewport": {"width": 360, "height": 700}}


def mock_model(world, name):
    (script := world.folder / "script.yaml").write_text("- turns: [{say: Noted}]")
    return {name: {"api": "mock", "script": str(script)}}


async def come_back(page):
    """Spares the test the wait for the next round."""
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def fits(page):
    return await page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")


async def test_services_follows_faults_and_outages_and_keeps_its_place(world, visit):
    async with serving(Response(status_code=500), lifespan="off") as receiver:
        settings = world.settings(
            service={"retries": 0},
            services={"sketch": {"openapi": f"{world.bank_url}/openapi.json", "mock": True}},
            models=mock_model(world, "play"),
            webhooks=[{"url": receiver, "secret": f"whsec_{base64.b64encode(bytes(32)).decode()}"}],
        )
        async with serving(world.bank, lifespan="off") as gone:
            settings["services"]["bank"]["base_url"] = gone
        (file := world.folder / "toolway.yaml").write_text(json.dumps(settings))
        async with serving(gateway.create_app(file)) as url, Client(url) as client:
            page = await visit(f"{url}/#/services")
            bank, sketch, webhook = (page.locator(".service", has_text=it) for it in ("bank", "sketch", "Webhook"))
            await expect(bank.locator(".badge")).to_have_text("Not called yet")
            await expect(sketch.locator(".badge")).to_have_text("Mock")
            await expect(page.locator(".figure", has_text="Model play").locator(".badge")).to_have_text("Mock")
            await bank.locator("summary").press("Enter")

            await client.tool("list_payments")
            await client.tool("pay", to="Bo")
            file.write_text(json.dumps(settings | {"<b>limtis</b>": 1}))
            await expect(page.get_by_role("alert").first).to_contain_text("<b>limtis</b>: unknown setting")
            await expect(bank.locator(".badge")).to_have_text("Unreachable")
            await expect(webhook).to_contain_text("500")
            await expect(bank.locator("details[open] summary")).to_be_focused()

            await page.route("**/v1/health", lambda route: route.abort())
            await come_back(page)
            await expect(page.get_by_text("may be out of date")).to_be_visible()
            assert not await violations(page)
            await page.unroute("**/v1/health")
            await expect(page.get_by_text("may be out of date")).to_have_count(0)

            phone = await visit(page.url, **PHONE)
            await expect(phone.get_by_text("无法连接")).to_be_visible()
            assert await fits(phone) and not await violations(phone)


async def test_history_searches_and_tells_users_apart(world, visit):
    client = await world.start(models=mock_model(world, "default"))
    await client.chat("Mine", "a:1")
    await client.chat(f"退款 {'x' * 200}", "a:1", userId="ann@shop")
    await client.chat("<b>Later</b> words", "a:1", userId="ann@shop")
    page = await visit(f"{client.url}/#/history", **PHONE)
    rows = page.locator(".row")
    await expect(rows.first).to_have_attribute("href", "#/history/a%3A1/ann%40shop")
    await expect(rows.locator(".past-user")).to_have_text(["用户 ann@shop"])
    await page.keyboard.press("Tab")
    await page.keyboard.type("LATER")
    await expect(rows).to_have_count(1)
    await expect(rows).to_contain_text("<b>Later</b> words")
    assert await fits(page) and not await violations(page)
    await page.keyboard.type(" nothing")
    await expect(page.get_by_role("heading", name="没有匹配的对话")).to_be_visible()


async def test_history_grows_and_moves_under_the_focus_until_it_is_left(world, visit):
    client = await world.start(models=mock_model(world, "default"))
    for number in range(52):
        await client.chat(f"Message {number}", f"c{number}")
    page = await visit(f"{client.url}/#/history")
    rows, focused = page.locator(".row"), page.locator(".row:focus .past-title")
    await page.get_by_role("button", name="Show more").press("Enter")
    await expect(focused).to_have_text("Message 1")
    await client.chat("Newest", "new")
    await come_back(page)
    await expect(rows).to_have_count(53)
    await expect(focused).to_be_in_viewport()
    await client.chat("Again", "c1")
    await come_back(page)
    await expect(rows.first).to_be_focused()
    await expect(focused).to_have_text("Message 1")
    assert not await violations(page)

    await page.locator("nav a", has_text="Services").click()
    await expect(page.get_by_role("heading", name="bank")).to_be_visible()
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    async with page.expect_response("**/v1/health"):
        await come_back(page)
    assert not any("v1/conversations" in url for url in asked)


async def test_services_shows_how_each_tenants_own_service_is_doing(world, visit):
    async with serving(world.bank, lifespan="off") as gone:
        tenants = {"default": {"base_url": gone}, "<b>北京</b>": {}, "long" * 30: {}}
    client = await world.start(service={"retries": 0, "tenants": tenants})
    await client.tool("list_payments")
    page = await visit(f"{client.url}/#/services")
    await expect(page.locator(".figure", has_text="Tenant default").locator(".badge.bad")).to_be_visible()
    await expect(page.locator(".figure", has_text="Tenant <b>北京</b>").locator(".badge")).to_have_text(
        "Not called yet"
    )
    phone = await visit(f"{client.url}/#/services", **PHONE)
    await expect(phone.locator(".figure", has_text="租户")).to_have_count(3)
    assert await fits(phone) and await violations(phone) == []
