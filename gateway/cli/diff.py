"""`toolway diff`."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from gateway.app import logs
from gateway.app.settings_file import settings_faults
from gateway.catalog.companions import void_waits
from gateway.catalog.diff import Difference, compare_tools, in_order, misfits
from gateway.catalog.entries import Catalog, ServiceTools
from gateway.catalog.registry import Registry, Service
from gateway.cli import options
from gateway.cli.sources import existing_issuer
from gateway.cli.terminal import complain, say, say_json
from gateway.settings.base import SettingsError
from gateway.settings.root import Settings


def diff(
    old: Annotated[str, typer.Argument(help=options.SOURCE_HELP)],
    new: Annotated[str, typer.Argument(help="Its new version, given in the same way.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the differences as JSON.")] = False,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """Say what a new document does to agents.

    The exit status is 1 if a change can break an agent, and 2 if a source cannot be read.
    """
    logs.show_only_warnings()
    known = options.service_kinds(config)
    names = [options.source_name(source, known) for source in (old, new)]
    name = names[0] or names[1] or _only_service(known)
    before, after = (
        options.settings_from(config, [source if own or not name else f"{name}={source}"], data_dir=data_dir)
        for source, own in zip((old, new), names, strict=True)
    )
    name = name or options.UNNAMED
    # Two services of the settings are compared as versions of the first.
    service = after.services[names[1] or name].model_copy(update={"prefix": before.services[name].prefix})
    found = asyncio.run(_compare(name, before, before.model_copy(update={"services": {name: service}})))
    breaking = sum(it.breaking for it in found)
    if as_json:
        say_json({"breaking": bool(breaking), "changes": [it.as_json() for it in found]})
    else:
        for difference in found:
            say(difference_line(difference.as_json()))
        total = f"\n{len(found)} change{'s' * (len(found) != 1)}; {breaking or 'none'} can break an agent"
        say(total if found else "Nothing changes that can break an agent")
    raise typer.Exit(1 if breaking else 0)


def difference_line(difference: Mapping[str, Any]) -> str:
    return f"{'BREAKS' if difference['breaking'] else 'ok':<6}  {' '.join(difference['message'].split())}"


def _only_service(kinds: Mapping[str, bool]) -> str | None:
    """The service that two unnamed documents are versions of, if the settings leave no doubt."""
    documented = [name for name, has_document in kinds.items() if has_document]
    if len(documented) == 1:
        complain(f"both documents are read with the settings of the service {documented[0]}", "note")
        return documented[0]
    if documented and options.UNNAMED not in documented:
        complain(f"no service's settings are checked: name one, as in {documented[0]}=OLD", "warning")
    return None


async def _compare(name: str, settings: Settings, changed: Settings) -> list[Difference]:
    issuer = existing_issuer(settings)
    async with (
        contextlib.aclosing(Registry(settings, issuer)) as before,
        contextlib.aclosing(Registry(changed, issuer)) as after,
    ):
        old, new = await _read(before.services[name], "OLD"), await _read(after.services[name], "NEW")
        # An agent's rules and an `undo` can span services.
        others = [service for service in before.services.values() if service.name != name]
        rest = dict(zip((it.name for it in others), await asyncio.gather(*map(_read, others)), strict=True))
        catalogs = (Catalog({**before.catalog.services, **rest, name: tools}) for tools in (old, new))
        faults = ([*settings_faults(settings, it), *void_waits(it)] for it in catalogs)
        return in_order([*compare_tools(old, new), *misfits(*faults)])


async def _read(service: Service, needed_as: str | None = None) -> ServiceTools:
    """All its tools, also those that a gateway would withhold because the settings do not fit."""
    async with contextlib.aclosing(service.source.watch()) as snapshots:
        snapshot = await anext(snapshots)
    if snapshot.error is None:
        return service.apply_settings(snapshot)
    if needed_as:
        raise SettingsError(f"{needed_as}: {snapshot.error}")
    complain(f"{service.name} is taken to have no tools: {snapshot.error}", "warning")
    return ServiceTools()
