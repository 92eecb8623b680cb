"""The chart's alerts and dashboard, against the real metrics and Prometheus's own checker."""

import json
import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from sidecar.proxy.app import Proxy
from tests.support.programs import find_program
from tests.support.scripted_model import call, fail
from tests.support.sockets import serving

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
    (
        "SidecarRefusing",
        {"verdict": "expired"},
        *({f'sidecar_verdicts_total{{verdict="{verdict}"}}': "0+1x60"} for verdict in ("expired", "anonymous")),
    ),
]


@pytest.fixture
async def scraped(world):
    """The metrics of a gateway and of a sidecar that have each done a little of everything."""
    gateway = await world.start()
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
            check = {"eval_time": "42m", "alertname": rule["alert"], "exp_alerts": expected}
            tests.append({"interval": "1m", "input_series": inputs, "alert_rule_test": [check]})
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yaml")
