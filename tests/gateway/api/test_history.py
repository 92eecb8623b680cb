"""Listing and searching conversations."""

from gateway.runs import search
from tests.support.scripted_model import call


async def listed(client, **query):
    response = await client.get("/v1/conversations", params=query)
    assert response.status_code == 200, response.text
    return response.json()["conversations"]


async def ids(client, q, **query):
    return [each["id"] for each in await listed(client, q=q, **query)]


async def test_a_search_reads_titles_ids_and_the_users_words(world, store_settings, monkeypatch):
    monkeypatch.setattr(search, "_AT_ONCE", 2)
    client = await world.start(**store_settings)
    for conversation, message in (
        ("first", "Pay ÉMILE in Москва"),
        ("first", f'{"So " * 50}he said "100% sure" of a_b\\c'),
        ("second", "请帮我取消订单 42"),
        ("Third-9", "1000 sure of axb"),
    ):
        world.model.add("Noted.")
        await client.chat(message, conversation)
    everything = ["Third-9", "second", "first"]
    for q, expected in {
        " ": everything,
        "émile МОСКВА": ["first"],
        "取消订单": ["second"],
        "４２": ["second"],
        "third-": ["Third-9"],
        "SURE": ["Third-9", "first"],
        "sure pay": ["first"],
        "%": ["first"],
        "a_b": ["first"],
        '"100%': ["first"],
        "\\c": ["first"],
        "sure 订单": [],
        "\0": [],
    }.items():
        assert await ids(client, q) == expected, q
    [newer] = await listed(client, q="sure", limit=1)
    [older] = await listed(client, q="sure", before=newer["updatedAt"])
    assert "excerpt" not in newer and older["excerpt"].endswith('he said "100% sure" of a_b\\c')
    assert (await client.get("/v1/conversations", params={"q": "x" * 201})).status_code == 422


async def test_a_search_finds_nothing_hidden_and_nobody_elses(world, store_settings):
    keys = [{"key": name, "user": name} for name in ("ann", "bo")]
    started = await world.start(agent={"expose": "names"}, auth={"api_keys": keys}, **store_settings)
    ann, bo = await world.client(started, "ann"), await world.client(started, "bo")
    world.model.add(call("get_account", {"account_id": "zq77"}), "Fine.")
    await ann.chat("Look it up")
    assert "zq77" in str(world.told_model())
    assert await ids(ann, "look") == ["c"]
    assert [await ids(ann, q) for q in ("zq77", "asked", "scope", "ann")] == [[]] * 4
    assert await ids(bo, "look") == await ids(bo, "look", userId="ann") == []


async def test_with_no_auth_the_user_id_tells_two_conversations_of_one_id_apart(world, store_settings):
    client = await world.start(**store_settings)
    for message, user in (("Mine", {}), ("Of Ann", {"userId": "ann"}), ("Of Bo", {"userId": "bo"})):
        world.model.add("Noted.")
        await client.chat(message, **user)
    rows = await listed(client)
    assert [row["userId"] for row in rows] == ["bo", "ann", (await client.get("/v1/me")).json()["user"]]
    for row in rows:
        opened = await client.get("/v1/conversations/c", params={"userId": row["userId"]})
        assert opened.json()["messages"][0]["content"] == row["title"]
    await client.delete("/v1/conversations/c", params={"userId": "ann"})
    assert [row["title"] for row in await listed(client)] == ["Of Bo", "Mine"]
