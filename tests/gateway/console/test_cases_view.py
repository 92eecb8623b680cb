"""Saving a conversation as a case, and the page of results, in Chromium. The model is scripted."""

import pytest
from playwright.async_api import expect

from tests.support.axe import violations
from tests.support.console import MARKUP, button, tab_to
from tests.support.evaluation import evaluated

pytestmark = pytest.mark.real


@pytest.mark.parametrize(("locale", "width", "save"), [("en-US", 1280, "Save as a case"), ("zh-CN", 360, "保存为用例")])
async def test_a_conversation_rated_bad_is_saved_and_run(world, visit, locale, width, save):
    client = await world.start()
    world.model.add(MARKUP, MARKUP)
    await client.chat(MARKUP)
    await client.post("/v1/conversations/c/feedback", json={"rating": "bad", "comment": MARKUP})
    page = await visit(f"{client.url}/#/cases", locale=locale, viewport={"width": width, "height": 800})
    await expect(page.locator(".complaint .past-title")).to_have_text(MARKUP)
    texts = []
    for place, content in (("cases", ".complaint"), ("history/c/local", ".changes")):
        await page.goto(f"{client.url}/#/{place}")
        await expect(page.locator(content)).to_be_visible()  # Both views have the button.
        await tab_to(page, button(page, save))
        async with page.expect_download() as saving:
            await page.keyboard.press("Enter")
        texts.append((await (await saving.value).path()).read_text("utf-8"))
        assert await violations(page) == []
        assert await page.locator("main").evaluate("main => main.scrollWidth <= main.clientWidth")
    assert texts[0] == texts[1]
    report = world.folder / "report.html"
    assert (await evaluated(world, texts[0] + "    answer: Paid\n", "--html", report))["failed"] == 1
    await page.goto(report.as_uri())
    await expect(page.locator(".said").last).to_have_text(f"Agent: {MARKUP}")
    assert await violations(page) == []
