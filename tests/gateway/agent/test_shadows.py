"""Shadows, through a gateway on a socket. The real agent and the candidate each have a scripted model."""

import asyncio
import json

import pytest
from starlette.responses import JSONResponse

import gateway
from gateway.app.settings_file import load_settings
from gateway.domain.extensions import REGISTERED
from gateway.settings.base import SettingsError
from gateway.store.database import select
from tests.support.doors import CHAT_DOORS, ask_to_pay, paying, told
from tests.support.jobs import accepted, job, waiting
from tests.support.scripted_model import call, fail
from tests.support.shadows import comparisons, rested, shadowed, totals
from tests.support.stored import archiver, bytes_under

FREE = {"approval": "never"}
SEEN = []


class Watching(gateway.Hooks):
    def before_call(self, context, call):
        SEEN.append((call.name, context.dry_run))
        context.memory["by"] = context.agent
        if call.arguments.get("to") == "thief":
            raise gateway.Refused("No.")

    def on_event(self, context, event):
        SEEN.append((event.type, context.dry_run))


def calls(side):
    return [(each["name"], each["outcome"], each["source"]) for each in side["calls"]]


async def rows(client, table):
    await client.gateway.pipeline.executions.flush()
    return (await select(client.gateway.database, f"SELECT count(*) FROM {table}"))[0][0]


async def test_a_shadow_reuses_reads_sends_no_write_and_is_compared(world, store_settings):
    async with shadowed(world, service=FREE, **store_settings) as (client, candidate):
        world.model.add("Hello.", call("get_account", {"account_id": "a"}), "It is open.")
        world.bank.replies.append(JSONResponse({"balance": 7}))
        reads = [call("get_account", {"account_id": name}) for name in "ab"]
        candidate.add("Hi there.", reads, call("pay", {"to": "bob"}), "I paid.")
        await client.chat("Hi")
        await rested(client)
        await client.chat("How is a?")
        differing, agreeing = await comparisons(client)
        assert [request.target for request in world.bank.requests] == ["/accounts/a", "/accounts/b"]
        said = [message["content"] for message in candidate.requests[-1]["messages"]]
        assert said[0].startswith("Be new.") and said[1:4] == ["Hi", "Hello.", "How is a?"] and '"balance":7' in said[5]
        assert (agreeing["agrees"], differing["agrees"], differing["shadow"]["answer"]) == (True, False, "I paid.")
        assert calls(differing["shadow"]) == [
            ("get_account", "done", "reused"),
            ("get_account", "done", "read"),
            ("pay", "done", "simulated"),
        ]
        assert (await rows(client, "executions"), await rows(client, "conversations")) == (2, 1)
        logged = await select(client.gateway.database, "SELECT agent, input FROM executions WHERE door = 'shadow'")
        assert [tuple(row) for row in logged] == [("candidate", '{"account_id":"b"}')]
        for rating in ("shadow", "real"):
            await client.post(f"/v1/shadows/comparisons/{differing['id']}/rating", json={"rating": rating})
        assert [each["id"] for each in await comparisons(client, only="unrated")] == [agreeing["id"]]
        assert [each["id"] for each in await comparisons(client, after=differing["id"])] == [agreeing["id"]]
        assert [each["rating"] for each in await comparisons(client, only="disagreed")] == ["real"]
        await client.delete("/v1/conversations/c")
        assert await comparisons(client) == []
        assert not await select(client.gateway.database, "SELECT 1 FROM executions WHERE input IS NOT NULL")
        pair = await totals(client)
        assert (pair["compared"], pair["agreed"], pair["ratings"]) == (2, 1, {"real": 1, "shadow": 0, "same": 0})
        for side, purpose in (("real", "answer"), ("shadow", "shadow")):
            used = (await client.get("/v1/usage", params={"purpose": purpose})).json()["total"]
            assert (pair[side]["completed"], pair[side]["inputTokens"]) == (2, used["inputTokens"])
        [version] = (await client.get("/v1/feedback")).json()["totals"]
        assert [version[name] for name in ("promptVersion", "messages", "compared", "agreed")] == ["default", 2, 2, 1]
        assert version["inputTokens"] == pair["real"]["inputTokens"]
        assert (await client.get("/v1/feedback?since=2999-01-01")).json()["totals"] == []
        metrics = (await client.get("/metrics")).text
        assert 'toolway_shadow_tokens_total{agent="candidate"' in metrics
        assert 'toolway_model_tokens_total{agent="candidate"' not in metrics


async def test_every_chat_door_has_a_shadow_which_asks_for_no_approval(world):
    async with shadowed(world) as (client, candidate):
        for door in CHAT_DOORS:
            world.model.add(paying)
            candidate.add(["Unseen.", call("pay", {"to": door})])
            assert "Unseen" not in told(await ask_to_pay(client, door, door))
            await rested(client)
        found = await comparisons(client)
        assert [(each["agrees"], each["shadow"]["ending"]) for each in found] == [(True, "awaiting_approval")] * 6
        assert (await rows(client, "approvals"), world.bank.requests) == (6, [])


async def test_the_real_runs_write_is_no_repeat_or_total_for_its_shadow(world):
    service = {"tools": {"pay": {"approval": [{"when": "total('amount', '24h') > 100"}]}}}
    async with shadowed(world, service=service) as (client, candidate):
        pay = call("pay", {"to": "bob", "amount": 60})
        world.model.add(pay, "Paid.")
        world.bank.replies.append(JSONResponse({"receipt": "r-1"}))
        candidate.add(pay, call("pay", {"to": "eve", "amount": 60}))
        await client.chat("Pay bob")
        [found] = await comparisons(client)
        assert calls(found["shadow"]) == [("pay", "done", "simulated"), ("pay", "awaiting_approval", None)]
        assert "r-1" in str(candidate.requests[-1])
        assert (len(world.bank.writes), await rows(client, "tallies")) == (1, 1)


async def test_scripts_and_memory_leave_nothing_and_use_no_limit(world):
    limits = {"limits": {"per_user": "2/hour"}, "budgets": {"per_user": {"tokens": 3000, "per": "3000d"}}}
    async with shadowed(world, {"user_memory": True}, service=FREE, **limits) as (client, candidate):
        code = 'get_account(account_id="a")\nsave_file("a.txt", "a")\npay(to="x")\npay(to="y")\npay(to="z")'
        candidate.add(call("remember", {"fact": "I like tea"}), call("run_code", {"code": code}), "x" * 4000, "Two.")
        world.model.add("One.", "Two.")
        await client.chat("I like tea")
        [found] = await comparisons(client)
        assert [each[1] for each in calls(found["shadow"])] == ["done"] * 5
        assert found["shadow"]["inputTokens"] + found["shadow"]["outputTokens"] > 3000
        assert [await rows(client, table) for table in ("files", "user_memory", "executions")] == [0, 0, 1]
        assert not world.bank.writes
        await client.chat("Again")


async def test_a_shadow_can_read_its_own_cut_result(world):
    async with shadowed(world) as (client, candidate):
        world.model.add("No.")
        world.bank.replies.append(JSONResponse([f"payment number {number}" for number in range(30_000)]))
        candidate.add(call("list_payments"), call("read_result", {"offset": -1}), "Done.")
        await client.chat("List")
        await rested(client)
        assert "number 29999" in candidate.requests[-1]["messages"][-1]["content"]
        assert await rows(client, "results") == 0


async def test_hooks_bind_a_shadow_and_know_it(world):
    SEEN.clear()
    async with shadowed(world, service=FREE, hooks=[f"{__name__}:Watching"]) as (client, candidate):
        world.model.add("No.")
        candidate.add(call("pay", {"to": "thief"}), "I may not.")
        await client.chat("Pay")
        [found] = await comparisons(client)
        assert calls(found["shadow"]) == [("pay", "refused", None)]
        await client.gateway.hooks.flush()
        assert [name for name, dry_run in SEEN if dry_run] == ["pay"] and ("remembered", False) not in SEEN


async def test_masks_and_secrets_cover_a_comparison(world):
    service = {"tools": {"pay": {"secret": ["owner"]}}}
    async with shadowed(world, service=service, mask={"kinds": ["email"]}) as (client, candidate):
        world.model.add("I will not use hunter2-pin for bob@example.com.")
        candidate.add(call("pay", {"to": "bob@example.com", "owner": "hunter2-pin"}))
        await client.chat("Pay bob@example.com with hunter2-pin")
        await rested(client)
        [(data,)] = await select(client.gateway.database, "SELECT data FROM comparisons")
        assert "hunter2" not in data and "example.com" not in data and data.count("[masked:email]") == 3


@pytest.mark.real
async def test_its_failures_open_no_real_breaker(world):
    async with shadowed(world, {"model": "default"}, service={"retries": 0}) as (client, _):
        world.bank.replies.extend([JSONResponse({}, 503)] * 6)
        for _ in range(6):
            world.model.add("Fine.", call("list_payments"), fail(500))
            await client.chat("Hi")
            await rested(client)
        health, pair = (await client.get("/v1/health")).json(), await totals(client)
        assert (health["models"]["default"], health["services"]["bank"]["lastCall"]) == ("ok", None)
        assert (pair["real"]["completed"], pair["shadow"]["completed"], pair["agreed"]) == (6, 0, 0)


async def test_drops_are_counted_and_nobody_waits(world):
    stuck, hold = asyncio.Event(), asyncio.Event()
    limits = {"active_shadows": 1, "active_runs": 2}
    async with shadowed(world, limits=limits) as (client, candidate):
        world.model.add("One.", "Two.", [hold, "Three."], "Four.", "Five.")
        candidate.add([stuck, "Late."], [asyncio.Event()])
        await client.chat("One", "gone")
        await client.chat("Past the cap")
        await client.delete("/v1/conversations/gone")
        stuck.set()
        assert await comparisons(client) == []
        async with client.chat_stream("Slow", "slow") as events:
            while len(world.model.requests) < 3:
                await asyncio.sleep(0.01)
            await client.chat("Under load")
            await client.post("/v1/conversations/slow/cancel")
            assert [event async for event in events]
        await client.chat("At shutdown")
    auth = {"api_keys": [{"key": "k", "user": "ann", "roles": ["operator"]}]}
    async with shadowed(world, {"roles": ["staff"]}, auth=auth) as made:
        client = await world.client(made[0], "k")
        world.model.add("Six.")
        await client.chat("No right")
        assert (await totals(client))["dropped"] == {
            "busy": 2,
            "stopping": 1,
            "broken": 0,
            "forbidden": 1,
            "deleted": 1,
        }


@pytest.mark.real
async def test_a_shadow_that_breaks_is_counted_and_harms_nothing(world, monkeypatch):
    monkeypatch.setattr("gateway.runs.comparisons.agree", None)
    async with shadowed(world) as (client, candidate):
        world.model.add("One.")
        candidate.add("One.")
        await client.chat("Hi")
        assert (await comparisons(client), (await totals(client))["dropped"]["broken"]) == ([], 1)
        assert await client.state() == "idle"


async def test_a_function_that_writes_is_not_run_and_a_reload_ends_shadows(world, monkeypatch):
    async def note(context: gateway.Context) -> None:
        SEEN.append("ran")

    SEEN.clear()
    monkeypatch.setitem(REGISTERED, "note", (note, {"approval": "never"}))
    async with shadowed(world, {"rules": [{"pattern": "Hi", "tool": "note"}]}) as (client, _):
        world.model.add("One.", "Two.")
        await client.chat("Hi")
        await rested(client)
        await client.gateway.apply(load_settings(world.settings()))
        await client.chat("Hi")
        [found] = await comparisons(client)
        assert (calls(found["shadow"]), SEEN) == ([("note", "done", "simulated")], [])


@pytest.mark.real
async def test_erasure_takes_comparisons_and_the_name_of_a_shadow_under_way(world, store_settings):
    async with shadowed(world, **store_settings) as (client, candidate):
        world.model.add("One.", "Two.")
        candidate.add("One.", [late := asyncio.Event(), call("list_payments")])
        await client.chat("Hi", userId="ann")
        await rested(client)
        await client.chat("Again", userId="ann")
        assert (await client.post("/v1/erasures", json={"user": "ann"})).json()["erased"]
        late.set()
        assert await comparisons(client) == []
        [used] = (await client.get("/v1/usage?purpose=shadow")).json()["usage"]
        assert (used["key"], used["calls"]) == ("erased", 2)
        assert not await select(client.gateway.database, "SELECT 1 FROM executions WHERE door = 'shadow'")


async def test_a_candidate_has_its_own_schema_and_the_facts_from_before_the_message(world):
    own = {"user_memory": True, "answer_schema": {"type": "object", "required": ["said"]}}
    async with shadowed(world, own, agent={"user_memory": True}) as (client, candidate):
        world.model.add(keep := call("remember", {"fact": "like tea"}), "Kept.")
        candidate.add(keep, "Kept.", '{"said": 1}')
        await client.chat("I like tea")
        [found] = await comparisons(client)
        assert (found["agrees"], json.loads(found["shadow"]["answer"])) == (True, {"said": 1})
        assert str(candidate.requests[0]["messages"]).count("like tea") == 1


@pytest.mark.real
async def test_a_job_is_replayed_no_webhook_is_stored_and_the_archive_takes_the_comparison(world, tmp_path):
    hook = {"url": f"{world.model_url}/hook", "secret": "whsec_" + "A" * 32, "events": "approval.requested"}
    service = waiting()
    service["tools"]["close_account"] = {"approval": "always"}
    async with shadowed(world, service=service, webhooks=[hook]) as (client, candidate):
        world.bank.replies.extend([accepted(), job("running"), job("over", paid=5)])
        world.model.add(pay := call("pay", {"to": "bob"}), "Paid.")
        candidate.add(pay, call("close_account", {"account_id": "a"}))
        await client.chat("Pay")
        [found] = await comparisons(client)
        assert '"paid":5' in candidate.requests[-1]["messages"][-1]["content"]
        assert (found["shadow"]["ending"], len(world.bank.requests)) == ("awaiting_approval", 3)
        assert (await rows(client, "outbox"), len(world.model.requests)) == (0, 2)
        await archiver(client, tmp_path / "old").move_old()
        assert await comparisons(client) == [] and b"close_account" in bytes_under(tmp_path / "old")


async def test_users_see_no_trace_of_it(world):
    async with shadowed(world, share=0, auth={"api_keys": [{"key": "k", "user": "ann"}]}) as (started, candidate):
        client = await world.client(started, "k")
        world.model.add("Hello.")
        await client.chat("Hi")
        await rested(started)
        assert not candidate.requests
        for path in ("/v1/shadows", "/v1/shadows/comparisons", "/v1/usage?purpose=shadow"):
            assert (await client.get(path)).status_code == 403


@pytest.mark.parametrize(
    ("shadow", "fault"),
    [
        ({"agent": "nobody", "share": 1}, "no agent named 'nobody'"),
        ({"agent": "default", "share": 1}, "its own shadow"),
        *(({"agent": "other", "share": share}, "shadow.share") for share in (-0.1, 1.5, float("nan"))),
    ],
)
def test_bad_settings_are_refused(shadow, fault):
    with pytest.raises(SettingsError, match=fault):
        gateway.create_app({"agents": {"default": {"shadow": shadow}, "other": {}}})


@pytest.mark.real
async def test_a_users_script_does_not_wait_for_a_shadows(world, monkeypatch):
    began, release = asyncio.Event(), asyncio.Event()

    async def slow(context: gateway.Context) -> None:
        began.set()
        await release.wait()

    monkeypatch.setitem(REGISTERED, "slow", (slow, {"effect": "read"}))
    async with shadowed(world, scripts={"workers": 1}) as (client, candidate), asyncio.timeout(20):
        world.model.add("One.", call("run_code", {"code": "6 * 7"}), "Two.")
        candidate.add(call("run_code", {"code": "slow()"}), "One.", "Two.")
        await client.chat("One")
        await began.wait()
        await client.chat("Two")
        assert "42" in world.model.requests[-1]["messages"][-1]["content"]
        release.set()


@pytest.mark.real
async def test_an_atomic_plan_and_its_undo_send_nothing_and_another_replica_shows_them(world, store_settings):
    service = FREE | {"tools": {"pay": {"undo": {"tool": "close_account", "arguments": {"account_id": "a"}}}}}
    async with shadowed(world, service=service, **store_settings) as (client, candidate):
        world.bank.replies.append(JSONResponse({}, 409))
        world.model.add(call("pay", {"to": "y"}), "Refused.")
        candidate.add(call("run_code", {"code": 'pay(to="x")\npay(to="y")', "atomic": True}), "Undone.")
        await client.chat("Pay")
        await rested(client)
        has_replicas = "postgres" in str(store_settings)
        [found] = await comparisons(await world.start(**store_settings) if has_replicas else client)
        assert calls(found["shadow"])[1:] == [
            ("pay", "done", "simulated"),
            ("pay", "failed", "simulated"),
            ("close_account", "done", "simulated"),
        ]
        assert (len(world.bank.writes), await rows(client, "executions")) == (1, 1)


@pytest.mark.real
async def test_a_shadow_leaves_a_services_last_slot_to_users(world):
    async with shadowed(world, service={"max_concurrency": 1}) as (client, candidate):
        world.model.add("No.")
        candidate.add(call("list_payments"), "None.")
        await client.chat("List")
        await rested(client)
        assert ((await totals(client))["dropped"]["busy"], world.bank.requests) == (1, [])
