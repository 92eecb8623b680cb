"""`toolway call`."""

import asyncio
import logging
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.cli import options
from gateway.cli.output import complain, say_json
from gateway.errors import SettingsError
from gateway.text import printable

if TYPE_CHECKING:
    from gateway.calls.values import Scope
    from gateway.settings.root import Settings


def call(
    source: Annotated[str, typer.Argument(help=options.SOURCE_HELP + " Or a service in the settings.")],
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    args: Annotated[str, typer.Option(help="The arguments, as a JSON object.")] = "{}",
    base_url: options.BaseUrl = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the request, and send nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve a write without asking.")] = False,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Call one tool, by the same path as a model's call."""
    from gateway.calls.values import Refusal, Scope
    from gateway.identity import LOCAL
    from gateway.trace import new_trace

    settings = options.settings_from(config, [source], only_sources=True, data_dir=data_dir, base_url=base_url)
    scope = Scope(LOCAL, "cli", new_trace())
    try:
        work = _show(settings, scope, tool, args) if dry_run else _send(settings, scope, tool, args, yes)
        raise typer.Exit(asyncio.run(work))
    except Refusal as refusal:
        complain(str(refusal))
        raise typer.Exit(2) from None


async def _show(settings: "Settings", scope: "Scope", tool: str, args: str) -> int:
    from gateway.calls.path import CallPath, short_or_full_name
    from gateway.calls.values import Refusal
    from gateway.cli.reading import read_sources, require_usable

    async with read_sources(settings) as registry:
        require_usable(registry)
        name = short_or_full_name(tool, registry.catalog.entries.values())
        checked, prepared = CallPath(registry, None, lambda: settings).check(name, args, scope)
    if isinstance(prepared, Refusal):
        raise prepared
    for repair in checked.repairs:
        complain(repair, "repaired")
    say_json(prepared.shown_request())
    return 0


async def _send(settings: "Settings", scope: "Scope", tool: str, args: str, yes: bool) -> int:
    from gateway import logs
    from gateway.agent.desk import Verdict
    from gateway.api import views
    from gateway.calls.path import short_or_full_name
    from gateway.calls.values import Call
    from gateway.cli.reading import require_usable
    from gateway.core import open_gateway
    from gateway.errors import Problem

    logs.configure(plain=True, level=logging.WARNING)
    async with open_gateway(settings, serving=False) as gateway:
        desk = gateway.desk
        require_usable(desk.registry)
        entries = desk.registry.catalog.entries
        name = short_or_full_name(tool, entries.values())
        if name in entries and entries[name].tool.base_url is None:
            raise SettingsError("the document names no server: give --base-url")
        started = await desk.call(scope, name, args)
        made = started if isinstance(started, Call) else (await desk.runner.rest(started)).calls[0]
        for repair in made.repairs:
            complain(repair, "repaired")
        if made.hold and made.waiting:
            request = made.hold.request
            approved = yes or _confirmed(f"{request['method']} {request['url']}\n{made.hold.confirm}")
            try:
                cursor = await desk.decide(scope.caller, "cli", {made.id: Verdict(approved)})
            except Problem as problem:
                complain(f"{problem.detail} Nothing was sent.")
                return 2
            made = (await desk.runner.rest(cursor)).calls[0]
    assert made.result
    if made.result.outcome == "denied":
        complain("not approved, so nothing was sent. Answer y, or give --yes.")
        return 2
    say_json(views.result(made.result))
    if made.result.outcome != "done":
        doubt = " It is unknown whether the write took effect." if made.result.outcome == "unknown" else ""
        complain(f"{made.result.error}{doubt}")
    return 0 if made.result.outcome == "done" else 1


def _confirmed(question: str) -> bool:
    print(printable(question), "[y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
