"""Plans whose steps are jobs or functions, or have files, masks, exact numbers or the user's own token."""

from starlette.responses import JSONResponse, Response

import gateway
from tests.support.files import handle, parts, take_files, upload
from tests.support.jobs import accepted, job, waiting
from tests.support.plans import NEVER, approve, pay, ref, sent, standings, submit
from tests.support.scripted_model import call
from tests.support.sockets import eventually


def take(world, **properties):
    body = world.bank.document["paths"]["/payments"]["post"]["requestBody"]
    body["content"]["application/json"]["schema"]["properties"] |= properties


async def test_a_step_uses_how_a_job_ended_and_its_undo_the_receipt(world):
    service = waiting()
    service["tools"]["pay"]["undo"] = {"tool": "close_account", "arguments": {"account_id": "{{ receipt.task }}"}}
    world.bank.replies.extend([accepted(), job("ended", id="j"), accepted(), job("failed")])
    plan = await submit(await world.start(service=service), pay("a"), pay(ref(0)), pay("c"), atomic=True)
    assert standings(plan) == ["undone", "failed", "not_sent"] and sent(world.bank) == ["a", "j", "DELETE 7"]


async def test_a_step_has_a_file_beside_a_reference(world, numbered):
    take_files(world.bank)
    client = await world.start()
    numbered(201)
    arguments = {"note": ref(0), "files": [handle(await upload(client))]}
    await approve(client, await submit(client, pay("a"), {"tool": "send_parts", "arguments": arguments}))
    assert [content for _, _, content in parts(world.bank.writes[1])] == [b"p1", b"hello"]


async def test_a_reference_keeps_every_digit_deep_inside_a_chinese_argument(world):
    line = {"type": ["object", "null"], "properties": {"编号": {"type": "integer"}, "金额": {"type": "string"}}}
    take(world, 明细={"type": ["array", "null"], "items": line})
    client = await world.start()
    world.bank.replies.append(Response(f'{{"id": {10**30}, "sum": 90071992547409.931}}', media_type="application/json"))
    await approve(
        client, await submit(client, pay("a"), pay("b", 明细=[None, {"编号": ref(0), "金额": ref(0, "/sum")}]))
    )
    assert world.bank.writes[1].json["明细"] == [None, {"编号": 10**30, "金额": "90071992547409.931"}]


async def test_a_masked_value_is_not_sent_on(world):
    world.bank.replies.append(JSONResponse({"id": "ann@example.com"}))
    plan = await submit(await world.start(service=NEVER, mask=True), pay("a"), pay(ref(0)))
    assert standings(plan) == ["done", "not_sent"] and "masked" in plan["steps"][1]["error"]


async def test_a_function_is_a_step(world):
    @gateway.tool(effect="write")
    def reserve(count: int) -> object:
        return {"id": f"r{count}"}

    client = await world.start()
    world.bank.replies.append(JSONResponse({"count": 3}))
    steps = pay("a"), {"tool": "reserve", "arguments": {"count": ref(0, "/count")}}, pay(ref(1))
    await approve(client, await submit(client, *steps))
    assert sent(world.bank) == ["a", "r3"]


async def test_a_plan_that_was_left_waiting_is_sent_with_its_requesters_token(world, provider):
    service = {"auth": {"forward_user_token": True}, "approval": {"roles": "manager"}}
    client, token = await world.start(auth={"oidc": provider.settings()}, service=service), provider.token("a")
    requester, manager = [await world.client(client, it) for it in (token, provider.token("m", roles=["manager"]))]
    world.model.add(call("run_code", {"code": "pay(to='a')\npay(to='b')"}), "Welcome")
    held = await requester.chat("Pay")
    await requester.chat("thanks")
    await approve(manager, held["pendingToolCalls"][0])
    assert not world.bank.writes
    await requester.get("/v1/conversations/c")
    await eventually(lambda: len(world.bank.writes) == 2)
    assert {write.headers["authorization"] for write in world.bank.writes} == {f"Bearer {token}"}
