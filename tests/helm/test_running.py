"""The rendered Pods, run as local processes. The model is scripted."""

import pytest

from gateway.auth import keys
from tests.gateway.cli.test_workers import workers_of
from tests.helm.charts import FIRST, SHARED, shop_values
from tests.helm.pods import running_pod
from tests.support.files import upload
from tests.support.harness import Client
from tests.support.redis import running_redis
from tests.support.scripted_model import ScriptedModel, call
from tests.support.sockets import eventually, free_port, serving

pytestmark = pytest.mark.real

SECRETS = {"toolway": {"admin-key": "sesame", "metrics-token": "figures"}, "model": {"MODEL_KEY": "model-key"}}
JWKS = "/.well-known/jwks.json"


def local(port):
    return f"http://127.0.0.1:{port}"


@pytest.fixture
async def scene(helm, tmp_path):
    """A model that cancels an order, the shop's Pod, and values for a gateway in front of it."""
    port, proxy_port, model = free_port(), free_port(), ScriptedModel(call("cancel_order", {"order_id": 42}), "Done.")
    proxy = {"port": proxy_port, "jwksUrl": local(port) + JWKS, "audience": "shop"}
    shop = helm.render("shop", shop_values(upstreamPort=free_port(), proxy=proxy))
    async with serving(model) as model_url, running_pod(shop, tmp_path / "shop"):
        settings = {
            "services": {"shop": {"openapi": f"{local(proxy_port)}/openapi.json", "prefix": ""}},
            "models": {"default": {"url": f"{model_url}/v1", "name": "scripted", "key": "${MODEL_KEY}"}},
        }
        values = FIRST | {"port": port, "settings": settings, "envFrom": [{"secretRef": {"name": "model"}}]}
        yield values, local(proxy_port)


async def last_request(shop_url):
    """Asked with no token, as the shop's existing clients do."""
    async with Client(shop_url) as shop:
        request = (await shop.get("/activity")).json()[-1]
    return request["path"], request["user"], request["approved_by"]


async def test_a_chat_and_the_signing_key_survive_an_upgrade(helm, scene, tmp_path):
    values, shop_url = scene
    async with Client(local(values["port"]), "sesame") as client:
        async with running_pod(helm.render("toolway", values), tmp_path / "old", SECRETS) as pod:
            held, published = await client.chat("Cancel order 42."), (await client.get(JWKS)).json()
            assert (await pod.processes["gateway"].stop()).status == 0

        values["settings"]["cors_origins"] = ["https://shop.test"]
        async with running_pod(helm.render("toolway", values), tmp_path / "new", SECRETS) as pod:
            assert (await client.get(JWKS)).json() == published
            assert (await client.decide(held)).json()["agentMessage"] == "Done."
            assert await last_request(shop_url) == ("/orders/42/cancel", "admin", "admin")

            async def hidden():
                return "cancel_order" not in await client.tool_names()

            values["settings"]["services"]["shop"]["tools"] = {"cancel_order": {"hidden": True}}
            pod.mount(helm.render("toolway", values))
            await eventually(hidden)


async def test_rotated_secrets_reach_a_running_pod(helm, world, tmp_path):
    service = {"openapi": f"{world.bank_url}/openapi.json", "auth": {"bearer": "${file:/secrets/bank/token}"}}
    values = FIRST | {"port": free_port(), "secretFiles": ["bank"], "settings": {"services": {"bank": service}}}
    objects, url = helm.render("toolway", values), local(values["port"])
    secrets = {"toolway": {"admin-key": "old"}, "bank": {"token": "first"}}
    async with (
        running_pod(objects, tmp_path / "pod", secrets) as pod,
        Client(url, "old") as old,
        Client(url, "new") as new,
    ):
        assert (await old.tool("bank_list_payments")).status_code == 200
        secrets |= {"toolway": {"admin-key": "new"}, "bank": {"token": "second"}}
        pod.mount(objects)

        async def admitted():
            return (await new.tool("bank_list_payments")).status_code == 200

        await eventually(admitted)
        assert (await old.tool("bank_list_payments")).status_code == 401
    assert [request.headers["authorization"] for request in world.bank.requests] == ["Bearer first", "Bearer second"]


async def test_a_write_that_one_replica_holds_is_signed_by_another(helm, scene, postgres, tmp_path):
    (values, shop_url), other_port = scene, free_port()
    values |= {**SHARED, "replicas": 2, "metricsToken": {"secret": "toolway"}}
    values["settings"]["limits"] = {"per_user": "60/minute"}
    with running_redis(tmp_path / "redis") as redis:
        secrets = SECRETS | {"postgres": {"url": postgres.new_database()}, "redis": {"url": redis.url}}
        secrets["toolway"] = secrets["toolway"] | {"signing-key.pem": keys.file_text([keys.new_key()])}
        async with (
            running_pod(helm.render("toolway", values), tmp_path / "one", secrets),
            running_pod(helm.render("toolway", values | {"port": other_port}), tmp_path / "two", secrets),
            Client(local(values["port"]), "sesame") as one,
            Client(local(other_port), "sesame") as two,
        ):
            assert (await two.decide(await one.chat("Cancel order 42."))).json()["agentMessage"] == "Done."
            assert await last_request(shop_url) == ("/orders/42/cancel", "admin", "admin")
            assert (await one.get("/metrics")).status_code == 401
            assert (await one.get("/metrics", headers={"Authorization": "Bearer figures"})).status_code == 200


async def test_workers_keep_files_on_a_claim_that_outlasts_the_pod(helm, postgres, tmp_path):
    values = FIRST | SHARED | {"redis": {}, "port": free_port(), "workers": 2}
    values["settings"] = {"files": "file:///shared/files", "budgets": {"per_user": {"tokens": 1000, "per": "1d"}}}
    values["volumes"] = [{"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}}]
    values["volumeMounts"] = [{"name": "shared", "mountPath": "/shared"}]
    secrets = {"postgres": {"url": postgres.new_database()}}
    secrets["toolway"] = SECRETS["toolway"] | {"signing-key.pem": keys.file_text([keys.new_key()])}
    async with (
        running_pod(helm.render("toolway", values), tmp_path / "pod", secrets) as pod,
        Client(local(values["port"]), "sesame") as client,
    ):
        assert len(workers_of(pod.processes["gateway"])) == 2
        file = await upload(client, content=b"kept")
    assert (tmp_path / "claim-shared/files" / file["id"]).read_bytes() == b"kept"


@pytest.mark.parametrize("secret", ["toolway", ""])
async def test_a_gateway_in_the_pod_serves_that_pods_api(helm, tmp_path, secret):
    port, proxy_port = free_port(), free_port()
    gateway = {"port": port, "adminKey": {"secret": secret}}
    values = shop_values(upstreamPort=free_port(), proxy={"port": proxy_port}, gateway=gateway)
    objects = helm.render("shop", values, "--values", "shop/values-gateway.yaml")
    async with (
        running_pod(objects, tmp_path / "pod", SECRETS) as pod,
        Client(local(port), secret and "sesame") as client,
    ):
        await pod.processes["toolway-gateway"].printed("listening on")
        await eventually(client.tool_names, 40)
        assert (await client.chat("look up order 42"))["agentMessage"].startswith("Order 42 is ")
        path, user, _ = await last_request(local(proxy_port))
        assert path == "/orders/42"
        assert user == "admin" if secret else user
