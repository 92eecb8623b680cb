"""Prompt versions, memory, fallbacks and reloading, with a scripted model."""

import json

import pytest

import gateway
from gateway.app import reloading
from gateway.settings.base import SettingsError
from tests.support.files import upload
from tests.support.harness import Client
from tests.support.scripted_model import call
from tests.support.sockets import eventually, serving

VERSIONS = {"a": {"text": "A for {{ user }}"}, "b": {"text": "B"}, "draft": {"text": "D", "weight": 0}}


def system(world):
    """The operator's part of the system prompt."""
    return world.model.requests[-1]["messages"][0]["content"].partition("\n\nToday is")[0]


async def test_a_version_sticks_to_its_user_and_feedback_compares_them(world, store_settings):
    client = await world.start(agent={"prompts": VERSIONS}, **store_settings)
    world.model.add(*["Hello"] * 30)
    chosen = {}
    for user in "01234567":
        versions = {(await client.chat("Hi", name, userId=user))["promptVersion"] for name in "cd"}
        [chosen[user]] = versions
        assert system(world) == {"a": f"A for {user}", "b": "B"}[chosen[user]]
        for rating in ("bad", "good" if chosen[user] == "a" else "bad"):
            await client.post("/v1/conversations/c/feedback", params={"userId": user}, json={"rating": rating})
    given = list(chosen.values())
    assert (await client.get("/v1/feedback")).json()["versions"] == [
        {"agent": "default", "promptVersion": "a", "good": given.count("a"), "bad": 0},
        {"agent": "default", "promptVersion": "b", "good": 0, "bad": given.count("b")},
    ]
    client.headers["X-Prompt-Version"] = "draft"
    assert (await client.chat("Hi"))["promptVersion"] == "draft"
    client.headers["X-Prompt-Version"] = "other"
    assert (await client.post("/v1/agents/default/chat", json={"userMessage": "Hi"})).status_code == 422


@pytest.mark.parametrize("prompt", ["{{ usr }}", "{% if %}", "{{ user | nofilter }}"])
def test_a_prompt_is_checked_at_load(prompt):
    with pytest.raises(SettingsError, match=r"agents\.default\.prompt"):
        gateway.create_app({"agents": {"default": {"prompt": prompt}}})


async def test_a_prompt_is_sandboxed(world):
    client = await world.start(agent={"prompt": "x{{ user.__class__.__mro__ }}{{ roles.append }}"})
    world.model.add("Hello")
    await client.chat("Hi")
    assert system(world) == "x"


async def test_rules_and_prompts_share_a_bounded_memory_that_survives_a_restart(world):
    rules = [
        {"pattern": r"use (?P<id>\S+)", "reply": "OK", "remember": {"account": "{{ id }}"}},
        {"pattern": "show it", "tool": "get_account", "arguments": {"account_id": "{{ memory.account }}"}},
    ]
    agent = {"rules": rules, "prompt": "Account {{ memory.account }}"}
    async with world.running(agent=agent) as client:
        await client.chat("use {{7*7}}")
        await client.chat("use " + "x" * 5000)
    client = await world.start(agent=agent)
    world.model.add("Hello")
    assert (await client.chat("show it"))["toolCalls"][0]["arguments"] == {"account_id": "{{7*7}}"}
    await client.chat("Hi")
    assert system(world) == "Account {{7*7}}"


async def test_fallbacks_come_in_order_and_say_what_they_are(world):
    rule = {"pattern": r".*account (?P<account_id>\d+).*", "tool": "get_account", "only_as_fallback": True}
    fallback = {"recent_answer": "1h", "reply": "Sorry, {{ user }}."}
    client = await world.start(agent={"rules": [rule], "fallback": fallback}, service={"approval": "never"})
    world.model.add(call("list_payments"), "Two payments", call("pay", {"to": "x"}), "Paid")
    assert (await client.chat("My payments?"))["fallback"] is None
    await client.chat("Pay x")

    by_rule, recent = await client.chat("Is account 7 open?"), await client.chat("my  payments?", "new")
    assert (by_rule["fallback"]["kind"], by_rule["toolCalls"][0]["outcome"]) == ("rules", "done")
    assert recent["agentMessage"].startswith("Two payments") and "1 min ago" in recent["agentMessage"]
    assert recent["fallback"]["ageSeconds"] < 60
    for reply in (await client.chat("Pay x"), await client.chat("My payments?", userId="other")):
        assert reply["fallback"]["kind"] == "reply" and reply["agentMessage"].startswith("Sorry")


async def test_a_recent_answer_is_only_for_the_same_page_and_files(world):
    client = await world.start(agent={"fallback": {"recent_answer": "1h", "reply": "Sorry."}})
    first, second = [(await upload(client, content=text))["id"] for text in (b"Invoice 1", b"Invoice 2")]
    seen = [{"context": {"order": 42}}, {"files": [first]}]
    unseen = [{"context": {"order": 43}}, {"files": [second]}, {}]
    world.model.add("Order 42 is paid.", "Invoice 1 is paid.")
    for number, fields in enumerate(seen):
        await client.chat("Is this paid?", f"before-{number}", **fields)

    replies = [await client.chat("Is this paid?", f"after-{at}", **fields) for at, fields in enumerate(seen + unseen)]
    answers = [reply["agentMessage"].partition(".")[0] for reply in replies]
    assert answers == ["Order 42 is paid", "Invoice 1 is paid", "Sorry", "Sorry", "Sorry"]


async def test_no_fallback_hides_a_write(world):
    client = await world.start(agent={"fallback": {"reply": "Try later"}}, service={"approval": "never"})
    world.model.add(call("pay", {"to": "x"}))
    assert (await client.post("/v1/agents/default/chat", json={"userMessage": "Pay"})).status_code == 502


async def test_the_settings_file_is_followed_and_a_bad_one_changes_nothing(world, monkeypatch):
    monkeypatch.setattr(reloading, "_POLL_SECONDS", 0.01)
    path = world.folder / "toolway.yaml"
    path.write_text(json.dumps(world.settings(agent={"prompt": "Old"})))
    app = gateway.create_app(path)
    async with serving(app) as url, Client(url) as client:
        running = await app.open()
        await running.registry.until_ready()
        file = running.settings_file
        for bad, cause in [
            ("agents: [", "line"),
            (json.dumps(world.settings(service={"approval": "never", "tools": {"pey": {}}})), "matches no operation"),
            (json.dumps(world.settings(service={"approval": "never"}, issuer="other")), "restart"),
        ]:
            path.write_text(bad)
            await eventually(lambda cause=cause: cause in "".join(file.faults))
            assert (await client.tool("pay", to="x")).status_code == 202
        assert "restart" in (await client.get("/v1/health")).json()["settingsFaults"][0]

        path.write_text(json.dumps(world.settings(agent={"prompt": "New"}, service={"approval": "never"})))
        await eventually(lambda: not file.faults)
        world.model.add("Hello")
        await client.chat("Hi")
        assert (system(world), (await client.tool("pay", to="x")).json()["outcome"]) == ("New", "done")
