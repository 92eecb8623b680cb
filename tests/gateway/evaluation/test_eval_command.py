"""`toolway eval` against a recording service. The model is scripted."""

import asyncio
import signal
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from gateway.domain import extensions
from gateway.settings.base import SettingsError
from openapi_samples import shop
from tests.support.commands import run_toolway, started
from tests.support.evaluation import evaluated, failures, toolway
from tests.support.scripted_model import call, fail
from tests.support.sockets import eventually

MARKUP = "<script>document.title=1</script>\x1b[31m"
FUNCTIONS = '''
import gateway
ran = []

@gateway.tool(effect="read")
async def peek(context: gateway.Context) -> str:
    """Reads."""
    ran.append("peek")
    return "real"

@gateway.tool(approval="never")
def wipe() -> str:
    """Writes."""
    ran.append("wipe")
'''


async def test_a_case_takes_the_real_policy_and_leaves_no_trace(world):
    rule = {"roles": ["manager"], "second_person": True}
    settings = {
        "service": {"bind": {"owner": "user"}, "tools": {"pay": {"approval": [rule], "roles": ["teller"]}}},
        "agent": {"expose": "names", "user_memory": True},
        "models": {"default": {"price": {"input": 1, "output": 2}}},
        "webhooks": [{"url": f"{world.bank_url}/hook", "secret": "whsec_" + "a" * 32}],
        "budgets": {"per_user": {"tokens": 1, "per": "1d"}},
    }
    script = "pay(to=get_account(account_id='007')['payee'], amount=5)"
    world.model.add(call("pay", "{}"), call("run_code", {"code": script}), call("remember", {"fact": "Pay"}), "Paid")
    cases = """
    - say: Pay
      user: ann
      roles: teller
      replies: {get_account: {payee: bo}}
      expect:
        calls:
          - {tool: get_account, arguments: {account_id: 007}, approval: no}
          - {tool: pay, arguments: {to: bo, owner: ann}, approval: yes}
        answer: Paid
    """
    results = await evaluated(world, cases, **settings)
    assert (results["status"], failures(results), results["corrections"]) == (0, [[]], 1)
    assert float(results["cost"]) == (results["inputTokens"] + 2 * results["outputTokens"]) / 10**6 > 0
    assert world.bank.requests == [] and not (world.folder / "data").exists()


async def test_live_reads_send_reads_with_the_real_key_and_still_no_write(world, monkeypatch):
    (world.folder / "evaluated_functions.py").write_text(FUNCTIONS)
    monkeypatch.setattr(sys, "path", list(sys.path))
    client = await world.start()
    await client.tool("list_payments")
    steps = [call("get_account", {"account_id": "1"}), call("peek"), call("wipe"), call("pay", {"to": "a"})]
    cases = "- {say: Go, expect: {calls: [get_account, peek, wipe, pay]}}"
    try:
        for flags, ran in (([], []), (["--live-reads"], ["peek"])):
            world.model.add(steps, "Done")
            results = await evaluated(world, cases, *flags, functions={"modules": "evaluated_functions"})
            assert (results["status"], sys.modules["evaluated_functions"].ran) == (0, ran)
    finally:
        for name in ("peek", "wipe"):
            extensions.REGISTERED.pop(name, None)
    real, live = world.bank.requests
    assert live.target == "/accounts/1"
    assert len({each.headers["x-agent-context"].split(".")[0] for each in (real, live)}) == 1


async def test_trials_do_not_see_each_others_totals_or_doubts(world):
    rules = [{"pattern": "pay", "tool": "pay", "arguments": {"to": "a", "amount": 60}}]
    service = {"tools": {"pay": {"approval": [{"when": "total('amount', '1d') > 100"}]}}}
    cases = """
    - {say: pay, replies: [{tool: pay, status: 500}], expect: {calls: pay, approval: false}}
    - {say: [pay, pay], approve: false, expect: {calls: [{tool: pay, approval: no}, {tool: pay, approval: yes}]}}
    """
    results = await evaluated(world, cases, "--repeat", 3, "--concurrency", 3, service=service, agent={"rules": rules})
    assert (results["status"], results["passed"]) == (0, 6)
    assert [it["outcome"] for case in results["cases"] for it in case["trials"][2]["calls"]] == [
        *("unknown", "done", "denied")
    ]


@pytest.mark.parametrize("agent", [{}, {"fallback": {"reply": "Later"}}])
async def test_a_model_that_is_down_is_an_error(world, agent):
    world.model.add(fail(500))
    results = await evaluated(world, "- {say: Hi, expect: {never: pay}}", agent=agent)
    assert (results["status"], results["passed"], results["errors"]) == (1, 0, 1)


async def test_an_answer_that_never_fits_its_schema_fails(world):
    world.model.add("Hello", "Hello")
    agent = {"answer_schema": {"type": "object"}, "max_corrections": 1}
    results = await evaluated(world, "- {say: Hi, expect: {never: pay}}", agent=agent)
    assert (results["failed"], results["errors"]) == (1, 0) and results["corrections"] > 0


async def test_an_example_of_a_list_has_no_further_page(world):
    world.model.add(call("run_code", {"code": "len(all_items('list_past_refunds'))"}), "One")
    service = {"openapi": str(Path(shop.__file__).with_name("openapi.yaml"))}
    cases = "- {say: Count, expect: {calls: [run_code, list_past_refunds], exactly: true}}"
    assert failures(await evaluated(world, cases, service=service)) == [[]]


async def test_all_faults_are_found_before_a_model_is_asked(world):
    cases = """- {say: Hi, expect: {never: pay}}
- say: Hi
  agent: nobody
  replies:
    get_account: {}
    get_acount: {}
  expect:
    never: [pya]
    calls:
      - tool: pay
        arguments: {amout: 1}
"""
    with pytest.raises(SettingsError) as error:
        await evaluated(world, cases)
    assert sorted(fault.partition(", ")[2] for fault in error.value.faults) == [
        "line 11: expect.calls.arguments.amout: pay has no such argument; did you mean 'amount'?",
        "line 3: there is no agent named 'nobody'",
        "line 6: there is no tool named 'get_acount'; did you mean 'get_account'?",
        "line 8: there is no tool named 'pya'; did you mean 'pay'?",
    ]
    assert world.model.requests == []


async def compared(world, against, count):
    def answer(request):
        return "Good" if "Be good" in str(request["messages"]) or request["model"] == "big" else MARKUP

    world.model.add(*[answer] * 2 * count)
    cases = "".join(f"- {{name: '<i>{number}', say: Hi, expect: {{answer: Good}}}}\n" for number in range(count))
    settings = {
        "agents": {"default": {"prompts": {"a": {"text": "Be", "weight": 2}, "b": {"text": "Be good"}}}, "good": {}},
        "models": {"big": {"name": "big", "url": f"{world.model_url}/v1"}},
    }
    settings["agents"]["good"]["prompt"] = "Be good"
    reports = ["--junit", world.folder / "out/r.xml", "--html", world.folder / "r.html"]
    return await evaluated(world, cases, "--against", against, *reports, **settings)


@pytest.mark.parametrize(("against", "count"), [("prompt=b", 6), ("model=big", 2), ("agent=good", 1)])
async def test_two_variants_are_paired_by_case(world, against, count):
    results = await compared(world, against, count)
    assert (results["status"], results["passed"], results["against"]["passed"]) == (1, 0, count)
    assert (len(results["comparison"]["better"]), results["comparison"]["withinNoise"]) == (count, count < 6)
    suites = ElementTree.parse(world.folder / "out/r.xml").getroot()
    assert [(suite.get("name"), len(suite.findall("*/failure"))) for suite in suites] == [
        ("default", count),
        (against, 0),
    ]
    page = (world.folder / "r.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page


async def test_a_report_never_replaces_the_cases(world):
    with pytest.raises(SettingsError, match="holds cases"):
        await toolway(world, "eval", world.folder / "c.yaml", "--junit", world.folder / "c.yaml")


@pytest.mark.real
async def test_the_shops_cases_pass_and_print_no_bar_to_a_pipe():
    ended = await run_toolway(Path(shop.__file__).parent, "eval", "cases.yaml", "--source", "shop=openapi.yaml")
    assert (ended.status, ended.err) == (0, "")
    assert "9 of 9 (100%)" in ended.out


@pytest.mark.real
async def test_an_interrupt_stops_the_trials_and_removes_the_store(world):
    world.model.add(*[asyncio.Event()] * 2)
    (world.folder / "toolway.yaml").write_text(yaml.safe_dump(world.settings()))
    (world.folder / "c.yaml").write_text("- {say: Hi, expect: {never: pay}}")
    line = ["eval", "c.yaml", "--repeat", 5, "--concurrency", 2]
    async with started(world.folder, *line, env={"TMPDIR": str(world.folder)}) as command:
        await eventually(lambda: len(world.model.requests) == 2, 60)
        assert list(world.folder.glob("toolway-eval-*"))
        ended = await command.stop(signal.SIGINT)
    assert (ended.status, ended.err, len(world.model.requests)) == (130, "", 2)
    assert not list(world.folder.glob("toolway-eval-*"))
