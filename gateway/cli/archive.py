"""`toolway archive`, and how other commands read the archive."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import typer

from gateway.app.archiver import Archiver
from gateway.cli import options
from gateway.cli.terminal import complain, say
from gateway.domain.text import json_text, moment
from gateway.settings.base import SettingsError
from gateway.store.archive import conversations
from gateway.store.archive.objects import Archive, archive_bucket, has_objects
from gateway.store.database import Database
from gateway.store.files import Files
from gateway.store.opening import open_store


def archive(config: options.Config = None, data_dir: options.DataDir = None) -> None:
    """Move what is old to the archive now."""
    settings = options.storage_settings(config, data_dir)
    if not settings.archive:
        raise SettingsError("there is no archive: add `archive: {to: FOLDER, after: 90d}` to the settings")

    async def run() -> None:
        async with open_store(settings, serving=False) as database:
            moved, error = await Archiver(database, Files(database, lambda: settings), lambda: settings).move_old()
        say(f"Moved {moved['conversations']} conversations, {moved['calls']} calls and {moved['records']} records.")
        if error:
            complain(f"{error}; the rest stays in the store")
            raise typer.Exit(1)

    asyncio.run(run())


@contextlib.asynccontextmanager
async def reading(database: Database, config: Path | None, data_dir: Path | None) -> AsyncIterator[Archive | None]:
    """The archive, if it holds anything. Nothing moves there meanwhile."""
    if not await has_objects(database):
        yield None
    elif bucket := archive_bucket(options.storage_settings(config, data_dir)):
        async with Archive(database, bucket).held() as held:
            yield held
    else:
        complain("older rows are in an archive that these settings do not name, and are left out", "warning")
        yield None


async def show_conversation(archive: Archive | None, tenant: str, user: str, name: str, as_json: bool) -> None:
    logs = [log async for log in conversations.find(archive, tenant, user, name)] if archive else []
    if not logs:
        complain(f"the archive has no conversation {name} of {user} in the tenant {tenant}")
        raise typer.Exit(1)
    for log in logs:
        if as_json:
            say(json_text(log))
            continue
        say(f"{'branch' if log['branch_of'] else 'conversation'} {log['id']}")
        for event in log["events"]:
            data = event["data"]
            calls = [[call["name"], call["arguments"]] for call in data.get("calls", ())]
            shown = data.get("text") or calls or data.get("decision") or data.get("result")
            if shown and data["type"] != "spoke":
                say(f"  {moment(event['at'])}  {data['type']}  {json_text(shown)}")
        for file in log["files"]:
            say(f"  file {json_text(file['name'])} is at {file['object']}")
