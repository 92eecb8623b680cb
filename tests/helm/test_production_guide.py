"""The guide to production: its values are rendered with its Secrets, and loaded as the gateway would load them."""

import re

import pytest

from gateway.app.settings_file import load_settings
from gateway.auth import keys
from tests.helm.pods import Pod
from tests.support.manual import blocks

pytestmark = pytest.mark.real

GUIDE = "docs/guides/production.md"
CONTENTS = {
    "postgres": "postgresql://127.0.0.1/toolway",
    "redis": "redis://127.0.0.1",
    "webhook-url": "http://127.0.0.1/hook",
    "webhook-secret": "whsec_a2V5",
}


def secrets_of_the_guide():
    """Only those that its commands make."""
    commands = "".join(blocks(GUIDE, "sh")).replace("\\\n", "")
    contents = CONTENTS | {"signing-key.pem": keys.file_text([keys.new_key()])}
    return {
        name: {key: contents.get(key, f"the {key}") for key in re.findall(r"--from-\w+ ([\w.-]+)", flags)}
        for name, flags in re.findall(r"create secret generic (\S+)(.*)", commands)
    }


def test_the_example_renders_and_loads(each_helm, tmp_path):
    [values] = blocks(GUIDE, "yaml")
    objects = each_helm.render("toolway", values, namespace="toolway")
    pod = Pod(objects, tmp_path / "pod", secrets_of_the_guide())
    settings = load_settings(pod.place("settings") / "toolway.yaml")

    deployment = objects.one("Deployment")["spec"]
    assert (deployment["replicas"], deployment["strategy"]["type"]) == (3, "RollingUpdate")
    assert {"Ingress", "ServiceMonitor", "PrometheusRule"} <= {item["kind"] for item in objects}
    assert settings.store.get_secret_value() == CONTENTS["postgres"]
    assert settings.auth.oidc and not settings.auth.api_keys and not settings.counts_in_memory
    for storage in (settings.files, settings.archive):
        assert storage.options["secret_access_key"].get_secret_value() == "the s3-key"
    assert [webhook.key for webhook in settings.webhooks] == [b"key"]
    assert settings.budgets.allowances.keys() == {"per_user", "per_tenant"}
