"""From a server's list to tools, and following it as it changes."""

import pytest
from structlog.testing import capture_logs

from gateway.app.settings_file import load_settings
from tests.support.mcp_bank import GET_ACCOUNT, TEXT, listed, pay
from tests.support.sockets import eventually


def entries(client):
    return client.gateway.registry.catalog.entries


async def test_a_hint_counts_only_where_it_is_trusted(remote, start):
    client = await start({"mcp": remote.url})
    assert entries(client)["get_account"].writes
    await client.gateway.apply(load_settings(client.settings_with(remote.settings)))
    assert (entries(client)["get_account"].writes, entries(client)["pay"].writes) == (False, True)


async def test_a_bad_tool_costs_only_itself(remote, start):
    remote.offer(
        "nonsense",
        listed("twice"),
        listed("twice"),
        listed("list") | {"inputSchema": {"type": "array"}},
        listed("task", execution={"taskSupport": "required"}),
        listed("header", {"a": {"type": "object", "x-mcp-header": "A"}}),
        listed("files/readFile_2", {"a": {"$ref": "#/$defs/Gone"}}),
    )
    tools = (await start(remote.settings)).gateway.registry.catalog.services["bank"]
    assert [(it.name, it.tool.route) for it in tools.entries] == [("files_read_file_2", "MCP files/readFile_2")]
    assert [it.path for it in tools.skipped] == ["(number 1)", "twice", "twice", "list", "task", "header"]
    assert "any value is accepted there" in tools.warnings[0]


async def test_a_schema_that_is_no_list_of_properties_keeps_its_rules_and_bound_arguments(remote, start):
    either = pay(iban=TEXT)
    either["inputSchema"] |= {"required": [], "oneOf": [{"required": ["to"]}, {"required": ["iban"]}]}
    remote.offer(either, listed("label") | {"inputSchema": {"type": "object", "additionalProperties": TEXT}})
    client = await start(remote.settings | {"bind": {"account": {"value": "mine"}}})
    assert (await client.tool("pay", body={"to": "a", "iban": "b"})).status_code == 422
    await client.tool("pay", body={"iban": "b", "account": "theirs"})
    await client.tool("pay", body={"iban": "c"})
    await client.tool("label", body={"any key": "value"})
    *payments, label = [write.arguments for write in remote.writes()]
    assert ({it["account"] for it in payments}, label) == ({"mine"}, {"any key": "value"})


@pytest.mark.parametrize("changed", [pay(memo=TEXT), pay() | {"description": "Pays twice."}], ids=["schema", "words"])
async def test_a_change_is_heard_of_and_voids_an_approval(bank, start, changed):
    client = await start(bank.settings | {"approval": "writes", "poll": "1h"})
    held = await client.tool("pay", to="bob")
    with capture_logs() as lines:
        bank.offer(changed, GET_ACCOUNT)
        await eventually(lambda: any(line.get("changed") == ["pay"] for line in lines))
    await client.decide(held)
    assert bank.writes() == []
    await client.decide(await client.tool("pay", to="eve"))
    assert [write.arguments for write in await eventually(bank.writes)] == [{"to": "eve"}]


async def test_a_server_with_no_stream_is_polled(remote, start):
    remote.has_stream = False
    client = await start(remote.settings | {"poll": 0.05})
    remote.offer(listed("new"))
    await eventually(lambda: "new" in entries(client))


async def test_a_gateway_that_starts_while_its_server_is_away_has_the_last_tools(remote, start):
    await (await start(remote.settings)).stop()
    assert remote.sessions == set()
    await remote.stop()
    client = await start(remote.settings)
    assert "pay" in entries(client)
    await client.stop()
    other = await start({"mcp": f"{remote.url}/other"})
    assert "pay" not in entries(other)
    assert "cannot be reached" in other.gateway.registry.services["bank"].error
