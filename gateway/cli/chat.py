"""`toolway chat`."""

import asyncio
import uuid
from dataclasses import replace
from typing import Annotated

import typer

from gateway.app import logs
from gateway.app.gateway import Gateway, open_gateway
from gateway.auth.callers import LOCAL
from gateway.cli import options
from gateway.cli.dev import print_steps
from gateway.cli.sources import require_usable
from gateway.cli.terminal import (
    INTERRUPTED,
    complain,
    confirmed,
    is_yes,
    request_text,
    say,
    stop_signal,
    typed,
    unless_stopped,
)
from gateway.domain.calls import Call, Scope
from gateway.domain.errors import Problem
from gateway.domain.text import json_text, printable, shorten
from gateway.domain.trace import new_trace
from gateway.models.types import Text
from gateway.runs.approvals import Verdict
from gateway.runs.conversations import NO_MODEL
from gateway.runs.phrases import phrase
from gateway.runs.run import Cursor
from gateway.runs.state import Conversation
from gateway.runs.updates import CallAccepted, CallEnded, Narrator, Notice, Rested
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.store.conversations import scope_key


def chat(
    sources: Annotated[list[str] | None, typer.Argument(help=options.SOURCE_HELP)] = None,
    agent: Annotated[str, typer.Option(help="The agent to talk to.")] = "default",
    conversation: Annotated[str | None, typer.Option(help="An id, to go on with a conversation later.")] = None,
    role: options.Roles = None,
    tenant: options.Tenant = LOCAL.tenant,
    model: options.Model = None,
    model_url: options.ModelUrl = None,
    base_url: options.BaseUrl = None,
    dev: options.Dev = False,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Talk to an agent at the terminal, one message a line.

    The command needs no running gateway, and can share a running gateway's data folder. It asks before a held call, and
    once for a whole plan, where the answer `each` goes through the steps. Ctrl-C cancels the run and withdraws the
    calls that wait.
    """

    settings = options.settings_from(
        config, sources or [], data_dir=data_dir, base_url=base_url, model=model, model_url=model_url
    )
    logs.show_only_warnings()
    caller = options.local_caller(tenant, role)
    scope = Scope(caller, "cli", new_trace(), agent, conversation or str(uuid.uuid4()))
    raise typer.Exit(asyncio.run(_chat(settings, scope, dev)))


async def _chat(settings: Settings, scope: Scope, dev: bool) -> int:
    async with open_gateway(settings, serving=False) as gateway:
        require_usable(gateway.registry)
        try:
            agent = gateway.conversations.agent(scope.caller, scope.agent or "")
        except Problem as problem:
            raise SettingsError(f"--agent {scope.agent}: {problem.detail}") from None
        if not agent.rules and not settings.models_of(agent):
            raise SettingsError(NO_MODEL)
        if dev:
            print_steps(gateway)
        status = await unless_stopped(stop_signal(), _converse(gateway, scope))
        if status is None:
            # Nothing may run, or wait for approval, behind the back of someone who has left.
            key = scope_key(scope)
            for call in (await gateway.conversations.cancel(key)).calls:
                if call.outcome == "unknown":
                    complain(f"it is unknown whether {call.name} took effect", "interrupted")
                elif call.outcome == "accepted":
                    complain(phrase("unfinished", "", tool=call.name), "interrupted")
        return INTERRUPTED if status is None else status


async def _converse(gateway: Gateway, scope: Scope) -> int:
    """Until the input ends. The status is 1 if any message failed."""

    status = 0
    while (message := await typed("you: ")) is not None:
        if not message:
            continue
        try:
            state = await _show(gateway, await gateway.conversations.ask(replace(scope, trace=new_trace()), message))
            while held := [call for call in state.calls if call.waiting]:
                state = await _show(gateway, await _decide(gateway, scope, held))
            failure = state.exchange.failure and state.exchange.failure.detail
        except Problem as problem:
            failure = problem.detail
        if failure:
            complain(failure)
            status = 1
    return status


async def _decide(gateway: Gateway, scope: Scope, held: list[Call]) -> Cursor:
    """Asks once for the first plan that waits, with the choice to go through it call by call."""
    waiting = {call.id: call.hold for call in held if call.hold}
    plan = next(iter(waiting.values())).plan
    holds = {call_id: hold for call_id, hold in waiting.items() if hold.plan == plan}
    if len(holds) > 1:
        steps = [f"{hold.confirm}\n  {request_text(hold)}" for hold in holds.values()]
        answer = await typed("\n".join([*steps, f"Approve all {len(holds)}? [y/N/each] "])) or ""
        if answer.lower() not in ("e", "each"):
            verdicts = dict.fromkeys(holds, Verdict(is_yes(answer)))
            return await gateway.approvals.decide(scope.caller, "cli", verdicts, ends_plan=not is_yes(answer))
    verdicts = {call_id: Verdict(await confirmed(hold)) for call_id, hold in holds.items()}
    return await gateway.approvals.decide(scope.caller, "cli", verdicts)


async def _show(gateway: Gateway, cursor: Cursor) -> Conversation:
    narrator, state, mid_line = Narrator(cursor.conversation.seq), cursor.conversation, False
    async for batch in gateway.conversations.follow(cursor):
        for update in (update for item in batch for update in narrator.tell(item)):
            if mid_line and not isinstance(update, Text):
                say()
            mid_line = isinstance(update, Text)
            match update:
                case Text(text):
                    print(printable(text), end="", flush=True)
                case CallEnded(call) if call.result:
                    complain(f"{call.name} {shorten(json_text(call.arguments), 200)}: {call.result.outcome}", "call")
                case CallAccepted(call):
                    complain(phrase("waiting", "", tool=call.name), "call")
                case Notice(text):
                    say(text)
                case Rested():
                    state = update.conversation
    return state
