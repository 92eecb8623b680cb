"""The audit as operators meet it, by route and by command. The model is scripted."""

import asyncio
import csv
import io
import json
from functools import partial

import httpx
import pytest
from starlette.responses import JSONResponse
from typer.testing import CliRunner

import gateway
from gateway.cli.commands import app
from gateway.store import audit, executions
from gateway.store.database import StoreUnavailable, change
from gateway.store.executions import Execution
from tests.support.scripted_model import call

KEYS = [
    {"key": "shop", "user": "backend", "tenant": "a", "act_for_users": True, "approve": True},
    {"key": "a", "user": "op", "tenant": "a", "roles": ["operator"], "approve": True},
    {"key": "all", "user": "root", "tenant": "c", "roles": ["operator"], "tenants": ["a", "b"]},
]


async def rows(client, **query):
    response = await client.get("/v1/log", params=query)
    assert response.status_code == 200, response.text
    return response.json()["rows"][::-1]


async def command(world, store_settings, *arguments):
    (file := world.folder / "toolway.yaml").write_text(json.dumps({"data_dir": "data", **store_settings}))
    return await asyncio.to_thread(CliRunner().invoke, app, ["log", "--config", str(file), *arguments])


async def add(client, *changes):
    plain = Execution("", 1000, "trace", "a", "ann", tool="pay", outcome="done", kind="write")
    made = [plain._replace(call=f"w{number:04}", **each) for number, each in enumerate(changes)]
    await client.gateway.database.run(partial(audit.append, rows=made))


@pytest.mark.parametrize("keep", [False, True])
async def test_records_outlive_their_conversation(world, store_settings, keep):
    started = await world.start(auth={"api_keys": KEYS}, audit={"keep_arguments": keep}, **store_settings)
    shop, operator = await world.client(started, "shop"), await world.client(started, "a")
    world.model.add(call("pay", {"to": "李"}), "Paid", call("pay", {"to": "x"}), "Not paid")
    for approved in (True, False):
        await shop.decide(await shop.chat("Pay", userId="ann"), approved, reason="Checked", userId="ann")
    assert (await shop.delete("/v1/conversations/c?userId=ann")).status_code == 204
    *records, removal = sorted(await rows(operator), key=lambda row: row["seq"])
    told = [(row["kind"], row["outcome"]) for row in (*records, removal)]
    assert told[:2] == [("decision", "approved"), ("write", "done")]
    assert told[2:] == [("decision", "denied"), ("write", "denied"), ("removal", "deleted")]
    assert {(row["key"], row["user"], row["agent"], row["approver"], row["output"]) for row in records} == {
        ("backend", "ann", "default", "ann", None)
    }
    assert records[0]["parent"] == records[1]["call"]
    assert (records[1]["input"], records[1]["reason"]) == (('{"to":"李"}', "Checked") if keep else (None, None))
    assert (await command(world, store_settings, "--verify")).exit_code == 0


async def test_expiries_nested_writes_plans_and_undos_are_records(world):
    @gateway.tool(approval="never")
    def settle(context: gateway.Context) -> None:
        context.call("get_account", account_id="1")
        context.call("pay", {"to": "x"})

    undo = {"tool": "close_account", "arguments": {"account_id": "{{ to }}"}}
    tools = {"pay": {"approval": "never", "undo": undo}, "close_account": {"approval": "never"}}
    client = await world.start(service={"tools": tools}, approval_expiry=0.01)
    await client.tool("settle")
    inner, outer = await rows(client, kind="audit")
    assert (inner["tool"], inner["parent"], outer["tool"]) == ("pay", outer["call"], "settle")
    world.bank.replies += [None, JSONResponse({}, 400)]
    steps = [{"tool": "pay", "arguments": {"to": to}} for to in "ab"]
    await client.post("/v1/plans", json={"steps": steps, "atomic": True})
    done, failed, undone = (await rows(client, kind="audit"))[2:]
    assert (failed["outcome"], undone["parent"]) == ("failed", done["call"]) and done["plan"] == failed["plan"]
    await client.tool("edit_account", account_id="1")
    await asyncio.sleep(0.02)
    await client.gateway.approvals.expire()
    assert [(row["tool"], row["outcome"]) for row in await rows(client, kind="decision")] == [
        ("edit_account", "expired")
    ]


async def test_an_erased_approver_is_named_by_no_step_of_a_plan_that_they_denied(world):
    client = await world.start(service={"tools": {"close_account": {"approval": "never"}}})
    steps = [{"tool": "pay", "arguments": {"to": "x"}}, {"tool": "close_account", "arguments": {"account_id": "1"}}]
    plan = (await client.post("/v1/plans?userId=zelda", json={"steps": steps})).json()["planId"]
    assert (await client.decide(plan, False, userId="zelda")).status_code == 200
    database = client.gateway.database
    assert "zelda" in (await rows(client, outcome="withdrawn"))[0]["error"]
    # The requester would take the rows with them, so another stands in. That breaks the chain, but not the erasure.
    await change(database, "UPDATE executions SET caller = 'ann'")
    while await database.run(partial(audit.erase_user, tenant="default", user="zelda")):
        pass
    assert "zelda" not in (await client.get("/v1/log/export")).text


async def test_verify_names_a_changed_record_and_checks_kept_heads(world):
    log = partial(command, world, {})
    await add(client := await world.start(), {}, {}, {"tenant": '租 "户"'})
    files = [world.folder / name for name in ("heads.txt", "heads.jsonl")]
    for file, form in zip(files, ([], ["--json"]), strict=True):
        file.write_text((await log("--verify", *form)).stdout, "utf-8-sig", newline="\r\n")
        assert (await log("--verify", "--against", str(file))).exit_code == 0
    for table in ("executions", "chains"):
        await change(client.gateway.database, f"DELETE FROM {table} WHERE tenant != 'a'")
    assert (await log("--verify")).exit_code == 0
    for file in files:
        ran = await log("--verify", "--against", str(file))
        assert ran.exit_code == 1 and '户\\"": the head that was kept at record 1 is not in the chain' in ran.stdout
    await change(client.gateway.database, "UPDATE executions SET outcome = 'failed' WHERE seq = 2")
    ran = await log("--verify")
    assert ran.exit_code == 1 and "record 2 (w0001) was changed" in ran.stdout
    assert "has no head" in str((await log("--verify", "--against", str(world.folder / "toolway.yaml"))).exception)


async def test_operators_page_through_their_own_tenants_only(world, store_settings):
    started = await world.start(auth={"api_keys": KEYS}, **store_settings)
    shop, one, several = [await world.client(started, key["key"]) for key in KEYS]
    failure = {"outcome": "failed", "fingerprint": "f"}
    await add(started, *[{}] * 260, *[failure] * 3, {"tenant": "b", "at": 2000, **failure}, {"tenant": "z", **failure})
    seen, query = [], {"limit": 100}
    for _ in range(3):
        page = (await one.get("/v1/log", params=query)).json()
        seen, query["after"] = seen + [row["call"] for row in page["rows"]], page.get("next")
    assert seen[::-1] == [f"w{number:04}" for number in range(263)] and query["after"] is None
    exported = (await one.get("/v1/log/export")).text
    assert [json.loads(line)["call"] for line in exported.splitlines()] == seen[::-1]
    assert (await command(world, store_settings, "--export", "jsonl", "--tenant", "a")).stdout == exported
    assert (await one.get("/v1/log/export?limit=2")).text.splitlines() == exported.splitlines()[-2:]
    assert [row["tenant"] for row in await rows(several, since="1970-01-01T08:20 08:00")] == ["b"]
    assert [row["tenant"] for row in await rows(several, outcome="failed", until="1970-01-01T00:20")] == ["a"] * 3
    for client, query, times, more in ((one, "", 3, False), (several, "", 4, False), (several, "?among=2", 2, True)):
        found = (await client.get(f"/v1/log/errors{query}")).json()
        assert ([each["times"] for each in found["errors"]], found["more"]) == ([times], more)
    for path in ("/v1/log", "/v1/log/errors", "/v1/log/export"):
        assert [(await it.get(f"{path}?tenant={name}")).status_code for it, name in ((shop, "a"), (one, "b"))] == [
            403
        ] * 2
        for query in ("since=soon", "tool=%00", "limit=0", "kind=x", "after=x", "until=nan"):
            assert (await one.get(f"{path}?{query}")).status_code == 422, query


async def test_no_cell_of_a_csv_is_a_formula(world):
    formulas = ["=1+1", "+1", "-1", "@A1", "\tx", "  =1", "\n=1", "\u3000＝1", "＋1", "－1", "＠A", "\u200b=1", "﹦1"]
    plain = ["张三", 'a,"b"\nc', "a=b"]
    await add(client := await world.start(), *({"caller": it} for it in (*formulas, *plain, "\r=1", "a;=1")))
    content = (await client.get("/v1/log/export?format=csv")).content
    assert content == (await command(world, {}, "--export", "csv")).stdout_bytes and content[:3] == b"\xef\xbb\xbf"
    found = list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    assert [row["caller"] for row in found] == [*(f"'{it}" for it in formulas), *plain, "'\\u000d=1", "a;'=1"]
    assert found[0]["at"] == "1970-01-01T00:16:40.000Z"


async def test_an_export_that_a_failure_cuts_does_not_look_whole(world, monkeypatch):
    await add(client := await world.start(), {})
    read = executions._page

    async def only_the_first(database, wanted, limit, past, back):
        if past:
            raise StoreUnavailable("gone")
        return await read(database, wanted, limit, past, back)

    monkeypatch.setattr(executions, "_page", only_the_first)
    with pytest.raises(httpx.RemoteProtocolError):
        await client.get("/v1/log/export")
    for form in ("jsonl", "csv"):
        ran = await command(world, {}, "--export", form)
        assert ran.exit_code == 1 and "INCOMPLETE" in ran.stdout.splitlines()[-1]


async def test_the_command_counts_more_failures_than_the_route_looks_at(world):
    await add(await world.start(), *[{"outcome": "failed", "fingerprint": "f"}] * 1001)
    assert (await command(world, {}, "--errors")).stdout.split()[0] == "1001"
