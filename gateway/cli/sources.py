"""Reading the sources once, for a command that does not serve."""

import contextlib
from collections.abc import AsyncIterator

import typer

from gateway.app import logs
from gateway.auth.issuer import Issuer
from gateway.auth.keys import KeyRing, key_path
from gateway.catalog.entries import Catalog
from gateway.catalog.registry import Registry
from gateway.cli.terminal import complain
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings


@contextlib.asynccontextmanager
async def read_sources(settings: Settings) -> AsyncIterator[Registry]:
    """Leaves nothing on disk. Fetches are signed if the gateway already has a key."""
    logs.show_only_warnings()
    if not settings.services and not settings.functions.modules:
        raise SettingsError("name a SOURCE, or list `services` in toolway.yaml")
    async with contextlib.aclosing(Registry(settings, existing_issuer(settings))) as registry:
        await registry.read_once()
        yield registry


async def read_catalog(settings: Settings) -> Catalog:
    """The tools of all sources. Ends the command unless every source is usable."""
    async with read_sources(settings) as registry:
        require_usable(registry)
        return registry.catalog


def existing_issuer(settings: Settings) -> Issuer | None:
    return Issuer(settings.issuer, KeyRing(settings)) if key_path(settings).exists() else None


def require_usable(registry: Registry) -> None:
    errors = [source.error for source in registry.services.values() if source.error]
    for error in errors:
        complain(error)
    if faults := list(registry.catalog.faults()):
        raise SettingsError(faults)
    if errors:
        raise typer.Exit(1)
