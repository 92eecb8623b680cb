"""The chart's guard against secrets in its ConfigMap, held to the settings model."""

import re
import shutil
from collections.abc import Mapping
from typing import get_args, get_origin

import pytest
from pydantic import SecretStr

from gateway.settings.base import Section
from gateway.settings.root import Settings
from tests.helm.charts import FIRST

pytestmark = pytest.mark.real

# It has the password that makes a proxy's URL a secret.
PLAIN = "http://me:hunter2@a.test"
NAME = "x-token"
SET_BY_THE_CHART = {("store",), ("redis",), ("metrics_token",)}


def secrets_in(annotation, place=()):
    """The place of each secret, with NAME for a key that the user chooses."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is SecretStr:
        yield place
    elif origin is None and isinstance(annotation, type) and issubclass(annotation, Section):
        for name, field in annotation.model_fields.items():
            yield from secrets_in(field.annotation, (*place, name))
    elif origin in (dict, Mapping):
        yield from secrets_in(arguments[1], (*place, NAME))
    else:
        for argument in arguments:
            yield from secrets_in(argument, (*place, 0) if origin in (tuple, list) else place)


def settings_with(places, text):
    root = {}
    for *path, last in places:
        parent = root
        for key, below in zip(path, [*path[1:], last], strict=False):
            parent = parent[0] if key == 0 else parent.setdefault(key, [{}] if below == 0 else {})
        parent[last] = text
    return root


def dotted(places):
    return {".".join(map(str, ("settings", *place))) for place in places}


PLACES = set(secrets_in(Settings))
# Chart 0.1.0 accepted these, so they get a warning.
OLD_HEADERS = {place for place in PLACES if "headers" in place and "tenants" not in place}


def notes(helm, settings):
    """`helm template` shows no notes, so they are rendered as a named template."""
    chart = helm.charts / "toolway-notes"
    if not chart.exists():
        shutil.copytree(helm.charts / "toolway", chart)
        text = (chart / "templates/NOTES.txt").read_text()
        (chart / "templates/_notes.tpl").write_text('{{ define "notes" }}' + text + "{{ end }}")
        (chart / "templates/notes.yaml").write_text('kind: Notes\ntext: {{ include "notes" . | toJson }}')
    return helm.render(chart.name, FIRST | {"settings": settings}).one("Notes")["text"]


def test_every_secret_in_the_model_is_refused_in_the_clear(each_helm):
    assert {("services", NAME, "tenants", NAME, "mcp", "env", NAME), ("webhooks", 0, "secret")} <= PLACES
    refusal = each_helm.refusal("toolway", FIRST | {"settings": settings_with(PLACES, PLAIN)})
    assert set(re.findall(r"^- (\S+): ", refusal, re.MULTILINE)) == dotted(PLACES - OLD_HEADERS)
    assert "hunter2" not in refusal


def test_a_secret_in_a_header_that_the_first_chart_accepted_gets_a_warning(each_helm):
    text = notes(each_helm, settings_with(OLD_HEADERS, PLAIN))
    assert set(re.findall(r"WARNING: (\S+)", text)) == dotted(OLD_HEADERS) != set()
    assert "hunter2" not in text


@pytest.mark.parametrize("text", ["${file:/secrets/mine/key}", "${KEY}"])
def test_every_secret_may_come_by_reference(helm, text):
    settings = settings_with(PLACES - SET_BY_THE_CHART, text)
    objects = helm.render("toolway", FIRST | {"settings": settings, "secretFiles": ["mine"]})
    assert objects.settings["services"] == settings["services"]


def test_storage_options_and_headers_are_judged_by_their_names(helm):
    public = dict.fromkeys(("endpoint", "region", "access_key_id", "account_name", "client_id", "sse_kms_key_id"), "a")
    model = {"headers": {"X-Team": "shop"}}
    assert "WARNING" not in notes(helm, {"files": {"url": "s3://a", "options": public}, "models": {"a": model}})
    names = "secret_access_key AWS_SESSION_TOKEN account_key client_secret sas_key service_account_key"
    secret = dict.fromkeys([*names.split(), "sse_customer_key_base64"], "hunter2")
    refusal = helm.refusal("toolway", FIRST | {"settings": {"archive": {"to": "s3://a", "options": public | secret}}})
    assert set(re.findall(r"options\.(\w+): ", refusal)) == set(secret)
