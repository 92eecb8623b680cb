from gateway.auth.callers import LOCAL
from gateway.domain.calls import Result, Scope
from gateway.domain.trace import new_trace
from gateway.runs.approvals import Verdict
from tests.support.scripted_model import call

SCOPE = Scope(LOCAL, "cli", new_trace(), "default", "c")


async def ask(gateway, scope):
    return await gateway.conversations.rest(await gateway.conversations.ask(scope, "Go"))


async def test_a_stand_in_may_let_a_read_through_but_never_a_write(world):
    gateway = (await world.start(service={"approval": "never"})).gateway
    world.model.add([call("get_account", {"account_id": "1"}), call("pay", {"to": "a"})], "Done")

    async def nothing(prepared, call):
        return None

    with gateway.pipeline.stand_ins.answering(SCOPE, nothing) as scope:
        state = await ask(gateway, scope)
    assert [it.outcome for it in state.exchange.calls] == ["done", "refused"]
    assert [it.method for it in world.bank.requests] == ["GET"]


async def test_a_scripts_calls_are_answered_too_and_real_callers_never_get_the_replies(world):
    client = await world.start(service={"approval": "never", "cache": "1m"})
    code = "pay(to=get_account(account_id='1')['owner'])"
    world.model.add(call("run_code", {"code": code}), "Done")
    seen = []

    async def canned(prepared, call):
        seen.append((call.name, call.arguments))
        return Result("done", 200, {"owner": "made up"})

    with client.gateway.pipeline.stand_ins.answering(SCOPE, canned) as scope:
        await ask(client.gateway, scope)
    assert seen == [("get_account", {"account_id": "1"}), ("pay", {"to": "made up"})]
    assert world.bank.requests == []
    assert "made up" not in (await client.tool("get_account", account_id="1")).text


async def test_a_run_that_outlives_its_stand_in_sends_nothing(world):
    gateway = (await world.start()).gateway
    world.model.add(call("pay", {"to": "a"}), "Done")
    with gateway.pipeline.stand_ins.answering(SCOPE, None) as scope:
        [held] = (await ask(gateway, scope)).calls
    state = await gateway.conversations.rest(await gateway.approvals.decide(LOCAL, "cli", {held.id: Verdict(True)}))
    assert state.exchange.calls[0].outcome == "refused"
    assert world.bank.requests == []
