import asyncio
import json
import re
from functools import partial

import pytest
from typer.testing import CliRunner

from gateway.app.settings_file import check_settings
from gateway.cli.commands import app
from gateway.settings.base import SettingsError
from gateway.settings.storage import AuditSettings
from gateway.store.archive import conversations, records
from gateway.store.buckets import ObjectBucket
from gateway.store.database import StoreUnavailable, change
from gateway.store.retention import delete_old
from tests.support.sockets import eventually
from tests.support.stored import archiver, bytes_under, count, exported, live_a_little


async def test_two_passes_at_once_move_everything_settled_once(world, store_settings, tmp_path):
    client = await world.start(**store_settings)
    await live_a_little(world, client, "ada", "plums")
    await client.decide(await client.tool("pay", {"Idempotency-Key": "k"}, to="once"))
    waiting = await client.tool("pay", to="later")
    one, two = (archiver(client, tmp_path / "old") for _ in range(2))
    before = await exported(one.archive)
    (moved, error), (more, _) = await asyncio.gather(one.move_old(), two.move_old())
    assert error is None and (moved + more)["conversations"] == 2
    assert (await count(client, "conversations"), await count(client, "files")) == (1, 0)
    assert [row for row in await exported(one.archive) if row.kind != "removal"] == before
    assert [row.tool for row in await exported(one.archive, equal={"caller": "ada"}, kind="calls")] == [
        "pay",
        "get_account",
    ]
    [log] = [log async for log in conversations.find(one.archive, "default", "ada", "c")]
    assert (log["events"][0]["data"]["text"], log["feedback"][0]["comment"]) == ("Pay plums", "slow plums")
    assert (tmp_path / "old" / log["files"][0]["object"]).read_bytes() == b"file of plums"

    again = await client.tool("pay", {"Idempotency-Key": "k"}, to="once")
    assert (again.status_code, again.json()["code"], len(world.bank.writes)) == (409, "already_written", 2)
    assert (await client.decide(waiting)).status_code == 200
    assert not (await records.verify(one.archive, "default", ())).faults
    next((tmp_path / "old/audit").rglob("*.gz")).unlink()
    assert "is missing" in (await records.verify(one.archive, "default", ())).faults[0].what


async def test_nothing_leaves_unless_its_copy_is_right(world, store_settings, tmp_path, monkeypatch):
    client = await world.start(**store_settings)
    await live_a_little(world, client, "ada", "plums")
    put, mover = ObjectBucket.put, archiver(client, tmp_path / "old")

    async def faulty(self, key, chunks):
        await put(self, key, chunks)
        if key.startswith("conversations"):
            if fault == "stopped":
                raise StoreUnavailable("the reply was lost")
            if fault == "garbled":
                (tmp_path / "old" / key).write_bytes(b"other")
            else:
                await change(client.gateway.database, "UPDATE feedback SET comment = 'second thoughts'")

    with monkeypatch.context() as patch:
        patch.setattr(ObjectBucket, "put", faulty)
        for fault in ("stopped", "garbled", "changed"):
            moved, error = await mover.move_old()
            assert not moved["conversations"] and bool(error) == (fault != "changed")
            assert await client.state() == "idle"
    assert (await mover.move_old())[0]["conversations"] == 1
    kept = bytes_under(tmp_path / "old")
    assert [kept.count(it) for it in (b"file of plums", b'"comment"', b"second thoughts")] == [1, 1, 1]


async def test_retention_reaches_the_archive_and_keeps_the_chain(world, tmp_path):
    client = await world.start()
    await live_a_little(world, client, "ada", "plums")
    await archiver(client, tmp_path / "old").move_old()
    later = archiver(client, tmp_path / "old", retention=0.002, audit=AuditSettings(retention="1d"))
    assert (await later.move_old())[1] is None
    assert b"plums" not in bytes_under(tmp_path / "old")
    assert [row.kind for row in await exported(later.archive, equal={"caller": "ada"})] == ["decision", "write"]
    assert not (await records.verify(later.archive, "default", ())).faults
    assert (await archiver(client, tmp_path / "old", retention=0.002).move_old())[1] is None
    assert b"ada" not in re.sub(rb"[0-9a-f]{12,}", b"", bytes_under(tmp_path / "old"))
    await live_a_little(world, client, "bob", "figs")
    for step in (
        later.move_old,
        partial(live_a_little, world, client, "cy", "figs"),
        partial(delete_old, later.archive.database, 1e-6),
    ):
        await step()  # The last prunes the store, while the archive still has earlier records.
        verdict = await records.verify(later.archive, "default", ())
        assert verdict.pruned and not verdict.faults
    for short in ({"retention": "30d"}, {"audit": {"retention": "30d"}}):
        with pytest.raises(SettingsError, match="would delete everything"):
            check_settings(short | {"archive": {"to": "old"}}, tmp_path)


@pytest.mark.real
async def test_the_chore_reports_a_failure_and_the_commands_read_what_it_moved(world, tmp_path):
    (tmp_path / "old").write_text("a file is in the way")
    archive = {"to": str(tmp_path / "old"), "after": "1s"}
    client = await world.start(archive=archive)
    await live_a_little(world, client, "ada", "plums")
    health = (await client.get("/v1/health")).json()
    assert (health["status"], health["archive"]["status"]) == ("degraded", "failing")
    assert "toolway_archive_failing 1" in (await client.get("/metrics")).text
    (tmp_path / "old").unlink()

    async def has_moved():
        return not await count(client, "executions WHERE kind != 'removal'")

    await eventually(has_moved, 20)
    (tmp_path / "toolway.yaml").write_text(json.dumps({"data_dir": "data", "archive": archive | {"to": "old"}}))

    async def command(*arguments):
        arguments = [*arguments, "--config", str(tmp_path / "toolway.yaml")]
        return await asyncio.to_thread(CliRunner().invoke, app, arguments)

    assert (await command("archive")).exit_code == 0
    assert "Pay plums" in (await command("log", "--user", "ada", "--conversation", "c")).stdout
    assert (await command("log", "--tool", "pay")).stdout.count("default/ada") == 1
    assert (await command("log", "--export", "csv")).stdout.count(",ada,pay,") == 2
    assert "intact" in (await command("log", "--verify")).stdout
    assert (await client.get("/v1/health")).json()["status"] == "ok"
    next((tmp_path / "old/conversations").rglob("*.gz")).unlink()
    broken = await command("log", "--verify")
    assert broken.exit_code == 1 and "is missing" in broken.stdout
