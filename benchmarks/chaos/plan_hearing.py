"""Notes all that any reply or event says of a plan, its steps and their undos."""

import time
from collections.abc import Iterable
from typing import Any

from benchmarks.chaos.processes import UNDO
from benchmarks.chaos.records import Plan, PlanReport, Write
from benchmarks.chaos.users import note
from benchmarks.chaos.world import after_backlog


class Hearing:
    def __init__(self) -> None:
        self._by_ref: dict[str, tuple[Plan, Write]] = {}
        self._by_call: dict[str, tuple[Plan, Write]] = {}
        self._by_id: dict[str, Plan] = {}

    def expect(self, plan: Plan, writes: Iterable[Write]) -> None:
        """From now on their refs are theirs, and no longer those of an earlier try."""
        for write in writes:
            write.since = time.monotonic()
            if write.ref in self._by_ref:
                self._by_ref[write.ref][1].until = write.since
            self._by_ref[write.ref] = plan, write

    async def hear(self, reply: dict[str, Any]) -> None:
        for message in reply.get("messages", ()):
            await self.hear(message)
        steps = reply.get("steps", [])
        calls = [reply] if reply.get("type") in ("tool_call", "tool_result") else []
        calls += [*steps, *(step["undo"] for step in steps if "undo" in step and "confirm" not in step)]
        for call in [*calls, *reply.get("pendingToolCalls", ()), *reply.get("toolCalls", ())]:
            await self._hear_call(call)
        # A manager is shown only the steps that are theirs to approve.
        if reply.get("state") == "ended" and len(steps) >= len(self._by_id[reply["planId"]].steps):
            await self._hear_end(reply, [step["standing"] for step in steps])
        for short in reply.get("plans", ()):
            by_place = {place: standing for standing, places in short["standing"].items() for place in places}
            await self._hear_end(short, [by_place[place] for place in sorted(by_place)])

    async def _hear_call(self, call: dict[str, Any]) -> None:
        if "undoes" in call and "step" not in call:
            return  # A single undo may take several tries, so its user notes it.
        # An undo that was never sent may still have a template for its ref.
        ref = self._by_call[call["undoes"]][1].ref + UNDO if "undoes" in call else call["arguments"].get("ref")
        if ref not in self._by_ref:
            return
        plan, write = self._by_call.setdefault(call["id"], self._by_ref[ref])
        if "planId" in call:
            plan.id, self._by_id[call["planId"]] = plan.id or call["planId"], plan
        await note(write, call["id"], {} if call.get("outcome") == "pending" else call)

    async def _hear_end(self, view: dict[str, Any], standings: list[str]) -> None:
        if view["outcome"]:
            plan, now = self._by_id[view["planId"]], await after_backlog()
            plan.reports.add(PlanReport(view["outcome"], tuple(standings)))
            plan.over_at = min(plan.over_at, now)
