"""Secret arguments reach their service and nothing else. The model is scripted."""

import base64
import hashlib
import json
import re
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
from tests.support.mcp_client import modern_call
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
        self.requests, self.hooks = [], []

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        path, body = request.url.path, (await request.body()).decode()
        reply = {"url": f"{scope['raw_path'].decode()}?{request.url.query}", "got": body}
        if path == "/openapi.json":
            reply = {"openapi": "3.1.0", "info": {"title": "a", "version": "1"}, "paths": PATHS}
        else:
            (self.hooks if path == "/hook" else self.requests).append(reply | {"pin": request.headers.get("x-pin")})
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


async def test_with_another_key_a_held_call_ends_unsent(world, accounts):
    async with world.running(**accounts.settings()) as client:
        held = await client.tool("reset", **GIVEN)
    (world.folder / "data" / "signing-key.pem").unlink()
    client = await world.start(**accounts.settings())
    ended = await client.decide(held)
    assert "cannot be decrypted" in ended.text
    assert accounts.requests == []
    await assert_clean(world, accounts, client, ended)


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
    async with client.chat_stream("Reset it") as events:
        streamed = [event async for event in events]
    assert accounts.bodies == [GIVEN]
    assert "is never sent" in json.dumps(world.model.requests[-1])
    pieces = "".join(str(value) for event in streamed for key, value in event.data.items() if key != "id")
    await assert_clean(world, accounts, client, pieces, world.model.requests)


@pytest.mark.parametrize("door", ["openai", "mcp", "script", "envelope"])
async def test_other_doors(world, accounts, door):
    code = f"word = {VALUE!r}\nreset(user='ann', password=word)\nword"
    turns = {
        "script": [
            call("run_code", {"code": code + f"\nraise ValueError({VALUE!r})"}),
            call("run_code", {"code": code}),
        ],
        "envelope": [call("call_tool", {"name": "reset", "arguments": GIVEN})],
    }
    world.model.add(*turns.get(door, [call("reset", GIVEN)]), "Done.")
    client = await world.start(**accounts.settings(approval="never"))
    if door == "mcp":
        reply = await client.post("/mcp", **modern_call("reset", GIVEN))
    elif door == "openai":
        body = {"model": "default", "messages": [{"role": "user", "content": "Go"}], "stream": True}
        reply = await client.post("/v1/chat/completions", json=body)
    else:
        reply = await client.chat("Go")
    assert accounts.bodies == [GIVEN], reply
    await assert_clean(world, accounts, client, reply, world.model.requests)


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
