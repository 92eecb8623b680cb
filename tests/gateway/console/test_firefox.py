"""Firefox takes the console's main path. The model is scripted."""

import pytest

from tests.support.firefox import firefox
from tests.support.scripted_model import call

pytestmark = pytest.mark.real


async def test_chat_approve_and_open_each_view(world):
    client = await world.start()
    world.model.add(call("pay", {"to": "Bo"}), "Bo is paid.")
    async with firefox() as page:
        await page.goto(client.url)
        await page.type("textarea", "Pay Bo")
        await page.press("Enter")
        await page.wait_for_text("Needs approval")
        assert not world.bank.writes
        await page.click("button", "Approve")
        await page.wait_for_text("Bo is paid.")
        assert [write.json for write in world.bank.writes] == [{"to": "Bo"}]

        views = {"Approvals": "Nothing is waiting", "History": "Pay Bo", "Tools": "get_account", "Services": "Healthy"}
        for view, text in views.items():
            await page.click("nav a", view)
            await page.wait_for_text(text)
            assert await page.evaluate("document.querySelector('h1').textContent") == view
        assert not page.faults
