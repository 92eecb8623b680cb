"""What every kind of source must give its tools. The model is scripted."""

import asyncio
import json

import jwt
import pytest
from playwright.async_api import expect

from tests.support.browser import chromium
from tests.support.commands import run_toolway
from tests.support.console import button, card
from tests.support.contract_banks import KINDS, contract_bank
from tests.support.evaluation import evaluated, failures
from tests.support.executions import find_executions
from tests.support.harness import merged
from tests.support.plans import NEVER, approve, ref, standings, submit
from tests.support.scripted_model import call
from tests.support.sockets import eventually

pytestmark = pytest.mark.real


@pytest.fixture(params=KINDS)
async def bank(request, tmp_path):
    async with contract_bank(request.param, tmp_path) as running:
        yield running


@pytest.fixture
def start(bank, world):
    """The bank's tools begin with `it_`, and the harness's own HTTP service runs beside it."""
    return lambda service=None, **more: world.start(services={"it": merged(bank.settings, service or {})}, **more)


def payees(bank):
    return [write.arguments["to"] for write in bank.writes()]


def pay(to):
    return {"tool": "it_pay", "arguments": {"to": to}}


async def test_a_write_is_validated_bound_approved_signed_and_logged(bank, start, world):
    client = await start({"bind": {"account": "user"}})
    world.model.add(
        call("it_pay", {"to": "张", "amount": "much"}), call("it_pay", {"to": "张", "amount": "2.5"}), "Paid."
    )
    held = await client.chat("Pay", userId="ann")
    [pending] = held["pendingToolCalls"]
    [offered] = [it["function"] for it in world.model.requests[0]["tools"] if it["function"]["name"] == "it_pay"]
    assert set(offered["parameters"]["properties"]) == {"to", "amount"}
    assert world.told_model()[0]["outcome"] == "invalid" and not bank.writes()
    assert {"method", "url", "headers", "body"} <= pending["request"].keys()
    assert all(value in json.dumps(pending["request"]["body"], ensure_ascii=False) for value in ("张", "2.5", "ann"))

    answers = await asyncio.gather(*(client.decide(held, userId="ann") for _ in range(3)))
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409]
    assert world.told_model()[-1]["body"] == {"id": "p1"}
    [write] = bank.writes()
    assert write.arguments == {"to": "张", "amount": 2.5, "account": "ann"}
    [key] = jwt.PyJWKSet.from_dict((await client.get("/.well-known/jwks.json")).json()).keys
    claims = jwt.decode(write.token, key, audience="it", leeway=60)
    assert (claims["sub"], claims["approved_by"]["sub"], claims["tool"]) == ("ann", "ann", "it_pay")
    await client.gateway.pipeline.executions.flush()
    logged = await find_executions(client.gateway.database, {"tool": "it_pay"}, 0, 9)
    assert sorted(row.outcome for row in logged) == ["done", "invalid"]
    assert (await client.tool("it_pay", to="a", account="bo")).status_code == 422


async def test_a_secret_argument_reaches_the_service_and_nothing_else(bank, start, world):
    client = await start({"tools": {"pay": {"secret": ["to"]}, "get_account": {"secret": ["id"]}}})
    value = 'Zq7hunter "2" 密码'
    held = await client.tool("it_pay", to=value)
    shown = [held, await client.get("/v1/approvals"), await client.decide(held)]
    shown.append(await client.tool("it_get_account", id=value))
    assert payees(bank) == [value] and shown[-1].json()["body"]["id"].startswith("[secret:")
    await client.gateway.pipeline.executions.flush()
    stored = [path.read_bytes() for path in (world.folder / "data").glob("*") if path.is_file()]
    assert not any(b"Zq7hunter" in each for each in [*stored, *(it.content for it in shown)])


async def test_a_read_needs_no_approval_is_masked_and_a_filter_hides_a_tool(start):
    client = await start({"exclude": {"names": ["pay"]}}, mask=True)
    assert [name for name in await client.tool_names() if name.startswith("it_")] == ["it_get_account"]
    reply = (await client.tool("it_get_account", id="7")).json()
    assert (reply["outcome"], reply["status"], reply["body"]) == ("done", 200, {"id": "7", "email": "[masked:email]"})


async def test_a_script_reads_and_plans_and_a_plan_stops_at_a_refusal(bank, start, world, store_settings):
    client = await start(**store_settings)
    code = 'first = it_pay(to=it_get_account(id="7")["email"])\nit_pay(to=first["id"])'
    world.model.add(call("run_code", {"code": code}), "Paid.")
    await approve(client, (await client.chat("Pay"))["pendingToolCalls"][0])
    assert payees(bank) == ["ann@example.com", "p1"]

    plan = await approve(client, await submit(client, pay("a"), pay("reject"), pay(ref(0))))
    assert standings(plan) == ["done", "failed", "not_sent"]
    assert [to for to in payees(bank)[2:] if to != "reject"] == ["a"]


async def test_a_write_with_no_answer_is_neither_sent_again_nor_called_failed(bank, start):
    client = await start(NEVER | {"timeout": 3})
    # A broker has at least said that it has the record.
    outcome = "accepted" if "asyncapi" in bank.settings else "unknown"
    assert (await client.tool("it_pay", to="vanish")).json()["outcome"] == outcome

    async def works_again():
        return (await client.tool("it_get_account", id="7")).json()["outcome"] == "done"

    await eventually(works_again, 30)
    assert payees(bank) == ["vanish"]


async def test_a_changed_tool_is_reloaded_and_voids_its_approvals(bank, start):
    client = await start({"poll": 0.2})
    held = await client.tool("it_pay", to="a")
    await bank.change()

    async def changed():
        return (await client.get("/v1/health")).json()["services"]["it"]["change"]["changed"] == ["it_pay"]

    await eventually(changed, 30)
    diff = (await client.get("/v1/health")).json()["services"]["it"]["diff"]
    assert [(it["kind"], it["argument"]) for it in diff["differences"]] == [("argument_added", "memo")]
    assert (await client.decide(held)).json()["outcome"] == "refused" and not bank.writes()
    assert (await client.decide(await client.tool("it_pay", to="a", memo="m"))).json()["outcome"] == "done"
    assert bank.writes()[0].arguments == {"to": "a", "memo": "m"}


async def test_a_dead_source_keeps_its_tools_fails_plainly_and_harms_no_other(bank, start):
    policy = NEVER | {"poll": 0.2, "retries": 0, "connect_timeout": 1, "timeout": 5}
    client = await start(policy)
    await bank.stop()
    await asyncio.sleep(0.5)  # A write that meets the connection as it dies is rightly unknown.
    dead, alive = await asyncio.gather(client.tool("it_pay", to="a"), client.tool("list_payments"))
    assert (dead.json()["outcome"], alive.json()["outcome"]) == ("failed", "done")
    assert "it_pay" in await client.tool_names() and (await client.get("/readyz")).status_code == 200


async def test_a_mock_sends_nothing(bank, start):
    client = await start(NEVER | {"mock": True})
    assert (await client.tool("it_pay", to="a")).json()["outcome"] == "done" and not bank.writes()


async def test_an_evaluation_reads_when_asked_to_and_never_writes(bank, world):
    world.model.add(call("it_get_account", {"id": "7"}), call("it_pay", {"to": "a"}), "Paid.")
    cases = "- {say: Pay, expect: {calls: [it_get_account, it_pay]}}"
    results = await evaluated(world, cases, "--live-reads", services={"it": bank.settings})
    assert failures(results) == [[]] and not bank.writes()
    assert world.told_model()[0]["body"] == {"id": "7", "email": "ann@example.com"}


async def test_the_commands_list_check_and_call(bank, tmp_path):
    (tmp_path / "toolway.yaml").write_text(json.dumps({"services": {"it": bank.settings}}))
    listed, checked, called = await asyncio.gather(
        run_toolway(tmp_path, "tools", "--json"),
        run_toolway(tmp_path, "check"),
        run_toolway(tmp_path, "call", "it", "it_pay", "--args", '{"to": "a"}', "--yes"),
    )
    assert [(ended.status, "Traceback" in ended.err) for ended in (listed, checked, called)] == [(0, False)] * 3
    assert {"it_pay", "it_get_account"} <= {tool["name"] for tool in json.loads(listed.out)["tools"]}
    assert (json.loads(called.out)["outcome"], payees(bank)) == ("done", ["a"])


async def test_the_console_tries_and_approves_a_tool(bank, start):
    client = await start()
    async with chromium() as browser:
        page = await browser.new_page(locale="en-US")
        await page.goto(f"{client.url}/#/tools/it_pay")
        await page.get_by_role("textbox", name="to", exact=False).first.fill("Bo")
        await button(page, "Run").click()
        await expect(card(page, "pending")).to_contain_text("Bo")
        await button(page, "Approve").click()
        await expect(card(page, "done")).to_be_visible()
    assert payees(bank) == ["Bo"]


@pytest.mark.real
async def test_a_held_write_outlives_a_restart_and_is_sent_once(bank, world):
    async with world.running(services={"it": bank.settings}) as client:
        held = await client.tool("it_pay", to="a", amount=19.9)
    client = await world.start(services={"it": bank.settings})
    answers = await asyncio.gather(client.decide(held), client.decide(held))
    assert (sorted(answer.status_code for answer in answers), payees(bank)) == ([200, 409], ["a"])


@pytest.mark.real
async def test_an_atomic_plan_is_undone(bank, start):
    client = await start({"tools": {"pay": {"undo": {"tool": "pay", "arguments": {"to": "back from {{ to }}"}}}}})
    plan = await approve(client, await submit(client, pay("a"), pay(ref(0)), pay("reject"), atomic=True))
    assert standings(plan) == ["undone", "undone", "failed"]
    assert [to for to in payees(bank) if to != "reject"] == ["a", "p1", "back from p1", "back from a"]


@pytest.mark.parametrize("bank", ["mcp-http", "grpc"], indirect=True)
async def test_a_large_reply_waits_for_room_off_the_clock(bank, start):
    client = await start({"timeout": 2}, limits={"bytes_in_flight": 1})
    with client.gateway.pipeline.replies.share() as share:
        share.take(10**6)
        reading = asyncio.create_task(client.tool("it_get_account", id="7" * 300_000))
        assert not (await asyncio.wait([reading], timeout=3))[0]
    assert (await reading).json()["body"]["id"] == "7" * 300_000
