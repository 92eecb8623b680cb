"""Chromium drives the Erasure view."""

import pytest
from playwright.async_api import expect

from tests.support.axe import violations
from tests.support.console import button
from tests.support.stored import count, live_a_little

pytestmark = pytest.mark.real


async def test_an_operator_previews_confirms_and_erases(world, visit, tmp_path):
    (tmp_path / "old").write_text("a file is in the way")
    client = await world.start(archive={"to": str(tmp_path / "old")})
    await live_a_little(world, client, "<b>ada", "plums")
    phone = await visit(f"{client.url}/#/erasure", locale="zh-CN", viewport={"width": 360, "height": 800})
    page = await visit(f"{client.url}/#/erasure")
    for each, label in ((phone, "用户"), (page, "User")):
        await each.get_by_label(label, exact=True).fill("<b>ada")
        await each.keyboard.press("Enter")
        await expect(each.locator("main h2")).to_contain_text("<b>ada")
        assert await violations(each) == []
    await expect(button(page, "Erase for good")).to_be_disabled()
    assert await count(client, "conversations") == 1
    await page.get_by_label("again").fill("<b>ada")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("is erased")).to_be_visible()
    assert await count(client, "conversations") == 0
    await page.locator("nav a", has_text="Services").click()
    await expect(page.get_by_text("The last pass failed")).to_be_visible()
