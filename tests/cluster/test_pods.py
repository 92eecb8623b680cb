"""The image and the unchanged charts on a real node, at the restricted Pod Security level. The model is scripted."""

import asyncio
import collections
import contextlib
import itertools
import json
import threading

import httpx
import pytest

from gateway.auth import keys
from tests.cluster.images import TAG, TOOLWAY
from tests.cluster.node import from_pods, until
from tests.helm.test_image import EXTRAS
from tests.support.files import upload
from tests.support.harness import Client
from tests.support.redis import running_redis
from tests.support.scripted_model import ScriptedModel, call
from tests.support.sockets import eventually, serving

pytestmark = pytest.mark.timeout(900)

IMAGE = {"repository": TOOLWAY, "tag": TAG}
ADMIN, CLERK = "admin-sesame", "clerk-sesame"
REFUNDS_AT_MOST = 5000
"""Of a cent each, which order 43 can bear."""


def obey(request):
    """The model's every turn. A user's message is a tool's name and its arguments, as JSON."""
    last = request["messages"][-1]
    return call(*json.loads(last["content"].splitlines()[0])) if last["role"] == "user" else "Done."


def asking(tool, **arguments):
    return json.dumps([tool, arguments])


async def until_it_has_tools(client):
    async def has_tools():
        # kube-proxy routes to a Pod a moment after it is ready.
        with contextlib.suppress(httpx.ConnectError):
            return await client.tool_names()

    await eventually(has_tools, 60)


@pytest.fixture(scope="module")
def model_url():
    """On a thread of its own, so that it answers while a test waits for Helm."""
    loop, server = asyncio.new_event_loop(), serving(ScriptedModel(default=obey), lifespan="off")
    url = loop.run_until_complete(server.__aenter__())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield from_pods(url)
    asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
    loop.call_soon_threadsafe(loop.stop)


class Site:
    """A gateway in one namespace, which discovers a shop in another."""

    def __init__(self, node, name, model_url, **secrets):
        self.node, self.namespace, self.shop_namespace = node, name, f"{name}-shop"
        node.new_namespace(name)
        node.new_namespace(self.shop_namespace)
        secrets |= {"admin-key": ADMIN, "clerk-key": CLERK, "signing-key.pem": keys.file_text([keys.new_key()])}
        node.apply("Secret", "toolway", name, stringData=secrets)
        self.settings = {
            "models": {"default": {"url": f"{model_url}/v1", "name": "scripted"}},
            "kubernetes": {"namespaces": {self.shop_namespace: {}}},
            "auth": {"api_keys": [{"key": "${file:/secrets/toolway/clerk-key}", "user": "clerk", "approve": True}]},
        }
        self.values = {
            "image": IMAGE,
            "adminKey": {"secret": "toolway"},
            "secretFiles": ["toolway"],
            "networkPolicy": {"enabled": True},
            "settings": self.settings,
        }

    def install(self, **values):
        self.values |= values
        self.node.install("toolway", self.namespace, self.values)

    def install_shop(self, gateway="toolway"):
        proxy = {"jwksUrl": f"http://{gateway}.{self.namespace}.svc:8080/.well-known/jwks.json"}
        self.node.install("shop", self.shop_namespace, {"toolway-sidecar": {"image": IMAGE, "proxy": proxy}})

    def start(self, **values):
        self.install_shop()
        self.install(**values)
        self.url = self.node.expose(self.namespace, "toolway")
        self.shop_url = self.node.expose(self.shop_namespace, "shop")

    def stop(self):
        for namespace in (self.namespace, self.shop_namespace):
            self.node.kubectl("delete", "deployments", "--all", "--namespace", namespace)

    def tool(self, name):
        return f"shop_{self.shop_namespace}_{name}"

    def pods(self):
        pods = self.node.get(self.namespace, "pods", "--selector", "app.kubernetes.io/name=toolway")["items"]
        return {pod["metadata"]["name"] for pod in pods}

    def replace_pods(self, **values):
        old = self.pods()
        self.install(**values)
        until(lambda: not old & self.pods(), "end of the old Pods")

    def python(self, code):
        command = ["exec", "--namespace", self.namespace, "deployment/toolway", "--", "python", "-c", code]
        return self.node.kubectl(*command).strip()

    def from_shop(self, path):
        return httpx.get(self.shop_url + path, trust_env=False, timeout=30).json()

    def requests_to(self, path):
        return [(it["user"], it["approved_by"]) for it in self.from_shop("/activity") if it["path"] == path]

    @contextlib.asynccontextmanager
    async def clerk(self):
        async with Client(self.url, CLERK) as client:
            await until_it_has_tools(client)
            yield client


async def add_up_a_file(client, conversation):
    file = await upload(client, "rows.csv", b"amount,note\n" + (b"2," + b"x" * 1000 + b"\n") * 2000, "text/csv")
    code = f'sum(int(row["amount"]) for row in read_rows("file:{file["id"]}"))'
    [script] = (await client.chat(asking("run_code", code=code), conversation, files=[file["id"]]))["toolCalls"]
    assert script.get("body") == 4000, script


def passes(tested):
    assert tested.returncode == 0, tested.stdout + tested.stderr
    return tested.stdout.count("\nok ")


class TestOneReplica:
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, node, model_url):
        # A local volume, unlike a hostPath, is root's until the kubelet applies the Pod's fsGroup.
        (node.folder / "volume").mkdir(0o700)
        here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        volume = {"capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"]}
        volume |= {"local": {"path": str(node.folder / "volume")}}
        volume |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
        node.apply("PersistentVolume", "data", spec=volume)
        site = Site(node, "one", model_url)
        site.start()
        yield site
        site.stop()

    def test_the_gateway_and_the_proxy_are_not_root_and_cannot_write_to_the_image(self, site):
        code = "import os; print(os.stat('/proc/1').st_uid, bool(os.statvfs('/').f_flag & os.ST_RDONLY))"
        proxy = ["--namespace", site.shop_namespace, "deployment/shop", "--container", "toolway-proxy"]
        assert site.python(code) == "65532 True"
        assert site.node.kubectl("exec", *proxy, "--", "python", "-c", code).strip() == "65532 True"

    def test_the_extras_load(self, site):
        assert site.python(f"import {EXTRAS}, grpc; print(psycopg.pq.__impl__)") == "binary"

    async def test_an_approved_write_reaches_the_shop_once_with_the_users_name(self, site):
        async with site.clerk() as client:
            held = await client.chat(asking(site.tool("cancel_order"), order_id=42), "write")
            assert site.requests_to("/orders/42/cancel") == []
            assert (await client.decide(held)).json()["agentMessage"] == "Done."
            await client.decide(held)
        assert site.requests_to("/orders/42/cancel") == [("clerk", "clerk")]

    async def test_a_script_reads_an_upload(self, site):
        async with site.clerk() as client:
            await add_up_a_file(client, "file")

    async def test_a_held_write_and_the_signing_key_outlast_the_pod(self, site):
        async with site.clerk() as client:
            held = await client.chat(asking(site.tool("cancel_order"), order_id=44), "upgrade")
            published = (await client.get("/.well-known/jwks.json")).json()
        site.replace_pods(podAnnotations={"release": "2"})
        async with site.clerk() as client:
            assert (await client.get("/.well-known/jwks.json")).json() == published
            assert (await client.decide(held)).json()["agentMessage"] == "Done."
        assert site.requests_to("/orders/44/cancel") == [("clerk", "clerk")]

    def test_helm_test_passes(self, site):
        assert passes(site.node.helm_test("toolway", site.namespace)) == 6
        assert passes(site.node.helm_test("shop", site.shop_namespace)) == 3

    async def test_helm_test_fails_on_settings_that_the_running_gateway_refused(self, site):
        site.install(settings=site.settings | {"agents": {"default": {"model": "absent"}}})
        async with Client(site.url, ADMIN) as admin:

            async def refused():
                await asyncio.sleep(0.5)
                return (await admin.get("/v1/health")).json()["settingsFaults"]

            await eventually(refused, 120)
        tested = site.node.helm_test("toolway", site.namespace)
        assert tested.returncode != 0
        assert "FAILED The settings have no faults" in tested.stdout

    def test_helm_test_fails_on_a_proxy_that_cannot_fetch_the_keys(self, site):
        site.install_shop(gateway="absent")
        until(lambda: len(site.node.get(site.shop_namespace, "pods", "-l", "app=shop")["items"]) == 1, "lone Pod")
        tested = site.node.helm_test("shop", site.shop_namespace)
        assert tested.returncode != 0
        assert "keys_unavailable" in tested.stdout


class TestOnPostgres:
    @pytest.fixture(scope="class")
    @classmethod
    def site(cls, node, model_url, postgres):
        with running_redis(node.folder / "redis") as redis:
            site = Site(node, "two", model_url, store=from_pods(postgres.new_database()), redis=from_pods(redis.url))
            site.start(
                replicas=2,
                postgres={"secret": "toolway", "key": "store"},
                redis={"secret": "toolway", "key": "redis"},
                signingKey={"secret": "toolway"},
            )
            yield site
            site.stop()

    async def test_an_upgrade_during_traffic_fails_no_request_and_neither_loses_nor_doubles_a_write(self, site, capsys):
        numbers, made, failures = itertools.count(), [], []
        upgrade = asyncio.create_task(asyncio.to_thread(site.replace_pods, podAnnotations={"release": "2"}))

        async def refund_until_upgraded():
            """With no retry, and over connections that are kept open."""
            async with site.clerk() as client:
                while not upgrade.done() and (number := next(numbers)) < REFUNDS_AT_MOST:
                    message = asking(site.tool("create_refund"), order_id=43, amount=0.01, reason=str(number))
                    try:
                        decided = await client.decide(await client.chat(message, f"refund-{number}"))
                        assert decided.json().get("agentMessage") == "Done.", decided.text
                        made.append(str(number))
                    except (httpx.HTTPError, AssertionError) as error:
                        failures.append(f"{number}: {error!r}")

        await asyncio.gather(upgrade, *(refund_until_upgraded() for _ in range(4)))

        received = collections.Counter(refund["reason"] for refund in site.from_shop("/orders/43")["refunds"])
        lost, doubled = set(made) - set(received), [reason for reason, times in received.items() if times > 1]
        with capsys.disabled():
            print(f"\n{len(made)} refunds, {len(failures)} failed, {len(lost)} lost, {len(doubled)} doubled")
        assert (failures, lost, doubled) == ([], set(), [])
        assert 0 < len(made) < REFUNDS_AT_MOST, "the traffic must last as long as the upgrade"
        assert set(site.requests_to("/orders/43/refunds")) == {("clerk", "clerk")}

    def test_helm_test_passes(self, site):
        assert passes(site.node.helm_test("toolway", site.namespace)) == 6

    async def test_workers_run_scripts_and_writes(self, site):
        site.replace_pods(replicas=1, workers=2)
        assert len(site.python("print(open('/proc/1/task/1/children').read())").split()) == 2
        for number in range(4):
            async with site.clerk() as client:
                await add_up_a_file(client, f"file-{number}")
        async with site.clerk() as one, site.clerk() as other:
            held = await one.chat(asking(site.tool("cancel_order"), order_id=42), "write")
            assert (await other.decide(held)).json()["agentMessage"] == "Done."
        assert site.requests_to("/orders/42/cancel") == [("clerk", "clerk")]


async def test_a_gateway_in_the_shops_pod_serves_that_shop(node):
    node.new_namespace("own")
    node.apply("Secret", "toolway", "own", stringData={"admin-key": ADMIN})
    node.install("shop", "own", {"toolway-sidecar": {"image": IMAGE}}, "--values", "charts/shop/values-gateway.yaml")
    async with Client(node.expose("own", "shop", "toolway-gateway"), ADMIN) as client:
        await until_it_has_tools(client)
        assert (await client.chat("look up order 42"))["agentMessage"] == "Order 42 is paid."
    assert passes(node.helm_test("shop", "own")) == 3
