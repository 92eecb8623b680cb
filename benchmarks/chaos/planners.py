"""Users who keep making plans: they approve, cancel, resume and undo them, and talk on while a manager decides."""

import asyncio
import collections
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import aiohttp

from benchmarks.chaos import plan_wishes as wishes
from benchmarks.chaos.client import PAUSE_SECONDS, Addresses, Answer, Client
from benchmarks.chaos.judge import branch_faults, message_faults
from benchmarks.chaos.plan_hearing import Hearing
from benchmarks.chaos.processes import APPROVAL_ABOVE, CLERK, MANAGER
from benchmarks.chaos.records import Plan, Refusal, Write
from benchmarks.chaos.users import PATIENCE_SECONDS, note, pause

_CHAT = "/v1/agents/default/chat"
_CLICKS = (1, 1, 2)
_LOOKS_FOR_A_REPORT = 60


class Planners:
    def __init__(self, http: aiohttp.ClientSession, urls: Addresses, seed: str) -> None:
        self.plans: list[Plan] = []
        self.acknowledged: dict[str, list[str]] = collections.defaultdict(list)
        self.stopping = False
        self._hearing = Hearing()
        self._client = Client(http, urls, seed, self._hearing.hear)
        self.faults = self._client.faults
        self._seed = seed
        self._maybe_decided: set[str] = set()
        self._clicking = random.Random(seed)

    async def keep_planning(self, user: int) -> None:
        number = 0
        while not self.stopping:
            name, number = f"p{user}n{number}", number + 1
            chance = random.Random(f"{self._seed} {name}")
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await self._do(wishes.wish(name, chance), chance)
            except TimeoutError:
                self.faults.append(f"stuck: {name} did not end in {PATIENCE_SECONDS} s")
                return
            await asyncio.sleep(chance.uniform(0, 2))

    async def look_back(self) -> None:
        """Read every plan and conversation once more, now that the faults are over."""
        cancelled = {plan.conversation for plan in self.plans if plan.steps[0].cancelled}
        for plan in self.plans:
            if plan.id:
                await self._client.insist("GET", f"/v1/plans/{plan.id}")
            if plan.in_branch:
                self.faults += [f"{fault} ({plan.name})" for fault in await self._branch_faults(plan)]
        for conversation, acknowledged in self.acknowledged.items():
            faults = message_faults(acknowledged, await self._messages(conversation), conversation in cancelled)
            self.faults += [f"{fault} ({conversation})" for fault in faults]

    async def _do(self, plan: Plan, chance: random.Random) -> None:
        if plan.conversation:
            await self._carry_out(plan, partial(self._say, plan, wishes.message(plan)), chance)
        else:
            await self._carry_out(plan, partial(self._submit, plan, "/v1/plans", wishes.submission(plan)), chance)
        if not plan.reports:
            return
        if not any(undo.calls for undo in plan.undos) and chance.random() < 0.7:
            await self._resume(plan, chance)
        kept = zip(plan.steps, plan.undos, strict=True)
        done = [step for step, undo in kept if step.outcomes == {"done"} and not undo.outcomes & {"done", "unknown"}]
        if done and chance.random() < 0.4:
            await self._undo(plan, chance.choice(done))

    async def _carry_out(self, plan: Plan, ask: Callable[[bool], Awaitable[None]], chance: random.Random) -> None:
        self.plans.append(plan)
        self._hearing.expect(plan, plan.writes)
        # Only a stream names a plan while it runs.
        will_cancel, patience, streamed = chance.random() < 0.25, chance.uniform(0, 1.5), chance.random() < 0.4
        talks_on = wishes.needs_manager(plan) and plan.way != "resumed"

        async def follow() -> None:
            await ask(streamed or will_cancel)
            if talks_on and plan.id:
                await self._say(plan, "Thank you.")
                plan.in_branch = True
                group.create_task(self._say(plan, "Is there any news?"))
            await self._follow(plan)

        async with asyncio.TaskGroup() as group:
            following = group.create_task(follow())
            while will_cancel and not following.done() and not (plan.in_branch if talks_on else plan.id):
                await asyncio.sleep(0.02)
            if will_cancel and not (await asyncio.wait([following], timeout=patience))[0]:
                for step in plan.steps:
                    step.cancelled = True
                await self._client.insist("POST", f"/v1/plans/{plan.id}/cancel")

    async def _say(self, plan: Plan, text: str, streamed: bool = False) -> None:
        assert plan.conversation
        said = self.acknowledged[plan.conversation]
        body = {"userMessage": text, "conversationId": plan.conversation}
        await self._ask([] if said else plan.steps, _CHAT, body, streamed, key=f"{plan.name}m{len(said)}")
        said.append(text)

    async def _submit(self, plan: Plan, path: str, body: dict[str, Any], streamed: bool) -> None:
        await self._ask(plan.steps, path, body, streamed, key=plan.name if plan.way == "submitted" else None)

    async def _ask(
        self, writes: Sequence[Write], path: str, body: object = None, streamed: bool = False, key: str | None = None
    ) -> Answer:
        """Repeats a request that is safe to repeat, until its whole answer has come."""
        headers = ({"Accept": "text/event-stream"} if streamed else {}) | ({"Idempotency-Key": key} if key else {})
        may_be_stored = False
        while True:
            answer = await self._client.send("POST", path, json=body, headers=headers)
            if answer.accepted and answer.body:
                return answer
            if answer.status == 409 and answer.body["code"] != "busy":
                self.faults.append(f"unexpected: POST {path} got 409 {answer.body['detail']}")
                return answer
            may_be_stored |= answer.started or not answer.try_again
            await pause([] if may_be_stored else writes)

    async def _follow(self, plan: Plan) -> None:
        decided: set[str] = set()
        while plan.id and (view := (await self._client.insist("GET", f"/v1/plans/{plan.id}")).body).get("steps"):
            if view["state"] == "ended":
                return
            if view["state"] == "running":
                await asyncio.sleep(PAUSE_SECONDS)
                continue
            waiting = [step for step in view["steps"] if "confirm" in step]
            for_manager = [step for step in waiting if step["approverRoles"]]
            calls = {step["id"] for step in for_manager or waiting}
            if calls & decided:
                self.faults.append(f"forgotten: an acknowledged decision on {plan.name}")
            covered = [step for step in plan.steps if step.calls & calls or step.amount <= APPROVAL_ABOVE]
            if await self._decide(waiting[0]["planId"], covered, MANAGER if for_manager else CLERK):
                decided |= calls

    async def _decide(self, name: str, writes: Sequence[Write], user: str) -> bool:
        approved, now = writes[0].will_approve, time.monotonic()
        for write in writes:
            write.approved_at = write.approved_at or (now if approved else None)
            for refusal in write.refusals:
                refusal.until = min(refusal.until, now)
        click = partial(self._client.send, "POST", f"/v1/approvals/{name}", user, json={"approved": approved})
        answers = await asyncio.gather(*(click() for _ in range(self._clicking.choice(_CLICKS))))
        if not all(answer.try_again for answer in answers):
            self._maybe_decided.add(name)
        elif name not in self._maybe_decided:
            for write in writes:
                write.refusals.append(Refusal("try again"))
        if not (accepted := any(answer.accepted for answer in answers)):
            await asyncio.sleep(PAUSE_SECONDS)
        return accepted

    async def _resume(self, plan: Plan, chance: random.Random) -> None:
        tries_declined = chance.random() < 0.2
        left_out = [step for step in plan.steps if "unknown" in step.outcomes or (step.declined and not tries_declined)]
        if rest := wishes.rest_of(plan, [step.ref for step in left_out], chance):
            path, body = f"/v1/plans/{plan.id}/resume", {"except": [call for step in left_out for call in step.calls]}
            await self._carry_out(rest, partial(self._submit, rest, path, body), chance)
            await self._ask([], path, body)  # This must give the same plan, and send nothing.

    async def _undo(self, plan: Plan, step: Write) -> None:
        undo, path = wishes.undo_of(step, step.amount > APPROVAL_ABOVE), f"/v1/calls/{min(step.calls)}/undo"
        plan.single_undos.append(undo)
        self._hearing.expect(plan, [undo])
        # A refusal of one request says nothing of another that is under way.
        times = self._clicking.choice(_CLICKS)
        answers = await asyncio.gather(*(self._ask([undo] if times == 1 else [], path) for _ in range(times)))
        ends = [await self._follow_undo(undo, answer.body) for answer in answers if answer.accepted]
        # Asking again after a failure makes a new try, so only the tries that stand must be one and the same.
        standing = [end for end in ends if end["outcome"] in ("done", "unknown")]
        for end in standing or ends[-1:]:
            await note(undo, end["callId"], end)
        if standing and (again := await self._ask([], path)).accepted:
            await note(undo, again.body["callId"], again.body)

    async def _follow_undo(self, undo: Write, view: dict[str, Any]) -> dict[str, Any]:
        name = view["callId"]
        while "outcome" not in view:
            view = (await self._client.insist("GET", f"/v1/approvals/{name}")).body
            if view["approval"] == "pending":
                await self._decide(name, [undo], CLERK)
            elif "outcome" not in view:
                await asyncio.sleep(PAUSE_SECONDS)
        return view

    async def _branch_faults(self, plan: Plan) -> list[str]:
        """A branch that ended while its conversation was busy is reported a little later."""
        for _ in range(_LOOKS_FOR_A_REPORT):
            if not (faults := list(branch_faults(plan.steps[0].calls, await self._messages(plan.conversation)))):
                break
            await asyncio.sleep(PAUSE_SECONDS)
        return faults

    async def _messages(self, conversation: str | None) -> list[dict[str, Any]]:
        answer = await self._client.insist("GET", f"/v1/conversations/{conversation}")
        return list(answer.body.get("messages", ()))
