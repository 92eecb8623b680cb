"""Published MCP servers as sources, and the command line with a child process."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.commands import run_toolway, serving_gateway, started
from tests.support.mcp_bank import is_running, stdio_bank
from tests.support.programs import find_program, missing, programs_folder
from tests.support.sockets import eventually, free_port

pytestmark = pytest.mark.real

THIS_CHECKOUT = {"PYTHONPATH": str(Path(__file__).parents[2])}


def everything():
    script = programs_folder() / "mcp-everything/node_modules/.bin/mcp-server-everything"
    return [str(find_program("node")), str(script if script.exists() else missing("mcp-everything"))]


async def start(world, mcp):
    return await world.start(services={"it": {"mcp": mcp, "trust_read_only_hint": True}})


async def result(client, name, **arguments):
    response = await client.tool(name, **arguments)
    return (await client.decide(response) if response.status_code == 202 else response).json()


async def test_git_commits_once_and_only_when_approved(world, tmp_path):
    def git(*arguments):
        return subprocess.run(["git", "-C", repository, *arguments], check=True, capture_output=True, text=True).stdout

    (repository := tmp_path / "repository").mkdir()
    git("init")
    git("config", "user.name", "Ann")
    git("config", "user.email", "ann@example.com")
    git("commit", "--allow-empty", "-m", "Start")
    (repository / "a.txt").write_text("a")
    client = await start(world, {"command": [str(find_program("mcp-server-git", "mcp-git"))]})
    assert client.gateway.registry.catalog.services["it"].skipped == ()
    where = {"repo_path": str(repository)}
    assert "a.txt" in (await client.tool("it_git_status", **where)).json()["body"]
    await result(client, "it_git_add", files=["a.txt"], **where)
    held = await client.tool("it_git_commit", message="Add a", **where)
    assert (held.status_code, git("log", "--format=%s")) == (202, "Start\n")
    await client.decide(held)
    assert git("log", "--format=%s") == "Add a\nStart\n"
    assert (await client.tool("it_git_show", revision="nothing", **where)).json()["outcome"] == "failed"


async def use_everything(client):
    tools = client.gateway.registry.catalog.services["it"]
    assert [(it.path, it.reason) for it in tools.skipped] == [
        ("simulate-research-query", "it runs only as an MCP task")
    ]
    assert [it.name for it in tools.entries if any(word in it.name for word in ("sampling", "elicit", "roots"))] == []
    assert "5" in (await result(client, "it_get_sum", a=2, b=3))["body"]
    assert "humidity" in (await result(client, "it_get_structured_content", location="Chicago"))["body"]
    [image] = (await result(client, "it_get_tiny_image"))["files"]
    assert (await client.get(f"/v1/files/{image['id']}")).content.startswith(b"\x89PNG")
    assert len((await result(client, "it_get_resource_reference", resourceType="Blob"))["files"]) == 1


async def test_everything_as_a_child(world):
    client = await start(world, {"command": [*everything(), "stdio"], "env": {"COLOUR": "red"}})
    await use_everything(client)
    assert (await result(client, "it_get_env"))["body"] == {"COLOUR": "red"}


async def test_everything_over_http_and_after_its_restart(world, tmp_path):
    port = free_port()
    # It would listen on every address, and has no option for that.
    (tmp_path / "loopback.cjs").write_text(
        "const { Server } = require('net'), { listen } = Server.prototype;"
        "Server.prototype.listen = function (port, done) { return listen.call(this, port, '127.0.0.1', done); };"
    )
    options = {"program": everything(), "env": {"PORT": str(port), "NODE_OPTIONS": "--require ./loopback.cjs"}}
    async with started(tmp_path, "streamableHttp", **options) as server:
        await server.printed("listening")
        client = await start(world, f"http://127.0.0.1:{port}/mcp")
        await use_everything(client)
    async with started(tmp_path, "streamableHttp", **options) as server:
        await server.printed("listening")
        held = await client.tool("it_toggle_simulated_logging")
        assert held.status_code == 202
        assert '"outcome":"done"' in (await client.decide(held)).text


async def test_tools_check_and_call(tmp_path):
    async with stdio_bank(tmp_path) as bank:
        (tmp_path / "toolway.yaml").write_text(json.dumps({"services": {"bank": bank.settings}}))
        pay = ("call", "bank", "pay", "--args", '{"to": "bob"}')
        for arguments, printed in [
            (["tools"], "write  MCP pay"),
            (["check", "--strict"], "bank: 2 tools, 0 skipped, 0 warnings"),
            ([*pay, "--dry-run"], '#pay"'),
            ([*pay, "--yes"], '"p1"'),
        ]:
            ended = await run_toolway(tmp_path, *arguments, env=THIS_CHECKOUT)
            assert (ended.status, ended.err, printed in ended.out) == (0, "", True), ended
            assert not any(map(is_running, bank.recorded("starts")))
        assert [write.arguments for write in bank.writes()] == [{"to": "bob"}]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_grandchild_that_ignores_the_end_of_its_input_ends_with_the_gateway(tmp_path, number):
    async with stdio_bank(tmp_path) as bank:
        (bank.folder / "stubborn").touch()
        command = ["sh", "-c", '"$@"; true', "sh", *bank.settings["mcp"]["command"]]
        (tmp_path / "toolway.yaml").write_text(json.dumps({"services": {"bank": {"mcp": {"command": command}}}}))
        async with serving_gateway(tmp_path, env=THIS_CHECKOUT) as gateway:
            [pid] = bank.recorded("starts")
            assert is_running(pid)
            await gateway.stop(number)
            await eventually(lambda: not is_running(pid))
