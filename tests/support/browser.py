"""A real Chromium, driven by Playwright."""

import contextlib

from playwright.async_api import async_playwright

from tests.support.programs import find_program

_QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
_QUIET += ["--disable-component-update", "--disable-sync"]


@contextlib.asynccontextmanager
async def chromium():
    program = find_program("chromium")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=program, args=_QUIET) as browser,
    ):
        yield browser
