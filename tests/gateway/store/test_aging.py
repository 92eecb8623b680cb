"""Slow reads, large deletions and long lists hold nobody up."""

import asyncio
import contextlib
import sqlite3
import threading

import pytest

from gateway.app.settings_file import load_settings
from gateway.runs import approvals, search
from gateway.store import deletion, feedback
from gateway.store.conversations import Batch, Conflict, ConversationStore, EventRow, Heading
from gateway.store.database import change, select
from gateway.store.opening import open_store, sqlite_path
from gateway.store.retention import delete_old
from tests.support.old_store import age, seed
from tests.support.sockets import eventually


@pytest.fixture
def settings(store_settings, tmp_path):
    return load_settings({"data_dir": str(tmp_path), **store_settings})


@pytest.fixture
async def store(settings):
    async with open_store(settings, serving=True) as database:
        yield ConversationStore(database)


async def begin(store, key, events=1, data="x"):
    rows = [EventRow(seq, 1, data) for seq in range(1, events + 1)]
    await store.begin(Batch(key, "lease", "idle", True, rows), Heading("t", "u", key, "default", ""))


async def test_commits_go_on_while_many_reads_are_slow(store):
    may_end = threading.Event()
    reads = asyncio.gather(*(store.database.read(lambda _: may_end.wait(20)) for _ in range(20)))
    await asyncio.sleep(0)
    await begin(store, "k")
    may_end.set()
    assert await reads == [True] * 20


async def test_a_deletion_does_not_wait_for_a_reader_and_its_traces_go_after_it(tmp_path):
    settings = load_settings({"data_dir": str(tmp_path)})
    log = tmp_path / "toolway.db-wal"
    async with open_store(settings, serving=True) as database:
        await begin(store := ConversationStore(database), "k", data="a secret")
        with contextlib.closing(sqlite3.connect(sqlite_path(settings))) as reader:
            reader.executescript("BEGIN; SELECT * FROM events")
            assert await asyncio.wait_for(store.delete("k"), 4)
            assert b"a secret" in log.read_bytes()
        await eventually(lambda: b"a secret" not in log.read_bytes() + sqlite_path(settings).read_bytes())


async def test_a_reading_command_needs_no_lock(tmp_path):
    settings = load_settings({"data_dir": str(tmp_path)})
    async with open_store(settings, serving=True):
        with contextlib.closing(sqlite3.connect(sqlite_path(settings))) as writer:
            writer.execute("BEGIN IMMEDIATE")
            async with open_store(settings, serving=False) as beside:
                assert await select(beside, "SELECT count(*) FROM executions") == [(0,)]


async def test_each_transaction_of_retention_is_bounded_by_rows_and_bytes(store, monkeypatch):
    monkeypatch.setattr(deletion, "MOST_ROWS", 10)
    monkeypatch.setattr(deletion, "MOST_BYTES", 1000)
    for key, shape in {"long": (35, "x"), "wide": (8, "字" * 100), **dict.fromkeys("abcdef", (4, "x" * 100))}.items():
        await begin(store, key, *shape)
    database, run, taken = store.database, store.database.run, []
    weigh = f"SELECT count(*), coalesce(sum({deletion._size(database)}), 0) FROM events"

    async def weighing(work):
        [before], result, [after] = await select(database, weigh), await run(work), await select(database, weigh)
        taken.append((before[0] - after[0], before[1] - after[1]))
        return result

    monkeypatch.setattr(database, "run", weighing)
    await delete_old(database, 1e-6)
    assert tuple(map(max, zip(*taken, strict=True))) == (10, 900)
    assert await select(database, "SELECT key FROM conversations") == []


async def test_a_large_conversation_is_gone_at_once_and_a_crash_leaves_nothing_of_it(store):
    await begin(store, "k", 5)
    await store.database.run(lambda transaction: deletion.take_away(transaction, ["k"], True, "1 = 1"))
    assert (await store.load("k", 1), await store.events("k", 0)) == ((None, []), None)
    assert await store.of_user("t", "u", None, float("inf"), 5) == []
    with pytest.raises(Conflict):
        await store.begin(Batch("k", "other", "idle", True, [EventRow(6, 1, "x")]), Heading("t", "u", "k", None, ""))
    await delete_old(store.database, None)
    await begin(store, "k", data="new")
    await deletion.clear(store.database, "k")
    assert await store.events("k", 0) == [(1, 1, "new")]


async def test_the_totals_of_feedback_follow_changes_and_deletions(store):
    database = store.database
    for key, good, at in (("a", 1, 86_000), ("b", 1, 86_300), ("c", 0, 86_400), ("d", 1, 200_000)):
        await begin(store, key)
        await feedback.give(database, feedback.Feedback(key, 1, "t", "default", "v", good, None))
        await change(database, "UPDATE feedback SET at = ? WHERE conversation = ?", at, key)
    assert [(await feedback.tallies(database, "t", since))[0][2:] for since in (0, 86_200)] == [(3, 1), (2, 1)]
    await feedback.give(database, feedback.Feedback("a", 1, "t", "default", "w", 0, None))
    for key in "bcd":
        await store.delete(key)
    assert await feedback.tallies(database, "t", 0) == [("default", "w", 0, 1)]


async def test_a_list_that_no_index_serves_stops_and_says_where_to_go_on(world, monkeypatch):
    monkeypatch.setattr(search, "MOST_SEARCHED", 100)
    monkeypatch.setattr(approvals, "_MOST_DECIDED_READ", 100)
    client = await world.start()
    await seed(world, client)
    await age(client.gateway.database, 0, 150)
    first = (await client.get("/v1/conversations?q=c149")).json()
    second = (await client.get("/v1/conversations", params={"q": "c149", "before": first["searchedUntil"]})).json()
    assert (first["conversations"], [each["id"] for each in second.pop("conversations")], second) == ([], ["c149"], {})
    await change(client.gateway.database, "UPDATE approvals SET only_for = NULL")
    first = (await client.get("/v1/approvals?status=decided&limit=5&userId=rare")).json()
    second = (await client.get(f"/v1/approvals?status=decided&limit=5&userId=rare&after={first['next']}")).json()
    assert (first["approvals"], second["approvals"], second.get("next")) == ([], [], None)
