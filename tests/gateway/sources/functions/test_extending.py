"""Functions, hooks and mocks, from the manual's own samples. The model is scripted."""

import importlib
import re
import shutil
from pathlib import Path

import pytest
import yaml

import gateway
from gateway.settings.base import SettingsError
from openapi_samples import shop
from openapi_samples.extending import hooks
from tests.support.harness import Client
from tests.support.scripted_model import call
from tests.support.sockets import eventually, serving

DOCS = Path(__file__).parents[4] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.fixture
def functions():
    return importlib.reload(importlib.import_module("openapi_samples.extending.functions"))


@pytest.fixture
async def sample(world, functions):
    [settings] = blocks("topics/extending.md", "yaml")
    return await world.start(agent={"prompt": "Last: {{ memory.last_tool }}"}, **yaml.safe_load(settings))


def test_the_manual_shows_the_samples_as_they_are(functions):
    assert blocks("topics/extending.md", "python")[:2] == [
        Path(module.__file__).read_text() for module in (functions, hooks)
    ]


async def test_the_manuals_app_serves_under_its_prefix(world, monkeypatch):
    (world.folder / "toolway.yaml").write_text(yaml.safe_dump(world.settings()))
    monkeypatch.chdir(world.folder)
    names = {}
    exec(blocks("topics/extending.md", "python")[2], names)
    async with serving(names["app"]) as url, Client(f"{url}/agent") as client:
        assert (await client.tool("list_payments")).json()["outcome"] == "done"


async def test_a_function_is_validated_and_as_a_write_waits(world, functions):
    client = await world.start()
    assert (await client.tool("shipping_cost", kilograms="2", express=True)).json()["body"] == 10
    assert (await client.tool("shipping_cost", kilograms=0)).status_code == 422
    assert (await client.tool("leave_note", text="a", context={})).status_code == 422
    held = await client.tool("leave_note", text="你好")
    assert held.json()["request"] == {
        "method": "function",
        "url": "leave_note",
        "headers": {},
        "body": {"text": "你好"},
    }
    assert functions.NOTES == []
    assert ((await client.decide(held)).json()["body"], functions.NOTES) == ("Noted.", [("local", "你好")])


async def test_a_function_that_fails_shows_no_detail_unless_it_refuses(world):
    @gateway.tool
    def act(json: bool) -> None:
        raise gateway.Refused("Closed today") if json else OSError("secret")

    client = await world.start(functions={"tools": {"act": {"approval": "never"}}})
    refused, broke = [(await client.tool("act", json=value)).json() for value in (True, False)]
    assert (refused["outcome"], refused["error"]) == ("failed", "Closed today")
    assert (broke["outcome"], broke["error"]) == ("unknown", "act failed with OSError.")


async def test_hooks_supply_context_change_a_call_and_a_result_and_remember(world, sample, functions):
    world.model.add([call("shipping_cost", {"kilograms": 1}), call("leave_note", {"text": " a "})], "Done", "Again")
    cost, note = (await sample.chat("A refund?"))["toolCalls"]
    assert "Refunds take five days." in world.model.requests[0]["messages"][1]["content"]
    assert (cost["body"], note["arguments"], functions.NOTES) == ({"dollars": 5}, {"text": "a"}, [("local", "a")])
    await sample.chat("More")
    assert world.model.requests[-1]["messages"][0]["content"].startswith("Last: leave_note\n\nToday is ")
    await eventually(lambda: hooks.COUNTS["answered"] >= 2)


async def test_a_hook_refuses_a_call_on_every_door(world, sample):
    world.model.add(call("pay", {"to": "x", "amount": 5000}), "No")
    assert "branch" in (await sample.chat("Pay"))["toolCalls"][0]["error"]
    assert (await sample.tool("pay", to="x", amount=5000)).status_code == 403


async def test_an_answer_is_held_until_it_passes(world, sample):
    world.model.add("Well, I guarantee it", "It may work")
    for expected in ("I cannot promise that.", "It may work"):
        async with sample.chat_stream("Will it?") as events:
            assert [event.data["text"] async for event in events if event.name == "text"] == [expected]
    assert "guarantee" not in (await sample.get("/v1/conversations/c")).text


@pytest.mark.parametrize(
    ("point", "answer", "outcomes"),
    [
        ("prompt_context", "A check could not be made.", []),
        ("before_call", "Done", [("refused", None)]),
        ("after_call", "Done", [("done", None)]),
        ("check_answer", "A check could not be made.", [("done", {"served": "/payments"})]),
        ("on_event", "Done", [("done", {"served": "/payments"})]),
    ],
)
async def test_a_failing_guard_refuses_and_a_failing_observer_harms_nothing(
    world, point, answer, outcomes, monkeypatch
):
    source = f"import gateway\nclass Broken(gateway.Hooks):\n    def {point}(self, *_):\n        raise OSError\n"
    (world.folder / f"broken_{point}.py").write_text(source)
    monkeypatch.syspath_prepend(world.folder)
    client = await world.start(hooks=f"broken_{point}:Broken")
    world.model.add(call("list_payments"), "Done")
    reply = await client.chat("Look")
    assert (reply["agentMessage"], [(made["outcome"], made["body"]) for made in reply["toolCalls"]]) == (
        answer,
        outcomes,
    )


@pytest.mark.parametrize("name", ["no_such_module:Hooks", "gateway:Hooks", "json"])
async def test_a_hook_that_cannot_work_is_an_error_at_start(world, name):
    with pytest.raises(SettingsError, match="hooks: "):
        await gateway.create_app(world.settings(hooks=name)).open()


async def test_the_manuals_mock_model_and_mock_service(tmp_path):
    settings, script = blocks("topics/evaluations.md", "yaml")[-2:]
    (tmp_path / "toolway.yaml").write_text(settings)
    (tmp_path / "script.yaml").write_text(script)
    shutil.copy(Path(shop.__file__).with_name("openapi.yaml"), tmp_path)
    async with serving(gateway.create_app(tmp_path / "toolway.yaml")) as url, Client(url) as client:
        assert (await client.chat("Hello"))["agentMessage"] == "I can only cancel."
        reply = (await client.decide(await client.chat("Please cancel"))).json()
    assert reply["agentMessage"] == "It is cancelled." and {"id", "status"} <= reply["toolCalls"][0]["body"].keys()
