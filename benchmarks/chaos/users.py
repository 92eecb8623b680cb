"""Users who keep paying through whichever replica answers, and retry as a careful client would."""

import asyncio
import collections
import contextlib
import json
import random
import time
from collections.abc import Sequence
from typing import Any

import aiohttp

from benchmarks.chaos.judge import Write, message_faults
from benchmarks.chaos.processes import APPROVAL_ABOVE
from benchmarks.chaos.world import DECLINED_AMOUNT

_PATIENCE_SECONDS = 180
_MESSAGES_IN_A_CONVERSATION = 8  # Enough for a snapshot.
_PAUSE_SECONDS = 0.15
_AT_REST = ("idle", "failed", "awaiting_approval")


class Users:
    def __init__(self, http: aiohttp.ClientSession, urls: Sequence[str], seed: str) -> None:
        self.writes: dict[str, Write] = {}
        self.acknowledged: dict[str, list[str]] = collections.defaultdict(list)
        self.faults: list[str] = []
        self.stopping = False
        self._http, self._urls, self._seed = http, urls, seed
        # Apart from the users' own, so that what they ask for does not depend on how often they retry.
        self._routing = random.Random(seed)

    async def keep_paying(self, user: int) -> None:
        chance, number = random.Random(f"{self._seed} {user}"), 0
        while not self.stopping:
            name, conversation = f"u{user}n{number}", f"u{user}c{number // _MESSAGES_IN_A_CONVERSATION}"
            number += 1
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    if chance.random() < 0.2:
                        await self._call(self._plan(name, chance, in_chat=False))
                    else:
                        writes = [self._plan(f"{name}w{n}", chance, in_chat=True) for n in range(chance.randint(1, 3))]
                        await self._say(conversation, name, writes, streamed=chance.random() < 0.5)
            except TimeoutError:
                self.faults.append(f"stuck: {name} did not end in {_PATIENCE_SECONDS} s")
                return

    async def look_back(self) -> None:
        """Read every conversation once more, now that the killing is over."""
        for conversation, acknowledged in self.acknowledged.items():
            messages = (await self._look(conversation))["messages"]
            self.faults += [f"{fault} ({conversation})" for fault in message_faults(acknowledged, messages)]

    def _plan(self, ref: str, chance: random.Random, in_chat: bool) -> Write:
        [amount] = chance.choices([APPROVAL_ABOVE, DECLINED_AMOUNT, 500], [3, 1, 6])
        write = Write(ref, amount, amount > APPROVAL_ABOVE, chance.random() < 0.85, amount == DECLINED_AMOUNT, in_chat)
        return self.writes.setdefault(ref, write)

    async def _call(self, write: Write) -> None:
        body, key = {"ref": write.ref, "amount": write.amount}, {"Idempotency-Key": write.ref}
        reply = await self._insist("POST", "/v1/tools/pay", (200, 202), json=body, headers=key)
        write.calls.add(reply["callId"])
        write.outcomes.update([reply["outcome"]] if "outcome" in reply else [])
        self.acknowledged[reply["callId"]].append("")
        await self._see_through(reply["callId"])

    async def _say(self, conversation: str, key: str, writes: list[Write], streamed: bool) -> None:
        text = "pay " + " ".join(f"{write.ref}={write.amount}" for write in writes)
        body, headers = {"userMessage": text, "conversationId": conversation}, {"Idempotency-Key": key}
        if streamed:
            while not await self._stream(body, headers):
                await asyncio.sleep(_PAUSE_SECONDS)
        else:
            self._hear(await self._insist("POST", "/v1/agents/default/chat", (200,), json=body, headers=headers))
        self.acknowledged[conversation].append(text)
        await self._see_through(conversation)

    async def _stream(self, body: dict[str, str], headers: dict[str, str]) -> bool:
        """Whether the message was acknowledged, which the first event does. It is never sent again after that."""
        url, started = self._routing.choice(self._urls) + "/v1/agents/default/chat", False
        with contextlib.suppress(aiohttp.ClientError):
            async with self._http.post(url, json=body, headers=headers | {"Accept": "text/event-stream"}) as response:
                async for line in response.content:
                    if line.startswith(b"data: ") and line.endswith(b"\n"):
                        event = json.loads(line[6:])
                        started |= event["type"] == "start"
                        self._hear({"toolCalls": [event]} if event["type"] == "tool_result" else event)
        return started

    async def _see_through(self, conversation: str) -> None:
        decided: set[str] = set()
        while True:
            view = await self._look(conversation)
            if view["state"] not in _AT_REST:
                await asyncio.sleep(2 * _PAUSE_SECONDS)
            elif not view["pendingToolCalls"]:
                return
            else:
                call = self._routing.choice(view["pendingToolCalls"])
                if call["id"] in decided:
                    self.faults.append(f"forgotten: an acknowledged decision on {call['arguments']['ref']}")
                clicks = 2 if self._routing.random() < 0.3 else 1
                if any(await asyncio.gather(*(self._decide(call) for _ in range(clicks)))):
                    decided.add(call["id"])

    async def _decide(self, call: dict[str, Any]) -> bool:
        write = self.writes[call["arguments"]["ref"]]
        # After a doubt, the gateway asks whatever the policy.
        write.needs_approval |= "may already have taken effect" in call["confirm"]
        if write.will_approve and write.approved_at is None:
            write.approved_at = time.monotonic()
        status, reply = await self._try("POST", f"/v1/approvals/{call['id']}", json={"approved": write.will_approve})
        if status == 200:
            self._hear(reply)
            write.outcomes.update([reply["outcome"]] if "outcome" in reply else [])
        return status == 200

    async def _look(self, conversation: str) -> dict[str, Any]:
        view = await self._insist("GET", f"/v1/conversations/{conversation}", (200, 404))
        view = {"state": "idle", "messages": [], "pendingToolCalls": []} | view
        exchange: list[Write] = []
        for message in view["messages"]:
            exchange = [] if message["role"] == "user" else exchange + self._hear(message)
            if message["role"] == "notice" and "unknown whether pay took effect" in message["content"]:
                for write in exchange:
                    write.noticed = True
        return view

    def _hear(self, reply: dict[str, Any]) -> list[Write]:
        heard = []
        for call in reply.get("toolCalls", ()):
            heard.append(write := self.writes[call["arguments"]["ref"]])
            write.calls.add(call["id"])
            write.outcomes.update([call["outcome"]] if "outcome" in call else [])
        return heard

    async def _insist(self, method: str, path: str, accepted: tuple[int, ...], **options: Any) -> dict[str, Any]:
        while True:
            status, reply = await self._try(method, path, **options)
            # A stored failure is an answer too, and asking again would only repeat it.
            if status in accepted or "stopReason" in reply:
                return reply
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _try(self, method: str, path: str, **options: Any) -> tuple[int, dict[str, Any]]:
        try:
            async with self._http.request(method, self._routing.choice(self._urls) + path, **options) as response:
                reply = json.loads(await response.read())
        except aiohttp.ClientError:
            await asyncio.sleep(_PAUSE_SECONDS)
            return 0, {}
        if response.status not in (200, 202, 409, 503):
            self.faults.append(f"unexpected: {method} {path} got {response.status} {reply.get('detail')}")
        return response.status, reply
