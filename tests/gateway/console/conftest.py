import pytest

from tests.support.browser import chromium


@pytest.fixture
async def visit():
    """Opens pages in Chromium. A script error or a breach of the content security policy fails the test."""
    faults = []

    def hear(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    async with chromium() as browser:

        async def open_page(url, **options):
            page = await browser.new_page(**{"locale": "en-US", **options})
            page.set_default_timeout(10_000)
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", hear)
            await page.goto(url)
            return page

        yield open_page
    assert not faults
