"""What every door can ask for: say something, call a tool, look back, cancel.

Deciding is in `approvals`, and whole plans in `plans`.
"""

import asyncio
import contextlib
import json
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from gateway.calls.nested import Progress
from gateway.calls.pipeline import Pipeline
from gateway.calls.prepared import Prepared
from gateway.domain.calls import Call, CallRejected, Scope
from gateway.domain.errors import Problem, busy, not_found
from gateway.domain.files import Attachment, File, Inline, mark_of
from gateway.domain.identity import Caller
from gateway.domain.text import digest, json_text, printable, shorten
from gateway.runs import answers, branches, exposure, repeats
from gateway.runs import events as ev
from gateway.runs.approvals import Approvals
from gateway.runs.capacity import note_work, overloaded
from gateway.runs.feed import Item, Recorded
from gateway.runs.plan import abandon_calls
from gateway.runs.run import Cursor, Run, load
from gateway.runs.runner import RACES, Runner, Until
from gateway.runs.state import Conversation, Exchange, exchanges
from gateway.runs.visible_text import matches_any, visible_text
from gateway.settings.agents import AgentSettings
from gateway.store.conversations import Conflict, RequestRow, branch_key, conversation_key, scope_key
from gateway.store.database import StoreUnavailable

NO_MODEL = (
    "No model is set. Start the gateway with --model NAME --model-url URL, "
    "or add `models: {default: {name: NAME, url: URL}}` to toolway.yaml."
)
STILL_WORKING = "This conversation is still working on a message. Wait, or cancel it."
_MOST_FILES, _LONGEST_PAGE = 20, 4000
_ID = re.compile(r"[^\x00-\x1f\x7f/\ud800-\udfff]{1,128}")

Admit = Callable[[Run], Awaitable[None]]
"""Raises Problem for a message that could not be answered, before any of it is stored."""


class Conversations:
    """Turns a request into a run, and gives a cursor from which to follow it."""

    def __init__(self, pipeline: Pipeline, runner: Runner, approvals: Approvals, admit: Admit) -> None:
        self.store, self.repeats = runner.store, repeats.Repeats(runner.store)
        self._pipeline, self._runner, self._approvals, self._admit = pipeline, runner, approvals, admit
        self._tools, self._settings, self._files = pipeline.tools, pipeline.tools.settings, pipeline.files

    def agents(self, caller: Caller) -> dict[str, AgentSettings]:
        agents = self._settings().agents.items()
        return {name: it for name, it in agents if caller.has_any(it.roles) and caller.only_agent in (None, name)}

    def agent(self, caller: Caller, name: str) -> AgentSettings:
        if name not in self._settings().agents:
            raise not_found("agent")
        if agent := self.agents(caller).get(name):
            return agent
        raise Problem(403, "forbidden", "This caller may not use this agent.")

    async def ask(
        self,
        scope: Scope,
        text: str,
        *,
        request_key: str | None = None,
        message_id: str | None = None,
        earlier: Sequence[ev.ClientMessage] = (),
        attachments: Sequence[Attachment] = (),
        reason: str | None = None,
        replaces: bool = False,
        page: object = None,
        seen: int | None = None,
        answer_schema: answers.Json | None = None,
    ) -> Cursor:
        """Starts a run that answers a user's message.

        `replaces` says that the message is an edit of the latest one, whose held calls are then always withdrawn.
        `seen` is the last event that the sender has shown. The message withdraws no call that was held after it.
        """
        if len(looking_at := json_text(page)) > _LONGEST_PAGE:
            raise Problem(413, "too_large", f"`context` may have {_LONGEST_PAGE} characters as JSON.")
        await self.spend(scope)
        text = self._checked_message(scope, text, len(attachments))
        schemas = answers.schemas_for(self.agent(scope.caller, scope.agent or ""), answer_schema)
        said = tuple(replace(each, text=self._cleaned(each.text)) for each in earlier)
        content = digest(scope.agent, scope.conversation, text, *map(mark_of, attachments))
        # A repeat must neither store its files again, nor fail because one has since been deleted.
        if attachments and request_key and (first := await self.repeats.by_key(scope, request_key, content)):
            return await self._replay_or_retry(scope, first)
        if attachments:
            self._runner.check_room(scope)
        files = await self._stored(scope.caller, attachments)
        scope = replace(scope, conversation=scope.conversation or str(uuid.uuid4()))
        await self._tools.settle()

        def add(run: Run) -> None:
            _check_free(run, scope)
            if not replaces and branches.outlives_a_message(run.conversation):
                branches.detach(self._runner, run)
            elif seen is not None and seen < run.conversation.seq and run.conversation.open_calls:
                raise Problem(409, "unseen_approval", "A call waits for approval, and this message would withdraw it.")
            abandon_calls(run, "withdrawn", "Not run: the user sent a new message instead of approving.")
            shown = None if page is None else visible_text(looking_at)
            run.add(
                ev.Asked(scope, text, message_id, said, files=files, reason=reason, page=shown, answer_schemas=schemas)
            )

        cursor = await self.begin(scope, add, request_key, content)
        if cursor.run is None:
            return await self._replay_or_retry(scope, cursor)
        if cursor.run.conversation.branches:
            # The message is under way by now, so no failure here may tell its sender to try again.
            with contextlib.suppress(Problem, StoreUnavailable):
                await self._approvals.carry_on(scope.caller, scope.door, cursor.key)
        return cursor

    async def redo(self, scope: Scope, answer_schema: answers.Json | None = None) -> Cursor:
        """Answer the conversation's latest message again. What it wrote stands, and is not written again."""
        await self.spend(scope)
        schemas = answers.schemas_for(self.agent(scope.caller, scope.agent or ""), answer_schema)
        await self._tools.settle()

        def add(run: Run) -> None:
            if run.conversation.latest is None:
                raise not_found("conversation")
            _check_free(run, scope)
            abandon_calls(run, "withdrawn", "Not run: the user asked for another answer instead of approving.")
            run.add(ev.Regenerated(scope, schemas))

        return await self.begin(scope, add)

    async def call(
        self, scope: Scope, name: str, text: str, *, request_key: str | None = None, reason: str | None = None
    ) -> Call | Cursor:
        """A direct call. A plain read is done at once; any other is a conversation of one call. Raises CallRejected."""
        try:
            call, prepared = await self.check(scope, name, text)
        except CallRejected:
            # The tool or the caller's rights may have changed since a first try that ran.
            content = self._as_written(scope, name, text) if request_key else ""
            if request_key and (earlier := await self.repeats.by_key(scope, request_key, content)):
                return earlier
            raise
        if prepared.is_plain_read:
            return await self.read(call, prepared)
        return await self._start(call, prepared, request_key, reason, deliberate=request_key is not None)

    async def check(self, scope: Scope, name: str, text: str) -> tuple[Call, Prepared]:
        """The first half of `call`, for a door that must look at the call in between."""
        await self.spend(scope)
        if name not in self._tools.catalog.entries:
            await self._tools.settle()
        call, prepared = await self._pipeline.check(name, text, scope)
        if isinstance(prepared, CallRejected):
            self._pipeline.record(scope, replace(call, result=prepared.result))
            raise prepared.detached()
        return call, prepared

    async def read(self, call: Call, prepared: Prepared, progress: Progress | None = None) -> Call:
        assert prepared.is_plain_read
        with self._runner.admitted(prepared.scope):
            result = await self._pipeline.send(prepared, call)
            call = replace(call, result=await self._pipeline.follow(call, prepared.scope, result, progress=progress))
        if not (call.result and call.result.steps):  # A script with a plan is logged by the run that takes it on.
            self._pipeline.record(prepared.scope, call)
        if call.result and call.result.is_shortage:
            raise overloaded(call.result.error or "")
        return call

    async def join(self, call: Call, scope: Scope, request_key: str | None) -> Cursor | None:
        """The earlier request that `start_or_join` would find. A script must not compute its plan a second time."""
        if request_key:
            return await self.repeats.by_key(scope, request_key, digest(call.name, call.arguments))
        latest_id = await self.store.recall(_by_content(scope, call))
        latest = await self.repeats.direct_call(scope, latest_id) if latest_id else None
        return latest if latest and await self.repeats.is_uncollected(latest) else None

    async def start_or_join(
        self, call: Call, prepared: Prepared, request_key: str | None, reason: str | None = None
    ) -> Cursor:
        """For clients that reissue a broken request with no id. Without a key, a call is known by its content."""
        scope, alias = prepared.scope, _by_content(prepared.scope, call)
        for _ in range(RACES):
            latest_id = await self.store.recall(alias)
            latest = await self.repeats.direct_call(scope, latest_id) if latest_id else None
            if latest and not request_key and await self.repeats.is_uncollected(latest):
                return latest
            aliases = {alias: call.id}
            if latest and repeats.leaves_doubt(latest.conversation.calls[0]):
                aliases |= repeats.write_record(scope, call, "unknown")
            # Two copies of a request derive the same key, so the store lets only one of them start.
            cursor = await self._start(
                call,
                prepared,
                request_key or repeats.Derived(digest(alias, latest and latest_id)),
                reason,
                aliases=aliases,
            )
            if not (cursor.scope and cursor.scope.conversation) or cursor.run or request_key:
                return cursor
            await self.store.remember(cursor.key, alias, cursor.scope.conversation)
        raise busy()

    async def follow(self, cursor: Cursor, until: Until = "rest") -> AsyncIterator[list[Item]]:
        """What happens after the cursor, as far as the agent exposes it."""
        conversation = cursor.run.conversation if cursor.run else cursor.conversation
        _attach(cursor)
        async for batch in self._runner.follow(cursor, until):
            if conversation.latest is None and batch and isinstance(batch[0], Recorded):
                conversation = batch[0].conversation
            yield exposure.concealed_items(batch) if self._conceals(conversation) else batch

    async def rest(self, cursor: Cursor, progress: Progress | None = None) -> Conversation:
        """The state at the next rest, as far as the agent exposes it. `progress` is for a direct call."""
        _attach(cursor)
        conversation = await self._runner.rest(cursor, progress)
        if conversation.latest and conversation.exchange.asked.branch:
            with contextlib.suppress(StoreUnavailable):
                await branches.report(self._runner, cursor.key)
        return self.exposed(conversation)

    async def waiting(self, conversation: Conversation) -> list[Call]:
        """The held calls of a conversation and its branches."""
        states = [(await load(self.store, branch_key(name))).conversation for name in conversation.branches]
        return [call for state in (*states, conversation) for call in state.calls if call.waiting]

    def exposed(self, conversation: Conversation) -> Conversation:
        return exposure.concealed(conversation) if self._conceals(conversation) else conversation

    async def find(self, caller: Caller, conversation_id: str) -> Cursor:
        """The end of the caller's conversation. A request that was answered and is not in it never will be."""
        if not _ID.fullmatch(conversation_id):
            raise not_found("conversation")
        now = await load(self.store, conversation_key(caller.tenant, caller.user, conversation_id), final=True)
        if now.conversation.latest is None and caller.kind == "local" and caller.acts_for_users:
            key = await self.store.key_of_any_user(caller.tenant, conversation_id)
            now = await load(self.store, key) if key else now
        if now.conversation.latest is None or caller.only_agent not in (None, now.conversation.scope.agent):
            raise not_found("conversation")
        return now

    async def history(self, now: Cursor) -> list[Exchange]:
        rows = await self.store.events(now.key, 0, now.conversation.seq) or []
        found = await asyncio.to_thread(lambda: exchanges(ev.read_event(row.data) for row in rows))
        return list(map(exposure.concealed_exchange, found)) if self._conceals(now.conversation) else found

    async def cancel(self, key: str) -> Conversation:
        """Stop what is running, withdraw what is waiting, and return the state at rest.

        Branches are cancelled only if nothing else is going on, so that stopping an answer leaves them be.
        """
        for tries in range(RACES):
            now = await load(self.store, key)
            if now.conversation.has_ended:
                if now.conversation.latest and now.conversation.exchange.asked.branch:
                    await branches.report(self._runner, key)
                elif now.conversation.branches and not tries:
                    for name in now.conversation.branches:
                        await self.cancel(branch_key(name))
                    continue
                return self.exposed(now.conversation)
            await self._runner.stop(now)
            if not now.conversation.at_rest:
                await self._runner.wait_for_turn(now)
        raise busy()

    async def delete(self, key: str) -> None:
        for _ in range(RACES):
            is_gone = (await self.cancel(key)).latest is None
            for branch in await self.store.branches(key):
                await self.delete(branch)
            if is_gone or await self.store.delete(key, self._settings().audit.keep_arguments):
                return await self._files.sweep()
        raise busy()

    async def _start(
        self,
        call: Call,
        prepared: Prepared,
        key: str | None,
        reason: str | None,
        deliberate: bool = False,
        aliases: Mapping[str, str] = {},
    ) -> Cursor:
        """The call may be a script that has already run, and whose plan is to be carried out."""
        scope = replace(prepared.scope, conversation=call.id)

        def add(run: Run) -> None:
            asked = ev.Asked(scope, "", deliberate=deliberate, reason=reason)
            run.add(asked, ev.Requested((replace(call, result=None),)))
            if result := call.result:
                run.add(ev.Finished(call.id, replace(result, steps=(), read=())), ev.Added(call.id, result.steps))
            run.prepared[call.id] = prepared
            run.aliases |= aliases

        return await self.begin(scope, add, key, digest(call.name, call.arguments))

    async def begin(
        self, scope: Scope, add: Callable[[Run], None], key: str | None = None, content: str = "", branch: str = ""
    ) -> Cursor:
        """Start a run with the events that `add` gives it, unless a request with this key already has."""
        log = branch_key(branch) if branch else scope_key(scope)
        for _ in range(RACES):
            # Keep this order: a copy of the request that commits in between is then seen, or conflicts.
            now = await load(self.store, log)
            if key and (earlier := await self.repeats.by_key(scope, key, content)):
                return earlier
            add(run := self._runner.new_run(now))
            try:
                self._runner.check_room(scope)
                await self._admit(run)
            except Problem:
                # A copy of this request may have been taken meanwhile, and have spent the last of the budget.
                if key and (earlier := await self.repeats.by_key(scope, key, content)):
                    return earlier
                raise
            request = (
                RequestRow(repeats.request_key(scope, key), now.key, now.conversation.seq, content) if key else None
            )
            with contextlib.suppress(Conflict):
                return await self._runner.start(run, request)
        raise busy()

    async def spend(self, scope: Scope) -> None:
        """Count one request against its caller's rate limits. Raises Problem."""
        await self._pipeline.rates.spend(self._settings().limits, scope.caller)

    async def _replay_or_retry(self, scope: Scope, replay: Cursor) -> Cursor:
        """A 429 or 503 asks to be retried, so a repeat is answered afresh. A run that fails so has only read."""
        now = await load(self.store, replay.key)
        if (latest := now.conversation.latest) is None or latest.seq > replay.through:
            return replay
        if latest.failure is None or latest.failure.code not in ("budget_exceeded", "overloaded"):
            # A copy of this request may have begun the new answer just now.
            return replace(replay, through=now.conversation.seq)
        run = self._runner.new_run(now)
        scope = replace(scope, conversation=now.conversation.scope.conversation)
        run.add(ev.Regenerated(scope, latest.asked.answer_schemas))
        await self._admit(run)
        # If a copy of this request was first, its run is the one to follow.
        with contextlib.suppress(Conflict):
            await self._runner.start(run)
        return replace(replay, through=now.conversation.seq + 1)

    async def _stored(self, caller: Caller, attachments: Sequence[Attachment]) -> tuple[File, ...]:
        files = []
        for each in attachments:
            if isinstance(each, Inline):
                files.append(await self._files.save(caller, each.name, each.content_type, each.data))
            elif file := await self._files.find(caller, each):
                files.append(file)
            else:
                detail = f"There is no file {printable(shorten(each, 40))}. It may have expired or been deleted."
                raise Problem(404, "not_found", detail)
        return tuple(dict.fromkeys(files))

    def _as_written(self, scope: Scope, name: str, text: str) -> str:
        """The digest that `_start` would have stored for a call that is now rejected, if it needed no repair."""
        try:
            call, entry = Call("", name, json.loads(text)), self._tools.catalog.entries.get(name)
            if entry and isinstance(call.arguments, dict):
                call = self._pipeline.hide(call, entry, scope)
            return digest(name, call.arguments)
        except (ValueError, RecursionError):
            return ""

    def _checked_message(self, scope: Scope, text: str, files: int) -> str:
        settings, agent = self._settings(), self.agent(scope.caller, scope.agent or "")
        if scope.conversation is not None and not _ID.fullmatch(scope.conversation):
            detail = "A conversation id has 1 to 128 characters, with no slash or control character."
            raise Problem(422, "invalid_request", detail)
        if len(text) > settings.limits.message_length:
            raise Problem(413, "too_large", f"A message may have {settings.limits.message_length} characters.")
        text = self._cleaned(text)
        if files > _MOST_FILES:
            raise Problem(413, "too_large", f"A message may have {_MOST_FILES} files.")
        if not text.strip() and not files:
            raise Problem(422, "invalid_request", "The message is empty.")
        if scope.prompt_version not in (None, *agent.versions):
            raise Problem(422, "invalid_request", f"This agent's prompt versions are {', '.join(agent.versions)}.")
        if not agent.rules and not settings.models_of(agent):
            raise Problem(503, "no_model", NO_MODEL)
        return text

    def _cleaned(self, text: str) -> str:
        patterns = self._settings().refuse_messages
        if patterns and matches_any(patterns, text):
            raise Problem(422, "message_refused", "This message is not allowed here.")
        return visible_text(text)

    def _conceals(self, conversation: Conversation) -> bool:
        return conversation.latest is not None and exposure.conceals(self._settings(), conversation.scope)


def _attach(cursor: Cursor) -> None:
    if scope := cursor.scope or (cursor.conversation.latest and cursor.conversation.scope):
        note_work(scope)


def _by_content(scope: Scope, call: Call) -> str:
    return digest("mcp call", scope.caller.tenant, scope.caller.user, call.name, call.arguments)


def _check_free(run: Run, scope: Scope) -> None:
    if run.conversation.latest and run.scope.agent != scope.agent:
        raise Problem(409, "other_agent", "This conversation belongs to another agent.")
    if not run.conversation.at_rest:
        raise Problem(409, "busy", STILL_WORKING)
