"""OpenAPI documents in, tools out, and the request that each call becomes."""

from pathlib import Path

from discovery.catalog import Catalog, Skipped, build
from discovery.errors import InvalidArgument
from discovery.options import Options
from discovery.replies import Response, decode_reply
from discovery.request import Request
from discovery.security import SecurityScheme
from discovery.sources import Access, SourceError, read
from discovery.tool import Tool

__all__ = [
    "Catalog",
    "InvalidArgument",
    "Options",
    "Request",
    "Response",
    "SecurityScheme",
    "Skipped",
    "SourceError",
    "Tool",
    "build",
    "decode_reply",
    "load",
]


def load(source: str | Path, options: Options | None = None, access: Access | None = None) -> Catalog:
    """The tools of a file, a document's URL or a service's root URL. Raises `SourceError`."""
    return build(read(str(source), access), options)
