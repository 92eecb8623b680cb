"""A server as a child process."""

import asyncio
import os

import pytest
from structlog.testing import capture_logs

from gateway.app.settings_file import load_settings
from gateway.settings.base import SettingsError
from gateway.sources.interface import open_source
from gateway.sources.kubernetes.annotations import UnusableService, annotated, service_settings
from gateway.sources.mcp.child import Launcher
from gateway.sources.mcp.link import LARGEST_LISTING, Unanswered
from tests.support.mcp_bank import RECITE, is_running, listed
from tests.support.mock_kubernetes import service
from tests.support.sockets import eventually

DONE = '"result":{"content":[{"type":"text","text":"FILL"}]}'


def settings_of(**bank):
    return load_settings({"services": {"bank": bank}}).services["bank"]


async def test_a_child_gets_only_its_own_environment_and_its_secrets_are_not_shown(child, start, tmp_path):
    child.offer(listed("surroundings"))
    env = {"KEY": "a-long-secret\nof-two-lines", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    client = await start({"mcp": child.settings["mcp"] | {"env": env, "cwd": str(tmp_path)}})
    with capture_logs() as lines:
        body = (await client.tool("surroundings")).json()["body"]
        await eventually(lambda: sum("text" in line for line in lines) == 2)
    assert body == {"env": env | {"KEY": "[redacted]"}, "cwd": str(tmp_path)}
    assert [line["text"] for line in lines if "text" in line] == ["my key is [redacted]", "[redacted] \\u001b[2J"]


async def test_a_child_comes_back_unasked_and_ends_with_the_gateway(child, start):
    client = await start(child.settings | {"poll": "1h"})
    await client.tool("pay", to="vanish")
    await eventually(lambda: len(child.received("notifications/initialized")) == 2)
    await client.stop()
    assert [is_running(pid) for pid in child.recorded("starts")] == [False, False]


async def test_a_command_that_keeps_ending_must_wait(monkeypatch):
    monkeypatch.setattr("gateway.sources.mcp.child.backoff", lambda starts, cap: 0 if starts < 2 else cap)
    launcher = Launcher(settings_of(mcp={"command": ["true"]}).mcp)
    for _ in range(3):
        await (await launcher.start()).end()
    with pytest.raises(Unanswered, match="waiting to be started again"):
        await launcher.start()


@pytest.mark.parametrize(
    ("mcp", "cause"),
    [
        ({"command": ["no-such-program"]}, "there is no program no-such-program"),
        ({"command": ["true"], "env": {"PATH": "/nowhere"}}, "there is no program true"),
        ({"command": ["true"], "cwd": "/nowhere"}, "`cwd` is not a folder"),
        ({"command": ["sh", "-c", "echo hello; exit 7"]}, "has ended (exit status 7)"),
    ],
)
async def test_a_command_that_cannot_serve_says_why(mcp, cause):
    source = open_source("bank", settings_of(mcp=mcp), None, None)
    snapshots = source.watch()
    assert cause in (await anext(snapshots)).error
    await snapshots.aclose()
    await source.aclose()


async def test_new_settings_keep_the_child_and_its_calls_unless_they_change_it(child, start):
    child.offer(RECITE)
    client = await start(child.settings)
    first = client.gateway.registry.services["bank"].source
    slow = asyncio.create_task(client.tool("recite", members=DONE, after=0.3))
    await eventually(lambda: child.received("tools/call"))
    await client.gateway.apply(load_settings(client.settings_with(child.settings | {"timeout": 20})))
    await first.aclose()
    assert ((await slow).json()["outcome"], len(child.recorded("starts"))) == ("done", 1)

    changed = {"mcp": child.settings["mcp"] | {"env": {"KEY": "new"}}}
    await client.gateway.apply(load_settings(client.settings_with(changed)))
    assert (await client.tool("recite", members=DONE)).json()["outcome"] == "done"
    assert len(child.recorded("starts")) == 2
    with pytest.raises(SettingsError, match="there is no program"):
        await client.gateway.apply(load_settings(client.settings_with({"mcp": {"command": [os.devnull]}})))
    assert (await client.tool("recite", members=DONE, fill=1)).json()["body"] == "x"


@pytest.mark.real
async def test_a_line_too_long_to_hold_fails_only_its_call(child, start):
    child.offer(RECITE | {"annotations": {"readOnlyHint": True}})
    client = await start(child.settings)
    result = (await client.tool("recite", members=DONE, fill=LARGEST_LISTING + 200_000)).json()
    assert (result["outcome"], "ask for less" in result["error"]) == ("failed", True)
    assert (await client.tool("recite", members=DONE, fill=1)).json()["body"] == "x"
    assert len(child.recorded("starts")) == 1


def test_a_command_takes_no_credentials_for_http():
    with pytest.raises(SettingsError, match=r"mcp\.env"):
        settings_of(mcp={"command": ["true"]}, auth={"bearer": "secret"})


def test_kubernetes_can_never_name_a_command():
    def settings(path, defaults=None, **annotations):
        namespace = load_settings({"kubernetes": {"namespaces": {"shop": defaults}}}).kubernetes.namespaces["shop"]
        found = service("orders", "shop", 80, path, {f"toolway.dev/{key}": it for key, it in annotations.items()})
        return service_settings(annotated(found, "shop"), namespace)

    command = '{"command": ["true"]}'
    assert settings("/a.json", mcp=command, command="true") == settings("/a.json")
    assert settings("/bin/true").kind == "openapi"
    with pytest.raises(UnusableService):
        settings(command)
    with pytest.raises(SettingsError, match="mcp"):
        settings("/a.json", {"mcp": {"command": ["true"]}})


async def test_an_approval_does_not_follow_a_command_to_another_folder(child, start, tmp_path):
    def working_in(folder):
        return {"mcp": child.settings["mcp"] | {"cwd": str(folder)}, "approval": "writes"}

    client = await start(working_in(tmp_path))
    held = await client.tool("pay", to="bob")
    await client.gateway.apply(load_settings(client.settings_with(working_in(tmp_path.parent))))
    assert ((await client.decide(held)).json()["outcome"], child.writes()) == ("refused", [])
