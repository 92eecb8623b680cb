"""Usage in the console, and a spent budget in the widget, in Chromium. The model is scripted."""

import time
from functools import partial

import pytest
from playwright.async_api import expect

from gateway.domain.usage import ANSWER, GUESTS, UsageRecord, Used
from gateway.store.usage import DAY_MS, insert_usage
from tests.support.axe import violations
from tests.support.console import MARKUP, say
from tests.support.host_page import host_page

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    ("locale", "width", "spent", "cost"), [("en-US", 1280, "Spent", "Cost"), ("zh-CN", 360, "已用完", "费用")]
)
async def test_the_view_charts_the_days_and_shows_the_budgets(world, visit, locale, width, spent, cost):
    budgets = {"per_user": {"tokens": 100_000, "per": "3000d"}, "per_tenant": {"cost": 50, "per": "3000d"}}
    client = await world.start(budgets=budgets, models={"default": {"price": {"input": 3, "output": 15}}})
    now, users = int(time.time() * 1000), ["ann", "ann", MARKUP, GUESTS]
    used = [Used(1, 1000 * day, 500, 100, 3 * 10**10 * day, int(day == 3)) for day in range(1, 21)]
    rows = [
        UsageRecord(str(day), now - day * DAY_MS, "", "complete", "default", users[day % 4], "a", "m", ANSWER, each)
        for day, each in enumerate(used)
    ]
    await client.gateway.database.run(partial(insert_usage, records=rows))
    page = await visit(f"{client.url}/#/usage", locale=locale, viewport={"width": width, "height": 1400})
    chart = page.locator(".chart svg")
    await expect(chart.locator("rect:not([height='0'])")).to_have_count(20)
    assert "20,100" in await chart.get_attribute("aria-label")
    await expect(page.locator(".budget .badge")).to_have_count(3)
    await expect(page.locator("[data-key=groups] tbody th").nth(2)).to_have_text(MARKUP)
    await page.locator("select").nth(1).select_option(label=cost)
    await expect(page.locator(".amounts span").first).to_have_text("0.60")
    await client.gateway.database.run(partial(insert_usage, records=[rows[0]._replace(id="x", used=Used(1, 10**5))]))
    await page.locator("select").first.select_option("90")
    await expect(page.locator(".budget.spent .badge")).to_have_text(spent)
    await expect(chart.locator("rect")).to_have_count(90)
    assert await violations(page) == []
    assert await page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    await page.locator(".usage-choices input").fill("globex")
    await page.keyboard.press("Enter")
    await expect(page.locator(".chart, .budget")).to_have_count(0)


@pytest.mark.parametrize(("width", "height"), [(320, 640), (844, 340)])
async def test_every_view_can_be_reached_on_a_phone(world, visit, width, height):
    client = await world.start()
    page = await visit(f"{client.url}/#/experiments", viewport={"width": width, "height": height})
    await expect(page.locator("nav").get_by_role("link", name="Erasure")).to_be_visible()
    assert await page.locator("html").evaluate("it => [it.scrollWidth, it.scrollHeight]") == [width, height]
    boxes = [await link.bounding_box() for link in await page.locator("nav a").all()]
    assert all(box["width"] >= 28 and box["x"] + box["width"] <= width for box in boxes)
    assert await violations(page) == []


@pytest.mark.parametrize(("locale", "words"), [("en-US", "Mar 19, 2032, 8:00"), ("zh-CN", "2032年3月19日 08:00")])
async def test_the_widget_says_when_a_budget_renews_and_keeps_the_message(world, visit, locale, words):
    body, budgets = '<toolway-chat token="TOKEN"></toolway-chat>', {"per_user": {"tokens": 1, "per": "3000d"}}
    async with host_page(world, body, budgets=budgets) as made:
        page = await visit(made.url, locale=locale, timezone_id="Asia/Shanghai")
        world.model.add("Hello.")
        await say(page, "Hi")
        await expect(page.get_by_text("Hello.").first).to_be_visible()
        await say(page, "And again")
        await expect(page.locator(".problem")).to_contain_text(words)
        await expect(page.locator(".composer textarea")).to_have_value("And again")
        await page.close()
