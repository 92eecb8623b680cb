import asyncio
import contextlib
import json
import math
import os
import re
import sqlite3
import subprocess

import pytest

from gateway.app.erasure import Erasure
from gateway.auth.callers import LOCAL
from gateway.domain.errors import Problem
from gateway.domain.identity import Caller
from gateway.runs import branches
from gateway.store import audit
from gateway.store.archive import conversations, records
from gateway.store.conversations import conversation_key
from gateway.store.database import select
from gateway.store.erasure import TABLES
from gateway.store.executions import Selection, latest
from gateway.store.schema import MIGRATIONS
from tests.support.commands import TOOLWAY, run_toolway, serving_gateway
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
        if name == "first":
            await live_a_little(world, client, "bob", "plums", name)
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
        await erasure.carry_out(LOCAL, "cli")
    (tmp_path / "old").rmdir()
    (tmp_path / "away").rename(tmp_path / "old")
    await erasure.carry_out(LOCAL, "cli")
    assert await gateway.database.vacuum(math.inf)

    left = await everything(client, tmp_path)
    for trace in (
        "zelda",
        "quince",
        conversation_key("default", USER, "first"),
        conversation_key("default", USER, "second"),
    ):
        assert trace.encode() not in left
    assert b"file of plums" in bytes_under(tmp_path / "old") and sum(path.exists() for path in bobs) == 2
    assert (await count(client, "tallies"), await count(client, "outbox")) == (1, 1)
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
    assert (await Erasure(gateway.runner, gateway.files, mover.settings, "default", "zelda").carry_out(LOCAL, "cli"))[
        "decisions"
    ] == 2
    await gateway.database.vacuum(math.inf)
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


async def test_the_order_is_recorded_and_only_this_user_of_this_tenant_goes(world):
    keys = [
        {"key": "shop", "user": "backend", "tenant": "a", "act_for_users": True},
        {"key": "other", "user": "张三", "tenant": "b"},
        {"key": "op", "user": "olga", "tenant": "a", "roles": ["operator"]},
    ]
    client = await world.start(auth={"api_keys": keys}, service={"approval": "never", "cache": "1h"})
    shop, other, olga = [await world.client(client, each["key"]) for each in keys]
    database, theirs = client.gateway.database, {"userId": "张三"}
    await shop.post("/v1/tools/pay", params={"userId": "bob"}, json={"to": "x"})
    await other.tool("pay", to="y")

    async def read_as_both():
        await shop.post("/v1/tools/get_account", params=theirs, json={"account_id": "1"})
        await other.tool("get_account", account_id="1")

    await read_as_both()
    world.bank.replies.append(gate := asyncio.Event())
    sent = len(world.bank.requests)
    reading = asyncio.create_task(shop.post("/v1/tools/get_account", params=theirs, json={"account_id": "2"}))
    await eventually(lambda: len(world.bank.requests) > sent)
    for user in ("张三", "backend"):
        assert (await olga.post("/v1/erasures", json={"user": user})).json()["found"]["records"] == 1
    gate.set()
    assert (await reading).status_code == 200
    await client.gateway.pipeline.executions.flush()
    rows = await latest(database, Selection(tenants=["a"]), 99)
    assert [(row.caller, row.key) for row in rows[::-1] if row.caller] == [("bob", None), *[("olga", "olga")] * 2]
    assert await count(client, "executions WHERE caller = '张三' AND tenant = 'b'") == 2
    await read_as_both()
    assert len(world.bank.requests) == sent + 2  # The other tenant's reply is still cached.
    await olga.post("/v1/erasures", json={"user": "olga"})
    assert (
        "olga" not in repr(await latest(database, Selection(), 99)) and not (await audit.verify(database, "a")).faults
    )


@pytest.mark.real
async def test_at_a_terminal_with_branches_in_the_archive_and_a_dump(world, postgres, tmp_path):
    keys = [
        {"key": "z", "user": "张三", "tenant": "acme"},
        {"key": "l", "user": "李四", "tenant": "acme", "roles": ["boss"], "approve": True},
    ]
    shared = {"store": postgres.new_database()}
    client = await world.start(
        auth={"api_keys": keys}, service={"tools": {"pay": {"approval": [{"roles": ["boss"]}]}}}, **shared
    )
    asker, boss = [await world.client(client, each["key"]) for each in keys]
    mover = archiver(client, tmp_path / "old")
    for name in ("first", "second"):
        world.model.add(call("pay", {"to": "quince"}), "Hello")
        held = await asker.chat("Pay", name)
        await asker.chat("Hello?", name)  # The held call moves to a branch.
        decided = await boss.decide(held, reason="medlar")
        assert decided.status_code == 200, decided.text
        await branches.report_all(client.gateway.runner)
        if name == "first":
            await asyncio.sleep(0.01)
            assert (await mover.move_old())[1] is None
            assert len([it async for it in conversations.find(mover.archive, "acme", "张三", name)]) == 2
    (tmp_path / "toolway.yaml").write_text(json.dumps(shared | {"archive": {"to": "old"}}))

    async def answered(answer):
        keyboard, terminal = os.openpty()
        os.write(keyboard, answer)
        command = *TOOLWAY, "erase", "--user", "张三", "--tenant", "acme"
        ended = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, stdin=terminal, capture_output=True)
        os.close(keyboard), os.close(terminal)
        assert b"[y/N]" in ended.stderr
        return ended.returncode

    def left():
        return postgres.dump(shared["store"]) + bytes_under(tmp_path / "old").decode()

    no, no_tenant = await asyncio.gather(answered(b"\n"), run_toolway(tmp_path, "erase", "--user", "张三", "--yes"))
    assert (no, no_tenant.status) == (1, 2) and "in: acme" in no_tenant.err
    await Erasure(client.gateway.runner, client.gateway.files, mover.settings, "acme", "李四").carry_out(LOCAL, "cli")
    assert set(re.findall("张三|李四|quince|medlar", left())) == {"张三", "quince"}
    assert await answered(b"y\n") == 0
    assert not re.findall(".{0,80}(?:张三|quince).{0,40}", left())
    assert not (await records.verify(mover.archive, "acme", ())).faults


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
    with contextlib.closing(sqlite3.connect(tmp_path / "data/toolway.db", isolation_level=None)) as store:
        store.execute(
            "UPDATE conversations SET lease_until = lease_until - 3600"
        )  # In place of waiting for it to lapse.
    assert (await run_toolway(tmp_path, "erase", "--user", "zelda", "--yes")).out.endswith("Erased.\n")
    assert not re.search(b"zelda|quince", bytes_under(tmp_path / "data"))
    assert "pay unknown" in (await run_toolway(tmp_path, "log")).out
