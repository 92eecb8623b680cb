"""`toolway check`."""

import asyncio
from collections.abc import Iterator
from typing import Annotated

import typer

from gateway.app.settings_file import settings_faults
from gateway.auth.oidc import settings_warnings
from gateway.calls.hooks import load_hooks
from gateway.catalog.companions import void_waits
from gateway.catalog.entries import ServiceTools
from gateway.catalog.registry import Service
from gateway.cli import options
from gateway.cli.live import check_models
from gateway.cli.sources import read_sources, require_usable
from gateway.cli.terminal import complain, say
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings
from gateway.settings.services import Constant, ServiceSettings


def check(
    sources: Annotated[list[str] | None, typer.Argument(help=options.SOURCE_HELP)] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Also hold documents to the OpenAPI specification.")] = False,
    live: Annotated[bool, typer.Option("--live", help="Also make one small call to each model.")] = False,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Check the settings and the documents, for a CI job.

    The command prints each service's number of tools, its skipped operations and warnings, and the tools that a `bind`
    does not cover. It warns of `fields` and `failed_when` that do not fit the documented reply.

    The exit status is 2 if the settings do not fit the documents, as with a `tools` key that matches nothing or an
    approval rule that can never be true. It is 1 if a source cannot be read, or if --strict or --live finds a fault.
    """
    settings = options.settings_from(config, sources or [], data_dir=data_dir)
    # Models can be tried before any service is set up.
    if not live or settings.services or settings.functions.modules or settings.kubernetes:
        asyncio.run(_check(settings, strict))
    if live and not asyncio.run(check_models(settings)):
        raise typer.Exit(1)


async def _check(settings: Settings, strict: bool) -> None:
    load_hooks(settings)
    for warning in settings_warnings(settings.auth.oidc if settings.auth else None):
        complain(warning, "warning")
    if settings.kubernetes:
        say(f"kubernetes: the settings for {', '.join(settings.kubernetes.namespaces)} are valid; no Service is read")
        if not settings.services and not settings.functions.modules:
            return
    failed = False
    async with read_sources(settings) as registry:
        for name, tools in registry.catalog.services.items():
            say(f"{name}: {len(tools.entries)} tools, {len(tools.skipped)} skipped, {len(tools.warnings)} warnings")
            for operation in tools.skipped:
                say(f"  skipped {operation.method} {operation.path}: {operation.reason}")
            for warning in tools.warnings:
                say(f"  warning: {warning}")
            if settings.auth is None and (stuck := _needing_roles(tools)):
                say(f"  warning: these need an approver's role, and with no `auth` nobody has one: {', '.join(stuck)}")
            if name in settings.services:
                for line in _about_bindings(settings.services[name], tools):
                    say(f"  {line}")
            if name in registry:
                for line in _about_tenants(registry.services[name], tools):
                    say(f"  {line}")
            if strict and name in settings.services:
                for violation in registry.services[name].violations():
                    complain(f"{name}: {violation}")
                    failed = True
        require_usable(registry)
        services = registry.catalog.services.items()
        void_rules = [f"{name}: {rule}" for name, tools in services for rule in tools.void_rules]
        if faults := [*settings_faults(settings, registry.catalog), *void_rules, *void_waits(registry.catalog)]:
            raise SettingsError(faults)
    if failed:
        raise typer.Exit(1)


def _needing_roles(tools: ServiceTools) -> list[str]:
    return [
        entry.name
        for entry in tools.entries
        if not isinstance(entry.approval, str) and any(rule.roles for rule in entry.approval)
    ]


def _about_bindings(settings: ServiceSettings, tools: ServiceTools) -> Iterator[str]:
    for argument, source in settings.bind.items():
        unbound = [entry.name for entry in tools.entries if argument not in entry.tool.signature.bound]
        if unbound and not isinstance(source, Constant):
            yield f"{argument} is not bound in these, so the service must check ownership itself:"
            yield f"  {', '.join(unbound)}"


def _about_tenants(service: Service, tools: ServiceTools) -> Iterator[str]:
    settings, lacks_address = service.settings, any(entry.tool.lacks_address for entry in tools.entries)
    if settings.tenants:
        others = "cannot use it" if settings.tenants_only or lacks_address else "use its own address and credentials"
        yield f"tenants with an entry: {len(settings.tenants)}; all others {others}"
    for tenant, entry in settings.tenants.items():
        if settings.lends_credentials(tenant):
            yield f"warning: tenants.{tenant} has no `auth`, so its address is sent the service's own credentials"
        if lacks_address and not entry.has_address:
            yield f"warning: neither tenants.{tenant} nor the service has an address"
