"""npm's `ai` and `@ag-ui/client` against the gateway, with a scripted model."""

import asyncio
import json
import re

import pytest
from starlette.responses import JSONResponse

from tests.support.files import attachment
from tests.support.frontend import bundle
from tests.support.jobs import accepted, job
from tests.support.plans import UNDOABLE, sent
from tests.support.programs import find_program
from tests.support.scripted_model import call, event, fail, hang_up, raw
from tests.support.sockets import eventually

pytestmark = pytest.mark.real

READ, PAY = call("get_account", {"account_id": "7"}), call("pay", {"to": "李"})
THOUGHT = raw(event({"choices": [{"index": 0, "delta": {"reasoning_content": "Hmm"}}]}))


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    return bundle("clients.js", "js", tmp_path_factory.mktemp("clients"), "--platform=node")


class Frontend:
    def __init__(self, door, gateway, process):
        self.door, self.gateway, self._process = door, gateway, process

    async def __call__(self, *command):
        """What the client shows after the command, a line for each text and call."""
        self._process.stdin.write(json.dumps(command).encode() + b"\n")
        view = json.loads(await asyncio.wait_for(self._process.stdout.readline(), 20))
        assert not view["warnings"]
        self.messages = view["messages"]
        lines = list((ai_sdk_lines if self.door == "ai-sdk" else ag_ui_lines)(view["messages"]))
        return lines + ([f"error: {view['error']}"] if "error" in view else [])


def ai_sdk_lines(messages):
    states = {"output-available": "done", "output-denied": "denied", "approval-requested": "waiting"}
    for part in (part for message in messages for part in message["parts"]):
        if part["type"] == "dynamic-tool":
            yield f"{part['toolName']} {states.get(part['state']) or part['errorText'].partition(':')[0]}"
        elif "text" in part:
            yield part["text"]


def ag_ui_lines(messages):
    results = {each["toolCallId"]: each.get("error", "done") for each in messages if each["role"] == "tool"}
    for message in messages:
        if message["role"] != "tool" and message.get("content"):
            yield message["content"]
        for each in message.get("toolCalls", ()):
            yield f"{each['function']['name']} {results.get(each['id'], 'waiting')}"


@pytest.fixture
def client_settings():
    return {}


@pytest.fixture(params=["ai-sdk", "ag-ui"])
async def client(request, world, script, client_settings):
    gateway, pipe = await world.start(**client_settings), asyncio.subprocess.PIPE
    url = f"{gateway.url}/v1/agents/default/{request.param}"
    process = await asyncio.create_subprocess_exec(
        find_program("node"), script, request.param, url, stdin=pipe, stdout=pipe
    )
    yield Frontend(request.param, gateway, process)
    if process.returncode is None:
        process.kill()
    await process.wait()


async def test_a_read_an_approval_a_denial_and_an_error(world, client):
    world.model.add([THOUGHT, "Looking", READ], "Found", PAY, "Paid", PAY, "Left it", fail(500), "Back")
    shown = ["Read", "Hmm", "Looking", "get_account done", "Found"]
    assert await client("say", "Read") == shown
    assert await client("say", "Pay") == [*shown, "Pay", "pay waiting"] and not world.bank.writes
    shown += ["Pay", "pay done", "Paid"]
    assert await client("decide", True) == shown
    await client("say", "Again")
    shown += ["Again", "pay denied", "Left it"]
    assert await client("decide", False) == shown
    *lines, error = await client("say", "More")
    assert lines == [*shown, "More"] and error.startswith("error: ") and "500" in error
    assert await client("regenerate") == [*shown, "More", "Back"] == await client("refresh")
    assert [write.json for write in world.bank.writes] == [{"to": "李"}]
    assert world.bank.writes[0].claims["approved_by"]["via"] == client.door


async def test_several_calls_are_decided_after_a_refresh_and_never_repeated(world, client):
    world.model.add([PAY, call("close_account", {"account_id": "7"}), READ], "Paid", PAY, "As I said")
    waiting = ["Go", "pay waiting", "close_account waiting", "get_account waiting"]
    assert await client("say", "Go") == waiting == await client("refresh")
    ended = ["Go", "pay done", "close_account denied", "get_account done"]
    assert await client("decide", True, False) == [*ended, "Paid"]
    assert await client("regenerate") == [*ended, "pay refused", "As I said"]
    assert "already_written" in (await client("edit", "Go now"))[-1]
    assert len(world.bank.writes) == 1


async def test_a_refresh_follows_a_running_answer(world, client):
    go_on = asyncio.Event()
    world.model.add(["First", READ], ["Half ", go_on, "and half"])
    message = {"userMessage": "Go", "conversationId": "c"}
    asking = asyncio.create_task(client.gateway.post("/v1/agents/default/chat", json=message))
    await eventually(lambda: len(world.model.requests) == 2)
    conversations, follow = client.gateway.gateway.conversations, client.gateway.gateway.conversations.follow

    def follow_and_go_on(cursor):
        go_on.set()
        return follow(cursor)

    conversations.follow = follow_and_go_on
    assert await client("refresh") == ["Go", "First", "get_account done", "Half and half"]
    await asking


async def test_bad_outcomes_and_notices_are_shown(world, client):
    world.model.add("Hi", READ, [call("pay", '{"to": 1, "x')], PAY, "All good", PAY, "Fine", [PAY, hang_up()])
    world.bank.replies.extend([JSONResponse({}, 404), "drop"])
    await client("say", "Hello")
    assert await client("edit", "Pay") == ["Pay", "get_account failed", "pay invalid", "pay waiting"]
    shown = await client("decide", True)
    assert shown[3:5] == ["pay unknown", "All good"] and shown[5].startswith("It is unknown whether pay")
    assert await client("refresh") == shown
    await client("say", "Again")
    assert "withdrew pay" in (await client("say", "No"))[-2]
    assert (await client("refresh"))[-4] == "pay withdrawn"
    assert (await client("say", "Break"))[-1].startswith("error: ") and len(world.bank.writes) == 1


async def test_regenerating_replaces_a_held_call(world, client):
    world.model.add(PAY, PAY, "Paid")
    assert await client("say", "Pay") == ["Pay", "pay waiting"] == await client("regenerate")
    assert await client("decide", True) == ["Pay", "pay done", "Paid"]
    assert len(world.bank.writes) == 1


@pytest.mark.parametrize("client", ["ai-sdk"], indirect=True)
async def test_the_button_of_a_withdrawn_call_runs_nothing(world, client):
    world.model.add(PAY, call("pay", {"to": "other"}), "Paid")
    await client("say", "Pay")
    await client("say", "No, the other")
    assert (await client("approveFirst"))[1] == "pay withdrawn" and not world.bank.writes
    assert (await client("decide", True))[-2:] == ["pay done", "Paid"]
    assert [write.json for write in world.bank.writes] == [{"to": "other"}]


@pytest.mark.parametrize("client", ["ag-ui"], indirect=True)
async def test_the_manuals_ag_ui_example(world, client):
    world.model.add(PAY, "Paid")
    options = {"gateway": client.gateway.url, "token": "any", "threadId": "t", "text": "Pay"}
    assert await client("example", options) == ["Pay", "pay done", "Paid"]


async def test_a_jobs_progress_gives_way_to_how_it_ended(world, client):
    world.bank.replies.extend([accepted("/jobs/7"), job("running"), job("failed")])
    world.model.add(PAY, "It failed")
    await client("say", "Pay")
    assert await client("decide", True) == await client("refresh") == ["Pay", "pay failed", "It failed"]


async def test_an_attachment_goes_in_and_a_link_comes_back(world, client):
    world.bank.replies.append(attachment(b"%PDF", "application/pdf"))
    world.model.add(READ, "Here", "Welcome")
    await client("attach", "Look", "a.csv", "text/csv", "YSxi")
    assert '"name":"a.csv","type":"text/csv","size":3' in world.model.requests[0]["messages"][-1]["content"]
    for command in (["say", "Thanks"], ["refresh"]):
        await client(*command)
        links = re.findall(r"http[^\"]+?/v1/files/\w+", json.dumps(client.messages))
        assert (await client.gateway.get(links[-1])).content == b"%PDF"
    assert (await client.gateway.get(links[0])).content == b"a,b" and len(world.model.requests) == 3


async def test_a_scripts_plan_is_decided_step_by_step(world, client):
    world.model.add(call("run_code", {"code": "made = pay(to='a')\npay(to=made['served'])\npay(to='c')"}), "Paid")
    waiting = ["Go", "run_code done", *["pay waiting"] * 3]
    assert await client("say", "Go") == waiting == await client("refresh")
    ended = ["Go", "run_code done", "pay done", "pay done", "pay denied", "Paid"]
    assert await client("decide", True, True, False) == ended == await client("refresh")
    assert sent(world.bank) == ["a", "/payments"]


@pytest.mark.parametrize("client_settings", [{"service": UNDOABLE}])
async def test_an_atomic_plans_undo_is_shown(world, client):
    world.bank.replies.extend([JSONResponse({"id": "p1"}), JSONResponse({}, 409)])
    world.model.add(call("run_code", {"code": "pay(to='a')\npay(to='b')", "atomic": True}), "Undone")
    await client("say", "Go")
    shown = await client("decide", True, True)
    assert shown[2:6] == ["pay done", "pay failed", "close_account done", "Undone"] and shown == await client("refresh")


@pytest.mark.parametrize("client_settings", [{"service": {"approval": {"second_person": True}}}])
async def test_a_call_that_is_left_waiting_shows_its_outcome_later(world, client):
    world.model.add(PAY, "Welcome", "Pity")
    await client("say", "Pay")
    assert "still waits" in (await client("say", "Thanks"))[-2]
    await client("refresh")
    assert "pending" in json.dumps(client.messages)
    [held] = (await client.gateway.get("/v1/approvals")).json()["approvals"]
    await client.gateway.decide(held["id"], False)
    assert (await client("say", "And?"))[-2:] == ["local denied pay. pay was not sent.", "Pity"]
    assert (await client("refresh"))[1] == "pay denied"
