"""The manual against the settings model."""

import json
import re
from typing import get_args, get_origin

import pytest

from discovery.sources import parse_text
from gateway.app.settings_file import check_settings
from gateway.settings.base import Section
from gateway.settings.root import Settings
from tests.support.certificates import Authority
from tests.support.manual import PAGES, blocks, quoted, rows, sections

# Where each part of the model is described.
PLACES = {
    "Settings": "topics/settings.md#top-level",
    "Limits": "topics/settings.md#limits",
    "McpSettings": "topics/settings.md#top-level",
    "FunctionSettings": "topics/settings.md#top-level",
    "OpenApiService": "topics/settings.md#services",
    **dict.fromkeys(("McpService", "Command"), "topics/mcp-servers.md#settings"),
    "GrpcService": "topics/grpc.md#settings",
    "KafkaService": "topics/kafka.md#settings",
    **dict.fromkeys(
        ("OpenApiTenant", "McpTenant", "GrpcTenant", "KafkaTenant"), "guides/tenants.md#a-service-for-each-tenant"
    ),
    "Selector": "topics/settings.md#services",
    "ToolSettings": "topics/settings.md#tools",
    **dict.fromkeys(("ServiceAuth", "Basic", "ApiKey", "OAuthClient", "Tls"), "topics/settings.md#credentials"),
    "TokenExchange": "topics/security.md#the-users-own-token",
    "NetworkSettings": "topics/settings.md#outbound-traffic",
    "ApprovalRule": "topics/approvals.md#rules",
    "AuditSettings": "topics/audit.md#what-deletion-leaves",
    "Masking": "topics/results.md#masking",
    "Constant": "topics/settings.md#services",
    "ScriptSettings": "topics/scripts.md#limits",
    "FileStorage": "topics/files.md#storage",
    "ArchiveSettings": "topics/audit.md#settings",
    "Paging": "topics/scripts.md#paging",
    "Wait": "topics/jobs.md#the-wait-setting",
    "ModelSettings": "topics/models.md#settings",
    "Price": "topics/usage.md#prices",
    **dict.fromkeys(("BudgetSettings", "Allowance"), "topics/usage.md#budgets"),
    "Quirks": "topics/models.md#quirks",
    "AgentSettings": "topics/agents.md#agents",
    "Rule": "topics/agents.md#rules",
    "RuleStep": "topics/plans.md#rules-with-steps",
    "UndoSettings": "topics/plans.md#undo",
    "Webhook": "topics/approvals.md#webhooks",
    "PromptVersion": "topics/agents.md#prompts",
    "Fallback": "topics/agents.md#fallbacks",
    "Shadow": "topics/changes.md#shadows",
    **dict.fromkeys(("AuthSettings", "CallerKey", "Oidc", "ClaimNames"), "topics/security.md#callers"),
    **dict.fromkeys(("KubernetesSettings", "NamespaceSettings"), "topics/kubernetes.md#settings"),
}
# These have a table there, with a row for every key.
TABLED = "Settings Limits OpenApiService ToolSettings ServiceAuth ApprovalRule ModelSettings Quirks AgentSettings"
TABLED += " Rule AuthSettings NetworkSettings ScriptSettings Paging Wait FileStorage"
# Pages with YAML that is something else, and the top-level keys that tell it.
OTHER_YAML = {
    "docs/topics/openapi.md": {"overlay"},
    "docs/topics/kubernetes.md": {"replicas", "dependencies", "toolway-sidecar"},
}


def parts(annotation):
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
        for field in annotation.model_fields.values():
            yield from parts(field.annotation)
    for argument in get_args(annotation):
        yield from parts(argument)


KEYS = {part.__name__: set(part.model_fields) for part in parts(Settings)}
for kind in ("NamespaceSettings", "McpService", "GrpcService", "KafkaService"):
    KEYS[kind] -= KEYS["OpenApiService"]
KEYS["TokenExchange"] -= KEYS["OAuthClient"]


def described(part):
    page, _, anchor = PLACES[part].partition("#")
    return sections(f"docs/{page}")[anchor]


@pytest.mark.parametrize("part", KEYS)
def test_every_key_is_documented_in_its_place(part):
    spans = [span for token in described(part) if token.type == "inline" for span in quoted(token.content)]
    assert KEYS[part] - {name for span in spans for name in span.partition(":")[0].split(".")} == set()


@pytest.mark.parametrize("part", TABLED.split())
def test_a_table_of_keys_has_all_that_exist_and_no_other(part):
    assert {key for row in rows(described(part)) for key in quoted(row[0])} == KEYS[part]


def test_the_settings_page_names_no_key_that_does_not_exist():
    values = {"default", "toolway", "iss", "api", "servers", "false", "_", "agent", "conversation", "body"}
    values |= {"writes", "never", "always", "read", "write"}
    texts = [
        token.content
        for each in sections("docs/topics/settings.md").values()
        for token in each
        if token.type == "inline"
    ]
    named = {span for text in texts for span in quoted(text) if re.fullmatch(r"[a-z_][a-z0-9_]*", span)}
    assert named - values - set().union(*KEYS.values()) == set()


def examples():
    for page in PAGES:
        for number, text in enumerate(blocks(page, "yaml"), 1):
            data = parse_text(text.encode(), page, unique_keys=True)
            # A list is a mock model's script.
            if isinstance(data, dict) and not OTHER_YAML.get(page, set()) & set(data):
                # A chart's values hold the file under `settings`.
                yield pytest.param(data.get("settings", data), text, id=f"{page}-{number}")


@pytest.mark.parametrize(("data", "text"), list(examples()))
def test_every_settings_example_loads(data, text, tmp_path, monkeypatch):
    urls = {"DATABASE_URL": "postgresql://127.0.0.1/toolway", "REDIS_URL": "redis://127.0.0.1"}
    urls["WEBHOOK_SECRET"] = "whsec_a2V5"
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, urls.get(name, f"value-of-{name}"))
    (tmp_path / "secret").write_text("value")
    data = json.loads(re.sub(r"\$\{file:[^}]+", "${file:secret", json.dumps(data)))
    Authority(tmp_path, "company-ca")
    (tmp_path / "script.yaml").write_text(blocks("docs/topics/evaluations.md", "yaml")[-1])
    assert check_settings(data, tmp_path).model_fields_set == set(data)
