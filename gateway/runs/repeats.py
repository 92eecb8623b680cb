"""The one rule for repeats: whether a request repeats an earlier one, and whether a write does.

A door says only how a request matches an earlier one in its protocol. `judge_request` says what follows from that.
`EarlierWrites` then sees every write, whichever door or model it came from.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from gateway.domain.calls import STANDING_OUTCOMES, Call, Scope
from gateway.domain.errors import Problem
from gateway.domain.text import digest, json_text
from gateway.runs.phrases import phrase
from gateway.runs.reports import plans_in
from gateway.runs.run import Cursor, load
from gateway.runs.state import Conversation, Exchange
from gateway.store.conversations import ConversationStore, conversation_key

RECENT_SECONDS = 3600
"""For this long a write counts as just made. Later, its result would pass for that of a write that was never made."""

Match = Literal["key", "message", "content", "regenerate"]
"""How a request matches an earlier one:

- `key`: by an id that the client gave. It is the same request.
- `message`: by its words and its place in a conversation. It is a retry or a wish for another answer.
- `content`: by its words alone. It may as well be a new request.
- `regenerate`: the client asks for another answer in so many words.
"""


class Derived(str):
    """A key made from a request's content. Once its conversation is archived, the same content is a new request."""


@dataclass(frozen=True)
class Earlier:
    """The exchange that a request may repeat, in its conversation as that is now."""

    now: Cursor
    exchange: Exchange

    @property
    def later(self) -> list[Exchange]:
        conversation = self.now.conversation
        return [each for each in (*conversation.past, conversation.exchange) if each.seq > self.exchange.seq]

    @property
    def is_latest(self) -> bool:
        return self.now.conversation.exchange.seq == self.exchange.seq

    @property
    def is_running(self) -> bool:
        return self.is_latest and not self.now.conversation.at_rest

    @property
    def failed(self) -> bool:
        return self.is_latest and self.exchange.failure is not None and self.exchange.failure.code != "cancelled"


def judge_request(
    earlier: Earlier, match: Match, *, retry: bool = False, writes_unasked: bool = True
) -> Literal["new", "attach", "replay", "redo"]:
    """Take it as new, attach it to the run, replay the answer, or answer again with the writes left standing.

    With `retry`, an answer that failed is tried again. `writes_unasked` says that a write may need no approval.
    """
    if earlier.is_running:
        return "new" if match == "content" and not writes_unasked else "attach"
    calls = earlier.exchange.calls
    waits = any(call.hold and call.approval == "pending" for call in calls)
    # What may be a new request is safe to take as one if a person must approve its write anew.
    wrote = any(call.was_sent and (match == "message" or call.hold is None) for call in calls)
    if match == "key" or (match != "regenerate" and (waits or wrote)):
        return "redo" if retry and earlier.failed else "replay"
    return "redo" if match != "content" and earlier.is_latest else "new"


def acted(exchange: Exchange) -> bool:
    """Whether a client that drops this exchange from its history would hide a write from the model."""
    return any(call.was_sent or call.waiting or call.outcome == "pending" for call in exchange.calls)


def check_no_write_is_dropped(left_out: Iterable[Exchange]) -> None:
    """For a client that asks to replace these exchanges. Told nothing of their writes, a model could repeat one."""
    calls = (call for exchange in left_out for call in exchange.calls)
    if write := next((call for call in calls if call.was_sent or call.outcome == "pending"), None):
        what = "was sent" if write.was_sent else "waits for approval"
        detail = (
            f"This would replace a part of the conversation in which {write.name} {what}, and could repeat it. "
            "Load the conversation again, and send a new message."
        )
        raise Problem(409, "already_written", detail)


Repeat = Literal["answered", "waiting", "repeat", "reworded", "taken_up", "done_since", "done_before"]
"""How a write repeats an earlier one:

- `answered`: it was made for this very message, which is being answered again. It is refused.
- `waiting`: the same write still waits for someone else's approval. It is refused.
- `repeat`: it may be one whose outcome is unknown. It needs approval, whatever the policy.
- `reworded`: it may be the first kind in other words. It needs approval too.
- `taken_up`: a plan did it and then stopped, and the whole job is being tried again. It needs approval too.
- `done_since`: a stopped plan is taken up, and this step was made in another way meanwhile. It needs approval too.
- `done_before`: the user made it a moment ago. The policy decides.

Those that are not refused name a warning for the approver.
"""


class EarlierWrites:
    """What a conversation has written, read once for all the writes of a plan."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, exchange = conversation, conversation.exchange
        # To correct an answer is to give it again, too.
        rejected = (number for number, step in enumerate(exchange.steps) if step.was_rejected)
        kept = (each for step in exchange.steps[: max([exchange.steps_kept, *rejected])] for each in step.calls)
        standing = [each for each in kept if each.intent and each.outcome in STANDING_OUTCOMES]
        self._answered = {*map(_content, standing), *(each.intent.digest for each in standing if each.intent)}
        self._answered_tools = {each.common_name for each in standing}
        self._waiting = {_content(each) for calls in conversation.branches.values() for each in calls}
        # Within one exchange any call of that tool counts, since a model may reword it.
        self._doubted_tools = {each.common_name for each in exchange.calls if each.outcome == "unknown"}
        # The other tool of a rollout may spell the same write in another way.
        earlier = (call for each in conversation.past for call in each.calls if call.outcome == "unknown")
        self._doubted_earlier = {(each.common_name, each.name) for each in earlier}
        recent = [step.calls for each in (*conversation.past[-1:], exchange) for step in each.steps]
        recent += [report.calls for report in exchange.news]
        stopped = (plan for calls in recent for plan in plans_in(calls) if plan.outcome in ("failed", "unknown"))
        self._left_standing = {
            each.intent.digest
            for plan in stopped
            for each in plan.steps
            if each.intent and plan.standing(each) == "done"
        }

    def judge_write(self, call: Call, action_digest: str, last: str | None) -> Repeat | None:
        """`last` is the record under the call's `write_alias`."""
        if self._answered and {action_digest, _content(call)} & self._answered:
            return "answered"
        if self._waiting and _content(call) in self._waiting:
            return "waiting"
        switched = any(common == call.common_name and name != call.name for common, name in self._doubted_earlier)
        if switched or call.common_name in self._doubted_tools or is_in_doubt(self._conversation, action_digest, last):
            return "repeat"
        if call.common_name in self._answered_tools:
            return "reworded"
        if action_digest in self._left_standing:
            return "taken_up"
        outcome, at = json.loads(last) if last else (None, 0)
        since = call.plan.takes_up_from if call.plan else None
        # The margin takes in a step that was refused because it had just been made.
        if outcome == "done" and since is not None and at > since - RECENT_SECONDS:
            return "done_since"
        return "done_before" if outcome == "done" and time.time() - at < RECENT_SECONDS else None


def is_in_doubt(conversation: Conversation, action_digest: str, last: str | None) -> bool:
    elsewhere = last is not None and json.loads(last)[0] == "unknown" and not conversation.exchange.asked.deliberate
    return elsewhere or action_digest in conversation.doubts


def _content(call: Call) -> str:
    return digest(call.common_name, call.arguments)


def write_alias(scope: Scope, call: Call) -> str:
    """Names one user's write, across their conversations and doors."""
    return digest("write", *scope.writer, call.common_name, call.arguments)


def write_record(scope: Scope, call: Call, outcome: str) -> dict[str, str]:
    """What to remember of a write that has ended. A doubt lasts until the same write is done."""
    made = "unknown" if outcome == "unknown" else "done"
    return {write_alias(scope, call): json_text([made, time.time()])} if outcome in STANDING_OUTCOMES else {}


@dataclass(frozen=True)
class Repeats:
    """Finds earlier requests in the store, so that every replica knows them, also after a restart."""

    store: ConversationStore

    async def by_key(self, scope: Scope, key: str, content: str) -> Cursor | None:
        """The answer to the request with this `Idempotency-Key`, from its start to wherever it has got."""
        row = await self.store.request(request_key(scope, key))
        if row is None:
            if not isinstance(key, Derived) and await self.store.is_archived(request_key(scope, key)):
                raise Problem(409, "already_written", "This request was carried out before, and is now archived.")
            return None
        if row.digest != content:
            raise key_reused()
        start, now = await load(self.store, row.conversation, row.after_seq), await load(self.store, row.conversation)
        if (state := now.conversation).latest is None:
            return None
        begun = [each.seq for each in (*state.past, state.latest) if each.seq > row.after_seq]
        if state.past and row.after_seq and state.past[0].seq > row.after_seq:
            # The fold keeps only recent exchanges, and this one is older.
            rows = await self.store.events(row.conversation, row.after_seq, state.seq) or ()
            begun = [each.seq for each in rows if json.loads(each.data)["type"] == "asked"]
        return replace(start, scope=state.scope, through=begun[1] - 1 if len(begun) > 1 else state.seq)

    async def direct_call(self, scope: Scope, call_id: str) -> Cursor | None:
        """One of this caller's own direct calls through this door, as it now stands."""
        now = await load(self.store, conversation_key(scope.caller.tenant, scope.caller.user, call_id))
        return now if now.conversation.call(call_id) and now.conversation.scope.door == scope.door else None

    async def is_uncollected(self, now: Cursor) -> bool:
        """For a protocol with no request ids: until its result is handed over, the same call again is that call."""
        calls = now.conversation.calls
        at = max(call.intent.at if call.intent else call.hold.expires_at if call.hold else 0 for call in calls)
        return not all(call.result for call in calls) or (
            time.time() - at < RECENT_SECONDS and not await self.store.recall(_collected(now.key))
        )

    async def hand_over(self, key: str) -> None:
        await self.store.remember(key, _collected(key), "yes")


def leaves_doubt(call: Call) -> bool:
    """Stores of format 1 may have no `write_record` for a direct call, which then carried its doubt itself."""
    warned = call.hold is not None and call.hold.confirm.startswith(phrase("repeat", ""))
    return call.outcome == "unknown" or (warned and call.outcome not in ("done", "accepted"))


def request_key(scope: Scope, key: str) -> str:
    return digest(scope.caller.tenant, scope.caller.user, key)


def key_reused() -> Problem:
    return Problem(422, "key_reused", "This Idempotency-Key was used for a different request.")


def _collected(key: str) -> str:
    return digest("mcp collected", key)
