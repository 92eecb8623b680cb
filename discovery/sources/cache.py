"""The last good bundle of a source, kept in a file for the next start."""

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from discovery.bundle import Bundle
from discovery.pacing import give_way
from discovery.sources.access import Access, Source, address_of

_FORMAT = 1


def cache_key(source: Source, access: Access) -> str:
    """A digest, since the addresses may hold secrets."""
    named = [address_of(place) for place in (source, *access.overlays)]
    allowed = sorted(address_of(place) for place in access.allow_references)
    return hashlib.sha256(json.dumps([_FORMAT, named, allowed]).encode()).hexdigest()


def encode(bundle: Bundle) -> bytes:
    whole = [bundle.root, dict(bundle.documents), dict(bundle.unreadable), list(bundle.warnings)]
    encoded = io.BytesIO()
    encoded.writelines(_pieces(whole, 5))
    return encoded.getvalue()


def _pieces(value: Any, levels: int) -> Iterator[bytes]:
    """JSON in small steps, since the encoder lets no other thread run until it returns."""
    give_way()
    if not levels or not value or not isinstance(value, dict | list):
        yield json.dumps(value).encode()
        return
    is_mapping = isinstance(value, dict)
    for position, item in enumerate(value):
        yield b"," if position else b"{" if is_mapping else b"["
        if isinstance(value, dict):
            yield json.dumps(item).encode() + b":"
        yield from _pieces(value[item] if is_mapping else item, levels - 1)
    yield b"}" if is_mapping else b"]"


def save(path: Path, key: str, encoded: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")  # Made with mode 0600.
    try:
        with open(descriptor, "wb") as file:
            file.writelines([_heading(key, encoded), b"\n", encoded])
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def restore(path: Path, key: str) -> Bundle | None:
    """None if the file is missing, damaged or for another source."""
    try:
        heading, _, encoded = path.read_bytes().partition(b"\n")
    except OSError:
        return None
    if heading != _heading(key, encoded):
        return None
    root, documents, unreadable, warnings = json.loads(encoded)
    return Bundle(root, documents, unreadable, tuple(warnings))


def _heading(key: str, encoded: bytes) -> bytes:
    return f"{key} {hashlib.sha256(encoded).hexdigest()}".encode()
