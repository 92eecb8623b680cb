"""Chromium drives the Tools view."""

import json
import re

import pytest
from playwright.async_api import expect

from tests.support.axe import violations
from tests.support.console import button, card
from tests.support.files import parts, take_files

pytestmark = pytest.mark.real

LARGE = 12345678901234567891
PHONE = {"width": 360, "height": 640}
TEXT = {"type": "string"}


def shape(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def take_orders(bank):
    part = {"$ref": "#/components/schemas/Part"}
    ways = [shape(["by", "iban"], by={"const": "bank"}, iban=TEXT), shape(["by"], by={"const": "card"}, number=TEXT)]
    order = shape(
        ["buyer"],
        buyer=shape(["name"], name=TEXT, vip={"type": "boolean"}),
        parts={"type": "array", "items": part},
        payment={"oneOf": ways},
        note={**TEXT, "description": "For the <b>packer</b>."},
        coupon={"type": ["string", "null"]},
        labels={"type": "object", "additionalProperties": TEXT},
        total={"type": "number"},
    )
    bank.document["components"] = {"schemas": {"Part": shape(count={"type": "integer", "minimum": 1}, inside=part)}}
    body = {"required": True, "content": {"application/json": {"schema": order}}}
    bank.document["paths"]["/orders"] = {"post": {"operationId": "order", "requestBody": body}}


@pytest.fixture
def open_tool(world, visit):
    async def opened(name, **options):
        take_orders(world.bank)
        take_files(world.bank)
        return await visit(f"{(await world.start(service={'approval': 'never'})).url}/#/tools/{name}", **options)

    return opened


def field(page, name):
    return page.get_by_label(re.compile(f"^{name} "))


async def press(page, name):
    await button(page, name).last.click()


async def run(page):
    await press(page, "Run")
    await expect(card(page, "done")).to_be_visible()


async def test_a_nested_body_is_filled_in_from_its_schema(world, open_tool):
    page = await open_tool("order")
    await field(page, "name").fill("Bo")
    await page.keyboard.press("Shift+Enter")
    await page.keyboard.type("Ltd")
    await field(page, "vip").select_option("false")
    for count in (5, LARGE):
        await press(page, "Add an item: parts")
        await page.keyboard.type(str(count))
    await press(page, "Remove: parts, Item 1")
    await press(page, "Fill in: inside")
    await page.keyboard.type("2")
    await field(page, "payment").select_option("bank")
    await field(page, "iban").fill("007")
    for way in ("card", "bank"):
        await field(page, "payment").select_option(way)
    await expect(field(page, "note")).to_have_accessible_description("For the <b>packer</b>.")
    await field(page, "note").press_sequentially("a\nb")
    await page.get_by_label("null: coupon").check()
    await press(page, "Fill in: labels")
    await page.keyboard.press("Enter")
    await page.keyboard.type("__proto__")
    await field(page, "Value").fill("1")
    assert not await violations(page)
    await run(page)
    assert [write.json for write in world.bank.writes] == [
        {
            "buyer": {"name": "Bo\nLtd", "vip": False},
            "parts": [{"count": LARGE, "inside": {"count": 2}}],
            "payment": {"by": "bank", "iban": "007"},
            "note": "a\nb",
            "coupon": None,
            "labels": {"__proto__": "1"},
        }
    ]


async def test_an_error_shows_on_screen_beside_its_field_or_the_button(world, open_tool):
    page = await open_tool("order", viewport=PHONE)

    async def blames(control, words):
        await press(page, "Run")
        await expect(page.get_by_role("alert")).to_be_in_viewport()
        await expect(control).to_be_focused()
        await expect(control).to_have_accessible_description(words)

    await blames(field(page, "name"), "This is required.")
    await field(page, "name").fill("Bo")
    await expect(page.get_by_role("alert")).to_have_count(0)
    for count in "10":
        await press(page, "Add an item: parts")
        await page.keyboard.type(count)
    await blames(field(page, "count").last, "must be at least 1, got 0")
    await field(page, "count").last.fill("1")
    refusal = {"code": "rate_limited", "detail": "Too many calls."}
    await page.route("**/v1/tools/order", lambda route: route.fulfill(status=429, json=refusal))
    await press(page, "Run")
    await expect(page.get_by_role("alert").filter(has_text="Too many calls.")).to_be_in_viewport(ratio=0.9)
    await expect(button(page, "Run")).to_be_in_viewport()
    assert await page.locator(".tool-pane").evaluate("box => box.scrollWidth <= box.clientWidth")
    assert not world.bank.writes


async def test_an_optional_body_asks_for_its_required_fields_once_it_is_begun(world, open_tool):
    world.bank.document["paths"]["/payments"]["post"]["requestBody"]["required"] = False
    page = await open_tool("pay")
    await field(page, "amount").fill("1")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("to string · required with other fields")).to_be_focused()
    await expect(page.get_by_role("alert")).to_have_text("This is required.")


async def test_switching_to_json_and_back_loses_nothing(open_tool):
    page = await open_tool("order")
    as_json, text = page.get_by_label("Edit as JSON"), page.get_by_label("Arguments", exact=True)
    await field(page, "name").fill("Bo")
    await field(page, "total").fill("12,5x")
    await as_json.check()
    assert json.loads(await text.input_value()) == {"buyer": {"name": "Bo"}, "total": "12,5x"}

    await text.fill('{"total": ')
    await as_json.click()
    await expect(page.get_by_role("alert")).to_contain_text("valid JSON object")
    await expect(text).to_have_value('{"total": ')

    typed = {"total": "12,5x", "odd": [LARGE], "buyer": {"name": "", "vip": "maybe"}, "note": "a\r\nb", "coupon": None}
    typed |= {"payment": {"by": "card", "number": "4"}, "parts": [], "labels": {"a": None}}
    await text.fill(json.dumps(typed))
    await as_json.uncheck()
    await expect(field(page, "total")).to_have_value("12,5x")
    await field(page, "number").fill("42")
    await as_json.check()
    typed["payment"]["number"] = "42"
    await expect(text).to_have_value(json.dumps(typed, indent=2))


async def test_a_chosen_file_is_uploaded_and_sent(world, open_tool):
    page = await open_tool("send_parts")
    await press(page, "Add an item: files")
    async with page.expect_file_chooser() as chooser:
        await press(page, "Choose a file: files")
    await (await chooser.value).set_files({"name": "计划.csv", "mimeType": "text/csv", "buffer": b"a,b\n"})
    await run(page)
    await expect(page.locator(".chosen-file")).to_have_text("计划.csv")
    assert parts(world.bank.writes[0]) == [("计划.csv", "text/csv", b"a,b\n")]

    await page.locator(".row", has_text="send_text").click()
    await expect(field(page, "body")).to_be_visible()
    await page.locator("input[type=file]").set_input_files({"name": "a.csv", "mimeType": "text/csv", "buffer": b"c\n"})
    await run(page)
    assert world.bank.writes[1].body == b"c\n"


@pytest.mark.parametrize("viewport", [{"width": 1280, "height": 720}, PHONE], ids=["wide", "phone"])
async def test_a_tool_has_an_address_and_the_list_keeps_its_place(world, open_tool, viewport):
    owner = [{"name": "owner", "in": "query", "schema": TEXT}]
    for number in range(10, 50):
        world.bank.document["paths"][f"/r{number}"] = {"get": {"operationId": f"cancel{number}", "parameters": owner}}
    page = await open_tool("", viewport=viewport)
    search, row, heading = page.get_by_label("Search tools"), page.locator(".row").nth(30), page.locator(".tool h2")
    await search.fill("canc")
    await expect(page.locator(".row")).to_have_count(40)
    await row.scroll_into_view_if_needed()
    place = await row.bounding_box()
    await row.click()
    await expect(heading).to_be_focused()
    assert page.url.endswith("/#/tools/cancel40")
    await field(page, "owner").fill("Bo")
    await page.go_back()
    await expect(row).to_be_focused()
    assert (await search.input_value(), await row.bounding_box()) == ("canc", place)
    await page.go_forward()
    await expect(field(page, "owner")).to_have_value("Bo")
    await page.reload()
    await expect(heading).to_have_text("cancel40")
    await page.goto(f"{page.url}0")
    await expect(page.get_by_role("alert")).to_contain_text("no tool of this name")


async def test_a_secret_argument_has_a_password_field(world, visit):
    client = await world.start(service={"approval": "never", "tools": {"pay": {"secret": ["to"]}}})
    page = await visit(f"{client.url}/#/tools/pay")
    await expect(field(page, "to")).to_have_attribute("type", "password")
    await field(page, "to").fill("Zq7hunter")
    await run(page)
    assert "Zq7hunter" in repr(world.bank.requests) and "Zq7hunter" not in await page.inner_text("body")
    assert not await violations(page)
