"""The gateway in front of a real Meilisearch, which answers 202 to every write and may fail its task later."""

import asyncio
import json
import secrets
import signal

import httpx
import pytest

from discovery.sources import parse_text
from tests.support.commands import run_toolway, serving_gateway
from tests.support.harness import Client
from tests.support.manual import blocks
from tests.support.programs import find_program, running
from tests.support.scripted_model import call
from tests.support.shared import SHARED, needs_shared
from tests.support.sockets import eventually, free_port, serving

pytestmark = pytest.mark.real

KEY = secrets.token_hex(16)
WAIT = {
    "tool": "get_task",
    "arguments": {"uid": "{{ result.taskUid }}"},
    "until": "result.status not in ['enqueued', 'processing']",
    "failed_when": "result.status != 'succeeded'",
}


def operation(name, parameter=None, body=None):
    found = {"operationId": name, "responses": {"default": {"description": "A reply"}}}
    if parameter:
        found["parameters"] = [{"name": "uid", "in": "path", "required": True, "schema": {"type": parameter}}]
    if body:
        found["requestBody"] = {"required": True, "content": {"application/json": {"schema": body}}}
    return found


INDEX = {"type": "object", "properties": {"uid": {"type": "string"}}, "required": ["uid"]}
PATHS = {
    "/indexes": {"post": operation("create_index", body=INDEX)},
    "/indexes/{uid}": {"delete": operation("delete_index", "string")},
    "/tasks/{uid}": {"get": operation("get_task", "integer")},
}


@pytest.fixture
def meili(tmp_path):
    """A client of a new server."""
    address = f"127.0.0.1:{free_port()}"
    command = [find_program("meilisearch"), "--no-analytics", "--http-addr", address, "--master-key", KEY]
    url, headers = f"http://{address}", {"Authorization": f"Bearer {KEY}"}
    with (
        running(command, ready_url=f"{url}/health", log=tmp_path / "meilisearch.log", cwd=tmp_path, env={}),
        httpx.Client(base_url=url, headers=headers, trust_env=False) as client,
    ):
        yield client


def service(folder, url, **settings):
    document = {"openapi": "3.1.0", "info": {"title": "Search", "version": "1"}, "paths": PATHS}
    (path := folder / "meilisearch.json").write_text(json.dumps(document))
    return {"openapi": str(path), "base_url": str(url), "auth": {"bearer": KEY}, "approval": "never", **settings}


def tasks(meili):
    return [(task["type"], task["status"]) for task in reversed(meili.get("/tasks").json()["results"])]


async def test_a_task_that_fails_is_a_failure_and_stops_the_writes_after_it(world, meili, store_settings):
    client = await world.start(service=service(world.folder, meili.base_url, wait=WAIT), **store_settings)
    books = {"uid": "books"}
    world.model.add(call("create_index", books), [call("create_index", books), call("delete_index", books)], "No")
    made, again, deleted = (await client.chat("Go"))["toolCalls"]
    assert (made["outcome"], made["body"]["status"], made["receipt"]["taskUid"]) == ("done", "succeeded", 0)
    assert (again["outcome"], again["body"]["error"]["code"]) == ("failed", "index_already_exists")
    assert deleted["outcome"] == "withdrawn" and len(world.model.requests) == 3
    assert tasks(meili) == [("indexCreation", "succeeded"), ("indexCreation", "failed")]


async def test_without_a_wait_a_write_is_only_accepted(world, meili):
    client = await world.start(service=service(world.folder, meili.base_url))
    result = (await client.tool("delete_index", uid="missing")).json()
    assert (result["outcome"], result["status"], result["body"]["status"]) == ("accepted", 202, "enqueued")


@needs_shared
async def test_the_manuals_example_works_on_meilisearchs_own_document(tmp_path, meili):
    wait = parse_text(blocks("docs/topics/jobs.md", "yaml")[0].encode(), "jobs.yaml")["services"]["search"]["wait"]

    def write(wait):
        search = service(tmp_path, meili.base_url, wait=wait, openapi=str(SHARED / "corpus/documents/meilisearch.json"))
        (tmp_path / "toolway.yaml").write_text(json.dumps({"services": {"search": search}}))

    write(wait | {"tool": "delete_index"})
    checked = await run_toolway(tmp_path, "check")
    assert checked.status == 2 and "services.search.wait.tool: search_delete_index is a write" in checked.err
    write(wait)
    assert (checked := await run_toolway(tmp_path, "check")).status == 0, checked.err
    called = await run_toolway(tmp_path, "call", "search", "delete_index", "--args", '{"index_uid": "missing"}')
    assert (called.status, json.loads(called.out)["body"]["error"]["code"]) == (1, "index_not_found")


async def test_a_job_is_followed_across_a_sigkill(world, meili, store_settings):
    polled, killed = asyncio.Event(), asyncio.Event()

    async def relay(scope, receive, send):
        """Holds polls back, since a real task ends too soon to be caught running."""
        if scope["method"] == "GET":
            polled.set()
            await killed.wait()
        headers = {"Content-Type": "application/json"}
        reply = meili.request(scope["method"], scope["path"], content=(await receive()).get("body"), headers=headers)
        await send({"type": "http.response.start", "status": reply.status_code, "headers": reply.headers.raw})
        await send({"type": "http.response.body", "body": reply.content})

    meili.headers["Accept-Encoding"] = "identity"
    world.model.add(call("delete_index", {"uid": "missing"}), "There is no such index.")
    async with serving(relay, lifespan="off") as url:
        settings = world.settings(service=service(world.folder, url, wait=WAIT, idempotent=True), **store_settings)
        (world.folder / "toolway.yaml").write_text(json.dumps(settings))
        async with serving_gateway(world.folder) as first, Client(first.url) as client:
            async with client.chat_stream("Delete it"):
                await asyncio.wait_for(polled.wait(), 30)
            await first.stop(signal.SIGKILL)
        killed.set()
        async with serving_gateway(world.folder) as second, Client(second.url) as client:

            async def answered():
                return await client.state() == "idle"

            await eventually(answered, 60)
    [result] = world.told_model()
    assert (result["outcome"], result["body"]["error"]["code"]) == ("failed", "index_not_found")
    assert tasks(meili) == [("indexDeletion", "failed")] and len(world.model.requests) == 2
