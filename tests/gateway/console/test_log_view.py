"""Chromium drives the Log view."""

import pytest
from playwright.async_api import expect
from starlette.responses import JSONResponse

from tests.support.axe import violations
from tests.support.console import MARKUP, button, tab_to

pytestmark = pytest.mark.real


async def test_an_operator_filters_pages_and_exports_the_log(world, visit):
    client = await world.start()
    world.bank.replies += [JSONResponse({"detail": f"No account {number}"}, 404) for number in (1, 2)]
    for number in range(52):
        await client.tool("get_account", account_id=str(number))
    await client.decide(await client.tool("pay", to=MARKUP), reason="已核对")
    await client.gateway.pipeline.executions.flush()

    page = await visit(f"{client.url}/#/log")
    entries = page.locator(".log-entry")
    await expect(entries.locator(".badge")).to_have_text(["Done", "Approved"])
    await tab_to(page, entries.first.locator("summary"))
    await page.keyboard.press("Enter")
    await expect(entries.first).to_contain_text("<b>bold</b>")
    await page.get_by_text("Most common failures (2 in all)").click()
    assert await violations(page) == []
    await page.get_by_label("Show").select_option("all")
    await button(page, "Show more").click()
    await expect(entries).to_have_count(54)
    await expect(entries.nth(50).locator("summary")).to_be_focused()
    await page.get_by_text("Most common failures").click()
    await page.locator(".log-errors button").click()
    await expect(entries.locator(".badge")).to_have_text(["Failed"] * 2)
    async with page.expect_download() as saving:
        await button(page, "Export CSV").click()
    assert (await (await saving.value).path()).read_text("utf-8-sig").count("get_account,failed") == 2
    await page.get_by_label("User").fill("nobody")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Nothing matches")).to_be_visible()
    await button(page, "Clear").click()
    await expect(entries).to_have_count(2)

    phone = await visit(page.url, locale="zh-CN", color_scheme="dark", viewport={"width": 360, "height": 700})
    await phone.locator(".log-entry summary").first.click()
    await expect(phone.locator(".labelled", has_text="审批理由")).to_contain_text("已核对")
    assert await phone.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    assert await violations(phone) == []
