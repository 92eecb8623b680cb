"""`toolway call`."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated

import typer

from gateway.api import views
from gateway.app import logs
from gateway.app.gateway import open_gateway
from gateway.auth.callers import LOCAL
from gateway.auth.vault import passing_vault
from gateway.calls.hooks import HookRunner, load_hooks
from gateway.calls.pipeline import Preparer
from gateway.catalog.tools import Tools, short_or_full_name
from gateway.cli import options
from gateway.cli.sources import read_sources, require_usable
from gateway.cli.terminal import INTERRUPTED, T, complain, confirmed, say_json, stop_signal, unless_stopped
from gateway.domain.calls import Call, CallRejected, Scope
from gateway.domain.errors import OutcomeUnknown, Problem
from gateway.domain.trace import new_trace
from gateway.runs.approvals import Verdict
from gateway.runs.phrases import phrase
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings


def call(
    source: Annotated[str, typer.Argument(help=options.SOURCE_HELP + " Or a service in the settings.")],
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    args: Annotated[str, typer.Option(help="The arguments, as a JSON object.")] = "{}",
    base_url: options.BaseUrl = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the request, and send nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve a write without asking.")] = False,
    role: options.Roles = None,
    tenant: options.Tenant = LOCAL.tenant,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Call one tool, by the same path as a model's call.

    The command calls as the user `local`, and prints `{outcome, status, body}`. It works beside a running gateway, and
    signs with the key in the data folder, so give both the same folder.

    A write shows its request and asks first, and Ctrl-C at the question denies it. Once a request is under way, Ctrl-C
    waits for the outcome, and a second Ctrl-C leaves without it. If the outcome is `unknown`, look in the service
    before you call again.
    """

    settings = options.settings_from(config, [source], only_sources=True, data_dir=data_dir, base_url=base_url)
    scope = Scope(options.local_caller(tenant, role), "cli", new_trace())
    try:
        work = _show(settings, scope, tool, args) if dry_run else _send(settings, scope, tool, args, yes)
        raise typer.Exit(asyncio.run(work))
    except CallRejected as rejection:
        complain(str(rejection))
        raise typer.Exit(2) from None


async def _show(settings: Settings, scope: Scope, tool: str, args: str) -> int:
    async with read_sources(settings) as registry:
        require_usable(registry)
        name = short_or_full_name(tool, registry.catalog.entries.values())
        preparer = Preparer(
            Tools(registry, lambda: settings),
            HookRunner(load_hooks(settings)),
            lambda caller: caller,
            None,
            passing_vault(),
        )
        checked, prepared = await preparer.check(name, args, scope)
    if isinstance(prepared, CallRejected):
        raise prepared
    for repair in checked.repairs:
        complain(repair, "repaired")
    say_json(prepared.preview())
    return 0


async def _send(settings: Settings, scope: Scope, tool: str, args: str, yes: bool) -> int:
    logs.show_only_warnings()
    async with open_gateway(settings, serving=False) as gateway:
        require_usable(gateway.registry)
        entries = gateway.registry.catalog.entries
        name = short_or_full_name(tool, entries.values())
        if name in entries and entries[name].tool.lacks_address and not entries[name].instances:
            raise SettingsError("the document names no server: give --base-url")
        stop = stop_signal()
        started = await _see_through(stop, gateway.conversations.call(scope, name, args))
        rest = gateway.conversations.rest
        made = started if isinstance(started, Call) else (await _see_through(stop, rest(started))).calls[0]
        for repair in made.repairs:
            complain(repair, "repaired")
        if made.hold and made.waiting:
            approved = bool(yes or await unless_stopped(stop, confirmed(made.hold))) and not stop.is_set()
            try:
                cursor = await gateway.approvals.decide(scope.caller, "cli", {made.id: Verdict(approved)})
            except Problem as problem:
                if isinstance(problem, OutcomeUnknown):
                    raise
                complain(f"{problem.detail} Nothing was sent.")
                return 2
            resting = rest(cursor)
            made = (await (_see_through(stop, resting) if approved else resting)).calls[0]
    assert made.result
    if made.result.outcome == "denied":
        complain("not approved, so nothing was sent. Answer y, or give --yes.")
        return INTERRUPTED if stop.is_set() else 2
    say_json(views.result(made.result))
    if made.result.outcome == "accepted" and not made.result.error:
        complain(phrase("unfinished", "", tool=made.name), "warning")
        return 0
    if made.result.outcome != "done":
        doubt = " It is unknown whether the write took effect." if made.result.outcome == "unknown" else ""
        complain(f"{made.result.error}{doubt}")
    return 0 if made.result.outcome == "done" else 1


async def _see_through(stop: asyncio.Event, work: Awaitable[T]) -> T:
    """Wait for `work` even after a signal, since leaving would not take a request back, but only hide its outcome."""
    working = asyncio.ensure_future(work)
    if await unless_stopped(stop, asyncio.shield(working)) is None:
        complain("waiting for the call's outcome. Press Ctrl-C again to leave without it.", "interrupted")
    return await working
