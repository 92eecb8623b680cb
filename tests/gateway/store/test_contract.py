"""What the gateway relies on, from each kind of store."""

import asyncio
import time

import pytest

from gateway.app.settings_file import load_settings
from gateway.auth.callers import LOCAL
from gateway.domain.calls import Call, Result, Scope
from gateway.domain.trace import new_trace
from gateway.settings.base import SettingsError
from gateway.store.approvals import ApprovalRow
from gateway.store.browser_tokens import BrowserTokens
from gateway.store.changes import ChangeLog, recent_changes
from gateway.store.conversations import Batch, Conflict, ConversationStore, EventRow, Heading, RequestRow
from gateway.store.executions import Selection, common_errors, execution
from gateway.store.opening import open_store
from gateway.store.retention import delete_old
from gateway.store.schema import MIGRATIONS
from tests.support.executions import find_executions

HEADING = Heading("租户", "u", "c", "default", "100% 'quoted' ?")


@pytest.fixture
def settings(store_settings, tmp_path):
    return load_settings({"data_dir": str(tmp_path), **store_settings})


@pytest.fixture
async def database(settings):
    async with open_store(settings, serving=True) as opened:
        yield opened


@pytest.fixture
def store(database):
    return ConversationStore(database)


def batch(seq, lease="a", at_rest=False, key="k", **more):
    return Batch(key, lease, "idle" if at_rest else "calling", at_rest, [EventRow(seq, 1.5, f"事件 {seq}")], **more)


def row(number, result):
    return execution(
        Call(f"call{number}", "pay", {"to": "\x00"}, result=result), Scope(LOCAL, "chat", new_trace()), "k"
    )


async def test_events_come_back_after_the_latest_usable_snapshot(store):
    await store.begin(batch(1), HEADING)
    await store.append(batch(2, snapshot=(1, "state")))
    await store.append(batch(3))
    assert await store.load("k", 1) == ("state", [(3, 1.5, "事件 3")])
    assert [len((await store.load("k", *asked))[1]) for asked in ((2,), (1, 1))] == [3, 1]
    assert (await store.events("k", 3), await store.events("other", 0)) == ([], None)
    assert [summary.title for summary in await store.of_user("租户", "u", None, float("inf"), 5)] == [HEADING.title]
    assert await store.of_user("租户", "v", None, float("inf"), 5) == []


@pytest.mark.parametrize("seq", [1, 2])
async def test_of_many_who_begin_at_once_one_succeeds(store, seq):
    if seq == 2:
        await store.begin(batch(1, at_rest=True), HEADING)
    tries = [store.begin(batch(seq, lease=str(number), at_rest=True), HEADING) for number in range(8)]
    assert sorted(map(repr, await asyncio.gather(*tries, return_exceptions=True))) == ["Conflict()"] * 7 + ["None"]


async def test_a_running_conversation_cannot_be_begun_or_deleted(store):
    await store.begin(batch(1), HEADING)
    with pytest.raises(Conflict):
        await store.begin(batch(2, lease="b"), HEADING)
    assert not await store.delete("k")


async def test_a_repeated_append_is_harmless(store):
    await store.begin(batch(1), HEADING)
    for _ in range(2):
        await store.append(batch(2, at_rest=True))
    assert len(await store.events("k", 0)) == 2


@pytest.mark.parametrize("count", [2, 30])
@pytest.mark.parametrize("has_intent", [False, True])
async def test_a_batch_is_stored_whole_or_not_at_all(store, count, has_intent):
    await store.begin(batch(1), HEADING)
    events, read = [EventRow(seq, 1.5, "event") for seq in range(2, 2 + count)], row(1, Result("done"))

    def holding(lease, rows):
        return Batch("k", lease, "calling", False, rows, executions=[read], has_intent=has_intent)

    with pytest.raises(Conflict):
        await store.append(holding("another", events))
    with pytest.raises(Exception, match=r"(?i)null"):
        await store.append(holding("a", [*events[:-1], events[-1]._replace(data=None)]))
    assert (await store.events("k", 1), await store.key_of_call(read.call)) == ([], None)
    await store.append(holding("a", events))
    assert (await store.events("k", 1), await store.key_of_call(read.call)) == (events, "k")


async def test_a_lease_is_taken_over_once_and_its_old_holder_is_shut_out(store):
    await store.begin(batch(1), HEADING)
    assert await store.lapsed(9) == [] and await store.renew([("k", "a")]) == {"k": False}
    await store.release([("k", "a")])
    lapsed = await store.lapsed(9)
    claims = await asyncio.gather(*(store.claim(lease, lapsed) for lease in "bcde"))
    assert sorted(claims) == [[], [], [], [("k", False)]]
    with pytest.raises(Conflict):
        await store.append(batch(2))
    assert await store.renew([("k", "a")]) == {}


async def test_a_cancellation_reaches_the_holder_and_its_successor(store):
    await store.begin(batch(1), HEADING)
    await store.ask_to_cancel("k")
    assert await store.renew([("k", "a")]) == {"k": True}
    await store.release([("k", "a")])
    assert await store.claim("b", await store.lapsed(9)) == [("k", True)]


async def test_a_lease_that_its_holder_renews_after_it_lapsed_is_not_taken(store):
    await store.begin(batch(1), HEADING)
    await store.release([("k", "a")])
    lapsed = await store.lapsed(9)
    assert await store.renew([("k", "a")]) == {"k": False}
    assert (len(lapsed), await store.claim("b", lapsed)) == (1, [])


async def test_a_used_request_key_undoes_the_whole_beginning(store):
    await store.begin(batch(1), HEADING, RequestRow("r", "k", 0, "d"))
    with pytest.raises(Conflict):
        await store.begin(batch(1, key="second"), HEADING, RequestRow("r", "second", 0, "d"))
    assert (await store.request("r"), await store.events("second", 0)) == (("r", "k", 0, "d"), None)


async def test_approvals_are_found_while_they_wait_and_when_they_expire(store):
    waiting, expired = (
        ApprovalRow("w", "k", "t", "u", time.time() + 60, "{}"),
        ApprovalRow("e", "k", "t", None, 1.0, "{}"),
    )
    await store.begin(batch(1, approvals={"w": waiting, "e": expired}), HEADING)
    assert [
        await store.approvals.page(*who, True, None, 9) for who in (("t", "u"), ("t", None), ("t", "v"), ("x", "u"))
    ] == [
        [waiting],
        [waiting],
        [],
        [],
    ]
    assert await store.approvals.expired_conversations() == ["k"]
    await store.append(batch(2, approvals={it.call: it._replace(waits_until=None) for it in (waiting, expired)}))
    assert (await store.approvals.page("t", None, True, None, 9), await store.approvals.expired_conversations()) == (
        [],
        [],
    )


async def test_like_failures_are_grouped(store, database):
    details = ["No order 1", "No order 22", "Shipped"]
    rows = [row(number, Result("failed", 404, {"detail": detail})) for number, detail in enumerate(details)]
    await store.begin(batch(1, executions=[*rows, row(9, Result("done", 200, "x" * 5000))]), HEADING)
    assert [error.times for error in await common_errors(database, Selection())] == [2, 1]
    [done] = await find_executions(database, {"outcome": "done"}, 0, 9)
    assert (done.output_cut, len(done.output)) == (1, 4096)


async def test_deleting_leaves_only_a_bare_audit_row(store, database):
    more = {"snapshot": (1, "s"), "approvals": {"w": ApprovalRow("w", "k", "t", None, None, "{}")}}
    await store.begin(batch(1, at_rest=True, executions=[row(1, Result("done", 200, "out"))], **more), HEADING)
    assert await store.delete("k")
    assert (await store.load("k", 1), await store.approvals.of_calls(["w"])) == ((None, []), [])
    [left] = await find_executions(database, {}, 0, 9)
    assert (left.tool, left.input, left.output) == ("pay", None, None)


async def test_retention_spares_what_is_new_or_running(store, database):
    await store.begin(batch(1, at_rest=True, executions=[row(1, Result("done"))]), HEADING)
    await store.begin(batch(1, key="running"), HEADING)
    await BrowserTokens(database).add("digest", "caller", 60)
    await delete_old(database, 60)
    assert await store.events("k", 0)
    await delete_old(database, 1e-6)
    assert (await store.events("k", 0), await find_executions(database, {}, 0, 9)) == (None, [])
    assert await store.events("running", 0) and await BrowserTokens(database).find("digest") == "caller"


async def test_only_real_changes_are_recorded(database):
    log = ChangeLog(database)
    for prompt in "aaba":
        log.note("prompt", "default", "toolway.yaml", prompt)
    await log.flush()
    assert [change.detail for change in await recent_changes(database, 0, 9)] == ['"a"', '"b"', '"a"']


async def test_processes_that_start_together_migrate_once_and_refuse_a_newer_format(settings):
    async def versions():
        async with open_store(settings, serving=False) as database:
            return await database.run(lambda transaction: transaction.rows("SELECT * FROM schema_version"))

    assert (
        await asyncio.gather(*(versions() for _ in range(4)))
        == [[(number + 1,) for number in range(len(MIGRATIONS))]] * 4
    )
    async with open_store(settings, serving=False) as database:
        await database.run(lambda transaction: transaction.change("INSERT INTO schema_version VALUES (99)"))
    with pytest.raises(SettingsError, match="format 99"):
        await versions()
