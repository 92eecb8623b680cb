"""Finding and doing things in the console and the widget, with Playwright."""

import pytest
from playwright.async_api import expect

expect.set_options(timeout=10_000)

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def card(page, status):
    return page.locator(f".call[data-status={status}]")


async def say(page, text):
    await expect(page.locator(".composer .primary")).to_be_enabled()
    await page.locator(".composer textarea").fill(text)
    await page.keyboard.press("Enter")


async def go(page, view):
    """Returns once the view is drawn. Until then, a check could pass or act on the view before it."""
    link = page.locator("nav a", has_text=view)
    await link.click()
    await expect(link).to_have_attribute("aria-current", "page")


async def lose_reply(route):
    await route.fetch()
    await route.abort()


async def tab_to(page, target, key="Tab"):
    await target.wait_for()
    for _ in range(40):
        if await target.evaluate("element => element === element.getRootNode().activeElement"):
            return
        await page.keyboard.press(key)
    pytest.fail("the keyboard does not reach it")
