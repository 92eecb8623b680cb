"""`replaces` and `share`. The model is scripted."""

import copy

import pytest
from starlette.responses import JSONResponse

from gateway.app.settings_file import check_settings
from gateway.calls import jobs
from gateway.catalog.rollouts import position
from gateway.settings.base import SettingsError
from tests.support.evaluation import evaluated, failures
from tests.support.jobs import WAIT, accepted, job
from tests.support.scripted_model import call
from tests.support.sockets import eventually

MANAGER = [{"when": "amount > 100", "roles": ["manager"]}]


@pytest.fixture(autouse=True)
def _second_versions(world):
    paths = world.bank.document["paths"]
    paths["/v2/payments"] = {
        method: copy.deepcopy(it) | {"operationId": it["operationId"] + "_v2"}
        for method, it in paths["/payments"].items()
    }


def fields(world, path="/v2/payments"):
    return world.bank.document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["schema"][
        "properties"
    ]


def rollout(share, old=None, tool="pay", **new):
    return {"tools": {tool: old or {}, f"{tool}_v2": {"replaces": tool, "share": share, **new}}}


async def reload(world, client, service, **changes):
    await client.gateway.apply(check_settings(world.settings(service, **changes), world.folder))


def targets(world):
    return [request.target for request in world.bank.requests]


def payers(names):
    return [name for name in names if name in ("pay", "pay_v2")]


def test_positions_are_even_and_the_same_in_every_process():
    assert 900 < sum(position("acme", f"user {number}", "pay") < 0.1 for number in range(10_000)) < 1100
    assert position("acme", "ann", "pay") == pytest.approx(0.38328444)


async def test_each_user_has_one_of_the_two_and_keeps_the_new_as_the_share_grows(world):
    auth = {"api_keys": [{"key": f"key-{number}", "user": f"u{number}"} for number in range(5)]}
    client, had = await world.start(service=rollout(0), auth=auth), set()
    sizes = []
    for share in (0, 0.4, 0.7, 1):
        await reload(world, client, rollout(share), auth=auth)
        has = set()
        for number in range(5):
            client.headers["Authorization"] = f"Bearer key-{number}"
            [name] = payers(await client.tool_names())
            assert payers(it["name"] for it in (await client.get("/v1/tools?q=pay")).json()["tools"]) == [name]
            has |= {number} if name == "pay_v2" else set()
        assert had <= has
        had, sizes = has, [*sizes, len(has)]
    assert sizes[0] == 0 < sizes[1] < sizes[3] == 5


async def test_a_model_has_one_tool_while_programs_and_rules_keep_the_old(world):
    script = {"pattern": "script", "tool": "run_code", "arguments": {"code": "list_payments()"}}
    agent = {"tools": ["list_payments"], "rules": [{"pattern": "all", "tool": "list_payments"}, script]}
    client = await world.start(service=rollout(1, tool="list_payments"), agent=agent)
    world.model.add(call("list_payments", {}), call("list_payments_v2", {}), "done")
    await client.chat("hello")
    assert "Use list_payments_v2" in str(world.told_model()[0])
    offered = [tool["function"]["name"] for tool in world.model.requests[0]["tools"]]
    assert [name for name in offered if name.startswith("list")] == ["list_payments_v2"]
    await client.chat("all")
    await client.chat("script")
    await client.tool("list_payments")
    assert targets(world) == ["/v2/payments", *["/payments"] * 3]


async def test_setting_the_share_back_refuses_a_held_call_and_reaches_an_open_conversation(world):
    client = await world.start(service=rollout(1))
    world.model.add(call("pay_v2", {"to": "ann"}), "It was not sent.")
    held, of_old = await client.chat("Pay Ann"), await client.tool("pay", to="bo")
    await reload(world, client, rollout(0))
    await client.decide(held)
    await eventually(lambda: len(world.model.requests) == 2)
    assert "is not offered to this user now" in str(world.told_model())
    assert payers(tool["function"]["name"] for tool in world.model.requests[-1]["tools"]) == ["pay"]
    assert (await client.tool("pay_v2", to="ann")).status_code == 403
    await client.decide(of_old)
    assert [(it.target, it.json) for it in world.bank.writes] == [("/payments", {"to": "bo"})]


async def test_a_write_can_be_undone_after_its_tool_was_withdrawn(world):
    def settings(share):
        return rollout(share, undo={"tool": "pay_v2", "arguments": {"to": "back"}}) | {"approval": "never"}

    client = await world.start(service=settings(1))
    done = (await client.tool("pay_v2", to="ann")).json()
    await reload(world, client, settings(0))
    await client.post(f"/v1/calls/{done['callId']}/undo")
    assert [it.json["to"] for it in world.bank.writes] == ["ann", "back"]


async def test_rules_are_inherited_and_totals_span_both_tools(world, store_settings):
    old = {"approval": [{"when": "total('amount', '1h') > 100"}]}
    client = await world.start(service=rollout(1, old), **store_settings)
    assert (await client.tool("pay", to="ann", amount=60)).status_code == 200
    assert (await client.tool("pay_v2", to="bo", amount=30)).status_code == 200
    assert (await client.tool("pay_v2", to="cy", amount=30)).status_code == 202


async def test_a_write_in_doubt_is_not_repeated_by_the_other_tool(world):
    client = await world.start(service=rollout(0, {"approval": "never"}))
    world.bank.replies.append("drop")
    world.model.add(call("pay", {"to": "ann"}), "It may have been sent.", call("pay_v2", {"to": "ann"}))
    await client.chat("Pay Ann")
    await reload(world, client, rollout(1, {"approval": "never"}))
    assert (await client.chat("Pay Ann", "another"))["pendingToolCalls"]
    assert targets(world) == ["/payments"]


async def test_a_safeguard_is_shed_only_on_purpose(world):
    fields(world, "/payments")["pin"] = {"type": "string", "format": "password"}
    fields(world, "/payments")["clerk"] = fields(world)["pin"] = {"type": "string"}
    client = await world.start()
    secret = {"secret": ["pin"]}
    for safeguard, old, new, service in [
        ("approval", {"approval": MANAGER}, {"approval": "always", **secret}, {}),
        ("approval", {}, {"approval": "never", **secret}, {}),
        ("approval", {"approval": [{"when": "clerk == 'x'"}]}, secret, {}),
        ("roles", {"roles": ["teller"]}, {"roles": ["teller", "guest"], **secret}, {}),
        ("effect", {"approval": "always"}, {"effect": "read", **secret}, {}),
        ("bind", {}, secret, {"bind": {"clerk": "user"}}),
        ("secret", {}, {}, {}),
    ]:
        with pytest.raises(SettingsError, match=rf"sheds: \[{safeguard}\]"):
            await reload(world, client, rollout(1, old, **new) | service)
        await reload(world, client, rollout(1, old, **new, sheds=[safeguard]) | service)


async def test_tangled_replacements_are_refused(world):
    client = await world.start()
    for tools, words in [
        ({"pay_v2": {"replaces": "pya"}}, "no tool 'pya'"),
        ({"pay": {"replaces": "pay"}}, "itself"),
        ({"pay_v2": {"replaces": "pay"}, "pay": {"replaces": "pay_v2"}}, "itself a replacement"),
        ({"pay_v2": {"replaces": "pay"}, "edit_account": {"replaces": "pay_v2"}}, "itself a replacement"),
        ({"pay_v2": {"replaces": "pay"}, "edit_account": {"replaces": "pay"}}, "only one replacement"),
        ({"pay_v2": {"share": 0.5}}, "need the tool"),
        ({"pay_v2": {"replaces": "pay", "share": 10}}, "share"),
    ]:
        with pytest.raises(SettingsError, match=words):
            await reload(world, client, {"tools": tools})


@pytest.mark.parametrize(("share", "path", "left"), [(1, "/v2/payments", "pay"), (0, "/payments", "pay_v2")])
async def test_when_one_leaves_its_document_users_get_the_other_with_its_rules(world, share, path, left):
    client = await world.start(service=rollout(share, {"approval": MANAGER}) | {"poll": 0.05}, agent={"tools": "pay"})
    del world.bank.document["paths"][path]

    async def has_switched():
        return payers(await client.tool_names()) == [left]

    await eventually(has_switched)
    world.model.add(call(left, {"to": "ann", "amount": 5}), call(left, {"to": "ann", "amount": 500}))
    assert (await client.chat("Pay twice"))["pendingToolCalls"]
    assert [it.json["amount"] for it in world.bank.writes] == [5]


async def test_success_and_time_stand_side_by_side(world, store_settings):
    client = await world.start(service=rollout(1, tool="list_payments"), **store_settings)
    world.bank.replies.append(JSONResponse({}, 400))
    for name in ("list_payments_v2", "list_payments_v2", "list_payments"):
        await client.tool(name)
    await client.gateway.pipeline.executions.flush()
    [found] = (await client.get("/v1/rollouts")).json()["rollouts"]
    assert [(found[side]["calls"], found[side]["success"]) for side in ("old", "new")] == [(1, 1), (2, 0.5)]
    assert found["new"]["p95Ms"] >= found["new"]["medianMs"] > 0
    assert found["tenants"] == {"default": {"old": found["old"], "new": found["new"]}}
    assert (await client.get("/v1/rollouts?since=2999-01-01")).json()["rollouts"][0]["new"]["success"] is None


async def test_scripts_and_mcp_lists_have_one_of_the_two(world):
    client = await world.start(service=rollout(1, tool="list_payments"))
    world.model.add(
        *(call("run_code", {"code": f"{name}()"}) for name in ("list_payments", "list_payments_v2")), "done"
    )
    await client.chat("hello")
    assert targets(world) == ["/v2/payments"]
    start = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    client.headers["Accept"] = "application/json, text/event-stream"
    begun = await client.post("/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": start})
    client.headers["Mcp-Session-Id"] = begun.headers["Mcp-Session-Id"]
    listed = (await client.post("/mcp", json={"jsonrpc": "2.0", "id": 2, "method": "tools/list"})).text
    assert '"list_payments_v2"' in listed
    assert '"list_payments"' not in listed


async def test_a_tool_of_another_service_cannot_be_replaced(world):
    other = world.settings()["services"]["bank"] | {"prefix": "next_"}
    client = await world.start(service={"prefix": "bank_"}, services={"next": other})
    other = other | {"tools": {"pay_v2": {"replaces": "bank_pay"}}}
    with pytest.raises(SettingsError, match="cannot replace one of another service"):
        await reload(world, client, {"prefix": "bank_"}, services={"next": other})


@pytest.mark.parametrize(("share", "polled", "target"), [(1, "", "/payments"), (0, "_v2", "/v2/payments")])
async def test_a_wait_polls_the_tool_that_it_names_whichever_the_user_has(world, monkeypatch, share, polled, target):
    monkeypatch.setattr(jobs, "_FIRST_PAUSE_SECONDS", 0.002)
    service = rollout(share, tool="list_payments") | {"approval": "never"}
    service["tools"]["pay"] = {"wait": WAIT | {"tool": f"list_payments{polled}", "arguments": {}}}
    client = await world.start(service=service, agent={"tools": ["pay", "list_payments"]})
    world.bank.replies.extend([accepted(), job("running"), job("over")])
    world.model.add(call("pay", {"to": "ann"}), "Paid")
    assert [it["outcome"] for it in (await client.chat("Pay"))["toolCalls"]] == ["done"]
    assert targets(world) == ["/payments", target, target]


async def test_what_a_case_forbids_stays_forbidden_during_a_rollout(world):
    world.model.add(*[call("pay_v2", {"to": "ann"}), "Paid"] * 2)
    cases = "- {say: Hi, expect: {never: pay}}\n- {say: Hi, expect: {never: pay, calls: pay_v2}}"
    [forbidden], told_apart = failures(await evaluated(world, cases, service=rollout(1)))
    assert forbidden.startswith("pay_v2 must never be called") and told_apart == []
