"""The manual's examples against the settings model."""

import json
import re

import pytest

from gateway.app.settings_file import check_settings
from gateway.settings.base import SettingsError
from tests.support.certificates import Authority
from tests.support.manual_settings import examples, settings_in

URLS = {"DATABASE_URL": "postgresql://127.0.0.1/toolway", "REDIS_URL": "redis://127.0.0.1"}


def stand_in(name):
    if name.endswith("WEBHOOK_SECRET"):
        return "whsec_a2V5"
    return URLS.get(name, "https://example.com" if name.endswith("_URL") else f"value-of-{name}")


@pytest.mark.parametrize("data", examples())
def test_every_settings_example_loads(data, tmp_path, monkeypatch):
    text = json.dumps(data, default=str)
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, stand_in(name))
    for path in re.findall(r"\$\{file:([^}]+)", text):
        name = re.sub(r"\W", "_", path).upper()
        (tmp_path / name).write_text(stand_in(name))
        text = text.replace(f"${{file:{path}}}", f"${{file:{name}}}")
    Authority(tmp_path, "company-ca")
    for script in re.findall(r'"script": "([\w.-]+)"', text):
        (tmp_path / script).write_text("- {when: hello, turns: [{say: Done.}]}")
    assert check_settings(json.loads(text), tmp_path).model_fields_set == set(data)


@pytest.mark.parametrize(
    "text",
    [
        "service: {shop: {openapi: shop.json}}",
        "servces: {shop: {openapi: shop.json}}",
        "limits: {per_usr: 1/minute}",
        "retention: 30d\nnonsense: 1",
        "settings: {limit: {}}",
    ],
)
def test_an_example_with_a_misspelt_key_fails(text, tmp_path):
    with pytest.raises(SettingsError, match="unknown setting"):
        check_settings(settings_in(text), tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "- say: Done.",
        "overlay: 1.0.0\nactions: []",
        "server: {port: 8081}\nspringdoc: {}",
        "replicas: 3\nredis: {secret: redis}",
        "apiVersion: v1\nkind: Service",
    ],
)
def test_other_yaml_is_not_taken_for_settings(text):
    assert settings_in(text) is None
