"""The gateway in front of a real Kubernetes API server, from its live documents."""

import asyncio

import pytest

from tests.support.kubernetes import running_kubernetes

pytestmark = pytest.mark.real

NAMESPACE = "shop"
MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
CORE_V3 = "/openapi/v3/api/v1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A service account and a certificate's user, who may work on one namespace's ConfigMaps and Services."""
    with running_kubernetes(tmp_path_factory.mktemp("kubernetes")) as cluster:
        for command in (
            f"namespace {NAMESPACE}",
            "serviceaccount gateway",
            "role editor --resource configmaps,services --verb get,list,create,patch,delete",
            f"rolebinding editor --role editor --serviceaccount {NAMESPACE}:gateway --user gateway",
        ):
            cluster.kubectl("--namespace", NAMESPACE, "create", *command.split())
        yield cluster


@pytest.fixture
def direct(cluster):
    with cluster.client() as client:
        yield client


def with_token(cluster):
    return {"tls": {"ca": str(cluster.ca)}, "auth": {"bearer": cluster.service_account_token(NAMESPACE, "gateway")}}


def with_certificate(cluster):
    certificate, key = cluster.client_certificate("gateway")
    return {"tls": {"ca": str(cluster.ca), "cert": str(certificate), "key": str(key)}}


async def start(world, cluster, access, path=CORE_V3):
    return await world.start(services={"k8s": {"openapi": cluster.url + path, **access}})


async def call(client, verb, **arguments):
    tool = f"k8s_{verb}_core_v1_namespaced_config_map"
    return await client.post(f"/v1/tools/{tool}", json={"namespace": NAMESPACE, **arguments})


def ended(response, outcome, status):
    assert response.status_code == 200, response.text
    result = response.json()
    assert (result["outcome"], result["status"]) == (outcome, status), result
    return result["body"]


@pytest.mark.parametrize("path", ["", CORE_V3], ids=["swagger-from-root", "openapi-3"])
@pytest.mark.parametrize("access", [with_token, with_certificate])
async def test_a_config_map_is_created_read_patched_and_deleted(world, cluster, direct, access, path):
    client = await start(world, cluster, access(cluster), path)
    name = f"{access.__name__.replace('_', '-')}.{'v3' if path else 'v2'}"
    address, data = f"{MAPS}/{name}", {"greeting": "你好", "changed": "old", "removed": "old"}

    held = await call(client, "create", metadata={"name": name, "labels": {"example.com/case": name}}, data=data)
    assert held.status_code == 202, held.text
    assert direct.get(address).status_code == 404
    ended(await client.decide(held), "done", 201)
    stored = direct.get(address).json()
    assert stored["data"] == data

    assert ended(await call(client, "read", name=name), "done", 200) == stored
    listed = ended(await call(client, "list", labelSelector=f"example.com/case in ({name}, other)"), "done", 200)
    assert [item["metadata"]["name"] for item in listed["items"]] == [name]

    held = await call(client, "patch", name=name, body={"data": {"changed": "新", "removed": None}})
    assert held.status_code == 202, held.text
    assert direct.get(address).json() == stored
    ended(await client.decide(held), "done", 200)
    assert direct.get(address).json()["data"] == {"greeting": "你好", "changed": "新"}

    held = await call(client, "delete", name=name)
    assert direct.get(address).status_code == 200
    ended(await client.decide(held), "done", 200)
    assert direct.get(address).status_code == 404


@pytest.mark.parametrize("access", [with_token, with_certificate])
async def test_a_write_that_rbac_forbids_fails_with_the_reason(world, cluster, direct, access):
    client = await start(world, cluster, access(cluster))

    held = await call(client, "create", namespace="default", metadata={"name": "forbidden"})
    assert 'gateway" cannot create resource "configmaps"' in ended(await client.decide(held), "failed", 403)["message"]
    assert direct.get("/api/v1/namespaces/default/configmaps/forbidden").status_code == 404


@pytest.mark.parametrize(("path", "name"), [("", "v2"), (CORE_V3, "v3")])
async def test_a_port_that_may_be_a_name_can_be_a_number(world, cluster, direct, path, name):
    client = await start(world, cluster, with_token(cluster), path)
    service = {
        "namespace": NAMESPACE,
        "metadata": {"name": name},
        "spec": {"ports": [{"port": 80, "targetPort": 8080}]},
    }

    held = await client.post("/v1/tools/k8s_create_core_v1_namespaced_service", json=service)
    assert held.status_code == 202, held.text
    ended(await client.decide(held), "done", 201)
    stored = direct.get(f"/api/v1/namespaces/{NAMESPACE}/services/{name}").json()
    assert stored["spec"]["ports"][0]["targetPort"] == 8080


async def test_without_the_private_ca_there_are_no_tools(world, cluster, capfd):
    client = await start(world, cluster, {"auth": with_token(cluster)["auth"]})

    assert not [tool for tool in await client.tool_names() if tool.startswith("k8s_")]
    assert "its certificate is not trusted" in "".join(capfd.readouterr())


async def test_a_held_write_is_sent_after_the_api_server_restarts(world, cluster, direct):
    client = await start(world, cluster, with_token(cluster))
    ended(await call(client, "list"), "done", 200)  # Leaves a connection for the restart to break.
    held = await call(client, "create", metadata={"name": "restarted"}, data={"key": "value"})

    await asyncio.to_thread(cluster.restart)

    ended(await client.decide(held), "done", 201)
    assert direct.get(f"{MAPS}/restarted").json()["data"] == {"key": "value"}
