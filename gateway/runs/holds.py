"""Judges the calls of a plan together, before any of its writes is sent, and holds those that need a person."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gateway.calls.pipeline import Pipeline
from gateway.calls.planning import undo_call
from gateway.calls.prepared import Prepared
from gateway.calls.secrets import revealed
from gateway.catalog import facts, policy
from gateway.domain.calls import ApprovalRequest, Call, CallRejected
from gateway.domain.mentions import Mentions
from gateway.domain.plans import Facts, Reason, Tally, new_plan_id
from gateway.domain.secrets import joined, scrubbed
from gateway.domain.text import shorten
from gateway.domain.user_memory import FORGET
from gateway.runs import events as ev
from gateway.runs import repeats
from gateway.runs.origins import Origins, has_passed_a_secret, only_user_shaped, vouching_words
from gateway.runs.phrases import phrase
from gateway.runs.reports import plan_id
from gateway.runs.run import Run, patiently

_LONGEST_REASON = 2000
_REFUSED = {
    "answered": "This write was already sent for this message. Answer from its result.",
    "waiting": "This same write already waits for someone else's approval. Tell the user, and do not ask again.",
}

Verdicts = list[tuple[Call, ApprovalRequest | CallRejected]]


@dataclass
class Judge:
    """Its verdicts are added to the run all at once, so an approver never sees a part of a plan."""

    run: Run
    pipeline: Pipeline
    read: Iterable[tuple[str, Any]] = ()
    """What the scripts that planned these calls had read."""

    async def judge(self, calls: Sequence[Call]) -> Verdicts:
        """The calls that are to be held or refused. Each of `calls` must be in `run.prepared`."""
        run, origins = self.run, Origins(self.run.conversation, self.read)
        await self._look_up_facts([call for call in calls if call.facts is None], origins)
        aliases = {
            call.id: repeats.write_alias(run.scope, call) for call in calls if run.prepared[call.id].entry.writes
        }
        last = await patiently(partial(run.store.recall_all, list(aliases.values())))
        earlier = repeats.EarlierWrites(run.conversation)
        verdicts: Verdicts = []
        for call in calls:
            prepared, alias = run.prepared[call.id], aliases.get(call.id)
            repeat = earlier.judge_write(call, prepared.digest, last.get(alias)) if alias else None
            try:
                if hold := self._approval_request(call, prepared, repeat):
                    verdicts.append((call, hold))
            except CallRejected as rejection:
                verdicts.append((call, rejection.detached()))
            if len(calls) > 1:
                await asyncio.sleep(0)
        return await self._explained(verdicts, origins) if verdicts else []

    async def outgrown(self) -> list[Call]:
        """Approved calls whose totals have since grown, so that their rule now asks for another approver.

        Held calls do not count, so each of many that wait side by side was judged without the others.
        """
        run, found = self.run, []
        unsent = [call for call in run.conversation.open_calls if call.state in ("requested", "approved")]
        counted = [(call, call.facts, call.facts.tally) for call in unsent if call.facts and call.facts.tally]
        if not any(call.decision for call, _, _ in counted):
            return []
        accounts = await self._accounts({call.id: tally for call, _, tally in counted})
        for call, known, tally in counted:
            accounts[tally.account].add(tally.amounts)
            ask = partial(facts.with_new_totals, known, call.secrets, accounts[tally.account])
            with contextlib.suppress(CallRejected):
                hold = self.pipeline.prepare(call, run.scope, ask=ask).hold
                if call.decision and not policy.covers(call.hold, call.decision, hold):
                    found.append(call)
            await asyncio.sleep(0)
        return found

    async def _accounts(self, tallies: dict[str, Tally]) -> dict[str, facts.Account]:
        """Counts these calls as under way, and gives their accounts without them."""
        if not tallies:
            return {}
        run = self.run
        await run.commit()  # Whoever resumes the run must know of the calls, to settle what is reserved for them.
        stored = await patiently(partial(run.store.reserve, run.key, run.lease, tallies))
        return {name: facts.Account(rows) for name, rows in stored.items()}

    async def _look_up_facts(self, calls: Sequence[Call], origins: Origins) -> None:
        run = self.run
        asking = [(call, prepared) for call in calls if (prepared := run.prepared[call.id]).entry.asks_questions]
        tallies = {
            call.id: tally
            for call, prepared in asking
            if (tally := facts.tally_of(prepared.entry, prepared.scope, prepared.arguments))
        }
        accounts = await self._accounts(tallies)
        for call, _ in asking:
            tally = tallies.get(call.id)
            inquiry = self._inquiry(call, accounts[tally.account] if tally else None, origins)
            if tally and inquiry.account:
                inquiry.account.add(tally.amounts)
            # If the call is rejected by now, its turn to be sent will say so.
            with contextlib.suppress(CallRejected):
                run.prepared[call.id] = self.pipeline.prepare(call, run.scope, ask=inquiry.ask)
            run.add(ev.Judged(call.id, Facts(inquiry.answers, tally)))
            await asyncio.sleep(0)

    def _inquiry(self, call: Call, account: facts.Account | None, origins: Origins) -> facts.Inquiry:
        state, entry = self.run.conversation, self.run.prepared[call.id].entry
        if not entry.changes_memory:
            return facts.Inquiry(account, origins.users_words, call.secrets)
        if has_passed_a_secret(state):
            # The user's own words then hold that secret, so they vouch for no fact.
            return facts.Inquiry(account, Mentions(()))
        # A model that has read nothing but its user may put a fact about them in its own words.
        names = [it.name for it in self.pipeline.tools.builtins.values() if it.changes_memory]
        words = vouching_words(state, to_drop=entry.tool.short_name == FORGET)
        return facts.Inquiry(account, words, may_reword=only_user_shaped(state, call, names))

    def _approval_request(
        self, call: Call, prepared: Prepared, repeat: repeats.Repeat | None
    ) -> ApprovalRequest | None:
        """What to ask an approver, or None if the call needs no approval. Raises CallRejected."""
        if repeat in _REFUSED:
            raise CallRejected(409, _REFUSED[repeat])
        undo = self.pipeline.prepare(undo_call(call), self.run.scope) if call.undo else None
        if not (prepared.hold or (undo and undo.hold) or repeat not in (None, "done_before")):
            return None
        seconds = self.pipeline.tools.settings().approval_expiry
        warning = phrase(repeat, self._message) if repeat else ""
        hold = prepared.approval_request(seconds, warning)
        if prepared.entry.changes_memory:
            question = phrase(f"may_{prepared.entry.tool.short_name}", self._message, fact=prepared.arguments["fact"])
            hold = replace(hold, confirm=warning + question)
        if undo:
            undone = undo.approval_request(seconds)
            if undo.hold and not prepared.hold:
                hold = replace(hold, rule=f"its undo, {undo.entry.name}: {undone.rule}", expires_at=undone.expires_at)
            # A plan is no way around the undo's own rule, so its approver must meet that too.
            roles, second_person = hold.roles or undone.roles, hold.second_person or undone.second_person
            hold = replace(hold, undo=undone, roles=roles, second_person=second_person)
        return replace(hold, rule=hold.rule or "the rule for repeats")

    async def _explained(self, verdicts: Verdicts, origins: Origins) -> Verdicts:
        """Adds what helps an approver to decide, and the id under which they can decide on all at once."""
        state, exchange = self.run.conversation, self.run.conversation.exchange
        spoke = exchange.steps[-1].spoke
        said: tuple[Reason, ...] = (
            Reason("requester", exchange.asked.reason or ""),
            Reason("agent", spoke.text if spoke else ""),
        )
        secrets = joined(call.secrets for call in state.calls)
        said = tuple(replace(it, text=scrubbed(it.text, secrets)) for it in said)
        reasons = tuple(replace(it, text=shorten(it.text.strip(), _LONGEST_REASON)) for it in said if it.text.strip())
        # A call that is held later than the rest of its plan must not fall under a decision on those.
        names = {name: new_plan_id() for name in {plan_id(state.calls, call) for call in state.calls if call.hold}}

        def explain(call: Call, hold: ApprovalRequest) -> ApprovalRequest:
            name = plan_id(state.calls, call)
            found = () if exchange.is_direct else origins.of(revealed(call))
            return replace(hold, plan=names.get(name, name), reasons=reasons, origins=found)

        def explain_all() -> Verdicts:
            return [(call, it if isinstance(it, CallRejected) else explain(call, it)) for call, it in verdicts]

        return explain_all() if exchange.is_direct else await asyncio.to_thread(explain_all)

    @property
    def _message(self) -> str:
        return self.run.conversation.exchange.asked.text
