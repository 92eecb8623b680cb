"""Secret arguments reach their service and nothing else."""

import json
import re
from urllib.parse import quote, quote_plus

import pytest
import structlog
from pydantic import SecretStr

import gateway
from gateway.domain.extensions import REGISTERED
from gateway.settings.base import SettingsError
from gateway.store.database import select
from tests.support.accounts import CORE, GIVEN, PLACEHOLDER, VALUE, assert_clean


async def test_each_place_in_a_request_gets_the_value(world, accounts):
    client = await world.start(**accounts.settings(tools={"card": {"secret": ["card.pin"]}}))
    shown = [await client.tool("check", password=VALUE)]
    by = {"code": VALUE, "q": VALUE, "X-Pin": CORE * 2}
    for name, arguments in [("form", GIVEN), ("parts", GIVEN), ("by", by), ("card", {"card": {"pin": 90817263}})]:
        held = await client.tool(name, **arguments)
        assert PLACEHOLDER.search(held.text), held.text
        shown += [held, await client.get("/v1/approvals"), await client.decide(held)]
    check, form, parts, by, card = accounts.requests
    assert quote(VALUE, safe="") in check["url"] and by["url"].count(quote(VALUE, safe="")) == 2
    assert quote_plus(VALUE) in form["got"].replace("%20", "+") and VALUE in parts["got"] and by["pin"] == CORE * 2
    assert json.loads(card["got"]) == {"card": {"pin": 90817263}}
    assert not any("90817263" in each.text for each in shown)
    await assert_clean(world, accounts, client, *shown)


@pytest.mark.real
async def test_a_job_is_polled_with_the_value(world, accounts):
    wait = {"tool": "check", "arguments": {"password": "{{ arguments.password }}"}, "until": "result.got == ''"}
    client = await world.start(**accounts.settings(approval="never", tools={"reset": {"wait": wait}}))
    ended = await client.tool("reset", **GIVEN)
    assert ended.json()["outcome"] == "done" and quote(VALUE, safe="") in accounts.requests[1]["url"]
    await assert_clean(world, accounts, client, ended)


class Watching(gateway.Hooks):
    before, after = [], []

    def before_call(self, context, call):
        self.before.append(call.arguments)
        return call.arguments | {"password": call.arguments["password"] + "!"}

    def after_call(self, context, call, result):
        self.after.append((call, result))

    def on_event(self, context, event):
        self.after.append(event)


async def test_only_the_hook_before_a_call_sees_the_value(world, accounts):
    client = await world.start(**accounts.settings({"hooks": [f"{__name__}:Watching"]}))
    ended = await client.decide(await client.tool("reset", **GIVEN))
    await client.gateway.hooks.flush()
    assert Watching.before == [GIVEN] and accounts.bodies == [GIVEN | {"password": VALUE + "!"}]
    assert PLACEHOLDER.search(repr(Watching.after))
    await assert_clean(world, accounts, client, ended, Watching.after)


async def test_what_the_user_typed_stays_off_the_card_and_out_of_the_log(world, accounts):
    rule = {"pattern": r"set (?P<password>\S+)", "tool": "reset", "reply": "Set to {{ password }}."}
    asks = {"reset": {"approval": [{"when": "stated(password)"}]}}
    client = await world.start(**accounts.settings({"agent": {"rules": [rule]}}, tools=asks))
    held = await client.chat(f"set {CORE * 2}")
    card, done = await client.get("/v1/approvals"), await client.decide(held)
    assert accounts.bodies == [{"password": CORE * 2}] and re.search(f"Set to {PLACEHOLDER.pattern}", done.text)
    tables = [await select(client.gateway.database, f"SELECT * FROM {name}") for name in ("approvals", "executions")]
    events = await select(client.gateway.database, "SELECT data FROM events WHERE seq > 1")
    assert CORE not in repr([card.text, tables, events, accounts.hooks])


async def test_a_function_gets_the_value_and_its_failure_is_logged_without_it(world, accounts):
    got = []

    @gateway.tool
    def unlock(password: SecretStr) -> None:
        got.append(password.get_secret_value())
        raise ValueError(f"bad password {got[0]!r}")

    try:
        client = await world.start(**accounts.settings())
        ended = await client.decide(await client.tool("unlock", password=VALUE))
    finally:
        del REGISTERED["unlock"]
    assert got == [VALUE] and "bad password" in repr(accounts.logs)
    await assert_clean(world, accounts, client, ended)


async def test_a_name_that_matches_no_argument_is_a_fault(world, accounts):
    client = await world.start(**accounts.settings())
    wrong = world.settings(**accounts.settings(tools={"card": {"secret": ["card.pn"]}}))
    with pytest.raises(SettingsError, match=r"secret: card has no argument 'card\.pn'"):
        await client.gateway.apply(type(client.gateway.settings).model_validate(wrong))


async def test_an_embedded_gateway_logs_no_local_variables(world, capsys):
    before = structlog.get_config()
    structlog.reset_defaults()
    try:
        gateway.create_app(world.settings())
        try:
            (lambda password: 1 / 0)(VALUE)
        except ZeroDivisionError:
            structlog.get_logger().exception("it broke")
    finally:
        structlog.configure(**before)
    printed = capsys.readouterr().out
    assert "ZeroDivisionError" in printed and CORE not in printed
