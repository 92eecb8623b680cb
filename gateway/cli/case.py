"""`toolway case`."""

import asyncio
import contextlib
from typing import Annotated

import typer

from gateway.auth.keys import KeyRing, key_path
from gateway.auth.vault import Vault
from gateway.cli import options
from gateway.cli.terminal import complain, say
from gateway.domain.errors import Problem
from gateway.domain.text import moment, printable
from gateway.settings.auth import DEFAULT_TENANT
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.store import feedback
from gateway.store.conversations import ConversationStore, conversation_key
from gateway.store.opening import open_store


def case(
    conversation: Annotated[str | None, typer.Argument(help="A conversation's id.")] = None,
    user: Annotated[str | None, typer.Option(help="Whose it is. [default: whoever last used this id]")] = None,
    bad: Annotated[bool, typer.Option("--bad", help="Make a case of each conversation that was rated bad.")] = False,
    only_list: Annotated[bool, typer.Option("--list", help="Only list those that were rated bad.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="Take this many of the latest bad ones.")] = 50,
    tenant: Annotated[str, typer.Option(help="The tenant whose conversations these are.")] = DEFAULT_TENANT,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Print a stored conversation as a case for `toolway eval`, masked and without secrets."""
    from gateway.evaluation.recording import case_of

    if bool(conversation) == (bad or only_list) or (user and not conversation):
        raise SettingsError("give a conversation's id, or else --bad or --list")
    settings = options.with_a_store(options.settings_from(config, data_dir=data_dir))

    async def print_one(store: ConversationStore, name: str) -> None:
        key = conversation_key(tenant, user, name) if user else await store.key_of_any_user(tenant, printable(name))
        say(await case_of(store, key or "", settings, _vault(settings)))

    async def print_bad(store: ConversationStore) -> None:
        if not (found := await feedback.complaints(store.database, printable(tenant), limit)):
            complain(f"no answer in the tenant {tenant} is rated bad", "note")

        for each in found:
            if only_list:
                say("\t".join([moment(each.at), each.id, each.user, each.agent, *(each.comment or "").splitlines()]))
                continue
            with contextlib.suppress(Problem):  # It has just been deleted, or has only files.
                say(await case_of(store, each.key, settings, _vault(settings), only_if_bad=True))

    async def run() -> None:
        async with open_store(settings, serving=False) as database:
            store = ConversationStore(database)
            await (print_one(store, conversation) if conversation else print_bad(store))

    asyncio.run(run())


def _vault(settings: Settings) -> Vault:
    """A new key would find none of the secrets that users typed, and say nothing of it."""
    if not key_path(settings).exists():
        raise SettingsError(f"there is no key at {key_path(settings)}: secrets are found with the gateway's own key")
    return Vault(KeyRing(settings).secrets_keys)
