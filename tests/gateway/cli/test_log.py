import asyncio
import json

import pytest
from starlette.responses import JSONResponse
from typer.testing import CliRunner

from gateway.cli.commands import app
from gateway.settings.base import SettingsError
from tests.support.scripted_model import call


async def test_the_log_has_a_row_for_each_call_and_each_change(world, store_settings, monkeypatch):
    world.model.add(call("pay", {"too": "x"}), call("pay", {"to": "x", "amount": "5"}), "Paid")
    async with world.running(**store_settings) as client:
        trace = (await client.decide(await client.chat("Pay", userId="u"))).json()["traceId"]
        world.bank.replies.extend(JSONResponse({"detail": f"No account {number}"}, 404) for number in (1, 2))
        for name in ("get_account", "get_account", "invented%1B[2J"):
            await client.tool(name, account_id="7")
    async with world.running(agent={"prompt": "New"}, **store_settings):
        pass
    (world.folder / "toolway.yaml").write_text(json.dumps({"data_dir": "data", **store_settings}))
    monkeypatch.chdir(world.folder)

    async def log(*arguments):
        ran = await asyncio.to_thread(CliRunner().invoke, app, ["log", *arguments])
        assert ran.exit_code == 0, ran.exception
        return [json.loads(line) if "--json" in arguments else line for line in ran.stdout.splitlines()]

    refused, paid = await log("--trace", trace, "--json")
    assert (refused["outcome"], refused["input"][:6]) == ("invalid", '{"too"')
    assert (paid["caller"], paid["agent"], paid["status"], paid["approver"]) == ("u", "default", 200, "local")
    assert paid["input"] == '{"to":"x","amount":5}' and "/amount" in paid["repairs"]
    assert len(lines := await log("--since", "1h")) == 5 and "\x1b" not in "".join(lines)
    assert len(await log("--user", "u", "--outcome", "done")) == 1
    assert (await log("--errors"))[0].split()[0] == "2"
    changes = [(change["kind"], change["source"]) for change in await log("--changes", "--json")]
    program = "the program"
    assert changes == [
        ("model", program),
        ("prompt", program),
        ("catalog", f"{world.bank_url}/openapi.json"),
        ("prompt", program),
    ]


@pytest.mark.parametrize("narrowing", ["--since=1h", "--tool=pay", "--limit=1"])
def test_a_filter_that_a_conversation_would_ignore_is_refused(narrowing):
    with pytest.raises(SettingsError, match="goes only with"):
        CliRunner().invoke(app, ["log", "--conversation=c", "--user=u", narrowing], catch_exceptions=False)
