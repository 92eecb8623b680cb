"""Firefox takes the main paths of the console and the widget. The model is scripted."""

import pytest

from tests.support.firefox import firefox
from tests.support.host_page import host_page
from tests.support.scripted_model import call

pytestmark = pytest.mark.real

WAITING = "document.querySelector('nav .count').textContent"


async def test_chat_approve_and_open_each_view(world):
    client = await world.start()
    world.model.add(call("pay", {"to": "Bo"}), "Bo is paid.")
    async with firefox() as page:
        await page.goto(client.url)
        await page.type("textarea", "Pay Bo")
        await page.press("Enter")
        await page.wait_for_text("Needs approval")
        assert not world.bank.writes
        await page.wait_until(f"{WAITING} === '1'")
        await page.click("button", "Approve")
        await page.wait_for_text("Bo is paid.")
        assert [write.json for write in world.bank.writes] == [{"to": "Bo"}]
        # The Approvals view hears of the decision on a stream of its own, which can be later than the chat's.
        await page.wait_until(f"{WAITING} === ''")

        views = {"Approvals": "Nothing is waiting", "History": "Pay Bo", "Tools": "get_account", "Services": "Healthy"}
        for view, text in views.items():
            await page.click("nav a", view)
            await page.wait_until(f"document.querySelector('h1').textContent === '{view}'")
            await page.wait_for_text(text)
        assert not page.faults


async def test_the_widget_on_another_origin(world):
    listen = "<script>addEventListener('toolway-write', (event) => (window.wrote = event.detail.arguments))</script>"
    world.model.add(call("pay", {"to": "Bo"}), "| Paid |\n|---|\n| **Bo** |")
    async with host_page(world, f'<toolway-chat token="TOKEN"></toolway-chat>{listen}') as made, firefox() as page:
        await page.goto(made.url)
        await page.type("textarea", "Pay Bo")
        await page.press("Enter")
        await page.click("button", "Approve")
        await page.click("td strong", "Bo")
        assert await page.evaluate("window.wrote") == {"to": "Bo"} and len(world.bank.writes) == 1
        assert not page.faults
