"""Experiments in the console, in Chromium. The models are scripted."""

import pytest
from playwright.async_api import expect

from tests.support.axe import violations
from tests.support.console import MARKUP
from tests.support.scripted_model import call
from tests.support.shadows import comparisons, rested, shadowed

pytestmark = pytest.mark.real


@pytest.mark.parametrize(
    ("locale", "width", "better"), [("en-US", 1280, "Shadow is better"), ("zh-CN", 360, "影子更好")]
)
async def test_an_operator_rates_two_answers_side_by_side(world, visit, locale, width, better):
    async with shadowed(world, service={"tools": {"pay": {"approval": "never"}}}) as (client, candidate):
        read = call("get_account", {"account_id": "a"})
        world.model.add("Hello.", read, "It is open.")
        candidate.add("Hi.", read, call("pay", {"to": MARKUP}), MARKUP)
        for message in ("Hi", "How is my account?"):
            await client.chat(message)
            await rested(client)
        page = await visit(f"{client.url}/#/experiments", locale=locale, viewport={"width": width, "height": 1500})
        newest = page.locator(".comparison").first
        await expect(newest.locator(".side .said")).to_have_text(["It is open.", MARKUP])
        await expect(page.locator(".figure").nth(1)).to_contain_text("50% (1/2)")
        await newest.get_by_role("button", name=better).press("Enter")
        await expect(newest.get_by_role("button", pressed=True)).to_have_text(better)
        await expect(page.locator(".figure", has_text=better)).to_have_text(f"{better}1")
        assert [each["rating"] for each in await comparisons(client)] == ["shadow", None]
        assert await violations(page) == []
        assert await page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
        await page.locator("select").nth(1).select_option("unrated")
        await expect(page.locator(".comparison")).to_have_count(1)
        verdict = {"en-US": "No calls", "zh-CN": "均无调用"}[locale]
        await expect(page.locator(".comparison .badge").first).to_contain_text(verdict)
        await page.goto(f"{client.url}/#/usage")
        await page.locator("select").last.select_option("shadow")
        await expect(page.locator("[data-key=days] .figure > div").nth(3)).to_have_text("4")
        await page.close()
