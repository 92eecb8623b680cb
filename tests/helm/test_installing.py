"""The charts on a real API server, in namespaces that enforce the restricted Pod Security level."""

import json

import pytest

from tests.helm.charts import FIRST, SHARED, Objects, shop_values
from tests.helm.pods import running_pod
from tests.support.harness import Client
from tests.support.sockets import eventually, free_port

pytestmark = pytest.mark.real

RESTRICTED = [f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")]
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "test-"}}


def new_namespace(cluster):
    name = cluster.kubectl("create", "-f", "-", "-o", "name", input=json.dumps(NAMESPACE)).strip().partition("/")[2]
    cluster.kubectl("label", "namespace", name, *RESTRICTED)
    cluster.kubectl("create", "serviceaccount", "default", "-n", name)
    return name


def install(helm, cluster, namespace, chart, values, *arguments):
    """Install or upgrade, and return what the release holds."""
    where = ("--kubeconfig", cluster.kubeconfig, "-n", namespace)
    helm.quietly("upgrade", "--install", chart, f"./{chart}", *where, *arguments, values=values)
    manifest = helm.quietly("get", "manifest", chart, *where)
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", input=manifest)
    objects = Objects(manifest)
    # The level is enforced on Pods, and no controller is here to make one.
    pod = {**objects.template, "metadata": {**objects.template["metadata"], "name": "trial"}}
    with cluster.client() as client:
        reply = client.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict", json=pod)
    assert (reply.status_code, reply.headers.get("warning")) == (201, None), reply.text
    return objects


def test_the_gateway_installs_grows_and_shrinks(each_helm, cluster):
    namespace, watched = new_namespace(cluster), new_namespace(cluster)
    everything = {
        "settings": {"kubernetes": {"namespaces": {watched: {}}}},
        "metricsToken": {"secret": "toolway"},
        "autoscaling": {"enabled": True},
        "workers": 2,
        "secretFiles": ["model"],
        "ingress": {"enabled": True, "host": "toolway.test", "tlsSecret": "tls", "className": "nginx"},
        "networkPolicy": {"enabled": True, "from": [{"namespaceSelector": {}}], "egress": [{"ports": [{"port": 443}]}]},
        "dashboard": {"enabled": True},
        "nodeSelector": {"pool": "a"},
        "imagePullSecrets": [{"name": "registry"}],
        "podLabels": {"team": "a"},
        "envFrom": [{"secretRef": {"name": "keys"}}],
    }
    claims = set()
    for values in ({}, {**SHARED, "replicas": 3}, SHARED | everything, {}):
        install(each_helm, cluster, namespace, "toolway", FIRST | values)
        claims.add(cluster.kubectl("get", "pvc", "toolway", "-n", namespace, "-o", "jsonpath={.metadata.uid}"))
        assert cluster.kubectl("get", "pvc", "-n", namespace, "-o", "jsonpath={..deletionTimestamp}") == ""
    assert len(claims) == 1
    assert cluster.kubectl("get", "roles,rolebindings", "-n", watched, "-o", "name") == ""


def test_the_shop_installs_and_upgrades_in_each_form(each_helm, cluster):
    namespace = new_namespace(cluster)
    for proxy, arguments, containers in (
        ({"native": False}, (), ["shop", "toolway-proxy"]),
        ({}, (), ["toolway-proxy", "shop"]),
        ({}, ("-f", "shop/values-gateway.yaml"), ["toolway-proxy", "shop", "toolway-gateway"]),
    ):
        objects = install(each_helm, cluster, namespace, "shop", shop_values(proxy=proxy), *arguments)
        assert list(objects.containers) == containers


def rights(cluster, account, namespace):
    review = {"spec": {"namespace": namespace}}
    headers = {"Authorization": f"Bearer {cluster.service_account_token(*account)}"}
    with cluster.client() as client:
        reply = client.post("/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", json=review, headers=headers)
    return {
        (verb, group, resource)
        for rule in reply.json()["status"]["resourceRules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def test_the_roles_give_only_list_and_watch_on_services_where_named(helm, cluster):
    home, first, second, other = (new_namespace(cluster) for _ in range(4))
    settings = {"kubernetes": {"namespaces": {first: {}, second: None}}}
    pod = install(helm, cluster, home, "toolway", FIRST | {"settings": settings}).template["spec"]
    assert pod["automountServiceAccountToken"] is True

    def beyond_any_account(namespace):
        return rights(cluster, (home, pod["serviceAccountName"]), namespace) - rights(cluster, (home, "default"), other)

    needed = {("list", "", "services"), ("watch", "", "services")}
    assert [beyond_any_account(name) for name in (first, second, home, other)] == [needed, needed, set(), set()]


async def test_under_those_roles_the_shop_is_discovered_and_called_through_its_proxy(helm, cluster, tmp_path):
    home, watched = new_namespace(cluster), new_namespace(cluster)
    port, proxy_port, token = free_port(), free_port(), tmp_path / "token"
    access = {"api_url": cluster.url, "token_file": str(token), "ca_file": str(cluster.ca)}
    values = FIRST | {"port": port, "settings": {"kubernetes": {"namespaces": {watched: {}}, **access}}}
    gateway = install(helm, cluster, home, "toolway", values)
    token.write_text(cluster.service_account_token(home, gateway.template["spec"]["serviceAccountName"]))
    url = f"http://127.0.0.1:{port}"
    proxy = {"port": proxy_port, "mode": "require", "jwksUrl": f"{url}/.well-known/jwks.json"}
    shop = helm.render("shop", shop_values(upstreamPort=free_port(), proxy=proxy), namespace=watched)
    # Nothing routes a cluster IP here, so the Service names loopback and its target port.
    service = shop.one("Service")
    ports = [{"name": entry["name"], "port": entry["targetPort"]} for entry in service["spec"]["ports"]]
    service["spec"] = {"type": "ExternalName", "externalName": "localhost", "ports": ports}

    async with (
        running_pod(gateway, tmp_path / "gateway", {"toolway": {"admin-key": "sesame"}}),
        running_pod(shop, tmp_path / "shop"),
        Client(url, "sesame") as client,
    ):
        assert await client.tool_names() == []
        cluster.kubectl("create", "-f", "-", input=json.dumps(service))
        [name] = [name for name in await eventually(client.tool_names) if name.endswith("get_order")]
        result = (await client.tool(name, order_id=42)).json()
        assert (result["outcome"], result["body"]["id"]) == ("done", 42)

        async def gone():
            return not await client.tool_names()

        cluster.kubectl("delete", "service", "shop", "-n", watched)
        await eventually(gone)
