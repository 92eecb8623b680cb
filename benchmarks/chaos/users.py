"""Users who keep paying, approving and cancelling, and who retry only as far as the gateway's answers allow."""

import asyncio
import collections
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import aiohttp
from yarl import URL

from benchmarks.chaos.client import PAUSE_SECONDS, Addresses, Answer, Client
from benchmarks.chaos.judge import message_faults
from benchmarks.chaos.processes import APPROVAL_ABOVE, AT_REST
from benchmarks.chaos.records import Refusal, Write
from benchmarks.chaos.world import DECLINED_AMOUNT, after_backlog

PATIENCE_SECONDS = 300
_MESSAGES_IN_A_CONVERSATION = 16  # About half of them go elsewhere, and the rest are enough for a snapshot.


@dataclass(frozen=True)
class _Request:
    writes: list[Write]
    conversation: str | None
    """None for a direct call."""
    streamed: bool = False

    @property
    def text(self) -> str:
        return "pay " + " ".join(f"{write.ref}={write.amount}" for write in self.writes) if self.conversation else ""

    def again(self, number: int) -> "_Request":
        """The same payments, under refs that tell this try from the earlier ones."""

        def renamed(name: str) -> str:
            return f"{name.partition('t')[0]}t{number}"

        writes = [
            Write(
                *(renamed(write.ref), write.amount, write.needs_approval, write.will_approve, write.declined),
                write.in_chat,
                after=tuple(map(renamed, write.after)),
                retry_of=(*write.retry_of, write.ref),
            )
            for write in self.writes
        ]
        return replace(self, writes=writes, conversation=self.conversation and renamed(self.conversation))


class Users:
    def __init__(self, http: aiohttp.ClientSession, urls: Addresses, seed: str) -> None:
        self.writes: dict[str, Write] = {}
        self.acknowledged: dict[str, list[str]] = collections.defaultdict(list)
        self.answers: collections.Counter[str] = collections.Counter()
        """How often users got the answers that only faults and cancels bring about."""
        self.stopping = False
        self._client = Client(http, urls, seed, self._hear)
        self.faults = self._client.faults
        self._seed = seed
        self._cancelled: set[str] = set()
        self._maybe_approved: set[str] = set()
        # Apart from the users' own, so that what they ask for does not depend on how often they retry.
        self._clicking = random.Random(seed)

    async def keep_paying(self, user: int) -> None:
        chance, number = random.Random(f"{self._seed} {user}"), 0
        while not self.stopping:
            name, usual = f"u{user}n{number}", f"u{user}c{number // _MESSAGES_IN_A_CONVERSATION}"
            number += 1
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._pay(name, usual, chance)
            except TimeoutError:
                self.faults.append(f"stuck: {name} did not end in {PATIENCE_SECONDS} s")
                return
            await asyncio.sleep(chance.uniform(0, 2))

    async def look_back(self) -> None:
        """Read every conversation once more, now that the faults are over."""
        for conversation, acknowledged in self.acknowledged.items():
            messages = (await self._look(conversation))["messages"]
            faults = message_faults(acknowledged, messages, conversation in self._cancelled)
            self.faults += [f"{fault} ({conversation})" for fault in faults]

    async def _pay(self, name: str, usual_conversation: str, chance: random.Random) -> None:
        in_chat, streamed = chance.random() < 0.75, chance.random() < 0.5
        refs = [f"{name}w{number}" for number in range(chance.randint(1, 3) if in_chat else 1)]
        writes = [_plan(ref, tuple(refs[:number]), in_chat, chance) for number, ref in enumerate(refs)]
        self.writes |= {write.ref: write for write in writes}
        # A keyless or cancelled message has a conversation to itself, so that what is said of that is said of it.
        request, habit = _Request(writes, name if in_chat else None, streamed and in_chat), chance.random()
        if habit < 0.3:
            await self._without_key(request)
        elif not in_chat:
            await self._with_key(request, name)
        elif habit < 0.55:
            # Some are quick to cancel. The others do so only when a fault keeps them waiting.
            patience = chance.uniform(0, 0.6) if chance.random() < 0.4 else chance.uniform(2, 6)
            async with asyncio.TaskGroup() as group:
                paying = group.create_task(self._with_key(request, name))
                if not (await asyncio.wait([paying], timeout=patience))[0]:
                    await self._cancel(name, writes)
        else:
            await self._with_key(replace(request, conversation=usual_conversation), name)

    async def _with_key(self, request: _Request, key: str) -> None:
        may_be_stored = False
        while not (answer := await self._send(request, {"Idempotency-Key": key})).accepted:
            # A refusal speaks for its own request only, and not for an earlier one that was lost.
            may_be_stored |= not answer.try_again
            await pause([] if may_be_stored else request.writes)
        await self._follow(request, request.conversation or answer.body["callId"])

    async def _without_key(self, request: _Request) -> None:
        tries = 1
        while (answer := await self._send(request, {})).try_again:
            self._leave(request, Refusal("try again"))
            await asyncio.sleep(2 * PAUSE_SECONDS)
            request, tries = request.again(tries), tries + 1
            self.writes |= {write.ref: write for write in request.writes}
        if answer.accepted:
            await self._follow(request, request.conversation or answer.body["callId"])
        elif not answer.in_doubt:
            self._leave(request, None)
        # The address names the replica that gave it, and any other must know as much.
        elif (status := await self._client.insist("GET", URL(answer.body["statusUrl"]).raw_path)).status == 404:
            self.answers["404 at the status address"] += 1
            self._leave(request, Refusal("404 at its status address"))
        else:
            await self._follow(request, status.body["id"])

    async def _send(self, request: _Request, headers: dict[str, str]) -> Answer:
        if request.conversation:
            path = "/v1/agents/default/chat"
            body: dict[str, Any] = {"userMessage": request.text, "conversationId": request.conversation}
        else:
            path, body = "/v1/tools/pay", {"ref": request.writes[0].ref, "amount": request.writes[0].amount}
        accept = {"Accept": "text/event-stream"} if request.streamed else {}
        answer = self._count(await self._client.send("POST", path, json=body, headers=headers | accept))
        if not request.conversation and answer.accepted:
            await note(request.writes[0], answer.body["callId"], answer.body)
        return answer

    def _count(self, answer: Answer) -> Answer:
        if answer.try_again or answer.in_doubt:
            self.answers["try again" if answer.try_again else "outcome unknown"] += 1
        return answer

    def _leave(self, request: _Request, refusal: Refusal | None) -> None:
        for write in request.writes:
            write.followed = False
            write.refusals += [refusal] if refusal else []
        if refusal and request.conversation:
            self.acknowledged[request.conversation] = []

    async def _cancel(self, conversation: str, writes: Sequence[Write]) -> None:
        self._cancelled.add(conversation)
        for write in writes:
            write.cancelled = True
        answer = await self._client.insist("POST", f"/v1/conversations/{conversation}/cancel")
        if answer.body.get("stopReason") == "cancelled":
            self.answers["cancelled"] += 1
            now = await after_backlog()
            for write in writes:
                write.over_at = min(write.over_at, now)

    async def _follow(self, request: _Request, conversation: str) -> None:
        self.acknowledged[conversation].append(request.text)
        decided: set[str] = set()
        while True:
            view = await self._look(conversation)
            if view["state"] not in AT_REST:
                await asyncio.sleep(2 * PAUSE_SECONDS)
            elif not view["pendingToolCalls"]:
                return
            else:
                call = self._clicking.choice(view["pendingToolCalls"])
                if call["id"] in decided:
                    self.faults.append(f"forgotten: an acknowledged decision on {call['arguments']['ref']}")
                if await self._decide(call):
                    decided.add(call["id"])

    async def _decide(self, call: dict[str, Any]) -> bool:
        write = self.writes[call["arguments"]["ref"]]
        # After a doubt, the gateway asks whatever the policy.
        write.needs_approval |= "may already have taken effect" in call["confirm"]
        if write.will_approve and write.approved_at is None:
            write.approved_at = time.monotonic()
        for refusal in write.refusals:
            refusal.until = min(refusal.until, time.monotonic())

        async def click() -> Answer:
            answer = await self._client.send(
                "POST", f"/v1/approvals/{call['id']}", json={"approved": write.will_approve}
            )
            if answer.accepted:
                await note(write, call["id"], answer.body)
            return self._count(answer)

        answers = await asyncio.gather(*(click() for _ in range(2 if self._clicking.random() < 0.3 else 1)))
        if not all(answer.try_again for answer in answers):
            self._maybe_approved.add(write.ref)
        elif write.ref not in self._maybe_approved:
            # It stands until the user decides again, which they do only if the call still waits.
            write.refusals.append(Refusal("try again"))
        if not (accepted := any(answer.accepted for answer in answers)):
            await asyncio.sleep(PAUSE_SECONDS)
        return accepted

    async def _look(self, conversation: str) -> dict[str, Any]:
        answer = await self._client.insist("GET", f"/v1/conversations/{conversation}")
        view = {"state": "idle", "messages": [], "pendingToolCalls": []} | answer.body
        exchange: list[Write] = []
        for message in view["messages"]:
            heard = await self._hear(message)
            exchange = [] if message["role"] == "user" else exchange + heard
            for write in exchange if message["role"] == "notice" else ():
                of_doubt = "unknown whether pay took effect" in message["content"]
                write.noticed |= of_doubt
                write.other_notice |= not of_doubt
        return view

    async def _hear(self, reply: dict[str, Any]) -> list[Write]:
        heard = []
        for call in [reply] if reply.get("type") == "tool_result" else reply.get("toolCalls", ()):
            # A call of a tool that the gateway does not know has no arguments. The judge will miss its write.
            if write := self.writes.get(call["arguments"].get("ref")):
                heard.append(write)
                await note(write, call["id"], call)
        return heard


def _plan(ref: str, after: tuple[str, ...], in_chat: bool, chance: random.Random) -> Write:
    [amount] = chance.choices([APPROVAL_ABOVE, DECLINED_AMOUNT, 500], [5, 1, 4])
    return Write(
        ref, amount, amount > APPROVAL_ABOVE, chance.random() < 0.85, amount == DECLINED_AMOUNT, in_chat, after
    )


async def pause(refused: Sequence[Write]) -> None:
    """Wait before a retry. Until it leaves, nothing of these writes may have arrived."""
    await asyncio.sleep(2 * PAUSE_SECONDS)
    for write in refused:
        write.refusals.append(Refusal("try again", time.monotonic()))


async def note(write: Write, call_id: str, view: dict[str, Any]) -> None:
    write.calls.add(call_id)
    if "outcome" in view and view["outcome"] not in write.outcomes:
        write.outcomes.add(view["outcome"])
        now = await after_backlog()
        write.over_at = min(write.over_at, now)
