"""Files and archives in MinIO, behind two replicas on PostgreSQL."""

import asyncio
import gzip
import json
import os

import httpx
import pytest
from obstore.store import from_url
from starlette.requests import Request
from starlette.responses import Response

from benchmarks import files as benchmark
from gateway.app.erasure import Erasure
from gateway.auth.callers import LOCAL
from gateway.store.archive import records
from gateway.store.database import change
from tests.support.commands import started
from tests.support.files import attachment, handle, parts, take_files, upload
from tests.support.programs import find_program, running
from tests.support.scripted_model import call
from tests.support.sockets import free_port, serving
from tests.support.stored import archiver, count, live_a_little

pytestmark = pytest.mark.real
USER, PASSWORD = "toolway", "a-password-for-tests"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    """The options that reach it. It has the bucket `files`."""
    folder, address = tmp_path_factory.mktemp("minio"), f"127.0.0.1:{free_port()}"
    (folder / "data/files").mkdir(parents=True)
    env = {"HOME": str(folder), "MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD}
    env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = [find_program("minio"), "server", folder / "data", "--address", address]
    with running(command, ready_url=f"http://{address}/minio/health/cluster", log=folder / "log", env=env):
        yield {"endpoint": f"http://{address}", "access_key_id": USER, "secret_access_key": PASSWORD}


def sizes(minio, url):
    store = from_url(url, config=minio, client_options={"allow_http": True})
    return sorted(each["size"] for each in store.list().collect())


async def test_any_replica_serves_sends_and_deletes_a_file(world, postgres, minio):
    take_files(world.bank)
    by_name = {**minio, "endpoint": minio["endpoint"].replace("127.0.0.1", "localhost")}
    shared, storage = {"store": postgres.new_database()}, {"url": "s3://files/replicas", "options": by_name}
    async with world.running(**shared) as before:
        early = await upload(before)
    one, two = [await world.start(files=storage, limits={"file_size": "12MB"}, **shared) for _ in range(2)]
    content = os.urandom(11_000_000)
    file = await upload(one, "scan.pdf", content, "application/pdf")
    assert (await two.get(f"/v1/files/{file['id']}")).content == content
    assert (await two.get(f"/v1/files/{early['id']}")).content == b"hello"
    too_large = await one.post("/v1/files", files={"file": b"x" * (12 * 1024**2 + 1)})
    assert too_large.status_code == 413

    world.bank.replies.append(attachment(b"%PDF", "application/pdf"))
    world.model.add(call("send_parts", {"files": [handle(file)]}), "Sent")
    [receipt] = (await two.decide(await one.chat("Send it", files=[file["id"]]))).json()["files"]
    assert parts(world.bank.writes[0]) == [("scan.pdf", "application/pdf", content)]
    assert (await one.get(f"/v1/files/{receipt['id']}")).content == b"%PDF"
    assert sizes(minio, storage["url"]) == [4, len(content)]
    await one.delete("/v1/conversations/c")
    assert sizes(minio, storage["url"]) == []


async def test_storage_that_refuses_loses_no_deletion_and_sends_no_write(world, minio):
    take_files(world.bank)
    storage = {"url": "s3://files/refusing", "options": {**minio, "allow_http": "true"}}
    async with world.running(files=storage) as client:
        file = await upload(client)
    wrong = {**storage, "options": {**minio, "secret_access_key": "another"}}
    async with world.running(files=wrong, service={"approval": "never", "retries": 0}) as client:
        assert (await client.post("/v1/files", files={"file": b"x"})).status_code == 503
        assert (await client.get(f"/v1/files/{file['id']}")).status_code == 503
        ended = (await client.tool("send_parts", files=[handle(file)])).json()
        assert ended["outcome"] == "failed" and not world.bank.writes
        assert (await client.delete(f"/v1/files/{file['id']}")).status_code == 204
    assert sizes(minio, storage["url"]) == [5]
    await (await world.start(files=storage)).gateway.delete_old()
    assert sizes(minio, storage["url"]) == []


async def test_a_url_alone_takes_the_rest_from_the_environment(world, minio, monkeypatch):
    for name, value in minio.items():
        monkeypatch.setenv("AWS_ENDPOINT_URL" if name == "endpoint" else f"AWS_{name.upper()}", value)
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")  # Only `network.proxy` counts.
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    client = await world.start(files="s3://files/environment")
    for content in (b"", b"hello"):
        assert (await client.get((await upload(client, content=content))["url"])).content == content
    monkeypatch.delenv("HTTP_PROXY")
    assert sizes(minio, "s3://files/environment") == [0, 5]


@pytest.mark.parametrize("place", ["sqlite", "postgres", "minio"])
async def test_a_large_file_is_never_held_whole(tmp_path, postgres, minio, place):
    settings = {
        "postgres": {"store": postgres.new_database()},
        "minio": {"files": {"url": "s3://files/large", "options": minio}},
    }
    added, _ = await benchmark.measure(tmp_path, **settings.get(place, {}))
    print(f"{place}: {added:.0f} MB")
    assert added < benchmark.TARGET


class Doorman:
    """Passes requests on to MinIO. It can answer as a full bucket does, or hold back the reply to one request."""

    def __init__(self, address):
        self.address, self.is_full, self.stall_at, self.stalled = address, False, None, asyncio.Event()

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        if self.is_full and request.method == "PUT":
            return await Response("<Error><Code>XMinioStorageFull</Code></Error>", 507)(scope, receive, send)
        async with httpx.AsyncClient(base_url=self.address, trust_env=False, verify=False) as client:
            target = request.url.path + (f"?{request.url.query}" if request.url.query else "")
            reply = await client.request(request.method, target, headers=request.headers.raw, content=body)
        if self.stall_at and request.method == self.stall_at[0] and self.stall_at[1] in target:
            self.stall_at = None
            self.stalled.set()
            return await receive()
        return await Response(reply.content, reply.status_code, reply.headers)(scope, receive, send)


async def test_an_archive_outlasts_a_full_bucket_and_kills_and_forgets_a_user(world, postgres, minio, tmp_path):
    shared = {"store": postgres.new_database(), "files": {"url": "s3://files/live", "options": minio}}
    client, doorman = await world.start(**shared), Doorman(minio["endpoint"])
    await live_a_little(world, client, "zelda", "quince")
    await live_a_little(world, client, "bob", "plums")

    def stored():
        store = from_url("s3://files/old", config=minio, client_options={"allow_http": True})
        found = {each["path"]: bytes(store.get(each["path"]).bytes()) for each in store.list().collect()}
        return b"".join(gzip.decompress(data) if name.endswith(".gz") else data for name, data in found.items())

    async def kill_at(stall_at, *command):
        doorman.stall_at = stall_at
        async with started(tmp_path, *command):
            await asyncio.wait_for(doorman.stalled.wait(), 60)
        doorman.stalled.clear()
        await change(client.gateway.database, "UPDATE archive_state SET held_until = 0")  # In place of waiting.

    async with serving(doorman, lifespan="off") as url:
        archive = {"to": "s3://files/old", "after": "0.1s", "options": minio | {"endpoint": url}}
        (tmp_path / "toolway.yaml").write_text(json.dumps(shared | {"archive": archive}))
        doorman.is_full = True
        mover = archiver(client, archive["to"], options=archive["options"])
        assert "507" in (await mover.move_old())[1] and await count(client, "conversations") == 2
        doorman.is_full = False
        await kill_at(("PUT", "/audit/"), "archive")
        assert (await mover.move_old())[1] is None
        assert [stored().count(it) for it in (b"file of quince", b"slow quince", b'"kind":"write"')] == [1, 1, 2]
        assert sizes(minio, "s3://files/live") == []
        await kill_at(("PUT", "/audit/"), "erase", "--user", "zelda", "--yes")
        await Erasure(client.gateway.runner, client.gateway.files, mover.settings, "default", "zelda").carry_out(
            LOCAL, "cli"
        )
        assert b"zelda" not in stored() and b"quince" not in stored() and b"file of plums" in stored()
        assert not (await records.verify(mover.archive, "default", ())).faults
