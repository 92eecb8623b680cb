"""Seeing and deleting remembered facts, in Chromium. The model is scripted."""

import pytest
from playwright.async_api import expect

from gateway.auth.callers import LOCAL
from tests.support.axe import violations
from tests.support.console import button, card, say
from tests.support.host_page import host_page
from tests.support.scripted_model import call

pytestmark = pytest.mark.real


async def test_a_user_sees_approves_and_deletes_facts_in_the_widget(world, visit):
    fact, agent = "Likes <b>tea</b>", {"user_memory": True, "expose": "names"}
    async with host_page(world, '<toolway-chat token="TOKEN"></toolway-chat>', agent=agent) as made:
        page = await visit(made.url)
        memory = page.locator(".user-memory")
        await memory.get_by_text("What is remembered about you").click()
        await expect(memory).to_contain_text("Nothing is remembered.")
        world.model.add(call("list_payments"), call("remember", {"fact": fact}), "Noted.")
        await say(page, "List my payments")
        await expect(card(page, "pending")).to_contain_text(f"Remember this for later conversations? “{fact}”")
        await button(page, "Approve").click()
        await expect(page.locator(".steps")).to_contain_text(f"Remembered for later conversations: “{fact}”")
        await expect(memory.locator("li span")).to_have_text([fact])

        await button(page, f"Delete: {fact}").press("Enter")
        await expect(memory).to_contain_text("Nothing is remembered.")
        await expect(memory.locator("summary")).to_be_focused()


async def test_the_consoles_chat_lists_them_only_for_an_agent_that_remembers(world, visit):
    client = await world.start(agents={"default": {"user_memory": True}, "plain": {}})
    await client.gateway.user_memory.keep(LOCAL, "x" * 300)
    page = await visit(client.url, locale="zh-CN", viewport={"width": 360, "height": 700})
    memory = page.locator(".user-memory")
    await page.get_by_text("关于你的记忆").click()
    world.model.add(call("remember", {"fact": "我喜欢乌龙茶"}), "好的。")
    await page.locator("textarea").fill("我喜欢乌龙茶")
    await page.keyboard.press("Enter")
    await expect(memory.locator("li")).to_have_count(2)
    assert await memory.locator("ul").evaluate("it => it.scrollWidth <= it.clientWidth")
    assert await violations(page) == []

    await page.goto(f"{client.url}/#/chat")
    await page.locator("select:enabled").select_option("plain")
    await expect(page.locator("textarea")).to_be_visible()
    await expect(memory).to_be_hidden()
