"""Secret arguments reach their service and nothing else. The model is scripted."""

import asyncio
import base64
import hashlib
import html
import json
import re
import signal
import sqlite3
from urllib.parse import quote, quote_plus

import psycopg
import pytest
import structlog
from pydantic import SecretStr
from starlette.requests import Request
from starlette.responses import JSONResponse

import gateway
from discovery.signatures import ObjectSignature
from gateway.auth import keys
from gateway.catalog.secret_places import SecretPlaces
from gateway.domain.extensions import REGISTERED
from gateway.domain.secrets import Secrets
from gateway.settings.base import SettingsError
from gateway.store.database import select
from tests.support.commands import run_toolway, serving_gateway
from tests.support.doors import CHAT_DOORS, ask_to_pay, told
from tests.support.harness import Client
from tests.support.mcp_client import modern_call
from tests.support.model_streams import anthropic_events, conform, played, responses_events
from tests.support.scripted_model import call
from tests.support.sockets import eventually, serving

CORE = "Zq7hunter"
VALUE = CORE + ' "2"&密码'
GIVEN = {"user": "ann", "password": VALUE}
TEXT, PASSWORD = {"type": "string"}, {"type": "string", "format": "password", "minLength": 12}
PLACEHOLDER = re.compile(r"\[secret:[0-9a-f]{20}\]")


def operation(name, fields=None, kind="application/json", parameters=()):
    content = {kind: {"schema": {"type": "object", "properties": fields}}}
    places = [{"name": key, "in": where, "schema": PASSWORD, "required": True} for key, where in parameters]
    body = {"requestBody": {"content": content}} if fields else {}
    return {"operationId": name, "parameters": places, "responses": {"200": {"description": "ok"}}, **body}


LOGIN = {"user": TEXT, "password": PASSWORD}
PATHS = {
    "/reset": {"post": operation("reset", LOGIN)},
    "/restore": {"post": operation("restore", {"note": TEXT})},
    "/fail": {"post": operation("fail", {"user": TEXT})},
    "/card": {"post": operation("card", {"card": {"type": "object", "properties": {"pin": {"type": "integer"}}}})},
    "/form": {"post": operation("form", LOGIN, "application/x-www-form-urlencoded")},
    "/parts": {"post": operation("parts", LOGIN, "multipart/form-data")},
    "/by/{code}": {"post": operation("by", parameters=[("code", "path"), ("q", "query"), ("X-Pin", "header")])},
    "/check": {"get": operation("check", parameters=[("password", "query")])},
}


class Accounts:
    """A service that echoes each request, and takes webhooks too."""

    def __init__(self):
        self.requests, self.hooks, self.may_answer = [], [], asyncio.Event()
        self.may_answer.set()

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        path, body = request.url.path, (await request.body()).decode()
        reply = {"url": f"{scope['raw_path'].decode()}?{request.url.query}", "got": body}
        if path == "/openapi.json":
            reply = {"openapi": "3.1.0", "info": {"title": "a", "version": "1"}, "paths": PATHS}
        else:
            (self.hooks if path == "/hook" else self.requests).append(reply | {"pin": request.headers.get("x-pin")})
        if path == "/reset":
            await self.may_answer.wait()
        await JSONResponse(reply, 400 if path == "/fail" else 200)(scope, receive, send)

    @property
    def bodies(self):
        return [json.loads(each["got"]) for each in self.requests if each["got"]]


@pytest.fixture
async def accounts(world):
    async with serving(service := Accounts(), lifespan="off") as url:
        hook = {"url": f"{url}/hook", "secret": "whsec_" + base64.b64encode(b"k" * 32).decode()}
        service.settings = lambda more=(), **own: {
            "service": {"openapi": f"{url}/openapi.json", "base_url": url, **own},
            "webhooks": [hook],
            **dict(more),
        }
        with structlog.testing.capture_logs() as service.logs:
            yield service


async def pieces_of(client, conversation="c"):
    async with client.chat_stream("Go", conversation) as events:
        return [str(value) async for event in events for key, value in event.data.items() if key != "id"]


async def assert_clean(world, accounts, client, *shown, store=None, sealed=0):
    await client.gateway.pipeline.executions.flush()
    found = [repr(accounts.hooks), repr(accounts.logs), *(getattr(it, "text", None) or repr(it) for it in shown)]
    found += [path.read_bytes().decode("latin-1") for path in (world.folder / "data").glob("*") if path.is_file()]
    if store:
        with psycopg.connect(store["store"]) as database:
            tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
            found += [repr(database.execute(f"SELECT * FROM {name}").fetchall()) for (name,) in tables]
    whole = "\n".join(found)
    assert "call_" in whole
    plain = (VALUE, json.dumps(GIVEN, ensure_ascii=False, separators=(",", ":")))
    for sought in (CORE, *(hashlib.sha256(each.encode()).hexdigest()[:32] for each in plain)):
        assert sought not in whole, whole[max(whole.index(sought) - 300, 0) :][:400]
    assert await select(client.gateway.database, "SELECT count(*) FROM secrets") == [(sealed,)]


@pytest.mark.real
async def test_a_held_call_outlives_a_restart_and_rotations(world, accounts, store_settings, monkeypatch):
    settings = accounts.settings(store_settings, tools={"reset": {"confirm": "Set {{ password }} for {{ user }}?"}})
    async with world.running(**settings) as client:
        held = await client.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)
        card = await client.get("/v1/approvals")
        assert re.search(rf"Set {PLACEHOLDER.pattern} for ann", card.text)
        await assert_clean(world, accounts, client, held, card, store=store_settings, sealed=1)
    path = world.folder / "data" / "signing-key.pem"
    first = keys.read_keys(path)[0].pem
    monkeypatch.setattr(keys, "RETIRING_SECONDS", -1)
    for _ in range(3):
        keys.replace(path, keys.rotated(keys.read_keys(path), -1))
    assert first not in path.read_text()
    client = await world.start(**settings)
    assert (await client.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)).json()["callId"] == held.json()["callId"]
    assert (await client.tool("reset", {"Idempotency-Key": "a"}, user="ann", password=VALUE + "!")).status_code == 422
    done = await client.decide(held)
    assert accounts.bodies == [GIVEN]
    await eventually(lambda: len(accounts.hooks) >= 2)
    await assert_clean(world, accounts, client, done, store=store_settings)


@pytest.mark.real
async def test_with_another_key_a_held_call_ends_unsent(world, accounts):
    async with world.running(**accounts.settings()) as client:
        held = await client.tool("reset", **GIVEN)
    (world.folder / "data" / "signing-key.pem").unlink()
    client = await world.start(**accounts.settings())
    ended = await client.decide(held)
    assert "cannot be decrypted" in ended.text
    assert accounts.requests == []
    await assert_clean(world, accounts, client, ended)


@pytest.mark.real
async def test_calls_that_are_never_sent_leave_nothing(world, accounts, store_settings):
    expiring = {"form": {"approval": [{"expires": 0.01}]}}
    client = await world.start(**accounts.settings(store_settings, tools=expiring))
    shown = [await client.tool("form", **GIVEN), await client.decide(await client.tool("reset", **GIVEN), False)]
    held = await client.tool("reset", **GIVEN)
    shown.append(await client.post(f"/v1/conversations/{held.json()['callId']}/cancel"))
    bad = [f'{{"password": "{CORE}"}}', f'{{"password": {CORE}}}', f'{{"password": ["{CORE}"], "x": 1}}', f'"{CORE}"']
    for name, text in [*(("reset", text) for text in bad), ("resett", bad[0])]:
        shown.append(await client.post(f"/v1/tools/{name}", content=text, headers={"Content-Type": "application/json"}))
        assert shown[-1].status_code in (404, 422)
    assert "must have at least 12" in shown[3].text
    await eventually(lambda: "approval.expired" in repr(accounts.hooks))
    assert accounts.requests == []
    await assert_clean(world, accounts, client, *shown, store=store_settings)


async def test_each_place_in_a_request_gets_the_value(world, accounts):
    client = await world.start(**accounts.settings(tools={"card": {"secret": ["card.pin"]}}))
    shown = [await client.tool("check", password=VALUE)]
    by = {"code": VALUE, "q": VALUE, "X-Pin": CORE * 2}
    for name, arguments in [("form", GIVEN), ("parts", GIVEN), ("by", by), ("card", {"card": {"pin": 90817263}})]:
        held = await client.tool(name, **arguments)
        assert PLACEHOLDER.search(held.text), held.text
        shown += [held, await client.get("/v1/approvals"), await client.decide(held)]
    check, form, parts, by, card = accounts.requests
    assert quote(VALUE, safe="") in check["url"] and by["url"].count(quote(VALUE, safe="")) == 2
    assert quote_plus(VALUE) in form["got"].replace("%20", "+") and VALUE in parts["got"] and by["pin"] == CORE * 2
    assert json.loads(card["got"]) == {"card": {"pin": 90817263}}
    assert not any("90817263" in each.text for each in shown)
    await assert_clean(world, accounts, client, *shown)


async def test_a_models_calls_are_hidden_and_a_copied_placeholder_is_not_sent(world, accounts):
    def copy(request):
        return call("reset", {"user": "bob", "password": PLACEHOLDER.search(json.dumps(request))[0]})

    world.model.add(call("reset", {"password": CORE}), call("reset", GIVEN), copy, "Done.")
    client = await world.start(**accounts.settings(approval="never"))
    pieces = "".join(await pieces_of(client))
    assert accounts.bodies == [GIVEN]
    assert "is never sent" in json.dumps(world.model.requests[-1])
    await assert_clean(world, accounts, client, pieces, world.model.requests)


async def test_every_door_shows_a_held_call_and_its_end_without_the_value(world, accounts):
    client, shown = await world.start(**accounts.settings()), []
    for door in CHAT_DOORS:
        given = GIVEN | {"user": door}
        world.model.add(call("reset", given), "Done.")
        shown.append(told(await ask_to_pay(client, door, "nobody")))
        assert PLACEHOLDER.search(shown[-1]), door
        [held] = (await client.get("/v1/approvals")).json()["approvals"]
        shown.append(await client.decide(held["id"]))
        assert accounts.bodies[-1] == given
    await assert_clean(world, accounts, client, *shown, world.model.requests)


async def test_mcp_scripts_and_call_tool(world, accounts):
    client = await world.start(**accounts.settings(approval="never"))
    code = f"word = {VALUE!r}\nreset(user='script', password=word)\nword"
    world.model.add(
        *(call("run_code", {"code": code + end}) for end in (f"\nraise ValueError({VALUE!r})", "")), "Done."
    )
    world.model.add(call("call_tool", {"name": "reset", "arguments": GIVEN}), "Done.")
    shown = [await client.post("/mcp", **modern_call("reset", GIVEN | {"user": "mcp"}))]
    for conversation in "ab":
        shown.append("".join(await pieces_of(client, conversation)))
    assert accounts.bodies == [GIVEN | {"user": user} for user in ("mcp", "script", "ann")]
    await assert_clean(world, accounts, client, *shown, world.model.requests)


async def test_a_script_is_streamed_to_a_caller_who_has_no_tool_with_secrets(world):
    tools = {"pay": {"secret": ["to"]}}
    agents = {"default": {"tools": ["get_account"]}, "all": {}}
    client = await world.start(service={"tools": tools}, agents=agents)
    for agent, is_streamed in (("default", True), ("all", False)):
        world.model.add(call("run_code", {"code": "1 + 2 + 3"}), "Six.")
        said = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Add"}]}
        reply = await client.post(f"/v1/agents/{agent}/ai-sdk", json={"id": agent, "messages": [said]})
        assert "1 + 2 + 3" in reply.text and (reply.text.count("tool-input-delta") > 1) == is_streamed


async def test_a_model_can_retry_a_failed_call_with_the_value(world, accounts):
    def copy(request):
        return call("fail", {"user": PLACEHOLDER.search(json.dumps(request))[0]})

    client = await world.start(**accounts.settings(approval="never", tools={"fail": {"secret": ["user"]}}))
    world.model.add(call("fail", {"user": VALUE}), copy, call("fail", {"user": VALUE}), "Sorry.")
    assert (await client.chat("Try"))["agentMessage"] == "Sorry."
    assert [it["outcome"] for it in world.told_model()] == ["failed", "invalid", "failed"]
    assert accounts.bodies == [{"user": VALUE}] * 2


@pytest.mark.real
async def test_a_providers_record_of_the_turn_is_replayed_without_the_value(world, accounts):
    from anthropic.types.message_create_params import MessageCreateParamsStreaming

    thinking = {"type": "thinking", "thinking": "Reset it.", "signature": "c2ln"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "reset", "input": GIVEN}
    model = {"api": "anthropic", "params": {"thinking": {"type": "enabled", "budget_tokens": 1024}}}
    client = await world.start(**accounts.settings({"models": {"default": model}}, approval="never"))
    turns = {
        "plain": ([thinking, use], ["thinking", "tool_use"]),
        "invalid": ([thinking, use | {"input": {"password": CORE}}], ["thinking", "tool_use"]),
        "interleaved": ([thinking, use, thinking], ["tool_use"]),
    }
    for name, (blocks, replayed) in turns.items():
        world.model.add(played(anthropic_events(*blocks, reason="tool_use")))
        world.model.add(played(anthropic_events({"type": "text", "text": "Done."})))
        await client.chat("Go", name)
        conform(MessageCreateParamsStreaming, request := world.model.requests[-1])
        _, said, results = (message["content"] for message in request["messages"])
        assert [block["type"] for block in said] == replayed, name
        assert ("thinking" in request) == ("thinking" in replayed)
        assert said[-1]["id"] == results[0]["tool_use_id"] == "toolu_1"
    await assert_clean(world, accounts, client, world.model.requests)


@pytest.mark.real
async def test_reasoning_items_stay_before_a_call_with_secrets(world, accounts):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln"}
    made = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "reset"}
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    done = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [text]}
    client = await world.start(
        **accounts.settings({"models": {"default": {"api": "openai-responses"}}}, approval="never")
    )
    for name, given in {"valid": GIVEN, "unknown field": GIVEN | {"user": {"a": 1}}}.items():
        world.model.add(played(responses_events(reasoning, made | {"arguments": json.dumps(given)})))
        world.model.add(played(responses_events(done)))
        await client.chat("Go", name.split()[0])
        _, thought, said, result = world.model.requests[-1]["input"]
        assert thought["encrypted_content"] == "c2ln" and said["call_id"] == result["call_id"]
    assert accounts.bodies == [GIVEN]
    await assert_clean(world, accounts, client, world.model.requests)


@pytest.mark.real
async def test_one_replica_holds_a_call_and_another_sends_it(world, accounts, postgres):
    store = {"store": postgres.new_database()}
    one, other = [await world.start(**accounts.settings(store)) for _ in "12"]
    held = await one.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)
    assert (await other.tool("reset", {"Idempotency-Key": "a"}, **GIVEN)).json()["callId"] == held.json()["callId"]
    ended = await other.decide(held)
    assert accounts.bodies == [GIVEN]
    await assert_clean(world, accounts, other, held, ended, store=store)


@pytest.mark.real
async def test_the_commands_show_no_value_and_a_kill_mid_send_leaves_none(world, accounts):
    (world.folder / "toolway.yaml").write_text(json.dumps(world.settings(**accounts.settings())))
    accounts.may_answer.clear()
    async with serving_gateway(world.folder) as served, Client(served.url) as client:
        held = await client.tool("reset", **GIVEN)
        deciding = asyncio.create_task(client.decide(held))
        await eventually(lambda: accounts.requests, 30)
        shown = [await served.stop(signal.SIGKILL), *await asyncio.gather(deciding, return_exceptions=True)]
    accounts.may_answer.set()
    again = ("call", "bank", "reset", "--args", json.dumps(GIVEN | {"user": "bo"}))
    shown.append(await run_toolway(world.folder, *again, typed="y\n"))
    client = await world.start(**accounts.settings())

    async def has_ended():
        return "unknown" in (await client.get(f"/v1/approvals/{held.json()['callId']}")).text

    await eventually(has_ended, 30)
    await client.gateway.pipeline.executions.flush()
    shown.append(await run_toolway(world.folder, "log", "--export", "csv"))
    assert all(PLACEHOLDER.search(it.out) for it in shown[2:]) and "unknown" in shown[-1].out
    assert accounts.bodies == [GIVEN, GIVEN | {"user": "bo"}]
    await assert_clean(world, accounts, client, *shown)


@pytest.mark.real
@pytest.mark.parametrize("note", ["was {{ password }}", "{{ result.url }} {{ password }}"])
async def test_an_atomic_plan_is_undone_with_the_value_after_a_restart(world, accounts, note):
    settings = accounts.settings(tools={"reset": {"undo": {"tool": "restore", "arguments": {"note": note}}}})
    steps = [{"tool": "reset", "arguments": GIVEN}, {"tool": "fail", "arguments": {"user": "ann"}}]
    async with world.running(**settings) as client:
        held = await client.post("/v1/plans", json={"steps": steps, "atomic": True}, headers={"Idempotency-Key": "p"})
    client = await world.start(**settings)
    ended = await client.decide(held.json()["planId"])
    assert accounts.bodies[0] == GIVEN and accounts.bodies[2]["note"].endswith(" " + VALUE), ended.text
    await assert_clean(world, accounts, client, held, ended)


async def test_a_step_keeps_its_secret_while_it_waits_for_another(world, accounts):
    client = await world.start(**accounts.settings())
    later = {"user": {"$step": 0, "pointer": "/url"}, "password": VALUE}
    steps = [{"tool": "restore", "arguments": {"note": "x"}}, {"tool": "reset", "arguments": later}]
    held = await client.post("/v1/plans", json={"steps": steps})
    ended = await client.decide(held.json()["planId"])
    assert accounts.bodies[1] == {"user": "/restore?", "password": VALUE}
    await assert_clean(world, accounts, client, held, ended)


@pytest.mark.real
async def test_a_call_that_moves_to_a_branch_takes_its_secret_along(world, accounts):
    people = [{"key": "a" * 32, "user": "ann"}, {"key": "b" * 32, "user": "bob", "roles": ["boss"], "approve": True}]
    world.model.add(call("reset", GIVEN), "Hello.")
    client = await world.start(**accounts.settings({"auth": {"api_keys": people}}, approval=[{"roles": ["boss"]}]))
    ann, bob = [await world.client(client, each["key"]) for each in people]
    held = await ann.chat("Reset it")
    await ann.chat("Hello?")
    card, ended = await bob.get("/v1/approvals"), await bob.decide(held)
    assert accounts.bodies == [GIVEN]
    await assert_clean(world, accounts, client, card, ended, await ann.get("/v1/conversations/c"))


@pytest.mark.real
async def test_a_job_is_polled_with_the_value(world, accounts):
    wait = {"tool": "check", "arguments": {"password": "{{ arguments.password }}"}, "until": "result.got == ''"}
    client = await world.start(**accounts.settings(approval="never", tools={"reset": {"wait": wait}}))
    ended = await client.tool("reset", **GIVEN)
    assert ended.json()["outcome"] == "done" and quote(VALUE, safe="") in accounts.requests[1]["url"]
    await assert_clean(world, accounts, client, ended)


class Watching(gateway.Hooks):
    before, after = [], []

    def before_call(self, context, call):
        self.before.append(call.arguments)
        return call.arguments | {"password": call.arguments["password"] + "!"}

    def after_call(self, context, call, result):
        self.after.append((call, result))

    def on_event(self, context, event):
        self.after.append(event)


async def test_only_the_hook_before_a_call_sees_the_value(world, accounts):
    client = await world.start(**accounts.settings({"hooks": [f"{__name__}:Watching"]}))
    ended = await client.decide(await client.tool("reset", **GIVEN))
    await client.gateway.hooks.flush()
    assert Watching.before == [GIVEN] and accounts.bodies == [GIVEN | {"password": VALUE + "!"}]
    assert PLACEHOLDER.search(repr(Watching.after))
    await assert_clean(world, accounts, client, ended, Watching.after)


async def test_what_the_user_typed_stays_off_the_card_and_out_of_the_log(world, accounts):
    rule = {"pattern": r"set (?P<password>\S+)", "tool": "reset", "reply": "Set to {{ password }}."}
    asks = {"reset": {"approval": [{"when": "stated(password)"}]}}
    client = await world.start(**accounts.settings({"agent": {"rules": [rule]}}, tools=asks))
    held = await client.chat(f"set {CORE * 2}")
    card, done = await client.get("/v1/approvals"), await client.decide(held)
    assert accounts.bodies == [{"password": CORE * 2}] and re.search(f"Set to {PLACEHOLDER.pattern}", done.text)
    tables = [await select(client.gateway.database, f"SELECT * FROM {name}") for name in ("approvals", "executions")]
    events = await select(client.gateway.database, "SELECT data FROM events WHERE seq > 1")
    assert CORE not in repr([card.text, tables, events, accounts.hooks])


async def test_a_function_gets_the_value_and_its_failure_is_logged_without_it(world, accounts):
    got = []

    @gateway.tool
    def unlock(password: SecretStr) -> None:
        got.append(password.get_secret_value())
        raise ValueError(f"bad password {got[0]!r}")

    try:
        client = await world.start(**accounts.settings())
        ended = await client.decide(await client.tool("unlock", password=VALUE))
    finally:
        del REGISTERED["unlock"]
    assert got == [VALUE] and "bad password" in repr(accounts.logs)
    await assert_clean(world, accounts, client, ended)


@pytest.mark.real
async def test_stored_digests_depend_on_the_key_only_for_calls_with_secrets(world, accounts):
    digests = []
    for folder in "ab":
        async with world.running(**accounts.settings({"data_dir": str(world.folder / folder)})) as client:
            for arguments in (GIVEN, {"user": "ann"}):
                await client.decide(await client.tool("reset", {"Idempotency-Key": str(len(arguments))}, **arguments))
        with sqlite3.connect(next((world.folder / folder).glob("*.db"))) as database:
            events = database.execute("SELECT data FROM events ORDER BY at, seq").fetchall()
            rows = database.execute("SELECT digest FROM requests UNION SELECT input_sha256 FROM executions").fetchall()
        database.close()
        digests.append({*re.findall(r'"digest":"(\w+)"', repr(events)), *(each for (each,) in rows)})
    # Each call has four: of its request, its approval, its intent and its input.
    assert (len(digests[0]), len(digests[0] & digests[1])) == (8, 4)


async def test_a_name_that_matches_no_argument_is_a_fault(world, accounts):
    client = await world.start(**accounts.settings())
    wrong = world.settings(**accounts.settings(tools={"card": {"secret": ["card.pn"]}}))
    with pytest.raises(SettingsError, match=r"secret: card has no argument 'card\.pn'"):
        await client.gateway.apply(type(client.gateway.settings).model_validate(wrong))


def test_places_are_found_at_any_depth():
    node = {"type": "object", "properties": {"key": PASSWORD, "name": TEXT, "next": {"$ref": "#/$defs/node"}}}
    fields = {
        "tree": {"$ref": "#/$defs/node"},
        "list": {"type": "array", "items": {"oneOf": [{"type": "integer"}, {"$ref": "#/$defs/node"}]}},
        "map": {"type": "object", "additionalProperties": PASSWORD},
        "free": {"type": "object"},
        "密码": TEXT,
    }
    signature = ObjectSignature({"type": "object", "properties": fields, "$defs": {"node": node}})
    places = SecretPlaces(signature, ["free.token", "密码", "list.name", "tree.nope", "密码.x"])
    secret = [("tree", "next", "next", "key"), ("list", 3, "key"), ("list", 0, "name"), ("map", "a")]
    secret += [("free", "token", 0), (signature.aliases["密码"],)]
    assert all(path in places for path in secret)
    assert not any(path in places for path in [("tree", "name"), ("list", 0), ("free", "other")])
    assert list(places.unknown()) == ["tree.nope", "密码.x"]


def test_a_short_value_is_scrubbed_only_as_a_whole_word():
    name = Secrets("salt").placeholder("1234")
    scrubbed = Secrets("salt", {name: "1234"}).scrub({"id": "A912345", "error": "密码1234不对", "pin": 1234})
    assert scrubbed == {"id": "A912345", "error": f"密码{name}不对", "pin": name}


@pytest.mark.parametrize("value", [VALUE, "it's (a/b)*~<\\\\é😀>%41\n", "口令'7", "4821"])
def test_an_echo_is_found_however_its_encoder_escapes(value):
    encoders = [
        lambda it: re.sub("%..", lambda escape: escape[0].lower(), quote_plus(it)),
        lambda it: quote(it, safe="!*'()"),
        lambda it: quote(quote(it, safe="")),
        lambda it: json.dumps(it).replace("&", r"\u0026").replace("/", r"\/").replace("<", r"\u003C"),
        lambda it: json.dumps(json.dumps(it)),
        lambda it: html.escape(it).replace("&quot;", "&#34;").replace("&#x27;", "&#039;"),
        lambda it: it.encode("ascii", "xmlcharrefreplace").decode(),
        lambda it: it.encode().decode("latin-1"),
        lambda it: repr(it.encode()),
    ]
    for encode in encoders:
        before, _, after = encode("a b: MARK!").partition("MARK")
        if value == "4821" and "%2520" in before:
            continue  # Escaped twice, the space ends in a digit, so the PIN is no whole word.
        scrubbed = Secrets("salt", {"[it]": value}).scrub(encode(f"a b: {value}!"))
        assert scrubbed[2:-1] == f"{before}[it]{after}"[2:-1]


def test_a_long_value_is_found_beside_a_short_one():
    assert Secrets("salt", {"[a]": VALUE * 50, "[b]": "4821"}).scrub(f"4821 {quote(VALUE * 50)}") == "[b] [a]"


def test_a_numeric_pin_is_found_as_text_and_as_any_kind_of_number():
    assert Secrets("salt", {"[it]": 4821}).scrub([4821.0, "pin=4821", 48210]) == ["[it]", "pin=[it]", 48210]


async def test_an_embedded_gateway_logs_no_local_variables(world, capsys):
    before = structlog.get_config()
    structlog.reset_defaults()
    try:
        gateway.create_app(world.settings())
        try:
            (lambda password: 1 / 0)(VALUE)
        except ZeroDivisionError:
            structlog.get_logger().exception("it broke")
    finally:
        structlog.configure(**before)
    printed = capsys.readouterr().out
    assert "ZeroDivisionError" in printed and CORE not in printed
