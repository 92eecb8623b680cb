"""The last good list on disk, so that a gateway which starts while its server is away still has the tools."""

import contextlib
from pathlib import Path

from discovery import exact_json
from gateway.domain.text import json_bytes
from gateway.sources.mcp.session import Listing


def keep(file: Path, server: str, listing: Listing) -> None:
    with contextlib.suppress(OSError):
        draft = file.with_suffix(".draft")
        draft.write_bytes(json_bytes({"mcp": server, "listing": listing}))
        draft.replace(file)


def recall(file: Path, server: str) -> Listing | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if (kept := exact_json.loads(file.read_text(encoding="utf-8")))["mcp"] == server:
            return Listing(**kept["listing"])
    return None
