"""The console shows what is so, whatever happens elsewhere. Chromium drives it, and the model is scripted."""

import asyncio
import re
import time

import pytest
from playwright.async_api import expect
from starlette.responses import JSONResponse

from tests.support.console import MARKUP, button, card, say
from tests.support.plans import NEVER, UNDO, UNDOABLE, approve, pay, sent, submit
from tests.support.scripted_model import call, fail
from tests.support.sockets import eventually, free_port

pytestmark = pytest.mark.real

STAFF = [{"key": name, "user": name, "roles": [name], "approve": True} for name in ("clerk", "manager")]
MANAGERS = {"approval": {"when": "amount > 20", "roles": "manager"}}
THREE = call("run_code", {"code": "for to in 'abc':\n    pay(to=to)"})


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")
    await expect(page.locator(".account")).to_contain_text(key)
    return page


async def test_markdown_is_rendered_while_it_streams_and_loads_nothing(world, visit):
    page, pause = (
        await visit((await world.start()).url, permissions=["clipboard-read", "clipboard-write"]),
        asyncio.Event(),
    )
    table = "**Two** rows:\n\n| a | b |\n|---|--:|\n| 1 | `2` |\n"
    rest = f"\n```\n<b>code</b>\n```\n{MARKUP} ![leak]({world.bank_url}/pixel) [x](javascript:alert(1))"
    world.model.add([table, pause, rest])
    await say(page, "Show")
    await expect(page.locator(".agent td")).to_have_text(["1", "2"])
    await expect(page.locator(".agent strong")).to_have_text("Two")
    pause.set()
    await expect(page.locator(".changes")).to_have_text("Nothing was changed.")
    await button(page, "Copy the answer").click()
    assert await eventually(lambda: page.evaluate("navigator.clipboard.readText()")) == table + rest
    await expect(button(page, "Bad answer")).to_have_accessible_description(re.compile("staff read"))
    await expect(page.locator(".rating-notice")).to_be_empty()
    await button(page, "Bad answer").click()
    await expect(page.locator(".rating-notice")).to_contain_text("staff can now read")
    await expect(button(page, "Bad answer")).to_have_attribute("aria-pressed", "true")
    await page.reload()
    await expect(button(page, "Bad answer")).to_have_attribute("aria-pressed", "true")
    await expect(page.locator(".agent pre")).to_have_text("<b>code</b>")
    await expect(page.locator(".agent")).to_contain_text(MARKUP)
    await expect(page.locator(".agent a")).to_have_text(["leak"])
    assert await page.locator(".agent img, .agent b").count() == 0 and not world.bank.requests


async def test_the_log_says_what_was_changed_and_a_write_can_be_undone(world, visit):
    page = await visit((await world.start(service={"tools": {"pay": UNDO | NEVER}})).url)
    world.bank.replies.extend([JSONResponse({}, 409), JSONResponse({"id": "p1"})])
    world.model.add(call("pay", {"to": "a"}), "I paid a.", call("pay", {"to": "b"}), "I paid b.")
    for count, message in enumerate("ab", 1):
        await say(page, message)
        await expect(page.locator(".changes")).to_have_count(count)
    await expect(page.locator(".changes")).to_have_text(["Nothing was changed.", 'Changed: pay (to: "b")'])
    await button(page, "Undo").dblclick()
    await button(page, "Really undo?").click()
    await expect(card(page, "pending")).to_contain_text("/accounts/p1")
    await page.reload()
    await button(page, "Approve").click()
    await expect(page.locator(".changes").last).to_have_text('Done and undone: pay (to: "b")')
    await expect(button(page, "Undo")).to_have_count(0)
    assert sent(world.bank) == ["a", "b", "DELETE p1"]


async def test_a_plan_shows_its_progress_and_its_rest_can_be_taken_up(world, visit):
    page, gate = await visit((await world.start()).url), asyncio.Event()
    world.bank.replies.extend([None, (gate, JSONResponse({}, 500))])
    world.model.add(THREE, "All paid!")
    await say(page, "Pay")
    await button(page, "Approve 3 steps").click()
    await expect(page.locator(".plan")).to_contain_text("1 of 3 done")
    await expect(page.get_by_text("Needs approval")).to_have_count(0)
    gate.set()
    await expect(page.locator(".plan tbody .badge")).to_have_text(["Done", "Failed", "Withdrawn"])
    await button(page, "Take up the rest").click()
    await button(page, "Approve 2 steps").click()
    await expect(page.locator(".changes .changed")).to_contain_text('(to: "c")')
    assert sent(world.bank) == ["a", "b", "b", "c"]


async def test_the_chat_recovers_from_an_outage_and_shows_what_was_held_meanwhile(world, visit):
    port, pause = free_port(), asyncio.Event()
    world.model.add(["Half a sentence that is lost ", pause], ["Paying.", call("pay", {"to": "Bo"})], "Paid.")
    async with world.running(on_port=port) as client:
        page = await visit(client.url)
        await say(page, "Pay Bo")
        await expect(page.locator(".agent")).to_contain_text("Half")
        await client.gateway.runner.drain(0)
    await expect(page.locator(".link-state")).to_contain_text("Reconnecting")
    await expect(page.locator(".offline")).to_contain_text("Reconnecting")
    tries = []
    page.on("requestfailed", lambda request: tries.append(request.url))
    await eventually(lambda: sum("/events?" in url for url in tries) >= 2)  # The page must not give up.
    await world.start(on_port=port)
    await button(page, "Approve").click()
    await expect(page.locator(".said").last).to_have_text("Paid.")
    await expect(page.locator(".said.user")).to_have_count(1)
    await expect(page.get_by_text("Reconnecting")).to_have_count(0)
    assert sent(world.bank) == ["Bo"]


async def test_a_second_tab_keeps_up_and_one_that_cannot_withdraws_nothing(world, visit):
    first = await visit((await world.start()).url)
    world.model.add("Hello.", "Again.", call("pay", {"to": "Bo"}))
    await say(first, "Hi")
    await expect(first.locator(".changes")).to_be_visible()
    second = await visit(first.url)
    await expect(second.locator(".agent")).to_have_text("Hello.")
    await say(first, "More")
    for page in (first, second):
        await expect(page.locator(".changes")).to_have_count(2)
    await second.route("**/events?*", lambda route: route.abort())
    await second.evaluate("dispatchEvent(new Event('online'))")
    await say(first, "Pay")
    await expect(card(first, "pending")).to_be_visible()

    await say(second, "Thanks")

    await expect(second.get_by_role("alert")).to_contain_text("would withdraw it")
    await expect(second.locator("textarea")).to_have_value("Thanks")
    await second.unroute("**/events?*")
    await expect(card(second, "pending")).to_be_visible()


async def test_a_double_click_on_send_stops_nothing(world, visit):
    page, pause = await visit((await world.start()).url), asyncio.Event()
    world.model.add(["One ", pause, "answer."])
    await page.locator("textarea").fill("Hi")
    await button(page, "Send").dblclick(delay=80)
    await expect(button(page, "Stop")).to_be_visible()
    pause.set()
    await expect(page.locator(".said")).to_have_text(["Hi", "One answer."])
    await button(page, "Send").hover()
    colours = await button(page, "Send").evaluate(
        "it => [getComputedStyle(it).backgroundColor, getComputedStyle(it).borderColor]"
    )
    assert colours[0] == colours[1]


async def test_a_draft_survives_a_reload_and_is_never_shown_to_the_next_user(world, visit):
    page = await sign_in(await visit((await world.start(auth={"api_keys": STAFF})).url), "clerk")
    await page.locator("textarea").fill("A private draft")
    await page.reload()
    await expect(page.locator("textarea")).to_have_value("A private draft")
    await page.route(
        "**/chat?*", lambda route: route.fulfill(status=401, json={"code": "unauthorized", "detail": "No."})
    )
    await page.keyboard.press("Enter")
    await sign_in(page, "manager")
    await expect(page.locator("textarea")).to_have_value("")
    assert "private" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_a_requester_talks_on_while_a_manager_decides_elsewhere(world, visit):
    url = (await world.start(auth={"api_keys": STAFF}, service=MANAGERS)).url
    clerk, manager = (
        await sign_in(await visit(url), "clerk"),
        await sign_in(await visit(f"{url}/#/approvals"), "manager"),
    )
    world.model.add([f"Charged twice. {MARKUP}", call("pay", {"to": "Bo", "amount": 57})], "You are welcome.")
    await say(clerk, "Pay 57")
    await expect(card(clerk, "pending").get_by_role("button")).to_have_text(["Withdraw"])
    await say(clerk, "thanks!")
    await expect(clerk.locator(".agent").last).to_have_text("You are welcome.")
    await expect(card(clerk, "pending")).to_be_visible()
    for text in (
        "Asked by clerk",
        f"In the agent's wordsCharged twice. {MARKUP}",
        "amount > 20",
        "amount: the user wrote it",
    ):
        await expect(card(manager, "pending")).to_contain_text(text)

    await button(manager, "Approve").click()

    for page in (clerk, manager):
        await expect(card(page, "done")).to_contain_text("Approved by manager")
    await expect(clerk.locator(".report")).to_have_text("manager approved pay. pay is done.")
    await expect(clerk.locator(".changes").first).to_contain_text("Changed: pay")


async def test_approvals_follow_what_is_settled_elsewhere_and_can_be_read_back(world, visit, monkeypatch):
    real_time, skipped = time.time, 0
    monkeypatch.setattr(time, "time", lambda: real_time() + skipped)  # Before the store opens, which keeps this clock.
    tools = {"close_account": {"approval": {"expires": "10m"}}, **UNDOABLE["tools"]}
    client = await world.start(service={"tools": tools}, approval_expiry="1d")
    page = await visit(f"{client.url}/#/approvals")
    denied, late = [await client.tool("pay", to=to) for to in ("denied", "late")]
    plan = await submit(client, *(pay(str(number)) for number in range(60)))
    await expect(page.locator(".count")).to_have_text("3")
    await client.tool("close_account", account_id="1")
    await expect(page.locator(".count")).to_have_text("4")
    await client.decide(denied, False, reason="Wrong payee")
    await approve(client, plan)
    skipped = 601
    await client.gateway.approvals.expire()
    await expect(page.locator(".call > * > .call-head > .badge, .call > .call-head > .badge")).to_have_text(
        ["Denied", "Needs approval", "Done", "Expired"]
    )

    async def overtake(route):
        await client.decide(late, False)
        await route.continue_()

    await page.route("**/v1/approvals/call_*", overtake, times=1)
    await button(page, "Approve").click()
    await expect(page.get_by_role("alert")).to_contain_text(
        "came too late, and changed nothing: this was already denied"
    )

    await page.reload()
    await expect(page.locator(".decided .plan tbody tr")).to_have_count(60)
    await button(page, "Show more").click()
    await expect(page.locator(".decided .call")).to_have_count(4)
    await expect(page.locator(".decided .call").first).to_contain_text('"late"')
    await expect(page.locator(".decided .call").last).to_contain_text(re.compile("Denied by local.*Wrong payee", re.S))


async def test_with_no_auth_two_users_conversations_of_one_id_are_kept_apart(world, visit):
    client = await world.start()
    world.model.add("For Ann.", "For Bo.")
    for user in ("ann", "b/o"):
        await client.chat(f"I am {user}", userId=user)
    page = await visit(f"{client.url}/#/history")
    page.on("dialog", lambda dialog: dialog.accept())
    await page.get_by_role("link", name="I am ann").click()
    await expect(page.locator(".agent")).to_have_text("For Ann.")
    await button(page, "Delete").click()
    await page.get_by_role("link", name="I am b/o").click()
    await expect(page.locator(".agent")).to_have_text("For Bo.")
    assert len((await client.get("/v1/conversations")).json()["conversations"]) == 1


async def test_errors_are_chinese_in_the_chinese_console(world, visit):
    page = await visit((await world.start(service=NEVER, limits={"per_user": "2/minute"})).url, locale="zh-CN")
    world.bank.replies.append(JSONResponse({}, 500))
    world.model.add(call("pay", {"amount": 1}), call("pay", {"to": "a"}), "好", fail(400))
    await say(page, "付款")
    await expect(card(page, "invalid").locator(".call-note")).to_contain_text("参数无效：缺少必填项")
    await expect(card(page, "failed").locator(".call-note")).to_have_text("服务返回了错误（状态码 500）。")
    for complaint in ("模型暂不可用，请稍后再试。", "请求过于频繁，请稍后再试。"):
        await say(page, "再来")
        await expect(page.get_by_role("alert").last).to_have_text(complaint)


async def test_more_streams_than_a_browser_has_connections_starve_no_window(world, visit):
    client = await world.start()
    world.model.add(call("pay", {"to": "Bo"}), "Paid.")
    await client.chat("Pay")
    first = await visit(f"{client.url}/#/chat/c")
    await expect(card(first, "pending")).to_be_visible()
    pages = [first]
    for _ in range(3):
        async with first.expect_popup() as opened:
            await first.evaluate("void open(location.href)")
        pages.append(await opened.value)
        await expect(card(pages[-1], "pending")).to_be_visible()
    await button(pages[-1], "Approve").click()
    for page in pages:
        await expect(page.locator(".agent")).to_have_text("Paid.")
        await expect(page.locator(".count")).to_have_text("")


@pytest.mark.parametrize("view", ["chat/c", "approvals"])
async def test_its_requester_cancels_a_plan_that_a_manager_has_set_running(world, visit, view):
    client, gate = (
        await world.start(auth={"api_keys": STAFF}, service={"approval": {"roles": "manager"}}),
        asyncio.Event(),
    )
    clerk, manager = await world.client(client, "clerk"), await world.client(client, "manager")
    world.bank.replies.extend([None, gate])
    world.model.add(THREE, "You are welcome.")
    [step, *_] = (await clerk.chat("Pay"))["pendingToolCalls"]
    await clerk.chat("Thanks")
    page = await sign_in(await visit(f"{client.url}/#/{view}"), "clerk")
    approving = asyncio.create_task(manager.decide(step["planId"]))
    await expect(page.locator(".plan")).to_contain_text("1 of 3 done")
    await eventually(lambda: len(world.bank.writes) == 2)  # A cancel that came sooner would withdraw the second too.
    await button(page, "Cancel the rest").click()
    await eventually(lambda: all(run.cancelled for run in client.gateway.runner._live.values()))
    gate.set()
    await expect(page.locator(".plan tbody .badge")).to_have_text(["Done", "Done", "Withdrawn"])
    await expect(button(page, "Cancel the rest")).to_be_hidden()
    await approving
    assert sent(world.bank) == ["a", "b"]


async def test_approvals_show_that_an_atomic_plan_was_undone(world, visit):
    client, gate = await world.start(service=UNDOABLE), asyncio.Event()
    world.bank.replies.extend([JSONResponse({"id": "p1"}), JSONResponse({}, 409), gate])
    await submit(client, pay("a"), pay("b"), atomic=True)
    page = await visit(f"{client.url}/#/approvals")
    await button(page, "Approve 2 steps").click()
    await expect(card(page, "running")).to_contain_text("Its undo, close_account")
    gate.set()
    await expect(card(page, "undone").locator("tbody .badge")).to_have_text(["Undone", "Failed"])
    await expect(page.locator(".plan")).not_to_contain_text("Expires")
