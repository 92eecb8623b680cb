"""The last good list on disk, so that a gateway which starts while its server is away still has the tools."""

import contextlib
from pathlib import Path

from discovery.bundle import Bundle
from discovery.sources.cache import encode, restore, save
from gateway.sources.mcp.session import Listing


def keep(file: Path, server: str, listing: Listing) -> None:
    with contextlib.suppress(OSError):
        save(file, server, encode(Bundle(server, {server: vars(listing)})))


def recall(file: Path, server: str) -> Listing | None:
    bundle = restore(file, server)
    return Listing(**bundle.documents[server]) if bundle else None
