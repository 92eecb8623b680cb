"""What a read may reach, and how its addresses are spelt and shown."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from discovery.sources.errors import Absent

if TYPE_CHECKING:
    import ssl

Source = str | os.PathLike[str]
Origin = tuple[str, str, int]
_PORTS = {"http": 80, "https": 443}
_SCHEME = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_HOST_AND_PORT = re.compile(r"([^/]*@)?[\w.-]+:[0-9]+([/?]|$)")


@dataclass(frozen=True)
class Access:
    """The overlays, references, trust and credentials that a read may use."""

    overlays: Sequence[Source] = field(default=(), repr=False)
    """Overlay files or URLs, applied in order to the main document."""
    allow_references: Sequence[Source] = ()
    """URL origins and folders that references and redirects may reach, besides the source's own."""
    ssl_context: "ssl.SSLContext | None" = None
    timeout: float = 30.0
    """Seconds for the whole read."""
    authorize: Callable[[str], tuple[str, Mapping[str, str]]] | None = field(default=None, repr=False)
    """Given a URL on the source's own origin, returns the URL to fetch and further headers."""
    route: "Callable[[str], tuple[str | None, ssl.SSLContext | None]] | None" = field(default=None, repr=False)
    """Given a URL, returns its origin's HTTP proxy, if any, and a context to use in place of `ssl_context`."""
    asyncapi: bool = False
    """The source is an AsyncAPI document, which is read where it is named and never searched for."""


def address_of(source: Source) -> str:
    """A URL for a file or URL. Symlinks stay unresolved, since they may be swapped."""
    text = os.fspath(source)
    if not _SCHEME.match(text.strip()):
        if _HOST_AND_PORT.match(text) and not os.path.exists(text):
            raise Absent("a URL must start with http:// or https://")
        return Path(os.path.abspath(os.path.expanduser(text))).as_uri()
    address = text.strip().partition("#")[0]
    if is_file(address):
        return address_of(path_of(address))
    scheme = origin_of(address)[0]
    return scheme + address[len(scheme) :]


def is_file(address: str) -> bool:
    return address[:5].lower() == "file:"


def path_of(address: str) -> str:
    parts = urlsplit(address)
    path = unquote(parts.path, errors="surrogateescape")
    if parts.netloc not in ("", "localhost") or "\0" in path:
        raise Absent("a file address names another host or holds a NUL character")
    return path.removeprefix("/") if os.name == "nt" else path


def origin_of(url: str) -> Origin:
    try:
        parts = urlsplit(url)
        if parts.scheme not in _PORTS:
            raise Absent(f"only files and http(s) URLs are read, not {parts.scheme}: addresses")
        # An "@" further on, after a password with a bare "/" or "?", shows as an invalid port.
        if parts.hostname and "\\" not in parts.netloc:
            return parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme]
    except ValueError:
        pass
    raise Absent("the URL has no valid host and port")


def without_secrets(address: str) -> str:
    """The address without its user, password and query."""
    if is_file(address):
        return address
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()


def shown(address: str) -> str:
    """The address as messages name it."""
    return path_of(address) if is_file(address) else without_secrets(address)


class Bounds:
    """The origins and folders within which one read stays."""

    def __init__(self, source: str, further: Iterable[Source]) -> None:
        allowed = [address_of(place) for place in further]
        folders = [path_of(place) for place in allowed if is_file(place)]
        self._origins = {origin_of(place) for place in [source, *allowed] if not is_file(place)}
        if is_file(source):
            folders.append(os.path.dirname(path_of(source)))
        self._folders = [os.path.realpath(folder) for folder in folders]

    def permits(self, url: str) -> bool:
        return origin_of(url) in self._origins

    def real_path(self, address: str) -> str:
        """The file behind any symlinks. A ConfigMap's links lead to a folder within its own."""
        path = Path(os.path.realpath(path_of(address)))
        if not any(path.is_relative_to(folder) for folder in self._folders):
            raise Absent(f"{shown(address)} is outside the document's folder; allow_references can add its folder")
        return str(path)
