"""Streams are told of changes, however those come, and ask nothing while there are none. The model is scripted."""

import asyncio
import contextlib

import psycopg
import pytest

from gateway.api import live, sse
from gateway.app.gateway import open_gateway
from gateway.app.settings_file import load_settings
from gateway.store import notices
from gateway.store.database import change
from tests.support.harness import sse_events
from tests.support.sockets import eventually

CONVERSATION, APPROVALS = "/v1/conversations/c/events?live=true", "/v1/approvals?live=true"


@contextlib.asynccontextmanager
async def following(client, path):
    """Yields a function that waits for an event with a given text in it."""
    async with client.stream("GET", path) as response:
        events = sse_events(response)

        async def hears(text):
            async with asyncio.timeout(10):
                while text not in str((await anext(events)).data):
                    pass

        yield hears


async def hears_of_changes(world, watcher, writer, meanwhile=lambda: asyncio.sleep(0)):
    world.model.add("First.", "Second.")
    await writer.chat("Hi")
    async with following(watcher, CONVERSATION) as chat, following(watcher, APPROVALS) as approvals:
        await chat("done")
        await approvals("pending")
        await meanwhile()
        await writer.chat("Once more")
        await chat("Once more")
        held = await writer.tool("pay", to="bob")
        await approvals("bob")
        await writer.decide(held)
        await approvals("'done'")
        await writer.delete("/v1/conversations/c")
        await chat("not_found")


async def no_look(self, now):
    pass


async def test_a_process_wakes_its_own_streams_and_idle_ones_read_nothing(world, store_settings, monkeypatch):
    monkeypatch.setattr(notices.Notices, "_look", no_look)
    client = await world.start(**store_settings)

    async def stays_quiet():
        await asyncio.sleep(0.1)
        with monkeypatch.context() as broken:
            broken.setattr(client.gateway.runner.store, "events", None)
            broken.setattr(client.gateway.approvals, "page", None)
            await asyncio.sleep(0.6)

    await hears_of_changes(world, client, client, stays_quiet)


@pytest.mark.real
async def test_replicas_tell_each_other(world, postgres, monkeypatch):
    monkeypatch.setattr(notices.Notices, "_look", no_look)
    url = postgres.new_database()
    async with world.running(store=url) as first, world.running(store=url) as second:
        await hears_of_changes(world, first, second, lambda: eventually(lambda: first.gateway.notices._is_listening))


@pytest.mark.real
async def test_no_change_is_lost_with_the_listening_connection(world, postgres, monkeypatch):
    monkeypatch.setattr(notices, "_ROLL_CALL_SECONDS", 0)
    url = postgres.new_database()
    async with world.running(store=url) as first, world.running(store=url) as second:

        async def cut():
            await eventually(lambda: first.gateway.notices._is_listening)
            with psycopg.connect(url) as admin:
                listeners = "FROM pg_stat_activity WHERE query = 'LISTEN toolway' AND datname = current_database()"
                assert admin.execute(f"SELECT pg_terminate_backend(pid) {listeners}").fetchall()

        await hears_of_changes(world, first, second, cut)
        await eventually(lambda: first.gateway.notices._is_listening)


@pytest.mark.real
async def test_no_change_is_lost_behind_a_pooler(world, postgres, monkeypatch):
    monkeypatch.setattr(notices, "_ROLL_CALL_SECONDS", 0)
    with postgres.behind_pgbouncer(pool_mode="transaction", default_pool_size=6) as url:
        async with world.running(store=url) as first, world.running(store=url) as second:
            await hears_of_changes(world, first, second)
            assert first.gateway.database.channel is None


async def test_what_another_process_does_to_sqlite_is_found(world):
    client = await world.start()
    world.model.add("First.")
    await client.chat("Hi")
    held = (await client.tool("pay", to="bob")).json()["callId"]
    key = await client.gateway.runner.store.key_of_any_user("default", held)
    async with (
        following(client, CONVERSATION) as chat,
        following(client, APPROVALS) as approvals,
        open_gateway(load_settings(world.settings()), serving=False) as beside,
    ):
        await approvals("bob")
        await beside.conversations.cancel(key)
        await approvals("withdrawn")
        await change(beside.database, "DELETE FROM conversations")
        client.gateway.notices.look_for_deletions()
        await chat("not_found")


async def test_a_stream_goes_on_until_its_credential_is_withdrawn(world, monkeypatch):
    monkeypatch.setattr(live, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(sse, "LIVE_KEEP_ALIVE_SECONDS", 0.02)
    old, new = ({"api_keys": [{"key": f"{name}-key-0123456789", "user": "u"}]} for name in ("old", "new"))
    client = await world.start(auth=old)
    async with (await world.client(client, "old-key-0123456789")).stream("GET", APPROVALS) as response:
        lines = response.aiter_lines()
        async with asyncio.timeout(10):
            for _ in range(3):
                while "keep-alive" not in await anext(lines):
                    pass
            await client.gateway.apply(load_settings(world.settings(auth=new)))
            async for _ in lines:
                pass
