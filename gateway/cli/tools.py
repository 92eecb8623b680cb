"""`toolway tools`."""

import asyncio
from typing import Annotated, Any, Literal

import typer

from gateway.agent.prompt import tool_spec
from gateway.api import views
from gateway.catalog.entries import Entry
from gateway.cli import options
from gateway.cli.sources import read_catalog
from gateway.cli.terminal import complain, say, say_json
from gateway.domain.text import shorten
from gateway.models.tools import tool_array

Format = Literal["openai", "anthropic", "gemini", "mcp"]


def tools(
    source: Annotated[str | None, typer.Argument(help=options.SOURCE_HELP)] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print tools, skipped operations and warnings.")] = False,
    format: Annotated[Format | None, typer.Option(help="Print that API's tool array.")] = None,
    config: options.Config = None,
    data_dir: options.DataDir = None,
) -> None:
    """List the tools that a document gives, and the operations that it does not.

    Without a source, the command lists every service in the settings. Each skipped operation comes with its reason. The
    output of --json is `{"tools": [{name, description, method, path, inputSchema}], "skipped": [{method, path,
    reason}], "warnings": []}`.
    """

    settings = options.settings_from(config, [source] if source else [], only_sources=True, data_dir=data_dir)
    catalog = asyncio.run(read_catalog(settings))
    entries = list(catalog.entries.values())
    skipped = [operation for service in catalog.services.values() for operation in service.skipped]
    warnings = [warning for service in catalog.services.values() for warning in service.warnings]
    if as_json and not format:
        reasons = [{"method": each.method, "path": each.path, "reason": each.reason} for each in skipped]
        say_json({"tools": [views.tool(entry) for entry in entries], "skipped": reasons, "warnings": warnings})
        return
    if format:
        say_json(_array(format, entries))
    else:
        _table(entries)
    for operation in skipped:
        complain(f"{operation.method} {operation.path}: {operation.reason}", "skipped")
    for warning in warnings:
        complain(warning, "warning")


def _array(format: Format, entries: list[Entry]) -> list[dict[str, Any]]:

    if format == "mcp":
        return [views.mcp_tool(entry) for entry in entries]
    return tool_array(format, [tool_spec(entry) for entry in entries])


def _table(entries: list[Entry]) -> None:
    width = max((len(entry.name) for entry in entries), default=0)
    for entry in entries:
        summary = shorten(entry.tool.description.partition("\n")[0], 60)
        effect = "write" if entry.writes else "read "
        say(f"{entry.name:<{width}}  {effect}  {entry.tool.route}  {summary}")
    say(f"\n{len(entries)} tool{'' if len(entries) == 1 else 's'}")
