"""From a server's list to tools. A fault in one tool costs only that tool. No I/O."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map

from discovery import Skipped
from discovery.compact import fit_description
from discovery.errors import Unusable
from discovery.names import tool_names
from discovery.open_objects import response_of, signature_of
from discovery.pacing import paced
from discovery.references import mapping, text
from gateway.domain.text import digest, printable, shorten
from gateway.sources.interface import Json, Snapshot
from gateway.sources.mcp.session import Listing
from gateway.sources.mcp.tool import METHOD, McpTool, Service


def snapshot_of(listing: Listing, service: Service) -> Snapshot:
    named, skipped = list[Json](), list[Skipped]()
    for position, listed in enumerate(map(mapping, listing.tools), 1):
        if isinstance(name := listed.get("name"), str) and name.strip() and name.isprintable():
            named.append(listed)
        else:
            skipped.append(Skipped(METHOD, f"(number {position})", "it has no usable name"))
    uses, prefix = Counter(it["name"] for it in named), service.settings.tool_prefix(service.name)
    # An operation id that ends in `_2` is taken for a generated one, but this name was chosen.
    names = tool_names([(it["name"].replace("_", "-"), METHOD, it["name"]) for it in named], prefix)
    tools, warnings = list[McpTool](), list[str]()

    def warn(name: str, warning: str) -> None:
        warnings.append(f"{METHOD} {name}: {warning}")

    for listed, short_name in zip(paced(named), names, strict=True):
        name = listed["name"]
        try:
            if uses[name] > 1:
                raise Unusable("the server lists this name more than once")
            tools.append(_tool(listed, prefix, short_name, service, partial(warn, name)))
        except Unusable as error:
            skipped.append(Skipped(METHOD, name, str(error)))
        except RecursionError:
            skipped.append(Skipped(METHOD, name, "its schemas are nested too deeply"))
    return Snapshot(
        tuple(tools),
        tuple(skipped),
        tuple(warnings),
        origin=service.address,
        version=digest(listing),
        description=fit_description(listing.instructions),
    )


def _tool(listed: Json, prefix: str, short_name: str, service: Service, warn: Callable[[str], None]) -> McpTool:
    schema, output, hints = listed.get("inputSchema"), listed.get("outputSchema"), mapping(listed.get("annotations"))
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise Unusable("its inputSchema does not describe an object")
    if mapping(listed.get("execution")).get("taskSupport") == "required":
        raise Unusable("it runs only as an MCP task")
    if fault := find_invalid_x_mcp_header(schema):
        raise Unusable(printable(shorten(fault, 200)))
    title, stated = text(listed.get("title")) or text(hints.get("title")), text(listed.get("description"))
    reads = service.settings.trust_read_only_hint and hints.get("readOnlyHint") is True
    return McpTool(
        name=prefix + short_name,
        short_name=short_name,
        path=listed["name"],
        operation_id=listed["name"],
        summary=title,
        description=fit_description(stated or title or listed["name"]),
        signature=signature_of(schema, frozenset(service.settings.bind), warn),
        effect="read" if reads else "write",
        service=service,
        stated=stated,
        response=response_of(output) if isinstance(output, dict) else None,
        mirrored=x_mcp_header_map(schema),
    )
