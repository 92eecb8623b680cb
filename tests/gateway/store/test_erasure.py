import asyncio
import json
import re

import pytest

from gateway.app.erasure import Erasure
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.store import audit
from gateway.store.archive import records
from gateway.store.conversations import conversation_key
from gateway.store.database import select
from gateway.store.erasure import TABLES
from gateway.store.executions import Selection, latest
from gateway.store.schema import MIGRATIONS
from tests.support.commands import run_toolway, serving_gateway
from tests.support.harness import Client
from tests.support.scripted_model import call
from tests.support.sockets import eventually, free_port
from tests.support.stored import archiver, bytes_under, count, live_a_little

USER = 'zelda_%"王'


def test_every_table_is_classified():
    made = set(re.findall(r"CREATE TABLE (\w+)", "".join(MIGRATIONS)))
    assert made | {"schema_version"} == TABLES.keys()


async def everything(client, folder):
    """Every row of every table, and every byte of the data folder and the archive."""
    rows = [await select(client.gateway.database, f"SELECT * FROM {table}") for table in TABLES]
    return repr(rows).encode() + bytes_under(folder)


async def test_nothing_of_a_user_is_left_and_the_rest_is_whole(world, store_settings, tmp_path):
    hook = {"url": f"http://127.0.0.1:{free_port()}", "secret": "whsec_" + "a" * 32, "events": ["approval.decided"]}
    rules = {"tools": {"pay": {"approval": [{"when": "count('1d') >= 0"}]}}}
    client = await world.start(service=rules, webhooks=[hook], **store_settings)
    gateway, mover = client.gateway, archiver(client, tmp_path / "old")
    for name in ("first", "second"):
        await live_a_little(world, client, USER, "quince", name)
        await live_a_little(world, client, "bob", "plums", name)
        if name == "first":
            await mover.move_old()
    await gateway.user_memory.keep(Caller(USER, "default"), "Likes quince")
    token = (await client.post("/v1/tokens", json={"userId": USER})).json()["token"]
    held = await client.post("/v1/tools/pay", params={"userId": USER}, json={"to": "quince"})
    bobs = {
        path: path.read_bytes()
        for path in (tmp_path / "old").glob("[cf][oi]*/*/*")
        if b"plums" in bytes_under(path.parent)
    }
    erasure = Erasure(gateway.runner, gateway.files, mover.settings, "default", USER)
    assert [name for name, found in (await erasure.preview()).items() if not found] == ["decisions"]

    refused = await client.post("/v1/erasures", json={"user": USER})
    assert (refused.status_code, refused.json()["code"]) == (409, "erasure_incomplete")
    (tmp_path / "old").rename(tmp_path / "away")
    with pytest.raises(Problem, match="is missing"):
        await erasure.carry_out()
    (tmp_path / "old").rmdir()
    (tmp_path / "away").rename(tmp_path / "old")
    await erasure.carry_out()
    assert await gateway.database.vacuum(always=True)

    left = await everything(client, tmp_path)
    for trace in (
        "zelda",
        "quince",
        conversation_key("default", USER, "first"),
        conversation_key("default", USER, "second"),
    ):
        assert trace.encode() not in left
    assert b"file of plums" in bytes_under(tmp_path / "old") and sum(path.exists() for path in bobs) == 2
    assert (await count(client, "tallies"), await count(client, "outbox")) == (2, 2)
    assert not (await records.verify(mover.archive, "default", ())).faults
    assert (await client.decide(held)).status_code == 404
    assert (await (await world.client(client, token)).get("/v1/me")).status_code == 401


async def test_an_approver_leaves_other_peoples_conversations(world, store_settings, tmp_path):
    keys = [
        {"key": "b" * 32, "user": "bob"},
        {"key": "z" * 32, "user": "zelda", "roles": ["manager"]},
        {"key": "o" * 32, "user": "olga", "roles": ["operator"], "tenant": "other"},
    ]
    auth = {"api_keys": keys, "operator_roles": ["operator"]}
    client = await world.start(
        auth=auth, service={"tools": {"pay": {"approval": [{"roles": ["manager"]}]}}}, **store_settings
    )
    bob, zelda, olga = [await world.client(client, letter * 32) for letter in "bzo"]
    gateway, mover = client.gateway, archiver(client, tmp_path / "old")
    for name in ("first", "second"):
        steps = [{"tool": "pay", "arguments": {"to": "x"}}, {"tool": "get_account", "arguments": {"account_id": "1"}}]
        plan = (await bob.post("/v1/plans", json={"steps": steps})).json()["planId"]
        assert (await zelda.decide(plan, False, reason="smells of quince")).status_code == 200
        world.model.add(call("pay", {"to": name}), "zelda said no")
        await zelda.decide(await bob.chat("Pay", name), False, reason="smells of quince")
        if name == "first":
            await mover.move_old()
    assert (await olga.post("/v1/erasures", json={"user": "zelda", "tenant": "default"})).status_code == 403
    assert not any((await olga.post("/v1/erasures", json={"user": "zelda"})).json()["found"].values())
    assert (await Erasure(gateway.runner, gateway.files, mover.settings, "default", "zelda").carry_out())[
        "decisions"
    ] == 2
    await gateway.database.vacuum(always=True)
    left = await everything(client, tmp_path)
    assert not re.findall(b".{0,80}(?:zelda|quince).{0,40}", left)
    assert "(erased) said no" in (await bob.get("/v1/conversations/second")).text
    assert not (await records.verify(mover.archive, "default", ())).faults


async def test_a_write_under_way_is_audited_and_the_next_is_never_sent(world, store_settings):
    client = await world.start(service={"approval": "never"}, **store_settings)
    world.bank.replies.append(gate := asyncio.Event())
    steps = [{"tool": "pay", "arguments": {"to": to}} for to in "ab"]
    sending = asyncio.create_task(client.post("/v1/plans", params={"userId": "ada"}, json={"steps": steps}))
    await eventually(lambda: world.bank.writes)
    dry = (await client.post("/v1/erasures", json={"user": "ada", "dryRun": True})).json()
    assert (dry["erased"], dry["found"]["conversations"]) == (False, 1)
    erasing = asyncio.create_task(client.post("/v1/erasures", json={"user": "ada"}))
    await eventually(lambda: count(client, "conversations WHERE cancelled = 1"))
    gate.set()
    assert (await erasing).json()["erased"]
    await sending
    writes = await latest(client.gateway.database, Selection(kind="write"), 10)
    assert sorted((row.outcome, row.caller, row.input) for row in writes) == [
        ("done", "", None),
        ("withdrawn", "", None),
    ]
    assert len(world.bank.writes) == 1 and not (await audit.verify(client.gateway.database, "default")).faults


@pytest.mark.real
async def test_the_command_asks_first_and_ends_the_run_of_a_killed_gateway(world, tmp_path):
    (tmp_path / "toolway.yaml").write_text(json.dumps(world.settings(service={"approval": "never"})))
    world.bank.replies.append(asyncio.Event())
    async with serving_gateway(tmp_path) as served, Client(served.url) as client:
        await client.post("/v1/tokens", json={"userId": "zelda2"})
        sending = asyncio.create_task(client.post("/v1/tools/pay", params={"userId": "zelda"}, json={"to": "quince"}))
        await eventually(lambda: world.bank.writes)
        refused, beside = await asyncio.gather(
            run_toolway(tmp_path, "erase", "--user", "zelda", typed="y\n"),
            run_toolway(tmp_path, "erase", "--user", "zelda2", "--yes"),
        )
        assert refused.status == 2 and "1  conversations" in refused.out and "--yes" in refused.err
        assert beside.out.endswith("Erased.\n") and b"zelda2" not in bytes_under(tmp_path / "data")
        served.process.kill()
        await asyncio.gather(sending, return_exceptions=True)
    assert (await run_toolway(tmp_path, "erase", "--user", "zelda", "--yes")).out.endswith("Erased.\n")
    assert not re.search(b"zelda|quince", bytes_under(tmp_path / "data"))
    assert "pay unknown" in (await run_toolway(tmp_path, "log")).out
