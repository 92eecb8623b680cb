"""Chromium drives the console. The model is scripted."""

import asyncio
import json
import re

import pytest
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount

import gateway
from gateway.store.database import StoreUnavailable
from tests.support.console import MARKUP, button, card, go, lose_reply, say, tab_to
from tests.support.files import attachment, parts, take_files
from tests.support.identity_provider import CLIENT_ID
from tests.support.jobs import accepted, job
from tests.support.scripted_model import call, event, fail, raw
from tests.support.sockets import eventually, serving

pytestmark = pytest.mark.real

LARGE = 12345678901234567891


async def test_chat_through_a_read_an_approval_a_denial_and_an_error(world, visit):
    page, pause = await visit((await world.start()).url), asyncio.Event()
    reasoning = raw(event({"choices": [{"index": 0, "delta": {"reasoning_content": "I should look."}}]}))
    world.model.cached_tokens = 64
    world.model.add([reasoning, call("get_account", '{"account_id": "a1",}')], ["It is ", pause, "open."])
    await say(page, "Show a1")
    await expect(page.locator(".said.agent")).to_have_text("It is")
    pause.set()
    await expect(page.locator(".said.agent")).to_have_text("It is open.")
    await expect(card(page, "done")).to_contain_text(re.compile(r"Repaired.*Status 200 · \d.*/accounts/a1", re.S))

    world.model.add([call("pay", {"to": "Bo", "amount": LARGE}), call("pay", {"to": "Cy"})], "One is paid.")
    await say(page, "Pay both")
    await expect(card(page, "pending").locator("tbody tr")).to_have_count(2)
    await page.reload()
    await expect(page.locator(".request").first).to_contain_text(f'"amount":{LARGE}')
    assert not world.bank.writes
    await page.get_by_label("Include step 2").uncheck()
    await page.get_by_label("Reason").fill("Not Cy")
    await button(page, "Approve 1 step").dblclick()
    await expect(page.locator(".said.agent").last).to_have_text("One is paid.")
    await expect(page.locator("tr[data-status=denied]")).to_contain_text("Not Cy")
    assert [write.json for write in world.bank.writes] == [{"to": "Bo", "amount": LARGE}]

    world.model.add([asyncio.Event()], fail(400))
    await say(page, "Wait")
    await expect(page.locator(".said.user").last).to_have_text("Wait")
    await eventually(lambda: len(world.model.requests) == 5)
    await button(page, "Stop").click()
    await expect(page.get_by_text("Stopped.")).to_be_visible()
    await say(page, "Again")
    await expect(page.get_by_role("alert")).to_contain_text("model")

    await go(page, "History")
    await page.get_by_role("link", name="Show a1").click()
    await expect(page.get_by_text("I should look.")).to_be_visible()
    await expect(page.get_by_text(re.compile(r"\d+ tokens in \(64 cached\), \d+ out")).first).to_be_visible()
    await expect(page.locator(".call")).to_have_count(2)
    await expect(card(page, "pending")).to_have_count(0)
    page.on("dialog", lambda dialog: dialog.accept())
    await button(page, "Delete").click()
    await expect(page.get_by_text("No conversations yet")).to_be_visible()


async def test_an_unknown_outcome_stays_until_it_is_dismissed(world, visit):
    client = await world.start()
    page = await visit(client.url)
    world.model.add(call("pay", {"to": "Bo"}), "All paid!")
    world.bank.replies.append("drop")
    await say(page, "Pay Bo")
    await button(page, "Approve").click()
    await expect(card(page, "unknown")).to_contain_text("may or may not")
    await go(page, "Approvals")
    await page.reload()
    await expect(page.locator(".alarm")).to_contain_text("unknown whether pay")
    await button(page, "I have checked").click()
    await expect(page.locator(".alarm")).to_have_count(0)

    # With the verdict's reply lost and the gateway out of reach, the page cannot know. Later it learns.
    await client.tool("pay", to="Cy")
    await expect(card(page, "pending")).to_be_visible()
    await page.route("**/v1/approvals?live=true", lambda route: route.abort())
    await page.evaluate("dispatchEvent(new Event('online'))")
    await page.route("**/v1/approvals/*", lose_reply, times=1)
    await button(page, "Approve").click()
    await expect(card(page, "unknown")).to_have_count(2)
    await expect(page.locator(".alarm")).to_have_count(1)
    await page.unroute("**/v1/approvals?live=true")
    await expect(card(page, "done")).to_be_visible()
    await expect(page.locator(".alarm")).to_have_count(0)
    assert [write.json["to"] for write in world.bank.writes] == ["Bo", "Cy"]


async def test_a_broken_stream_goes_on_and_another_persons_verdict_shows(world, visit):
    client = await world.start()
    page = await visit(client.url)

    async def cut_short(route):
        events = (await (await route.fetch()).text()).split("\n\n")
        await route.fulfill(body=f"{events[0]}\n\n", content_type="text/event-stream")

    await page.route("**/chat?*", cut_short, times=1)
    world.model.add(["Paying now.", call("pay", {"to": "Bo"})], "Not paid.")
    await say(page, "Pay Bo")
    await expect(card(page, "pending")).to_be_visible()
    await client.decide((await client.get("/v1/approvals")).json()["approvals"][0]["id"], approved=False)
    await expect(card(page, "denied")).to_be_visible()
    await expect(page.locator(".said")).to_have_text(["Pay Bo", "Paying now.", "Not paid."])
    assert not world.bank.writes

    world.model.add(call("pay", {"to": "Cy"}), "Paid.")
    await say(page, "Pay Cy")
    await expect(card(page, "pending")).to_be_visible()
    await client.decide((await client.get("/v1/approvals")).json()["approvals"][0]["id"])
    await expect(card(page, "done")).to_be_visible()


async def test_key_sign_in_and_a_tool_by_keyboard_under_a_prefix(world, visit):
    keys = [{"key": "right-key", "user": "ann", "approve": True}]
    app = gateway.create_app(world.settings(auth={"api_keys": keys}))
    async with app.lifespan(), serving(Starlette(routes=[Mount("/in/side", app)])) as url:
        page, urls = await visit(f"{url}/in/side"), []
        page.on("request", lambda request: urls.append(request.url))
        keyboard = page.keyboard
        await expect(page.get_by_label("API key")).to_be_focused()
        await keyboard.type("wrong\n")
        await expect(page.get_by_role("alert")).to_contain_text("not valid")
        await keyboard.type("right-key\n")
        await expect(page.locator("nav a")).to_have_text(["Chat", "Approvals", "History", "Tools", "Usage"])
        # The chat takes the focus once it has loaded, which is later than the navigation.
        await expect(page.locator(".composer textarea")).to_be_focused()
        await tab_to(page, page.get_by_role("link", name="Tools"), "Shift+Tab")
        await keyboard.press("Enter")
        await tab_to(page, page.locator(".row", has_text="POST /payments"))
        await keyboard.press("Enter")
        await tab_to(page, page.get_by_label(re.compile("^to string")))
        await keyboard.type("007")
        await keyboard.press("Tab")
        await keyboard.type(f"{LARGE}\n")
        await expect(card(page, "pending")).to_be_focused()
        await keyboard.press("Enter")
        await tab_to(page, button(page, "Approve"))
        assert not world.bank.writes
        await keyboard.press("Enter")
        await expect(card(page, "done")).to_be_focused()
        assert [write.json for write in world.bank.writes] == [{"to": "007", "amount": LARGE}]

        await page.get_by_label("Edit as JSON").check()
        await expect(page.locator("textarea.code")).to_have_value(re.compile(str(LARGE)))
        await page.locator("textarea.code").fill('{"to": "Bo", "colour": 1}')
        await button(page, "Run").click()
        await expect(page.get_by_role("alert")).to_contain_text("colour")
        await button(page, "Sign out").click()
        await expect(page.get_by_label("API key")).to_be_visible()
        assert "right-key" not in await page.evaluate("JSON.stringify([sessionStorage, localStorage, document.cookie])")
        assert all(each.startswith(f"{url}/in/side/") and "right-key" not in each for each in urls)


async def test_oidc_sign_in(world, provider, visit):
    client = await world.start(auth={"oidc": provider.settings(client_id=CLIENT_ID)})
    page = await visit(f"{client.url}/#/services")
    for signs_in, changes, complaint in (
        ({"user": "ann"}, {"state": "another"}, "not started here"),
        (None, {}, "access_denied"),
        ({"user": "ann"}, {"iss": f"{provider.url}/another"}, "not started here"),
        ({"user": "ann", "aud": "another"}, {}, "Audience"),
    ):
        provider.signs_in, provider.answer_changes = signs_in, changes
        await button(page, "Continue with single sign-on").click()
        await expect(page.get_by_role("alert")).to_contain_text(complaint)
    provider.signs_in = {"user": "ann", "roles": ["operator"]}
    await button(page, "Continue with single sign-on").click()
    await expect(page.get_by_role("heading", name="bank")).to_be_visible()
    await expect(page.locator(".account")).to_contain_text("ann")
    assert page.url == f"{client.url}/#/services"


async def test_foreign_text_stays_text_on_a_chinese_phone(world, visit):
    paths = world.bank.document["paths"]
    paths["/payments"]["post"]["summary"] = f"1 < 2 {MARKUP}"
    paths[f"/{MARKUP}"] = {"get": {"parameters": [{"$ref": "#/missing"}]}}
    client = await world.start(service={"tools": {"pay": {"confirm": "付款给 {{ to }}？"}}})
    page = await visit(client.url, locale="zh-CN", viewport={"width": 360, "height": 700})

    async def shows_as_text(text=MARKUP):
        await expect(page.locator("main")).to_contain_text(text)
        assert await page.locator("main img, main b").count() == 0
        assert await page.evaluate(
            "[...document.querySelectorAll('html, main, .scroller')].every(box => box.scrollWidth <= box.clientWidth)"
        )

    payee = f"Bo\u202e001\u200b\U000e0041\u00a0{MARKUP}{'x' * 200}"
    world.model.add([MARKUP, call("pay", {"to": payee})], "好")
    world.bank.replies.append(JSONResponse({"note": f"service {MARKUP}"}))
    await say(page, MARKUP)
    for part in (".confirm", ".request"):
        await expect(page.locator(f"{part} .unseen")).to_have_text(["U+202E", "U+200B U+E0041 U+00A0"])
    await expect(card(page, "pending")).to_contain_text("不可见")
    await expect(card(page, "pending").locator(".call-name")).to_be_in_viewport()
    await shows_as_text()
    await button(page, "批准").click()
    await card(page, "done").locator("summary").click()
    await shows_as_text(json.dumps(f"service {MARKUP}"))
    assert world.bank.writes[0].json == {"to": payee}
    await go(page, "历史")
    await shows_as_text(MARKUP[:30])
    await go(page, "工具")
    await page.locator(".row", has_text="POST /payments").click()
    await shows_as_text("1 < 2")
    await go(page, "服务")
    await page.get_by_text("已跳过的操作").click()
    await shows_as_text()


async def test_a_large_catalog_is_searched_and_never_loaded_whole(world, visit):
    world.bank.document["paths"] = {f"/r{n}": {"get": {"operationId": f"read_item{n}"}} for n in range(300)}
    page = await visit(f"{(await world.start()).url}/#/tools")
    await expect(page.locator(".row")).to_have_count(50)
    await button(page, "Show more").click()
    await expect(page.locator(".row")).to_have_count(100)
    await page.get_by_label("Search tools").fill("item299")
    await expect(page.locator(".row").first).to_contain_text("read_item299")
    await page.locator(".row").first.click()
    await button(page, "Run").click()
    await expect(card(page, "done")).to_contain_text('"served": "/r299"')


async def test_a_tried_write_is_not_repeated_by_a_lost_reply_or_a_double_click(world, visit):
    page = await visit(f"{(await world.start(service={'approval': 'never'})).url}/#/tools")
    await page.locator(".row", has_text="POST /payments").click()
    await page.get_by_label(re.compile("^to string")).fill("Bo")
    await page.route("**/v1/tools/pay", lose_reply, times=1)
    await button(page, "Run").click()
    await expect(card(page, "unknown")).to_be_visible()
    await button(page, "Run").click()
    await expect(card(page, "done")).to_be_visible()
    await button(page, "Run").dispatch_event("click", {"detail": 2})
    await page.get_by_label(re.compile("^to string")).fill("Cy")
    await button(page, "Run").click()
    await eventually(lambda: len(world.bank.writes) > 1)
    assert [write.json["to"] for write in world.bank.writes] == ["Bo", "Cy"]


async def test_a_write_that_the_store_left_in_doubt_shows_as_unknown_and_is_not_repeated(world, visit, monkeypatch):
    client = await world.start(service={"approval": "never"})
    store, begin = client.gateway.runner.store, client.gateway.runner.store.begin

    async def begin_with_no_answer(*args):
        monkeypatch.undo()
        await begin(*args)
        raise StoreUnavailable("timed out", in_doubt=True)

    page = await visit(f"{client.url}/#/tools")
    await page.locator(".row", has_text="POST /payments").click()
    await page.get_by_label(re.compile("^to string")).fill("Bo")
    monkeypatch.setattr(store, "begin", begin_with_no_answer)
    await button(page, "Run").click()
    await expect(card(page, "unknown")).to_be_visible()
    await store.release_all()
    await eventually(lambda: world.bank.writes)
    await button(page, "Run").click()
    await expect(card(page, "done")).to_be_visible()
    assert len(world.bank.writes) == 1


async def test_a_stored_result_shows_its_own_digits_and_its_warnings(world, visit):
    page = await visit((await world.start()).url)
    world.bank.replies.append(Response(b'[1.234567890123456789, 10.50, "caf\xe9"]', media_type="application/json"))
    world.model.add(call("list_payments"), "Done")
    await say(page, "Look")
    await expect(page.locator(".said.agent")).to_have_text("Done")
    await page.reload()
    await expect(card(page, "done")).to_contain_text(re.compile(r"1\.234567890123456789,\s+10\.50,.*were lost", re.S))


async def test_a_script_shows_its_code_its_progress_and_its_calls(world, visit):
    page, pause = await visit((await world.start()).url), asyncio.Event()
    world.bank.replies.extend([None, pause])
    code = f"list_payments(owner={MARKUP!r})\nget_account(account_id='a1')"
    world.model.add(call("run_code", {"code": code}), "Read.")
    await say(page, "Look")
    await expect(card(page, "running").locator(".nested-call")).to_contain_text("<img src=x")
    pause.set()
    await expect(card(page, "done")).to_contain_text("2 calls")
    await card(page, "done").locator("summary").click()
    await expect(card(page, "done").locator("pre").first).to_have_text(code)
    await expect(card(page, "done").locator(".nested-call code")).to_have_text(["list_payments", "get_account"])
    await expect(page.locator(".call img")).to_have_count(0)


async def test_a_job_shows_as_accepted_until_it_has_ended(world, visit):
    page, pause = await visit((await world.start()).url), asyncio.Event()
    world.bank.replies.extend([accepted("/jobs/7"), job(MARKUP), pause, accepted()])
    world.model.add(call("pay", {"to": "x"}), call("pay", {"to": "y"}), "Sent.")
    await say(page, "Pay")
    await button(page, "Approve").click()
    await expect(card(page, "following")).to_contain_text("Its job is: <img src=x")
    await page.reload()
    await expect(card(page, "following")).to_contain_text("Accepted, waiting")
    await expect(page.locator(".call img")).to_have_count(0)
    pause.set()
    await expect(card(page, "done")).to_contain_text("2 polls")
    await button(page, "Approve").click()
    await expect(card(page, "accepted")).to_contain_text("Accepted, not finished")
    await expect(page.locator(".caution")).to_contain_text("not known to have finished")


async def test_a_file_is_attached_approved_and_downloaded(world, visit):
    take_files(world.bank)
    page, name = await visit((await world.start()).url), "<b>计划.csv"

    def send_it(request):
        return call("send_parts", {"files": re.findall(r"file:\w+", request["messages"][-1]["content"])})

    world.model.add(send_it, "Here is the receipt.")
    world.bank.replies.append(attachment(b"%PDF", "application/pdf", "attachment; filename=receipt.pdf"))
    chosen = [{"name": each, "mimeType": "text/csv", "buffer": b"a,b\n"} for each in (name, "wrong.csv")]
    await page.locator("input[type=file]").set_input_files(chosen)
    await page.locator(".foot .file", has_text="wrong.csv").click()
    await say(page, "Send it")
    await expect(card(page, "pending")).to_contain_text(re.compile(rf"{name} \(text/csv, 4 bytes, SHA-256 \w{{64}}\)"))
    await expect(page.locator(".foot .file")).to_have_count(0)
    await button(page, "Approve").click()
    await expect(page.locator(".steps .file")).to_have_count(2)
    assert parts(world.bank.writes[0]) == [(name, "text/csv", b"a,b\n")]
    await page.reload()
    async with page.expect_download() as started:
        await page.locator(".file", has_text="receipt.pdf").click()
    download = await started.value
    assert (download.suggested_filename, (await download.path()).read_bytes()) == ("receipt.pdf", b"%PDF")
