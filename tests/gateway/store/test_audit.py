"""The audit's chain in each kind of store: what breaks it, and what does not."""

import asyncio
import time
from functools import partial

import pytest

from gateway.app.settings_file import load_settings
from gateway.store import audit, schema
from gateway.store.chain import Link
from gateway.store.conversations import Batch, ConversationStore, EventRow, Heading
from gateway.store.database import change, insert, select
from gateway.store.executions import Execution, Selection, latest
from gateway.store.opening import open_store
from gateway.store.retention import delete_old

FOR_EVER = 10**11


@pytest.fixture
def settings(store_settings, tmp_path):
    return load_settings({"data_dir": str(tmp_path), **store_settings})


@pytest.fixture
async def database(settings):
    async with open_store(settings, serving=False) as opened:
        yield opened


def write(number, tenant="t", **changes):
    row = Execution(f"w{number}", 1000 + number, "trace", tenant, "ann", None, "chat", "k", "pay", '{"to":"李"}', "sha")
    return row._replace(
        **{"kind": "write", "outcome": "done", "output": "1", "approver": "bo", "reason": "ok"} | changes
    )


async def append(database, rows):
    await database.run(partial(audit.append, rows=rows))


async def faults(database, tenant="t", kept=()):
    return [fault.what for fault in (await audit.verify(database, tenant, kept)).faults]


async def everything(database):
    return (await latest(database, Selection(), 10_000))[::-1]


async def test_a_change_to_any_column_of_a_record_is_found(database):
    await append(database, [write(number) for number in (1, 2, 3)])
    before = (await everything(database))[1]
    for column, value in before._asdict().items():
        other = 77 if column in ("at", "output_cut", "status", "duration_ms", "seq") else "other"
        key = other if column == "call" else "w2"
        await change(database, f"UPDATE executions SET {column} = ? WHERE call = 'w2'", other)
        assert any("record 2 " in fault for fault in await faults(database)), column
        await change(database, f"UPDATE executions SET {column} = ? WHERE call = ?", value, key)
    assert await faults(database) == []


async def test_missing_moved_and_forged_records_are_named(database):
    swap = ["SET seq = 9 WHERE seq = 2", "SET seq = 2 WHERE seq = 3", "SET seq = 3 WHERE seq = 9"]
    cases = {
        "record 1 is missing": ["DELETE FROM executions WHERE seq = 1"],
        "records 2 to 3 are missing": ["DELETE FROM executions WHERE seq IN (2, 3)"],
        "record 4 is missing": ["DELETE FROM executions WHERE seq = 4"],
        "records 1 to 4 are missing": ["DELETE FROM executions"],
        "record 4 is the last, but is not the stored head": ["DELETE FROM chains"],
        "record 2 (w3) was changed or moved": [f"UPDATE executions {each}" for each in swap],
        "record 2 (w2) was changed or moved": ["UPDATE executions SET input = NULL WHERE seq = 2"],
        "the row w4 is not in the chain": ["UPDATE executions SET seq = NULL WHERE seq = 4"],
        "record 1 is missing, and no record tells why": [
            "UPDATE chains SET anchor_seq = 1, anchor_hash = (SELECT hash FROM executions WHERE seq = 1)",
            "DELETE FROM executions WHERE seq = 1",
        ],
    }
    for expected, statements in cases.items():
        await append(database, [write(number) for number in (1, 2, 3, 4)])
        for statement in statements:
            await change(database, statement)
        assert await audit.chained_tenants(database) == ["t"] and expected in await faults(database)
        for table in ("executions", "chains"):
            await change(database, f"DELETE FROM {table}")


async def test_only_a_kept_head_shows_a_chain_that_was_made_anew(database):
    await append(database, [write(1), write(2)])
    head = (await audit.verify(database, "t")).head
    await append(database, [write(3)])
    assert await faults(database, kept=[head]) == []
    for table in ("executions", "chains"):
        await change(database, f"DELETE FROM {table}")
    await append(database, [write(1), write(2, outcome="failed")])
    assert await faults(database) == []
    assert await faults(database, kept=[head]) == ["the head that was kept at record 2 is not in the chain"]


async def test_erasing_leaves_records_that_verify_but_blanking_needs_its_record(database):
    rows = [write(1), write(2, caller="bo", approver="ann"), write(3, kind="call"), write(4, "other")]
    await append(database, rows)
    while await database.run(partial(audit.erase_user, tenant="t", user="ann")):
        pass
    hers, approved, other, *removals = await everything(database)
    assert (hers.caller, hers.input, hers.input_sha256, hers.conversation, hers.approver) == ("", None, "", None, "bo")
    assert (approved.caller, approved.input, approved.approver, approved.reason) == ("bo", '{"to":"李"}', None, None)
    assert other.caller == "ann" and {row.outcome for row in removals} == {"erased"}
    assert await faults(database) == []
    await change(database, "DELETE FROM executions WHERE kind = 'removal'")
    await change(database, "UPDATE chains SET seq = 2, hash = ? WHERE tenant = 't'", approved.hash)
    assert (await faults(database))[1] == "record 2 lost its approver, reason by no recorded removal"


async def test_retention_blanks_records_and_keeps_arguments_while_asked_to(database):
    await append(database, [write(1), write(2, kind="call")])
    for keep, left in ((True, ('{"to":"李"}', "ok", None)), (False, (None, None, None))):
        await delete_old(database, 60, keep, FOR_EVER)
        [record] = await latest(database, Selection({"tool": "pay"}), 9)
        assert (record.input, record.reason, record.output) == left and await faults(database) == []


async def test_retention_deletes_records_and_the_rest_still_verifies(database):
    await append(database, [write(1), write(2)])
    early = Link(1, (await everything(database))[0].hash)
    await append(database, [write(3, at=time.time())])
    head = (await audit.verify(database, "t")).head
    await delete_old(database, 60)
    assert [(row.seq, row.outcome) for row in await everything(database)] == [(3, "done"), (4, "retention")]
    assert await faults(database, kept=[early, head]) == []
    for _ in range(2):
        await delete_old(database, None, audit_retention=1e-6)
        assert [(row.seq, row.caller) for row in await everything(database)] == [(5, "")]
    await append(database, [write(6), write(7)])
    assert await faults(database) == []
    await change(
        database, "UPDATE chains SET (start_seq, start_hash) = (SELECT seq, hash FROM executions WHERE seq = 6)"
    )
    await change(database, "UPDATE chains SET anchor_seq = start_seq, anchor_hash = start_hash")
    await change(database, "DELETE FROM executions WHERE seq <= 6")
    assert await faults(database) == ["records 1 to 6 are missing, and no record tells why"]


async def test_retention_does_not_delete_a_record_that_was_made_to_look_old(database):
    await append(database, [write(1), write(2, at=time.time())])
    await change(database, "UPDATE executions SET at = 5 WHERE seq = 2")
    await delete_old(database, 60)
    assert await faults(database) == ["record 2 (w2) was changed or moved"]


async def test_a_prefix_is_dropped_only_as_it_was_read(database):
    await append(database, [write(number) for number in (1, 2, 3)])
    read = (await everything(database))[:2]
    drop = partial(audit.drop_prefix, tenant="t")
    assert not await database.run(partial(drop, archived=read[1:]))
    await delete_old(database, 60, audit_retention=FOR_EVER)
    assert not await database.run(partial(drop, archived=read))
    assert await database.run(partial(drop, archived=(await everything(database))[:2]))
    assert [row.seq for row in await everything(database)] == [3, 4, 5] and await faults(database) == []
    assert "in the archive" in (await faults(database, kept=[Link(1, read[0].hash)]))[0]


@pytest.mark.real
async def test_replicas_neither_fork_a_chain_nor_deadlock(postgres, tmp_path):
    settings = load_settings({"data_dir": str(tmp_path), "store": postgres.new_database()})

    async def work(database, number):
        store, key, tenant = ConversationStore(database), f"k{number}", "ab"[number % 2]
        rows = [write(number, tenant, conversation=key)]
        batch = Batch(key, "lease", "idle", True, [EventRow(1, 1, "")], executions=rows)
        await store.begin(batch, Heading(tenant, "ann", key, None, ""))
        both = [write(number + 1000, tenant), write(number + 2000, "ba"[number % 2])]
        await asyncio.gather(append(database, both), append(database, both), store.delete(key))
        if number % 10 == 0:
            await delete_old(database, 10**9, audit_retention=FOR_EVER)
            await database.run(partial(audit.erase_user, tenant=tenant, user="bo"))
            assert await faults(database, tenant) == []

    async with open_store(settings, serving=False) as one, open_store(settings, serving=False) as other:
        for start in range(0, 60, 20):
            await asyncio.gather(*(work((one, other)[it % 4 // 2], it) for it in range(start, start + 20)))
        assert [await faults(one, tenant) for tenant in "ab"] == [[], []]
        assert len(await latest(one, Selection(kind="write"), 1000)) == 180


async def test_an_older_store_gets_records_of_what_it_knows(settings, monkeypatch):
    ids = [f"call_{number:032x}" for number in range(6)]
    sent, deleted, denied, expired, read, invalid = (write(n, call=it, approver=None) for n, it in enumerate(ids))
    rows = [
        sent._replace(approver="bo"),
        deleted._replace(input=None, output=None),
        denied._replace(tool="close", outcome="denied", approver="bo"),
        expired._replace(tool="close", outcome="expired"),
        read._replace(tool="get"),
        invalid._replace(outcome="invalid"),
    ]
    decided = '{"call":{"writes":true,"decision":{"approved":true,"by":"bo","via":"chat","reason":"Fine"}}}'

    def fill(transaction):
        transaction.change(
            "INSERT INTO conversations VALUES ('k', 't', 'ann', 'c', NULL, '', 'idle', 1, 1, '', NULL, 0)"
        )
        event = f'{{"call":"{sent.call}","intent":{{"digest":"d","at":1}},"type":"sending"}}'
        transaction.change("INSERT INTO events VALUES ('k', 1, 1, ?)", event)
        insert(transaction, "approvals", ("call", "conversation", "tenant", "data"), [(sent.call, "k", "t", decided)])
        insert(transaction, "executions", Execution._fields[:20], [row[:20] for row in rows])

    with monkeypatch.context() as older:
        older.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:3])
        async with open_store(settings, serving=False) as database:
            await database.run(fill)
    async with open_store(settings, serving=False) as database:
        assert await select(database, "SELECT kind, outcome, reason FROM executions WHERE seq > 0 ORDER BY seq") == [
            *[("decision", "approved", "Fine"), ("write", "done", "Fine"), ("write", "done", None)],
            *[(kind, outcome, None) for outcome in ("denied", "expired") for kind in ("decision", "write")],
        ]
        assert len(await everything(database)) == 9 and await faults(database) == []
