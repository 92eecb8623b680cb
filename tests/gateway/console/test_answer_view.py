"""A JSON answer in the console and the widget, in Chromium. The model is scripted."""

import json

import pytest
from playwright.async_api import expect

from tests.support.axe import violations
from tests.support.console import MARKUP, say
from tests.support.host_page import host_page

pytestmark = pytest.mark.real

AGENT = {"answer_schema": {"type": "object"}, "max_corrections": 0}
ANSWER = f'{{"总额":19.90,"id":12345678901234567890,"note":{json.dumps(MARKUP)}}}'
SHOWN = f'{{\n  "总额": 19.90,\n  "id": 12345678901234567890,\n  "note": {json.dumps(MARKUP)}\n}}'


async def shows_the_answer_and_the_error(world, page, error):
    world.model.add(ANSWER, "Words")
    await say(page, "Total?")
    assert await page.locator(".agent pre").text_content() == SHOWN
    await say(page, "Again")
    await expect(page.locator(".problem")).to_contain_text(error)


async def test_the_console_indents_the_answer(world, visit):
    client = await world.start(agent=AGENT)
    page = await visit(client.url, locale="zh-CN", viewport={"width": 360, "height": 800})
    await shows_the_answer_and_the_error(world, page, "未能得到")
    assert await violations(page) == []
    await page.reload()
    assert await page.locator(".agent pre").text_content() == SHOWN


async def test_the_widget_indents_the_answer(world, visit):
    async with host_page(world, '<toolway-chat token="TOKEN"></toolway-chat>', agent=AGENT) as made:
        page = await visit(made.url)
        await shows_the_answer_and_the_error(world, page, "There is no answer that fits")
        await page.close()
