"""`toolway chat` as a process, with a scripted model."""

import asyncio
import json
import signal

import pytest

from tests.support.commands import run_toolway, started
from tests.support.plans import NEVER, UNDO, sent
from tests.support.scripted_model import call
from tests.support.sockets import eventually

pytestmark = pytest.mark.real


def write_settings(world, **service):
    (world.folder / "toolway.yaml").write_text(json.dumps(world.settings(service=service)))


async def test_a_conversation_with_an_approved_and_a_denied_write(world):
    write_settings(world, tools={"pay": {"roles": "clerk", "confirm": "付给{{ to }}？"}})
    world.model.add(call("pay", {"to": "张"}), "Paid.\x1b[2J", call("pay", {"to": "李"}), "Not paid.")
    ended = await run_toolway(world.folder, "chat", "--role", "clerk", typed="付给张\ny\n\n付给李\n\n")
    assert (ended.status, ended.out) == (0, "Paid.\\u001b[2J\nNot paid.\n") and "付给张？ [y/N]" in ended.err
    assert '\n  {"to":"张"}\n付给张？' in ended.err, "the approver sees the body, whatever the sentence leaves out"
    assert [request.json for request in world.bank.writes] == [{"to": "张"}]
    assert world.model.requests[-1]["messages"][1]["content"] == "付给张"


async def test_ctrl_c_during_a_write_says_that_it_is_unknown(world):
    write_settings(world, approval="never")
    world.model.add(call("pay", {"to": "x"}))
    world.bank.replies.append(asyncio.Event())
    async with started(world.folder, "chat") as command:
        command.process.stdin.write(b"Pay\n")
        await eventually(lambda: world.bank.writes, 60)
        ended = await command.stop(signal.SIGINT)
    assert ended.status == 130 and "unknown whether pay" in ended.err


@pytest.mark.parametrize(("typed", "paid"), [("y\n", "abc"), ("\n", ""), ("each\ny\nn\ny\n", "ac")])
async def test_a_plan_is_approved_whole_or_step_by_step(world, typed, paid):
    write_settings(world)
    world.model.add(call("run_code", {"code": "for to in 'abc':\n    pay(to=to)"}), "Ended.")
    ended = await run_toolway(world.folder, "chat", "--dev", typed=f"Pay\n{typed}")
    assert ended.err.count("Approve all 3? [y/N/each]") == 1 and sent(world.bank) == list(paid)
    assert 'call     pay {"to":"c"}' in ended.out


async def test_a_plans_only_held_step_is_shown_with_its_undo_and_a_no_drops_the_plan(world):
    write_settings(world, approval={"when": "amount is defined"}, tools={"pay": UNDO, "close_account": NEVER})
    world.model.add(call("run_code", {"code": "pay(to='a', amount=1)\npay(to='b')", "atomic": True}), "Ended.")
    ended = await run_toolway(world.folder, "chat", typed="Pay\nn\n")
    assert "by:\n  DELETE http" in ended.err and not world.bank.writes
