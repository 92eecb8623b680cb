"""The demo's pages in Chromium, against the demo as a process. Its rules answer, and no model."""

import pytest
from playwright.async_api import expect

from tests.support.axe import violations
from tests.support.commands import started
from tests.support.console import button, card, say

pytestmark = pytest.mark.real


@pytest.fixture
async def demo(tmp_path):
    async with started(tmp_path, "demo", "--port", 0) as command:
        yield command


async def test_every_example_of_the_demo_works(demo, visit):
    page = await visit((await demo.printed(r"try tools: (\S+)"))[1])
    await page.locator(".examples button").first.wait_for()
    examples = await page.locator(".examples button").all_inner_texts()
    assert len(examples) == 6
    for count, example in enumerate(examples, 1):
        await say(page, example)
        if example.startswith(("Cancel", "Refund")):
            await page.get_by_role("button", name="Approve").click()
        await expect(page.locator(".changes")).to_have_count(count)
    await expect(card(page, "failed")).to_have_count(0)
    await expect(page.get_by_text("Order 44 is cancelled.")).to_be_visible()
    assert await violations(page) == []


async def test_the_shops_page_shows_a_write_of_its_widget_and_the_undo(demo, visit):
    page = await visit((await demo.printed(r"widget on it: (\S+)"))[1])
    refunded = page.locator("section tr", has_text="43").locator("td").nth(3)
    await say(page, "Refund 5 on order 43")
    await button(page, "Approve").click()
    await expect(refunded).to_have_text("5.00")
    # The shop's table shows the write while the chat is still drawing its answer.
    await expect(page.locator(".changes")).to_be_visible()
    assert await violations(page) == []
    await button(page, "Undo").click()
    await button(page, "Really undo?").click()
    await button(page, "Approve").click()
    await expect(refunded).to_have_text("0.00")
