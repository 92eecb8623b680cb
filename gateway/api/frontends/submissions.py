"""Works out what a client means by the messages that it posts. They are never proof of a call or an approval."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gateway.api.frontends.threads import Thread, answer_id, find_thread, question_id, standing
from gateway.api.http import RequestContext
from gateway.domain.calls import Scope
from gateway.domain.errors import Problem, not_found
from gateway.domain.files import Attachment, mark_of
from gateway.domain.text import digest
from gateway.runs import repeats
from gateway.runs.approvals import Verdict
from gateway.runs.conversations import STILL_WORKING
from gateway.runs.events import Asked, ClientMessage
from gateway.runs.run import Cursor
from gateway.runs.state import Conversation, Exchange
from gateway.runs.visible_text import visible_text


@dataclass(frozen=True, slots=True)
class Message:
    """One of the messages that a client posts."""

    id: str | None
    role: str
    text: str
    attachments: Sequence[Attachment] = ()
    """Read only for the last message. Those of earlier ones were stored when they were new."""

    def is_same(self, asked: Asked) -> bool:
        marks = set(map(mark_of, self.attachments))
        sent = [{file.id, file.sha256} & marks for file in asked.files]
        return asked.text == visible_text(self.text) and all(sent) and marks == set().union(*sent)


@dataclass(frozen=True, slots=True)
class Submission:
    """What a client posts, in the terms that both protocols share."""

    messages: Sequence[Message]
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    regenerate: bool = False
    """Whether a message that already has an answer is to get another."""
    retry: bool = False
    """Whether an answer that failed is to be tried again."""
    dismissed: Collection[str] = ()
    """The denials that only clear the way for a new message, as AG-UI's client must. They stop nobody else's call."""

    @property
    def question(self) -> Message | None:
        return self.messages[-1] if self.messages and self.messages[-1].role == "user" else None


@dataclass(frozen=True, slots=True)
class Playback:
    """What to tell the client: `so_far` as it stands, then whatever follows `cursor`."""

    past: Sequence[Exchange] = ()
    so_far: Exchange | None = None
    conversation: Conversation = field(default_factory=Conversation)
    cursor: Cursor | None = None


def retelling(thread: Thread, exchange: Exchange | None = None) -> Playback:
    exchange = exchange or thread.conversation.exchange
    past = [each for each in thread.exchanges if each.seq < exchange.seq]
    if exchange.seq != thread.conversation.exchange.seq:
        return Playback(past, exchange, Conversation(latest=exchange))
    return Playback(past, exchange, thread.conversation, None if thread.conversation.at_rest else thread.cursor)


async def submit(context: RequestContext, scope: Scope, submission: Submission) -> Playback:
    messages, question = submission.messages, submission.question
    thread = await find_thread(context, scope, carry_on=question is None)
    if thread is None:
        if submission.verdicts:
            raise not_found("approval")
        return await _ask(context, scope, submission, None)
    known = {question_id(each): each for each in thread.exchanges}.get(question.id or "") if question else None
    if question and (known is None or not question.is_same(known.asked)):
        return await _ask(context, scope, submission, thread)
    if submission.verdicts:
        return await _decide(context, scope, submission, thread)
    continued = (each for each in thread.exchanges if messages and messages[-1].id == answer_id(each))
    return await _repeat(context, scope, submission, thread, known or next(continued, thread.conversation.exchange))


async def _repeat(
    context: RequestContext, scope: Scope, submission: Submission, thread: Thread, exchange: Exchange
) -> Playback:
    asks_again = submission.regenerate and not submission.verdicts and submission.question is not None
    match repeats.judge_request(
        repeats.Earlier(thread.cursor, exchange), "regenerate" if asks_again else "key", retry=submission.retry
    ):
        case "new":
            return await _ask(context, scope, submission, thread)
        case "redo":
            return Playback(thread.exchanges[:-1], cursor=await context.gateway.conversations.redo(scope))
    return retelling(thread, exchange)


async def _ask(context: RequestContext, scope: Scope, submission: Submission, thread: Thread | None) -> Playback:
    if submission.question is None:
        raise Problem(422, "invalid_request", "A conversation begins with a user's message, last in `messages`.")
    *before, question = submission.messages
    earlier: list[ClientMessage] = []
    if thread is None:
        said = (each for each in before if each.text and each.role in ("user", "assistant"))
        earlier = [ClientMessage("user" if each.role == "user" else "assistant", each.text) for each in said]
    else:
        _check_nothing_is_lost(submission, thread)
    denied = submission.verdicts.keys() - submission.dismissed
    replaces = bool(
        thread and (_left_out(submission, thread) or denied & {it.id for it in thread.conversation.open_calls})
    )
    # Two copies of a request that arrive together share this key, and so get one answer.
    seq = thread.conversation.seq if thread else 0
    marks = map(mark_of, question.attachments)
    key = context.request_key or (
        question.id and digest(scope.agent, scope.conversation, question.id, question.text, seq, *marks)
    )
    cursor = await context.gateway.conversations.ask(
        scope,
        question.text,
        request_key=key,
        message_id=question.id,
        earlier=earlier,
        attachments=question.attachments,
        replaces=replaces,
    )
    past = [each for each in thread.exchanges if each.seq <= cursor.conversation.seq] if thread else []
    return Playback(past, cursor=cursor)


def _check_nothing_is_lost(submission: Submission, thread: Thread) -> None:
    verdicts = submission.verdicts
    if any(call.waiting and call.id in verdicts and verdicts[call.id].approved for call in thread.conversation.calls):
        raise Problem(422, "invalid_request", "A new message withdraws waiting calls. Send the approval first.")
    left_out = _left_out(submission, thread)
    if left_out and not thread.conversation.at_rest:
        raise Problem(409, "busy", STILL_WORKING)
    repeats.check_no_write_is_dropped(left_out)


def _left_out(submission: Submission, thread: Thread) -> Sequence[Exchange]:
    """The exchanges that the client has cut off, by editing a message or going back to one."""
    *before, question = (message.id for message in submission.messages if message.role == "user")
    ids = [question_id(exchange) for exchange in thread.exchanges]
    if question in ids:
        return thread.exchanges[ids.index(question) :]
    shown, has = standing(thread.exchanges), set(before)
    last_seen = [number for number, exchange in enumerate(shown, 1) if question_id(exchange) in has]
    return shown[last_seen[-1] :] if last_seen else ()


async def _decide_in_branch(context: RequestContext, scope: Scope, call_id: str, verdict: Verdict) -> None:
    try:
        cursor = await context.gateway.approvals.decide(scope.caller, scope.door, {call_id: verdict})
        await context.gateway.conversations.rest(cursor)
    except Problem as problem:
        if problem.code not in ("expired", "already_decided"):
            raise


async def _decide(context: RequestContext, scope: Scope, submission: Submission, thread: Thread) -> Playback:
    """A verdict on a call that no longer waits changes nothing: the client is told what became of the call."""
    approvals, verdicts = context.gateway.approvals, submission.verdicts
    held = {call.id: call for each in thread.exchanges for call in each.calls if call.hold}
    for call_id in verdicts.keys() - held.keys():
        if (await approvals.find(scope.caller, call_id))[0] != thread.cursor.key:
            raise not_found("approval")
    for call_id in verdicts.keys() - submission.dismissed:
        if call_id in held and held[call_id].outcome == "pending":
            await _decide_in_branch(context, scope, call_id, verdicts[call_id])
            thread = await find_thread(context, scope) or thread
    # A lost race has settled at least one of the calls, so there are no more rounds than verdicts.
    for _ in verdicts:
        waiting = {
            call.id: verdicts[call.id] for call in thread.conversation.calls if call.waiting and call.id in verdicts
        }
        if not waiting:
            break
        try:
            cursor = await approvals.decide(scope.caller, scope.door, waiting)
        except Problem as problem:
            if problem.code == "expired":
                await approvals.expire()
            elif problem.code != "already_decided":
                raise
            thread = await find_thread(context, scope) or thread
        else:
            before = context.gateway.conversations.exposed(cursor.conversation)
            return Playback(thread.exchanges[:-1], before.exchange, before, cursor)
    decided = (each for each in thread.exchanges if any(call.id in verdicts for call in each.calls))
    return await _repeat(context, scope, submission, thread, next(decided, thread.conversation.exchange))
