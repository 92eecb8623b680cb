"""Telling an OpenAPI document from anything else, and finding one under a service's root URL."""

import re
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin, urlsplit

from discovery.sources.access import is_file, origin_of, shown
from discovery.sources.errors import Absent, SourceError, Unreachable
from discovery.sources.loader import Loaded, Loader

USUAL_PLACES = (
    "/openapi.json",
    "/openapi.yaml",
    "/v3/api-docs",
    "/v2/api-docs",
    "/swagger.json",
    "/swagger.yaml",
    "/swagger/v1/swagger.json",
    "/openapi/v1.json",
    "/swagger.v1.json",
    "/swagger/doc.json",
    "/api/openapi.json",
    "/api-json",
    "/api-docs",
    "/api/schema/",
    "/q/openapi",
    "/openapi",
    "/openapi.yml",
    "/openapi/v2",
    "/docs/openapi.json",
    "/apispec_1.json",
    "/.well-known/openapi.json",
)
_DOCUMENT_ENDINGS = (".json", ".yaml", ".yml", "/api-docs")
_VERSIONS = {"openapi": re.compile(r"3(\.[0-9].*)?"), "swagger": re.compile(r"2(\.0.*)?")}
_MOST_SETUP_FILES = 6


class Found(NamedTuple):
    """Where a source's document is, and what its user should know of that choice."""

    address: str
    warnings: tuple[str, ...] = ()


def fault_of(loaded: Loaded, address: str) -> SourceError | None:
    """Why this is not an OpenAPI 3.x or Swagger 2.0 document, if it is not."""
    if loaded.failure:
        kind, message = loaded.failure
        return kind(message)
    name, data = shown(address), loaded.data
    if data is None:
        return SourceError(f"{name} is empty")
    fields = data if isinstance(data, dict) else {}
    if any(pattern.fullmatch(str(fields.get(key)).strip()) for key, pattern in _VERSIONS.items()):
        return None
    for key in ("openapi", "swagger", "swaggerVersion", "asyncapi", "overlay"):
        if isinstance(fields.get(key), str | int | float):
            version = str(fields[key])[:20]
            return SourceError(f"{name} says {key}: {version!r}, but only OpenAPI 3.x and Swagger 2.0 are read")
    if _is_postman(fields):
        advice = "convert it to OpenAPI first, in Postman or with postman-to-openapi"
        return SourceError(f"{name} is a Postman collection, not an OpenAPI document: {advice}")
    return SourceError(f"{name} is not an OpenAPI document: it has no 'openapi' or 'swagger' version")


def asyncapi_fault_of(loaded: Loaded, address: str) -> SourceError | None:
    """Why this is not an AsyncAPI 2.x or 3.x document, if it is not."""
    if loaded.failure or loaded.data is None:
        return fault_of(loaded, address)
    version = loaded.data.get("asyncapi") if isinstance(loaded.data, dict) else None
    if version is None:
        return SourceError(f"{shown(address)} is not an AsyncAPI document: it has no 'asyncapi' version")
    if re.fullmatch(r"[23](\.[0-9].*)?", str(version).strip()):
        return None
    return SourceError(f"{shown(address)} says asyncapi: {str(version)[:20]!r}, but only 2.x and 3.x are read")


def _is_postman(fields: dict[str, Any]) -> bool:
    """Format 2, also as Postman's API wraps it, or format 1."""
    fields = inner if isinstance(inner := fields.get("collection"), dict) else fields
    info = fields.get("info")
    return ("item" in fields and isinstance(info, dict)) or {"requests", "order"} <= fields.keys()


def find(source: str, loader: Loader, remembered: Found | None) -> Found:
    """Where the document is: where it was last time, at `source`, where a viewer's page says, or at a usual place."""
    first = remembered.address if remembered else source
    loaded = loader.load(first, named=True)
    fault = fault_of(loaded, first)
    if fault is None:
        return remembered or Found(source)
    named_as_document = urlsplit(source).path.lower().endswith(_DOCUMENT_ENDINGS)
    if is_file(source) or (remembered and first == source) or loaded.claims_openapi:
        raise fault
    # A document that is only failing has not moved, and another place may describe a different API.
    if remembered and not _has_gone(fault, loaded):
        raise fault
    page = loader.load(source, named=True)
    linked, foreign = _linked(source, page, loader)
    if len(linked) == 1:
        return Found(_readable(linked[0], loader))
    try:
        if named_as_document:
            raise fault_of(page, source) or fault
        address = _search(source, loader)
    except SourceError as error:
        if linked:
            others = ", ".join(map(shown, linked[1:]))
            warning = f"{shown(source)} lists several documents, and the first is used; the others are {others}"
            return Found(_readable(linked[0], loader), (warning,))
        if foreign:
            raise SourceError(
                f"{error}; the page names {shown(foreign[0])}, on another origin: use that address"
            ) from None
        raise
    return Found(address, _detour(source, address))


def _linked(source: str, page: Loaded, loader: Loader) -> tuple[list[str], list[str]]:
    """The documents that a viewer's page names: those on its origin that exist, and those elsewhere, unread."""
    documents: list[str] = []
    foreign: list[str] = []
    setup: list[str] = []
    files = [page] if page.links.is_viewer else []
    for file in files:
        # A browser resolves a script's addresses against the page.
        own, other = _by_origin(file.links.documents, page.url, source)
        documents += own
        foreign += other
        for address in _by_origin(file.links.setup, page.url, source)[0]:
            if address not in setup and len(setup) < _MOST_SETUP_FILES:
                setup.append(address)
                files.append(loaded := loader.load(address, named=True))
                documents += [] if fault_of(loaded, address) else [address]
    return [address for address in dict.fromkeys(documents) if _may_be_there(address, loader)], foreign


def _by_origin(links: tuple[str, ...], base: str, source: str) -> tuple[list[str], list[str]]:
    own: list[str] = []
    other: list[str] = []
    for link in links:
        with suppress(ValueError, Absent):
            address = urldefrag(urljoin(base, link)).url
            (own if origin_of(address) == origin_of(source) else other).append(address)
    return own, other


def _may_be_there(address: str, loader: Loader) -> bool:
    loaded = loader.load(address, named=True)
    fault = fault_of(loaded, address)
    return fault is None or not _has_gone(fault, loaded)


def _readable(address: str, loader: Loader) -> str:
    if fault := fault_of(loader.load(address, named=True), address):
        raise fault
    return address


def _detour(source: str, location: str) -> tuple[str, ...]:
    """A warning if the document is not below the given path, where it may be another service's."""
    if location == source or urlsplit(location).path.startswith(urlsplit(source).path.rstrip("/") + "/"):
        return ()
    return (f"no document is at or below {shown(source)}, so {shown(location)} is used",)


def _search(source: str, loader: Loader) -> str:
    parts = urlsplit(source)
    faults: list[SourceError] = []
    obstacles: list[SourceError] = []
    for base in dict.fromkeys([parts.path.rstrip("/"), ""]):
        usual = [parts._replace(path=base + place).geturl() for place in USUAL_PLACES]
        for place in usual if faults else [source, *usual]:
            loaded = loader.load(place, named=True)
            fault = fault_of(loaded, place)
            if fault is None:
                return _mounted_original(place, loaded, loader) or place
            if isinstance(fault, Unreachable) or loaded.claims_openapi:
                raise fault
            faults.append(fault)
            if not _has_gone(fault, loaded):
                obstacles.append(fault)
        if obstacles:  # The document may well be behind that 401 or 503, so look no further afield.
            break
    also = f"; {obstacles[0]}" if obstacles and obstacles[0] is not faults[0] else ""
    raise SourceError(f"{faults[0]}; no document is at the usual places either, such as /openapi.json{also}")


def _mounted_original(place: str, loaded: Loaded, loader: Loader) -> str | None:
    """An API mounted at /api may also have a copy of its document at the top, which leaves the /api out."""
    parts = urlsplit(place)
    if parts.path != "/openapi.json" or loaded.data.get("servers"):
        return None
    mounted = parts._replace(path="/api/openapi.json").geturl()
    original = loader.load(mounted, named=True)
    if fault_of(original, mounted) or not original.data.get("servers"):
        return None
    return mounted if list(original.data.get("paths") or ()) == list(loaded.data.get("paths") or ()) else None


def _has_gone(fault: SourceError, loaded: Loaded) -> bool:
    # Many services answer an unknown path with their home page, or with an error in JSON, as a 200.
    return isinstance(fault, Absent) or (loaded.size > 0 and not loaded.claims_openapi)
