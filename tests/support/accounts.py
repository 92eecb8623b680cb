"""A service that takes passwords, and a search for them in all that a gateway keeps or shows."""

import asyncio
import hashlib
import json
import re

import psycopg
from starlette.requests import Request
from starlette.responses import JSONResponse

from gateway.store.database import select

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
