"""A job is followed to its end, or is called accepted. It is never taken for done."""

import asyncio

import pytest
from starlette.responses import JSONResponse, Response

from gateway.app.settings_file import check_settings, settings_faults
from gateway.calls import jobs
from gateway.calls.job_replies import judge_poll
from gateway.catalog.companions import void_waits
from gateway.cli.sources import read_sources
from gateway.domain.calls import Result
from gateway.settings import templates
from gateway.settings.base import SettingsError
from gateway.settings.tools import Wait
from tests.support.doors import CHAT_DOORS, DOORS, ask_to_pay, paying, told
from tests.support.executions import find_executions
from tests.support.jobs import WAIT, accepted, job, waiting
from tests.support.mcp_client import ERAS, connected
from tests.support.scripted_model import call
from tests.support.sockets import eventually

NEVER = {"approval": "never"}
PAY = call("pay", {"to": "x"})


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(jobs, "_FIRST_PAUSE_SECONDS", 0.002)


async def pay(world, client, *replies):
    world.bank.requests.clear()
    world.bank.replies.clear()
    world.bank.replies.extend(replies)
    return (await client.tool("pay", to="x")).json()


async def test_a_job_is_followed_with_no_model_turn_and_shows_its_progress(world, store_settings):
    client = await world.start(service=waiting(), limits={"per_user": "1/minute"}, **store_settings)
    world.bank.replies.extend([accepted(), job("running"), job("running"), job("over", paid=5)])
    world.model.add(PAY, "Paid")
    async with client.chat_stream("Pay") as stream:
        events = [event async for event in stream if event.name.startswith("tool_")][-5:]
    assert events[0].name == "tool_call_accepted" and "outcome" not in events[0].data
    assert events[0].data["accepted"] == {"outcome": "accepted", "status": 202, "body": {"task": 7}}
    assert [event.data["jobState"] for event in events[1:4]] == ["running", "running", "over"]
    assert (events[4].data["outcome"], events[4].data["polls"]) == ("done", 3)
    assert world.told_model() == [{"status": 200, "body": {"state": "over", "paid": 5}, "receipt": {"task": 7}}]
    assert [it.claims["target"] for it in world.bank.requests] == ["/payments"] + ["/accounts/7"] * 3
    assert len(world.model.requests) == 2


@pytest.mark.parametrize(
    ("replies", "outcome"), [([accepted()], "accepted"), ([accepted("/jobs/7"), job("failed")], "failed")]
)
async def test_later_writes_do_not_rest_on_a_job_that_has_not_succeeded(world, replies, outcome):
    client = await world.start(service=NEVER)
    world.bank.replies.extend(replies)
    world.model.add([PAY, call("close_account", {"account_id": "a"})], "So far")
    reply = await client.chat("Pay and close")
    assert [it["outcome"] for it in reply["toolCalls"]] == [outcome, "withdrawn"] and len(world.bank.writes) == 1
    assert [it["outcome"] for it in world.told_model()] == [outcome, "withdrawn"]
    assert ("not known to have finished" in reply["agentMessage"]) == (outcome == "accepted")


@pytest.mark.real
async def test_every_door_tells_an_acceptance_from_an_end(world):
    client = await world.start(service=NEVER)
    for door in DOORS:
        world.model.add(*[paying] * 6 * (door in CHAT_DOORS))
        world.bank.replies.append(accepted())
        text = told(await ask_to_pay(client, door, f"a-{door}"))
        assert ("not known to have finished" if door != "tools" else '"outcome":"accepted"') in text, door
        assert '"outcome":"done"' not in text and '"isError":true' not in text, door

        world.bank.replies.extend([accepted("/jobs/7"), job("queued"), job("failed")])
        text = told(await ask_to_pay(client, door, f"b-{door}"))
        assert ("pay did not succeed" if door.startswith("openai") else "The job failed") in text, door
        progress = {"chat-stream": '"jobState":"queued"', "ai-sdk": '"preliminary":true', "ag-ui": '"job_progress"'}
        assert (progress | {"openai-stream": "Waiting for its job"}).get(door, "") in text, door

        world.bank.replies.extend([accepted("/jobs/7"), job("succeeded")])
        text = told(await ask_to_pay(client, door, f"c-{door}"))
        assert "not known to have finished" not in text and "succeed." not in text, door
    assert len(world.bank.writes) == 3 * len(DOORS)


@pytest.mark.parametrize("era", ERAS)
async def test_an_mcp_client_hears_of_progress(world, era):
    heard = []

    async def hear(progress, total, message):
        heard.append((progress, message.split()[-1]))

    async with connected(await world.start(service=NEVER), era) as client:
        for name, arguments in (("pay", {"to": "x"}), ("list_payments", {})):
            world.bank.replies.extend([accepted("/jobs/7"), job("queued"), job("running"), job("done")])
            result = await client.call_tool(name, arguments, progress_callback=hear)
            assert result.structured_content["outcome"] == "done"
    assert heard[:2] == [(1, "queued"), (2, "running")] and heard.count((1, "queued")) == 2


async def test_at_the_timeout_the_job_is_still_running_and_the_run_has_its_time_left(world):
    client = await world.start(service=waiting(until="result.state == 'over'", timeout=0.7), agent={"timeout": 0.4})
    world.bank.replies.append(accepted())
    world.model.add(PAY, "Still going")
    [made] = (await client.chat("Pay"))["toolCalls"]
    assert (made["outcome"], made["body"]) == ("accepted", {"task": 7})
    assert made["error"] == world.told_model()[0]["error"] == "The job is still running after 0.7 s."


async def test_a_location_is_polled_signed_afresh_and_logged_apart(world):
    secret = "a-secret-of-the-service"
    client = await world.start(service=NEVER | {"auth": {"api_key": {"value": secret, "query": "key"}}})
    moved = Response(status_code=303, headers={"Location": "/accounts/7"})
    result = await pay(world, client, accepted(f"{world.bank_url}/jobs/7?key={secret}"), accepted(), moved)
    assert (result["outcome"], result["body"]) == ("done", {"served": "/accounts/7?key=[redacted]"})
    polls = world.bank.requests[1:]
    assert [it.claims["target"] for it in polls] == ["/jobs/7", "/jobs/7", "/accounts/7"]
    assert all((it.method, it.body, it.target.count(secret)) == ("GET", b"", 1) for it in polls)
    await client.gateway.pipeline.executions.flush()
    rows = await find_executions(client.gateway.database, {}, 0, 10)
    assert [row.tool for row in rows] == ["pay:job", "pay:job", "pay"]


async def test_a_location_cannot_leave_the_service_or_pass_over_a_policy(world):
    client = await world.start(service=NEVER | {"tools": {"get_account": {"hidden": True}}})
    for location, why in [(f"{world.model_url}/jobs/7", "another host"), ("/accounts/7", "a policy of its own")]:
        result = await pay(world, client, accepted(location))
        assert (result["outcome"], len(world.bank.requests)) == ("accepted", 1) and why in result["error"]


async def test_polls_outlast_an_outage_but_not_a_refusal_or_a_long_retry_after(world, monkeypatch):
    monkeypatch.setattr("gateway.calls.jobs._FIRST_PAUSE_SECONDS", 0.005)
    client = await world.start(service=waiting() | {"retries": 0})
    assert (await pay(world, client, accepted(), "drop", *[Response(None, 500)] * 4, job("over")))["outcome"] == "done"
    for replies, why in [
        ([accepted(), *[Response(None, 404)] * 4], "answered 404"),
        ([accepted(**{"Retry-After": "3600"})], "not to be polled for 3600 s"),
        ([accepted(), JSONResponse({"state": "running"}, headers={"Retry-After": "3600"})], "not to be polled"),
        ([JSONResponse({"id": 7}, 201)], "`{{ result.task }}` has no value"),
    ]:
        result = await pay(world, client, *replies)
        assert (result["outcome"], len(world.bank.requests)) == ("accepted", len(replies)) and why in result["error"]


async def test_a_services_wait_covers_its_202s_and_a_tool_can_turn_it_off(world):
    client = await world.start(service=NEVER | {"wait": WAIT, "tools": {"close_account": {"wait": False}}})
    assert (await pay(world, client, accepted(status=200)))["outcome"] == "done" and len(world.bank.requests) == 1
    assert (await pay(world, client, accepted(), job("failed")))["outcome"] == "failed"
    world.bank.replies.append(accepted("/jobs/7"))
    result = (await client.tool("close_account", account_id="a")).json()
    assert (result["outcome"], "error" in result, world.bank.requests[-1].method) == ("accepted", False, "DELETE")


async def test_neither_fields_nor_the_cache_hide_how_a_job_ended(world):
    service = waiting() | {"cache": "1h"}
    service["tools"]["get_account"] = {"fields": ["error"]}
    client = await world.start(service=service)
    result = await pay(world, client, accepted(), job("running"), job("failed", error="No funds", pin=1234))
    assert (result["outcome"], result["body"]) == ("failed", {"error": "No funds"})


async def test_a_waiting_job_holds_no_slot_and_its_end_clears_the_cache(world, monkeypatch):
    client, pause = await world.start(service=waiting() | {"max_concurrency": 1, "cache": "1h"}), asyncio.Event()
    poll = jobs.JobFollower._poll

    async def paused(*arguments):
        await pause.wait()
        return await poll(*arguments)

    monkeypatch.setattr(jobs.JobFollower, "_poll", paused)
    paid = asyncio.create_task(pay(world, client, accepted(), None, job("over")))
    await eventually(lambda: world.bank.requests)
    assert (await client.tool("list_payments")).json()["outcome"] == "done"
    pause.set()
    assert (await paid)["outcome"] == "done" and "cached" not in (await client.tool("list_payments")).json()


async def test_a_script_gets_a_reads_result_only_once_its_job_is_done(world):
    client = await world.start(service=waiting("list_payments"))
    world.bank.replies.extend([accepted(), job("running"), job("over", sum=9), accepted(), job("failed")])
    world.bank.replies.extend([accepted(), job("over", items=[1])])
    for code in ("list_payments()['sum']", "list_payments()", "all_items('list_payments')"):
        world.model.add(call("run_code", {"code": code}))
    world.model.add("Nine")
    done, failed, paged = (await client.chat("Sum"))["toolCalls"]
    assert done["body"] == 9 and "The job failed" in failed["error"] and "starts a job" in paged["error"]


async def test_a_rules_reply_waits_for_the_job(world):
    rule = {"pattern": "pay (?P<to>.+)", "tool": "pay", "reply": "Paid {{ result.paid }}"}
    client = await world.start(service=NEVER, agent={"rules": [rule], "expose": "names"})
    world.bank.replies.extend([accepted("/jobs/7"), job("done", paid=5), accepted()])
    async with client.chat_stream("pay x") as stream:
        events = [event.data async for event in stream]
    assert events[-1]["agentMessage"] == "Paid 5" and "task" not in str(events)
    assert (await client.chat("pay y"))["agentMessage"].startswith("pay was accepted.")


async def test_cancelling_leaves_an_accepted_write_accepted(world):
    client = await world.start(service=waiting())
    world.bank.replies.extend([accepted(), asyncio.Event()])
    world.model.add([PAY, call("pay", {"to": "y"})])
    chat = asyncio.create_task(client.chat("Pay"))
    await eventually(lambda: len(world.bank.requests) == 2)
    await client.post("/v1/conversations/c/cancel")
    first, second = (await chat)["toolCalls"]
    assert (first["outcome"], first["body"], second["outcome"]) == ("accepted", {"task": 7}, "withdrawn")
    assert "no longer followed" in first["error"]


async def test_a_cancel_during_a_slow_hook_does_not_put_an_accepted_write_in_doubt(world):
    client, entered = await world.start(service=waiting()), asyncio.Event()

    async def after_call(context, call, body):
        entered.set()
        await asyncio.Event().wait()

    client.gateway.hooks.hooks["after_call"].append(after_call)
    world.bank.replies.append(accepted())
    world.model.add(PAY)
    chat = asyncio.create_task(client.chat("Pay"))
    await entered.wait()
    await client.post("/v1/conversations/c/cancel")
    assert [(it["outcome"], it["body"]) for it in (await chat)["toolCalls"]] == [("accepted", None)]


@pytest.mark.parametrize("door", ["tools", "mcp"])
async def test_the_next_process_only_polls(world, store_settings, door):
    settings = {"service": waiting() | {"idempotent": True}, **store_settings}
    world.bank.replies.extend([accepted(), asyncio.Event(), job("failed")])
    async with world.running(**settings) as client:
        asked = asyncio.create_task(ask_to_pay(client, door, "x"))
        await eventually(lambda: len(world.bank.requests) == 2)
        await client.gateway.runner.drain(0)
        reply = (await asked).json()
    reply = reply["result"]["structuredContent"] if door == "mcp" else reply
    assert (reply["outcome"], reply["body"]) == ("accepted", {"task": 7})

    client = await world.start(**settings)

    async def ended():
        found = (await client.get(f"/v1/conversations/{reply['callId']}")).json()
        return found["messages"][1]["toolCalls"][0].get("outcome")

    assert await eventually(ended) == "failed"
    if door == "mcp":
        assert "The job failed" in (await ask_to_pay(client, door, "x")).text
    assert len(world.bank.writes) == 1


@pytest.mark.parametrize(
    ("body", "wait", "stage"),
    [
        ({"status": "InProgress"}, {}, "running"),
        ({"job_status": "SUCCEEDED"}, {}, "done"),
        ({"status": "success", "data": {"state": "queued"}}, {}, "running"),
        ({"status": "success", "data": {"state": "transcoding"}}, {}, "unclear"),
        ({"done": False}, {}, "running"),
        ({"done": True, "error": {"code": 3}}, {}, "failed"),
        ({"status": "transcoding"}, {}, "unclear"),
        ({"status": 2}, {}, "unclear"),
        ({"rows": []}, {}, "done"),
        ({"code": "4711", "address": {"state": "Ohio"}, "rows": [{"status": "pending"}]}, {}, "done"),
        ({"status": "completed", "errors": ["row 3"]}, {}, "done"),
        ({"completed": False}, {}, "running"),
        ({"data": {"done": False}}, {}, "running"),
        ("<job><Status>running</Status></job>", {}, "running"),
        ({"ready": True, "successful": False}, {}, "failed"),
        ({"errors": [{"title": "No"}]}, {}, "failed"),
        ({"status": "completed", "conclusion": "failure"}, {}, "failed"),
        ({"status": "success", "data": {"error": "No"}}, {}, "failed"),
        ({"code": 0, "data": {"status": 1}}, {}, "unclear"),
        ({"data": {"attributes": {"status": "pending"}}}, {}, "unclear"),
        ({"result": {"export_status": "failed"}}, {}, "unclear"),
        ({"progress": 40}, {}, "unclear"),
        ([{"status": "running"}], {}, "unclear"),
        ([{"status": "failed"}], {}, "unclear"),
        ([{"status": "succeeded"}], {}, "done"),
        ("PENDING", {}, "running"),
        ("busy\n", {}, "unclear"),
        ({"state": "canceled"}, {"until": "result.state != 'running'"}, "failed"),
        ({"phase": "x"}, {"until": "result.state != 'running'"}, "unclear"),
        ({"state": "bad"}, {"until": "result.state == 'ok'", "failed_when": "result.state == 'bad'"}, "failed"),
        ({"state": "busy"}, {"until": "result.state != 'busy'", "failed_when": "result.state != 'ok'"}, "running"),
        ({"state": "bad"}, {"until": "result.state != 'busy'", "failed_when": "result.state != 'ok'"}, "failed"),
        ({"over": True, "lost": "few"}, {"until": "result.over", "failed_when": "result.lost > 0"}, "ended"),
    ],
)
def test_where_a_reply_says_that_a_job_stands(body, wait, stage):
    assert judge_poll(Result("done", 200, body), Wait(**wait), unfinished=False).stage == stage


def test_a_whole_expression_keeps_its_type_and_a_missing_value_is_never_blank():
    values = {"result": {"id": 2**70, "tags": ["a"], "none": None}}
    arguments = {"id": "{{ result.id }}", "in": ["{{- result.tags }}"], "at": "{{ result.id }}{{ 1 }}", "n": 1}
    assert templates.fill(arguments, values) == {"id": 2**70, "in": [["a"]], "at": f"{2**70}1", "n": 1}
    for template in ("{{ result.uid }}", "jobs/{{ result.uid }}", "{{ result.none }}"):
        with pytest.raises(templates.TemplateFailed, match="has no value"):
            templates.fill(template, values)


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"tool": "get_task"}, "tools.pay.wait.tool: there is no tool 'get_task'"),
        ({"tool": "close_account"}, "close_account is a write"),
        ({"arguments": {"id": "{{ result.task }}"}}, "get_account has no argument 'id'"),
        ({"arguments": {}}, "get_account needs the argument 'account_id'"),
        ({"arguments": {"account_id": "{{ reply.task }}"}}, "it uses reply"),
        ({"until": "result.state =="}, "of the condition"),
        ({"until": "result.state | shout"}, "no filter or test 'shout'"),
        ({"until": None}, "`until` must say"),
        ({"failed_when": "result.state == 'faild'"}, "wait.failed_when: `result.state == 'faild'` can never be true"),
    ],
)
async def test_a_wait_that_cannot_work_is_reported(world, changes, fault):
    schema = {"type": "object", "properties": {"state": {"enum": ["running", "over", "failed"]}}}
    reply = world.bank.document["paths"]["/accounts/{account_id}"]["get"]["responses"]["200"]
    reply["content"] = {"application/json": {"schema": schema}}
    try:
        settings = check_settings(world.settings(service=waiting(**changes)), world.folder)
        async with read_sources(settings) as registry:
            faults = [*settings_faults(settings, registry.catalog), *void_waits(registry.catalog)]
    except SettingsError as error:
        faults = error.faults
    assert fault in "\n".join(faults)
