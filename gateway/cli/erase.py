"""`toolway erase`."""

import asyncio
import getpass
import math
import os
from typing import Annotated

import typer

from gateway.app.erasure import Erasure
from gateway.auth.vault import passing_vault
from gateway.cli import options
from gateway.cli.terminal import complain, is_yes, say, typed
from gateway.domain.identity import Caller
from gateway.runs.run import Run
from gateway.runs.runner import Runner
from gateway.settings.auth import DEFAULT_TENANT, is_identifier
from gateway.settings.base import SettingsError
from gateway.store.conversations import ConversationStore
from gateway.store.database import Database
from gateway.store.erasure import is_in_use, tenants_knowing
from gateway.store.files import Files
from gateway.store.opening import open_store

_MOST_BYTES_VACUUMED = 128 * 1024**2
_WORDS = {
    "conversations": "conversations and direct writes, to delete",
    "files": "files, to delete",
    "feedback": "ratings, to delete",
    "browserTokens": "browser tokens, to revoke",
    "memories": "remembered facts, to delete",
    "tallies": "amounts counted for approval rules, to delete",
    "webhooks": "waiting webhooks, to delete",
    "records": "rows of the log, to lose their name and content",
    "usage": "model requests, to lose their name",
    "archiveObjects": "objects of the archive, to delete or write again",
    "decisions": "conversations of others, to lose this approver's name",
}


def erase(
    user: Annotated[str, typer.Option(help="The user's name, exactly as the log has it.")],
    tenant: Annotated[str | None, typer.Option(help="The user's tenant, which by default is `default`.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    vacuum: Annotated[
        bool, typer.Option("--vacuum", help="Rewrite the database whatever its size. Gateways wait meanwhile.")
    ] = False,
    ignore_damaged: Annotated[
        bool, typer.Option("--ignore-damaged", help="Give up the archive's objects that are missing or changed.")
    ] = False,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Remove a user's data for good, from the store and the archive."""
    is_tenant_given = tenant is not None
    tenant = DEFAULT_TENANT if tenant is None else tenant
    if not is_identifier(user) or not is_identifier(tenant):
        raise SettingsError("--user and --tenant have 1 to 256 characters, with no control character")
    settings = options.storage_settings(config, data_dir)

    async def run() -> None:
        async with open_store(settings, serving=False) as database:
            if not is_tenant_given:
                await _mind_other_tenants(database, user)
            runner = Runner(ConversationStore(database), lambda: settings, _take_no_step, passing_vault())
            erasure = Erasure(runner, Files(database, lambda: settings), settings, tenant, user)
            lines = [f"{count:>8}  {_WORDS[name]}" for name, count in (await erasure.preview()).items() if count]
            whose = f"{user} in the tenant {tenant}"
            say("\n".join([f"Found of {whose}:", *lines]) if lines else f"Nothing is stored of {whose}.")
            if dry_run:
                return
            if lines and not yes:
                await _ask()
            if yes or lines:
                await erasure.carry_out(Caller(_account(), tenant), "cli", ignore_damaged)
            is_clean = await database.vacuum(math.inf if vacuum else _MOST_BYTES_VACUUMED)
            if lines:
                say("Erased." if is_clean else "Erased. The database's free space may hold traces: see --vacuum.")

    asyncio.run(run())


async def _mind_other_tenants(database: Database, user: str) -> None:
    """The same name in another tenant may be another person, so no tenant is ever guessed."""
    if others := ", ".join(name for name in await tenants_knowing(database, user) if name != DEFAULT_TENANT):
        if not await is_in_use(database, DEFAULT_TENANT):
            raise SettingsError(f"nothing was erased: give --tenant. There is a user {user} in: {others}")
        complain(f"without --tenant, this leaves the user {user} in: {others}", "warning")


def _account() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


async def _ask() -> None:
    if not os.isatty(0):
        raise SettingsError("nothing was erased: there is no terminal to ask at, so give --yes")
    if not is_yes(await typed("Erase this for good? [y/N] ")):
        say("Nothing was erased.")
        raise typer.Exit(1)


async def _take_no_step(run: Run) -> None:
    raise AssertionError("an erasure only ends runs")
