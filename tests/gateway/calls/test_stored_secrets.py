"""A secret argument is stored encrypted while its call waits, and is then deleted. The model is scripted."""

import asyncio
import json
import re
import signal
import sqlite3

import pytest

from gateway.auth import keys
from tests.support.accounts import CORE, GIVEN, PLACEHOLDER, VALUE, assert_clean
from tests.support.commands import run_toolway, serving_gateway
from tests.support.harness import Client
from tests.support.scripted_model import call
from tests.support.sockets import eventually


@pytest.mark.real
async def test_a_held_call_outlives_a_restart_and_rotations(world, accounts, store_settings, monkeypatch):
    settings = accounts.settings(store_settings, tools={"reset": {"confirm": "Set {{ password }} for {{ user }}?"}})
    async with world.running(**settings) as client:
        held = await client.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)
        card = await client.get("/v1/approvals")
        assert re.search(rf"Set {PLACEHOLDER.pattern} for ann", card.text)
        await assert_clean(world, accounts, client, held, card, store=store_settings, sealed=1)
    path = world.folder / "data" / "signing-key.pem"
    first = keys.read_keys(path)[0].pem
    monkeypatch.setattr(keys, "RETIRING_SECONDS", -1)
    for _ in range(3):
        keys.replace(path, keys.rotated(keys.read_keys(path), -1))
    assert first not in path.read_text()
    client = await world.start(**settings)
    assert (await client.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)).json()["callId"] == held.json()["callId"]
    assert (await client.tool("reset", {"Idempotency-Key": "a"}, user="ann", password=VALUE + "!")).status_code == 422
    done = await client.decide(held)
    assert accounts.bodies == [GIVEN]
    await eventually(lambda: len(accounts.hooks) >= 2)
    await assert_clean(world, accounts, client, done, store=store_settings)


@pytest.mark.real
async def test_with_another_key_a_held_call_ends_unsent(world, accounts):
    async with world.running(**accounts.settings()) as client:
        held = await client.tool("reset", **GIVEN)
    (world.folder / "data" / "signing-key.pem").unlink()
    client = await world.start(**accounts.settings())
    ended = await client.decide(held)
    assert "cannot be decrypted" in ended.text
    assert accounts.requests == []
    await assert_clean(world, accounts, client, ended)


@pytest.mark.real
async def test_calls_that_are_never_sent_leave_nothing(world, accounts, store_settings):
    expiring = {"form": {"approval": [{"expires": 0.01}]}}
    client = await world.start(**accounts.settings(store_settings, tools=expiring))
    shown = [await client.tool("form", **GIVEN), await client.decide(await client.tool("reset", **GIVEN), False)]
    held = await client.tool("reset", **GIVEN)
    shown.append(await client.post(f"/v1/conversations/{held.json()['callId']}/cancel"))
    bad = [f'{{"password": "{CORE}"}}', f'{{"password": {CORE}}}', f'{{"password": ["{CORE}"], "x": 1}}', f'"{CORE}"']
    for name, text in [*(("reset", text) for text in bad), ("resett", bad[0])]:
        shown.append(await client.post(f"/v1/tools/{name}", content=text, headers={"Content-Type": "application/json"}))
        assert shown[-1].status_code in (404, 422)
    assert "must have at least 12" in shown[3].text
    await eventually(lambda: "approval.expired" in repr(accounts.hooks))
    assert accounts.requests == []
    await assert_clean(world, accounts, client, *shown, store=store_settings)


@pytest.mark.real
async def test_one_replica_holds_a_call_and_another_sends_it(world, accounts, postgres):
    store = {"store": postgres.new_database()}
    one, other = [await world.start(**accounts.settings(store)) for _ in "12"]
    held = await one.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)
    assert (await other.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)).json()["callId"] == held.json()["callId"]
    ended = await other.decide(held)
    assert accounts.bodies == [GIVEN]
    await assert_clean(world, accounts, other, held, ended, store=store)


@pytest.mark.real
async def test_the_commands_show_no_value_and_a_kill_mid_send_leaves_none(world, accounts):
    (world.folder / "toolway.yaml").write_text(json.dumps(world.settings(**accounts.settings())))
    accounts.may_answer.clear()
    async with serving_gateway(world.folder) as served, Client(served.url) as client:
        held = await client.tool("reset", **GIVEN)
        deciding = asyncio.create_task(client.decide(held))
        await eventually(lambda: accounts.requests, 30)
        shown = [await served.stop(signal.SIGKILL), *await asyncio.gather(deciding, return_exceptions=True)]
    accounts.may_answer.set()
    again = ("call", "bank", "reset", "--args", json.dumps(GIVEN | {"user": "bo"}))
    shown.append(await run_toolway(world.folder, *again, typed="y\n"))
    client = await world.start(**accounts.settings())

    async def has_ended():
        return "unknown" in (await client.get(f"/v1/approvals/{held.json()['callId']}")).text

    await eventually(has_ended, 30)
    await client.gateway.pipeline.executions.flush()
    shown.append(await run_toolway(world.folder, "log", "--export", "csv"))
    assert all(PLACEHOLDER.search(it.out) for it in shown[2:]) and "unknown" in shown[-1].out
    assert accounts.bodies == [GIVEN, GIVEN | {"user": "bo"}]
    await assert_clean(world, accounts, client, *shown)


@pytest.mark.real
@pytest.mark.parametrize("note", ["was {{ password }}", "{{ result.url }} {{ password }}"])
async def test_an_atomic_plan_is_undone_with_the_value_after_a_restart(world, accounts, note):
    settings = accounts.settings(tools={"reset": {"undo": {"tool": "restore", "arguments": {"note": note}}}})
    steps = [{"tool": "reset", "arguments": GIVEN}, {"tool": "fail", "arguments": {"user": "ann"}}]
    async with world.running(**settings) as client:
        held = await client.post("/v1/plans", json={"steps": steps, "atomic": True}, headers={"Idempotency-Key": "p"})
    client = await world.start(**settings)
    ended = await client.decide(held.json()["planId"])
    assert accounts.bodies[0] == GIVEN and accounts.bodies[2]["note"].endswith(" " + VALUE), ended.text
    await assert_clean(world, accounts, client, held, ended)


async def test_a_step_keeps_its_secret_while_it_waits_for_another(world, accounts):
    client = await world.start(**accounts.settings())
    later = {"user": {"$step": 0, "pointer": "/url"}, "password": VALUE}
    steps = [{"tool": "restore", "arguments": {"note": "x"}}, {"tool": "reset", "arguments": later}]
    held = await client.post("/v1/plans", json={"steps": steps})
    ended = await client.decide(held.json()["planId"])
    assert accounts.bodies[1] == {"user": "/restore?", "password": VALUE}
    await assert_clean(world, accounts, client, held, ended)


@pytest.mark.real
async def test_a_call_that_moves_to_a_branch_takes_its_secret_along(world, accounts):
    people = [{"key": "a" * 32, "user": "ann"}, {"key": "b" * 32, "user": "bob", "roles": ["boss"], "approve": True}]
    world.model.add(call("reset", GIVEN), "Hello.")
    client = await world.start(**accounts.settings({"auth": {"api_keys": people}}, approval=[{"roles": ["boss"]}]))
    ann, bob = [await world.client(client, each["key"]) for each in people]
    held = await ann.chat("Reset it")
    await ann.chat("Hello?")
    card, ended = await bob.get("/v1/approvals"), await bob.decide(held)
    assert accounts.bodies == [GIVEN]
    await assert_clean(world, accounts, client, card, ended, await ann.get("/v1/conversations/c"))


@pytest.mark.real
async def test_stored_digests_depend_on_the_key_only_for_calls_with_secrets(world, accounts):
    digests = []
    for folder in "ab":
        async with world.running(**accounts.settings({"data_dir": str(world.folder / folder)})) as client:
            for arguments in (GIVEN, {"user": "ann"}):
                await client.decide(await client.tool("reset", {"Idempotency-Key": str(len(arguments))}, **arguments))
        with sqlite3.connect(next((world.folder / folder).glob("*.db"))) as database:
            events = database.execute("SELECT data FROM events ORDER BY at, seq").fetchall()
            rows = database.execute("SELECT digest FROM requests UNION SELECT input_sha256 FROM executions").fetchall()
        database.close()
        digests.append({*re.findall(r'"digest":"(\w+)"', repr(events)), *(each for (each,) in rows)})
    # Each call has four: of its request, its approval, its intent and its input.
    assert (len(digests[0]), len(digests[0] & digests[1])) == (8, 4)
