"""Listing and reading with the official client, in both eras."""

import asyncio

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import ToolListChangedNotification
from starlette.responses import JSONResponse, Response

from tests.support.manual import blocks
from tests.support.mcp_client import ERAS, YES, Person, call, connected

pytestmark = pytest.mark.parametrize("era", ERAS)


def add_read(world, name):
    world.bank.document["paths"][f"/{name}"] = {"get": {"operationId": name, "responses": {}}}


async def test_reads_and_errors(world, era):
    async with connected(await world.start(), era) as client:
        assert (await call(client, "get_account", account_id="账户"))["body"]["served"].endswith("%E8%B4%A6%E6%88%B7")
        world.bank.replies.append(JSONResponse({"detail": "closed"}, 404))
        failed = await call(client, "get_account", account_id="1")
        assert (failed["outcome"], failed["status"], failed["body"]) == ("failed", 404, {"detail": "closed"})
        for name, missing in (("get_account", "account_id"), ("pay", "to")):
            invalid = await call(client, name)
            assert invalid["outcome"] == "invalid" and missing in invalid["error"]
        with pytest.raises(MCPError) as unknown:
            await client.call_tool("no_such_thing", {})
        assert unknown.value.code == -32602
    assert len(world.bank.requests) == 2


async def test_values_and_traces_cross_unchanged(world, era):
    large, trace = 2**80 + 1, "ab" * 16
    async with connected(await world.start(service={"approval": "never"}), era) as client:
        for name, arguments in (("list_payments", {}), ("pay", {"to": "李", "amount": large})):
            world.bank.replies.append(JSONResponse({"id": large, "none": None}))
            result = await client.call_tool(name, arguments, meta={"traceparent": f"00-{trace}-{'1' * 16}-01"})
            assert result.structured_content["body"] == {"id": large, "none": None}
            assert world.bank.requests[-1].headers["x-trace-id"] == trace
            for odd in ("[" * 197 + "]" * 197, "[" * 192 + "]" * 192):
                world.bank.replies.append(Response(odd, media_type="application/json"))
                assert odd in (await client.call_tool(name, arguments)).content[0].text
    assert world.bank.writes[0].json == {"to": "李", "amount": large}


async def test_lists_are_paged_by_role_and_annotated(world, era):
    for number in range(120):
        add_read(world, f"report{number:03}x")
    keys = [{"key": role, "user": role, "roles": [role]} for role in ("admin", "clerk", "guest")]
    gateway = await world.start(
        auth={"api_keys": keys, "direct_call_roles": ["admin", "clerk"]},
        service={"tools": {"close_account": {"roles": ["admin"]}}},
    )
    seen = {}
    for role in ("admin", "clerk", "guest"):
        async with connected(gateway, era, role) as client:
            pages = [await client.list_tools()]
            while pages[-1].next_cursor:
                pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
            seen[role] = {tool.name: tool.annotations for page in pages for tool in page.tools}
            assert [len(page.tools) for page in pages] == {"admin": [100, 25], "clerk": [100, 24], "guest": [0]}[role]
            if role != "admin":
                name = "close_account" if role == "clerk" else "get_account"
                assert (await call(client, name, account_id="1"))["outcome"] == "refused"
            with pytest.raises(MCPError, match="cursor"):
                await client.list_tools(cursor="made up")
    assert seen["admin"].keys() - seen["clerk"].keys() == {"close_account"}
    hints = {name: (hint.read_only_hint, hint.idempotent_hint) for name, hint in seen["admin"].items()}
    assert (hints["get_account"], hints["close_account"], hints["pay"]) == ((True, True), (False, True), (False, False))
    assert not world.bank.requests


async def test_a_reload_is_announced(world, era):
    changed = asyncio.Event()

    async def notice(message):
        if isinstance(message, ToolListChangedNotification):
            changed.set()

    gateway = await world.start(service={"poll": "0.1s"})
    async with asyncio.timeout(10), connected(gateway, era, message_handler=notice) as client:
        assert client.server_capabilities.tools.list_changed
        await client.list_tools()
        if era == "legacy":
            add_read(world, "rates")
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                add_read(world, "rates")
                await anext(changes)
        assert "rates" in [tool.name for tool in (await client.list_tools()).tools]


async def test_limits_are_told_to_the_model(world, era):
    async with connected(await world.start(limits={"per_user": "1/minute"}), era) as client:
        await call(client, "list_payments")
        assert (await call(client, "list_payments"))["retryAfter"] > 0
    assert len(world.bank.requests) == 1


async def test_the_documented_example(world, era, capsys):
    gateway = await world.start()
    [code] = [block for block in blocks("docs/topics/clients.md", "python") if "from mcp import" in block]
    code = code.replace("http://127.0.0.1:8080", gateway.url).replace("=ask)", f"=ask, mode={era!r})")
    names = {"__name__": "example", "input": lambda prompt: "y"}
    exec(code, names)
    await names["main"]()
    assert "done" in capsys.readouterr().out and len(world.bank.writes) == 1


async def test_a_read_that_needs_approval_is_held(world, era):
    gateway, person = await world.start(service={"approval": "always"}), Person(YES)
    async with connected(gateway, era, elicitation_callback=person) as client:
        assert (await call(client, "list_payments"))["outcome"] == "done"
    assert len(person.questions) == len(world.bank.requests) == 1


async def test_a_long_list_gives_way_to_search_with_the_same_policy(world, era):
    async with connected(await world.start(mcp={"search_above": 3}), era) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools.keys() == {"search_tools", "describe_tool", "call_tool"}
        assert tools["search_tools"].annotations.read_only_hint and not tools["call_tool"].annotations.read_only_hint
        assert (await call(client, "search_tools", query="list payments"))["body"][0].startswith("list_payments(")
        for name, arguments in (("list_payments", {}), ("pay", {"to": "x"}), ("pay", {"too": "x"})):
            await client.call_tool("call_tool", {"name": name, "arguments": arguments})
    assert [request.method for request in world.bank.requests] == ["GET"]
