"""Functions that use other tools."""

import pytest
from starlette.responses import JSONResponse

import gateway
from tests.support.jobs import accepted, job


async def test_a_plain_and_a_coroutine_function_call_as_the_caller(world):
    @gateway.tool(effect="read")
    def plain(context: gateway.Context) -> object:
        try:
            return context.call("get_account", account_id="gone")
        except gateway.CallFailed as failure:
            return [failure.outcome, failure.status, failure.body, context.call("coroutine")]

    @gateway.tool(effect="read")
    async def coroutine(context: gateway.Context) -> object:
        return await context.call("list_payments")

    client = await world.start(service={"bind": {"owner": "user"}})
    world.bank.replies += [JSONResponse("No", 404)]
    body = (await client.tool("plain")).json()["body"]
    assert body == ["failed", 404, "No", {"served": f"/payments?owner={world.bank.requests[1].claims['sub']}"}]


async def test_a_function_that_calls_itself_is_stopped(world):
    @gateway.tool(effect="read")
    async def again(context: gateway.Context) -> object:
        return await context.call("again")

    assert "calls deep" in (await (await world.start()).tool("again")).json()["error"]


@pytest.mark.parametrize(
    ("effect", "approval", "reply", "then", "outcome", "sent"),
    [
        ("read", "never", None, "return", "failed", 0),
        ("write", "writes", None, "return", "failed", 0),
        ("write", "never", None, "return", "done", 1),
        ("write", "never", None, "refuse", "unknown", 1),
        ("write", "never", "drop", "return", "unknown", 1),
    ],
)
async def test_a_write_inside_a_function_sheds_no_approval_and_is_never_hidden(
    world, effect, approval, reply, then, outcome, sent
):
    @gateway.tool(effect=effect)
    def settle(context: gateway.Context) -> None:
        context.call("pay", {"to": "x"})
        if then == "refuse":
            raise gateway.Refused("No.")

    client = await world.start(service={"approval": approval}, functions={"tools": {"settle": {"approval": "never"}}})
    world.bank.replies += [reply]
    assert (await client.tool("settle")).json()["outcome"] == outcome and len(world.bank.writes) == sent


async def test_a_function_is_not_done_while_a_job_that_it_began_is_not(world):
    @gateway.tool(approval="never")
    def settle(context: gateway.Context) -> object:
        try:
            return context.call("pay", {"to": "x"})
        except gateway.CallFailed as failure:
            return failure.outcome

    client = await world.start(service={"approval": "never"})
    world.bank.replies += [accepted("/jobs/7"), job("done"), accepted()]
    results = [(await client.tool("settle")).json() for _ in range(2)]
    assert [(it["outcome"], it["body"]) for it in results] == [("done", {"state": "done"}), ("accepted", "accepted")]
