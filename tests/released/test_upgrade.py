"""Upgrading from release 0.1.0. Both releases run as real processes, beside a recording bank and a scripted model."""

import asyncio
import contextlib
import json
import signal
from urllib.parse import urlsplit

import pytest
import yaml

from tests.released.release import unpack
from tests.released.test_store import known_part, newly_sent
from tests.support.commands import run_toolway, serving_gateway, started
from tests.support.relay import relay_to
from tests.support.scripted_model import call
from tests.support.sockets import eventually, free_port

pytestmark = pytest.mark.real

KEYS = [
    {"key": "ann", "user": "ann", "approve": True},
    {"key": "backend", "user": "shop", "act_for_users": True},
]
UNHELD = {"tools": {"edit_account": {"approval": "never"}}}
IN_USE = "a gateway of an earlier release is using the store"


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """The environment in which `toolway` is release 0.1.0."""
    return unpack(tmp_path_factory.mktemp("release"))


def write_settings(world, **changes):
    whole = world.settings(UNHELD, auth={"api_keys": KEYS}, **changes)
    (world.folder / "toolway.yaml").write_text(yaml.safe_dump(whole))


def note(client, text, tool="edit_account"):
    return client.tool(tool, {"Idempotency-Key": text}, account_id="7", note=text)


async def kill_during_a_write(world, gateway, ann, tool):
    """Returns the event that lets the bank answer."""
    world.bank.replies.append(answer := asyncio.Event())
    world.model.add(call(tool, {"account_id": "7", "note": "interrupted"}))
    async with ann.chat_stream("Leave a note", "interrupted"):
        await eventually(lambda: world.bank.writes)
        await gateway.stop(signal.SIGKILL)
    world.model.add("That is all I know.")
    return answer


async def outcome_of_the_interrupted_write(ann):
    async def ended():
        return await ann.state("interrupted") == "idle"

    await eventually(ended, 30)
    [made] = (await ann.get("/v1/conversations/interrupted")).json()["messages"][1]["toolCalls"]
    return made["outcome"]


async def audited_writes(world):
    verified, listed = await asyncio.gather(
        run_toolway(world.folder, "log", "--verify"), run_toolway(world.folder, "log", "--kind", "write", "--json")
    )
    assert verified.status == 0, verified.out
    return len([json.loads(line) for line in listed.out.splitlines()])


async def test_a_running_gateway_is_upgraded_with_all_that_it_holds(world, store_settings, earlier):
    write_settings(world, **store_settings)
    async with serving_gateway(world.folder, env=earlier) as gateway:
        ann, backend = [await world.client(gateway, key) for key in ("ann", "backend")]
        token = (await backend.post("/v1/tokens", json={"userId": "访客"})).json()["token"]
        world.model.add(call("pay", {"to": "history"}), "付好了。", call("pay", {"to": "chat"}))
        await ann.decide(await ann.chat("请付款", "history"))
        in_chat = await (await world.client(gateway, token)).chat("Pay", "held")
        direct, keyed = await ann.tool("pay", to="direct"), await note(ann, "keyed")
        history = (await ann.get("/v1/conversations/history")).json()
        public_keys = (await ann.get("/.well-known/jwks.json")).json()

        # Neither a second gateway nor a command may migrate the store under this one.
        commands = [["log"], ["serve", "--port", 0]] if store_settings else [["log"]]
        for refused in await asyncio.gather(*(run_toolway(world.folder, *each) for each in commands)):
            assert refused.status == 2 and IN_USE in refused.err
        assert len((await ann.get("/v1/approvals")).json()["approvals"]) == 1
        assert newly_sent(world) == [{"to": "history"}, {"note": "keyed"}]
        await kill_during_a_write(world, gateway, ann, "edit_account")

    async with serving_gateway(world.folder) as gateway:
        assert "migrated the store" in gateway.err
        ann, visitor = [await world.client(gateway, key) for key in ("ann", token)]
        assert await outcome_of_the_interrupted_write(ann) == "unknown"
        assert known_part((await ann.get("/v1/conversations/history")).json(), history) == history
        assert (await ann.get("/.well-known/jwks.json")).json() == public_keys
        assert known_part((await note(ann, "keyed")).json(), keyed.json()) == keyed.json()
        world.model.add("Paid.")
        for client, held in (visitor, in_chat), (ann, direct):
            assert [(await client.decide(held)).status_code for _ in range(2)] == [200, 409]
        assert newly_sent(world) == [{"note": "interrupted"}, {"to": "chat"}, {"to": "direct"}]

    writes, going_back = await asyncio.gather(
        audited_writes(world), run_toolway(world.folder, "serve", "--port", 0, env=earlier)
    )
    assert writes == 5
    assert going_back.status == 2 and "this Toolway knows only up to 1" in going_back.err


async def test_a_replica_that_was_cut_off_during_the_migration_can_change_nothing(world, postgres, earlier):
    import psycopg

    url = postgres.new_database()
    port = urlsplit(url).port
    async with relay_to(port) as relay:
        write_settings(world, store=url.replace(f":{port}/", f":{relay.port}/"))
        async with serving_gateway(world.folder, env=earlier) as replica:
            ann = await world.client(replica, "ann")
            world.model.add(call("edit_account", {"account_id": "7", "note": "before"}), "Noted.")
            await ann.chat("Leave a note")
            relay.stall()
            relay.cut()
            with psycopg.connect(url, autocommit=True) as watcher:
                sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'toolway' AND datname = %s"
                await eventually(lambda: watcher.execute(sessions, [watcher.info.dbname]).fetchone() == (0,))
                direct = world.folder / "direct.yaml"
                direct.write_text(yaml.safe_dump({"store": url}))
                assert (await run_toolway(world.folder, "log", "--config", direct)).status == 0
                # A person's own session is not fenced.
                assert watcher.execute("UPDATE conversations SET title = 'Notes'").rowcount == 1
            relay.resume()

            refused = [await note(ann, "after"), await ann.delete("/v1/conversations/c")]
            assert [(each.status_code, each.json()["code"]) for each in refused] == [(503, "store_unavailable")] * 2
            assert await ann.state() == "idle"
        assert newly_sent(world) == [{"note": "before"}]
        assert await audited_writes(world) == 1


async def test_each_gateway_works_with_each_sidecar_and_a_dedupe_store_outlives_both(world, earlier):
    port, ports = free_port(), {name: free_port() for name in ("earlier", "today", "upgraded")}
    service = {"openapi": f"{world.bank_url}/openapi.json", "idempotent": True, **UNHELD}
    services = {name: service | {"base_url": f"http://127.0.0.1:{ports[name]}"} for name in ports}
    write_settings(world, services=services)

    @contextlib.asynccontextmanager
    async def sidecar(name, env=None):
        flags = ["--upstream", world.bank_url, "--audience", name, "--port", ports[name], "--dedupe", f"{name}.db"]
        flags += ["--jwks", f"http://127.0.0.1:{port}/.well-known/jwks.json"]
        async with started(world.folder, "sidecar", *flags, env=env) as command:
            await command.printed("listening")
            yield command

    async def pay_through_both(ann):
        for name in "earlier", "today":
            assert (await ann.decide(await ann.tool(f"{name}_pay", to=name))).json()["outcome"] == "done"
        seen = [(write.json["to"], write.headers["x-agent-user"]) for write in world.bank.writes]
        assert seen == [("earlier", "ann"), ("today", "ann")]
        world.bank.requests.clear()

    async with sidecar("earlier", earlier), sidecar("today"):
        async with sidecar("upgraded", earlier) as old, serving_gateway(world.folder, port=port, env=earlier) as first:
            ann = await world.client(first, "ann")
            await pay_through_both(ann)
            (await kill_during_a_write(world, first, ann, "upgraded_edit_account")).set()
            await old.stop()
        async with sidecar("upgraded"), serving_gateway(world.folder, port=port) as second:
            ann = await world.client(second, "ann")
            # The gateway asks again, and gets the reply that the earlier sidecar stored.
            assert await outcome_of_the_interrupted_write(ann) == "done"
            assert newly_sent(world) == [{"note": "interrupted"}]
            await pay_through_both(ann)
