"""The chart's alerts and dashboard, against the real metrics and Prometheus's own checker."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families
from starlette.responses import JSONResponse

from gateway.store.database import StoreUnavailable, change, select
from sidecar.proxy.app import Proxy
from tests.gateway.app.test_metrics import scrape
from tests.gateway.cli.test_workers import state_of, total, workers_of
from tests.support.bank import Bank
from tests.support.commands import serving_gateway
from tests.support.files import upload
from tests.support.plans import NEVER, UNDOABLE, pay, submit
from tests.support.programs import find_program
from tests.support.scripted_model import call, fail
from tests.support.sockets import eventually, serving

ROOT = Path(__file__).parents[3]
ALERTS = ROOT / "helm/toolway/files/alerts.yaml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
PANELS = json.loads(ALERTS.with_name("dashboard.json").read_text())["panels"]
QUERIES = [target for panel in PANELS for target in panel.get("targets", ())]
SET_BY_PROMETHEUS = {"namespace", "job"}


def both(name, bad, good):
    """A fifth of the traffic is bad, or else a hundredth."""
    return [{f"{name}{{{bad}}}": f"0+{share}x60", f"{name}{{{good}}}": f"0+{100 - share}x60"} for share in (20, 1)]


def gauge(series, bad, good):
    return [{series: f"{bad}+0x60"}, {series: f"{good}+0x40 {bad} {bad} {good}+0x18"}]


def first_tokens(quick):
    counts = {"15.0": quick, "30.0": 100, "+Inf": 100}
    return {f'model_first_token_seconds_bucket{{model="m",le="{le}"}}': f"0+{n}x60" for le, n in counts.items()}


def event(series):
    """It happens at minute 38, or else long before."""
    return [{series: "0+0x37 1+0x20"}, {series: "0+0x5 1+0x55"}]


UNKNOWN, CALLS = 'unknown_writes_total{source="s"}', 'tool_calls_total{source="s",outcome="failed",status="404"}'
# An alert, its labels, series that fire it at minute 42, and series that must not.
CASES = [
    ("WriteOutcomeUnknown", {"source": "s"}, {UNKNOWN: "0+0x35 1+0x20"}, {UNKNOWN: "0+0x10 1+0x50"}),
    ("WriteOutcomeUnknown", {"source": "s"}, {UNKNOWN: "_x38 1+0x20"}, {UNKNOWN: "_x38 0+0x20"}),
    ("NoTools", {}, *gauge("catalog_tools", 0, 5)),
    ("ServerErrors", {}, *both("http_responses_total", 'route="/mcp",status="503"', 'route="/mcp",status="404"')),
    ("ChatsFailing", {"agent": "a"}, *both("chat_requests_total", 'agent="a",outcome="timeout"', 'agent="a"')),
    (
        "ToolCallsFailing",
        {"source": "s"},
        {CALLS: "0+80x60", 'tool_calls_total{source="s",outcome="failed"}': "0+20x60"},
        {CALLS: "0+99x60", 'tool_calls_total{source="s",outcome="failed",status="500"}': "0+1x60"},
    ),
    ("ServiceBreakerOpen", {"source": "s"}, *gauge('service_breaker_open{source="s"}', 1, 0)),
    ("ModelBreakerOpen", {"model": "m"}, *gauge('model_breaker_open{model="m"}', 1, 0)),
    ("SlowFirstToken", {"model": "m"}, first_tokens(80), first_tokens(99)),
    (
        "InvalidCalls",
        {"agent": "a"},
        *({'parser_errors_total{agent="a"}': f"0+{n}x60", 'tool_calls_total{agent="a"}': "0+10x60"} for n in (3, 2)),
    ),
    ("SourceDown", {"source": "s"}, *gauge('source_up{source="s"}', 0, 1)),
    ("SettingsRefused", {}, *gauge("settings_usable", 0, 1)),
    ("Shedding", {}, *({"shed_requests_total": values} for values in ("0+5x60", "5+0x60"))),
    ("NearlyFull", {}, *({"active_runs": f"{n}+0x60", "active_runs_limit": "100+0x60"} for n in (95, 85))),
    ("EventLoopLate", {}, *gauge("loop_delay_seconds", 0.1, 0.003)),
    ("WorkersDying", {}, *event("worker_restarts_total")),
    ("WorkerSilent", {}, *gauge("silent_workers", 1, 0)),
    ("StoreRefusingWrites", {}, *gauge("store_writable", 0, 1)),
    (
        "DiskNearlyFull",
        {},
        *({"store_disk_free_bytes": f"{n}+0x60", "store_disk_size_bytes": "100+0x60"} for n in (5, 15)),
    ),
    ("FileStorageFailing", {"operation": "save"}, *event('file_storage_faults_total{operation="save"}')),
    ("ArchiveFailing", {}, *gauge("archive_failing", 1, 0)),
    ("WebhooksLate", {"receiver": "0"}, *gauge('webhook_delay_seconds{receiver="0"}', 900, 30)),
    ("TenantBudgetSpent", {}, *(event(f'budget_refusals_total{{budget="{it}"}}')[0] for it in ("tenant", "user"))),
    ("PlanPartlyDone", {}, *(event(f'plans_total{{outcome="{it}"}}')[0] for it in ("partly_done", "failed"))),
    ("CostSurge", {}, *({"model_cost_total": f"0+1x300 {300 + n}+{n}x120"} for n in (5, 1.5))),
    ("CostSurge", {}, {"model_cost_total": "0+1x300 305+5x120"}, {"model_cost_total": "0+0x300 5+5x120"}),
    (
        "SidecarRefusing",
        {"verdict": "expired"},
        *({f'sidecar_verdicts_total{{verdict="{verdict}"}}': "0+1x60"} for verdict in ("expired", "anonymous")),
    ),
]
LATER = {"CostSurge": "400m"}
WEBHOOK_SECRET = "whsec_" + "a" * 32


@pytest.fixture
async def scraped(world):
    """The metrics of a gateway and of a sidecar that have each done a little of everything."""
    webhook = {"url": f"{world.bank_url}/hook", "secret": WEBHOOK_SECRET, "events": "call.unknown"}
    gateway = await world.start(webhooks=[webhook])
    await gateway.gateway.metrics.measure_store()
    gateway.gateway.metrics.shadow_cost("default", "default")
    world.model.add(call("madeup"), call("pay", {"to": "bob", "amount": "7"}), fail(500))
    await gateway.decide(await gateway.chat("Pay"))
    proxy = Proxy(world.bank_url, audience="bank", jwks_url=f"{gateway.url}/.well-known/jwks.json", mode="optional")
    async with serving(proxy) as url, httpx.AsyncClient(base_url=url, trust_env=False, verify=False) as client:
        await client.get("/payments")
        return [(await gateway.get("/metrics")).text, (await client.get("/_sidecar/metrics")).text]


def promtool(*arguments, **options):
    done = subprocess.run([find_program("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


async def test_every_metric_and_label_that_is_named_exists_and_is_documented(scraped):
    families = [family for text in scraped for family in text_string_to_metric_families(text)]
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    uses = [(query["expr"], re.findall(r"{{(\w+)}}", query["legendFormat"])) for query in QUERIES]
    uses += [(rule["expr"], re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))) for rule in RULES.values()]
    assert len(uses) > 30
    for expression, shown in uses:
        names = re.findall(r"toolway_\w+", expression)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression)))
        matched = re.findall(r'(\w+)(?:=~?|![=~])"', expression)
        assert names and set(shown) <= set(grouped), expression
        for name in names:
            assert {*grouped, *matched} - SET_BY_PROMETHEUS <= labels[name], expression
    manual = (ROOT / "docs/topics/observability.md").read_text()
    own = [it.name for it in text_string_to_metric_families(scraped[0]) if it.name.startswith("toolway_")]
    assert [name for name in own if f"`{name.removeprefix('toolway_')}" not in manual] == []


@pytest.mark.real
async def test_promtool_accepts_the_metrics(scraped):
    for text in scraped:
        promtool("check", "metrics", input=text)


@pytest.mark.real
def test_promtool_accepts_the_dashboards_queries(tmp_path):
    rules = [{"record": f"q{n}", "expr": re.sub(r"\$__\w+", "5m", it["expr"])} for n, it in enumerate(QUERIES)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "dashboard", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules.yaml")


@pytest.mark.real
def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    assert {f"Toolway{name}" for name, *_ in CASES} == set(RULES)
    tests = []
    for name, labels, firing, quiet in CASES:
        rule = RULES[f"Toolway{name}"]
        texts = {
            key: re.sub(r"{{ \$labels\.(\w+) }}", r"{\1}", text).format(**labels)
            for key, text in rule["annotations"].items()
        }
        fired = [{"exp_labels": labels | rule["labels"], "exp_annotations": texts}]
        for series, expected in ((firing, fired), (quiet, [])):
            inputs = [{"series": f"toolway_{key}", "values": values} for key, values in series.items()]
            check = {"eval_time": LATER.get(name, "42m"), "alertname": rule["alert"], "exp_alerts": expected}
            tests.append({"interval": "1m", "input_series": inputs, "alert_rule_test": [check]})
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")


@pytest.mark.parametrize(
    ("statuses", "atomic", "outcome"),
    [
        ((200, 200), False, "done"),
        ((400,), False, "failed"),
        ((200, 400), False, "partly_done"),
        ((200, 400, 200), True, "undone"),
    ],
)
async def test_a_plan_is_counted_once_by_how_it_ended(world, statuses, atomic, outcome):
    gateway = await world.start(service=NEVER | UNDOABLE)
    await gateway.tool("pay", to="no plan")
    world.bank.replies.extend(JSONResponse({"id": "7"}, status) for status in statuses)
    await submit(gateway, pay("a"), pay("b"), atomic=atomic)
    count = await scrape(gateway)
    assert (count("plans_total", outcome=outcome), count("plans_total")) == (1, 1)


async def test_each_fault_of_file_storage_is_counted(world):
    folder = world.folder / "bucket"
    gateway = await world.start(files=folder.as_uri())
    url = f"/v1/files/{(await upload(gateway))['id']}"
    assert (await scrape(gateway))("file_storage_faults_total") == 0
    shutil.rmtree(folder)
    folder.write_text("A file is in the folder's place.")
    assert (await gateway.post("/v1/files", files={"file": ("a.txt", b"hello")})).status_code == 503
    assert (await gateway.get(url)).status_code == 503
    await gateway.delete(url)
    count = await scrape(gateway)
    assert [count("file_storage_faults_total", operation=it) for it in ("save", "read")] == [1, 1]
    assert count("file_storage_faults_total", operation="delete") >= 2


async def test_webhooks_that_wait_are_measured_for_each_receiver_without_its_address(world):
    async with serving(receiver := Bank(), lifespan="off") as url:
        receiver.replies.extend(JSONResponse({}, 500) for _ in range(50))
        events = {"idle": "call.unknown", "down": "approval.requested"}
        webhooks = [{"url": f"{url}/{name}", "secret": WEBHOOK_SECRET, "events": it} for name, it in events.items()]
        gateway = await world.start(webhooks=webhooks)
        await gateway.tool("pay", to="bob")
        await change(gateway.gateway.database, "UPDATE outbox SET at = at - 700")
        await gateway.gateway.metrics.measure_store()
        count = await scrape(gateway)
        assert [count("webhooks_waiting", receiver=place) for place in "01"] == [0, 1]
        assert [count("webhook_delay_seconds", receiver=place) // 600 for place in "01"] == [0, 1]
        assert "127.0.0.1" not in (await gateway.get("/metrics")).text


async def test_a_full_store_shows_with_nobody_asking_for_readiness(world, monkeypatch):
    monkeypatch.setattr("gateway.app.gateway._MEASURE_SECONDS", 0.02)
    gateway = await world.start()
    database, [(pages,)] = gateway.gateway.database, await select(gateway.gateway.database, "PRAGMA page_count")

    async def is_writable(value):
        return (await scrape(gateway))("store_writable") == value

    async def makes_room():
        try:
            await change(database, "PRAGMA max_page_count = 1000000")
        except StoreUnavailable:  # It shared a commit with a probe, which found the store full.
            return False
        return True

    count = await scrape(gateway)
    assert 0 < count("store_disk_free_bytes") < count("store_disk_size_bytes")
    await change(database, f"PRAGMA max_page_count = {pages + 5}")
    with pytest.raises(StoreUnavailable):
        await change(database, "INSERT INTO probes VALUES ('large', ?)", bytes(100_000))
    await eventually(lambda: is_writable(0))
    await eventually(makes_room)
    await eventually(lambda: is_writable(1))


@pytest.mark.real
async def test_a_stuck_worker_and_its_replacement_are_counted(world, postgres):
    (world.folder / "toolway.yaml").write_text(json.dumps(world.settings(store=postgres.new_database())))
    async with (
        serving_gateway(world.folder, "--workers", 2) as command,
        httpx.AsyncClient(base_url=command.url, trust_env=False, timeout=30, headers={"Connection": "close"}) as http,
    ):

        async def shows(silent, restarts):
            text = (await http.get("/metrics")).text
            return (total(text, "toolway_silent_workers"), total(text, "toolway_worker_restarts_total")) == (
                silent,
                restarts,
            )

        await eventually(lambda: shows(0, 0), 30)
        os.kill(pid := workers_of(command)[0], signal.SIGSTOP)
        try:
            await eventually(lambda: state_of(pid) == "T")
            assert await shows(1, 0)
        finally:
            os.kill(pid, signal.SIGKILL)
        await eventually(lambda: shows(0, 1), 30)
