"""A small service that records each request, and answers as a test tells it to."""

import asyncio
import collections
import copy
import json
from dataclasses import dataclass

import jwt
from starlette.requests import Request
from starlette.responses import JSONResponse, Response


def _operation(name, parameters=(), body=None, required=()):
    operation = {"operationId": name, "summary": name.replace("_", " "), "parameters": list(parameters)}
    operation["responses"] = {"200": {"description": "ok"}}
    if body:
        schema = {"type": "object", "properties": body, "required": list(required)}
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    return operation


_ACCOUNT = {"name": "account_id", "in": "path", "required": True, "schema": {"type": "string"}}

DOCUMENT = {
    "openapi": "3.1.0",
    "info": {"title": "Bank", "version": "1"},
    "paths": {
        "/accounts/{account_id}": {
            "get": {**_operation("get_account", [_ACCOUNT]), "tags": ["accounts"]},
            "delete": {**_operation("close_account", [_ACCOUNT]), "tags": ["accounts", "admin"]},
            "patch": _operation("edit_account", [_ACCOUNT], {"note": {"type": "string"}}),
        },
        "/payments": {
            "get": _operation("list_payments", [{"name": "owner", "in": "query", "schema": {"type": "string"}}]),
            "post": _operation(
                "pay",
                body={"to": {"type": "string"}, "amount": {"type": "integer"}, "owner": {"type": "string"}},
                required=["to"],
            ),
        },
    },
}


@dataclass
class Received:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def claims(self):
        return jwt.decode(self.headers["x-agent-context"], options={"verify_signature": False})


class Bank:
    """`bank.replies` holds the next replies: a response, an event to wait for first, both as a pair, or "drop"."""

    def __init__(self, document=DOCUMENT):
        self.document = copy.deepcopy(document)
        self.document_requests = []
        self.requests = []
        self.replies = collections.deque()
        self.hang_ups = 0

    @property
    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return None
        request = Request(scope, receive)
        target = scope["raw_path"].decode() + (f"?{query}" if (query := scope["query_string"].decode()) else "")
        received = Received(request.method, target, dict(request.headers), await request.body())
        if scope["path"] == "/openapi.json":
            self.document_requests.append(received)
            reply = self.document if isinstance(self.document, Response) else JSONResponse(self.document)
            return await reply(scope, receive, send)
        self.requests.append(received)
        reply = self.replies.popleft() if self.replies else None
        if reply == "drop":
            # The server's `send` is a method of the object that holds the connection.
            send.__self__.transport.abort()
            await receive()
            return None
        if isinstance(reply, asyncio.Event | tuple):
            gate, reply = reply if isinstance(reply, tuple) else (reply, None)
            waits = [asyncio.create_task(gate.wait()), asyncio.create_task(receive())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            self.hang_ups += waits[1].done()
            for wait in waits:
                wait.cancel()
        return await (reply or JSONResponse({"served": target}))(scope, receive, send)
