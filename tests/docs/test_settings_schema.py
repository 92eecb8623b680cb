"""The JSON Schema for editors, judged by an independent validator and held to what the gateway loads."""

import re

import pytest
from jsonschema import Draft7Validator

from discovery.sources import parse_text
from gateway.app.settings_file import check_settings
from gateway.settings.base import SettingsError
from gateway.settings.json_schema import settings_schema
from tests.support.manual import ROOT
from tests.support.manual_settings import examples

SCHEMA = settings_schema()
SHOP = "services: {shop: {openapi: shop.json, %s}}"


def faults(data):
    return [fault.message for fault in Draft7Validator(SCHEMA).iter_errors(data)]


def parsed(text):
    return parse_text(text.encode(), "toolway.yaml")


def keys():
    for name, section in {"Settings": SCHEMA, **SCHEMA["definitions"]}.items():
        for key, schema in section.get("properties", {}).items():
            yield f"{name}.{key}", schema


def under_settings(values):
    if isinstance(values, dict):
        for key, value in values.items():
            yield from [value] if key == "settings" else under_settings(value)


def test_it_is_a_schema_of_draft_7():
    Draft7Validator.check_schema(SCHEMA)


def test_every_key_is_described_in_sentences():
    assert [name for name, schema in keys() if not re.fullmatch(r"[A-Z`].+\.", schema["description"])] == []


def test_every_default_fits_its_own_key():
    validator = Draft7Validator(SCHEMA)
    defaults = {name: schema for name, schema in keys() if "default" in schema}
    assert [name for name, it in defaults.items() if not validator.evolve(schema=it).is_valid(it["default"])] == []
    assert defaults["Settings.approval_expiry"]["default"] == "15m"
    assert defaults["Limits.body_size"]["default"] == "8MB"


@pytest.mark.parametrize("data", examples())
def test_every_example_in_the_manual_fits(data):
    assert faults(data) == []


def test_the_samples_and_the_charts_values_fit():
    samples = [parsed(path.read_text()) for path in (ROOT / "openapi_samples").rglob("toolway*.yaml")]
    charts = [each for path in ROOT.glob("helm/*/values*.yaml") for each in under_settings(parsed(path.read_text()))]
    assert any(samples) and any(charts)
    assert [fault for data in samples + charts for fault in faults(data)] == []


@pytest.mark.parametrize(
    "text",
    [
        "{approval_expiry: 1.5 H, retention: 86400, limits: {body_size: 64kb, file_size: 1000, per_user: 5/day}}",
        "{max_resumes: '${N:-3}', prefer_recent_tools: '${B:-true}', retention: '${N:-3}d'}",
        "{limits: , services: , agents: {default: }}",
        "{mask: true, files: 's3://bucket/files', cors_origins: 'https://shop.example'}",
        "{mask: {kinds: email}, archive: {to: 's3://bucket', options: {allow_http: true}}}",
        "network: {proxy: '', no_proxy: 'a.example, b.example'}",
        "kubernetes: {namespaces: shop}",
        "kubernetes: {namespaces: [shop, bank]}",
        "kubernetes: {namespaces: {shop: , bank: {roles: clerk}}}",
        "auth: {api_keys: [{key: 1234, user: 7, roles: 1}]}",
        "models: {m: {url: '${U:-http://127.0.0.1}', name: m, api: '${A:-text}', price: {input: '0.1', output: 2}}}",
        "services: {tickets: {mcp: {command: [server, 8]}}}",
        SHOP % "auth: {api_key: abc}, approval: {roles: manager}, paging: false, tools: {pay: }",
        SHOP % "bind: {owner: claims.sub, channel: {value: [web]}}, tenants: {acme: {}}",
    ],
)
def test_what_the_gateway_loads_fits(text, tmp_path):
    check_settings(parsed(text), tmp_path)
    assert faults(parsed(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "service: {}",
        "auth:",
        "retention: 30 days",
        "retention: 0",
        "max_resumes: many",
        "limits: {body_size: 8MiB}",
        "limits: {per_user: 60/min}",
        "limits: {active_runs: 0}",
        "mask: {kinds: [passport]}",
        "kubernetes: {namespaces: []}",
        "services: [shop]",
        "services: {my shop: {openapi: shop.json}}",
        "services: {tickets: {mcp: {command: npx}}}",
        "services: {orders: {grpc: 'orders:50051', base_url: 'http://orders'}}",
        "models: {default: {name: m}}",
        "models: {default: {name: m, url: '127.0.0.1:11434'}}",
        "agents: {default: {shadow: {agent: default, share: 10}}}",
        "auth: {api_keys: {key: k, user: u}}",
        SHOP % "mcp: 'http://127.0.0.1/mcp'",
        SHOP % "approval: write",
        SHOP % "approval: []",
        SHOP % "approval: [{role: manager}]",
        SHOP % "bind: {owner: userId}",
        SHOP % "auth: {token: abc}",
        SHOP % "tools: {pay: {hide: true}}",
    ],
)
def test_a_mistake_that_the_gateway_refuses_is_marked(text, tmp_path):
    with pytest.raises(SettingsError):
        check_settings(parsed(text), tmp_path)
    assert faults(parsed(text))
