"""What the charts render, and what they refuse."""

import json
import tomllib

import pytest
import yaml

from gateway.app.gateway import DRAIN_SECONDS
from gateway.settings.limits import ScriptSettings
from tests.helm.charts import CHECKOUT, FIRST, IMAGE, SHARED, shop_values

pytestmark = pytest.mark.real

ONLY_POSTGRES = SHARED | {"redis": {}}
CLAIM = {"persistentVolumeClaim": {"claimName": "shared"}}
BUDGETS = {"budgets": {"per_user": {"tokens": 1000, "per": "1d"}}}


def mounted(**source):
    return {"volumes": [{"name": "shared", **source}], "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}


@pytest.mark.parametrize(("chart", "values"), [("toolway", FIRST), ("toolway-sidecar", {}), ("shop", shop_values())])
def test_the_charts_lint(each_helm, chart, values):
    assert "WARNING" not in each_helm.quietly("lint", "--strict", chart, values=values)


def test_the_default_image_tag_is_the_package_version(helm):
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    containers = helm.render("toolway", FIRST).containers | helm.render("shop", shop_values()).containers
    assert {container["image"] for container in containers.values()} == {f"example.test/toolway:{version}"}


@pytest.mark.parametrize("values", [FIRST, FIRST | SHARED])
def test_rendering_makes_no_key_and_is_the_same_each_time(each_helm, values):
    first = each_helm.render("toolway", values)
    assert first == each_helm.render("toolway", values)
    assert first.all("Secret") == []


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"image": {"repository": ""}}, "image.repository: build"),
        ({"adminKey": {"secret": ""}}, "adminKey.secret: name"),
        ({"replicas": 2}, "SQLite serves one Pod at a time"),
        ({"autoscaling": {"enabled": True}}, "SQLite serves one Pod at a time"),
        ({**SHARED, "replicas": 2, "redis": {}}, "several replicas need Redis"),
        ({**SHARED, "signingKey": {}}, "signingKey.secret: with no volume"),
        ({"persistence": {"enabled": False}}, "signingKey.secret: with no volume"),
        ({"ingress": {"enabled": True, "host": "a.test"}}, "open /metrics to everyone"),
        ({"settings": {"store": "${URL}"}}, "from the value `postgres`"),
        ({"settings": {"models": {"default": {"key": "hunter2"}}}}, "settings.models.default.key: a ConfigMap"),
        ({"settings": {"auth": {"api_keys": [{"key": "hunter2"}]}}}, "settings.auth.api_keys.0.key: a ConfigMap"),
        ({"settings": {"kubernetes": {"namespaces": {"a": {"auth": {"bearer": "hunter2"}}}}}}, "a.auth.bearer: a Con"),
        ({"settings": {"network": {"proxy": "http://me:hunter2@proxy.test"}}}, "settings.network.proxy: a ConfigMap"),
        ({"settings": {"files": {"options": {"proxy_url": "http://me:hunter2@a.test"}}}}, "proxy_url: a ConfigMap"),
        ({"settings": {"models": {"a": {"key": "${file:/secrets/model/key}"}}}}, "Add model to `secretFiles`"),
        ({"workers": 2}, "several workers need PostgreSQL"),
        ({**ONLY_POSTGRES, "workers": 2, "settings": {"limits": {"per_user": "1/day"}}}, "several workers need Redis"),
        ({**ONLY_POSTGRES, "workers": 2, "settings": {"services": {"a": {"cache": "1m"}}}}, "workers need Redis"),
        ({"settings": {"archive": {"to": "archive"}}}, "settings.archive.to: this folder would not outlast"),
        ({"settings": {"files": "file:///data/../tmp"}}, "settings.files: this folder"),
        ({**SHARED, "settings": {"files": {"url": "file:///data/files"}}}, "settings.files.url: this folder"),
        ({**mounted(emptyDir={}), "settings": {"files": "file:///shared/files"}}, "settings.files: this folder"),
        ({**mounted(**CLAIM), "settings": {"files": "file:///shared-2"}}, "settings.files: this folder"),
        ({"secretFiles": ["../other"]}, "secretFiles"),
        ({"adminKey": {"secret": "Toolway."}}, "adminKey"),
        ({"replicaCount": 2}, "replicaCount"),
    ],
)
def test_unsafe_gateway_values_are_refused_with_the_cause(each_helm, values, cause):
    refusal = each_helm.refusal("toolway", FIRST | values)
    assert cause in refusal
    assert "hunter2" not in refusal


@pytest.mark.parametrize(
    ("values", "strategy", "claims"),
    [({}, "Recreate", 1), ({**SHARED, "redis": {}}, "Recreate", 0), (SHARED, "RollingUpdate", 0)],
)
def test_pods_overlap_only_when_all_state_is_shared(helm, values, strategy, claims):
    objects = helm.render("toolway", FIRST | values)
    assert objects.one("Deployment")["spec"]["strategy"]["type"] == strategy
    assert len(objects.all("PersistentVolumeClaim")) == claims


@pytest.mark.parametrize(
    ("change", "restarts"),
    [
        ({"settings": {"agents": {"default": {"prompt": "Be brief."}}}}, False),
        ({"files": {"overlay.yaml": "overlay: 1.1.0"}}, False),
        ({"settings": {"issuer": "bank"}}, True),
        ({"settings": {"cors_origins": ["https://shop.test"]}}, True),
        ({"files": {"hooks.py": "pass"}}, True),
        ({"signingKey": {"secret": "other"}}, True),
    ],
)
def test_pods_are_replaced_only_for_what_cannot_be_reloaded(helm, change, restarts):
    before, after = helm.render("toolway", FIRST), helm.render("toolway", FIRST | change)
    assert (before.template != after.template) == restarts


@pytest.mark.parametrize(("settings", "restarts"), [(BUDGETS, False), ({"limits": {"per_user": "1/day"}}, True)])
def test_without_redis_a_first_rate_limit_replaces_the_pods_and_a_budget_does_not(helm, settings, restarts):
    before, after = (helm.render("toolway", FIRST | ONLY_POSTGRES | {"settings": it}) for it in ({}, settings))
    assert (before.template != after.template) == restarts


@pytest.mark.parametrize(
    "values",
    [
        {"settings": {"files": "file:///data/files", "archive": {"to": "/data/archive"}}},
        {**SHARED, **mounted(**CLAIM), "settings": {"files": "file:///shared", "archive": {"to": "/shared/old"}}},
        {**SHARED, "settings": {"files": "s3://bucket/files", "archive": {"to": "${ARCHIVE}"}}},
    ],
)
def test_files_and_archives_may_go_wherever_they_last(each_helm, values):
    assert values["settings"].items() <= each_helm.render("toolway", FIRST | values).settings.items()


ALL_SCRIPTS = ScriptSettings().workers * ScriptSettings().memory // 2**20


@pytest.mark.parametrize(
    ("values", "cpu", "memory", "limits"),
    [
        ({}, "250m", "256Mi", {"memory": f"{512 + ALL_SCRIPTS}Mi"}),
        (
            {"workers": 3, "settings": {"scripts": {"workers": 2, "memory": "0.5 GB"}}},
            "750m",
            "768Mi",
            {"memory": "4608Mi"},
        ),
        ({"settings": {"scripts": {"workers": 1, "memory": 64 * 2**20}}}, "250m", "256Mi", {"memory": "576Mi"}),
        ({"settings": {"scripts": {"workers": "${N}", "memory": "${SIZE}"}}}, "250m", "256Mi", {"memory": "1536Mi"}),
        ({"resources": {"requests": {"cpu": 1}, "limits": {"memory": "1Gi"}}}, 1, "256Mi", {"memory": "1Gi"}),
        ({"resources": {"limits": None}}, "250m", "256Mi", None),
    ],
)
def test_resources_follow_the_workers_and_scripts_unless_they_are_given(each_helm, values, cpu, memory, limits):
    resources = each_helm.render("toolway", FIRST | SHARED | values).containers["gateway"]["resources"]
    assert (resources["requests"], resources.get("limits")) == ({"cpu": cpu, "memory": memory}, limits)


def test_the_grace_period_outlasts_the_drain(helm):
    objects, closing = helm.render("toolway", FIRST), 10  # For connections, MCP programs and the last spans.
    pause = dict(flag.split("=") for flag in objects.containers["gateway"]["args"])["--shutdown-delay"]
    assert objects.template["spec"]["terminationGracePeriodSeconds"] >= int(pause) + DRAIN_SECONDS + closing


@pytest.mark.parametrize("namespaces", [{"shop": {}}, ["shop"], "shop"])
def test_each_way_to_name_a_namespace_gives_a_role(helm, namespaces):
    objects = helm.render("toolway", FIRST | {"settings": {"kubernetes": {"namespaces": namespaces}}})
    assert objects.one("Role")["metadata"]["namespace"] == "shop"


def test_the_first_charts_values_still_render_as_they_did(each_helm):
    """With all of that chart's defaults written out, as `--reuse-values` or a copy of its values.yaml gives them."""
    values = yaml.safe_load((CHECKOUT / "tests/helm/values-0.1.0.yaml").read_text())
    objects = each_helm.render("toolway", values | FIRST | {"workers": None, "secretFiles": None})
    container = objects.containers["gateway"]
    assert container["resources"] == values["resources"]
    assert container["args"][:3] == ["--config=/etc/toolway/toolway.yaml", "--host=0.0.0.0", "--port=8080"]
    assert container["args"][3:] == ["--shutdown-delay=5"]


def test_settings_and_files_arrive_as_written(each_helm):
    tools = {"POST /orders": {"confirm": '取消订单 {{ order_id }}？\n  "on": #1\n---\n'}}
    settings = {
        "services": {"shop": {"tools": tools, "roles": ["no", "007", "1e3"], "tls": {"key": "client.key"}}},
        "models": {"default": {"key": "${KEY}", "context_window": 2_000_000, "params": {"top_p": None}}},
        "auth": {"oidc": {"issuer": "https://login.test", "audience": "toolway"}},
        "network": {"proxy": "http://proxy.test:3128", "ca": "ca.pem"},
    }
    objects = each_helm.render("toolway", {**IMAGE, "settings": settings, "files": {"a.txt": "  {{ a }}\r\n"}})
    assert objects.settings == {**settings, "data_dir": "/data"}
    assert objects.one("ConfigMap")["data"]["a.txt"] == "  {{ a }}\r\n"


def test_without_discovery_the_gateway_has_no_rights_and_no_token(helm):
    objects = helm.render("toolway", FIRST)
    assert [item["kind"] for item in objects if "Role" in item["kind"]] == []
    assert objects.template["spec"]["automountServiceAccountToken"] is False


def test_the_monitors_select_the_ports_that_serve_metrics(helm):
    gateway = helm.render("toolway", FIRST | {"serviceMonitor": {"enabled": True}, "metricsToken": {"secret": "a"}})
    monitor, service = gateway.one("ServiceMonitor")["spec"], gateway.one("Service")
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    [endpoint] = monitor["endpoints"]
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    assert endpoint["authorization"] == {"credentials": {"name": "a", "key": "metrics-token"}}

    shop = helm.render("shop", shop_values(podMonitor={"enabled": True}))
    monitor = shop.one("PodMonitor")["spec"]
    assert monitor["selector"]["matchLabels"] == shop.template["metadata"]["labels"]
    assert monitor["podMetricsEndpoints"][0]["port"] == shop.containers["toolway-proxy"]["ports"][0]["name"]


def test_the_alerts_and_the_dashboard_are_wrapped_unchanged(each_helm):
    objects = each_helm.render("toolway", FIRST | {"alerts": {"enabled": True}, "dashboard": {"enabled": True}})
    files = CHECKOUT / "helm/toolway/files"
    assert objects.one("PrometheusRule")["spec"] == yaml.safe_load((files / "alerts.yaml").read_bytes())
    [dashboard] = [item["data"] for item in objects.all("ConfigMap") if "toolway.json" in item["data"]]
    assert json.loads(dashboard["toolway.json"]) == json.loads((files / "dashboard.json").read_bytes())


@pytest.mark.parametrize(
    ("version", "native", "is_native"),
    [("1.28.9", "auto", False), ("v1.29.1-eks-1", "auto", True), ("1.28.9", True, True), ("1.34.0", False, False)],
)
def test_the_proxy_is_native_where_the_cluster_allows(each_helm, version, native, is_native):
    objects = each_helm.render("shop", shop_values(proxy={"native": native}), "--kube-version", version)
    proxy = objects.containers["toolway-proxy"]
    assert proxy in objects.template["spec"]["initContainers" if is_native else "containers"]
    assert proxy.get("restartPolicy") == ("Always" if is_native else None)


@pytest.mark.parametrize(
    ("proxy", "port", "annotated"),
    [({}, 9000, True), ({"route": False}, 8081, False), ({"enabled": False}, 8081, True)],
)
def test_the_service_leads_to_the_proxy_once_it_is_routed(helm, proxy, port, annotated):
    values = shop_values(proxy=proxy, servicePort=80, networkPolicy={"enabled": False})
    service = helm.render("shop", values).one("Service")
    assert service["spec"]["ports"][0]["targetPort"] == port
    annotations = {"toolway.dev/openapi": "/openapi.json", "toolway.dev/port": "80"}
    assert service["metadata"]["annotations"] == (annotations if annotated else None)


@pytest.mark.parametrize(
    ("gateway", "ports"),
    [({}, [9000]), ({"enabled": True}, [9000]), ({"enabled": True, "adminKey": {"secret": "a"}}, [9000, 8090])],
)
def test_the_policy_opens_only_the_proxy_and_a_gateway_that_has_auth(helm, gateway, ports):
    objects = helm.render("shop", shop_values(gateway=gateway))
    policy = objects.one("NetworkPolicy")["spec"]
    assert policy["podSelector"]["matchLabels"] == objects.template["metadata"]["labels"]
    assert policy["ingress"] == [{"ports": [{"port": port, "protocol": "TCP"} for port in ports]}]
    assert [port["targetPort"] for port in objects.one("Service")["spec"]["ports"]] == ports
    reachable = [name for name, container in objects.containers.items() if "--host=0.0.0.0" in container["args"]]
    assert reachable == ["toolway-proxy", "shop", "toolway-gateway"][: len(ports) + 1]


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"upstreamPort": 0}, "upstreamPort: give"),
        ({"upstreamPort": 9000}, "proxy.port: another container"),
        ({"proxy": {"jwksUrl": ""}}, "proxy.jwksUrl: give"),
        ({"proxy": {"route": False}}, "would cut the service off"),
        ({"proxy": {"mode": "required"}}, "mode"),
        ({"jwks": "http://gateway.test"}, "jwks"),
    ],
)
def test_unusable_sidecar_values_are_refused_with_the_cause(each_helm, values, cause):
    assert cause in each_helm.refusal("shop", shop_values(**values))
