"""What stands outside the gateway: a counting service with no dedupe of its own, and a scripted model."""

import asyncio
import collections
import contextlib
import json
import random
import re
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

import jwt
from aiohttp import web

from sidecar.token import HEADER
from sidecar.verifier import CLOCK_SKEW_SECONDS

DECLINED_AMOUNT = 13
"""The service refuses this amount, so that there are true failures to report."""
SMALL_DECLINED_AMOUNT = 3
"""The same, for a payment that needs no approval."""
KEPT_AMOUNT = 7
"""The service takes this amount, and refuses to refund it."""

_REF = re.compile(rb'"ref": ?"([^"]+)"')
_BACKLOG_TURNS = 10
_DECLINED = {"/payments": (DECLINED_AMOUNT, SMALL_DECLINED_AMOUNT), "/refunds": (KEPT_AMOUNT,)}
_PAYMENT = {
    "type": "object",
    "required": ["ref", "amount"],
    "properties": {"ref": {"type": "string"}, "amount": {"type": "integer"}, "receipt": {"type": "string"}},
}
_PAY = {
    "operationId": "pay",
    "requestBody": {"required": True, "content": {"application/json": {"schema": _PAYMENT}}},
    "responses": {"201": {"description": "Paid."}},
}
_PATHS = {"/payments": {"post": _PAY}, "/refunds": {"post": _PAY | {"operationId": "refund"}}}
_DOCUMENT = {"openapi": "3.1.0", "info": {"title": "Till", "version": "1"}, "paths": _PATHS}


async def after_backlog() -> float:
    """The time, once the relay has read all that a gateway had sent before this call.

    The relay shares this loop, and takes a few turns to accept and read a connection. Without the wait, a write that
    was sent just before an answer could be timed just after it.
    """
    for _ in range(_BACKLOG_TURNS):
        await asyncio.sleep(0)
    return time.monotonic()


class World:
    """The model makes one call for each `REF=AMOUNT` of the user's message, and answers once it has the results.

    To `run NAME ARGUMENTS` it runs that script instead. A refund is counted as a payment is, under a ref of its own.
    """

    def __init__(self, seed: str, slow_share: float = 0, checks_expiry: bool = False) -> None:
        """That share of the payments takes seconds, so that queues build up behind them.

        With `checks_expiry`, the service refuses an expired token just as a sidecar would, at less cost in CPU.
        """
        self.url = ""
        self.sent: dict[str, list[float]] = collections.defaultdict(list)
        """When each request left a gateway, by its ref. Only a relay can tell."""
        self.arrivals: dict[str, list[float]] = collections.defaultdict(list)
        """When each request reached the service."""
        self.effects: dict[str, list[float]] = collections.defaultdict(list)
        """When each payment was made."""
        self.cited: dict[str, set[str | None]] = collections.defaultdict(set)
        """The refs whose receipts each request carried."""
        self.gates: dict[str, asyncio.Event] = {}
        """The service keeps back its reply to these refs until the event is set."""
        self.told_model: dict[str, dict[str, float]] = collections.defaultdict(dict)
        """When the model first heard each outcome, of a ref or of a script's plan."""
        self.prompted: dict[str, list[float]] = collections.defaultdict(list)
        """When the model was asked, by the user's latest message."""
        self.model_may_answer = asyncio.Event()
        self.model_may_answer.set()
        self.paying = 0
        self.jwks: Any = None
        self._receipts: dict[str, str] = {}
        self._seed, self._slow_share, self._checks_expiry = seed, slow_share, checks_expiry

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_get("/openapi.json", self._document)
        app.router.add_get("/jwks.json", self._keys)
        for path in _PATHS:
            app.router.add_post(path, self._pay)
        app.router.add_post("/v1/chat/completions", self._complete)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await runner.cleanup()

    def see_sent(self, data: bytes) -> None:
        for ref in _REF.findall(data):
            self.sent[ref.decode()].append(time.monotonic())

    async def _document(self, request: web.Request) -> web.Response:
        return web.json_response(_DOCUMENT)

    async def _keys(self, request: web.Request) -> web.Response:
        """A copy of the gateway's, so that a sidecar which starts while every replica is dead still has work."""
        return web.json_response(self.jwks)

    async def _pay(self, request: web.Request) -> web.Response:
        """Slow on both sides of the effect, and it goes on when its caller dies."""
        self.paying += 1
        try:
            payment = await request.json()
            if self._checks_expiry and _has_expired(request.headers[HEADER]):
                return web.json_response({"detail": "The token has expired."}, status=401)
            self.arrivals[payment["ref"]].append(time.monotonic())
            self.cited[payment["ref"]].add(self._receipts.get(receipt := payment.get("receipt"), receipt))
            chance = random.Random(f"{self._seed} {payment['ref']}")
            await asyncio.sleep(chance.uniform(0, 0.1))
            declined = payment["amount"] in _DECLINED[request.path]
            if not declined:
                self.effects[payment["ref"]].append(time.monotonic())
            await asyncio.sleep(chance.uniform(1, 3) if chance.random() < self._slow_share else chance.uniform(0, 0.3))
            if gate := self.gates.get(payment["ref"]):
                await gate.wait()
            self._receipts[receipt := uuid.uuid4().hex] = payment["ref"]
            return web.json_response({"ref": payment["ref"], "receipt": receipt}, status=422 if declined else 201)
        except ConnectionError:
            return web.Response(status=400)
        finally:
            self.paying -= 1

    async def _complete(self, request: web.Request) -> web.Response:
        try:
            messages = (await request.json())["messages"]
        except ConnectionError:
            return web.Response(status=400)
        start = max(index for index, message in enumerate(messages) if message["role"] == "user")
        text, since = messages[start]["content"], messages[start + 1 :]
        self.prompted[text].append(time.monotonic())
        calls = _calls_for(text)
        results = [json.loads(message["content"]) for message in since if message["role"] == "tool"]
        for name, result in zip(calls, results, strict=False):
            self.told_model[name].setdefault(result.get("plan", result).get("outcome", "done"), await after_backlog())
        await self.model_may_answer.wait()
        await asyncio.sleep(random.Random(f"{self._seed} {text}").uniform(0, 0.1))
        if results or not calls:
            return _turn({"content": "That is all."}, "stop")
        return _turn({"tool_calls": [_call(index, *call) for index, call in enumerate(calls.values())]}, "tool_calls")


def _has_expired(token: str) -> bool:
    return time.time() >= float(jwt.decode(token, options={"verify_signature": False})["exp"]) + CLOCK_SKEW_SECONDS


def _calls_for(text: str) -> dict[str, tuple[str, str]]:
    """The tool and arguments of each call, by its ref or its plan's name."""
    if script := re.search(r"^run (\S+) (.+)", text, re.MULTILINE):
        return {script[1]: ("run_code", script[2])}
    payments = [word.split("=") for word in text.split() if "=" in word]
    return {ref: ("pay", json.dumps({"ref": ref, "amount": int(amount)})) for ref, amount in payments}


def _call(index: int, tool: str, arguments: str) -> dict[str, Any]:
    function = {"name": tool, "arguments": arguments}
    return {"index": index, "id": f"call_{index}", "type": "function", "function": function}


def _turn(delta: dict[str, Any], reason: str) -> web.Response:
    chunk = {"model": "scripted", "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}
    return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")
