"""Tells a new message from an approval and from a request sent again, and starts what each needs."""

import asyncio
import contextlib
import secrets
import time
from dataclasses import dataclass, replace
from functools import partial

from gateway.api import views
from gateway.api.openai.approval_codes import APPROVAL, WITHDRAWAL, coded, sent_tools, write_outcomes
from gateway.api.openai.places import Found, Place, Places
from gateway.api.openai.request import Chat
from gateway.app.gateway import Gateway
from gateway.catalog import policy
from gateway.domain.calls import Call, Scope
from gateway.domain.errors import OutcomeUnknown, Problem, not_found
from gateway.domain.text import digest, moment
from gateway.runs.answers import Json, schemas_for
from gateway.runs.approvals import Verdict
from gateway.runs.branches import outlives_a_message
from gateway.runs.events import ClientMessage
from gateway.runs.phrases import phrase
from gateway.runs.repeats import Derived, acted, judge_request, key_reused
from gateway.runs.reports import branch_notices, decision_sentences, tool_names
from gateway.runs.run import Cursor, load
from gateway.runs.state import Conversation, Exchange

_PATIENCE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class Answer:
    """What to answer with: the gateway's own words, then a run to follow or the state that one left."""

    place: Place | None
    source: Cursor | Conversation | None
    opening: tuple[str, ...] = ()
    is_chore: bool = False


@dataclass(frozen=True)
class Interpreter:
    """Works out what one request means. The protocol has no ids, so this goes by the messages."""

    gateway: Gateway
    places: Places
    scope: Scope
    chat: Chat

    async def take(self, request_key: str | None, is_retry: bool) -> Answer:
        """`end` is the exchange that the client's history ends with, and `before` one that this same request began."""
        end = await self.places.end_of(self.chat)
        if approval := APPROVAL.fullmatch(self.chat.message.strip()):
            return await self._approve(approval[1], end)
        if withdrawal := WITHDRAWAL.fullmatch(self.chat.message.strip()):
            return await self._withdraw_by_code(withdrawal[1], end)
        if request_key:
            return await self._keyed(self.places.of_key(request_key), end)
        name = digest(self._by_words, self.chat.marks) if self.chat.attachments else self._by_words
        before = await self.places.recall(name) or self._followed_by_this(end)
        # Two copies of a request see the same `before`, so the store starts only one of them.
        key = digest(name, before and before.place)
        if before is None or (before.exchange.asked.files and not self.chat.attachments):
            answer, before = await self._ask(name, key, end)
            if before is None:
                return answer
        if repeat := await self._repeat(before, end, is_retry):
            return repeat
        answer, twin = await self._ask(name, key, end)
        if twin:
            answer = await self._repeat(twin, end, is_retry) or (await self._ask(name, secrets.token_hex(), end))[0]
        if tools := sent_tools(before.exchange):
            answer = replace(answer, opening=(phrase("sent_before", self.chat.message, tools=tools), *answer.opening))
        return answer

    @property
    def answer_schemas(self) -> tuple[Json, ...]:
        agent = self.gateway.settings.agent(self.scope.agent)
        return schemas_for(agent, self.chat.answer_schema)

    def has_its_format(self, exchange: Exchange) -> bool:
        """Whether the exchange's answer is held to what this request asks for."""
        return self.chat.answer_schema in (None, *exchange.asked.answer_schemas)

    @property
    def _by_words(self) -> str:
        """The name that a later request's history leads to. Clients do not all send earlier files again."""
        return self.places.of_request((*self.chat.history, ClientMessage("user", self.chat.message)))

    def _followed_by_this(self, end: Found | None) -> Found | None:
        """A client may trim its history differently when it sends a request again."""
        if end and (later := end.later) and later[0].asked.message_id == self.chat.message_id:
            return Found(end.now, later[0], replace(end.place, seq=later[0].seq))
        return None

    async def _keyed(self, name: str, end: Found | None) -> Answer:
        before = await self.places.recall(name)
        if before is None:
            answer, before = await self._ask(name, name, end)
            if before is None:
                return answer
        if before.exchange.asked.message_id != self.chat.message_id or not self.has_its_format(before.exchange):
            raise key_reused()
        return await self._retell(before)

    async def _repeat(self, before: Found, end: Found | None, is_retry: bool) -> Answer | None:
        """The answer to a request that was seen before, or None if it is safe to take it as new."""
        same_chat = self.places.chat_id or (end and end.now.key == before.now.key)
        same_system = before.place.system == digest(self.chat.system)
        unasked = is_retry or any(map(policy.may_write_unasked, self.gateway.tools.offered(self.scope).values()))
        judge = partial(judge_request, match="message" if same_chat else "content", retry=True, writes_unasked=unasked)
        same_format = before.exchange.asked.answer_schemas == self.answer_schemas
        if judge(before) == "attach" and not (same_system and same_format):
            before = await self._rested(before)
        ruling, tools = judge(before), sent_tools(before.exchange)
        if ruling == "new" or (ruling == "redo" and not tools and not same_system):
            return None
        if ruling == "replay" and not same_format and before.is_latest:
            ruling = "redo"
        answer = await self._retell(before, ruling)
        if ruling == "attach" or not tools or any(call.waiting for call in before.exchange.calls):
            return answer
        # The time and the place make what the user says next a new message, however often they have said it.
        notice = phrase("not_again", self.chat.message, tools=tools, at=moment(time.time()))
        return Answer(replace(before.place, seq=before.now.conversation.exchange.seq), answer.source, (notice,))

    async def _ask(self, name: str, key: str, end: Found | None) -> tuple[Answer, Found | None]:
        """A new message. If a twin request was first with the key, also the exchange that it began."""
        chat, system = self.chat, digest(self.chat.system)
        instructions: tuple[ClientMessage, ...] = (ClientMessage("system", chat.system),) if chat.system else ()
        if end and end.is_running:
            end = await self._rested(end)
        if end and _can_go_on(end):
            conversation, earlier = end.place.conversation, instructions if end.place.system != system else ()
        else:
            conversation, earlier = None, (*instructions, *chat.history)
        # Only a key that the client chose is also the request's name. Any other was derived from the messages.
        request_key = digest(key, conversation)
        cursor = await self.gateway.conversations.ask(
            replace(self.scope, conversation=conversation),
            chat.message,
            request_key=request_key if key == name else Derived(request_key),
            message_id=chat.message_id,
            earlier=earlier,
            attachments=chat.attachments,
            replaces=bool(end and end.later),
            answer_schema=chat.answer_schema,
        )
        state = (cursor.run or await load(self.gateway.conversations.store, cursor.key)).conversation
        begun = [each for each in (*state.past, state.latest) if each and each.seq > cursor.conversation.seq]
        if not begun:
            raise not_found("conversation")
        place = Place(state.scope.conversation or "", begun[0].seq, system)
        await self.places.remember(name, place)
        if chat.attachments:
            await self.places.remember(self._by_words, place)
        return Answer(place, cursor), None if cursor.run else await self.places.open(place)

    async def _coded(self, code: str) -> tuple[Found | None, list[Call]]:
        """The exchange in which a code was given, and the calls that it stands for."""
        if (held := await self.places.recall(self.places.of_code(code))) is None:
            return None, []
        return held, coded(held.exchange.calls, self.scope.caller, held.exchange.asked.scope.caller).get(code, [])

    async def _approve(self, code: str, end: Found | None) -> Answer:
        held, calls = await self._coded(code)
        if held and (verdicts := {call.id: Verdict(True) for call in calls if call.approval == "pending"}):
            if end and end.now.key != held.now.key:
                await self._withdraw(end)
            try:
                cursor = await self.gateway.approvals.decide(self.scope.caller, "openai", verdicts)
            except Problem as problem:
                if problem.code == "may_not_approve" and not held.is_latest:
                    return Answer(end.place if end else None, None, (_still_waiting(held, calls),))
                if problem.code not in ("already_decided", "expired"):
                    raise
                held, calls = await self._coded(code)
            else:
                return Answer(held.place, cursor) if held.is_latest else await self._branch_ended(cursor, end)
        return await self._approve_too_late(code, calls, held, end)

    async def _approve_too_late(self, code: str, calls: list[Call], held: Found | None, end: Found | None) -> Answer:
        approved = any(call.decision and call.decision.approved for call in calls)
        if held and approved and (code in self.chat.last_reply or not self.chat.last_reply):
            return await self._retell(held)
        about = held or end
        notice = phrase("no_code", about.exchange.asked.text if about else "")
        outcomes = write_outcomes(held.exchange, done_too=True) if held and approved else ()
        denials = (
            decision_sentences((it for it in calls if it.outcome == "denied"), held.exchange.asked.text) if held else ()
        )
        withdrawn = await self._withdraw(end) if end else ()
        return Answer(end.place if end else None, None, (notice, *outcomes, *denials, *withdrawn))

    async def _withdraw_by_code(self, code: str, end: Found | None) -> Answer:
        held, calls = await self._coded(code)
        if held is None or not any(call.approval == "pending" for call in calls):
            return await self._approve_too_late(code, calls, held, end)
        found = await self.gateway.plans.cancel(self.scope.caller, (calls[0].hold and calls[0].hold.plan) or "")
        notices = branch_notices(found.plan.calls, held.exchange.asked.text)
        return Answer(end.place if end else None, None, tuple(notices))

    async def _branch_ended(self, cursor: Cursor, end: Found | None) -> Answer:
        said = views.agent_message(await self.gateway.conversations.rest(cursor))
        return Answer(end.place if end else None, None, (said,))

    async def _withdraw(self, found: Found) -> list[str]:
        conversation = found.now.conversation
        if conversation.phase != "awaiting_approval" or outlives_a_message(conversation):
            return []
        after = await self.gateway.conversations.cancel(found.now.key)
        gone = [it for call in conversation.open_calls if (it := after.call(call.id)) and it.outcome == "withdrawn"]
        return [phrase("withdrawn", conversation.exchange.asked.text, tool=tool_names(gone))] if gone else []

    async def _retell(self, found: Found, ruling: str | None = None) -> Answer:
        """With no ruling, the request is known to be the one that was found."""
        conversations, state = self.gateway.conversations, found.now.conversation
        match ruling or judge_request(found, "key", retry=True):
            case "attach":
                return Answer(found.place, found.now)
            case "redo":
                scope = replace(self.scope, conversation=found.place.conversation)
                return Answer(found.place, await conversations.redo(scope, self.chat.answer_schema))
        if not found.is_latest:
            failure = found.exchange.failure if found.exchange.asked.answer_schemas else None
            state = replace(state, phase="idle", latest=replace(found.exchange, failure=failure))
        elif resumed := await self.gateway.approvals.carry_on(self.scope.caller, "openai", found.now.key):
            return Answer(found.place, resumed)
        return Answer(found.place, conversations.exposed(state))

    async def _rested(self, found: Found) -> Found:
        """A UI's stop button only drops the connection, so the next message may find the run still going."""
        with contextlib.suppress(TimeoutError, OutcomeUnknown):
            await asyncio.wait_for(self.gateway.conversations.rest(found.now), _PATIENCE_SECONDS)
        return await self.places.open(found.place) or found


def _still_waiting(held: Found, calls: list[Call]) -> str:
    return phrase("still_waits", held.exchange.asked.text, tool=tool_names(calls))


def _can_go_on(end: Found) -> bool:
    """A history that was edited starts afresh, unless the part that it drops holds a write or a waiting call."""
    return not end.later or not end.now.conversation.at_rest or any(map(acted, end.later))
