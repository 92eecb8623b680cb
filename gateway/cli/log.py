"""`toolway log`."""

import asyncio
import contextlib
import json
import sys
import time
from collections.abc import AsyncIterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gateway.cli import options
from gateway.cli.archive import reading, show_conversation
from gateway.cli.diff import difference_line
from gateway.cli.terminal import say
from gateway.cli.verify import kept_heads, verify_chains
from gateway.domain.text import json_text, shorten
from gateway.settings.auth import DEFAULT_TENANT
from gateway.settings.base import SettingsError
from gateway.store.archive import records
from gateway.store.archive.objects import Archive
from gateway.store.changes import Change, recent_changes
from gateway.store.database import Database
from gateway.store.executions import (
    CommonError,
    Execution,
    KindFilter,
    Selection,
    common_errors,
    instant,
    latest,
    pages,
)
from gateway.store.export import Format, export
from gateway.store.opening import open_store

_ROWS = 50
# Rows are stored a little after their time, and replicas' clocks differ.
_LATE_ROWS_SECONDS = 30


def log(
    trace: Annotated[str | None, typer.Option(help="Only this trace, with each call's input and output.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only rows of this tool.")] = None,
    user: Annotated[str | None, typer.Option(help="Only rows of this user.")] = None,
    tenant: Annotated[str | None, typer.Option(help="Only rows of this tenant.")] = None,
    agent: Annotated[str | None, typer.Option(help="Only rows of this agent.")] = None,
    approver: Annotated[str | None, typer.Option(help="Only rows with this approver.")] = None,
    outcome: Annotated[str | None, typer.Option(help="Only this outcome, such as done, failed or unknown.")] = None,
    fingerprint: Annotated[str | None, typer.Option(help="Only this kind of failure, from --errors.")] = None,
    kind: Annotated[
        KindFilter | None, typer.Option(help="Only this kind: by default calls, and for --export all.")
    ] = None,
    since: Annotated[str | None, typer.Option(help="Only what came since this: 15m, 2h, 7d or 2026-03-01.")] = None,
    until: Annotated[str | None, typer.Option(help="Only what came before this; written as --since is.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=1_000_000, help="The most rows: by default 50, and for --export all.")
    ] = None,
    errors: Annotated[bool, typer.Option("--errors", help="List the most common failures.")] = False,
    changes: Annotated[
        bool,
        typer.Option(
            "--changes", help="List changes of model, prompt and catalog. Only --since and --limit narrow them."
        ),
    ] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new calls.")] = False,
    export_as: Annotated[Format | None, typer.Option("--export", help="Write the rows to standard output.")] = None,
    verify: Annotated[bool, typer.Option("--verify", help="Check the audit's chains, and print their heads.")] = False,
    against: Annotated[Path | None, typer.Option(help="With --verify: a file of what it printed earlier.")] = None,
    conversation: Annotated[str | None, typer.Option(help="With --user: show this archived conversation.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print whole rows, as JSON Lines.")] = False,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Read, export or verify the execution log."""
    if errors + changes + follow + verify + bool(export_as) > 1:
        raise SettingsError("give only one of --errors, --changes, --follow, --export and --verify")
    columns = {"trace": trace, "tool": tool, "caller": user, "agent": agent, "approver": approver, "outcome": outcome}
    equal = {column: value for column, value in (columns | {"fingerprint": fingerprint}).items() if value}
    is_narrowed = equal.keys() - {"caller"} or kind or since or until or limit
    if conversation and (not user or is_narrowed or errors or changes or follow or verify or export_as):
        raise SettingsError("--conversation needs --user, and goes only with --tenant and --json")
    if against and not verify:
        raise SettingsError("--against goes with --verify")
    if verify and (equal or kind or since or until or limit):
        raise SettingsError("--verify checks whole chains, so its only filter is --tenant")
    times = _instant("--since", since) or 0, _instant("--until", until)
    wanted = Selection(equal, *times, kind or ("all" if export_as else "calls"), [tenant] if tenant else None)
    kept = kept_heads(against) if against else {}
    settings = options.with_a_store(options.store_settings(config, data_dir))

    async def run() -> None:
        async with open_store(settings, serving=False) as database, contextlib.AsyncExitStack() as stack:
            only_store = errors or changes or follow
            archive = None if only_store else await stack.enter_async_context(reading(database, config, data_dir))
            if conversation and user:
                await show_conversation(archive, tenant or DEFAULT_TENANT, user, conversation, as_json)
            elif verify:
                if not await verify_chains(database, tenant, kept, as_json, archive):
                    raise typer.Exit(1)
            elif export_as:
                rows = records.pages(archive, wanted, limit) if archive else pages(database, wanted, limit)
                await _write(export(rows, export_as))
            elif errors:
                for error in (await common_errors(database, wanted))[: limit or _ROWS]:
                    say(json_text(error._asdict()) if as_json else _error_line(error))
            elif changes:
                for change in await recent_changes(database, wanted.since, limit or _ROWS):
                    say(json_text(change._asdict()) if as_json else _change_line(change))
            else:
                await _print_rows(database, archive, wanted, limit or _ROWS, as_json, follow)

    asyncio.run(run())


def _instant(option: str, text: str | None) -> float | None:
    try:
        return instant(text) if text else None
    except ValueError as error:
        raise SettingsError(f"{option}: {error}") from None


async def _write(pieces: AsyncIterable[bytes]) -> None:
    """As bytes, so that the file is UTF-8 whatever the terminal is."""
    async for piece in pieces:
        # A slow reader must not keep this process from renewing its hold on the archive.
        await asyncio.to_thread(sys.stdout.buffer.write, piece)
        await asyncio.to_thread(sys.stdout.buffer.flush)


async def _print_rows(
    database: Database, archive: Archive | None, wanted: Selection, limit: int, as_json: bool, follow: bool
) -> None:
    printed: set[str] = set()
    while True:
        asked_at = time.time()
        rows = (await (records.latest(archive, wanted, limit) if archive else latest(database, wanted, limit)))[::-1]
        for row in rows:
            if row.call not in printed:
                say(json_text(row._asdict()) if as_json else _call_line(row, whole="trace" in wanted.equal))
        if not follow:
            return
        oldest_shown = rows[0].at if len(rows) == limit else wanted.since
        wanted = replace(wanted, since=max(oldest_shown, asked_at - _LATE_ROWS_SECONDS))
        printed, limit = {row.call for row in rows}, 100_000
        await asyncio.sleep(1)


def _when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def _one_line(text: str | None, limit: int = 120) -> str:
    return shorten(" ".join((text or "").split()), limit)


def _call_line(row: Execution, whole: bool) -> str:
    if row.kind == "removal":
        by = f"  ordered by {_one_line(row.caller)}" if row.caller else ""
        return f"{_when(row.at)}  {_one_line(row.tenant)}  removal: {row.outcome}{by}  {_one_line(row.removed)}"
    parts = [_when(row.at), row.trace, f"{row.tenant}/{row.caller}", row.agent or row.door, row.tool, row.outcome]
    parts += [] if row.kind == "decision" else [str(row.status or "-"), f"{row.duration_ms:.0f} ms"]
    parts.append(f"decided by {row.approver}" if row.approver else "")
    line = _one_line("  ".join([*parts, _one_line(row.error or row.reason)]), 400)
    details = {"input": row.input, "repairs": row.repairs, "output": row.output} if whole else {}
    return "\n".join([line, *(f"    {name}: {_one_line(text, 5000)}" for name, text in details.items() if text)])


def _error_line(error: CommonError) -> str:
    kind = f"{_one_line(error.tool)}  {error.outcome} {error.status or ''}"
    return f"{error.times:>6}  {error.fingerprint}  last {_when(error.last_at)}  {kind}  {_one_line(error.error)}"


def _change_line(change: Change) -> str:
    detail = json.loads(change.detail)
    found, unlisted = detail.pop("differences", ()), detail.pop("unlisted", 0)
    head = f"{_when(change.at)}  {change.kind} {change.subject}  from {change.source}"
    lines = [*map(difference_line, found), *([f"and {unlisted} more"] if unlisted else ())]
    return "\n    ".join([f"{head}  {_one_line(json_text(detail), 200)}", *lines])
