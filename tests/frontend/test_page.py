"""Chromium on the manual's `useChat` page, served from another origin, with a scripted model."""

import asyncio

import pytest
from playwright.async_api import expect
from starlette.responses import FileResponse, HTMLResponse, JSONResponse
from starlette.routing import Route, Router

from tests.support.browser import chromium
from tests.support.frontend import bundle
from tests.support.scripted_model import call, fail
from tests.support.sockets import serving

pytestmark = pytest.mark.real

HTML = '<!doctype html><meta charset="utf-8"><main></main><script src="/page.js"></script>'


async def test_a_react_page_chats_and_approves_with_a_browser_token(world, tmp_path):
    script, session, go_on = bundle("page.jsx", "jsx", tmp_path, "--jsx=automatic"), {"id": "对话 1"}, asyncio.Event()
    routes = [
        Route("/", HTMLResponse(HTML)),
        Route("/page.js", FileResponse(script)),
        Route("/session", lambda _: JSONResponse(session)),
    ]
    pay = call("pay", {"to": "<b>李</b>"})
    world.model.add(call("get_account", {"account_id": "7"}), ["Half ", go_on, "and half"])
    world.model.add(pay, "Paid it", pay, "Left it", fail(500))
    async with serving(Router(routes), lifespan="off") as origin, chromium() as browser:
        key = {"key": "backend", "user": "backend", "act_for_users": True}
        gateway = await world.start(auth={"api_keys": [key]}, cors_origins=[origin])
        minted = await (await world.client(gateway, "backend")).post("/v1/tokens", json={"userId": "u"})
        session |= {"gateway": gateway.url, "token": minted.json()["token"]}
        page, errors = await browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))

        async def say(text):
            await page.get_by_label("Message").fill(text)
            await page.get_by_role("button", name="Send").click()

        async def shows(text):
            await expect(page.get_by_text(text)).to_have_count(1, timeout=20_000)

        await page.goto(origin)
        await say("Read")
        await shows("Half")
        await page.reload()
        await shows("Half")
        go_on.set()
        await shows("Half and half")
        await shows("get_account: output-available")

        await say("Pay")
        await shows("Approve")
        await page.reload()
        await shows("<b>李</b>")
        assert not world.bank.writes
        await page.get_by_role("button", name="Approve").click()
        await shows("Paid it")
        await shows("pay: output-available")

        await say("Again")
        await page.get_by_role("button", name="Deny").click()
        await shows("Left it")
        await shows("pay: output-denied")
        await say("More")
        await expect(page.get_by_role("alert")).to_contain_text("500")
        await page.screenshot(path=tmp_path / "page.png")
    assert not errors
    assert [write.claims["approved_by"] for write in world.bank.writes] == [{"sub": "u", "via": "ai-sdk"}]
