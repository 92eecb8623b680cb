import pytest
from playwright.async_api import async_playwright

from tests.support.programs import find_program

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]


@pytest.fixture
async def visit():
    """Opens pages in Chromium. A script error or a breach of the content security policy fails the test."""
    faults = []

    def hear(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_program("chromium"), args=QUIET)

        async def open_page(url, **options):
            page = await browser.new_page(**{"locale": "en-US", **options})
            page.set_default_timeout(10_000)
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", hear)
            await page.goto(url)
            return page

        yield open_page
        await browser.close()
    assert not faults
