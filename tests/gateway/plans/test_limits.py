"""`total`, `count` and `stated`."""

import asyncio

import pytest

from gateway.app.settings_file import check_settings
from gateway.domain.mentions import Mentions
from gateway.settings.base import SettingsError
from tests.support.doors import ask_to_pay
from tests.support.plans import NEVER, UNDO, approve, pay, ref, sent, submit
from tests.support.scripted_model import call


def rule(when):
    return {"tools": {"pay": {"approval": {"when": when}}}}


UP_TO_100 = rule("total('amount', '24h') > 100")


async def statuses(client, *amounts):
    return [(await client.tool("pay", to="x", amount=amount)).status_code for amount in amounts]


async def test_of_twenty_at_once_no_more_than_the_limit_pass(world, store_settings):
    replicas = [await world.start(service=UP_TO_100, **store_settings) for _ in range(1 + bool(store_settings))]
    calls = (replicas[number % len(replicas)].tool("pay", to=str(number), amount=19) for number in range(20))
    assert sorted(answer.status_code for answer in await asyncio.gather(*calls)) == [200] * 5 + [202] * 15
    assert len(world.bank.writes) == 5


async def test_a_total_holds_across_doors_restarts_and_deleted_conversations(world, store_settings):
    settings = {"service": UP_TO_100, **store_settings}
    async with world.running(**settings) as client:
        world.model.add(call("pay", {"to": "x", "amount": 60}), "Paid")
        await ask_to_pay(client, "ai-sdk", "x", "c")
        assert (await client.delete("/v1/conversations/c")).status_code == 204
    client = await world.start(**settings)
    assert await statuses(client, -500, 41, 40, 1) == [200, 202, 200, 202]
    assert (await client.post("/v1/tools/pay?userId=other", json={"to": "x", "amount": 100})).status_code == 200


async def test_what_had_no_effect_does_not_count_and_what_is_approved_or_in_doubt_does(world, numbered):
    client = await world.start(service=UP_TO_100)
    numbered(409, "drop")
    await client.tool("pay", to="failed", amount=90)
    await client.tool("pay", to="unknown", amount=50)
    await client.decide(await client.tool("pay", to="denied", amount=60), False)
    waiting = await client.tool("pay", to="approved", amount=60)
    assert await statuses(client, 10) == [200]
    await client.decide(waiting)
    assert await statuses(client, 1) == [202]


async def test_an_amount_that_is_not_known_keeps_the_total_from_being_judged(world):
    client = await world.start(service=UP_TO_100)
    await client.decide(await client.tool("pay", to="everything"))
    assert await statuses(client, 1) == [202]


async def test_earlier_steps_of_the_plan_count(world, numbered):
    client = await world.start(service=UP_TO_100)
    held = await submit(client, *(pay(name, amount=40) for name in "abcd"))
    assert [each["step"] for each in held["pendingToolCalls"]] == [2, 3]
    assert await statuses(client, 21) == [202]
    await approve(client, held, approved=False)
    numbered(201)
    await approve(client, await submit(client, pay("a", amount=1), pay("b", amount=ref(0, "/amount"))))
    [shown] = (await submit(client, pay("c", amount=1)))["pendingToolCalls"]
    assert shown["rule"] == "total('amount', '24h') > 100"


async def test_a_count_forgets_what_is_older_than_its_window(world):
    client = await world.start(service=rule("count('1h') > 2"))
    assert await statuses(client, 1, 1, 1) == [200, 200, 202]
    await client.gateway.database.run(lambda transaction: transaction.change("UPDATE tallies SET at = at - 3601"))
    assert await statuses(client, 1, 1, 1) == [200, 200, 202]


async def test_a_total_looks_through_lists(world):
    body = world.bank.document["paths"]["/payments"]["post"]["requestBody"]["content"]["application/json"]
    body["schema"]["properties"]["lines"] = {"type": "array", "items": {"type": "object"}}
    client = await world.start(service=rule("total('lines.price', '1d') > 0.3"))
    lines = [[{"price": 0.1}, {"price": "0.2"}, {"price": -9}], [{"price": 0.01}]]
    assert [(await client.tool("pay", to="x", lines=each)).status_code for each in lines] == [200, 202]


async def test_only_what_the_user_wrote_is_stated(world):
    client = await world.start(service=rule("not stated(to) or not stated(amount)"))
    world.model.add("To EVIL?", *([call("pay", {"to": to, "amount": 50})] for to in ("DE89", "EVIL")))
    await client.chat("My account is DE89.")
    [held] = (await client.chat("请转５０元"))["pendingToolCalls"]
    assert held["arguments"]["to"] == "EVIL" and sent(world.bank) == ["DE89"]
    assert await statuses(client, 50) == [202]


@pytest.mark.parametrize(
    ("text", "stated", "not_stated"),
    [
        ("Pay DE8937 now.", ["DE8937", "Pay DE8937"], ["DE89", "E8937", "de8937", 8937, "", " "]),
        ("Send $1,500.00, or 5.5", [1500, 1500.0, "1500", 5.5, "5.50"], [1, 500, 5, 55, 0]),
        ("Take -5 from 007", [-5, "007"], [5, 7, "7"]),
        ("Mail bob@a.com.evil.org or al.ice@b.com.", ["al.ice@b.com"], ["bob@a.com", "ice@b.com", "b.com"]),
        ("See https://a.com/page", ["https://a.com/page"], ["https://a.com", "https://a.com/p"]),
        ("给张三转５００元，再转3万", ["张三", 500, "500"], [50, 3, "李四"]),
        ("IBAN:GB29 NWBK, order #42", ["GB29 NWBK", 42, "42"], ["GB29 NW", 4]),
    ],
)
def test_a_value_is_stated_only_as_a_whole_word_or_number(text, stated, not_stated):
    words = Mentions([text])
    assert [value for value in (*stated, *not_stated) if value in words] == stated


@pytest.mark.parametrize(
    ("when", "fault"),
    [
        ("total(amount, '1d') > 1", "write these as"),
        ("count('soon') > 1", "such as"),
        ("stated()", "write these as"),
        ("total('amont', '1d') > 1", "no argument 'amont'"),
        ("not stated(iban)", "no argument 'iban'"),
    ],
)
async def test_a_mistake_in_a_rule_is_a_fault_of_the_settings(world, when, fault):
    client = await world.start(service=UP_TO_100)
    assert not client.gateway.registry.catalog.services["bank"].warnings
    with pytest.raises(SettingsError, match=fault):
        await client.gateway.apply(check_settings(world.settings(rule(when)), world.folder))


TIERS = {"approval": [{"when": "total('amount', '24h') > 100", "roles": "manager"}, {"when": "amount > 10"}]}


@pytest.mark.parametrize("at_once", [False, True])
async def test_calls_that_are_held_side_by_side_do_not_win_an_easier_approver(world, staff, store_settings, at_once):
    clerk, manager, _ = await staff(service=TIERS, **store_settings)
    deciding = [clerk.decide(await clerk.tool("pay", to=to, amount=57)) for to in "abc"]
    answers = await asyncio.gather(*deciding) if at_once else [await each for each in deciding]
    assert len(world.bank.writes) <= 1
    if not at_once:
        assert [answer.json()["outcome"] for answer in answers] == ["done", "refused", "refused"]
        assert (await manager.decide(await clerk.tool("pay", to="b", amount=57))).json()["outcome"] == "done"


async def test_the_later_steps_of_a_plan_do_not_raise_an_earlier_ones_total(world, staff):
    clerk, manager, _ = await staff(service=TIERS)
    held = await submit(clerk, *(pay(to, amount=57) for to in "abc"))
    await approve(manager, held, 202)
    assert (await approve(clerk, held))["outcome"] == "done" and sent(world.bank) == ["a", "b", "c"]


async def test_an_undo_whose_rule_asks_for_a_total_is_held_and_the_approver_is_told_why(world):
    counted = {"approval": {"when": "count('1h') > 5"}}
    client = await world.start(service={"tools": {"pay": UNDO | NEVER, "close_account": counted}})
    [held] = (await submit(client, pay("a"), pay("b"), atomic=True))["pendingToolCalls"]
    assert held["rule"].endswith("(cannot be judged: `count` is not known ahead of the call)")


async def test_stated_does_not_take_an_arguments_name_in_quotes(world):
    with pytest.raises(SettingsError, match=r"stated\(iban\)"):
        check_settings(world.settings(service=rule("not stated('to')")), world.folder)
